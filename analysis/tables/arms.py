"""The tables of named arms: results on dev and test, and differences task by task."""

import itertools
import math
from collections.abc import Iterator, Sequence

import pandas as pd

from analysis.arms import ArmResults
from analysis.comparisons import Comparison, set_apart
from analysis.findings import Findings
from analysis.frames import arms_frame, stage_minutes, table_measures, task_differences_frame
from analysis.measures import TOTAL, Measure
from analysis.tables import cells, method_notes, notes, tuning
from analysis.tables.cells import Filled
from analysis.tables.styling import Styler
from analysis.tables.table import MISSING, Cell, Table
from analysis.tables.user_notes import user_notes


def arms_table(findings: Findings, split: str) -> Table:
    """The table of the named arms on dev or test, with scores, differences and verdicts."""
    data, arms, styler = arms_frame(findings, split), findings.arms, Styler(findings, split)
    breaks = [row for row in range(1, len(arms)) if arms[row].info.dataset != arms[row - 1].info.dataset]
    stub = styler.name_columns([arm.info for arm in arms])
    if findings.manifest.across:
        stub.insert(0, _dataset_column(styler, findings.manifest.across, breaks))

    counts = [cells.count_cell(arm.counted_runs(findings.estimator), arm.planned) for arm in arms]
    filled: list[Filled] = [(styler.column("n", "n"), counts)]
    for key, is_shown in (("failed", findings.has_failures), ("reached", findings.target and split == "dev")):
        if is_shown:
            filled.append((styler.column(key, key.capitalize()), cells.share_cells(data, key)))
    measures = table_measures(findings, split)
    with_train = any(where == "train" for where, _ in measures.values())
    for key, (where, measure) in measures.items():
        group = where.capitalize() if with_train else ""
        block = "total" if measure == TOTAL else where
        column = styler.measure_column(key, measure, group=group, block=block)
        filled.append((column, _measure_cells(data, key, measure, where, styler, breaks)))
    if "minutes_per_epoch" in data:
        filled.append(_time_column(arms, styler))
    comparisons: list[Comparison] = []
    if "verdict" in data:
        comparisons = list(findings.comparisons[split].values())
        filled += _comparison_columns(data, styler, split)

    trials = [trial for arm in arms for trial in findings.reader.trials[arm.name]]
    if split == findings.split:
        name, title = "table", findings.manifest.title
        remarks = list(notes.unfinished(trials, findings))
        remarks += user_notes(findings, comparisons)
        remarks += tuning.tuning_notes(findings, comparisons)
        advice = [*tuning.points_advice(findings, comparisons), *notes.advice(comparisons, findings.manifest)]
    else:
        name, title = f"table-{split}", f"On the {findings.split_name(split)} split"
        remarks, advice = [], []
    remarks += _result_notes(findings, split, comparisons)
    if with_train:
        remarks.append("Train metrics are measured on a fixed sample, at the reported epoch.")
    if split == "test" and styler.headline.column not in data:
        remarks.append(_why_no_test_verdict(findings))
    return styler.table(
        data,
        stub,
        styler.chosen_columns(filled, split),
        name=name,
        title=title,
        caption=_caption(styler, split, comparisons),
        incomplete=findings.is_incomplete or tuning.lacks_rows(findings),
        row_keys=[arm.name for arm in arms],
        breaks=breaks,
        notes=remarks,
        advice=advice,
    )


def _dataset_column(styler: Styler, across: str, breaks: Sequence[int]) -> Filled:
    """The column that names each data set, in the first row of the data set's arms."""
    names = [Cell()] * len(styler.findings.arms)
    for row, arm in enumerate(styler.findings.arms):
        if row == 0 or row in breaks:
            names[row] = Cell(text=styler.labels.lookup(arm.info.dataset))
    return styler.column(across, across.rpartition(".")[2], numeric=False), names


def _result_notes(findings: Findings, split: str, comparisons: Sequence[Comparison]) -> Iterator[str]:
    """The notes on one split's results and verdicts."""
    arms = findings.arms
    yield from notes.verdicts(comparisons, findings.split_name(split), findings.holds.shared_seeds)
    yield from tuning.open_row_notes(comparisons, findings.split_name(split))
    yield from notes.collapsed(arms, split)
    yield from method_notes.method_notes(findings, comparisons)
    if not findings.estimator.ranks_failures:
        yield from notes.outliers(arms, findings.headlines[split], split, findings.manifest)
    yield from notes.margin_units(findings, split)
    if split == "dev":
        yield from notes.unequal_picks(comparisons)
    yield from notes.scoring(arms, findings.measures(arms, split), findings.labels)


def _why_no_test_verdict(findings: Findings) -> str:
    score = findings.headlines["dev"]
    if score.is_of_unnamed_task:
        return f"There is no verdict here, because no test metric is the twin of {score.title}."
    return "There is no total and no verdict, because some scored task has no test labels."


def _caption(styler: Styler, split: str, comparisons: Sequence[Comparison]) -> str:
    findings = styler.findings
    sentences = [_results_sentence(findings, split)]
    if findings.tuned:
        sentences.append("Tuned arms ran at their best settings, on seeds that their searches did not use.")
    if split == findings.split == "test":
        sentences.append("Every choice of an epoch or a setting was made on dev.")
    if comparisons:
        sentences.append(_difference_sentence(styler, comparisons))
    tested = [comparison for comparison in comparisons if comparison.main and comparison.main.interval]
    if tested:
        sentences.append(_interval_sentence(findings, split, tested))
    if tested and findings.manifest.margin:
        sentences.append(
            f"Equivalent means a difference under {_margin_text(styler, findings.manifest.margin)}."
        )
    return " ".join(sentences)


def _results_sentence(findings: Findings, split: str) -> str:
    subject = "Results"
    if findings.holds.named_splits:
        subject = f"{findings.split_name(split).capitalize()} results"
    if findings.target and split == "dev":
        metric, target = findings.target
        subject += f" for a target of {target:g} in {findings.labels.lookup(metric)}"
    if all(len(arm.ended) < 2 for arm in findings.arms):
        return f"{subject}."
    unit = "seeds" if findings.holds.setup else "runs"
    if findings.has_folds:
        unit = "runs, one for each seed and fold"
    sentence = f"{subject}, as {findings.estimator.name} ± sd over n {unit}."
    if findings.estimator.ranks_failures and any(arm.failed or arm.missed for arm in findings.arms):
        sentence += " Lost runs rank last, and leave an arm without an sd."
    return sentence


def _difference_sentence(styler: Styler, comparisons: Sequence[Comparison]) -> str:
    references = {styler.method_of(comparison.reference.name) for comparison in comparisons}
    versus = "the arm under Versus" if len(references) > 1 else references.pop()
    if styler.findings.manifest.across:
        versus += " on the same data set"
    is_paired = all(found.main.by_repeat or found.main.examples_only for found in comparisons if found.main)
    difference = "paired difference" if is_paired else "difference"
    if styler.findings.manifest.aggregate != "mean":
        difference = f"difference of the {styler.findings.estimator.name}s"
    return f"Δ is the {difference} in {styler.labels.in_sentence(styler.headline)} from {versus}."


def _interval_sentence(findings: Findings, split: str, tested: Sequence[Comparison]) -> str:
    noise = method_notes.counted_noise(findings, split, tested)
    if findings.tuned:
        noise += " and the searches' luck"
    if findings.has_looks:
        added = "Trials" if findings.tuned else "Seeds"
        return (
            f"{added} were added while they could decide it. Its interval counts {noise} and, like the "
            "verdict, is corrected at 5% over all arms and all looks."
        )
    return f"Its 95% interval counts {noise}; verdicts are Holm-corrected."


def _margin_text(styler: Styler, margin: float) -> str:
    if not styler.is_percent(styler.headline):
        return f"{margin:g}"
    return "1 point" if margin == 0.01 else f"{100 * margin:g} points"


def _sign_of_best(arms: Sequence[ArmResults], measure: Measure, split: str) -> int:
    """1 if a column's highest value is marked as the best, -1 if the lowest is, and 0 if none is."""
    if split == "train":
        return 0
    for arm in arms:
        task = arm.tasks.get(measure.task)
        if task and task.metric_on(split) == measure.metric:
            return measure.sign(arm.tasks)
    # Whether more is better is unknown for the extra metrics that a user's trainer reports.
    return int(measure == TOTAL)


def _measure_cells(
    data: pd.DataFrame, key: str, measure: Measure, split: str, styler: Styler, breaks: Sequence[int]
) -> list[Cell]:
    """The cells of a measure's column, with a footnote on any undefined value.

    Each data set's best score is bold if a test sets its arm apart from another arm. `breaks` are the rows at which a
    new data set begins.
    """
    arms = styler.findings.arms
    sign = _sign_of_best(arms, measure, split)
    shown, digits = styler.scaled(data, key, measure), styler.digits(cells.column_values(data, key), measure)
    column = []
    for start, end in itertools.pairwise([0, *breaks, len(arms)]):
        column += cells.score_cells(shown[start:end], key, digits, sign)
    apart = set_apart(styler.findings.comparisons.get(split, {}).values(), measure)
    column = cells.with_bold_only_in(column, [arm in apart for arm in arms])
    for row, arm in enumerate(arms):
        if _is_made_of_lost_runs(styler.findings, arm, measure, split):
            column[row] = Cell(text="missed" if len(arm.missed) > len(arm.failed) else "failed", tone="quiet")
        undefined = arm.undefined(measure, split)
        if not undefined:
            continue
        note = "Undefined"
        if len(undefined) == len(arm.runs):
            column[row] = Cell(text="undefined")
        else:
            note += f" on {cells.repeat_list(undefined)}"
        if len(arm.values(measure, split)) == len(arm.runs):
            note += ": the predictions or the labels are constant. It counts as 0"
        column[row] = column[row].model_copy(update={"mark": styler.footnotes.mark(f"{note}.")})
    return column


def _is_made_of_lost_runs(findings: Findings, arm: ArmResults, measure: Measure, split: str) -> bool:
    """Whether an arm has no score because too many of its runs are ranked last."""
    values = findings.counted(arm, measure, split)
    return bool(values) and math.isinf(findings.estimator.score(values))


def _time_column(arms: Sequence[ArmResults], styler: Styler) -> Filled:
    """The length of an epoch in each stage, in minutes, or in seconds if all are under a minute."""
    stages = [stage_minutes(arm) for arm in arms]
    longest = max((minutes for row in stages for minutes in row), default=0)
    unit, factor = ("minutes", 1) if longest >= 1 else ("seconds", 60)
    digits = 1 if longest * factor >= 1 else 2
    column = []
    for row in stages:
        text = " + ".join(f"{minutes * factor:.{digits}f}" for minutes in row)
        mark = styler.footnotes.mark("One figure for each stage.") if len(row) > 1 else ""
        column.append(Cell(text=text or MISSING, mark=mark))
    return styler.column("minutes_per_epoch", "Epoch", unit=unit, block="time"), column


def _comparison_columns(data: pd.DataFrame, styler: Styler, split: str) -> list[Filled]:
    """The difference and the verdict, after a column of references if the arms have different references."""
    comparisons = [styler.findings.comparisons[split].get(arm.name) for arm in styler.findings.arms]
    filled = styler.with_verdicts(styler.difference_column(data), data, comparisons)
    references = [styler.method_of(found.reference.name) if found else "" for found in comparisons]
    if len(set(references) - {""}) > 1:
        filled.insert(0, styler.text_column("versus", "Versus", references, block="Δ"))
    return filled


def task_differences_table(findings: Findings) -> Table | None:
    """The table of each arm's difference on each task. None if the main table already shows all differences."""
    data, styler = task_differences_frame(findings), Styler(findings)
    measures = findings.measures(findings.arms, findings.split)
    measures = [measure for measure in measures if measure != TOTAL and measure.column in data]
    if measures in ([], [findings.headline]):
        return None
    arms, references = (
        styler.text_column(key, key.capitalize(), [findings.labels.arms[name] for name in data[key]])
        for key in ("arm", "versus")
    )
    differences = [
        (
            styler.measure_column(measure.column, measure),
            styler.difference_cells(data, measure.column, measure),
        )
        for measure in measures
    ]
    return styler.table(
        data,
        [arms],
        [references, *differences],
        name="table-tasks",
        title="Differences by task",
        caption=f"Differences on {findings.split_name(findings.split)}, "
        "with 95% intervals that are not corrected for their number.",
        incomplete=findings.is_incomplete,
        row_keys=list(data["arm"]),
        printed=False,
    )
