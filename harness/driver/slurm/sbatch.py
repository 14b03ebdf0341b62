"""Check a user's `sbatch` options, and submit a function as a job through submitit."""

import argparse
import base64
import os
import re
import shlex
import sys
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

import submitit
from submitit.core.utils import FailedJobError, FailedSubmissionError

from harness import slurm
from harness.errors import InputError, ResourceError

PAYLOAD = "HARNESS_SLURM_PAYLOAD"
"""The environment variable that tells a job what to do. The value may hold secrets, so it never goes to the store."""
ONE_JOB = "each job runs one trial, and the harness submits and follows it"
OWN_OUTPUT = "the output is kept in the store, where python -m harness.status --log finds it"
REFUSED = {
    ("--array", "-a"): ONE_JOB,
    ("--wrap",): ONE_JOB,
    ("--wait", "-W"): ONE_JOB,
    ("--parsable",): ONE_JOB,
    ("--quiet", "-Q"): ONE_JOB,
    ("--test-only",): ONE_JOB,
    ("--output", "-o"): OWN_OUTPUT,
    ("--error", "-e"): OWN_OUTPUT,
    ("--export",): "trials get this command's variables. Set more under the study's 'env'",
    ("--chdir", "-D"): "trials run in the study's 'workdir'",
    (
        "--clusters",
        "-M",
    ): "jobs are followed on the default cluster. Run the command on that cluster's login node",
}
"""The `sbatch` options that a user may not give. Maps each option's spellings to the reason for refusing it."""
ALSO_FOR_THE_DRIVER = (
    ("--account", "-A"),
    ("--partition", "-p"),
    ("--qos", "-q"),
    ("--time", "-t"),
    ("--reservation",),
    ("--wckey",),
    ("--comment",),
)
"""The options that a detached driver takes over from its trials."""
FULL_QUEUE = re.compile(r"MaxSubmit|GrpSubmit")
"""Matches Slurm's refusal of a user who has as many jobs in the queue as are allowed."""
SMALL_JOB = ("--cpus-per-task=1", "--mem=8G")
KEPT_SLURM_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_ACCOUNT")
"""The `SLURM_` variables that a new job inherits: those that say how to reach Slurm, and describe no allocation."""


def accepted_options(text: str, flag: str) -> list[str]:
    """Split a user's `sbatch` options into words, and check them. `flag`, such as `--slurm`, is named in errors.

    Raises:
        InputError: The harness sets one of the options itself, or Slurm would refuse a job with them.
    """
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise InputError(f"{flag}: {error}.") from None
    for word in words:
        name = word.partition("=")[0] if word.startswith("--") else word[:2]
        for spellings, reason in REFUSED.items():
            if name in spellings:
                raise InputError(f"{flag}: leave out {name}, because {reason}.")
    objection = objection_to(words)
    if objection:
        raise InputError(f"{flag}: Slurm refuses a job with the options '{text}'.\n{objection}")
    return words


def driver_options(trial_options: Sequence[str]) -> list[str]:
    """The options of a detached driver's job: a small one, with the trials' account, partition and time limit.

    Example:
        >>> driver_options(["-p", "gpu", "--gres=gpu:1", "--time=2:00:00"])
        ['--partition=gpu', '--time=2:00:00', '--cpus-per-task=1', '--mem=8G']
    """
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for spellings in ALSO_FOR_THE_DRIVER:
        parser.add_argument(*spellings, nargs="?")
    values, _ = parser.parse_known_args(trial_options)
    return [*(f"--{name}={value}" for name, value in vars(values).items() if value), *SMALL_JOB]


def objection_to(options: Sequence[str]) -> str:
    """Slurm's own message if it would refuse a job with these options, or else an empty text. Nothing is submitted."""
    try:
        with _job_environment({}):
            slurm.call("sbatch", "--test-only", "--nodes=1", *options, "--wrap=true")
    except ResourceError as error:
        # A full queue says nothing about the options.
        return "" if FULL_QUEUE.search(str(error)) else str(error)
    return ""


class _Submitter(submitit.SlurmExecutor):
    """submitit's executor, with a user's options on the command line of `sbatch`, where they override all others."""

    options: Sequence[str] = ()

    def _make_submission_command(self, submission_file_path: Path) -> list[str]:
        return ["sbatch", *self.options, str(submission_file_path)]

    def _make_submission_file_text(self, command: str, uid: str) -> str:
        # submitit's warning before the time limit would kill any `srun` that a user's script starts.
        lines = super()._make_submission_file_text(command, uid).splitlines()
        return "\n".join(line for line in lines if not line.startswith("#SBATCH --signal="))


def submit(
    function: Callable[[], NoReturn],
    payload: str,
    *,
    folder: Path,
    output: Path,
    name: str,
    options: Sequence[str],
    environment: Mapping[str, str],
    lease: Path | None = None,
) -> str:
    """Submit a job, and return its id.

    Args:
        function: What the job runs. It calls `take_payload`, and ends the process itself.
        payload: The text for `take_payload`.
        folder: A new folder for submitit's files, which the nodes can reach.
        output: The file to which the job's output is appended.
        name: The job's name in the queue, unless the options give one.
        options: The options for `sbatch`.
        environment: The variables that the job gets on top of this process's.
        lease: A file without which the job ends as soon as it starts.

    Raises:
        ResourceError: Slurm refused the job. The message is Slurm's own.
    """
    if "%" in str(folder):
        raise InputError(
            f"Slurm takes the % in {folder} for a placeholder. Use a --store whose path has none."
        )
    output.parent.mkdir(parents=True, exist_ok=True)
    # With `exec`, Python is the job's first process, and Slurm gives it time to save when the job must end.
    submitter = _Submitter(folder, python=f"exec {shlex.quote(sys.executable)} -P")
    submitter.update_parameters(
        time=None,
        wckey=None,
        use_srun=False,
        stderr_to_stdout=True,
        additional_parameters={"requeue": True},
        setup=[f"[ -e {shlex.quote(str(lease))} ] || exit 0"] if lease else None,
    )
    submitter.options = [f"--job-name={name}", *options, f"--output={output}", "--export=ALL"]
    packed = base64.b64encode(zlib.compress(payload.encode())).decode()
    try:
        with _job_environment({**environment, PAYLOAD: packed, "SUBMITIT_LOG_LEVEL": "ERROR"}):
            return submitter.submit(function).job_id
    except (FailedJobError, FailedSubmissionError) as error:
        raise ResourceError(str(error)) from None


def take_payload() -> str:
    """In a job, the text that was given to `submit`. The submission's variables are taken out of the environment."""
    for name in [name for name in os.environ if name.startswith("SUBMITIT_")]:
        del os.environ[name]
    return zlib.decompress(base64.b64decode(os.environ.pop(PAYLOAD))).decode()


@contextmanager
def _job_environment(added: Mapping[str, str]) -> Iterator[None]:
    """A context in which `os.environ` is the environment for a new job, with the `added` variables.

    submitit can give a job only the environment of the process that submits it.
    """
    # A job's GPUs are those that Slurm gives it, and its size is not that of a job that this command runs in.
    dropped = ["CUDA_VISIBLE_DEVICES"]
    if "SLURM_JOB_ID" in os.environ:
        dropped += [
            name for name in os.environ if name.startswith("SLURM_") and name not in KEPT_SLURM_VARIABLES
        ]
    before = {name: os.environ.pop(name, None) for name in dict.fromkeys([*dropped, *added])}
    os.environ.update(added)
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name, None)
            if value is not None:
                os.environ[name] = value
