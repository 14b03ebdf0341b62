"""Run one long trial on real data, and compare the worker's memory and time with the planner's estimates."""

import argparse
import tempfile
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import psutil

from harness.driver.estimates import Stopwatch
from harness.driver.executors.base import Demand
from harness.driver.executors.local import LocalExecutor
from harness.driver.plan import plan_studies
from harness.driver.progress import plain_console
from harness.options import Options
from harness.spec.overrides import parse_assignments
from harness.spec.study import Study, build_study
from harness.store.checkpoints import GB
from harness.trainers.job import Job

SETTLED_STEP = 200
"""The step after which memory should have stopped growing."""
EPOCHS = 4


@dataclass
class Usage:
    """A worker's memory in bytes at several points of one trial, and the trial's time."""

    peak_when_settled: int = 0
    peak_in_training: int = 0
    peak: int = 0
    """The peak over the whole trial, including the writing of the results."""
    after_trial: int = 0
    seconds: float = 0.0


def long_study(arguments: argparse.Namespace, folder: Path) -> Study:
    """A study of one trial, which spends nearly all the time on training steps."""
    recipe = {
        "encoder": arguments.encoder,
        "batch_size": arguments.batch_size,
        "train_sample": 0,
        "tasks": {task: {"dataset": task, "limit": {"dev": 200, "test": 8}} for task in arguments.tasks},
        "stages": {"long": {"steps": arguments.steps // EPOCHS, "epochs": EPOCHS}},
    }
    overrides = parse_assignments(arguments.set)
    return build_study({"recipe": recipe, "seeds": 1}, "memory", "memory.yaml", folder, overrides)


def run_and_watch(job: Job, executor: LocalExecutor, steps_per_epoch: int) -> Usage:
    """Run a job on an executor's only worker, and sample the worker's memory until the job ends."""
    job.lease.parent.mkdir()
    job.lease.touch()
    began = time.monotonic()
    executor.submit(job)
    (worker,) = psutil.Process().children()
    usage = Usage()
    epochs = steps = 0
    while not (ended := executor.wait(0.05)):
        usage.peak = max(usage.peak, worker.memory_info().rss)
        epochs, steps = job.files.progress() or (epochs, steps)
        if epochs * steps_per_epoch + steps <= SETTLED_STEP:
            usage.peak_when_settled = usage.peak
        if epochs < EPOCHS:
            usage.peak_in_training = usage.peak
    usage.after_trial = worker.memory_info().rss
    usage.seconds = time.monotonic() - began
    ((_, outcome),) = ended
    if outcome.state != "complete":
        raise SystemExit(outcome.details or outcome.reason)
    return usage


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
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder)
        options = Options(
            profile="full", data=arguments.data, store=store, workers=1, threads=arguments.threads
        )
        study = long_study(arguments, store)
        with closing(LocalExecutor(options)) as executor:
            (plan,) = plan_studies([study], executor, options, plain_console(quiet=True))
            (trial,) = plan.samples
            estimate = Stopwatch(executor, options, 1).trial_seconds(trial)
        # A new executor gives a new worker, which holds no memory from the rehearsal.
        with closing(LocalExecutor(options)) as executor:
            executor.size(Demand.of(1, [trial]))
            job = Job(id="memory", trained_by="", store=store, trial=trial, threads=arguments.threads)
            usage = run_and_watch(job, executor, arguments.steps // EPOCHS)
    growth = usage.peak_in_training / usage.peak_when_settled - 1
    print(
        f"{usage.peak_when_settled / GB:.3f} GB by step {SETTLED_STEP}, "
        f"{usage.peak_in_training / GB:.3f} GB by the last epoch's end ({growth:+.1%}), "
        f"{usage.peak / GB:.3f} GB with the writing of its results, and "
        f"{usage.after_trial / GB:.2f} GB after the trial. "
        f"The planner assumes {trial.cost.memory_bytes / GB:.2f} GB."
    )
    error = estimate / usage.seconds - 1
    print(f"It took {usage.seconds:,.0f} s, and --dry-run would say {estimate:,.0f} s ({error:+.0%}).")


if __name__ == "__main__":
    main()
