"""The dev examples that an arm fixes or breaks, compared with its reference."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from analysis.agreement import Agreement, agreement
from analysis.arms import Arm, ExampleSet
from analysis.ensembles import vote
from analysis.findings import Findings
from analysis.measures import class_name, task_label
from analysis.reader import NUMBERS, ArmReader
from harness.metrics import Array
from harness.records import TaskInfo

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
class Flips:
    """An example is fixed if the arm gets it right on most seeds and the reference wrong on most."""

    task: str
    seeds: int
    fixed: int
    broken: int
    fixes: list[Example]
    breaks: list[Example]


class FlipFinder:
    def __init__(self, reader: ArmReader) -> None:
        self._reader = reader
        self._texts: dict[ExampleSet, pd.DataFrame] = {}

    def flips(self, arm: Arm, reference: Arm) -> Iterator[Flips]:
        for task in arm.tasks:
            if (found := agreement([reference, arm], task)) is None:
                continue
            before, after = found.right.sum(1)
            half = len(found.seeds) / 2
            fixed, broken = (after > half) & (before < half), (after < half) & (before > half)
            # Those that flip on the most seeds come first.
            order = np.argsort(-np.abs(after - before), kind="stable")
            fixes, breaks = (self._examples(found, task, order[m[order]][:SHOWN]) for m in (fixed, broken))
            yield Flips(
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


def _typical(arm: Arm, task: str, seeds: list[int], rows: Array) -> Array:
    answers = arm.answers("dev", task)
    predictions = np.stack([answers[seed].predictions[rows] for seed in seeds])
    return vote(predictions) if arm.tasks[task].kind == "classification" else predictions.mean(0)


def _show(task: TaskInfo, value: float) -> str:
    return class_name(task, int(value)) if task.kind == "classification" else f"{value:.3g}"


def _shortened(text: str) -> str:
    return text if len(text) <= LONGEST_TEXT else text[:LONGEST_TEXT] + "…"


def all_flips(findings: Findings) -> list[tuple[Arm, Arm, list[Flips]]]:
    finder = FlipFinder(findings.reader)
    pairs = [(c.arm, c.reference) for c in findings.comparisons["dev"].values()]
    return [
        (arm, reference, found) for arm, reference in pairs if (found := list(finder.flips(arm, reference)))
    ]
