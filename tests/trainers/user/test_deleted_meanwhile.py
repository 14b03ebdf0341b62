"""Reading a trial's folders in the store survives another process deleting them."""

import os
import shutil
from types import SimpleNamespace

import pytest

from harness.formats.mlflow_folder import RunFolder
from harness.store.ledger import Ledger
from harness.trainers.script.evidence import AttemptFolder, attempt_folders
from harness.trainers.script.logged import PrivateMlflow, TensorBoards
from harness.trainers.user.inputs import Project
from harness.trainers.user.trace import Trace
from harness.trainers.user.versions import Lookup, Versions


def put(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.fixture
def read_while_deleted(monkeypatch):
    """Calls `read` once for each of its calls to the file system, and deletes the folder just before that call."""

    def run(folder, make, read):
        moment = 0
        while True:
            make()
            calls = []

            def deleting_first(function, moment=moment, calls=calls):
                def call(*arguments, **options):
                    calls.append(function)
                    if len(calls) == moment + 1:
                        shutil.rmtree(folder)
                    return function(*arguments, **options)

                return call

            with monkeypatch.context() as patch:
                for name in ("os.stat", "os.scandir", "io.open", "builtins.open"):
                    module, _, function = name.partition(".")
                    patch.setattr(name, deleting_first(getattr(__import__(module), function)))
                found = read()
            if len(calls) <= moment:
                return found
            moment += 1

    return run


def test_a_trials_versions(tmp_path, read_while_deleted):
    ledger = Ledger(tmp_path / "mlruns")
    workspace = SimpleNamespace(shared={}, options=SimpleNamespace(accept_changes=False))
    versions = Versions(Project(tmp_path, ledger), workspace)
    trial = Lookup("recipe", "first", list, lambda key: "", dict)
    folder = ledger.versions("recipe")
    assert read_while_deleted(folder, lambda: put(folder / "old"), lambda: versions.key(trial)) == "first"


def test_a_watched_folder_that_holds_the_store(tmp_path, read_while_deleted):
    ledger = Ledger(tmp_path / "mlruns")
    put(tmp_path / "fit.py")
    found = read_while_deleted(
        ledger.root, lambda: put(ledger.inputs("key")), lambda: Project(tmp_path, ledger).matching(".")
    )
    assert found == ["fit.py"]


def test_the_traces_of_other_trials(tmp_path, read_while_deleted):
    job = SimpleNamespace(lease=put(tmp_path / "leases" / "own.lease"))
    trace = Trace(job, Project(tmp_path, Ledger(tmp_path / "mlruns")), {})

    def make():
        other = put(tmp_path / "leases" / "other.trace", f"write {b'/shared.csv'.hex()} \n")
        os.utime(other, ns=(trace.began + 10**9,) * 2)

    found = read_while_deleted(job.lease.parent, make, lambda: trace.also_written_elsewhere(["/shared.csv"]))
    assert found == "/shared.csv"


def test_a_trials_attempts(tmp_path, read_while_deleted):
    evidence = tmp_path / "evidence"

    def read():
        return [(folder, b"".join(folder.chunks("stdout"))) for folder in attempt_folders(evidence)]

    found = read_while_deleted(evidence, lambda: put(evidence / "1" / "stdout", "acc=1"), read)
    assert found == [(AttemptFolder(evidence / "1"), b"acc=1\n")]


def test_a_scripts_mlflow_runs(tmp_path, read_while_deleted):
    mlflow = PrivateMlflow(tmp_path / "mlflow")
    run = RunFolder(mlflow.folder / "0" / "run")

    def make():
        put(run.path / "metrics" / "val" / "acc", "1 0.5 0\n")
        put(run.path / "params" / "lr", "0.1")
        put(mlflow.folder / "0" / "models" / "m" / "artifacts" / "weights")

    (series,), attached = read_while_deleted(
        mlflow.folder, make, lambda: (mlflow.series(resumed=False), mlflow.attachments())
    )
    assert (series.name, series.last) == ("val/acc", 0.5)
    assert attached.params == {"lr": "0.1"}
    assert list(attached.files) == ["models/m/weights"]


def test_an_event_file(tmp_path):
    assert TensorBoards().series([tmp_path / "events.out.tfevents.1"]) == []
