"""Read runs from MLflow and from Hugging Face's `Trainer`, without writing to either.

MLflow's client migrates a database that it opens, and adds folders to a file store. So the client is used only
for a server, and databases and folders are read directly.
"""

import json
import re
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from analysis.sources.run_table import RunTable
from harness.errors import InputError, ResourceError
from harness.formats import huggingface
from harness.formats.mlflow_folder import RunFolder
from harness.spec.document import read_document
from harness.store.client import import_mlflow, pages, without_password

Runs = dict[str, dict[str, Any]]
"""Each run's values by run id, under the column names of `mlflow.search_runs`."""
SQLITE = b"SQLite format 3\x00"
FILE_STATUS = {1: "RUNNING", 2: "SCHEDULED", 3: "FINISHED", 4: "FAILED", 5: "KILLED"}
SEED_IN_NAME = re.compile(r"(?:^|[/_,-]+)(?:seed|s)[_=-]?(\d+)(?![^/_,-])", re.IGNORECASE)
TRAINER_SETTINGS = ("train_batch_size", "num_train_epochs", "max_steps")


def read_tracker(source: str) -> RunTable | None:
    """Read the runs in an MLflow server, database or folder, or in the output of Hugging Face's `Trainer`.

    Returns:
        The runs, or None if the source is a file of another kind, such as a CSV file.
    """
    if source.startswith(("http://", "https://", "databricks")):
        return _mlflow_table(_from_server(source), source)
    if "://" in source and not source.startswith(("sqlite:", "file:")):
        return _mlflow_table(_from_database(source, without_password(source)), source)

    path = Path(source.removeprefix("sqlite:///").removeprefix("file://").removeprefix("file:"))
    if not path.exists():
        raise InputError(f"{source}: there is no such file or folder.")
    if path.name.endswith("trainer_state.json"):
        return _from_trainer(path.parent, [path])
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(SQLITE)) != SQLITE:
                return None
        return _mlflow_table(_from_sqlite(path), source)
    if (path / "mlflow.db").is_file():
        return _mlflow_table(_from_sqlite(path / "mlflow.db"), source)
    if runs := dict(_from_folder(path)):
        return _mlflow_table(runs, source)
    if states := sorted(path.rglob("*trainer_state.json")):
        return _from_trainer(path, states)
    raise InputError(f"{source}: this folder holds no MLflow runs and no trainer_state.json.")


def _mlflow_table(runs: Runs, source: str) -> RunTable:
    """A table of MLflow's runs, oldest first."""
    order = sorted(runs, key=lambda run: (runs[run]["start_time"] or 0, run))
    return RunTable.of_records({run: runs[run] | {"run_id": run} for run in order}, without_password(source))


def _run(experiment: str, active: bool, status: str, start_time: int | None) -> dict[str, Any]:
    """The columns that every MLflow run has, apart from the id."""
    return {"experiment": experiment, "status": status if active else "DELETED", "start_time": start_time}


def _from_server(uri: str) -> Runs:
    mlflow = import_mlflow()
    client, everything, runs = mlflow.MlflowClient(uri), mlflow.entities.ViewType.ALL, {}
    try:
        for experiment in pages(client.search_experiments, everything):
            for run in pages(client.search_runs, [experiment.experiment_id], run_view_type=everything):
                active = run.info.lifecycle_stage == experiment.lifecycle_stage == "active"
                row = _run(experiment.name, active, run.info.status, run.info.start_time)
                for kind in ("params", "metrics", "tags"):
                    row |= {f"{kind}.{key}": value for key, value in getattr(run.data, kind).items()}
                runs[run.info.run_id] = row
    except mlflow.MlflowException as error:
        raise ResourceError(
            f"{without_password(uri)}: cannot read its runs. {str(error).replace(uri, without_password(uri))}"
        ) from None
    return runs


def _from_sqlite(path: Path) -> Runs:
    """Read the runs from a copy of a SQLite file, since even reading may write to a database's journal."""
    with tempfile.TemporaryDirectory() as scratch:
        for ending in ("", "-wal", "-journal"):
            part = path.with_name(path.name + ending)
            if part.exists():
                shutil.copyfile(part, Path(scratch, f"copy{ending}"))
        return _from_database(f"sqlite:///{scratch}/copy", str(path))


def _from_database(url: str, name: str) -> Runs:
    """Read the runs from MLflow's tables with plain SQL. `name` stands for the database in messages."""
    import sqlalchemy

    try:
        with sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool).connect() as connection:

            def rows(table: str) -> Any:
                return connection.execute(
                    sqlalchemy.select(sqlalchemy.text("*")).select_from(sqlalchemy.table(table))
                )

            experiments, runs = {row.experiment_id: row for row in rows("experiments")}, {}
            for row in rows("runs"):
                experiment = experiments[row.experiment_id]
                active = row.lifecycle_stage == experiment.lifecycle_stage == "active"
                runs[row.run_uuid] = _run(experiment.name, active, row.status, row.start_time)
            for kind, table in (("params", "params"), ("tags", "tags"), ("metrics", "latest_metrics")):
                for row in rows(table):
                    if row.run_uuid in runs and not (kind == "metrics" and row.is_nan):
                        runs[row.run_uuid][f"{kind}.{row.key}"] = row.value
    except (sqlalchemy.exc.SQLAlchemyError, ImportError) as error:
        cause = str(getattr(error, "orig", error)).splitlines()[0]
        raise InputError(f"{name}: cannot read it as an MLflow database ({cause}).") from None
    return runs


def _from_folder(root: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """The id and values of each run in an old `mlruns/` folder, in the folder above one, or in one experiment."""
    for folder in (root, *root.glob("*/"), *root.glob(".trash/*/"), *root.glob("mlruns/*/")):
        if not (folder / "meta.yaml").is_file():
            continue
        experiment = read_document(folder / "meta.yaml")
        # Runs have a meta.yaml too, and only theirs has a status.
        if "name" not in experiment or "status" in experiment:
            continue
        for meta in folder.glob("*/meta.yaml"):
            info = read_document(meta)
            if "status" in info:
                active = info.get("lifecycle_stage") != "deleted" and folder.parent.name != ".trash"
                status = FILE_STATUS.get(info["status"], "")
                run = _run(str(experiment["name"]), active, status, info.get("start_time"))
                yield meta.parent.name, run | _logged_values(RunFolder(meta.parent))


def _logged_values(folder: RunFolder) -> dict[str, Any]:
    """A run's parameters and tags, and the latest value of each metric."""
    values: dict[str, Any] = {}
    for kind in ("params", "tags"):
        values |= {f"{kind}.{key}": text for key, text in folder.texts(kind).items()}
    for key, history in folder.metrics().items():
        values[f"metrics.{key}"] = max(history).value if history else None
    return values


def _json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path}: it is not a JSON object ({error}).") from None


def _from_trainer(root: Path, states: list[Path]) -> RunTable:
    """Read `trainer_state.json` files. A run is a folder, named for the arm and seed: `lora/seed-1`, `lora_seed1`."""
    by_run = defaultdict(list)
    for path in states:
        folder = path.parent
        if huggingface.CHECKPOINT.fullmatch(folder.name):
            folder = folder.parent
        by_run[folder].append(path)
    runs = {}
    for folder, paths in by_run.items():
        state = max(map(_json, paths), key=lambda state: state.get("global_step", 0))
        # `Trainer` saves the state and the results beside its checkpoints only when training has ended.
        results = [
            folder / name for name in ("all_results.json", "eval_results.json") if (folder / name).exists()
        ]
        saved = results or any(path.parent == folder for path in paths) or any(folder.glob("*.safetensors"))
        ended = saved or huggingface.has_stopped(state)
        name = folder.resolve().name
        if root in folder.parents:
            name = folder.relative_to(root).as_posix()
        seed = SEED_IN_NAME.search(name)
        runs[name] = {
            "arm": SEED_IN_NAME.sub("", name).strip("/_,-") or root.resolve().name,
            "seed": seed and seed[1],
            "status": "finished" if ended else "running",
            **{f"params.{key}": state.get(key) for key in TRAINER_SETTINGS},
            **{
                f"metrics.{key}": value
                for entry in (*huggingface.log_history(state), *map(_json, results))
                for key, value in entry.items()
                if key.startswith(("eval_", "test_", "predict_")) and isinstance(value, int | float)
            },
        }
    table = RunTable.of_records(runs, str(root))
    table.notes.append("Each run's figures are those of its last evaluation.")
    return table
