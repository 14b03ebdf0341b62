"""Estimate how long trials will take, from a few of their steps timed on the workers that would run them."""

import heapq
import math
import uuid
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

from harness.driver.executors.base import Executor
from harness.errors import TrialError
from harness.options import Options
from harness.trainers.job import Job, Outcome
from harness.trainers.trial import Part, Trial


class Pending(NamedTuple):
    """What is left of a trial."""

    trial: Trial
    parts: list[Part]
    after: str | None
    """The key of the last part that another trial will train for it."""


class Stopwatch:
    """Times each unit of work once, on all the workers together, since they slow each other down."""

    def __init__(self, executor: Executor, options: Options, workers: int) -> None:
        self.executor, self.options, self.workers = executor, options, workers
        self.rates: dict[str, float] = {}

    def seconds(self, trial: Trial, parts: Iterable[Part]) -> list[float]:
        """For each of these parts of a trial. Raises `TrialError` if the trial cannot run."""
        parts = list(parts)
        if unknown := {unit for part in parts for unit in part.work} - self.rates.keys():
            outcomes = self._rehearse(trial, tuple(unknown))
            if failed := next((outcome for outcome in outcomes if outcome.state != "complete"), None):
                raise TrialError(failed.reason)
            self.rates |= {unit: fmean(outcome.rates[unit] for outcome in outcomes) for unit in unknown}
        return [sum(self.rates[unit] * amount for unit, amount in part.work.items()) for part in parts]

    def whole(self, trial: Trial) -> float:
        return sum(self.seconds(trial, trial.cost.parts))

    def _rehearse(self, trial: Trial, units: tuple[str, ...]) -> list[Outcome]:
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


def time_to_finish(queue: Sequence[Pending], seconds: dict[str, float], workers: int) -> float:
    """Play the scheduler: each free worker takes the first trial that waits for no other. `seconds` is by part."""
    free, waiting = [0.0] * workers, list(queue)
    reached: dict[str | None, float] = {None: 0.0}
    while waiting:
        now = heapq.heappop(free)
        starts = [max(now, reached.get(item.after, math.inf)) for item in waiting]
        now = min(starts)
        for part in waiting.pop(starts.index(now)).parts:
            reached[part.key] = now = now + seconds[part.key]
        heapq.heappush(free, now)
    return max(free)
