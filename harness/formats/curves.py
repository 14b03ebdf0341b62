"""`LoggedCurve`: one metric of one finished run, by step, as arrays."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray


class LoggedCurve(NamedTuple):
    """Every point of a metric, in order of steps. Unlike a `Series`, a curve is never thinned."""

    steps: NDArray[np.float64]
    values: NDArray[np.floating[Any]]
    """In the precision in which they were logged. NaN is a value that the run logged, and not a gap."""
    has_restarted: bool = False
    """Whether the log went back to its first step, so that all earlier points were replaced."""

    @property
    def last(self) -> float:
        """The last value, with the digits that the run printed."""
        return float(str(self.values[-1]))

    def at(self, step: float) -> float:
        """The latest value at or before a step, or NaN if there is none."""
        place = np.searchsorted(self.steps, step, side="right")
        return float(str(self.values[place - 1])) if place else np.nan

    def doubles(self) -> "LoggedCurve":
        """The curve in double precision, with the digits that the run printed: 0.9 stays 0.9, and not 0.89999998."""
        if self.values.dtype == np.float64:
            return self
        return self._replace(values=self.values.astype(str).astype(np.float64))

    def first_step_at(self, target: float, sign: int) -> float | None:
        """The first step at which the value is as good as a target, or None. `sign` is 1 if higher is better."""
        reached = np.flatnonzero(np.isfinite(self.values) & (sign * self.values >= sign * target))
        return float(self.steps[reached[0]]) if len(reached) else None


def joined_curve(earlier: LoggedCurve, later: LoggedCurve) -> LoggedCurve:
    """The curve of a run that was resumed. The later points replace the earlier ones from their first step on."""
    kept = earlier.steps < later.steps[0]
    return LoggedCurve(
        np.concatenate([earlier.steps[kept], later.steps]),
        np.concatenate([earlier.values[kept], later.values]),
        earlier.has_restarted
        or later.has_restarted
        or (not kept[0] and earlier.steps[-1] > earlier.steps[0]),
    )


def logged_curve(steps: ArrayLike, values: ArrayLike) -> LoggedCurve:
    """Make a curve of points in the order in which they were logged.

    Where the steps go back, the run was resumed from a checkpoint, and the new points replace those from there on.

    Args:
        steps: Each point's step.
        values: Each point's value.

    Example:
        >>> curve = logged_curve([1, 2, 3, 2, 3], [0.1, 0.2, 0.3, 0.25, 0.35])
        >>> curve.steps.tolist(), curve.values.tolist()
        ([1.0, 2.0, 3.0], [0.1, 0.25, 0.35])
    """
    at, logged = np.asarray(steps, np.float64), np.asarray(values)
    if logged.dtype.kind != "f":
        logged = logged.astype(np.float64)
    resumes = np.diff(at, prepend=-np.inf) < 0
    if not resumes[1:].any():
        return LoggedCurve(at, logged)
    resumed_steps = np.append(np.where(resumes, at, np.inf)[1:], np.inf)
    kept = at < np.minimum.accumulate(resumed_steps[::-1])[::-1]
    return LoggedCurve(at[kept], logged[kept], has_restarted=not kept[0] and at.max() > at[0])
