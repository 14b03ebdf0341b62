"""Read runs that no known tool wrote: folders of result files, or a file for each run."""

import re
from collections.abc import Sequence
from pathlib import Path

from harness.errors import InputError
from harness.formats import marks
from harness.formats.console import Console, Lines
from harness.formats.curves import logged_curve
from harness.formats.logged_run import Folder, LoggedRun
from harness.formats.names import is_quality, split_of
from harness.formats.result_files import ending_of, read_results
from harness.formats.series import Series

TOOL = "result files"
SETTINGS_FILE = re.compile(
    r"(config|cfg|args|opts?|options|flags|params|hparams|hyperparameters|settings|variant)\.(json|ya?ml)"
)
LARGEST_FILE = 50_000_000
NO_RESULTS = frozenset({marks.ASIDE, marks.WARNING, marks.SETTINGS, marks.EARLY, marks.BATCH, marks.SECOND})
DOWNLOAD = re.compile(r"run[-_](?P<run>.+)-tag-(?P<tag>.+)")
"""How TensorBoard's page names a downloaded curve."""


def read_runs(folder: Folder) -> list[LoggedRun]:
    """Read a folder's result files: as one run each if several give the same metrics, and otherwise as a single run."""
    if {"table.csv", "table.md", "table.tex"} <= folder.names:
        return []  # It is one of our own reports.
    runs = [run for run in map(_read_file, _result_files(folder)) if not run.is_empty or run.remarks]
    if runs and all(DOWNLOAD.fullmatch(run.path.stem) for run in runs):
        return _downloads(runs)
    names = [frozenset(run.results) for run in runs if not run.is_empty]
    if len(set(names)) < len(names):
        return runs
    return [_merged(folder.path, runs)] if runs else []


def read_job(folder: Folder, tool: str) -> LoggedRun:
    """Read a folder that is known to hold one run of `tool`, such as a Hydra job.

    The numbers come from the folder's result files or, if those give none, from the `.log` files.
    """
    runs = list(map(_read_file, _result_files(folder)))
    if all(run.is_empty for run in runs):
        runs += [_read_log(path) for path in folder.files if path.suffix == ".log"]
    run = _merged(folder.path, runs)
    run.tool = tool
    return run


def _result_files(folder: Folder) -> list[Path]:
    files = (path for path in folder.files if ending_of(path.name) and not SETTINGS_FILE.fullmatch(path.name))
    return [path for path in files if path.stat().st_size <= LARGEST_FILE]


def _read_file(path: Path) -> LoggedRun:
    try:
        found = read_results(path, path.name)
    except InputError:
        return LoggedRun(path, TOOL, remarks=[f"{path.name} cannot be read"])
    if not any(is_quality(series.name) or series.name == "Value" for series in found):
        return LoggedRun(path, TOOL)
    if not all(map(_is_one_run, found)):
        return LoggedRun(
            path, TOOL, remarks=[f"{path.name} is not read, since its rows may be runs or examples"]
        )
    return _run_of(path, found)


def _is_one_run(series: Series) -> bool:
    """Whether a series is one value, or a curve whose steps never come twice."""
    steps = {point.clock for point in series.points}
    return not series.doubt and len(steps) == len(series.points)


def _read_log(path: Path) -> LoggedRun:
    console = Console(path.name)
    for number, line in Lines().feed(path.read_bytes() + b"\n"):
        console.read(number, line)
    found = (series for series in console.series if NO_RESULTS.isdisjoint(series.marks) and not series.doubt)
    return _run_of(
        path, [series for series in found if is_quality(series.name) or marks.PLAIN in series.marks]
    )


def _run_of(path: Path, found: Sequence[Series]) -> LoggedRun:
    run = LoggedRun(path, TOOL)
    points = [point for series in found for point in series.points]
    steps_rise = all(len({point.step for point in series.points}) == len(series.points) for series in found)
    has_steps = steps_rise and any(point.step is not None for point in points)
    if not has_steps and any(point.epoch is not None for point in points):
        run.clock = "epoch"
    for series in found:
        name = "_".join((series.name, *series.variant))
        if series.split and not split_of(name):
            name = f"{series.split}_{name}"
        while name in run.curves or name in run.finals:
            name += "'"  # Two kinds of lines give this name.
        timed = [(point.step if has_steps else point.epoch, point.value) for point in series.points]
        curve = [(step, value) for step, value in timed if step is not None]
        if curve:
            run.curves[name] = logged_curve(*zip(*curve, strict=True))
        if timed[-1][0] is None:
            run.finals[name] = series.last
    return run


def _merged(path: Path, files: Sequence[LoggedRun]) -> LoggedRun:
    """Merge the runs that were read from several `files` into one run at `path`.

    A metric that two files give gets its file's stem as a prefix, as in `eval/acc` for `eval.json`.
    """
    run = LoggedRun(path, TOOL)
    names = [name for file in files for name in file.results]
    for file in files:
        own = {name: f"{file.path.stem}/{name}" if names.count(name) > 1 else name for name in file.results}
        run.curves |= {own[name]: curve for name, curve in file.curves.items()}
        run.finals |= {own[name]: value for name, value in file.finals.items()}
        run.remarks += file.remarks
        if file.curves:
            run.clock = file.clock
    return run


def _downloads(files: Sequence[LoggedRun]) -> list[LoggedRun]:
    """Join the curves that were downloaded from TensorBoard's page, a file for each run and tag."""
    runs: dict[str, LoggedRun] = {}
    for file in files:
        name, tag = DOWNLOAD.findall(file.path.stem)[0]
        run = runs.setdefault(name, LoggedRun(file.path.with_name(name), TOOL))
        run.remarks += file.remarks
        if "Value" in file.curves:
            run.curves[tag] = file.curves["Value"]
    return list(runs.values())
