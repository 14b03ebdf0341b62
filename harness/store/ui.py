"""Start MLflow's UI on a store, and link to a useful view of each study.

Left alone, MLflow opens an experiment on an empty GenAI page, with child runs collapsed and no metric in view.
"""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from harness.errors import InputError, ResourceError
from harness.records import Manifest
from harness.spec.overrides import flatten
from harness.store.client import QUIET, database_url, server_uri
from harness.store.names import PARENT

SCORE = "metrics.`final/dev/overall/score`"
MOST_SETTINGS = 12
"""How many of a study's settings get a column in the saved view."""
VIEW = "harness"
"""The name of the saved view."""
HOST = "127.0.0.1"
START_SECONDS = 180


def varied_settings(manifest: Manifest) -> list[str]:
    """The names of the params in which a study's arms or points differ, up to `MOST_SETTINGS`."""
    settings = [(key, value) for arm in manifest.arms for key, pair in arm.changes.items() for value in pair]
    spaces = [search.space for search in (manifest.search, *(arm.tuning for arm in manifest.arms)) if search]
    for key, choices in (entry for space in spaces for entry in space.items()):
        if isinstance(choices, list):
            settings += [(key, choice) for choice in choices]
        else:
            settings.append((key, 0))  # Any number can stand for a range.
    # A value that is a mapping is logged as one param for each of its keys.
    names = []
    for key, value in settings:
        names += [name for name, leaf in flatten({key: value}).items() if leaf is not None]
    return list(dict.fromkeys(names))[:MOST_SETTINGS]


def saved_view(study_run: str, settings: list[str]) -> tuple[str, str]:
    """The name and value of the experiment tag that holds a view of one study's trials, sorted by score.

    Sorting by a metric also makes MLflow list child runs flat, and not collapsed under their parent.

    Args:
        study_run: The id of the study's parent run.
        settings: The params that get a column, beside the arm and the seed.
    """
    view = {
        "searchFilter": f"tags.`{PARENT}` = '{study_run}'",
        "orderByKey": SCORE,
        "orderByAsc": False,
        "selectedColumns": [
            SCORE,
            *(f"params.`{name}`" for name in dict.fromkeys(("arm", "seed", *settings))),
        ],
    }
    return f"mlflow.sharedViewState.{VIEW}", json.dumps(view)


def trials_link(base: str, experiment: str) -> str:
    """The URL of an experiment's saved view, in the MLflow UI at the URL `base`."""
    return f"{base}/#/experiments/{experiment}/runs?workflowType=machine_learning&viewStateShareKey={VIEW}"


def study_link(base: str, experiment: str, study_run: str) -> str:
    """The URL of a study's report, in the MLflow UI at the URL `base`."""
    page = f"runs/{study_run}/artifacts/report/index.html"
    return f"{base}/#/experiments/{experiment}/{page}?workflowType=machine_learning"


def free_port(wanted: int | None) -> int:
    """A free port for the UI: the wanted port, or with None the first free port from MLflow's usual 5000."""
    ports = range(5000, 5100) if wanted is None else [wanted]
    for port in ports:
        with suppress(OSError, OverflowError), socket.create_server((HOST, port)) as probe:
            return probe.getsockname()[1]
    raise InputError(f"Port {wanted or 5000} is in use or not allowed. Choose another with --port.")


@contextmanager
def serving(root: Path, port: int) -> Iterator["subprocess.Popen[bytes]"]:
    """A context in which MLflow's UI serves a store. Yields the server's process once the port answers."""
    command = [sys.executable, "-m", "mlflow", "ui"]
    command += ["--backend-store-uri", server_uri() or database_url(root)]
    command += ["--artifacts-destination", str((root / "artifacts").resolve())]
    command += ["--host", HOST, "--port", str(port), "--workers", "1"]
    # The job runner costs 40 s and 2 GB, and the server looks for Docker if it is on the PATH.
    settings = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "PATH": str(Path(sys.executable).parent)}
    log = root / "ui.log"
    with log.open("wb") as output:
        server = subprocess.Popen(command, env=QUIET | os.environ | settings, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + START_SECONDS
        while not _listening(port):
            if server.poll() is not None or time.monotonic() > deadline:
                raise ResourceError(f"The MLflow UI did not start. Its output is in {log}.")
            time.sleep(0.2)
        yield server
    finally:
        _stop(server)


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def _stop(server: "subprocess.Popen[bytes]") -> None:
    with suppress(psutil.NoSuchProcess):
        for child in psutil.Process(server.pid).children(recursive=True):
            child.terminate()
    server.terminate()
    server.wait()
