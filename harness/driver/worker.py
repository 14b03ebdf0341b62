"""A worker: it takes jobs as JSON lines on standard input and answers each with an outcome. It only trains."""

import os
import queue
import signal
import sys
import threading
import traceback

from harness.errors import HarnessError
from harness.files import NO_ROOM
from harness.trainers.job import Channel, Job, Outcome, Stopped


def run_job(job: Job) -> Outcome:
    """Run a trial, and say how it ended. It raises nothing."""
    try:
        job.trial.run(job)
    except Stopped:
        return Outcome(state="stopped")
    except HarnessError as error:
        return Outcome(state="failed", reason=str(error))
    except (Exception, SystemExit) as error:
        return _classify(error)
    return Outcome(state="complete")


def _classify(error: BaseException) -> Outcome:
    reason, details = f"{type(error).__name__}: {error}".splitlines()[0], traceback.format_exc()
    if isinstance(error, OSError) and error.errno in NO_ROOM:
        return Outcome(state="disk_full", reason=os.strerror(error.errno))
    if isinstance(error, MemoryError) or any(text in reason for text in ("out of memory", "allocate memory")):
        fix = "Lower batch_size (optimizer.accumulate makes up for it), max_length or --workers"
        return Outcome(state="out_of_memory", reason=f"it ran out of memory. {fix}", details=details)
    return Outcome(state="failed", reason=reason, details=details)


def main() -> None:
    # The pipes move to private descriptors, so that a trainer's print() or input() cannot garble them.
    requests, answers = os.fdopen(os.dup(0), encoding="utf-8"), os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    # A scheduler such as Slurm signals every process of a job, not only the driver.
    signal.signal(signal.SIGTERM, lambda *_: setattr(Channel, "signalled", True))
    jobs: queue.Queue[str] = queue.Queue()

    def listen() -> None:
        for line in requests:
            jobs.put(line)
        # The driver is gone, however it went. Take along any process that a trainer started.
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
