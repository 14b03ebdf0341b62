"""`--detach`: run a command's driver as a small job, which goes back into the queue when its time is up."""

import json
import os
import signal
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name
from typing import NoReturn

from harness import slurm
from harness.cli import INTERRUPTED
from harness.driver.slurm import node, sbatch
from harness.driver.worker import worker_environment
from harness.errors import InputError, ResourceError
from harness.options import DETACHED_SINCE, Options
from harness.store import detached
from harness.store.claims import Survey
from harness.store.drivers import exclusive
from harness.store.folder import create_store
from harness.store.joining import already_running, driver_of

WARNING = "--signal=B:TERM@60"
"""Has Slurm stop the driver a minute or two before its time limit."""
MOST_RESTARTS = 1000


def detach(
    main: str, argv: Sequence[str], studies: Sequence[str], options: Options, job_options: str | None
) -> str:
    """Submit a command as a job, and return what to tell the user.

    Args:
        main: The command's function, as `module:function`. The job calls it with `argv`.
        argv: The command's arguments.
        studies: The names of the command's studies.
        options: The command's flags.
        job_options: The `sbatch` options for the driver's own job. By default they follow from the trials'.
    """
    assert options.slurm is not None
    slurm.require_slurm()
    words = _checked_words(options.slurm, job_options)
    create_store(options.store)
    root = options.store.resolve()
    _refuse_second_driver(root, studies)
    driver = detached.new_driver(root, uuid.uuid4().hex, studies)
    environment = os.environ | {DETACHED_SINCE: str(time.time())}
    payload = {"main": main, "argv": list(argv), "environment": environment, "folder": str(driver.folder)}
    job_id = sbatch.submit(
        run_driver,
        json.dumps(payload),
        folder=driver.folder,
        output=driver.output,
        name=f"harness-{studies[0]}",
        options=[WARNING, *words],
        environment=worker_environment(threads=1),
    )
    store_flag = "" if options.store == Options.store else f" --store {options.store}"
    return (
        f"The driver is job {job_id}. Its output goes to {driver.output}\n"
        f"To follow it: python -m harness.status{store_flag}\n"
        f"To stop it, with its trials: scancel {job_id}"
    )


def _checked_words(trial_options: str, job_options: str | None) -> list[str]:
    """The `sbatch` options for the driver's job. Raises `InputError` if Slurm refuses these or the trials' options."""
    trial_words = sbatch.accepted_options(trial_options, "--slurm")
    if job_options is not None:
        return sbatch.accepted_options(job_options, "--slurm-driver")
    words = sbatch.driver_options(trial_words)
    objection = sbatch.objection_to(words)
    if objection:
        raise InputError(
            f"--detach: Slurm refuses the driver's own job, with the options {' '.join(words)}. Give others with "
            f"--slurm-driver.\n{objection}"
        )
    return words


def _refuse_second_driver(root: Path, studies: Sequence[str]) -> None:
    """Refuse a study that is running or queued, and delete the output of the studies' earlier drivers."""
    rival = driver_of(root, studies)
    if rival:
        raise already_running(rival, studies)
    earlier = [driver for driver in detached.all_drivers(root) if set(driver.studies) & set(studies)]
    entries = slurm.jobs_with_ids([driver.job_id for driver in earlier if driver.exit_code is None])
    for driver in earlier:
        entry = driver.entry_in(entries)
        if entry and not entry.has_ended:
            raise ResourceError(
                f"This study already has a detached driver: {entry.words}. To stop it: scancel {entry.id}"
            )
    for driver in earlier:
        if set(driver.studies) <= set(studies):
            driver.remove()


def run_driver() -> NoReturn:
    """In the driver's job, run the command as it would have run where it was typed."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    signal.signal(signal.SIGCONT, signal.SIG_DFL)
    payload = json.loads(sbatch.take_payload())
    job_id, restarts = os.environ["SLURM_JOB_ID"], int(os.environ.get("SLURM_RESTART_COUNT", 0))
    # Results are filed under the variables that they read, so Slurm's additions must go.
    os.environ.clear()
    os.environ.update(payload["environment"])
    driver = detached.read_driver(Path(payload["folder"]))
    assert driver
    try:
        code = resolve_name(payload["main"])(payload["argv"])
    except KeyboardInterrupt:
        code = INTERRUPTED
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if code == INTERRUPTED and _goes_on(job_id, restarts):
        print(f"Job {job_id} goes back into the queue, and will adopt the trials' jobs.")
        node.end_job(0)
    _cancel_jobs_of(driver)
    driver.record_exit(code)
    node.end_job(code)


def _goes_on(job_id: str, restarts: int) -> bool:
    """After a signal, requeue the driver's job unless someone cancelled it. Returns whether the job runs again."""
    try:
        entry = slurm.jobs_with_ids([job_id]).get(job_id)
        if entry is None or restarts >= MOST_RESTARTS:
            return False
        if entry.restarts > restarts:
            return True  # Slurm has requeued it already, as after pre-emption.
        is_only_warned = entry.state == "RUNNING"
        if not (is_only_warned or entry.reason == "TimeLimit" or entry.was_preempted):
            return False
        slurm.call("scontrol", "requeue", job_id)
    except ResourceError as error:
        print(f"error: job {job_id} could not be requeued ({error}). Run the command again to go on.")
        node.end_job(1)  # The trials' jobs go on, for that command to adopt.
    return True


def _cancel_jobs_of(driver: detached.DetachedDriver) -> None:
    """Cancel the trial jobs that a detached driver left in the queue. Call this if the driver will not run again.

    Nothing is cancelled if another driver is running one of the studies.
    """
    survey = Survey(driver.root)
    with exclusive(driver.root):
        if driver_of(driver.root, driver.studies):
            return
        survey.refresh()
        orphans = [
            claim for claim in survey.claims if claim.is_orphan and claim.terms.study in driver.studies
        ]
        ids = [slurm.submitted_id(orphan.files.submission) for orphan in orphans]
        for orphan in orphans:
            orphan.files.lease.unlink(missing_ok=True)
    with suppress(ResourceError):
        slurm.cancel(list(filter(None, ids)))
