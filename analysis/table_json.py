"""A study's main table for `--json`."""

import math
from typing import Any

from analysis.contents import constant_columns, main_table
from analysis.findings import Findings
from analysis.frames import records
from harness.records import StudyRecord


def table_json(study: StudyRecord) -> dict[str, Any]:
    """What `--json` prints for a study: the `name`, the rows of `table.csv` as `table`, and the table's `notes`."""
    findings = Findings(study)
    main = main_table(findings)
    constants = constant_columns(main, findings)
    rows = [
        {name: _json_value(value) for name, value in (row | constants).items()} for row in records(main.data)
    ]
    return {"name": study.manifest.name, "table": rows, "notes": [*main.notes, *study.manifest.notes]}


def _json_value(value: Any) -> Any:
    """A cell with the digits of the CSV file. Empty text becomes None, and so does infinity, which JSON lacks."""
    if not isinstance(value, float):
        return None if value == "" else value
    if not math.isfinite(value):
        return None
    return float(f"{value:.12g}")
