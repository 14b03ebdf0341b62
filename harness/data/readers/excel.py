"""Read Excel workbooks."""

import io
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path

from harness.data.readers.header import SAMPLE_ROWS, count_filled, find_header, read_table
from harness.data.readers.sheet import Row, Sheet, cell
from harness.data.readers.text import open_bytes
from harness.data.task import FileFormat
from harness.errors import InputError, suggest
from harness.wording import first_few, quote, setting


def read_excel(path: Path, format: FileFormat, hints: Sequence[str]) -> Sheet:
    """Read the worksheet that `format` names, or else the only one with a table."""
    worksheets = _read_worksheets(path)
    name = _choose_worksheet(path, worksheets, format.sheet)
    rows = worksheets[name]
    header = find_header(path, rows[:SAMPLE_ROWS], format.header, hints)
    sheet, _ = read_table(path, header, rows, "row")
    if len(worksheets) > 1 and not format.sheet:
        sheet.notes.append(f"read the sheet {quote(name)}, the only one with a table.")
    return sheet


def _read_worksheets(path: Path) -> dict[str, list[Row]]:
    """Read the rows of every worksheet, by the worksheet's name."""
    # Imported here: it takes a third of a second, and few files need it.
    from openpyxl import load_workbook
    from openpyxl.utils.escape import unescape

    worksheets = {}
    try:
        with open_bytes(path) as file, warnings.catch_warnings(action="ignore"):
            workbook = load_workbook(io.BytesIO(file.read()), read_only=True, data_only=True)
            for worksheet in workbook.worksheets:
                # Some writers record a wrong size, which would cut the table short.
                worksheet.reset_dimensions()
                grid = ([unescape(cell(value)) for value in row] for row in worksheet.values)
                worksheets[worksheet.title] = _numbered_rows(grid)
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise.
        raise InputError(
            f"{path} is not an .xlsx workbook that can be read ({error}). "
            "Save it as .xlsx or CSV; if it is a zip archive, unpack it."
        ) from None
    return worksheets


def _numbered_rows(grid: Iterable[list[str]]) -> list[Row]:
    """Number a grid's rows from 1, leave out the blank rows, and give the others one width."""
    rows = [(number, _trimmed(cells)) for number, cells in enumerate(grid, 1) if count_filled(cells)]
    width = max((len(cells) for _, cells in rows), default=0)
    return [(number, cells + [""] * (width - len(cells))) for number, cells in rows]


def _trimmed(cells: list[str]) -> list[str]:
    """Remove the blank cells at the end of a row. Formatting alone can stretch a row to the sheet's edge."""
    last = max(index for index, text in enumerate(cells) if text.strip())
    return cells[: last + 1]


def _holds_table(rows: Sequence[Row]) -> bool:
    """Whether at least two rows have at least two filled cells each."""
    return sum(count_filled(cells) > 1 for _, cells in rows) > 1


def _choose_worksheet(path: Path, worksheets: dict[str, list[Row]], wanted: str | None) -> str:
    if wanted is not None:
        for name in worksheets:
            if name.casefold() == wanted.casefold():
                return name
        raise InputError(f"{path} has no sheet {quote(wanted)}. {suggest(wanted, worksheets)}")
    with_table = [name for name, rows in worksheets.items() if _holds_table(rows)]
    found = with_table or [name for name, rows in worksheets.items() if rows]
    if not found:
        raise InputError(f"{path} is empty. It needs one row for each example.")
    if len(found) > 1:
        raise InputError(
            f"{path} has data on several sheets ({first_few(map(quote, found))}). "
            f"Name one with {setting('format.sheet')}."
        )
    return found[0]
