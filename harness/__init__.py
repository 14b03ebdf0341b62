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
    """The optional third argument of your own training function."""

    device: str
    """`cuda` or `cpu`."""
    profile: str
    """The profile's name, by which the function can scale itself down."""
    folder: Path
    """For the function's own checkpoints. It outlives an interruption, and is kept within the disk budget."""

    def __call__(self, epoch: float | None = None, **metrics: Any) -> None:
        """Record the metrics of one epoch. A function that resumes gives `epoch`, counted from 1.

        If the trial is pruned or the study stopped, the call does not return.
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
) -> "StudyFrames":
    """Run or resume a study, as `python -m harness.study` does, and return its results as DataFrames.

    `study` is a path, or a study file's content, which is then stored under `name`. `overrides` is `--set`.
    A failed trial does not raise: `trials` says how each one ended.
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
        retrain=retrain,
        budget=Budget.starting(budget, began),
        accept_changes=accept_changes,
    )
    changes = {**(overrides or {}), **({} if seeds is None else {"seeds": seeds})}
    return run_one(study, name, changes, options, quiet)
