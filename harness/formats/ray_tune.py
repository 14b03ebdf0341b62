"""Read a trial of Ray Tune. Its pickles, and those inside the experiment's state, are left alone."""

import json
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from harness.errors import InputError
from harness.formats.documents import flat_settings, json_mapping, read_settings
from harness.formats.logged_run import Folder, LoggedRun, csv_rows, curves_of_rows
from harness.formats.names import word_set

TOOL = "Ray Tune"
CLOCK = "training_iteration"
ADDED_BY_TUNE = word_set(
    """config done should_checkpoint trial_id experiment_id experiment_tag date timestamp pid hostname node_ip
    time_this_iter_s time_since_restore timesteps_since_restore iterations_since_restore checkpoint_dir_name
    warmup_time"""
)


def read_runs(folder: Folder) -> list[LoggedRun]:
    """The trial in a folder, or none if the folder is not a trial's."""
    if not _is_trial(folder):
        return []
    run = LoggedRun(folder.path, TOOL, clock="iteration", parts=folder.subfolders)
    rows: list[dict[str, Any]] = []
    if path := folder.first_of("result.json"):
        rows = _reports(path, run)
    elif path := folder.first_of("progress.csv"):
        rows = list(csv_rows(path))
    if path := folder.first_of("params.json"):
        run.settings = read_settings(path)
    elif rows:
        run.settings = flat_settings(rows[-1].get("config", {}))
    run.curves = curves_of_rows(map(_own_values, rows), CLOCK)
    # A trial that failed and was tried again keeps its error file, so the experiment's state comes first.
    fallback = "failed" if "error.txt" in folder.names else "finished"
    run.state = _state(folder.path) or fallback
    return [run]


def _is_trial(folder: Folder) -> bool:
    if {"params.json", "params.pkl"} <= folder.names:
        return True
    path = folder.first_of("result.json", "progress.csv")
    if path is None:
        return False
    with path.open("rb") as file:
        first_line = file.readline()
    if not first_line:
        return "params.json" in folder.names
    return CLOCK.encode() in first_line and b"time_this_iter_s" in first_line


def _reports(path: Path, run: LoggedRun) -> list[dict[str, Any]]:
    """What the trial reported, a line at a time. A line that a kill has cut short adds a remark to the run."""
    rows = []
    for line in filter(bytes.strip, path.read_bytes().splitlines()):
        try:
            rows.append(dict(json.loads(line)))
        except (ValueError, TypeError):
            run.remarks.append("A line of result.json is cut short or damaged, and is passed over")
    return rows


def _own_values(row: dict[str, Any]) -> dict[str, Any]:
    """The values that the user's code reported, with nested names joined by `/` as Tune joins them."""
    found: dict[str, Any] = {}
    for name, value in row.items():
        if name.partition("/")[0] in ADDED_BY_TUNE:
            continue
        if isinstance(value, dict):
            found |= {f"{name}/{inner}": item for inner, item in _own_values(value).items()}
        else:
            found[name] = value
    return found


def _state(trial: Path) -> str | None:
    """The trial's status in the newest state of its experiment, if there is one."""
    files = sorted(trial.resolve().parent.glob("experiment_state-*.json"))
    if not files:
        return None
    return _statuses(files[-1], files[-1].stat().st_mtime_ns).get(trial.resolve().name)


@lru_cache(maxsize=1)
def _statuses(path: Path, changed_at: int) -> dict[str, str]:
    """Each trial's status, by the name of its folder. `changed_at` keeps the cache from going stale."""
    statuses = {}
    with suppress(InputError, ValueError, KeyError):
        state = json_mapping(path)
        # Before Ray 2.7, the trials were under `checkpoints`.
        for entry in [pair[0] for pair in state.get("trial_data", ())] or state.get("checkpoints", ()):
            trial = json.loads(entry) if isinstance(entry, str) else entry
            folder = trial.get("relative_logdir") or trial.get("logdir") or ""
            statuses[folder.replace("\\", "/").rpartition("/")[2]] = trial["status"]
    return statuses
