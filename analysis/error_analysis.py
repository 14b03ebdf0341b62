"""Where models go wrong: confusion counts, who gets which examples right, and what an arm fixes or breaks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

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
    if task.kind == "classification":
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
    """For each example, whether the prediction is within the task's `tolerance` of the label."""
    labels = answers.examples.labels
    return np.abs(answers.predictions - labels) <= tolerance(task, labels)


@dataclass(frozen=True)
class Agreement:
    """Which of one task's dev examples several arms get right, in the repeats that all the arms have."""

    arms: list[ArmResults]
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


def agreement(arms: Sequence[ArmResults], task: str) -> Agreement | None:
    """Which dev examples each arm gets right, for the arms that were scored on the same examples as the first.

    None unless at least two arms share those examples and a repeat.
    """
    answers = {arm: arm.answers("dev", task) for arm in arms}
    all_answers = [found for by_repeat in answers.values() for found in by_repeat.values()]
    if not all_answers:
        return None
    examples = all_answers[0].examples
    kept = [arm for arm in answers if {found.examples for found in answers[arm].values()} == {examples}]
    if len(kept) < 2:
        return None
    repeats = [repeat for repeat in answers[kept[0]] if all(repeat in answers[arm] for arm in kept)]
    if not repeats:
        return None
    right = [[is_right(arm.tasks[task], answers[arm][repeat]) for repeat in repeats] for arm in kept]
    return Agreement(kept, repeats, np.array(right))


SHOWN = 5
LONGEST_TEXT = 400


@dataclass(frozen=True)
class Example:
    """One example that an arm fixes or breaks, as the page shows it."""

    id: str
    texts: list[str]
    label: str
    before: str
    """The reference's typical prediction."""
    after: str
    """The arm's typical prediction."""
    right_before: int
    """In how many repeats the reference is right."""
    right_after: int
    """In how many repeats the arm is right."""


@dataclass(frozen=True)
class ChangedExamples:
    """The examples of one task that an arm fixes and breaks.

    An example is fixed if the arm is right in most repeats and the reference wrong in most. Broken is the reverse.
    """

    task: str
    repeats: int
    fixed: int
    broken: int
    fixes: list[Example]
    """The most consistent of the fixed examples."""
    breaks: list[Example]
    """The most consistent of the broken examples."""


class _ChangeFinder:
    """Finds the examples that an arm fixes or breaks. The texts of each set of examples are read once."""

    def __init__(self, reader: ArmReader) -> None:
        self._reader = reader
        self._texts: dict[ExampleSet, pd.DataFrame] = {}

    def changes(self, arm: ArmResults, reference: ArmResults) -> Iterator[ChangedExamples]:
        """The changes on each task on which both arms were scored on the same examples."""
        for task in arm.tasks:
            shared = agreement([reference, arm], task)
            if shared is None:
                continue
            before, after = shared.right.sum(1)
            half = len(shared.repeats) / 2
            fixed = (after > half) & (before < half)
            broken = (after < half) & (before > half)
            # The examples that change in the most repeats come first.
            order = np.argsort(-np.abs(after - before), kind="stable")
            fixes = self._examples(shared, task, order[fixed[order]][:SHOWN])
            breaks = self._examples(shared, task, order[broken[order]][:SHOWN])
            yield ChangedExamples(
                task_label(task), len(shared.repeats), int(fixed.sum()), int(broken.sum()), fixes, breaks
            )

    def _examples(self, shared: Agreement, task: str, rows: Array) -> list[Example]:
        reference, repeat = shared.arms[0], shared.repeats[0]
        examples, info = reference.answers("dev", task)[repeat].examples, reference.tasks[task]
        if examples not in self._texts:
            frame = self._reader.predictions(reference.name, repeat, [*NUMBERS, "text_a", "text_b"])
            frame = frame[(frame["split"] == "dev") & (frame["task"] == task) & frame["label"].notna()]
            self._texts[examples] = frame.sort_values("id", kind="stable")[["text_a", "text_b"]]
        texts = self._texts[examples]
        before, after = (_typical_predictions(arm, task, shared.repeats, rows) for arm in shared.arms)
        return [
            Example(
                id=str(examples.ids[row]),
                texts=[_shortened(text) for text in texts.iloc[row] if isinstance(text, str) and text],
                label=_label_text(info, examples.labels[row]),
                before=_label_text(info, before[place]),
                after=_label_text(info, after[place]),
                right_before=int(shared.right[0, :, row].sum()),
                right_after=int(shared.right[1, :, row].sum()),
            )
            for place, row in enumerate(rows)
        ]


def _typical_predictions(arm: ArmResults, task: str, repeats: list[Repeat], rows: Array) -> Array:
    """For each of these examples, the arm's most frequent class or mean value over the repeats."""
    answers = arm.answers("dev", task)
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
