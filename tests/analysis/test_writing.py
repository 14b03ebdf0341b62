import csv
import pickle
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from analysis.writing import write_report
from tests.analysis.factory import no_predictions, stopped, study, study_of, trial

ROOT = Path(__file__).parents[2]


def write(record, out, **options):
    return write_report(record, out, figures=False, **options)


def small(**fields):
    return study({"a": 0.3, "b": 0.6}, seeds=2, size=20, fields=fields)


def contents(report):
    return {path.name: path.read_bytes() for path in report.files}


def test_results_csv(tmp_path):
    record = small()
    with (write(record, tmp_path).folder / "results.csv").open() as file:
        header, *rows = csv.reader(file)
    assert header == ["arm", "seed", "split", "task", "metric", "value"]
    found = {(arm, int(seed), "/".join(key)): float(value) for arm, seed, *key, value in rows}
    expected = {(t.arm, t.seed, k): v for t in record.trials for k, v in t.result.metrics.items()}
    assert found == pytest.approx(expected)
    assert ("a", 0, "dev/overall/score") in found


def test_a_rebuild_is_byte_identical(tmp_path):
    assert contents(write(small(), tmp_path / "one")) == contents(write(small(), tmp_path / "two"))


def test_a_current_report_is_left_alone(tmp_path, shown):
    first = write(small(), tmp_path)
    unreadable = tuple(replace(t, predictions=no_predictions) for t in small().trials)
    second = write(replace(small(), trials=unreadable), tmp_path)
    assert (first.changed, second.changed) == (True, False)
    assert (shown(first), first.markdown, first.files) == (shown(second), second.markdown, second.files)
    assert write(small(), tmp_path, rebuild=True).changed


def test_a_current_report_needs_no_heavy_import(awkward_study, awkward_report, tmp_path):
    bare = replace(awkward_study, trials=tuple(replace(t, predictions=None) for t in awkward_study.trials))
    code = (
        "import pathlib, pickle, sys; from analysis.writing import write_report;"
        "report = write_report(pickle.load(sys.stdin.buffer), pathlib.Path(sys.argv[1]));"
        "print(report.changed, {'matplotlib', 'pandas', 'scipy', 'torch'} & sys.modules.keys())"
    )
    command = [sys.executable, "-c", code, awkward_report.folder.parent]
    assert subprocess.check_output(command, input=pickle.dumps(bare), cwd=ROOT).strip() == b"False set()"


def test_a_missing_file_or_a_new_result_rebuilds(tmp_path):
    (write(small(), tmp_path).folder / "table.tex").unlink()
    assert write(small(), tmp_path).changed
    assert write(replace(small(), trials=(*small().trials[:-1], stopped("b", 1, "failed"))), tmp_path).changed


def test_figures_come_when_asked_for_and_stale_ones_go(tmp_path):
    record = study_of([trial("a", 0, tasks={"sts": study().trials[0].result.tasks["sts"]}, stages=())])
    folder = write(record, tmp_path).folder
    (folder / "mine.png").write_text("mine")
    assert write_report(record, tmp_path).changed
    assert sorted(path.name for path in folder.glob("*.png")) == ["mine.png", "scatter-sts.png"]
    assert not write(record, tmp_path).changed
    write(record, tmp_path, rebuild=True)
    assert [path.name for path in folder.glob("*.p??")] == ["mine.png"]


@pytest.mark.parametrize(
    ("fields", "aside"),
    [
        ({"profile": "full"}, "example.demo"),
        ({"source": "/x.yaml"}, "example.old"),
        ({"data_source": "x"}, "example.old"),
    ],
)
def test_another_report_is_moved_aside(tmp_path, shown, fields, aside):
    before = contents(write(small(), tmp_path))
    assert f"to {tmp_path / aside}: it reports" in shown(write(small(**fields), tmp_path))
    assert {name: (tmp_path / aside / name).read_bytes() for name in before} == before
    index = (tmp_path / "index.html").read_text("utf-8")
    assert f'href="{aside}/index.html"' in index
    assert 'href="example/index.html"' in index


def test_what_we_did_not_write_is_kept(tmp_path):
    for name in ("example/table.md", "example.old/notes.txt", "index.html"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("mine")
    assert len(write(small(), tmp_path).moved) == 2
    (tmp_path / "example/table-test.md").write_text("mine")
    assert len(write(study(splits=("dev", "test")), tmp_path).moved) == 1
    for name in (
        "example.old-2/table.md",
        "example.old/notes.txt",
        "index.old.html",
        "example/table-test.old.md",
    ):
        assert (tmp_path / name).read_text() == "mine"


def test_a_study_with_nothing_finished(tmp_path, shown):
    trials = [stopped("a", 0, "failed", "Out of memory."), stopped("b", 0, "unfinished")]
    published = {"published": {"paper": "unbertlievable", "table": 2, "row": "Combo"}}
    report = write_report(study_of(trials, {"b": published, "both": {"members": ("a", "b")}}), tmp_path)
    assert "Out of memory." in shown(report)
    assert "(incomplete)" in report.markdown
    assert (report.folder / "results.csv").read_text() == "arm,seed,split,task,metric,value\n"
