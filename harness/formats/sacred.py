"""Read a run of Sacred's `FileStorageObserver`: `run.json`, `config.json`, `metrics.json` and `info.json`."""

from collections.abc import Iterator, Mapping
from typing import Any

from harness.errors import InputError
from harness.formats.documents import flat_settings, json_mapping
from harness.formats.logged_run import Folder, LoggedRun, curves_of_rows, numbers_of

TOOL = "Sacred"


def read_runs(folder: Folder) -> list[LoggedRun]:
    """The run in a folder, or none if the folder is not a run's."""
    if not {"run.json", "config.json"} <= folder.names:
        return []
    record = json_mapping(folder.path / "run.json")
    if not {"experiment", "status"} <= record.keys():
        return []
    run = LoggedRun(folder.path, TOOL, state=str(record["status"]), parts=folder.subfolders)
    run.settings = flat_settings(_plain(json_mapping(folder.path / "config.json")))
    run.settings.setdefault("experiment", record["experiment"].get("name"))
    for name, rows_of in (("info.json", _info_rows), ("metrics.json", metric_rows)):
        if name not in folder.names:
            continue
        try:
            run.curves |= curves_of_rows(rows_of(json_mapping(folder.path / name)), "step")
        except InputError:
            run.remarks.append(f"{name} is cut short or damaged, and is not read")
    result = _plain(record.get("result"))
    run.finals = numbers_of(flat_settings(result if isinstance(result, dict) else {"result": result}))
    return [run]


def is_metrics(document: Mapping[str, Any]) -> bool:
    """Whether a document is a `metrics.json`."""
    logs = document.values()
    return bool(logs) and all(isinstance(log, dict) and {"steps", "values"} <= log.keys() for log in logs)


def metric_rows(document: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """A row for each value that `log_scalar` was given."""
    for name, log in document.items() if is_metrics(document) else ():
        for step, value in zip(log["steps"], log["values"], strict=False):
            yield {"step": step, name: _plain(value)}


def _info_rows(document: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """The curves that PyMARL and its forks keep in `info.json`: values under `name`, and steps under `name_T`."""
    for name, values in document.items():
        steps = document.get(f"{name}_T")
        if isinstance(values, list) and isinstance(steps, list):
            yield from (
                {"step": step, name: _plain(value)} for step, value in zip(steps, values, strict=False)
            )


def _plain(value: Any) -> Any:
    """A value without the wrapping in which jsonpickle writes a NumPy number or a tuple."""
    if not isinstance(value, dict):
        return value
    if "py/tuple" in value:
        return value["py/tuple"]
    if "py/object" in value and "value" in value:
        return value["value"]
    return {key: _plain(item) for key, item in value.items()}
