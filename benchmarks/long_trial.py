"""Run one long trial on real data, and set its worker's memory and its time against the planner's estimates."""

import argparse
import tempfile
import time
from contextlib import closing
from pathlib import Path

import psutil

from harness.driver.estimates import Stopwatch
from harness.driver.executors.base import Demand
from harness.driver.executors.local import LocalExecutor
from harness.driver.plan import plan_studies
from harness.driver.progress import plain_console
from harness.options import Options
from harness.spec.overrides import parse_assignments
from harness.spec.study import build_study
from harness.store.checkpoints import GB
from harness.trainers.job import Job

SETTLED = 200
"""Steps after which memory should have stopped growing."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("encoder")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--tasks", nargs="+", default=["sst", "qqp", "sts"])
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="change the recipe")
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    recipe = {
        "encoder": arguments.encoder,
        "batch_size": arguments.batch_size,
        "train_sample": 0,
        "tasks": {task: {"dataset": task, "limit": {"dev": 200, "test": 8}} for task in arguments.tasks},
        "stages": {"long": {"steps": arguments.steps // 4, "epochs": 4}},
    }
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder)
        options = Options(
            profile="full", data=arguments.data, store=store, workers=1, threads=arguments.threads
        )
        study = build_study(
            {"recipe": recipe, "seeds": 1}, "memory", "memory.yaml", store, parse_assignments(arguments.set)
        )
        with closing(LocalExecutor(options)) as executor:
            (trial,) = plan_studies([study], executor, options, plain_console(quiet=True))[0].samples
            estimate = Stopwatch(executor, options, 1).whole(trial)
        with closing(LocalExecutor(options)) as executor:
            executor.size(Demand.of(1, [trial]))
            job = Job(id="memory", trained_by="", store=store, trial=trial, threads=arguments.threads)
            job.lease.parent.mkdir()
            job.lease.touch()
            began = time.monotonic()
            executor.submit(job)
            (worker,) = psutil.Process().children()
            early = late = peak = 0
            position = (0, 0)
            while not (ended := executor.wait(0.05)):
                peak = max(peak, worker.memory_info().rss)
                epochs, steps = position = job.progress() or position
                if epochs * (arguments.steps // 4) + steps <= SETTLED:
                    early = peak
                if epochs < 4:
                    late = peak
            left, taken = worker.memory_info().rss, time.monotonic() - began
    if (outcome := ended[0][1]).state != "complete":
        raise SystemExit(outcome.details or outcome.reason)
    print(
        f"{early / GB:.3f} GB by step {SETTLED}, {late / GB:.3f} GB by the last epoch's end "
        f"({late / early - 1:+.1%}), {peak / GB:.3f} GB with the writing of its results, and "
        f"{left / GB:.2f} GB after the trial. The planner assumes {trial.cost.memory_bytes / GB:.2f} GB."
    )
    print(f"It took {taken:,.0f} s, and --dry-run would say {estimate:,.0f} s ({estimate / taken - 1:+.0%}).")


if __name__ == "__main__":
    main()
