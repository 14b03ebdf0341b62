"""A worker process, which reads jobs as JSON lines on standard input, and answers each job with an outcome."""

import os
import queue
import signal
import sys
import threading
from pathlib import Path

from harness.trainers.job import THREAD_VARIABLES, USERS_PYTHONPATH, Channel, Job, Outcome, outcome_of
from harness.trainers.registry import trainer_class

MALLOC_SETTINGS = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0"}
"""The environment that turns off glibc's caches of small blocks. glibc reads it only as a process starts.

Aligning a tensor leaves a sliver of memory, which those caches would hold on to. Freed tensors could then never merge,
and the heap would grow with every new size."""


def worker_environment(threads: int) -> dict[str, str]:
    """The variables that a new worker process needs on top of the driver's."""
    return {
        **{name: os.environ.get(name, value) for name, value in MALLOC_SETTINGS.items()},
        **dict.fromkeys(THREAD_VARIABLES, str(threads)),
        "HF_HUB_DISABLE_PROGRESS_BARS": "1",
        USERS_PYTHONPATH: os.environ.get("PYTHONPATH", ""),
        # The worker imports what this process would, wherever that was found.
        "PYTHONPATH": os.pathsep.join(str(Path(entry).resolve()) for entry in sys.path),
    }


def hide_malloc_settings() -> None:
    """Take `MALLOC_SETTINGS` out of this worker's environment, so that a user's script does not inherit them."""
    for name, value in MALLOC_SETTINGS.items():
        if os.environ.get(name) == value:
            del os.environ[name]


def run_job(job: Job) -> Outcome:
    """Train a job's trial in this process, or only time a few steps if `job.rehearse` is set.

    Returns:
        How the job ended. A failure is an outcome too, and does not raise. The result itself is in the store.
    """
    trainer = trainer_class(job.trial.kind)
    if not job.rehearse:
        return outcome_of(lambda: trainer.run(job))
    rates: dict[str, float] = {}
    outcome = outcome_of(lambda: rates.update(trainer.rehearse(job)))
    return outcome.model_copy(update={"rates": rates})


def main() -> None:
    # The pipes move to private descriptors, so that a trainer's print() or input() cannot garble them.
    requests = os.fdopen(os.dup(0), encoding="utf-8")
    answers = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    hide_malloc_settings()
    # A scheduler such as Slurm signals every process of a job, not only the driver.
    signal.signal(signal.SIGTERM, lambda *_: setattr(Channel, "signalled", True))
    jobs: queue.Queue[str] = queue.Queue()

    def listen() -> None:
        for line in requests:
            jobs.put(line)
        # The pipe has closed, so the driver has ended or died. Exit, with every process that a trainer started.
        if hasattr(os, "killpg") and os.getpgrp() == os.getpid():
            os.killpg(os.getpid(), signal.SIGKILL)
        os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        outcome = run_job(Job.model_validate_json(jobs.get()))
        Channel.signalled = False
        sys.stdout.flush()
        print(outcome.model_dump_json(), file=answers, flush=True)


if __name__ == "__main__":
    main()
