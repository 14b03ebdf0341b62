"""`--table FILE`: a study's `table` key, applied to results that exist."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.errors import InputError

if TYPE_CHECKING:
    from harness.records import StudyRecord


def add_table_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--table",
        type=Path,
        metavar="FILE",
        help="how tables look: a YAML file with the keys of a study's `table`",
    )


def read_table_file(path: Path | None) -> dict[str, Any]:
    """Read and check a `--table` file. The keys may stand alone, or under `table` as in a study file.

    Args:
        path: The file, or None if the flag was not given.

    Returns:
        A value for `Manifest.table`. Empty without a file.
    """
    from harness.spec.document import read_document
    from harness.spec.settings import validate
    from harness.spec.study_file import TableStyle

    document = read_document(path) if path else {}
    return validate(TableStyle, document.get("table", document) or {}, str(path)).identity()


def refuse_mistakes(study: "StudyRecord") -> None:
    """Raise `InputError` if the study's `table` key names a column, row or label that does not exist."""
    from analysis.findings import Findings
    from analysis.tables.styling import mistakes

    if not study.manifest.table:
        return
    found = list(mistakes(Findings(study)))
    if found:
        raise InputError("\n".join(found))
