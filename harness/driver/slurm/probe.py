"""Run a short job to find the hardware that the user's `sbatch` options give. Trials' keys depend on the device."""

import json
import sys
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.metadata import version
from os import environ
from pathlib import Path

from harness import slurm
from harness.driver.slurm import node, sbatch
from harness.driver.slurm.watcher import QueueWatcher, refuse_hopeless
from harness.driver.worker import worker_environment
from harness.errors import ResourceError
from harness.files import digest, names_in
from harness.hardware import Hardware
from harness.slurm import QueueEntry
from harness.store.folder import store_id
from harness.store.job_files import JobFiles
from harness.wording import last_lines

POLL_SECONDS = 0.25
FITS_ANY_GAP = "--time-min=5"
"""Lets Slurm shorten the job, and so start it sooner. Slurm refuses this if the time limit is shorter still."""


def hardware_file(root: Path, options: Sequence[str]) -> Path:
    """The file that caches the hardware of a job with these `sbatch` options.

    The file's name also depends on the Python installation, the store and the `SBATCH_` environment variables.
    """
    defaults = {name: value for name, value in environ.items() if name.startswith("SBATCH_")}
    name = digest(list(options), defaults, sys.executable, version("torch"), str(root), store_id(root))
    return root / "cache" / "slurm" / f"{name}.json"


def job_hardware(root: Path, options: Sequence[str], say: Callable[[str], None]) -> Hardware:
    """The hardware of a job with these `sbatch` options. The first call runs a probe job, whose answer is cached."""
    path = hardware_file(root, options)
    hardware = _read(path)
    if hardware and not hardware.gpu_problem:
        return hardware
    path.unlink(missing_ok=True)  # The problem may have been mended.
    path.parent.mkdir(parents=True, exist_ok=True)
    if not sbatch.objection_to([FITS_ANY_GAP, *options]):
        options = [FITS_ANY_GAP, *options]
    while True:
        hardware = _run_probe(JobFiles(root, uuid.uuid4().hex), path, options, say)
        if hardware:
            return hardware


def _read(path: Path) -> Hardware | None:
    if path.name not in names_in(path.parent):  # On a network disk, a listing shows a new file sooner.
        return None
    with suppress(OSError, ValueError, TypeError):
        return Hardware(**json.loads(path.read_bytes()))
    return None


def _run_probe(
    files: JobFiles, path: Path, options: Sequence[str], say: Callable[[str], None]
) -> Hardware | None:
    """Submit a job that writes its hardware to `path`, wait for that file, and return the hardware.

    Returns None if another command deleted the job's files before the job answered.
    """
    output = files.submission / "output.log"
    files.grant_lease()
    job_id = sbatch.submit(
        node.describe_node,
        str(path),
        folder=files.submission,
        output=output,
        name="harness-probe",
        options=options,
        environment=worker_environment(threads=1),
        lease=files.lease,
    )
    say(f"Job {job_id} finds out what a job with these options gets. That is needed only once.")
    watcher, said = QueueWatcher(say), ""
    try:
        while not _read(path) and files.lease.exists():
            time.sleep(POLL_SECONDS)
            if not watcher.ask_if_due():
                continue
            entry = watcher.entries.get(job_id)
            if entry is None or entry.has_ended:
                if not _read(path):
                    raise _failure(job_id, entry, output)
                break
            refuse_hopeless(entry)
            if entry.state == "PENDING" and entry.words != said:
                said = entry.words
                say(f"Waiting for {said}.")
        return _read(path)
    finally:
        # The answer may have come from an earlier command's probe.
        with suppress(ResourceError):
            slurm.cancel([job_id])
        files.remove()


def _failure(job_id: str, entry: QueueEntry | None, output: Path) -> ResourceError:
    words = entry.words if entry else f"job {job_id}"
    printed = last_lines(output)
    return ResourceError(
        f"A first job could not run the harness ({words}). The nodes must see the store and {sys.executable} at "
        "the same paths as here."
        + (f" The end of its output:\n{printed}" if printed else " It left no output.")
    )
