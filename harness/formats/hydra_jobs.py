"""Read the settings of a Hydra job. Its numbers are in whatever the job itself wrote."""

from typing import Any

from harness.formats.documents import read_settings, yaml_document
from harness.formats.logged_run import Folder

TOOL = "Hydra"
RECORD = ".hydra"


def is_job(folder: Folder) -> bool:
    return RECORD in folder.names


def job_settings(folder: Folder) -> dict[str, Any]:
    """A job's overrides, then its choice in each group of configurations, and then the rest of its configuration."""
    record = Folder(folder.path / RECORD)
    config: dict[str, Any] = {}
    if path := record.first_of("config.yaml"):
        config = read_settings(path)
    overrides = {}
    if path := record.first_of("overrides.yaml"):
        for line in yaml_document(path) or ():
            key, _, value = str(line).partition("=")
            overrides[key.lstrip("+~")] = None if key.startswith("~") else value.strip("'\"")
    choices = {}
    if path := record.first_of("hydra.yaml"):
        for key, value in read_settings(path).items():
            group = key.removeprefix("hydra.runtime.choices.")
            if group != key and not group.startswith("hydra/"):
                choices[group] = value
    # Where both have a key, the configuration has the value as Hydra parsed it: 0.001 for `1e-3`.
    return overrides | choices | config
