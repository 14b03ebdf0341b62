"""Read the runs in a folder that a tool wrote, or in one of its logs."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from analysis.sources.evaluation_logs import EvaluationLogs, is_evaluation_log
from analysis.sources.logged_runs import table_of_runs
from analysis.sources.request import Request, TwoReadings
from analysis.sources.run_names import distinct
from analysis.sources.run_table import RunTable
from harness.errors import InputError
from harness.formats import huggingface, plain_runs, tensorboard_events, ultralytics, wandb_folder
from harness.formats.logged_run import LoggedRun
from harness.formats.run_folders import FoundRuns, find_runs
from harness.wording import count, first_few

TOOLS = (
    "MLflow, TensorBoard, Lightning, Hydra, Ray Tune, Ultralytics, Sacred, Hugging Face, lm-eval or Inspect"
)


def read_folder(root: Path, request: Request) -> RunTable:
    """Read all runs in and below the folder `root`. Each run is named by its path relative to `root`."""
    found = find_runs(root)
    logs = EvaluationLogs.of(found.other_files, found.problems)
    if not found.runs and not logs.runs:
        problems = found.problems
        found = find_runs(root, [plain_runs.read_runs])
        found.problems = list(dict.fromkeys([*problems, *found.problems]))
        if all(run.is_empty for run in found.runs):
            remarks = first_few(remark for run in found.runs for remark in run.remarks)
            causes = [
                *found.problems[:3],
                *filter(None, [remarks and f"{remarks}. Name such a file itself."]),
            ]
            raise InputError(" ".join([f"{root}: this folder holds no runs of {TOOLS}.", *causes]))
    return _table(root, found, logs, request)


def read_one_log(path: Path, request: Request) -> RunTable | None:
    """Read a file that is one tool's log. Returns None for any other file."""
    found, logs = FoundRuns(), EvaluationLogs([])
    if path.name.endswith(huggingface.STATE):
        folder = path.parent
        if huggingface.CHECKPOINT.fullmatch(folder.name):
            folder = folder.parent
        found.runs = [huggingface.read_run(folder, [path])]
    elif tensorboard_events.is_event_file(path):
        found.runs = tensorboard_events.read_files(path.parent, [path])
    elif is_evaluation_log(path):
        logs = EvaluationLogs.of([path], found.problems)
        if not logs.runs:
            raise InputError(" ".join(found.problems) or f"{path}: it holds no results.")
    else:
        return None
    table = _table(path, found, logs, request)
    if len(found.runs) == 1:
        table.run_name = None  # The folder that holds a lone log need not be the run's.
    return table


def _table(source: Path, found: FoundRuns, logs: EvaluationLogs, request: Request) -> RunTable:
    runs = _one_run_a_folder(found.runs, source, request)
    if not request.result and request.reach is None:
        for run in runs:
            run.remarks += filter(None, [run.about_result])
    names = [_name(run, source) for run in runs]
    evaluations = logs.chosen(request)
    names += logs.names(evaluations)
    named = dict(zip(distinct(names), [*runs, *(logs.run_of(item) for item in evaluations)], strict=True))
    table = table_of_runs(named, str(source), "folder" if runs else "name", source.resolve().name)
    table.notes += found.problems
    tools = list(dict.fromkeys(run.tool for run in named.values()))
    table.row_is = f"A row is a run, read from {' and '.join(tools)}."
    if tools == [ultralytics.TOOL]:
        fitness = [column for column in table.rows if ultralytics.FITNESS.search(column)]
        table.likely_score, table.likely_flags = next(reversed(fitness), None), {"result": "best"}
    if evaluations:
        logs.add_to(table, dict(zip(list(named)[len(runs) :], evaluations, strict=True)), request)
    return table


def _name(run: LoggedRun, source: Path) -> str:
    path = run.path
    if run.tool == wandb_folder.TOOL and path.name == "files":
        path = path.parent
    if source not in path.parents:
        return path.resolve().name
    name = path.relative_to(source).as_posix()
    if run.path.is_file():
        return name.removesuffix(huggingface.STATE).removesuffix(path.suffix).rstrip("/_-.") or name
    return name


def _one_run_a_folder(runs: Sequence[LoggedRun], source: Path, request: Request) -> list[LoggedRun]:
    """Decide which runs count where one folder holds several logs that each start from the first step.

    If all earlier logs end before the last log does, they were aborted attempts, and only the last log counts.
    Otherwise they may be runs of their own, and the user must choose with `--repeated`.
    """
    by_folder = defaultdict(list)
    for run in runs:
        by_folder[run.path].append(run)
    several = [own for own in by_folder.values() if len(own) > 1]
    if not several or request.repeated == "runs":
        return list(runs)
    unclear = [own for own in several if any(run.last_step >= own[-1].last_step for run in own[:-1])]
    if unclear and not request.repeated:
        raise TwoReadings(
            f"{source}: in {first_few(_name(own[0], source) for own in unclear)}, a later event file starts again "
            "from the first step.",
            {
                "--repeated runs": f"Each start is a run, which makes {count(len(runs), 'run')}.",
                "--repeated last": f"Only the last start counts, which leaves {count(len(by_folder), 'run')}.",
            },
        )
    for own in several:
        own[-1].remarks.append("Started more than once, and only the last start is read")
    return [own[-1] for own in by_folder.values()]
