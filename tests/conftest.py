import gc
import os
from pathlib import Path

import pytest

os.environ.update(
    MLFLOW_DISABLE_TELEMETRY="true",
    MLFLOW_MODEL_CATALOG_URI="",
    HF_HUB_DISABLE_TELEMETRY="1",
    RAY_USAGE_STATS_ENABLED="0",
    OMP_NUM_THREADS="1",
)
os.environ.pop("MLFLOW_TRACKING_URI", None)
# At the default threshold, the collector keeps walking through the large libraries' objects.
gc.set_threshold(50_000)
# Taken out of the environment, so that only the tests that ask for real data get it.
REAL_DATA = os.environ.pop("HARNESS_DATA", None) or os.environ.get("HARNESS_TEST_DATA")
if REAL_DATA:
    os.environ["HARNESS_TEST_DATA"] = str(Path(REAL_DATA).resolve())


@pytest.hookimpl(wrapper=True, optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One more than there are cores, since many tests wait for a signal, a timeout or a server."""
    return (yield) + 1


@pytest.fixture(scope="session")
def real_data():
    """The course's data folder. `formats/`, `predictions/` and `runs/` lie beside it."""
    if not REAL_DATA:
        pytest.skip("needs the real data: set HARNESS_DATA")
    return Path(os.environ["HARNESS_TEST_DATA"])


@pytest.fixture(scope="session")
def empty_databases(tmp_path_factory):
    from harness.store.client import database_url
    from harness.store.optuna_storage import open_storage

    folder = tmp_path_factory.mktemp("databases")
    database_url(folder)
    open_storage(folder, None).engine.dispose()
    return list(folder.glob("*.db"))


@pytest.fixture
def no_figures(monkeypatch):
    """For commands that have no --no-figures. Drawing is most of what a report costs."""
    monkeypatch.setattr("analysis.figures.gallery.draw_all", lambda *_: [])


@pytest.fixture
def lab(tmp_path, monkeypatch, capsys, empty_databases):
    from tests.lab import Lab

    return Lab(tmp_path, monkeypatch, capsys, empty_databases)


@pytest.fixture
def slurm_for_tests():
    """Skip a test unless the Slurm at hand is the one for tests. In CI, fail instead."""
    if not (os.environ.get("HARNESS_TEST_SLURM") and os.environ.get("SLURM_CONF")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs a Slurm for tests: see .ci/slurm")
