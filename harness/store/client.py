"""A connection to MLflow: the store's own SQLite file, or the server in MLFLOW_TRACKING_URI."""

import logging
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

from harness.errors import InputError
from harness.files import atomic, digest
from harness.store.folder import create_database

QUIET = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    # By default one call to a server that is down blocks for four minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
}
"""Settings that MLflow reads when it is imported. The user's own win."""

PORTABLE = "mlflow-artifacts:/"
PAGE = 1000
PROBE_SECONDS = 5


def server_uri() -> str | None:
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def shown(uri: str) -> str:
    """A URI without its password."""
    return re.sub(r"(://[^/:@]*):[^/]*@", r"\1:***@", uri)


def import_mlflow() -> Any:
    for name, value in QUIET.items():
        os.environ.setdefault(name, value)
    import mlflow

    for name in ("mlflow", "alembic", "urllib3"):
        logging.getLogger(name).setLevel(logging.ERROR)
    return mlflow


def database_url(root: Path) -> str:
    def initialise(url: str) -> None:
        from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

        SqlAlchemyStore(url, PORTABLE).engine.dispose()

    import_mlflow()
    return create_database(root / "mlflow.db", initialise)


class Connection:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.uri = server_uri() or database_url(root)
        self.served = self.uri.startswith(("http", "databricks"))
        """Whether a server keeps the artifacts. Otherwise they are files in the store."""
        self.client = import_mlflow().MlflowClient(self.uri)
        if not server_uri():
            # MLflow keeps its connections for the life of the process, and the file may have been replaced since.
            self.client._tracking_client.store.engine.dispose()

    def experiments(self) -> Iterator[Any]:
        return pages(self.client.search_experiments)

    def runs(self, experiment_ids: list[str], condition: str) -> Iterator[Any]:
        return pages(self.client.search_runs, experiment_ids, condition) if experiment_ids else iter(())

    def ensure_experiment(self, name: str) -> str:
        experiment = self.client.get_experiment_by_name(name)
        if experiment is None:
            # An absolute location would not survive a move of the store.
            folder = f"{re.sub(r'[^A-Za-z0-9_-]', '_', name)[:40]}-{digest(name)[:6]}"
            return self.client.create_experiment(name, None if self.served else PORTABLE + folder)
        if experiment.lifecycle_stage != "active":
            self.client.restore_experiment(experiment.experiment_id)
        return experiment.experiment_id

    def _folder(self, run: Any) -> Path | None:
        uri = run.info.artifact_uri
        if self.served or not uri.startswith(PORTABLE):
            return None
        return self.root / "artifacts" / uri.removeprefix(PORTABLE)

    def write(self, run: Any, name: str, content: bytes | Path) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            folder = self._folder(run)
            target = (folder or Path(scratch)) / name
            with atomic(target) as temporary:
                if isinstance(content, Path):
                    shutil.copyfile(content, temporary)
                else:
                    temporary.write_bytes(content)
            if folder is None:
                self.client.log_artifact(run.info.run_id, str(target), name.rpartition("/")[0] or None)

    def has_lost(self, run: Any, *names: str) -> bool:
        """Whether one of these artifacts has been deleted from the store. A server's are taken on trust."""
        folder = self._folder(run)
        return folder is not None and not all((folder / name).exists() for name in names)

    def read(self, run: Any, name: str) -> bytes | None:
        """None if the run has no such artifact."""
        if folder := self._folder(run):
            return (folder / name).read_bytes() if (folder / name).exists() else None
        if name not in {item.path for item in self.client.list_artifacts(run.info.run_id)}:
            return None
        with tempfile.TemporaryDirectory() as scratch:
            return Path(self.client.download_artifacts(run.info.run_id, name, scratch)).read_bytes()


def oldest_first(runs: Iterable[Any]) -> list[Any]:
    return sorted(runs, key=lambda run: run.info.start_time)


def check_server() -> None:
    """Refuse a tracking URI that waiting would not mend. A server that is down is no reason not to train."""
    if not (uri := server_uri()):
        return
    fix = "Unset MLFLOW_TRACKING_URI to log to the store, or name a server or a database."
    is_folder = urlparse(uri).scheme in ("", "file") and not uri.startswith("databricks")
    if is_folder and os.environ.get("MLFLOW_ALLOW_FILE_STORE", "").lower() not in ("true", "1"):
        raise InputError(f"MLFLOW_TRACKING_URI is a folder, {uri}, and MLflow no longer logs to one. {fix}")
    if uri.startswith("http"):
        import_mlflow()
        from mlflow.exceptions import MlflowException
        from mlflow.utils.credentials import get_default_host_creds
        from mlflow.utils.rest_utils import http_request

        with suppress(MlflowException):
            answer = http_request(
                get_default_host_creds(uri),
                "/api/2.0/mlflow/experiments/search",
                "POST",
                json={"max_results": 1},
                max_retries=0,
                timeout=PROBE_SECONDS,
            )
            if answer.status_code in (401, 403):
                raise InputError(
                    f"MLflow at {shown(uri)} refuses your credentials ({answer.status_code}). Set "
                    "MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN."
                )


def pages(search: Any, *arguments: Any, **options: Any) -> Iterator[Any]:
    token = None
    while True:
        page = search(*arguments, max_results=PAGE, page_token=token, **options)
        yield from page
        if not (token := page.token):
            return
