"""The migration from format 1 loses nothing, whenever it is killed. Readers leave an old store as it is."""

import itertools
import json
import os
import shutil
import signal
import sqlite3
import sys
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

import analysis
from analysis import report
from harness import status
from harness.store.folder import FORMAT, store_format, store_id
from harness.store.migration import migrate
from harness.store.reading import recorded_studies

ARCHIVES = ["format-1.tar.xz", "scripts-bb0d8cb.tar.xz"]
"""The first has its studies only in MLflow. The second has them in `studies/` too."""
WRITES = {"os.rename", "os.link", "os.remove", "os.rmdir", "os.mkdir"}


def unpack(archive, folder):
    shutil.rmtree(folder / "mlruns", ignore_errors=True)
    with tarfile.open(Path(__file__).with_name(archive)) as file:
        file.extractall(folder, filter="data")
    return folder / "mlruns"


def contents(store):
    """All that a report could read of a store's runs, by the run's id."""

    def trial_contents(trial):
        rows = None
        if trial.result and trial.result.has_predictions:
            rows = trial.predictions(["id", "label", "prediction"]).to_json()
        return trial.arm, trial.repeat, trial.state, trial.reason, trial.result, rows

    return {
        run.run_id: (run.manifest, list(map(trial_contents, run.load().trials)))
        for run in recorded_studies(store)
    }


def migrate_until_killed(store, writes):
    """Migrate in a child that gets SIGKILL just before a given write. Returns whether the child was killed."""
    child = os.fork()
    if not child:
        counter = itertools.count()

        def kill_in_time(event, _):
            if event in WRITES and next(counter) == writes:
                os.kill(os.getpid(), signal.SIGKILL)

        try:
            sys.addaudithook(kill_in_time)
            migrate(store)
            os._exit(0)
        finally:
            os._exit(1)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, -signal.SIGKILL)
    return code != 0


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("archive", ARCHIVES)
def test_a_kill_before_any_write_loses_nothing(tmp_path, archive):
    """HARNESS_TEST_KILL_STRIDE=1 tries every write."""
    stride = int(os.environ.get("HARNESS_TEST_KILL_STRIDE", 29))
    store = unpack(archive, tmp_path)
    expected, identity = contents(store), store_id(store)
    formats_seen = set()
    for writes in itertools.count(0, stride):
        store = unpack(archive, tmp_path)
        if not migrate_until_killed(store, writes):
            break
        formats_seen.add(store_format(store))
        assert contents(store) == expected
        migrate(store)
        assert contents(store) == expected
        assert (store_format(store), store_id(store)) == (FORMAT, identity)
        assert list(store.glob("studies/*")) == []
    assert 1 in formats_seen


@pytest.mark.parametrize("archive", ARCHIVES)
def test_a_migrated_store_needs_no_mlflow(tmp_path, archive):
    store = unpack(archive, tmp_path)
    expected = contents(store)
    assert len(expected) >= 4
    migrate(store)
    (store / "mlflow.db").unlink()
    shutil.rmtree(store / "artifacts")
    assert contents(store) == expected


@pytest.mark.parametrize("archive", ARCHIVES)
def test_commands_that_only_read_leave_an_old_store_as_it_is(lab, no_figures, archive):
    store = unpack(archive, lab.folder)

    def files():
        return {path: path.read_bytes() for path in store.rglob("*") if path.is_file()}

    before = files()
    summaries = json.loads(lab.call(status.main, "--json"))
    name = summaries[0]["name"]
    lab.call(report.main, name)
    analysis.load_study(name)
    assert files() == before
    migrate(store)
    assert json.loads(lab.call(status.main, "--json")) == summaries


@pytest.mark.parametrize(
    "harm",
    [
        "UPDATE runs SET status = 'RUNNING' WHERE name LIKE '%seed 1'",
        "DELETE FROM runs WHERE name LIKE '%seed 1'",
        "DELETE FROM runs",
    ],
)
def test_the_files_make_up_for_what_mlflow_missed(tmp_path, harm):
    def by_name():
        return {manifest.name: trials for manifest, trials in contents(store).values()}

    store = unpack("scripts-bb0d8cb.tar.xz", tmp_path)
    expected = by_name()
    with closing(sqlite3.connect(store / "mlflow.db")) as database, database:
        assert database.execute(harm).rowcount
    migrate(store)
    assert by_name() == expected


@pytest.mark.parametrize("name", ["studies", "records"])
def test_a_users_own_files_in_the_stores_folder_are_kept(tmp_path, name):
    store = unpack("scripts-bb0d8cb.tar.xz", tmp_path)
    (store / name / "mine").mkdir(parents=True)
    (store / name / "mine" / "notes.txt").write_text("kept")
    migrate(store)
    assert (store / name / "mine" / "notes.txt").read_text() == "kept"
