"""Where models go wrong: confusion counts, who gets which examples right, and what an arm fixes or breaks."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from analysis.arms import NUMBERS, Answers, ArmReader, ArmResults, ExampleSet
from analysis.ensembles import vote
from analysis.findings import Findings
from analysis.measures import class_name, task_label
from harness.metrics import Array, confusion
from harness.records import Repeat, TaskInfo

# Escandon, Rivas and Uribe count an STS prediction as right within half a point, a tenth of its scale.
STS_TOLERANCE = 0.5
SHARE_OF_RANGE = 0.1


def tolerance(task: TaskInfo, labels: Array) -> float:
    """How far a prediction may lie from the label and still count as right."""
    if task.kind != "regression":
        return 0.0
    if task.dataset == "sts":
        return STS_TOLERANCE
    return SHARE_OF_RANGE * float(np.ptp(labels))


def class_count(arm: ArmResults, task: str) -> int:
    """How many classes a task has, counting any that occur on dev and that the task does not name."""
    runs = arm.answers("dev", task).values()
    largest = max(max(answers.examples.labels.max(), answers.predictions.max()) for answers in runs)
    return max(len(arm.tasks[task].classes), int(largest) + 1)


def confusion_frame(arm: ArmResults, task: str) -> pd.DataFrame:
    """The confusion matrix on dev, in mean counts over the runs, with the true class by row."""
    size, runs = class_count(arm, task), arm.answers("dev", task).values()
    counts = np.mean(
        [confusion(answers.examples.labels, answers.predictions, size) for answers in runs], axis=0
    )
    names = [class_name(arm.tasks[task], index) for index in range(size)]
    return pd.DataFrame(counts, index=names, columns=names)


def is_right(task: TaskInfo, answers: Answers) -> Array:
    """For each example, whether the prediction is within the task's `tolerance` of the label.

    For a task with scores by example, right means a score of 1, or of 0 where lower is better.
    """
    if task.kind == "scores":
        return answers.predictions == (task.term[0] > 0)
    labels = answers.examples.labels
    return np.abs(answers.predictions - labels) <= tolerance(task, labels)


@dataclass(frozen=True)
class Agreement:
    """Which of one task's dev examples several arms get right, in the repeats that all the arms have."""

    arms: list[ArmResults]
    examples: ExampleSet
    repeats: list[Repeat]
    right: Array
    """Whether each prediction is right, as booleans of shape (arms, repeats, examples)."""

    @property
    def only(self) -> pd.Series:
        """For each arm, how many examples no other arm gets right, as a mean over the repeats."""
        right_alone = self.right & (self.right.sum(0) == 1)
        return pd.Series(right_alone.sum(2).mean(1), [arm.name for arm in self.arms])

    @property
    def overlap(self) -> pd.DataFrame:
        """For each pair of arms, the examples that both get right, as a share of the examples that either does."""
        flat = self.right.reshape(len(self.arms), -1).astype(np.float64)
        both = flat @ flat.T
        either = both.diagonal()[:, None] + both.diagonal() - both
        names = [arm.name for arm in self.arms]
        return pd.DataFrame(both / np.maximum(either, 1), index=names, columns=names)


def _are_right_or_wrong(answers: Iterable[Answers]) -> bool:
    """Whether every score by example is 0 or 1."""
    return all(np.isin(found.predictions, (0, 1)).all() for found in answers)


def _answers_on(arm: ArmResults, task: str, fold: int | None) -> dict[Repeat, Answers]:
    """An arm's dev answers on one fold, by repeat.

    A deterministic arm's only run is given the seed 0, so that two such arms are paired whatever their seeds.
    """
    answers = {repeat: found for repeat, found in arm.answers("dev", task).items() if repeat.fold == fold}
    if arm.is_deterministic and len(answers) == 1:
        return {Repeat(0, fold): found for found in answers.values()}
    return answers


def agreement(arms: Sequence[ArmResults], task: str, fold: int | None = None) -> Agreement | None:
    """Which dev examples each arm gets right, for the arms that were scored on the same examples as the first.

    None unless at least two arms share those examples and a repeat, and any scores by example are 0 or 1.
    """
    answers = {arm: _answers_on(arm, task, fold) for arm in arms}
    all_answers = [found for by_repeat in answers.values() for found in by_repeat.values()]
    if not all_answers:
        return None
    examples = all_answers[0].examples
    kept = [arm for arm in answers if {found.examples for found in answers[arm].values()} == {examples}]
    if len(kept) < 2 or (kept[0].tasks[task].kind == "scores" and not _are_right_or_wrong(all_answers)):
        return None
    repeats = [repeat for repeat in answers[kept[0]] if all(repeat in answers[arm] for arm in kept)]
    if not repeats:
        return None
    right = [[is_right(arm.tasks[task], answers[arm][repeat]) for repeat in repeats] for arm in kept]
    return Agreement(kept, examples, repeats, np.array(right))


SHOWN = 5
LONGEST_TEXT = 400


@dataclass(frozen=True)
class Example:
    """One example that an arm fixes or breaks, as the page shows it."""

    id: str
    texts: list[str]
    label: str
    """Empty for a score by example."""
    before: str
    """The reference's typical prediction, or its mean score."""
    after: str
    """The arm's typical prediction, or its mean score."""
    gain: float
    """By how much the arm does better: in the share of its runs that are right, or in its mean score."""
    right_before: int | None = None
    """In how many repeats the reference is right. None for a score by example."""
    right_after: int | None = None
    """In how many repeats the arm is right."""


@dataclass(frozen=True)
class ChangedExamples:
    """The examples of one task that an arm fixes and breaks.

    An example is fixed if the arm is right in most repeats and the reference wrong in most. Where scores by example
    are not just 0 or 1, it is fixed if the arm's mean score is better. Broken is the reverse.
    """

    task: str
    repeats: int
    fixed: int
    broken: int
    fixes: list[Example]
    """The most consistent of the fixed examples."""
    breaks: list[Example]
    """The most consistent of the broken examples."""


def _joined(folds: Sequence[ChangedExamples]) -> ChangedExamples:
    """Merge the changed examples of a task's folds: add up the counts, and keep the examples that change the most."""

    def largest(examples: Iterable[Example]) -> list[Example]:
        return sorted(examples, key=lambda example: -abs(example.gain))[:SHOWN]

    return replace(
        folds[0],
        fixed=sum(fold.fixed for fold in folds),
        broken=sum(fold.broken for fold in folds),
        fixes=largest(example for fold in folds for example in fold.fixes),
        breaks=largest(example for fold in folds for example in fold.breaks),
    )


def _largest_changes(gains: Array, is_changed: Array) -> Array:
    """The positions of up to `SHOWN` examples that `is_changed` marks, with the largest gain or loss first."""
    rows = np.flatnonzero(is_changed)
    return rows[np.argsort(-np.abs(gains[rows]), kind="stable")[:SHOWN]]


class _ChangeFinder:
    """Finds the examples that an arm fixes or breaks. The texts of each set of examples are read once."""

    def __init__(self, reader: ArmReader) -> None:
        self._reader = reader
        self._texts: dict[tuple[ExampleSet, int | None], pd.DataFrame] = {}

    def changes(self, arm: ArmResults, reference: ArmResults) -> Iterator[ChangedExamples]:
        """The changes on each task on which both arms were scored on the same examples."""
        folds = dict.fromkeys(repeat.fold for repeat in arm.runs)
        for task, info in arm.tasks.items():
            find = self._changed_scores if info.kind == "scores" else self._changed_predictions
            found = list(filter(None, (find(arm, reference, task, fold) for fold in folds)))
            if found:
                yield _joined(found)

    def _changed_predictions(
        self, arm: ArmResults, reference: ArmResults, task: str, fold: int | None
    ) -> ChangedExamples | None:
        shared = agreement([reference, arm], task, fold)
        if shared is None:
            return None
        before, after = shared.right.sum(1)
        info, runs = reference.tasks[task], len(shared.repeats)

        def shown(is_changed: Array) -> list[Example]:
            rows = _largest_changes(after - before, is_changed)
            guesses = [_typical_predictions(side, task, shared.repeats, rows) for side in shared.arms]
            return [
                Example(
                    *self._id_and_texts(reference, task, fold, row),
                    label=_label_text(info, shared.examples.labels[row]),
                    before=_label_text(info, guess_before),
                    after=_label_text(info, guess_after),
                    gain=(after[row] - before[row]) / runs,
                    right_before=int(before[row]),
                    right_after=int(after[row]),
                )
                for row, guess_before, guess_after in zip(rows, *guesses, strict=True)
            ]

        fixed, broken = (after > runs / 2) & (before < runs / 2), (after < runs / 2) & (before > runs / 2)
        return ChangedExamples(
            task_label(task), runs, int(fixed.sum()), int(broken.sum()), shown(fixed), shown(broken)
        )

    def _changed_scores(
        self, arm: ArmResults, reference: ArmResults, task: str, fold: int | None
    ) -> ChangedExamples | None:
        sides = [list(_answers_on(side, task, fold).values()) for side in (reference, arm)]
        if not all(sides) or len({answers.examples for side in sides for answers in side}) > 1:
            return None
        before, after = (np.mean([answers.predictions for answers in side], axis=0) for side in sides)
        gains = np.sign(arm.tasks[task].term[0]) * (after - before)
        is_changed = ~np.isclose(before, after, rtol=1e-9, atol=0)
        if all(map(_are_right_or_wrong, sides)):
            is_changed = (before - 0.5) * (after - 0.5) < 0

        def shown(is_shown: Array) -> list[Example]:
            return [
                Example(
                    *self._id_and_texts(reference, task, fold, row),
                    label="",
                    before=f"{before[row]:.3g}",
                    after=f"{after[row]:.3g}",
                    gain=gains[row],
                )
                for row in _largest_changes(gains, is_shown)
            ]

        fixed, broken = is_changed & (gains > 0), is_changed & (gains < 0)
        name = arm.tasks[task].metric
        return ChangedExamples(
            name, len(sides[1]), int(fixed.sum()), int(broken.sum()), shown(fixed), shown(broken)
        )

    def _id_and_texts(self, arm: ArmResults, task: str, fold: int | None, row: int) -> tuple[str, list[str]]:
        """The id and the shortened texts of the example at position `row` among an arm's dev examples."""
        repeat, answers = next(item for item in arm.answers("dev", task).items() if item[0].fold == fold)
        examples = answers.examples
        if (examples, fold) not in self._texts:
            frame = self._reader.predictions(arm.name, repeat, [*NUMBERS, "text_a", "text_b"])
            frame = frame[(frame["split"] == "dev") & (frame["task"] == task) & frame["label"].notna()]
            self._texts[examples, fold] = frame.sort_values("id", kind="stable")[["text_a", "text_b"]]
        texts = self._texts[examples, fold].iloc[row]
        name = str(examples.ids[row]) if fold is None else f"{examples.ids[row]}, in fold {fold}"
        return name, [_shortened(text) for text in texts if isinstance(text, str) and text]


def _typical_predictions(arm: ArmResults, task: str, repeats: list[Repeat], rows: Array) -> Array:
    """For each example at the positions `rows`, the arm's most frequent class or mean value over the repeats."""
    answers = _answers_on(arm, task, repeats[0].fold)
    predictions = np.stack([answers[repeat].predictions[rows] for repeat in repeats])
    if arm.tasks[task].kind == "classification":
        return vote(predictions)
    return predictions.mean(0)


def _label_text(task: TaskInfo, value: float) -> str:
    if task.kind == "classification":
        return class_name(task, int(value))
    return f"{value:.3g}"


def _shortened(text: str) -> str:
    return text if len(text) <= LONGEST_TEXT else text[:LONGEST_TEXT] + "…"


def changed_examples(findings: Findings) -> list[tuple[ArmResults, ArmResults, list[ChangedExamples]]]:
    """The dev examples that each compared arm fixes and breaks, as (arm, reference, the changes on each task)."""
    finder, found = _ChangeFinder(findings.reader), []
    for comparison in findings.comparisons["dev"].values():
        changes = list(finder.changes(comparison.arm, comparison.reference))
        if changes:
            found.append((comparison.arm, comparison.reference, changes))
    return found
