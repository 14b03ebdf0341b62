"""Where models go wrong: confusion counts, the examples that each gets right, and those that an arm fixes or breaks."""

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
    """The largest error that still counts as right."""
    if task.kind == "classification":
        return 0.0
    return STS_TOLERANCE if task.dataset == "sts" else SHARE_OF_RANGE * float(np.ptp(labels))


def confusion_frame(arm: ArmResults, task: str) -> pd.DataFrame:
    """Dev counts with the true class by row, as a mean over seeds."""
    answers = arm.answers("dev", task).values()
    largest = max(max(a.examples.labels.max(), a.predictions.max()) for a in answers)
    size = max(len(arm.tasks[task].classes), int(largest) + 1)
    counts = np.mean([confusion(a.examples.labels, a.predictions, size) for a in answers], axis=0)
    names = [class_name(arm.tasks[task], index) for index in range(size)]
    return pd.DataFrame(counts, index=names, columns=names)


def is_right(task: TaskInfo, answers: Answers) -> Array:
    labels = answers.examples.labels
    return np.abs(answers.predictions - labels) <= tolerance(task, labels)


@dataclass(frozen=True)
class Agreement:
    """Several arms on one task's dev examples. Counts are means over the seeds that all have."""

    arms: list[ArmResults]
    repeats: list[Repeat]
    right: Array
    """Whether each prediction is right, as booleans of shape (arms, repeats, examples)."""

    @property
    def only(self) -> pd.Series:
        """For each arm, the examples that it alone gets right."""
        return pd.Series(
            (self.right & (self.right.sum(0) == 1)).sum(2).mean(1), [arm.name for arm in self.arms]
        )

    @property
    def overlap(self) -> pd.DataFrame:
        """For each pair, the examples that both get right, as a share of those that either does."""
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
    id: str
    texts: list[str]
    label: str
    before: str
    after: str
    right_before: int
    right_after: int


@dataclass(frozen=True)
class ChangedExamples:
    """An example is fixed if the arm gets it right on most seeds and the reference wrong on most."""

    task: str
    seeds: int
    fixed: int
    broken: int
    fixes: list[Example]
    breaks: list[Example]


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
    """For each arm and its reference, the dev examples that it fixes and breaks on each task."""
    finder = _ChangeFinder(findings.reader)
    pairs = [(c.arm, c.reference) for c in findings.comparisons["dev"].values()]
    return [
        (arm, reference, found) for arm, reference in pairs if (found := list(finder.changes(arm, reference)))
    ]
