"""Read the `version_N` folders of Lightning's CSV and TensorBoard loggers."""

import re
from collections.abc import Iterable

from harness.formats import tensorboard_events
from harness.formats.curves import joined_curve
from harness.formats.documents import read_settings
from harness.formats.logged_run import Folder, LoggedRun, csv_rows, curves_of_rows

TOOL = "Lightning"
VERSION = re.compile(r"version_\d+")
PLACEHOLDER = "hp_metric"
"""The TensorBoard logger writes -1 under this name, so that the HParams page lists the run."""


def read_runs(folder: Folder) -> list[LoggedRun]:
    """The run in a logger's folder, or none if the folder is not one."""
    has_log = "metrics.csv" in folder.names or any(map(tensorboard_events.is_event_file, folder.files))
    signs = (has_log, "hparams.yaml" in folder.names, bool(VERSION.fullmatch(folder.path.name)))
    if sum(signs) < 2:
        return []
    runs = tensorboard_events.read_runs(folder) or [LoggedRun(folder.path, TOOL)]
    if path := folder.first_of("metrics.csv"):
        runs[-1].curves |= curves_of_rows(csv_rows(path), "step")
        runs[-1].logger = "CSV"
    for run in runs:
        run.tool, run.parts = TOOL, folder.subfolders
        if PLACEHOLDER in run.curves and (run.curves[PLACEHOLDER].values == -1).all():
            del run.curves[PLACEHOLDER]
        if path := folder.first_of("hparams.yaml"):
            run.settings = read_settings(path) or run.settings
    return runs


def join_resumed(runs: Iterable[LoggedRun]) -> list[LoggedRun]:
    """Join each resumed run to the earlier run that it continues, since `fit(ckpt_path=...)` logs to a new version.

    Lightning does not record which version was resumed. Where several fit, none is joined.
    """
    joined: list[LoggedRun] = []
    resumed_from: list[tuple[LoggedRun, list[LoggedRun]]] = []
    for run in runs:
        candidates = [other for other in joined if _resumes(run, other)]
        if len(candidates) != 1:
            joined.append(run)
            if candidates:
                resumed_from.append((run, candidates))
            continue
        (earlier,) = candidates
        for name, curve in run.curves.items():
            earlier.curves[name] = (
                joined_curve(earlier.curves[name], curve) if name in earlier.curves else curve
            )
        earlier.remarks += [*run.remarks, "Joined with the later version that resumes it"]
    for run, candidates in resumed_from:
        run.remarks.append("Resumed from one of several earlier versions, so the curve starts late")
        heirs = sum(candidates == others for _, others in resumed_from)
        for candidate in candidates:
            if heirs >= len(candidates):
                candidate.state = "resumed"
            else:
                candidate.remarks.append("Counted as a run, though a later version may have resumed it")
    return joined


def _origin(run: LoggedRun) -> tuple[object, ...]:
    return run.tool, run.logger, run.path.parent, run.settings


def _resumes(run: LoggedRun, earlier: LoggedRun) -> bool:
    """Whether `run` looks like a resumption of `earlier`.

    A resumption has the same settings, starts in the second half of the earlier epochs or right after, and
    gets further.
    """
    if run.tool != TOOL or "epoch" not in run.curves or "epoch" not in earlier.curves:
        return False
    if _origin(earlier) != _origin(run):
        return False
    start, before = run.curves["epoch"].values[0], earlier.curves["epoch"].values
    is_next = max(before[0], before[-1] / 2) < start <= before[-1] + 1
    return bool(is_next and run.last_step > earlier.last_step)
