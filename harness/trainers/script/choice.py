"""Choose which of a script's series is the score. Where the evidence allows two readings, raise `Doubt`."""

import re
from collections.abc import Callable, Mapping, Sequence

from harness.formats import marks
from harness.formats.names import SPLITS, is_about_the_run, is_loss, is_quality, split_of, stem, words
from harness.formats.series import Series
from harness.numerals import agree
from harness.trainers.script.merging import HELD_OUT_HEADINGS, Doubt, Metric

NUMBERED_SET = re.compile(r"(validation|valid|val|eval|test)_\d+\W", re.IGNORECASE)
"""The start of a name such as XGBoost's `validation_0-auc`."""
HELD_OUT = ("dev", "test")

Pool = Mapping[Metric, Series]
"""The metrics that could be the score in one source, each with the metric's series from that source."""


def named(objective: str, metrics: Sequence[Metric]) -> Metric | None:
    """Find the metric that a user calls `objective`. Letter case and a prefix such as `val_` may be left out.

    Returns None if the name fits no metric. Raises `Doubt` if the name fits several that differ.
    """
    wanted, split = stem(objective), split_of(objective)

    def in_split(series: Series) -> bool:
        if split:
            return series.split == split
        return series.split != "train"

    def is_in_phrase(series: Series) -> bool:
        phrase = stem(series.name) + stem(series.key)
        return in_split(series) and stem(series.name)[-1:] == wanted[-1:] and set(wanted) <= set(phrase)

    strictest_first: list[Callable[[Series], bool]] = [
        lambda series: objective in (series.name, series.key) and marks.LOOSE not in series.marks,
        lambda series: sorted(words(series.name)) == sorted(words(objective)),
        lambda series: in_split(series) and _alike_but_for_split(series.name, objective),
    ]
    for fits in strictest_first:
        found = [metric for metric in metrics if any(map(fits, metric.series))]
        if found:
            return _only_meaning(objective, found, metrics)
    # A phrase such as `top 5 accuracy` picks out some of a metric's series.
    in_phrase = [list(filter(is_in_phrase, metric.series)) for metric in metrics]
    found = [Metric(series) for series in in_phrase if series]
    if found:
        return _only_meaning(objective, found, metrics)
    return None


def _alike_but_for_split(name: str, objective: str) -> bool:
    own, wanted = ([word for word in words(text) if word not in SPLITS] for text in (name, objective))
    return own == wanted


def _only_meaning(objective: str, found: Sequence[Metric], metrics: Sequence[Metric]) -> Metric:
    """Reduce `found`, the metrics that the name `objective` matches, to one metric.

    `metrics` holds all the trial's metrics. Raises `Doubt` if the matches have different values, or if the value
    may have been measured on a single batch.
    """
    chosen = found[0]
    sources = [source for metric in found for source in metric.by_source]
    splits = {metric.split for metric in found} - {""}
    if len(found) > 1 and len(set(sources)) == len(sources) and len(splits) < 2:
        # Each source has its own name for the one metric.
        chosen = Metric([series for metric in found for series in metric.series])
    elif not all(agree(metric.final.last, chosen.final.last) for metric in found[1:]):
        raise Doubt(f"'{objective}' may mean several metrics", (metric.final for metric in found))
    final = chosen.final
    if marks.BATCH in final.marks and marks.STATED not in final.marks:
        twins = [
            metric.within()
            for metric in metrics
            if metric.split in HELD_OUT and stem(metric.name) == stem(final.name)
            if metric.within().line != final.line
        ]
        if twins or final.split in HELD_OUT:
            raise Doubt(f"'{final.name}' follows a count of batches, and may be one batch's", [final, *twins])
    return chosen


def is_candidate(series: Series) -> bool:
    """Whether a series could be a measure of quality: no warning, speed, size or word of prose."""
    if marks.STATED in series.marks:
        return True
    if series.marks & {marks.WARNING, marks.SETTINGS} or is_about_the_run(series.name):
        return False
    if is_quality(series.name):
        # In a model's summary, `| DiceLoss | 0` is a count of parameters.
        return not (marks.LOOSE in series.marks and not series.is_curve and series.is_count)
    # `Val: 0.81` may be a metric, and `Val: 500` is a size.
    return marks.LOOSE not in series.marks and (bool(stem(series.name)) or not series.last.is_integer())


def evident(metrics: Sequence[Metric], unread: str) -> Metric:
    """Choose the score for a study that names no objective. Raises `Doubt` if no metric is evidently the score.

    Args:
        metrics: All that the trial gave, with the likeliest sources first.
        unread: A printed line that names metrics and was not understood, or empty.
    """
    picks, doubt = _pick_in_each_source(metrics, unread)
    if not picks:
        raise doubt or Doubt("none of its numbers is evidently a measure of quality")
    first_metric, first_series = picks[0]
    held_out = [metric for metric, series in picks if _is_held_out(series)]
    on_dev = [metric for metric, series in picks if metric in held_out and series.split == "dev"]
    if on_dev and first_series.split == "test" and marks.LOOSE in first_series.marks:
        return on_dev[0]
    if held_out and (doubt or _may_be_training(first_series)):
        return held_out[0]
    if doubt:
        raise doubt
    usable = {
        metric
        for metric, series in picks
        if series.split != "train" and (is_quality(series.name) or _is_plain(series))
    }
    if usable:
        return next(metric for metric, _ in picks if metric in usable)
    if len(picks) > 1:
        raise Doubt("none of its numbers is evidently the score")
    return first_metric


def _pick_in_each_source(
    metrics: Sequence[Metric], unread: str
) -> tuple[list[tuple[Metric, Series]], Doubt | None]:
    """Pick the evident score of each source, as a metric with its series in that source.

    Also returns the first `Doubt` that was raised before any source gave a score, or None.
    """
    picks: list[tuple[Metric, Series]] = []
    first_doubt = None
    for source in dict.fromkeys(source for metric in metrics for source in metric.by_source):
        present = {metric: metric.within(source) for metric in metrics if source in metric.by_source}
        pool = {metric: series for metric, series in present.items() if is_candidate(series)}
        try:
            score = _evident_in(pool, unread)
        except Doubt as doubt:
            if not picks and first_doubt is None:
                first_doubt = doubt
            continue
        if score:
            picks.append((score, pool[score]))
    return picks, first_doubt


def _is_held_out(series: Series) -> bool:
    """Whether a series is of the dev or the test split, and is a known metric or listed like one."""
    return series.split in HELD_OUT and (is_quality(series.name) or marks.LISTED in series.marks)


def _may_be_training(series: Series) -> bool:
    """Whether a series may be of the training set, so that another source's held-out metric is the better score."""
    if _is_held_out(series):
        return False
    is_final = len(series.points) == 1 and series.split != "train" and not is_loss(series.name)
    return not (is_final and (is_quality(series.name) or series.kind == "file"))


def _is_plain(series: Series) -> bool:
    return marks.PLAIN in series.marks


def _evident_in(pool: Pool, unread: str) -> Metric | None:
    """The evident score among one source's candidates. None if no candidate was given after training began."""
    held_out = [metric for metric, series in pool.items() if _is_held_out(series) and is_quality(metric.name)]
    pool = _without_banners(pool)
    score = _likeliest(pool, unread)
    if score is None:
        return None
    early = [metric for metric in held_out if metric not in pool]
    if early and not _is_held_out(pool[score]):
        raise Doubt(
            f"'{early[0].name}' was given only at the start, and '{score.name}' may be the training set's"
        )
    if not is_quality(score.name) and pool[score].is_count:
        for rival, series in pool.items():
            if is_quality(rival.name) and not (series.is_count and series.line == pool[score].line):
                raise Doubt(f"'{score.name}' may be a count, and '{rival.name}' looks more like a metric")
    return score


def _without_banners(pool: Pool) -> dict[Metric, Series]:
    """Drop the metrics that were given only before training, or before any curve began."""
    curves = [series for series in pool.values() if series.is_curve]
    curves = [series for series in curves if is_quality(series.name)] or curves
    began = min((series.points[0].place for series in curves), default=0)

    def is_banner(series: Series) -> bool:
        return marks.EARLY in series.marks or (not series.is_curve and series.points[-1].place < began)

    return {
        metric: series
        for metric, series in pool.items()
        if not all(map(is_banner, metric.by_source[series.source]))
    }


def _likeliest(pool: Pool, unread: str) -> Metric | None:
    """Choose the likeliest score among one source's candidates. None if there are no candidates.

    The order is: a dev metric, the first number of a file or a plain line, a test metric, a known kind of metric
    that names no split, and the only candidate.
    """
    dev = _of_whole_split(pool, "dev")
    if dev:
        return dev[0]
    test = _of_whole_split(pool, "test")
    of_batches = _ranked(pool, lambda series: _is_held_out(series) and marks.BATCH in series.marks)
    if of_batches and test:
        return test[0]
    if of_batches:
        raise Doubt(f"'{of_batches[0].name}' follows a count of batches, and may be one batch's")
    unsplit = _ranked(
        pool, lambda series: not series.split and (is_quality(series.name) or _is_plain(series))
    )
    if unsplit and _is_plain(pool[unsplit[0]]):
        return _first_of_plain(unsplit, pool, test)
    known = [
        metric for metric in unsplit if is_quality(metric.name) and marks.BATCH not in pool[metric].marks
    ]
    if test:
        for rival in known:
            if not is_loss(rival.name) and not agree(pool[rival].last, pool[test[0]].last):
                raise Doubt(f"'{rival.name}' does not say which split it is of, and there is a test metric")
        return test[0]
    if known:
        return _first_of_known(known, pool, unread)
    return _only_candidate(pool, unread)


def _ranked(pool: Pool, fits: Callable[[Series], bool]) -> list[Metric]:
    """The metrics in `pool` whose series pass the test `fits`, the likeliest score first."""
    fitting = [metric for metric, series in pool.items() if fits(series)]
    return sorted(fitting, key=lambda metric: _drawbacks(pool[metric]))


def _of_whole_split(pool: Pool, split: str) -> list[Metric]:
    """The possible scores that were measured on all of a held-out split and not on one batch, the best first."""
    found = _ranked(
        pool,
        lambda series: series.split == split and _is_held_out(series) and marks.BATCH not in series.marks,
    )
    known = [metric for metric in found if is_quality(metric.name) or _is_plain(pool[metric])]
    if known:
        _refuse_numbered_sets(known)
        return known
    if found:
        _refuse_unknown_name(found[0], pool)
    return found


def _drawbacks(series: Series) -> tuple[bool, ...]:
    """A sort key that puts unlikely scores last: one step's values, best-so-far values, and loosely named values."""
    is_of_one_step = words(series.name)[-1:] == ("step",)  # As Lightning's `val_loss_step` is.
    return is_of_one_step, marks.ASIDE in series.marks, marks.LOOSE in series.marks


def _refuse_numbered_sets(found: Sequence[Metric]) -> None:
    """Raise `Doubt` if the first metric is of one of several numbered sets.

    XGBoost calls the sets `validation_0` and `validation_1`, and the first is often the training set.
    """
    numbered = [metric for metric in found if NUMBERED_SET.match(metric.name)]
    if found[0] in numbered and len({words(metric.name)[1] for metric in numbered}) > 1:
        raise Doubt(f"it measures several sets, and '{found[0].name}' may be the training set's")


def _refuse_unknown_name(held_out: Metric, pool: Pool) -> None:
    """Raise `Doubt` if `held_out`, a dev or test metric with an unfamiliar name, has a rival in `pool`.

    A rival is a metric other than a loss, of the same split or of no split. A curve is accepted despite rivals. If
    the name is only a split, such as `Val`, then every other metric is a rival, even for a curve.
    """
    rivals = [metric for metric in pool if metric is not held_out]
    if stem(held_out.name):
        if pool[held_out].is_curve:
            return
        rivals = [
            rival for rival in rivals if not is_loss(rival.name) and rival.split in ("", held_out.split)
        ]
    if rivals:
        raise Doubt(f"the name '{held_out.name}' does not say what it measures")


def _first_of_plain(unsplit: list[Metric], pool: Pool, test: list[Metric]) -> Metric:
    """Choose the score where the first candidate comes from a file or from a line of only `name=value` pairs.

    `unsplit` holds the candidates that name no split, the likeliest first, and `test` holds the test metrics. The
    first candidate is usually the score. Raises `Doubt` if a different candidate looks more like a metric.
    """
    first, series = unsplit[0], pool[unsplit[0]]
    elsewhere = [metric for metric in unsplit if pool[metric].points[-1].place != series.points[-1].place]
    if is_quality(first.name):
        rivals = [metric for metric in elsewhere if is_quality(metric.name)]
        # Printed mappings are often of two kinds, one for training and one for evaluation.
        is_loss_in_mapping = series.kind == "printed" and series.slot is None and is_loss(first.name)
        if not is_loss_in_mapping:
            rivals = [rival for rival in rivals if not _is_plain(pool[rival])]
        return _first_of_known([first, *rivals], pool, "")
    for rival in (*unsplit[1:], *test):
        looks_better = is_quality(rival.name) or (series.is_count and not pool[rival].is_count)
        if looks_better and (rival in elsewhere or rival in test):
            raise Doubt(f"'{first.name}' comes first, and '{rival.name}' looks more like a metric")
    return first


def _first_of_known(known: list[Metric], pool: Pool, unread: str) -> Metric:
    """Choose the score among `known`, the metrics that have a familiar name such as `accuracy` and name no split.

    The first metric is the score, unless it is a loss and a different metric follows a heading such as
    `Testing...`. Raises `Doubt` if the first may be a training curve, and the result may be a different metric or
    in the `unread` line.
    """
    first, series = known[0], pool[known[0]]
    if words(first.name) == ("score",) and marks.ASIDE in series.marks:
        raise Doubt("'best score' does not say which metric it is of, nor which way that is better")
    announced = [
        metric for metric in known if all(HELD_OUT_HEADINGS & set(own.variant) for own in metric.series)
    ]
    if announced and is_loss(first.name) and not is_loss(announced[0].name):
        return announced[0]
    if len(series.points) <= 1:
        return first
    if unread:
        raise Doubt(f"'{first.name}' may be the training set's, and a table was not read: {unread.strip()}")
    for rival in known[1:]:
        other = pool[rival]
        has_best_so_far = any(marks.ASIDE in own.marks for own in rival.series)
        if has_best_so_far and is_loss(first.name) and not is_loss(rival.name):
            raise Doubt(f"'{first.name}' comes first, and the script keeps the best of another metric")
        is_apart = other.line != series.line and not agree(other.last, series.last)
        may_be_result = len(other.points) < len(series.points) or is_loss(first.name)
        if is_apart and may_be_result and marks.ASIDE not in other.marks:
            raise Doubt(f"neither '{first.name}' nor '{rival.name}' says which split it is of")
    return first


def _only_candidate(pool: Pool, unread: str) -> Metric | None:
    """Choose the pool's only candidate, or the first if all are train metrics with the mark `PLAIN`.

    Returns None if the pool is empty. Raises `Doubt` if there are several candidates, or the only one is
    unconvincing.
    """
    if not pool:
        return None
    first, series = next(iter(pool.items()))
    if all(other.split == "train" and _is_plain(other) for other in pool.values()):
        return first
    is_of_a_batch = marks.BATCH in series.marks and (is_loss(first.name) or marks.BAR not in series.marks)
    if series.split == "train" or is_of_a_batch:
        raise Doubt("no metric is evidently of held-out data")
    is_stray = marks.LISTED not in series.marks and len(series.points) == 1 and series.last.is_integer()
    if len(pool) > 1 or unread or is_stray:
        raise Doubt("none of its numbers is evidently a measure of quality")
    return first
