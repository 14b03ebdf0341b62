"""The one run of BERT-base, with dev-set intervals, and the papers' best rows for comparison."""

from typing import NamedTuple, Self

from analysis.contrasts import on_examples_alone
from analysis.findings import Findings
from analysis.measures import TOTAL
from analysis.published import MEASURES, published_rows, recomputed_total
from benchmarks.results.claims import HYBRID
from benchmarks.results.measured import DIGITS
from harness.errors import InputError
from harness.records import Record

BERT_BASE = "bert-base"
BEST_PUBLISHED = {
    "P1, BestBERT": ("unbertlievable", "Cross-encoding (BestBERT)"),
    "P2, its best single model": ("mastering-minbert", HYBRID),
    "P2, its ensemble of three": ("mastering-minbert", "(1,2,3) ensemble"),
}


class Interval(NamedTuple):
    value: float
    low: float
    high: float


class Scored(Record):
    """The recorded results of one trained model."""

    description: str
    values: dict[str, Interval]
    """Each task's metric and then the score, with 95% intervals over the dev examples."""
    rows: dict[str, dict[str, int]]
    """The number of examples, by split and task."""
    steps: int
    training_seconds: float
    hardware: str

    @classmethod
    def of(cls, findings: Findings) -> Self:
        arm, manifest = findings.arms[0], findings.manifest
        if len(findings.arms) > 1 or len(arm.results) != 1:
            raise InputError(f"The study '{manifest.name}' must have one arm and one seed.")
        (result,) = arm.results
        values = {}
        for measure in (*MEASURES, TOTAL):
            found = on_examples_alone(arm, None, measure)
            assert found.interval
            values[measure.column] = Interval(*(round(x, DIGITS) for x in (found.value, *found.interval)))
        return cls(
            description=manifest.description,
            values=values,
            rows={
                split: {name: task.rows[split] for name, task in arm.tasks.items()}
                for split in ("train", "dev")
            },
            steps=sum(epoch.steps for epoch in result.epochs),
            training_seconds=round(sum(epoch.seconds for epoch in result.epochs)),
            hardware=result.hardware,
        )


def best_published() -> dict[str, list[float]]:
    """The dev values of each of the papers' best rows, in the order of `Scored.values`."""
    rows = {(row["paper"], row["row"]): row for row in published_rows() if row["split"] == "dev"}
    return {
        label: [*(float(rows[key][m.column]) for m in MEASURES), recomputed_total(rows[key])]
        for label, key in BEST_PUBLISHED.items()
    }
