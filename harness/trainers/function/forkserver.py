"""Fork a clean process for each trial of a function, from a server that has the large libraries loaded.

The server never runs a user's code, so no trial inherits another's state. After each trial, the server imports
the modules of `LIBRARIES` that the trial imported, and later trials start with these loaded. On macOS a fork is
unsafe once such libraries are loaded, so there each trial starts a new interpreter.

This module is also the program that the server, or the new interpreter, runs.
"""

import atexit
import importlib
import json
import os
import signal
import subprocess
import sys
import traceback
import warnings
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle, send_handle
from pathlib import Path
from typing import ClassVar, NoReturn, Self

from harness.files import write_text
from harness.records import Result
from harness.trainers.function.call import Returned, call_function, returned_file
from harness.trainers.function.trial import FunctionTrial
from harness.trainers.job import Job, outcome_of
from harness.trainers.user.tracer.sitecustomize import Tracer

LIBRARIES = {"pandas", "pyarrow", "scipy", "sklearn", "torch", "torchvision", "transformers"}
"""The packages that are slow enough to import for the server to preload them."""
EXIT_SECONDS = 10
"""How long a finished function's exit handlers may take."""
CAN_FORK = sys.platform != "darwin"


def spawn(
    environment: dict[str, str], job: Job, variables: dict[str, str], group: int, stdout: int, stderr: int
) -> "subprocess.Popen[bytes]":
    """Start a trial in a new interpreter, where a fork is unsafe.

    `environment` is the interpreter's environment. The other arguments are as for `ForkServer.launch`.
    """
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        env=environment,
        stdin=subprocess.PIPE,
        stdout=stdout,
        stderr=stderr,
        process_group=group,
    )
    assert process.stdin
    with suppress(BrokenPipeError), process.stdin:
        process.stdin.write(json.dumps([job.model_dump_json(), variables]).encode())
    return process


class ForkServer:
    """The worker's handle on a fork server.

    After `launch`, the handle also serves as the `Process` of the running trial, with `pid` and `poll`.
    """

    _current: ClassVar["ForkServer | None"] = None

    @classmethod
    def get(cls, environment: dict[str, str], folder: str) -> "ForkServer":
        """The worker's server, which is replaced if it has died or was started for another environment or folder.

        Libraries read the environment when they are imported, so a server cannot serve another environment.
        """
        server = cls._current
        if server and server._started_with == (environment, folder) and server._process.poll() is None:
            return server
        if server:
            server.close()
        cls._current = cls(environment, folder)
        return cls._current

    def __init__(self, environment: dict[str, str], folder: str) -> None:
        self.pid = 0
        """The process id of the latest trial, and not of the server."""
        self._started_with = (environment, folder)
        self._exit_code: int | None = None
        self._connection, server_end = Pipe()
        with server_end:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(server_end.fileno())],
                # Torch's usual check for a GPU makes CUDA unusable in forked processes. NVML's does not.
                env={"PYTORCH_NVML_BASED_CUDA_CHECK": "1"} | environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[server_end.fileno()],
            )

    def launch(self, job: Job, variables: dict[str, str], group: int, stdout: int, stderr: int) -> Self:
        """Have the server fork a process that runs a job.

        Args:
            job: The attempt at a function's trial.
            variables: Environment variables for this trial alone.
            group: The process group that the new process joins.
            stdout: The file descriptor for the trial's standard output.
            stderr: The file descriptor for the trial's standard error.
        """
        self._exit_code = None
        try:
            self._connection.send((job.model_dump_json(), variables, group))
            for descriptor in (stdout, stderr):
                send_handle(self._connection, descriptor, self._process.pid)
            self.pid = self._connection.recv()
        except (EOFError, OSError):
            self._handle_lost_server()
        return self

    def poll(self) -> int | None:
        """The trial's exit code, or None while the trial runs."""
        try:
            if self._exit_code is None and self._connection.poll():
                self._exit_code = self._connection.recv()
        except (EOFError, OSError):
            self._handle_lost_server()
        return self._exit_code

    def _handle_lost_server(self) -> None:
        """Close a server that has stopped answering, and take the server's exit code for the trial's."""
        self.close()
        self._exit_code = self._process.returncode

    def close(self) -> None:
        self._connection.close()
        self._process.kill()
        self._process.wait()


def _serve(connection: Connection) -> None:
    """The server's loop: for each job, fork a trial, and send back first the process id and then the exit code."""
    while True:
        job_text, variables, group = connection.recv()
        job = Job.model_validate_json(job_text)
        outputs = [recv_handle(connection) for _ in ("stdout", "stderr")]
        with warnings.catch_warnings(action="ignore"):
            pid = os.fork()
        if pid == 0:
            connection.close()
            _run_trial(job, variables, group, outputs)
        # Both the parent and the child set the group, since either may get there first.
        with suppress(OSError):
            os.setpgid(pid, group)
        for descriptor in outputs:
            os.close(descriptor)
        connection.send(pid)
        _, status = os.waitpid(pid, 0)
        connection.send(os.waitstatus_to_exitcode(status))
        _preload(_imports_file(job))


def _imports_file(job: Job) -> Path:
    """The file in which a trial lists the modules that the server should preload."""
    return job.lease.with_suffix(".imports")


def _preload(imports_file: Path) -> None:
    with suppress(FileNotFoundError), warnings.catch_warnings(action="ignore"):
        for name in imports_file.read_text().split():
            with suppress(Exception):
                importlib.import_module(name)
        imports_file.unlink()


def _run_trial(job: Job, variables: dict[str, str], group: int, outputs: list[int]) -> NoReturn:
    """In a trial's new process, call the job's function under the tracer, write the outcome to a file, and exit.

    `outputs` holds the descriptors for standard output and standard error, or is empty to leave both as they are.
    """
    try:
        os.setpgid(0, group)
        for target, descriptor in enumerate(outputs, 1):
            os.dup2(descriptor, target)
            os.close(descriptor)
        os.environ.update(variables)
        environment_before = dict(os.environ)
        modules_before = set(sys.modules)
        Tracer().install()
        returned = _call(job)
        sys.stderr.write(returned.outcome.details)
        write_text(returned_file(job), returned.model_dump_json())
        imported = set(sys.modules) - modules_before
        names = _worth_preloading(imported, environment_before, on_gpu=bool(job.trial.cost.gpus))
        if names:
            _imports_file(job).write_text(" ".join(names))
        signal.alarm(EXIT_SECONDS)
        atexit._run_exitfuncs()
        sys.stdout.flush()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    # Tearing down the libraries would take longer than many trials do.
    os._exit(0)


def _call(job: Job) -> Returned:
    """Call the job's function, and turn any error into an outcome."""
    result: Result | None = None

    def work() -> None:
        nonlocal result
        assert isinstance(job.trial, FunctionTrial)
        result = call_function(job, job.trial)

    outcome = outcome_of(work)
    return Returned(outcome=outcome, result=result)


def _worth_preloading(imported: set[str], environment_before: dict[str, str], on_gpu: bool) -> list[str]:
    """The installed modules of `LIBRARIES` that a trial imported, and that are safe to import before a trial.

    Args:
        imported: The names of all the modules that the trial imported.
        environment_before: The environment as it was before the user's code ran.
        on_gpu: Whether the trial uses a GPU.
    """
    libraries = set(LIBRARIES)
    changed_variables = {name for name, _ in os.environ.items() ^ environment_before.items()}
    if any(name.startswith(("HF_", "TRANSFORMERS_")) for name in changed_variables):
        # Code that sets Hugging Face's variables before it imports transformers means them to be read then.
        libraries.remove("transformers")
    names = [
        name
        for name, module in list(sys.modules.items())
        if name in imported and name.partition(".")[0] in libraries
        if "-packages" in (vars(module).get("__file__") or "")
    ]
    if on_gpu:
        # Some of torch's optional parts start CUDA when they are imported, so only whole packages are preloaded.
        return [name for name in names if "." not in name]
    return names


if __name__ == "__main__":
    if len(sys.argv) == 1:
        # Started by `spawn`, for one trial.
        job_text, job_variables = json.load(sys.stdin)
        _run_trial(Job.model_validate_json(job_text), job_variables, os.getpgrp(), [])
    with suppress(EOFError, ConnectionError):
        _serve(Connection(int(sys.argv[1])))
