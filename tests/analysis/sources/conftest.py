import json
import shlex
from typing import NamedTuple

import pytest

from analysis import contents, runs


class Answer(NamedTuple):
    code: int
    text: str
    """All that was printed for people, with single spaces."""
    last_line: str
    rows: dict
    """The table's rows by arm."""
    readings: list
    """The flags that a question offers."""

    @property
    def scores(self):
        """Each arm's number of runs and score."""
        column = next(name for row in self.rows.values() for name in row if name.startswith("main_"))
        return {arm: (row["n"], row[column] and round(row[column], 6)) for arm, row in self.rows.items()}


@pytest.fixture
def ask(tmp_path, monkeypatch, capsys):
    """Runs `analysis.runs` in an empty folder, without figures."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "300")
    build = contents.build_contents
    monkeypatch.setattr(contents, "build_contents", lambda study, _, *rest: build(study, False, *rest))

    def run(source, flags=""):
        capsys.readouterr()
        code = runs.main([str(source), "--json", *shlex.split(flags)])
        printed, text = capsys.readouterr()
        (answer,) = json.loads(printed or "[{}]")
        rows = {row["arm"]: row for row in answer.get("table", ())}
        readings = [candidate["flags"] for candidate in answer.get("candidates", ()) if "flags" in candidate]
        return Answer(code, " ".join(text.split()), text.splitlines()[-1], rows, readings)

    return run


@pytest.fixture
def follow(ask):
    """Lists a source, and runs the command that the listing suggests."""

    def run(source):
        listing = ask(source)
        assert listing.code == 0, listing.text
        return ask(source, listing.last_line.partition("--json")[2])

    return run
