"""Excel workbooks."""

import io
import warnings
from collections.abc import Sequence
from pathlib import Path

from harness.data.readers.header import SAMPLE_ROWS, filled, find_header, read_table
from harness.data.readers.sheet import Row, Sheet, cell
from harness.data.readers.text import open_bytes
from harness.data.task import FileFormat
from harness.errors import InputError, suggest
from harness.wording import first_few, quote, setting


def read_excel(path: Path, format: FileFormat, hints: Sequence[str]) -> Sheet:
    sheets = _worksheets(path)
    name = _choose_sheet(path, sheets, format.sheet)
    rows = sheets[name]
    sheet, _ = read_table(path, find_header(path, rows[:SAMPLE_ROWS], format.header, hints), rows, "row")
    if len(sheets) > 1 and not format.sheet:
        sheet.notes.append(f"read the sheet {quote(name)}, the only one with a table.")
    return sheet


def _worksheets(path: Path) -> dict[str, list[Row]]:
    # Imported here: it takes a third of a second, and few files need it.
    from openpyxl import load_workbook
    from openpyxl.utils.escape import unescape

    sheets = {}
    try:
        with open_bytes(path) as file, warnings.catch_warnings(action="ignore"):
            for worksheet in load_workbook(
                io.BytesIO(file.read()), read_only=True, data_only=True
            ).worksheets:
                # Some writers record a wrong size, which would cut the table short.
                worksheet.reset_dimensions()
                grid = ([unescape(cell(value)) for value in row] for row in worksheet.values)
                rows = [(number, _trimmed(cells)) for number, cells in enumerate(grid, 1) if filled(cells)]
                width = max((len(cells) for _, cells in rows), default=0)
                sheets[worksheet.title] = [(n, cells + [""] * (width - len(cells))) for n, cells in rows]
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise.
        raise InputError(
            f"{path} is not an .xlsx workbook that can be read ({error}). "
            "Save it as .xlsx or CSV; if it is a zip archive, unpack it."
        ) from None
    return sheets


def _trimmed(cells: list[str]) -> list[str]:
    """Without the empty cells at its end: formatting alone can stretch a row to the sheet's edge."""
    return cells[: max(index for index, text in enumerate(cells) if text.strip()) + 1]


def _choose_sheet(path: Path, sheets: dict[str, list[Row]], wanted: str | None) -> str:
    if wanted is not None:
        for name in sheets:
            if name.casefold() == wanted.casefold():
                return name
        raise InputError(f"{path} has no sheet {quote(wanted)}. {suggest(wanted, sheets)}")
    tables = [name for name, rows in sheets.items() if sum(filled(cells) > 1 for _, cells in rows) > 1]
    found = tables or [name for name, rows in sheets.items() if rows]
    if not found:
        raise InputError(f"{path} is empty. It needs one row for each example.")
    if len(found) > 1:
        raise InputError(
            f"{path} has data on several sheets ({first_few(map(quote, found))}). "
            f"Name one with {setting('format.sheet')}."
        )
    return found[0]
