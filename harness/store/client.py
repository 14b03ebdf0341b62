"""A connection to MLflow: the store's own SQLite file, or the server in MLFLOW_TRACKING_URI."""

import logging
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

from harness.errors import InputError
from harness.files import atomic, digest
from harness.store.folder import create_database, sqlite_url
from harness.store.mlflow_schema import write_tables

QUIET = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    # By default one call to a server that is down blocks for four minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
}
"""Environment variables that MLflow reads when it is imported. A value that the user has set takes precedence."""

PORTABLE = "mlflow-artifacts:/"
"""The start of an artifact URI that is relative to the store's `artifacts` folder, so that the store can move."""
PAGE = 1000
"""How many runs or experiments one request asks for."""
PROBE_SECONDS = 5


def server_uri() -> str | None:
    """The tracking server or database that the user has named. None means the store's own SQLite file."""
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def without_password(uri: str) -> str:
    """A URI, or a text that holds URIs, with the passwords hidden.

    Example:
        >>> without_password("postgresql://me:secret@db/mlflow")
        'postgresql://me:***@db/mlflow'
    """
    return re.sub(r"(://[^/:@]*):[^/]*@", r"\1:***@", uri)


def quieten_mlflow() -> None:
    """Turn off MLflow's telemetry, progress bars and routine logging. Call this before MLflow is first imported."""
    for name, value in QUIET.items():
        os.environ.setdefault(name, value)


def import_mlflow() -> Any:
    """Import and return `mlflow`, after `quieten_mlflow`."""
    quieten_mlflow()
    import mlflow

    for name in ("mlflow", "alembic", "urllib3"):
        logging.getLogger(name).setLevel(logging.ERROR)
    return mlflow


def database_url(root: Path) -> str:
    """The URL of a store's own MLflow database, which is created if need be."""

    def initialise(draft: Path) -> None:
        from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

        write_tables(draft)
        SqlAlchemyStore(sqlite_url(draft), PORTABLE).engine.dispose()

    import_mlflow()
    return create_database(root / "mlflow.db", initialise)


def artifact_folder(experiment_name: str) -> str:
    """The name of an experiment's folder among the store's artifacts."""
    safe_name = re.sub(r"[^A-Za-z0-9_-]", "_", experiment_name)[:40]
    return f"{safe_name}-{digest(experiment_name)[:6]}"


class Connection:
    """An MLflow client for a store, which reads and writes artifacts alike on a server and in the store's folder.

    Args:
        root: The store's folder.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self.uri = server_uri() or database_url(root)
        self.has_server = self.uri.startswith(("http", "databricks"))
        """Whether a server keeps the artifacts. Otherwise they are files in the store."""
        self.client = import_mlflow().MlflowClient(self.uri)
        if not server_uri():
            # MLflow keeps its connections for the life of the process, and the file may have been replaced since.
            self.client._tracking_client.store.engine.dispose()

    def experiments(self) -> Iterator[Any]:
        """Every experiment that has not been deleted."""
        return pages(self.client.search_experiments)

    def runs(self, experiment_ids: list[str], condition: str) -> Iterator[Any]:
        """The runs of the given experiments that meet `condition`, a filter in MLflow's search syntax."""
        if not experiment_ids:
            return iter(())
        return pages(self.client.search_runs, experiment_ids, condition)

    def ensure_experiment(self, name: str) -> str:
        """The id of the experiment with this name. The experiment is created or restored if need be."""
        experiment = self.client.get_experiment_by_name(name)
        if experiment is None:
            return self.client.create_experiment(name, self._artifact_location(name))
        if experiment.lifecycle_stage != "active":
            self.client.restore_experiment(experiment.experiment_id)
        return experiment.experiment_id

    def _artifact_location(self, experiment_name: str) -> str | None:
        """Where a new experiment's artifacts go. None leaves the choice to the server."""
        if self.has_server:
            return None
        # An absolute location would not survive a move of the store.
        return PORTABLE + artifact_folder(experiment_name)

    def _local_folder(self, run: Any) -> Path | None:
        """The folder in the store that holds a run's artifacts. None if only MLflow can reach the artifacts."""
        uri = run.info.artifact_uri
        if self.has_server or not uri.startswith(PORTABLE):
            return None
        return self.root / "artifacts" / uri.removeprefix(PORTABLE)

    def write(self, run: Any, name: str, content: bytes | Path) -> None:
        """Write one artifact of a run, from bytes or from a file. `name` may include subfolders."""
        with tempfile.TemporaryDirectory() as scratch:
            folder = self._local_folder(run)
            target = (folder or Path(scratch)) / name
            with atomic(target) as temporary:
                if isinstance(content, Path):
                    shutil.copyfile(content, temporary)
                else:
                    temporary.write_bytes(content)
            if folder is None:
                subfolder, _, _ = name.rpartition("/")
                self.client.log_artifact(run.info.run_id, str(target), subfolder or None)

    def has_lost(self, run: Any, *names: str) -> bool:
        """Whether any of a run's named artifacts is missing from the store. Artifacts on a server are not checked."""
        folder = self._local_folder(run)
        return folder is not None and not all((folder / name).exists() for name in names)

    def read(self, run: Any, name: str) -> bytes | None:
        """The content of one artifact of a run. None if the run has no such artifact."""
        folder = self._local_folder(run)
        if folder:
            path = folder / name
            return path.read_bytes() if path.exists() else None
        if name not in {item.path for item in self.client.list_artifacts(run.info.run_id)}:
            return None
        with tempfile.TemporaryDirectory() as scratch:
            return Path(self.client.download_artifacts(run.info.run_id, name, scratch)).read_bytes()


def oldest_first(runs: Iterable[Any]) -> list[Any]:
    return sorted(runs, key=lambda run: run.info.start_time)


def check_server() -> None:
    """Raise `InputError` if MLFLOW_TRACKING_URI is a folder, or a server that refuses the user's credentials.

    A server that is down passes the check, since logging can catch up later.
    """
    uri = server_uri()
    if not uri:
        return
    fix = "Unset MLFLOW_TRACKING_URI to log to the store, or name a server or a database."
    is_folder = urlparse(uri).scheme in ("", "file") and not uri.startswith("databricks")
    if is_folder and os.environ.get("MLFLOW_ALLOW_FILE_STORE", "").lower() not in ("true", "1"):
        raise InputError(f"MLFLOW_TRACKING_URI is a folder, {uri}, and MLflow no longer logs to one. {fix}")
    if uri.startswith("http"):
        _check_credentials(uri)


def _check_credentials(uri: str) -> None:
    import_mlflow()
    from mlflow.exceptions import MlflowException
    from mlflow.utils.credentials import get_default_host_creds
    from mlflow.utils.rest_utils import http_request

    try:
        answer = http_request(
            get_default_host_creds(uri),
            "/api/2.0/mlflow/experiments/search",
            "POST",
            json={"max_results": 1},
            max_retries=0,
            timeout=PROBE_SECONDS,
        )
    except MlflowException:
        return
    if answer.status_code in (401, 403):
        raise InputError(
            f"MLflow at {without_password(uri)} refuses your credentials ({answer.status_code}). Set "
            "MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN."
        )


def pages(search: Any, *arguments: Any, **options: Any) -> Iterator[Any]:
    """Every result of one of MLflow's `search_` methods, fetched page by page."""
    token = None
    while True:
        page = search(*arguments, max_results=PAGE, page_token=token, **options)
        yield from page
        token = page.token
        if not token:
            return
