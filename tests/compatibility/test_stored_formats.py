"""A store of each released format opens whole. `make_store.py` wrote the archives, and says what they hold."""

import json
import shutil
import tarfile
from pathlib import Path

import pandas as pd
import pytest

import analysis
from analysis import report
from harness import predict, status
from harness.store.folder import FORMAT

EPOCH = 3
"""Steps."""


@pytest.fixture(params=range(1, FORMAT + 1), ids="format {}".format)
def old(lab, request):
    shutil.rmtree(lab.store)
    with tarfile.open(Path(__file__).with_name(f"format-{request.param}.tar.xz")) as archive:
        archive.extractall(lab.folder, filter="data")
    return lab


def assert_same_tables(folder):
    """Every CSV file that was written then, in all its columns. There may be more of either now."""
    expected = sorted(Path("expected").glob("*/*.csv"))
    assert {"table.csv", "results.csv", "search.csv"} <= {path.name for path in expected}
    for path in expected:
        then, now = pd.read_csv(path), pd.read_csv(Path(folder, *path.parts[1:]))
        pd.testing.assert_frame_equal(now[then.columns], then, obj=str(path))


def test_its_reports_are_rebuilt(old):
    old.call(report.main, "arms", "tuned", "kept")
    assert_same_tables("reports")


def test_nothing_in_it_is_trained_or_logged_again(old):
    runs, trials = {run.info.run_id for run in old.runs() + old.runs("study")}, old.optuna_trials()
    old.run_job = lambda job: pytest.fail("a finished trial went to a worker")
    old.run("arms.yaml", "tuned.yaml", "kept.yaml")
    assert {run.info.run_id for run in old.runs() + old.runs("study")} == runs
    assert old.optuna_trials() == trials
    assert_same_tables("reports")


def test_its_search_goes_on(old):
    before = analysis.load_study("tuned").points.query("role == 'point'").x.tolist()
    old.run("tuned.yaml", "--set", "search.trials=7")
    after = analysis.load_study("tuned").points.query("role == 'point'").x.tolist()
    assert after[:6] == before
    assert len(set(after)) == 7


def test_its_interrupted_trial_resumes_within_the_epoch(old):
    old.run("stopped.yaml")
    assert old.steps == EPOCH - 1
    old.run("stopped.yaml", "--store", "fresh", "--out", "fresh-reports")
    resumed, whole = (
        analysis.load_study("stopped", store=store).predictions("default", 7).query("task == 'match'")
        for store in ("mlruns", "fresh")
    )
    assert resumed.prediction.tolist() == pytest.approx(whole.prediction.tolist(), abs=1e-4)


def test_a_longer_run_branches_from_it(old):
    old.run("kept.yaml", "--set", "stages.joint.epochs=2")
    assert old.steps == EPOCH


def test_its_models_predict(old):
    stored = analysis.load_study("kept").predictions("default", 7).query("task == 'match'")
    stored[["text_a", "text_b"]].to_csv("new.csv", index=False)
    old.call(predict.main, "kept", "new.csv", "--task", "match", "--out", "out.csv")
    assert pd.read_csv("out.csv").prediction.tolist() == pytest.approx(stored.prediction.tolist(), abs=1e-4)


def test_its_functions_results_follow_their_code_and_can_be_kept_after_a_harmless_edit(old):
    Path("toy.py").write_text(f"{Path('toy.py').read_text()}# A comment.\n")
    before = analysis.load_study("tuned").points.query("role == 'point' and state == 'complete'").x.iloc[0]
    flags = ["--set", "search=null", "--set", f"x={before}", "--seeds", 1]
    assert "Left to train: 1" in old.run("tuned.yaml", *flags, "--dry-run")
    old.run_job = lambda job: pytest.fail("an accepted result went to a worker")
    old.run("tuned.yaml", *flags, "--accept-changes")


def test_status_reads_it(old):
    found = {study["name"]: study for study in json.loads(old.call(status.main, "--json"))}
    assert found.keys() == {"arms", "tuned", "kept", "stopped"}
    assert found["stopped"]["state"] == "stopped"
    for name, study in found.items():
        states = analysis.load_study(name).trials.state.tolist()
        assert [study[state] for state in status.STATES] == [states.count(state) for state in status.STATES]
    table = analysis.load_study("arms").table.set_index("arm")
    assert found["arms"]["best"][0]["mean"] == pytest.approx(table.score[found["arms"]["best"][0]["arm"]])
