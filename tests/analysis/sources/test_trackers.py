import json
import sqlite3

import pytest

from analysis.frames import StudyFrames
from analysis.sources.imported import Request, import_runs
from analysis.sources.trackers import read_tracker
from harness.errors import InputError
from harness.store.client import database_url, import_mlflow


def frames(source, **request):
    about = dict.fromkeys(("name", "source", "data_source", "command"), "runs")
    return StudyFrames(import_runs(read_tracker(str(source)), Request(**request), **about))


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def log_runs(uri):
    client = import_mlflow().MlflowClient(uri)
    experiment = client.create_experiment("mine")
    parent = client.create_run(experiment, start_time=0).info.run_id
    for number in range(8):
        run = client.create_run(experiment, 1 + number, {"mlflow.parentRunId": parent}).info.run_id
        client.log_param(run, "model", "ab"[number % 2])
        client.log_param(run, "seed", number // 2)
        client.log_metric(run, "val/acc", number / 8, step=9)
        client.log_metric(run, "val/acc", 0.0, step=1)
        client.set_terminated(run, "FAILED" if number == 6 else "FINISHED")
    client.delete_run(run)


def check(source):
    study = frames(source, arm=["model"], metric=["val/acc"], where={"experiment": ["mine"]})
    assert study.table.iloc[:, :3].values.tolist() == [["a", 3, 0.25], ["b", 3, 0.375]]
    assert study.notes == ["Left out 3 rows: 1 with child runs, 1 deleted, 1 failed."]


def test_a_database_is_read_and_left_as_it_was(tmp_path):
    log_runs(url := database_url(tmp_path))
    before = contents(tmp_path)
    for source in (url, tmp_path, tmp_path / "mlflow.db"):
        check(source)
    assert contents(tmp_path) == before


def test_an_old_folder_is_read_and_left_as_it_was(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    log_runs((tmp_path / "mlruns").as_uri())
    (tmp_path / "mlruns" / ".trash").rmdir()
    before = contents(tmp_path)
    check(tmp_path / "mlruns")
    assert contents(tmp_path) == before


def test_a_database_of_another_program_is_refused(tmp_path):
    sqlite3.connect(tmp_path / "other.db").execute("create table t (x)").connection.close()
    with pytest.raises(InputError, match="no such table: experiments"):
        read_tracker(str(tmp_path / "other.db"))


def test_hugging_face_runs_are_named_by_their_folders(tmp_path):
    def save(folder, step, accuracy):
        history = [{"eval_accuracy": 0.1}, {"eval_accuracy": accuracy}, {"loss": 1.0}]
        (tmp_path / folder).mkdir(parents=True)
        state = {"global_step": step, "max_steps": 1000, "log_history": history}
        (tmp_path / folder / "trainer_state.json").write_text(json.dumps(state))

    save("full_seed1/checkpoint-500", 500, 0.2)
    save("full_seed1/checkpoint-1000", 1000, 0.5)
    save("lora/seed-1", 700, 0.75)
    save("lora/seed-2/checkpoint-500", 500, 0.3)
    study = frames(tmp_path, arm=["arm"], metric=["eval_accuracy"])
    assert study.table.iloc[:, :3].values.tolist() == [["full", 1, 0.5], ["lora", 1, 0.75]]
    assert "1 still running" in study.notes[-1]
