"""From one YAML file to an ablation table.

The public API is what `__all__` lists here and in `analysis`, with the commands and the study keys (docs/api.md).
"""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from harness.errors import HarnessError, InputError, ResourceError

if TYPE_CHECKING:
    from analysis.frames import StudyFrames

__all__ = ["HarnessError", "InputError", "Reporter", "ResourceError", "run_study"]


class Reporter(Protocol):
    """The type of `report`, the optional third argument of your own training function.

    Call `report` after each epoch to draw the trial's curve, and to let a search prune the trial.

    Example:
        A function for a study with `trainer: fit:train`:

        >>> def train(config: dict, seed: int, report: Reporter) -> dict:
        ...     x = 1.0
        ...     for _ in range(config["steps"]):
        ...         x -= config["lr"] * 2 * x
        ...         report(loss=x * x)
        ...     return {"loss": x * x}
    """

    device: str
    """The device to train on: `cuda` or `cpu`."""
    profile: str
    """The name of the study's profile, such as `smoke`, by which the function can scale its work down."""
    folder: Path
    """A folder for the function's own checkpoints. It outlives an interruption, and is kept within the disk budget."""

    @property
    def fold(self) -> int | None:
        """In a study with `folds`, the fold to hold out and score, counted from 0. Otherwise None."""

    @property
    def folds(self) -> int | None:
        """The study's `folds`."""

    def __call__(self, epoch: float | None = None, **metrics: Any) -> None:
        """Record the metrics of one epoch.

        Args:
            epoch: The epoch's number, counted from 1. By default the calls are counted, so a function that resumes
                from a checkpoint must give the number.
            **metrics: The numbers by name, such as `val_acc=0.9`. Names such as `train_loss` and `test_acc` belong
                to those splits, and all other names to dev.

        Returns:
            Nothing. If the trial has been pruned or the study stopped, the call does not return, and the function
            ends there.
        """


def run_study(
    study: str | Path | Mapping[str, Any],
    *,
    name: str = "study",
    profile: str | None = None,
    data: str | Path | None = None,
    store: str | Path = "mlruns",
    out: str | Path = "reports",
    seeds: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    workers: int | None = None,
    ray: str | None = None,
    retrain: bool = False,
    quiet: bool = False,
    accept_changes: bool = False,
    budget: str | float | None = None,
    slurm: str | None = None,
) -> "StudyFrames":
    """Run or resume a study, as `python -m harness.study` does, and return the results as DataFrames.

    Trials whose results are in the store are not trained again.

    Args:
        study: The path of a study file, the name of a packaged study such as `ablations/encoding.yaml`, or a
            mapping with a study file's content.
        name: The name under which a study that is given as a mapping is stored and reported. A file has its own.
        profile: The scale to run at: `full`, `quick`, `demo`, `smoke`, `auto` or a profile file. By default the
            study chooses.
        data: The folder of the catalog's data. By default `$HARNESS_DATA`, then `./data`, then the Hugging Face Hub.
        store: The folder that holds results and checkpoints. It is created if need be.
        out: The folder for reports. The study's report goes in a subfolder with the study's name.
        seeds: How many seeds each arm gets, instead of the study's `seeds`.
        overrides: Changes to the recipe or the study by dotted key, as `--set` makes them.
        workers: How many trials run at once. By default one for each GPU, or else for each core.
        ray: The address of a Ray cluster to train on. By default trials run on this machine.
        retrain: Discard the study's stored results, and train them again.
        quiet: Print no progress and no table.
        accept_changes: Keep your code's results after an edit that you know cannot change them.
        budget: End with a table after this long, as seconds or as a text such as `30m`. The next call goes on.
        slurm: The options of `sbatch` with which each trial becomes a Slurm job. Give this or `ray`, not both.

    Returns:
        The study's table, results and curves. A failed trial does not raise: `trials` says how each trial ended.

    Raises:
        InputError: The study, the data or an argument is wrong, or the study must be told which number is the score.
        ResourceError: The disk is full, another process is running the study, or a server cannot be reached.
        KeyboardInterrupt: The study was interrupted. The work so far is saved, and the same call goes on from there.

    Example:
        ::

            study = harness.run_study("ablations/encoding.yaml", profile="smoke", seeds=2)
            print(study.table[["arm", "score", "verdict"]])
    """
    began = time.monotonic()
    from harness.driver.run import run_one
    from harness.options import Budget, Options

    options = Options(
        profile=profile,
        data=None if data is None else Path(data),
        store=Path(store),
        out=Path(out),
        workers=workers,
        ray=ray,
        slurm=slurm,
        retrain=retrain,
        budget=Budget.starting(budget, began),
        accept_changes=accept_changes,
    )
    changes = dict(overrides or {})
    if seeds is not None:
        changes["seeds"] = seeds
    return run_one(study, name, changes, options, quiet)
