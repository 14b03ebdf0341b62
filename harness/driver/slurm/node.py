"""The functions that a Slurm job runs on its node: train one trial, or report the job's hardware."""

import json
import os
import signal
import sys
import time
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import NoReturn

import psutil

from harness.driver.slurm.sbatch import take_payload
from harness.driver.worker import hide_malloc_settings, run_job
from harness.files import write_text
from harness.hardware import probe_hardware
from harness.store.presence import Presence
from harness.trainers.job import Channel, Job


def run_trial() -> NoReturn:
    """Run the job in the payload, and write its outcome.

    A job that Slurm stops writes no outcome. Only the queue can tell the driver whether Slurm will restart the job.
    """
    signal.signal(signal.SIGTERM, lambda *_: setattr(Channel, "signalled", True))
    signal.signal(signal.SIGCONT, signal.SIG_DFL)
    job = Job.model_validate_json(take_payload())
    hide_malloc_settings()
    _hide_gpus_of_others()
    # Slurm sets this common name to BATCH, and results are filed under the driver's value.
    os.environ.pop("ENVIRONMENT", None)
    if "ENVIRONMENT" in job.environment:
        os.environ["ENVIRONMENT"] = job.environment["ENVIRONMENT"]
    with closing(Presence(job.files.presence, since=time.time())):
        if job.lease.exists():
            for suffix in (".trace", ".returned"):  # From before the job was requeued.
                job.lease.with_suffix(suffix).unlink(missing_ok=True)
            outcome = run_job(job)
            if outcome.state == "complete" or not Channel.signalled:
                write_text(job.files.outcome, outcome.model_dump_json())
    end_job(0)


def describe_node() -> NoReturn:
    """Write the `Hardware` that this job has, as JSON, to the path in the payload."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    path = Path(take_payload())
    _hide_gpus_of_others()
    hardware = probe_hardware()
    if "SLURM_JOB_GPUS" in os.environ and not (hardware.gpus or hardware.gpu_problem):
        hardware = replace(
            hardware, gpu_problem="Slurm gives each job a GPU, but the node shows no driver for it"
        )
    write_text(path, json.dumps(asdict(replace(hardware, cores=min(hardware.cores, _allotted_cores())))))
    end_job(0)


def _allotted_cores() -> int:
    return int(os.environ["SLURM_CPUS_ON_NODE"])


def _hide_gpus_of_others() -> None:
    """Hide all GPUs from a job that was given no GPU, unless the job has the whole node.

    Some clusters would otherwise let the job use the GPUs of other jobs.
    """
    has_gpus = any(name in os.environ for name in ("SLURM_JOB_GPUS", "CUDA_VISIBLE_DEVICES"))
    if not has_gpus and _allotted_cores() < (psutil.cpu_count(logical=False) or 1):
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


def end_job(code: int) -> NoReturn:
    """Exit with `code` at once, before submitit can write its result to a folder that the driver may have deleted."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)
