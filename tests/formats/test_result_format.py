"""A new kind of result file takes a `ResultFormat` and a line in `FORMATS`."""

from pathlib import Path

import pytest

import analysis
from harness.errors import InputError
from harness.formats import result_files
from harness.formats.result_files import ending_of, read_results
from harness.formats.result_format import ResultFormat, series_of_rows


def read_toy(path, name):
    """Each line is a row of pairs such as `epoch~1 val_acc~0.5`."""
    rows = [dict(pair.split("~") for pair in line.split()) for line in path.read_text().splitlines()]
    return series_of_rows(rows, name)


TOY = ResultFormat(endings=(".toy", ".toy.csv"), read=read_toy)


@pytest.fixture
def toy_format(monkeypatch):
    monkeypatch.setattr(result_files, "FORMATS", [*result_files.FORMATS, TOY])


def script(lab, path, mode, **keys):
    """A script that writes a curve of two points, x/10 and then x/20."""
    Path("fit.py").write_text(
        "import sys\nx = int(sys.argv[1])\n"
        f"with open(sys.argv[2], {mode!r}) as file:\n"
        "    file.write(f'epoch~1 val_acc~{x / 10}\\nepoch~2 val_acc~{x / 20}\\n')\n"
    )
    return lab.write(command=f"python fit.py {{x}} {path}", recipe={"x": 1}, **keys)


def test_a_file_of_an_unknown_format_gives_no_score(lab):
    assert "no metric was found" in lab.run(script(lab, "{dir}/run.toy", "w"), code=1)


def test_a_trial_is_scored_from_a_new_format_and_again_from_the_kept_copy(lab, toy_format):
    lab.run(script(lab, "run.toy", "w"))
    assert lab.scores() == {"default": 0.05}
    assert analysis.load_study("study").curves.query("metric == 'val_acc'").position.tolist() == [1, 2]

    Path("run.toy").unlink()
    place = {"acc": {"file": "run.toy", "key": "val_acc"}}
    assert "0 trial(s) to train" in lab.run(script(lab, "run.toy", "w", metrics=place, result="best"))
    assert lab.scores() == {"default": 0.1}


def test_trials_that_append_to_one_file_of_a_new_format_each_get_their_own_rows(lab, toy_format):
    lab.run(script(lab, "run.toy", "a", grid={"x": [8, 4]}, result="best"), "--workers", 1)
    assert lab.scores() == {"x=8": 0.8, "x=4": 0.4}


@pytest.mark.parametrize(
    ("before", "expected"),
    [
        ("acc~1 f1~nan", {"acc": [2]}),
        ("acc~3", {"acc": [1, 2], "f1": []}),
        ("acc~1 f1~nan\nacc~2", {"acc": [1, 2], "f1": []}),
        ("damaged", {"acc": [1, 2], "f1": []}),
    ],
)
def test_an_earlier_runs_points_are_left_out_only_if_the_file_was_extended(
    tmp_path, toy_format, before, expected
):
    (tmp_path / "now").write_text("acc~1 f1~nan\nacc~2")
    (tmp_path / "before").write_text(before)
    found = read_results(tmp_path / "now", "run.toy", tmp_path / "before")
    assert {
        series.name: [point.value for point in series.points if point.value > 0] for series in found
    } == expected


def test_a_damaged_file_of_a_new_format_is_an_input_error_that_names_the_file(tmp_path, toy_format):
    (tmp_path / "copy").write_text("epoch~1 val_a")
    with pytest.raises(InputError, match=r"run\.toy cannot be read"):
        read_results(tmp_path / "copy", "run.toy")


@pytest.mark.parametrize(
    ("name", "ending"), [("a/run.toy.csv", ".toy.csv"), ("run.csv", ".csv"), ("run.txt", ""), ("a/.json", "")]
)
def test_the_longest_ending_decides(toy_format, name, ending):
    assert ending_of(name) == ending
