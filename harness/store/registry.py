"""Put a model in MLflow's registry."""

import shutil
import uuid
import warnings
from collections.abc import Mapping
from pathlib import Path

from harness.errors import InputError
from harness.store.client import Connection, import_mlflow, shown
from harness.store.logged import logged_studies, reachable
from harness.store.record import StoredStudy


def register_model(
    root: Path,
    study: StoredStudy,
    name: str,
    folder: Path,
    code: Path,
    requirements: list[str],
    tags: Mapping[str, str],
) -> tuple[str, str]:
    """Add a version that `code` serves from `folder`, and return the registry's URI and the model's."""
    mlflow, connection, place = import_mlflow(), Connection(root), f"models/{uuid.uuid4().hex}"
    client, packaged = connection.client, folder.with_name("pyfunc")
    logged = logged_studies(root, study.manifest.name)
    run = next((copy.run_id for copy in logged if copy.mirrors(study)), None)
    if connection.served and run is None:
        raise InputError(
            f"The MLflow server has no run of this study. To log it, run: {study.manifest.command}"
        )
    # The model takes several forms of input, so it has no one signature. MLflow warns of that past any filter.
    with warnings.catch_warnings(record=True):
        mlflow.pyfunc.save_model(
            packaged, python_model=str(code), artifacts={"model": str(folder)}, pip_requirements=requirements
        )
    with reachable():
        if connection.served:
            client.log_artifacts(run, str(packaged), place)
            source = f"{client.get_run(run).info.artifact_uri}/{place}"
        else:
            (connection.root / "models").mkdir(exist_ok=True)
            source = Path(shutil.move(packaged, connection.root / place)).resolve().as_uri()
        try:
            client.create_registered_model(name)
        except mlflow.exceptions.MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        version = client.create_model_version(name, source, run, tags=dict(tags))
    return shown(connection.uri), f"models:/{name}/{version.version}"
