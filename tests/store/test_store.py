import json
import os
import re
import shutil
import signal
import subprocess
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import takewhile

import pytest

import analysis
from analysis import report, writing
from harness import metrics, predict
from harness.errors import InputError
from harness.records import EpochResult
from harness.store import checkpoints, client, mirror
from harness.store.folder import FORMAT, create_database, create_store
from harness.store.ledger import Ledger
from harness.trainers.job import Outcome
from tests.support import RECIPE, command

ARMS = {"a": {}, "50% 'b' & <c>": {"tasks.qqp.encoding": "bi"}}


def test_reading_pages_through_every_run(lab, monkeypatch):
    lab.run(lab.write(arms=ARMS, seeds=3))
    monkeypatch.setattr(client, "PAGE", 2)
    assert [trial.state for trial in lab.logged().trials] == ["complete"] * 6


def test_a_deleted_experiment_is_restored_and_logged_again(lab):
    study = lab.write("it's a study", arms=ARMS)
    lab.run(study)
    lab.run(study, "--retrain")
    connection = client.Connection(lab.store)
    connection.client.delete_experiment(lab.runs()[0].info.experiment_id)
    lab.run(study)
    assert lab.steps == 0
    assert [run.info.status for run in lab.runs()] == ["FINISHED"] * 2


@pytest.mark.parametrize("name", ["artifacts", "mlflow.db", "records", "cache/tokenizers"])
def test_what_is_deleted_is_read_from_the_other_copy_and_written_again(lab, name):
    def artifacts():
        return {(path.parent.name, path.name) for path in lab.store.glob("artifacts/**/*.*")}

    study = lab.write(arms=ARMS)
    lab.run(study)
    table, logged = analysis.load_study("study").table, artifacts()
    deleted = lab.store / name
    if deleted.is_dir():
        shutil.rmtree(deleted)
    else:
        deleted.unlink()
    assert analysis.load_study("study").table.equals(table)
    lab.files(new_csv="text\nA fine film.\n")
    lab.call(predict.main, "study", "new.csv", "--task", "sst")
    lab.run(study)
    assert lab.steps == 0
    assert artifacts() == logged
    assert [trial.state for trial in lab.logged().trials] == ["complete"] * 2


def test_retrain_keeps_another_studys_model_and_resumes(lab):
    short, long = (
        lab.write(name, RECIPE | {"select": "last", "stages": {"s": {"epochs": n}}}, seeds=2)
        for name, n in (("short", 1), ("long", 3))
    )
    lab.run(short, long)
    whole, run_job = lab.steps, lab.run_job

    def interrupt_after_the_first_seed(job):
        if job.trial.seed != 0:
            return Outcome(state="stopped")
        outcome = run_job(job)
        signal.raise_signal(signal.SIGINT)
        return outcome

    lab.run_job = interrupt_after_the_first_seed
    lab.run(long, "--retrain", code=130)
    assert lab.steps == whole / 2
    lab.run_job = run_job
    assert "going on with the --retrain" in lab.run(long, "--retrain")
    assert lab.steps == whole / 2
    lab.run(long, "--retrain")
    assert lab.steps == whole
    lab.files(new_csv="text\nA fine film.\n")
    lab.call(predict.main, "short", "new.csv", "--task", "sst")


def test_the_order_of_classes_is_each_studys_own(lab):
    lab.files(rows_csv="text,label\n" + "good,pos\nbad,neg\n" * 9)
    orders = {"a": ["pos", "neg"], "b": ["neg", "pos"]}
    tasks = {name: {"train": "rows.csv", "classes": {x: x for x in order}} for name, order in orders.items()}
    lab.run(*(lab.write(name, {"tasks": {"t": task}}) for name, task in tasks.items()))
    assert {name: list(lab.stored(name).trials[0].result.tasks["t"].classes) for name in orders} == orders


def test_a_tracking_uri_that_cannot_work_is_refused_before_training(lab, monkeypatch):
    class Refusing(BaseHTTPRequestHandler):
        def do_POST(self):
            self.send_error(401)

    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        for uri, fix in (
            ("file:runs", "Unset"),
            ("./runs", "Unset"),
            (f"http://127.0.0.1:{server.server_port}", "_TOKEN"),
        ):
            monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
            assert fix in lab.run(lab.write(), code=2)
            assert lab.steps == 0


def test_a_long_param_is_marked_as_cut_and_the_view_shows_what_varies(lab):
    lab.files(fit_py="def train(config, seed): return 1.0")
    recipe, arms = (
        {"text": "x" * 7000, "opt": {"lr": 1}, "extra": {"on": False}},
        {"a": {}, "b": {"opt.lr": 2, "extra": {"on": True}}},
    )
    lab.run(lab.write(trainer="fit:train", recipe=recipe, arms=arms))
    run = next(run for run in lab.runs() if run.data.params["arm"] == "b")
    assert run.data.params["text"].endswith("[cut from 7,000 characters]")
    tags = client.Connection(lab.store).client.get_experiment(run.info.experiment_id).tags
    columns = json.loads(tags["mlflow.sharedViewState.harness"])["selectedColumns"]
    names = [column.split("`")[1] for column in columns[1:]]
    assert names == ["arm", "seed", "opt.lr", "extra.on"]
    assert run.data.params.keys() >= set(names)


def test_a_corrected_metric_refreshes_a_report(lab, monkeypatch):
    before = writing._code_version.__wrapped__()
    monkeypatch.setattr(metrics, "__file__", str(lab.write()))
    assert writing._code_version.__wrapped__() != before


def test_a_half_built_database_is_never_opened(tmp_path):
    def dies(draft):
        draft.write_text("half")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        create_database(tmp_path / "x.db", dies)
    create_database(tmp_path / "x.db", lambda draft: draft.write_text("whole"))
    assert [path.read_text() for path in tmp_path.glob("*x.db*")] == ["whole"]


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "format.json").write_text(json.dumps({"format": FORMAT + 1, "id": "x"}))
    with pytest.raises(InputError, match=f"has format {FORMAT + 1}"):
        create_store(tmp_path)


def test_a_missing_store_is_named_and_not_created(lab):
    assert "no store in absent" in lab.call(report.main, "--store", "absent", code=2)
    assert not (lab.folder / "absent").exists()


def test_the_ui_serves_a_moved_stores_runs_and_artifacts(lab):
    lab.run(lab.write(arms=ARMS))
    (parent,) = lab.runs("study")
    moved = lab.store.rename(lab.folder / "moved")
    arguments = command("harness.ui", "--store", moved, "--port", 0)
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as ui:
        try:
            printed = "".join(takewhile(lambda line: "Ctrl-C" not in line, ui.stdout))
            base = re.search(r"http://127.0.0.1:\d+", printed)[0]
            assert f"/#/experiments/{parent.info.experiment_id}/runs?workflowType=machine_learning" in printed
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with direct.open(
                f"{base}/get-artifact?run_uuid={parent.info.run_id}&path=manifest.json"
            ) as answer:
                assert [arm["name"] for arm in json.load(answer)["arms"]] == list(ARMS)
        finally:
            ui.send_signal(signal.SIGTERM)
    assert ui.returncode == 130


def test_a_folder_that_a_worker_deletes_meanwhile_does_not_stop_the_driver(tmp_path, monkeypatch):
    ledger, scandir = Ledger(tmp_path), os.scandir
    for key in ("going", "staying"):
        ledger.checkpoint(key, "own").mkdir(parents=True)

    def scandir_too_late(path):
        if os.fspath(path).endswith("going"):
            raise FileNotFoundError(path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", scandir_too_late)
    assert [kept.path for kept in checkpoints.inventory(ledger)] == [ledger.checkpoint("staying", "own")]


def test_a_long_curve_that_was_thinned_is_not_sent_to_mlflow_again():
    def curve(steps):
        point = {
            "clock": "step",
            "stage": "train",
            "steps": 1,
            "seconds": 0,
            "finished_at": 0,
            "trained_by": "",
        }
        return tuple(
            EpochResult(number=n, position=s, metrics={"loss": 1}, **point) for n, s in enumerate(steps, 1)
        )

    logged = mirror._Logged(None, "RUNNING", {}, set(), curve(range(5000)), {"loss": 4999})
    unsent = logged.unsent(curve(range(0, 5006, 2)))
    assert [step for name, *_, step in unsent if name == "loss"] == [5000, 5002, 5004]
