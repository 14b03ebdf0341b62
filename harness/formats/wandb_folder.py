"""Read the settings and the summary that W&B leaves in `wandb/run-*/files`."""

from typing import Any

from harness.errors import InputError
from harness.formats.documents import flat_settings, json_mapping, yaml_document
from harness.formats.logged_run import Folder, LoggedRun, numbers_of

TOOL = "W&B"
SUMMARY = "wandb-summary.json"


def read_runs(folder: Folder) -> list[LoggedRun]:
    """The run whose files are in a folder, or none. Its history is in W&B's own binary file, and is not read."""
    has_binary_log = any(path.suffix == ".wandb" for path in folder.files)
    if has_binary_log and not any((folder.path / "files").glob("*.json")):
        raise InputError(
            f"{folder.path}: W&B keeps this run only in its binary log. Export the run from W&B."
        )
    if not folder.first_of(SUMMARY, "wandb-metadata.json"):
        return []
    run = LoggedRun(folder.path, TOOL, parts=folder.subfolders)
    if path := folder.first_of("config.yaml"):
        config = yaml_document(path) or {}
        values = {key: entry.get("value") for key, entry in config.items() if isinstance(entry, dict)}
        run.settings = own_values(values)
    if path := folder.first_of(SUMMARY):
        run.finals = numbers_of(own_values(json_mapping(path)))
    return [run]


def own_values(logged: dict[Any, Any]) -> dict[str, Any]:
    """A run's `config` or `summary` by dotted name, without media and what W&B adds for itself."""
    return flat_settings(
        {
            key: value
            for key, value in logged.items()
            if not str(key).startswith("_") and not (isinstance(value, dict) and "_type" in value)
        }
    )
