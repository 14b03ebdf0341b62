"""Read the `trainer_state.json` of Hugging Face's `Trainer`, and the results that are saved beside it."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from harness.errors import InputError
from harness.formats.documents import json_mapping
from harness.formats.logged_run import Folder, LoggedRun, curves_of_rows, numbers_of

TOOL = "Hugging Face"
CHECKPOINT = re.compile(r"checkpoint-(\d+)")
"""The name of a checkpoint's folder."""
STATE = "trainer_state.json"
SETTINGS = ("train_batch_size", "num_train_epochs", "max_steps")
RESULTS = ("all_results.json", "eval_results.json", "test_results.json", "predict_results.json")


def is_trainer_state(document: Mapping[str, Any]) -> bool:
    return isinstance(document.get("log_history"), list)


def log_history(state: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The entries that the trainer logged, the oldest first."""
    return [entry for entry in state.get("log_history", ()) if isinstance(entry, dict)]


def has_stopped(state: Mapping[str, Any]) -> bool:
    """Whether training had ended when this state was saved."""
    flags = state.get("stateful_callbacks", {}).get("TrainerControl", {}).get("args", {})
    return bool(flags.get("should_training_stop")) or state.get("global_step", 0) >= state.get("max_steps", 0)


def read_runs(folder: Folder) -> list[LoggedRun]:
    """Read the run whose `output_dir` is this folder. The list is empty if the folder is no `output_dir`.

    If the folder holds several state files, such as `a_trainer_state.json` and `b_trainer_state.json`, each is a run.
    """
    own = [path for path in folder.files if path.name.endswith(STATE)]
    if len(own) > 1:
        return [read_run(path, [path]) for path in own]
    checkpoints = [path for path in folder.subfolders if CHECKPOINT.fullmatch(path.name)]
    states = [*own, *(path / STATE for path in checkpoints if (path / STATE).is_file())]
    has_results = {"all_results.json", "train_results.json"} <= folder.names
    if not states and not has_results:
        return []
    run = read_run(folder.path, states)
    run.parts = [*checkpoints, folder.path / "runs", folder.path / "logs"]
    # A copy of the kept model, with a state of its own.
    run.parts += [
        path for path in folder.subfolders if re.search(r"(?<![a-z])(best|final|last)(?![a-z])", path.name)
    ]
    return [run]


def read_run(path: Path, state_files: Sequence[Path]) -> LoggedRun:
    """Read one run.

    The results are those of the model that the run kept: what was measured after training, or else the best
    checkpoint's, or else the last.

    Args:
        path: The run's `output_dir`, or its only state file.
        state_files: The states of the run and of its checkpoints. The one that got furthest is read.
    """
    run = LoggedRun(path, TOOL)
    states, damaged = [], []
    for file in state_files:
        try:
            states.append(json_mapping(file))
        except InputError as error:
            damaged.append(error)
            run.remarks.append(f"A {STATE} is cut short or damaged, and is passed over")
    if damaged and not states:
        raise damaged[0]
    state = max(states, key=lambda state: state.get("global_step", 0), default={})
    during, after = _during_and_after(log_history(state))
    results = [path / name for name in RESULTS if (path / name).is_file()]
    run.settings = {key: state.get(key) for key in SETTINGS} | (state.get("trial_params") or {})
    run.curves = curves_of_rows(during, "step")
    for entry in (*after, *map(json_mapping, results)):
        run.finals |= numbers_of(entry)
    run.finals.pop("step", None)
    _keep_best(run, state)

    # `Trainer` saves the state and the results beside its checkpoints only when training has ended.
    is_saved = any(not CHECKPOINT.fullmatch(file.parent.name) for file in state_files)
    if results or is_saved or any(path.glob("*.safetensors")) or has_stopped(state):
        return run
    if len(state_files) == 1 and run.kept_step == state.get("global_step"):
        run.remarks.append(
            "Only the best checkpoint is left, as after save_total_limit=1, so the log ends there"
        )
    else:
        run.state = "running"
    return run


def _during_and_after(history: list[dict[str, Any]]) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """Split a trainer's log into the entries of training, and the entries from the final summary on.

    A summary after which training went on to later steps is not final. With no final summary the second list is empty.
    """
    for place, entry in enumerate(history):
        if "train_runtime" in entry and entry.get("step") == history[-1].get("step"):
            return history[:place], history[place:]
    return history, []


def _keep_best(run: LoggedRun, state: Mapping[str, Any]) -> None:
    """Take the evaluation of the best checkpoint, for each metric that was not measured again after training."""
    checkpoint = CHECKPOINT.search(
        str(state.get("best_model_checkpoint")).replace("\\", "/").rpartition("/")[2]
    )
    if not checkpoint:
        return
    step = float(checkpoint[1])
    evaluated = {name: curve for name, curve in run.curves.items() if name.startswith("eval_")}
    best = {name: curve.at(step) for name, curve in evaluated.items() if step in curve.steps}
    if not best:
        return
    if all(run.finals.get(name, value) == value for name, value in best.items() if name.endswith("loss")):
        run.kept_step = step
    if best.keys() - run.finals.keys() and run.kept_step is not None:
        run.finals = best | run.finals
        run.about_result = "Scored at the best checkpoint, which Trainer keeps; --result last gives the last"
