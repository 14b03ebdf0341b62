"""Tell what kind of source a path or an address is, and read its runs. No source is ever written to."""

from pathlib import Path

from analysis.sources import mlflow_runs
from analysis.sources.exports import unpacked
from analysis.sources.folders import read_folder, read_one_log
from analysis.sources.markdown import markdown_table
from analysis.sources.request import Request
from analysis.sources.run_table import RunTable
from harness.errors import InputError
from harness.formats.logged_run import Folder
from harness.formats.run_folders import find_runs
from harness.store.client import without_password
from harness.wording import first_few

SQLITE = b"SQLite format 3\x00"
MLFLOWS_FOLDERS = ("mlruns", "mlartifacts", "artifacts")


def read_source(source: str, request: Request) -> RunTable:
    """Read any source of runs.

    Args:
        source: A table, a tool's log or folder, or an MLflow database or server.
        request: The user's flags, some of which say how the source is to be read.

    Example:
        The columns of Lightning's runs::

            read_source("lightning_logs", Request()).rows.columns
    """
    if tracked := read_tracker(source, request):
        return tracked
    path = Path(source)
    return unpacked(markdown_table(path, request) or _table_file(path, request), request)


def _table_file(path: Path, request: Request) -> RunTable:
    hints = [*request.run_columns, *request.metric, *request.arm_columns]
    table = RunTable.of_file(path, hints)
    if hints and table.rows.columns.has_duplicates:
        # The hints may have found the lower row of a header that has two.
        return RunTable.of_file(path, [])
    return table


def read_tracker(source: str, request: Request | None = None) -> RunTable | None:
    """Read the runs that a tool has logged. Returns None if the source is a table, such as a CSV file."""
    request = request or Request()
    if source.startswith(("http://", "https://", "databricks")):
        return mlflow_runs.from_server(source)
    if "://" in source and not source.startswith(("sqlite:", "file:")):
        return mlflow_runs.from_database(source, without_password(source))

    path = Path(source.removeprefix("sqlite:///").removeprefix("file://").removeprefix("file:"))
    if not path.exists():
        raise InputError(f"{source}: there is no such file or folder.")
    if path.is_file():
        with path.open("rb") as file:
            is_database = file.read(len(SQLITE)) == SQLITE
        return mlflow_runs.from_sqlite(path, source) if is_database else read_one_log(path, request)
    if (path / "mlflow.db").is_file():
        return _with_others_named(mlflow_runs.from_sqlite(path / "mlflow.db", source), path)
    if table := mlflow_runs.from_folder(path, source):
        return _with_others_named(table, path) if (path / "mlruns").is_dir() else table
    return read_folder(path, request)


def _with_others_named(table: RunTable, project: Path) -> RunTable:
    """Add a note on other tools' runs that lie beside MLflow's. They are often the same runs, and so are not read."""
    folders = [path for path in Folder(project).subfolders if path.name not in MLFLOWS_FOLDERS]
    if others := [path.name for path in folders if find_runs(path).runs]:
        table.notes.append(f"Only MLflow's runs are read. Runs of another kind are in: {first_few(others)}.")
    return table
