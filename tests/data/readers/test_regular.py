"""A long file gives the same sheet whichever reader takes it."""

import pytest

from harness.data.readers import delimited
from harness.data.readers.formats import read_sheet
from harness.data.readers.header import SAMPLE_ROWS
from harness.data.task import FileFormat
from harness.errors import InputError

REGULAR = ["", '"a"," b ",""\n', " é ,\tb,\r\n", "NA,null,007", "a,b,c\rd,e,f\n"]
IRREGULAR = [
    *('"a,b",c,d\n', '"a,b",c\n', 'a,b,"c\nd",e,f\n', '"a""b",c,d\n', 'a, "b",c\n', '"a"b,c,d\n', '",b,c\n'),
    *("\na,b,c\n", ' ,"",\na,b,c\n', "a,b\n", "a,b,c,d\n", "\ufeffa,b,c\n"),
]


def outcome(path):
    try:
        sheet = read_sheet(path, FileFormat(), [])
    except InputError as error:
        return str(error)
    return sheet.names, [column.to_pylist() for column in sheet.columns], sheet.lines.tolist(), sheet.notes


@pytest.mark.parametrize("ending", [*REGULAR, *IRREGULAR])
def test_both_readers_agree(ending, tmp_path, monkeypatch):
    path = tmp_path / "long.csv"
    path.write_bytes(("id,text,label\n" + '1,"some words",0\n' * SAMPLE_ROWS + ending).encode())
    read, sheets = delimited.regular_sheet, []
    monkeypatch.setattr(delimited, "regular_sheet", lambda *given: sheets.append(read(*given)) or sheets[-1])
    found = outcome(path)
    assert any(sheets) == (ending in REGULAR)
    monkeypatch.setattr(delimited, "regular_sheet", lambda *_: None)
    assert found == outcome(path)
