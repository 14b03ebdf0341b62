"""Choose which of a script's series is the score. Where the evidence allows two readings, raise `Doubt`."""

import re
from collections.abc import Callable, Mapping, Sequence

from harness.formats import marks
from harness.formats.names import SPLITS, is_about_the_run, is_loss, is_quality, split_of, stem, words
from harness.formats.series import Series
from harness.numerals import agree
from harness.trainers.script.merging import HELD_OUT_HEADINGS, Doubt, Metric

NUMBERED_SET = re.compile(r"(validation|valid|val|eval|test)_\d+\W", re.IGNORECASE)


def named(objective: str, metrics: Sequence[Metric]) -> Metric | None:
    """The metric that a user calls `objective`. Its letter case and a prefix such as `val_` may be left out."""
    wanted, split = stem(objective), split_of(objective)

    def in_split(series: Series) -> bool:
        return series.split == split if split else series.split != "train"

    def is_in_phrase(series: Series) -> bool:
        phrase = stem(series.name) + stem(series.key)
        return in_split(series) and stem(series.name)[-1:] == wanted[-1:] and set(wanted) <= set(phrase)

    tests: list[Callable[[Series], bool]] = [
        lambda series: objective in (series.name, series.key) and marks.LOOSE not in series.marks,
        lambda series: sorted(words(series.name)) == sorted(words(objective)),
        lambda series: in_split(series) and _spelt_alike(series.name, objective),
        is_in_phrase,
    ]
    for test in tests:
        found = [[series for series in metric.series if test(series)] for metric in metrics]
        whole = [metric for metric, passed in zip(metrics, found, strict=True) if passed]
        if test is is_in_phrase:
            whole = [Metric(passed) for passed in found if passed]
        if whole:
            return _sole(objective, whole, metrics)
    return None


def _spelt_alike(name: str, objective: str) -> bool:
    own, wanted = ([word for word in words(text) if word not in SPLITS] for text in (name, objective))
    return own == wanted


def _sole(objective: str, found: Sequence[Metric], metrics: Sequence[Metric]) -> Metric:
    first = found[0]
    sources = [source for metric in found for source in metric.by_source]
    if len(found) > 1 and len(set(sources)) == len(sources) and len({m.split for m in found} - {""}) < 2:
        first = Metric([series for metric in found for series in metric.series])
    elif not all(agree(metric.final.last, first.final.last) for metric in found[1:]):
        raise Doubt(f"'{objective}' may mean several metrics", (metric.final for metric in found))
    final = first.final
    if marks.BATCH in final.marks and marks.STATED not in final.marks:
        twins = [
            metric.within()
            for metric in metrics
            if metric.split in ("dev", "test") and stem(metric.name) == stem(final.name)
            if metric.within().line != final.line
        ]
        if twins or final.split in ("dev", "test"):
            raise Doubt(f"'{final.name}' follows a count of batches, and may be one batch's", [final, *twins])
    return first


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
    """The score, where no objective is named. `unread` is a line that names metrics and was not understood."""
    sources = dict.fromkeys(source for metric in metrics for source in metric.by_source)
    picks: list[tuple[Metric, Series]] = []
    doubts = []
    for source in sources:
        present = {m: m.within(source) for m in metrics if source in m.by_source}
        pool = {metric: series for metric, series in present.items() if is_candidate(series)}
        try:
            if metric := _evident_in(pool, unread):
                picks.append((metric, pool[metric]))
        except Doubt as doubt:
            if not picks:
                doubts.append(doubt)
    held_out = [metric for metric, series in picks if _is_held_out(series)]
    on_dev = [metric for metric, series in picks if metric in held_out and series.split == "dev"]
    if on_dev and picks[0][1].split == "test" and marks.LOOSE in picks[0][1].marks:
        return on_dev[0]
    if held_out and (doubts or _may_be_training(picks[0][1])):
        return held_out[0]
    if doubts:
        raise doubts[0]
    known = [metric for metric, series in picks if is_quality(series.name) and series.split != "train"]
    usable = [metric for metric, series in picks if series.split != "train" and _is_sure(series)]
    if not picks:
        raise Doubt("none of its numbers is evidently a measure of quality")
    first, *_ = [*(metric for metric, _ in picks if metric in known or metric in usable), picks[0][0]]
    if not known and not usable and len(picks) > 1:
        raise Doubt("none of its numbers is evidently the score")
    return first


def _is_held_out(series: Series) -> bool:
    return series.split in ("dev", "test") and (is_quality(series.name) or marks.LISTED in series.marks)


def _may_be_training(series: Series) -> bool:
    """Whether a held-out metric of another source is the better score."""
    if _is_held_out(series):
        return False
    is_final = len(series.points) == 1 and series.split != "train" and not is_loss(series.name)
    return not (is_final and (is_quality(series.name) or series.kind == "file"))


def _is_sure(series: Series) -> bool:
    return marks.PLAIN in series.marks


def _evident_in(pool: Mapping[Metric, Series], unread: str) -> Metric | None:
    """The evident score among one source's candidates, if it has any."""
    held_out = [metric for metric, series in pool.items() if _is_held_out(series) and is_quality(metric.name)]
    pool = _without_banners(pool)
    score = _likeliest(pool, unread)
    if score and not _is_held_out(pool[score]) and (early := [m for m in held_out if m not in pool]):
        raise Doubt(
            f"'{early[0].name}' was given only at the start, and '{score.name}' may be the training set's"
        )
    if score and not is_quality(score.name) and pool[score].is_count:
        for rival, series in pool.items():
            if is_quality(rival.name) and not (series.is_count and series.line == pool[score].line):
                raise Doubt(f"'{score.name}' may be a count, and '{rival.name}' looks more like a metric")
    return score


def _without_banners(pool: Mapping[Metric, Series]) -> dict[Metric, Series]:
    """Without what was given only before training, or before any curve began."""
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


def _likeliest(pool: Mapping[Metric, Series], unread: str) -> Metric | None:
    """A dev metric, else the first of a plain line or a file, else a test metric, else a known or a sole one."""

    def among(test: Callable[[Series], bool]) -> list[Metric]:
        passed = [metric for metric, series in pool.items() if test(series)]
        return sorted(passed, key=lambda metric: _drawbacks(pool[metric]))

    def whole(split: str) -> list[Metric]:
        found = among(lambda s: s.split == split and _is_held_out(s) and marks.BATCH not in s.marks)
        if known := [metric for metric in found if is_quality(metric.name) or _is_sure(pool[metric])]:
            _refuse_numbered_sets(known)
            return known
        return _of_unknown_kind(found, pool)

    if dev := whole("dev"):
        return dev[0]
    test = whole("test")
    if batches := among(lambda s: _is_held_out(s) and marks.BATCH in s.marks):
        if test:
            return test[0]
        raise Doubt(f"'{batches[0].name}' follows a count of batches, and may be one batch's")
    unsplit = among(lambda s: not s.split and (is_quality(s.name) or _is_sure(s)))
    if unsplit and _is_sure(pool[unsplit[0]]):
        return _first_of_plain(unsplit, pool, test)
    known = [
        metric for metric in unsplit if is_quality(metric.name) and marks.BATCH not in pool[metric].marks
    ]
    if test:
        rivals = [m for m in known if not is_loss(m.name) and not agree(pool[m].last, pool[test[0]].last)]
        if rivals:
            raise Doubt(f"'{rivals[0].name}' does not say which split it is of, and there is a test metric")
        return test[0]
    if known:
        return _first_of_known(known, pool, unread)
    return _only_candidate(pool, unread)


def _drawbacks(series: Series) -> tuple[bool, ...]:
    """Being one step's value, as Lightning's `val_loss_step` is; being the best so far; being named loosely."""
    return words(series.name)[-1:] == ("step",), marks.ASIDE in series.marks, marks.LOOSE in series.marks


def _refuse_numbered_sets(found: Sequence[Metric]) -> None:
    """XGBoost calls its sets `validation_0` and `validation_1`, and the first is often the training set."""
    numbered = [metric for metric in found if NUMBERED_SET.match(metric.name)]
    if found[0] in numbered and len({words(metric.name)[1] for metric in numbered}) > 1:
        raise Doubt(f"it measures several sets, and '{found[0].name}' may be the training set's")


def _of_unknown_kind(held_out: list[Metric], pool: Mapping[Metric, Series]) -> list[Metric]:
    """A held-out metric of an unknown name is the score if it is a curve, or if only a loss rivals it."""
    if not held_out:
        return []
    first = held_out[0]
    rivals = [metric for metric in pool if metric is not first]
    if stem(first.name):
        rivals = [m for m in rivals if not is_loss(m.name) and m.split in ("", first.split)]
    if rivals and not (stem(first.name) and pool[first].is_curve):
        raise Doubt(f"the name '{first.name}' does not say what it measures")
    return held_out


def _first_of_plain(unsplit: list[Metric], pool: Mapping[Metric, Series], test: list[Metric]) -> Metric:
    """A file, or a line of nothing but `name=value` pairs, puts its score first."""
    first, series = unsplit[0], pool[unsplit[0]]
    elsewhere = [m for m in unsplit if pool[m].points[-1].place != series.points[-1].place]
    if is_quality(first.name):
        # Printed mappings are often of two kinds, one for training and one for evaluation.
        is_mapping = series.kind == "printed" and series.slot is None and is_loss(first.name)
        plain = [] if is_mapping else [metric for metric in elsewhere if _is_sure(pool[metric])]
        return _first_of_known(
            [first, *(m for m in elsewhere if m not in plain and is_quality(m.name))], pool, ""
        )
    for rival in (*unsplit[1:], *test):
        looks_better = is_quality(rival.name) or (series.is_count and not pool[rival].is_count)
        if looks_better and (rival in elsewhere or rival in test):
            raise Doubt(f"'{first.name}' comes first, and '{rival.name}' looks more like a metric")
    return first


def _first_of_known(known: list[Metric], pool: Mapping[Metric, Series], unread: str) -> Metric:
    """Among metrics of no split, the first, unless it may be the training set's and another the result."""
    first, series = known[0], pool[known[0]]
    if words(first.name) == ("score",) and marks.ASIDE in series.marks:
        raise Doubt("'best score' does not say which metric it is of, nor which way that is better")
    announced = [m for m in known if all(HELD_OUT_HEADINGS & set(given.variant) for given in m.series)]
    if announced and is_loss(first.name) and not is_loss(announced[0].name):
        return announced[0]
    if len(series.points) > 1:
        if unread:
            raise Doubt(
                f"'{first.name}' may be the training set's, and a table was not read: {unread.strip()}"
            )
        for rival in known[1:]:
            other = pool[rival]
            is_tracked = any(marks.ASIDE in given.marks for given in rival.series)
            if is_tracked and is_loss(first.name) and not is_loss(rival.name):
                raise Doubt(f"'{first.name}' comes first, and the script keeps the best of another metric")
            is_apart = other.line != series.line and not agree(other.last, series.last)
            is_result = len(other.points) < len(series.points) or is_loss(first.name)
            if is_apart and is_result and marks.ASIDE not in other.marks:
                raise Doubt(f"neither '{first.name}' nor '{rival.name}' says which split it is of")
    return first


def _only_candidate(pool: Mapping[Metric, Series], unread: str) -> Metric | None:
    if not pool:
        return None
    first, series = next(iter(pool.items()))
    if all(other.split == "train" and _is_sure(other) for other in pool.values()):
        return first
    if series.split == "train" or (
        marks.BATCH in series.marks and (is_loss(first.name) or marks.BAR not in series.marks)
    ):
        raise Doubt("no metric is evidently of held-out data")
    is_stray = marks.LISTED not in series.marks and len(series.points) == 1 and series.last.is_integer()
    if len(pool) > 1 or unread or is_stray:
        raise Doubt("none of its numbers is evidently a measure of quality")
    return first
