"""A study's record on disk is the truth, and MLflow is its mirror."""

import errno
import json
import math
import os
import shutil
import socket
from pathlib import Path

import pandas as pd
import pytest

import analysis
import harness
from analysis import report
from harness import status
from harness.errors import ResourceError
from harness.store import logged, mirror, record, tracker
from harness.store.ledger import Ledger
from tests.support import same_predictions

FUNCTION = """
    import os, random

    def train(config, seed):
        if config["x"] == 2 and seed == 1:
            raise ValueError("a mistake")
        draw = random.Random(f"{config['x']} {seed} {os.environ.get('LUCK')}")
        labels = [number % 2 for number in range(40)]
        guesses = [label if draw.random() < 0.8 else 1 - label for label in labels]
        return {"predictions": {"label": labels, "prediction": guesses}}
"""


@pytest.fixture
def study(lab, no_figures):
    lab.files(toy_py=FUNCTION)
    grid = {"x": [0, 1, 2]}
    return lab.write(trainer="toy:train", recipe={"x": 0, "clip": 5}, grid=grid, seeds=2, ignore_env="LUCK")


def tables(folder):
    """Every table of a report, in each of its forms."""
    found = {
        path.name: path.read_text() for path in Path(folder, "study").glob("*.*") if path.suffix != ".html"
    }
    assert {"table.csv", "table.md", "table.tex", "results.csv"} <= found.keys()
    return {name: text for name, text in found.items() if not name.startswith(".")}


def rebuilt(lab, *arguments):
    shutil.rmtree("rebuilt", ignore_errors=True)
    lab.call(report.main, *arguments, "--out", "rebuilt")
    return tables("rebuilt")


@pytest.mark.parametrize("calls", [0, 1, 3, 7, 12, 20])
def test_the_report_is_whole_when_mlflow_fails_from_any_call_on(lab, study, monkeypatch, calls):
    left, log = iter(range(calls)), mirror.StudyMirror._log

    def failing(*arguments, **options):
        if next(left, None) is None:
            raise ConnectionError("down")
        log(*arguments, **options)

    monkeypatch.setattr(mirror.StudyMirror, "_log", failing)
    monkeypatch.setattr(tracker, "BUSY_SECONDS", 0)
    monkeypatch.setattr(tracker, "RETRY_SECONDS", 0.01)
    assert "Could not log to MLflow" in lab.run(study, code=1)
    assert rebuilt(lab, "study") == tables("reports")
    assert rebuilt(lab) == tables("reports")


@pytest.mark.parametrize("harm", ["deleted", "garbled", "server down"])
def test_the_report_is_the_same_without_mlflow(lab, study, monkeypatch, harm):
    lab.run(study, code=1)
    shutil.rmtree(lab.store / "artifacts")
    (lab.store / "mlflow.db").unlink()
    if harm == "garbled":
        (lab.store / "mlflow.db").write_text("no database" * 100)
    with socket.socket() as closed:
        if harm == "server down":
            closed.bind(("127.0.0.1", 0))
            monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{closed.getsockname()[1]}")
            monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        assert rebuilt(lab) == tables("reports")
        monkeypatch.setattr(logged, "logged_studies", lambda *_: pytest.fail("MLflow was asked"))
        assert rebuilt(lab, "study") == tables("reports")
        assert analysis.load_study("study").table.n.tolist() == [2, 2, 1]


def test_mlflow_holds_what_the_record_holds_and_serves_a_run_that_has_none(lab, study):
    lab.run(study, code=1)
    recorded, mirrored = lab.stored(), lab.logged()
    assert recorded.manifest == mirrored.manifest
    for ours, its in zip(recorded.trials, mirrored.trials, strict=True):
        assert (ours.arm, ours.repeat, ours.state, ours.reason) == (
            its.arm,
            its.repeat,
            its.state,
            its.reason,
        )
        assert ours.result == its.result
    shutil.rmtree(lab.store / "records")
    assert rebuilt(lab, "study") == tables("reports")


def test_an_infinite_setting_survives_in_the_record(lab, study):
    content = {"trainer": "toy:train", "recipe": {"x": 0, "clip": math.inf}, "seeds": 1}
    harness.run_study(content, quiet=True)
    assert lab.stored().manifest.arms[0].recipe["clip"] == math.inf


def test_a_grown_study_keeps_its_record_and_a_changed_one_leaves_it(lab, study):
    lab.run(study, "--seeds", 1)
    (first,) = lab.store.glob("records/*/*")
    lab.run(study, code=1)
    assert list(lab.store.glob("records/*/*")) == [first]
    before, (mlflow_run,) = tables("reports"), lab.runs("study")
    lab.run(study, "--set", "clip=1", code=1)
    assert first.name in lab.call(report.main, "study").partition("Other runs")[2]
    assert rebuilt(lab, "study") != before
    assert rebuilt(lab, "--run", mlflow_run.info.run_id[:12]) == before
    (lab.store / "mlflow.db").unlink()
    assert rebuilt(lab, "--run", first.name[:12]) == before


def test_another_studys_retrain_changes_nothing_in_a_record(lab, study, monkeypatch):
    twin = shutil.copy(study, "twin.yaml")
    lab.run(study, twin, code=1)
    before = analysis.load_study("study").predictions("x=0", 0)
    monkeypatch.setenv("LUCK", "other")
    lab.run(twin, "--retrain", code=1)
    assert not same_predictions(analysis.load_study("twin").predictions("x=0", 0), before)
    assert same_predictions(analysis.load_study("study").predictions("x=0", 0), before)
    shutil.rmtree(lab.store / "cache")
    assert rebuilt(lab, "study") == tables("reports")
    assert len(list(lab.store.glob("records/*/*/results/*"))) == 2 * 5 * 2


def test_predictions_are_copied_where_there_are_no_hard_links(lab, study, monkeypatch):
    def refuse(source, target):
        raise OSError(errno.EPERM, "no links")

    monkeypatch.setattr(os, "link", refuse)
    lab.run(study, code=1)
    assert rebuilt(lab, "study") == tables("reports")


def test_a_damaged_record_is_named_and_the_next_run_mends_it(lab, study):
    lab.run(study, code=1)
    result_file = next(lab.store.glob("records/*/*/results/*.json"))
    result_file.write_text("{")
    with pytest.raises(ResourceError, match="missing or damaged"):
        analysis.load_study("study")
    lab.run(study, code=1)
    assert rebuilt(lab, "study") == tables("reports")
    next(lab.store.glob("records/*/*/study.json")).write_text("")
    assert "study.json is damaged" in lab.call(status.main)


def test_a_record_that_cannot_be_written_is_said_and_loses_no_result(lab, study, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(record, "write_state", full)
        assert "could not be brought up to date" in lab.run(study, "--seeds", 1)
    lab.run_job = lambda job: pytest.fail("a finished trial went to a worker")
    lab.run(study, "--seeds", 1)
    assert json.loads(lab.call(status.main, "--json"))[0]["complete"] == 3


def test_a_running_studys_record_gives_its_finished_trials(lab, study, monkeypatch):
    seen, run_job = [], lab.run_job

    def looking(job):
        if list(lab.store.glob("records/*/*/study.json")):
            seen.append(analysis.load_study("study").trials.state.tolist())
        return run_job(job)

    monkeypatch.setattr("harness.driver.record_keeper.FRESH_SECONDS", 0)
    monkeypatch.setattr("harness.driver.record_keeper.MOST_TIME_SHARE", float("inf"))
    lab.run_job = looking
    lab.run(study, "--seeds", 1, "--workers", 1)
    assert seen[-1] == ["complete", "complete", "unfinished"]


def test_a_result_that_is_deleted_while_results_are_listed_is_passed_over(tmp_path, monkeypatch):
    ledger, stat = Ledger(tmp_path), Path.stat
    for key in ("going", "staying"):
        ledger.log(key).parent.mkdir(parents=True)
        ledger.log(key).with_name("result.json").touch()

    def stat_too_late(path, **options):
        ledger.forget("going")
        return stat(path, **options)

    monkeypatch.setattr(Path, "stat", stat_too_late)
    assert ledger.result_keys() == ["staying"]


def test_runs_on_folds_are_kept_apart_in_the_record_and_in_mlflow(lab):
    lab.files(toy_py="def train(config, seed, report):\n    return config['x'] + report.fold / 10")
    lab.run(lab.write(recipe={"x": 0}, trainer="toy:train", grid={"x": [0, 1, 2]}, folds=2))
    for found in (lab.stored(), lab.logged()):
        assert [trial.repeat for trial in found.trials] == [(0, 0), (0, 1)] * 3
        assert {trial.state for trial in found.trials} == {"complete"}
        assert len({key for arm in found.manifest.arms for key in arm.trials.values()}) == 6
    assert "x=0 · seed 0, fold 1" in {run.info.run_name for run in lab.runs()}
    assert set(pd.read_csv("reports/study/results.csv").fold) == {0, 1}
