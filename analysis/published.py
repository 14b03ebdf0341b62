"""The papers' numbers beside the measured ones. Each printed total is checked against the columns of its row."""

import csv
from functools import cache
from typing import Any

import pandas as pd

from analysis.arms import ArmResults
from analysis.findings import Findings
from analysis.frames import stage_minutes
from analysis.measures import TOTAL, Measure
from harness.files import PACKAGED
from harness.metrics import score_scale, total_score

MEASURES = (Measure("sst", "accuracy"), Measure("qqp", "accuracy"), Measure("sts", "pearson"))
"""The three metrics that the papers' total is made of."""
ROUNDING = 0.001
"""Three columns and a total, each rounded to three decimals, cannot disagree by this much."""


@cache
def published_rows() -> list[dict[str, str]]:
    """The rows of `studies/published.csv`, as text."""
    text = (PACKAGED / "published.csv").read_text(encoding="utf-8")
    return list(csv.DictReader(text.splitlines()))


def recomputed_total(row: dict[str, str]) -> float:
    """The total that a published row's own three metrics give."""
    return total_score((1.0, score_scale(measure.metric), float(row[measure.column])) for measure in MEASURES)


def is_misprint(row: dict[str, str]) -> bool:
    return abs(recomputed_total(row) - float(row["score"])) > ROUNDING


def rebuilt_rows(arm: ArmResults) -> list[dict[str, str]]:
    """The rows of published.csv that an arm rebuilds, one for each split, in the paper's own digits."""
    named = arm.info.published
    if named is None:
        return []
    wanted = (named.paper, str(named.table), named.row)
    return [row for row in published_rows() if (row["paper"], row["table"], row["row"]) == wanted]


def published_frame(findings: Findings) -> pd.DataFrame:
    """One row for each published row that an arm rebuilds, with the published and then the measured values."""
    pairs = [(arm, row) for arm in findings.arms for row in rebuilt_rows(arm)]
    train_measures = [
        measure for measure in MEASURES if any(row[f"train_{measure.column}"] for _, row in pairs)
    ]
    is_timed = any(row["minutes_per_epoch"] for _, row in pairs)
    naming_columns = ["paper", "table", "row"]
    if any(row["split"] != "dev" for _, row in pairs):
        naming_columns.append("split")

    rows = []
    for arm, row in pairs:
        split = _measured_split(arm, row["split"])
        columns = [(measure.column, measure, split) for measure in (*MEASURES, TOTAL)]
        columns += [(f"train_{measure.column}", measure, "train") for measure in train_measures]
        printed: dict[str, Any] = {}
        measured: dict[str, Any] = {}
        for key, measure, where in columns:
            printed[f"published_{key}"] = float(row[key]) if row[key] else None
            measured[f"measured_{key}"] = _measured_score(findings, arm, measure, where)
            if measure == TOTAL:
                printed |= {"published_score_recomputed": recomputed_total(row), "misprint": is_misprint(row)}
                measured["measured_split"] = split
        if is_timed:
            printed["published_minutes_per_epoch"] = row["minutes_per_epoch"] or None
            measured["measured_minutes_per_epoch"] = "+".join(map(_minutes_text, stage_minutes(arm))) or None
        rows.append({"arm": arm.name, **{name: row[name] for name in naming_columns}, **printed, **measured})
    return pd.DataFrame(rows)


def _measured_score(findings: Findings, arm: ArmResults, measure: Measure, split: str) -> float | None:
    """The arm's score, or None if the measure is defined in no run."""
    values = arm.values(measure, split)
    if len(arm.undefined(measure, split)) >= len(values):
        return None
    return findings.estimator.score(values.values())


def _minutes_text(minutes: float) -> str:
    return f"{minutes:.1f}" if minutes >= 1 else f"{minutes:.2f}"


def _measured_split(arm: ArmResults, published: str) -> str:
    """The split to show beside a paper's row: the row's own split, `published`, or dev if test labels are hidden."""
    if published == "test" and arm.runs and not arm.values(TOTAL, "test"):
        return "dev"
    return published
