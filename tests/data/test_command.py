import json
import subprocess
import sys

import pytest

from harness.data.__main__ import main


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "mail.csv"
    path.write_text("subject:body:spam\nHi:See you at six:no\nWin:Cash for you:yes\nOops::no\n")
    return str(path)


FLAGS = ["--separator", ":", "--header", "true", "--text", "Subject", "BODY", "--label", "spam"]


def test_json(path, capsys):
    assert main([path, "--json", *FLAGS]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert summary["head"][1] == {"id": "2", "text_a": "Win", "text_b": "Cash for you", "label": "yes"}
    assert {key: summary[key] for key in list(summary)[:6]} == {
        "rows": 2,
        "skipped": 1,
        "text_columns": ["subject", "body"],
        "label_column": "spam",
        "kind": "classification",
        "labels": {"no": 1, "yes": 1},
    }


def test_text(path, capsys):
    assert main([path, *FLAGS]) == 0
    output = capsys.readouterr().out
    assert "'Win' + 'Cash for you' -> yes" in output
    assert "(line 4)" in output


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--label", "span"], "Did you mean 'spam'?"),
        (["--charset", "zip"], "not a text encoding"),
        (["--separator", "::"], "one character"),
        (["--kind", "regression"], "line 2: the label 'no' is not a number"),
    ],
)
def test_bad_input_exits_with_2(path, capsys, flags, message):
    assert main([path, *FLAGS, *flags]) == 2
    assert message in capsys.readouterr().err


def test_a_missing_file(tmp_path, capsys):
    assert main([str(tmp_path / "absent.csv")]) == 2
    assert "does not exist" in capsys.readouterr().err


def test_help_imports_nothing_slow():
    command = [sys.executable, "-X", "importtime", "-m", "harness.data", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--label" in result.stdout
    assert "pyarrow" not in result.stderr
    assert "pydantic" not in result.stderr
