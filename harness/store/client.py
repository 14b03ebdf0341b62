"""A connection to MLflow: the store's own SQLite file, or the server in MLFLOW_TRACKING_URI."""

import logging
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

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

    @property
    def shown_uri(self) -> str:
        return shown(self.uri)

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

    def read(self, run: Any, name: str) -> bytes | None:
        """None if the run has no such artifact."""
        if folder := self._folder(run):
            return (folder / name).read_bytes() if (folder / name).exists() else None
        if name not in {item.path for item in self.client.list_artifacts(run.info.run_id)}:
            return None
        with tempfile.TemporaryDirectory() as scratch:
            return Path(self.client.download_artifacts(run.info.run_id, name, scratch)).read_bytes()


def pages(search: Any, *arguments: Any, **options: Any) -> Iterator[Any]:
    token = None
    while True:
        page = search(*arguments, max_results=PAGE, page_token=token, **options)
        yield from page
        if not (token := page.token):
            return
