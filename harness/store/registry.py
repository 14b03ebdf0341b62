"""Put a model in MLflow's registry."""

import shutil
import uuid
import warnings
from collections.abc import Mapping
from pathlib import Path

from harness.errors import InputError
from harness.store.client import Connection, import_mlflow, without_password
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
    """Add an exported model to the registry, as a new version of a registered model.

    Args:
        root: The store's folder.
        study: The study that trained the model. The version is linked to the study's MLflow run.
        name: The name of the registered model, which is created if need be.
        folder: The exported model. MLflow's package is built beside this folder.
        code: The Python file that serves the model from `folder`.
        requirements: The pip requirements of `code`.
        tags: The version's tags.

    Returns:
        The registry's URI without a password, and the URI of the new version.
    """
    mlflow = import_mlflow()
    connection = Connection(root)
    client = connection.client
    packaged = folder.with_name("pyfunc")
    place = f"models/{uuid.uuid4().hex}"
    logged = logged_studies(root, study.manifest.name)
    run_id = next((copy.run_id for copy in logged if copy.mirrors(study)), None)
    if connection.has_server and run_id is None:
        raise InputError(
            f"The MLflow server has no run of this study. To log it, run: {study.manifest.command}"
        )
    # The model takes several forms of input, so it has no one signature. MLflow warns of that even if warnings are
    # filtered out, so they are recorded and dropped.
    with warnings.catch_warnings(record=True):
        mlflow.pyfunc.save_model(
            packaged, python_model=str(code), artifacts={"model": str(folder)}, pip_requirements=requirements
        )
    with reachable():
        if connection.has_server:
            client.log_artifacts(run_id, str(packaged), place)
            source = f"{client.get_run(run_id).info.artifact_uri}/{place}"
        else:
            (connection.root / "models").mkdir(exist_ok=True)
            source = Path(shutil.move(packaged, connection.root / place)).resolve().as_uri()
        try:
            client.create_registered_model(name)
        except mlflow.exceptions.MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        version = client.create_model_version(name, source, run_id, tags=dict(tags))
    return without_password(connection.uri), f"models:/{name}/{version.version}"
