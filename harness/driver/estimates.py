"""Estimate how long trials will take, by timing a few steps on the workers that would run the trials."""

import heapq
import math
import uuid
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

from harness.driver.executors.base import Executor, JobQueue
from harness.errors import TrialError
from harness.options import Options
from harness.trainers.job import Job, Outcome
from harness.trainers.trial import Part, Trial


class Pending(NamedTuple):
    """A trial with the parts that remain to be trained."""

    trial: Trial
    parts: list[Part]
    waits_for: str | None
    """The key of the last shared part that another trial must train first. None if the trial can start at once."""


class Stopwatch:
    """Estimates the time of trials, by timing each unit of `Part.work` once.

    Args:
        executor: Where the steps are timed.
        options: The command's flags.
        workers: How many workers will run at once. All are timed together, since workers slow each other down.
    """

    def __init__(self, executor: Executor, options: Options, workers: int) -> None:
        self.executor, self.options = executor, options
        self.workers = (
            1 if isinstance(executor, JobQueue) else workers
        )  # A cluster's jobs have their own cores.
        self.rates: dict[str, float] = {}
        """The seconds that one unit takes, for each unit of work that has been timed."""

    def seconds(self, trial: Trial, parts: Iterable[Part]) -> list[float]:
        """The estimated seconds for each of a trial's `parts`. Raises `TrialError` if the trial cannot run."""
        parts = list(parts)
        untimed = {unit for part in parts for unit in part.work} - self.rates.keys()
        if untimed:
            outcomes = self._rehearse(trial, tuple(untimed))
            for outcome in outcomes:
                if outcome.state != "complete":
                    raise TrialError(outcome.reason)
            self.rates |= {unit: fmean(outcome.rates[unit] for outcome in outcomes) for unit in untimed}
        return [sum(self.rates[unit] * amount for unit, amount in part.work.items()) for part in parts]

    def trial_seconds(self, trial: Trial) -> float:
        """The seconds that a trial will take from start to end."""
        return sum(self.seconds(trial, trial.cost.parts))

    def _rehearse(self, trial: Trial, units: tuple[str, ...]) -> list[Outcome]:
        """Time some units of a trial's work on every worker at once, and return each worker's outcome."""
        for _ in range(self.workers):
            self.executor.submit(
                Job(
                    id=uuid.uuid4().hex,
                    trained_by="",
                    store=self.options.store.resolve(),
                    trial=trial,
                    threads=self.executor.threads,
                    cuda_graphs=self.options.cuda_graphs,
                    rehearse=units,
                )
            )
        outcomes: list[Outcome] = []
        while len(outcomes) < self.workers:
            outcomes += [outcome for _, outcome in self.executor.wait(1)]
        return outcomes


def time_to_finish(queue: Sequence[Pending], part_seconds: dict[str, float], workers: int) -> float:
    """The seconds until the last trial ends, if each free worker takes the first trial that waits for no other.

    Args:
        queue: The trials, in the scheduler's order.
        part_seconds: The seconds that each part takes, by the part's key.
        workers: How many trials run at once.
    """
    free_at = [0.0] * workers
    part_ends_at: dict[str, float] = {}
    waiting = list(queue)

    def ready_at(pending: Pending) -> float:
        if pending.waits_for is None:
            return 0.0
        return part_ends_at.get(pending.waits_for, math.inf)

    while waiting:
        worker_free_at = heapq.heappop(free_at)
        starts = [max(worker_free_at, ready_at(pending)) for pending in waiting]
        now = min(starts)
        chosen = waiting.pop(starts.index(now))
        for part in chosen.parts:
            now += part_seconds[part.key]
            part_ends_at[part.key] = now
        heapq.heappush(free_at, now)
    return max(free_at)
