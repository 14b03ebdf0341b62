import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from analysis import load_study, report
from analysis.sources.store import Listing
from harness.errors import InputError
from tests.analysis.factory import loss_trial, study, study_of

ROOT = Path(__file__).parents[2]


def stored(run_id, record):
    return SimpleNamespace(run_id=run_id, updated_at=1e9, manifest=record.manifest, load=lambda: record)


@pytest.fixture
def runs(monkeypatch, tmp_path):
    """Newest first, as the store gives them."""
    rows = [
        ("aa1", "one", "ablations/one.yaml", "smoke"),
        ("aa2", "one", str(tmp_path / "mine" / "one.yaml"), "full"),
        ("bb1", "one", "ablations/one.yaml", "full"),
        ("cc1", "two", "ablations/two.yaml", "smoke"),
    ]
    found = [
        stored(run, study_of([loss_trial("a", 0, 1.0)], name=name, source=source, profile=profile, title=run))
        for run, name, source, profile in rows
    ]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("harness.store.reading.recorded_studies", lambda store: found)
    monkeypatch.setattr("harness.store.logged.logged_studies", lambda store: [])
    return found


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([], ["aa1", "cc1"]),
        (["one"], ["aa1"]),
        (["one", "--profile", "full"], ["aa2"]),
        (["ablations/one.yaml", "--profile", "full"], ["bb1"]),
        ([str(ROOT / "studies/ablations/one.yaml"), "--profile", "full"], ["bb1"]),
        (["mine/one.yaml"], ["aa2"]),
        (["mine"], ["aa2"]),
        (["ablations/", "two"], ["aa1", "cc1"]),
        (["moved/two.yaml"], ["cc1"]),
        (["--run", "bb"], ["bb1"]),
    ],
)
def test_which_run_is_reported(runs, arguments, expected):
    chosen = report.choose(Listing(runs), report.parser().parse_args(arguments))
    assert [run.run_id for run in chosen] == expected


def test_the_command_always_rebuilds_and_lists_other_runs(runs, capsys):
    assert report.main(["one"]) == 0
    table = Path("reports/one/table.md")
    table.write_text("edited")
    assert report.main(["one"]) == 0
    assert table.read_text("utf-8").startswith("### aa1")
    others = capsys.readouterr().out.split("Other runs")[-1]
    assert [run for run in ("aa1", "aa2", "bb1", "cc1") if run in others] == ["aa2", "bb1"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["onee"], "Did you mean 'one'?"),
        (["two", "--profile", "full"], "no run has the profile 'full'"),
        (["--run", "aa"], "2 runs match"),
        (["two", "--run", "bb"], "no runs match"),
    ],
)
def test_bad_input(runs, capsys, arguments, message):
    assert report.main(arguments) == 2
    assert message in capsys.readouterr().err


def test_a_missing_store_is_bad_input(tmp_path, capsys):
    assert report.main(["--store", str(tmp_path / "nowhere")]) == 2
    assert "nowhere" in capsys.readouterr().err


def test_the_commands_start_without_heavy_imports():
    code = "import sys, analysis.report, analysis.score; print({'numpy', 'mlflow'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT).strip() == b"set()"


def test_load_study(monkeypatch):
    record = study(arms={"all": {"members": ("base", "good", "same")}})
    monkeypatch.setattr("harness.store.reading.recorded_studies", lambda store: [stored("a", record)])
    loaded = load_study("example")
    assert loaded.table.arm.tolist() == ["base", "good", "same", "all"]
    scores = loaded.results.query("split == 'dev' and metric == 'score'").groupby("arm", sort=False).value
    assert scores.mean().tolist() == pytest.approx(loaded.table.score.tolist())
    assert set(zip(loaded.curves.epoch, loaded.curves.stage, strict=True)) >= {(1, "pretrain"), (5, "joint")}
    assert len(loaded.predictions("all", 2)) == len(loaded.predictions("base", 0)) == 600
    assert loaded.trials.groupby("arm").state.count().to_dict() == dict.fromkeys(["base", "good", "same"], 3)
    with pytest.raises(InputError, match="finished seeds: 0, 1, 2"):
        loaded.predictions("base", 7)
    with pytest.raises(InputError, match="Did you mean 'base'"):
        loaded.predictions("bass", 0)


def test_load_study_takes_one_study(runs):
    assert load_study("one", profile="full").profile == "full"
    with pytest.raises(InputError, match="several studies"):
        load_study("ablations")
