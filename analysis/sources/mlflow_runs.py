"""Read runs from MLflow, without writing to it.

MLflow's client migrates a database that it opens, and adds folders to a file store. So the client is used only
for a server, and databases and folders are read directly.
"""

import shutil
import tempfile
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from analysis.sources.run_table import STORED_INFINITY, RunTable
from harness.errors import InputError, ResourceError
from harness.formats.curves import LoggedCurve
from harness.formats.documents import yaml_document
from harness.formats.mlflow_folder import Logged, RunFolder
from harness.store.client import import_mlflow, pages, without_password
from harness.wording import first_few

Runs = dict[str, dict[str, Any]]
"""Each run's values by run id, under the column names of `mlflow.search_runs`."""
Histories = Callable[[str, Iterable[str]], Mapping[str, list[Logged]]]
"""A function from a metric's name and run ids to the metric's logged values by run id. It may add other runs."""
FILE_STATUS = {1: "RUNNING", 2: "SCHEDULED", 3: "FINISHED", 4: "FAILED", 5: "KILLED"}


def _table(runs: Runs, source: str, histories: Histories) -> RunTable:
    """A table of MLflow's runs, oldest first. The cells hold what MLflow shows: each metric at its highest step."""
    order = sorted(runs, key=lambda run: (runs[run]["start_time"] or 0, run))
    table = RunTable.of_records({run: runs[run] | {"run_id": run} for run in order}, without_password(source))

    def read_curves(column: str) -> dict[Hashable, LoggedCurve]:
        if not column.startswith("metrics."):
            return {}
        logged = histories(column.removeprefix("metrics."), table.rows.index)
        return {run: _curve(history) for run, history in logged.items() if history}

    table.read_curves, table.has_final_word = read_curves, True
    if "workspace" in table.rows:
        table.kept_apart = "workspace"
    return table


def _curve(history: list[Logged]) -> LoggedCurve:
    steps, _, values = np.array(sorted(history), dtype=float).T
    is_replaced = np.append(np.diff(steps) == 0, False) & (np.ptp(steps) > 0)
    values = np.where(np.abs(values) > STORED_INFINITY, np.copysign(np.inf, values), values)
    return LoggedCurve(steps[~is_replaced], values[~is_replaced])


def _run(experiment: str, active: bool, status: str, start_time: int | None) -> dict[str, Any]:
    """The columns that every MLflow run has, apart from the id."""
    return {"experiment": experiment, "status": status if active else "DELETED", "start_time": start_time}


def from_server(uri: str) -> RunTable:
    mlflow = import_mlflow()
    client, everything = mlflow.MlflowClient(uri), mlflow.entities.ViewType.ALL
    runs: Runs = {}
    with_steps: set[tuple[str, str]] = set()

    @contextmanager
    def reachable() -> Iterator[None]:
        try:
            yield
        except mlflow.MlflowException as error:
            place = without_password(uri)
            raise ResourceError(f"{place}: cannot read its runs. {str(error).replace(uri, place)}") from None

    def histories(metric: str, wanted: Iterable[str]) -> dict[str, list[Logged]]:
        with reachable():
            return {
                run: [Logged(m.step, m.timestamp, m.value) for m in client.get_metric_history(run, metric)]
                for run in wanted
                if (run, metric) in with_steps
            }

    with reachable():
        for experiment in pages(client.search_experiments, everything):
            for run in pages(client.search_runs, [experiment.experiment_id], run_view_type=everything):
                active = run.info.lifecycle_stage == experiment.lifecycle_stage == "active"
                row = _run(experiment.name, active, run.info.status, run.info.start_time)
                for kind in ("params", "metrics", "tags"):
                    row |= {f"{kind}.{key}": value for key, value in getattr(run.data, kind).items()}
                runs[run.info.run_id] = row
                with_steps |= {(run.info.run_id, m.key) for m in run.data.to_proto().metrics if m.step}
    return _table(runs, uri, histories)


def from_sqlite(path: Path, source: str) -> RunTable:
    """Read the runs from a copy of a SQLite file, since even reading may write to a database's journal."""
    scratch = tempfile.TemporaryDirectory()
    for ending in ("", "-wal", "-journal"):
        part = path.with_name(path.name + ending)
        if part.exists():
            shutil.copyfile(part, Path(scratch.name, f"copy{ending}"))
    # The copy lasts as long as the table, whose curves are read later.
    return _from_tables(lambda: _connected(f"sqlite:///{scratch.name}/copy", str(path)), source)


def from_database(url: str, name: str) -> RunTable:
    """Read the runs of a database. `name` stands for the database in messages."""
    return _from_tables(partial(_connected, url, name), name)


@contextmanager
def _connected(url: str, name: str) -> Iterator[Any]:
    import sqlalchemy

    try:
        with sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool).connect() as connection:
            yield connection
    except (sqlalchemy.exc.SQLAlchemyError, ImportError) as error:
        cause = str(getattr(error, "orig", error)).splitlines()[0]
        raise InputError(f"{name}: cannot read it as an MLflow database ({cause}).") from None


def _from_tables(connected: Callable[[], AbstractContextManager[Any]], source: str) -> RunTable:
    """Read MLflow's tables with plain SQL."""
    from sqlalchemy import column, select, table, text

    def all_of(name: str) -> Any:
        return select(text("*")).select_from(table(name))

    def histories(metric: str, _: Iterable[str]) -> dict[str, list[Logged]]:
        found = defaultdict(list)
        with connected() as connection:
            for row in connection.execute(all_of("metrics").where(column("key") == metric)):
                found[row.run_uuid].append(
                    Logged(row.step, row.timestamp, np.nan if row.is_nan else row.value)
                )
        return found

    runs: Runs = {}
    with connected() as connection:
        experiments = {row.experiment_id: row for row in connection.execute(all_of("experiments"))}
        workspaces = {key: getattr(row, "workspace", None) for key, row in experiments.items()}
        for row in connection.execute(all_of("runs")):
            experiment = experiments[row.experiment_id]
            active = row.lifecycle_stage == experiment.lifecycle_stage == "active"
            runs[row.run_uuid] = _run(experiment.name, active, row.status, row.start_time)
            if len(set(workspaces.values())) > 1:
                runs[row.run_uuid]["workspace"] = workspaces[row.experiment_id]
        for kind, name in (("params", "params"), ("tags", "tags"), ("metrics", "latest_metrics")):
            for row in connection.execute(all_of(name)):
                if row.run_uuid in runs and not (kind == "metrics" and row.is_nan):
                    runs[row.run_uuid][f"{kind}.{row.key}"] = row.value
    return _table(runs, source, histories)


def from_folder(root: Path, source: str) -> RunTable | None:
    """Read an old `mlruns/` folder, the folder above one, or one experiment. None if there is no such run."""
    runs: Runs = {}
    logged: dict[str, dict[str, list[Logged]]] = {}
    damaged: list[Path] = []
    for folder in _experiments(root):
        experiment = _meta(folder)
        for run in (meta.parent for meta in folder.glob("*/meta.yaml")):
            info = _meta(run)
            if "status" not in info and ("name" in info or not (run / "metrics").is_dir()):
                continue  # It is an experiment, a model or a data set.
            try:
                logged[run.name] = RunFolder(run).metrics()
            except InputError:
                info = {}
            if "status" not in info:
                damaged.append(run)
                continue
            stages = (info.get("lifecycle_stage"), experiment.get("lifecycle_stage"))
            active = "deleted" not in stages and folder.parent.name != ".trash"
            name = str(experiment.get("name", folder.name))
            runs[run.name] = _run(name, active, FILE_STATUS.get(info["status"], ""), info.get("start_time"))
            runs[run.name] |= _logged_values(RunFolder(run), logged[run.name])
            if folder.parent.parent.name == "workspaces":
                runs[run.name]["workspace"] = folder.parent.name
    if not runs:
        return None
    if any("workspace" in run for run in runs.values()):
        runs = {key: {"workspace": "default"} | run for key, run in runs.items()}
    table = _table(runs, source, lambda metric, _: {run: own.get(metric, []) for run, own in logged.items()})
    if damaged:
        names = first_few(run.relative_to(root).as_posix() for run in damaged)
        table.notes.append(f"Not read, since a meta.yaml or a metric's file is empty or damaged: {names}.")
    return table


def _experiments(root: Path) -> list[Path]:
    """The folders that may be experiments."""
    patterns = ("*/", ".trash/*/", "workspaces/*/*/", "mlruns/*/", "mlruns/workspaces/*/*/")
    folders = (root, *(folder for pattern in patterns for folder in root.glob(pattern)))
    return [folder for folder in folders if any(folder.glob("*/meta.yaml"))]


def _meta(folder: Path) -> dict[str, Any]:
    """What a folder's `meta.yaml` holds. Empty if the file is missing, empty or damaged, as after a kill."""
    try:
        document = yaml_document(folder / "meta.yaml")
    except (InputError, FileNotFoundError):
        return {}
    return document if isinstance(document, dict) else {}


def _logged_values(folder: RunFolder, metrics: Mapping[str, list[Logged]]) -> dict[str, Any]:
    """A run's parameters and tags, and the latest value of each metric."""
    values: dict[str, Any] = {}
    for kind in ("params", "tags"):
        values |= {f"{kind}.{key}": text for key, text in folder.texts(kind).items()}
    for key, history in metrics.items():
        values[f"metrics.{key}"] = max(history).value if history else None
    return values
