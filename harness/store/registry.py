"""Put a model in MLflow's registry."""

import shutil
import uuid
from collections.abc import Mapping
from pathlib import Path

from harness.store.client import import_mlflow
from harness.store.reading import StoredStudy, reachable


def register_model(
    study: StoredStudy, name: str, folder: Path, code: Path, requirements: list[str], tags: Mapping[str, str]
) -> str:
    """Add a version that `code` serves from `folder`, and return its URI. The files go to the server, or the store."""
    mlflow, connection, place = import_mlflow(), study.connection, f"models/{uuid.uuid4().hex}"
    client, packaged = connection.client, folder.with_name("pyfunc")
    mlflow.pyfunc.save_model(
        packaged, python_model=str(code), artifacts={"model": str(folder)}, pip_requirements=requirements
    )
    with reachable():
        if connection.served:
            client.log_artifacts(study.run_id, str(packaged), place)
            source = f"{client.get_run(study.run_id).info.artifact_uri}/{place}"
        else:
            (connection.root / "models").mkdir(exist_ok=True)
            source = Path(shutil.move(packaged, connection.root / place)).resolve().as_uri()
        try:
            client.create_registered_model(name)
        except mlflow.exceptions.MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        version = client.create_model_version(name, source, study.run_id, tags=dict(tags))
    return f"models:/{name}/{version.version}"
