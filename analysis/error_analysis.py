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
from harness.records import TaskInfo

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
    seeds: list[int]
    right: Array
    """Booleans of shape (arms, seeds, examples)."""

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
    """Which dev examples each arm gets right, for the arms that share the first one's. None unless two do."""
    answers = {arm: found for arm in arms if (found := arm.answers("dev", task))}
    if not answers:
        return None
    examples = next(iter(next(iter(answers.values())).values())).examples
    kept = [arm for arm, found in answers.items() if all(a.examples is examples for a in found.values())]
    if len(kept) < 2 or not (seeds := [s for s in answers[kept[0]] if all(s in answers[a] for a in kept)]):
        return None
    right = [[is_right(arm.tasks[task], answers[arm][seed]) for seed in seeds] for arm in kept]
    return Agreement(kept, seeds, np.array(right))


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
    def __init__(self, reader: ArmReader) -> None:
        self._reader = reader
        self._texts: dict[ExampleSet, pd.DataFrame] = {}

    def changes(self, arm: ArmResults, reference: ArmResults) -> Iterator[ChangedExamples]:
        for task in arm.tasks:
            if (found := agreement([reference, arm], task)) is None:
                continue
            before, after = found.right.sum(1)
            half = len(found.seeds) / 2
            fixed, broken = (after > half) & (before < half), (after < half) & (before > half)
            # Those that change on the most seeds come first.
            order = np.argsort(-np.abs(after - before), kind="stable")
            fixes, breaks = (self._examples(found, task, order[m[order]][:SHOWN]) for m in (fixed, broken))
            yield ChangedExamples(
                task_label(task), len(found.seeds), int(fixed.sum()), int(broken.sum()), fixes, breaks
            )

    def _examples(self, found: Agreement, task: str, rows: Array) -> list[Example]:
        reference, seed = found.arms[0], found.seeds[0]
        examples, info = reference.answers("dev", task)[seed].examples, reference.tasks[task]
        if examples not in self._texts:
            frame = self._reader.predictions(reference.name, seed, [*NUMBERS, "text_a", "text_b"])
            frame = frame[(frame["split"] == "dev") & (frame["task"] == task) & frame["label"].notna()]
            self._texts[examples] = frame.sort_values("id", kind="stable")[["text_a", "text_b"]]
        before, after = (_typical(arm, task, found.seeds, rows) for arm in found.arms)
        return [
            Example(
                str(examples.ids[row]),
                [
                    _shortened(text)
                    for text in self._texts[examples].iloc[row]
                    if isinstance(text, str) and text
                ],
                label=_show(info, examples.labels[row]),
                before=_show(info, before[place]),
                after=_show(info, after[place]),
                right_before=int(found.right[0, :, row].sum()),
                right_after=int(found.right[1, :, row].sum()),
            )
            for place, row in enumerate(rows)
        ]


def _typical(arm: ArmResults, task: str, seeds: list[int], rows: Array) -> Array:
    answers = arm.answers("dev", task)
    predictions = np.stack([answers[seed].predictions[rows] for seed in seeds])
    return vote(predictions) if arm.tasks[task].kind == "classification" else predictions.mean(0)


def _show(task: TaskInfo, value: float) -> str:
    return class_name(task, int(value)) if task.kind == "classification" else f"{value:.3g}"


def _shortened(text: str) -> str:
    return text if len(text) <= LONGEST_TEXT else text[:LONGEST_TEXT] + "…"


def changed_examples(findings: Findings) -> list[tuple[ArmResults, ArmResults, list[ChangedExamples]]]:
    """For each arm and its reference, the dev examples that it fixes and breaks on each task."""
    finder = _ChangeFinder(findings.reader)
    pairs = [(c.arm, c.reference) for c in findings.comparisons["dev"].values()]
    return [
        (arm, reference, found) for arm, reference in pairs if (found := list(finder.changes(arm, reference)))
    ]
