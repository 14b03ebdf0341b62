"""The numbers that the claims rest on, small enough to commit, so that the page needs no store."""

from collections.abc import Collection, Iterable
from typing import Self

from analysis.arms import ArmResults
from analysis.comparisons import Comparison
from analysis.findings import Findings
from analysis.measures import TOTAL
from harness.errors import InputError
from harness.records import Record, Repeat

DIGITS = 6


class Compared(Record):
    """An arm's score minus the reference's score, with the interval that the verdict rests on."""

    versus: str
    difference: float
    low: float
    high: float
    verdict: str
    by_seed: dict[int, float]
    training_seconds: float
    """The training time of both arms on the compared seeds. An epoch that the arms share counts once."""


class Measured(Record):
    """The recorded results of one study of claims."""

    margin: float
    hardware: str
    rows: dict[str, dict[str, dict[str, int]]]
    """The number of examples by arm, split and task, for the arms that train."""
    scores: dict[str, dict[int, float]]
    """The dev score, by arm and seed."""
    trials: int
    began: float
    ended: float
    """When the study's first epoch began and the last epoch ended, in Unix time."""
    comparisons: dict[str, Compared]
    """Each arm's comparison with the arm's reference, by arm name."""

    @classmethod
    def of(cls, findings: Findings) -> Self:
        margin = findings.manifest.margin
        if not margin:
            raise InputError(f"The study '{findings.manifest.name}' has no margin.")
        results = [result for arm in findings.arms for result in arm.results]
        epochs = [epoch for result in results for epoch in result.epochs]
        return cls(
            margin=margin,
            hardware="; ".join(sorted({result.hardware for result in results})),
            rows={arm.name: _rows(arm) for arm in findings.arms if arm.results},
            scores={arm.name: _rounded(arm.values(TOTAL, "dev")) for arm in findings.arms},
            trials=len(results),
            began=round(min(epoch.finished_at - epoch.seconds for epoch in epochs)),
            ended=round(max(epoch.finished_at for epoch in epochs)),
            comparisons={
                arm: _compared(findings, found) for arm, found in findings.comparisons["dev"].items()
            },
        )


def _rows(arm: ArmResults) -> dict[str, dict[str, int]]:
    scored = {name: task.rows["dev"] for name, task in arm.tasks.items() if task.weight}
    return {"train": {name: task.rows["train"] for name, task in arm.tasks.items()}, "dev": scored}


def _rounded(by_repeat: dict[Repeat, float]) -> dict[int, float]:
    """The rounded values by seed. The claims' studies have no folds."""
    return {repeat.seed: round(value, DIGITS) for repeat, value in by_repeat.items()}


def _compared(findings: Findings, comparison: Comparison) -> Compared:
    main = comparison.main
    if main is None or main.interval is None:
        raise InputError(f"The arm '{comparison.arm.name}' has no verdict: {comparison.reason}.")
    trained = {name for arm in comparison.contrast.arms for name in arm.info.members or [arm.name]}
    low, high = main.interval
    return Compared(
        versus=comparison.reference.name,
        difference=round(main.value, DIGITS),
        low=round(low, DIGITS),
        high=round(high, DIGITS),
        verdict=comparison.verdict,
        by_seed=_rounded(main.by_repeat),
        training_seconds=round(_training_seconds(findings, trained, main.by_repeat)),
    )


def _training_seconds(findings: Findings, arms: Iterable[str], repeats: Collection[Repeat]) -> float:
    """The time that these arms trained for in these repeats. An epoch that several arms share counts once."""
    seconds = {
        (epoch.trained_by, epoch.number, epoch.finished_at): epoch.seconds
        for arm in arms
        for repeat, result in findings.reader.results(arm).items()
        if repeat in repeats
        for epoch in result.epochs
    }
    return sum(seconds.values())
