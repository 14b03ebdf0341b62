"""The papers' numbers beside the measured ones, with each printed total checked against its own columns."""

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


ROUNDING = 0.001
"""Three columns and a total, each rounded to three decimals, cannot disagree by this much."""


@cache
def published_rows() -> list[dict[str, str]]:
    text = (PACKAGED / "published.csv").read_text(encoding="utf-8")
    return list(csv.DictReader(text.splitlines()))


def recomputed_total(row: dict[str, str]) -> float:
    return total_score((1.0, score_scale(m.metric), float(row[m.column])) for m in MEASURES)


def is_misprint(row: dict[str, str]) -> bool:
    return abs(recomputed_total(row) - float(row["score"])) > ROUNDING


def rebuilt_rows(arm: ArmResults) -> list[dict[str, str]]:
    """The rows of published.csv that an arm rebuilds, as they were printed."""
    if (named := arm.info.published) is None:
        return []
    wanted = (named.paper, str(named.table), named.row)
    return [row for row in published_rows() if (row["paper"], row["table"], row["row"]) == wanted]


def published_frame(findings: Findings) -> pd.DataFrame:
    """One row for each published row that an arm rebuilds. It is empty if there is none."""
    pairs = [(arm, row) for arm in findings.arms for row in rebuilt_rows(arm)]
    shown = [("", m) for m in (*MEASURES, TOTAL)]
    shown += [("train_", m) for m in MEASURES if any(row[f"train_{m.column}"] for _, row in pairs)]
    timed = any(row["minutes_per_epoch"] for _, row in pairs)
    names = ["paper", "table", "row", *(["split"] if any(row["split"] != "dev" for _, row in pairs) else [])]
    rows = []
    for arm, row in pairs:
        printed: dict[str, Any] = {}
        measured: dict[str, Any] = {}
        for prefix, measure in shown:
            key = prefix + measure.column
            split = "train" if prefix else _measured_split(arm, row["split"])
            values = arm.values(measure, split)
            defined = len(arm.undefined(measure, split)) < len(values)
            printed[f"published_{key}"] = float(row[key]) if row[key] else None
            measured[f"measured_{key}"] = findings.estimator.score(values.values()) if defined else None
            if measure == TOTAL:
                printed |= {"published_score_recomputed": recomputed_total(row), "misprint": is_misprint(row)}
                measured["measured_split"] = split
        if timed:
            minutes = "+".join(f"{value:.{1 if value >= 1 else 2}f}" for value in stage_minutes(arm))
            printed["published_minutes_per_epoch"] = row["minutes_per_epoch"] or None
            measured["measured_minutes_per_epoch"] = minutes or None
        rows.append({"arm": arm.name, **{name: row[name] for name in names}, **printed, **measured})
    return pd.DataFrame(rows)


def _measured_split(arm: ArmResults, published: str) -> str:
    """The paper's split, unless that is a test split whose labels are hidden."""
    return "dev" if published == "test" and arm.runs and not arm.values(TOTAL, "test") else published
