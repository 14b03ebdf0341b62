"""Run a user's code in a process group of its own, log the output, and leave no process behind."""

import os
import selectors
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import psutil

from harness.redaction import RedactedStream, Secrets
from harness.wording import printable

TICK_SECONDS = 0.1
GRACE_SECONDS = 5.0
"""How long a process has between SIGTERM and SIGKILL."""
DRAIN_SECONDS = 1.0
"""How long the children of a finished process may go on writing to the output pipes."""
MAX_LOG_BYTES = 8_000_000
KEPT_LOG_BYTES = 1_000_000
"""How much of its start, and of its end, a log keeps when it outgrows `MAX_LOG_BYTES`."""
CUT = b"\n[... the middle of this output is left out ...]\n"
SHOWN_LINES = 20
WATCHDOG = "trap '' TERM; read _; kill -TERM 0; sleep 1; kill -KILL 0"
"""A shell script that leads the process group, and kills the group when standard input closes.

The worker holds the other end of that pipe, so the group is killed however the worker dies.
"""


class Process(Protocol):
    """A started process, such as a `subprocess.Popen`."""

    pid: int

    def poll(self) -> int | None:
        """The exit code, which is negative for a signal. None while the process runs."""


class Log:
    """The file that holds a trial's output, over all attempts."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path, self._file = path, path.open("a+b", buffering=0)
        self._ends = {"stdout": b"", "stderr": b"", "both": b""}

    def write(self, stream: str, data: bytes) -> None:
        """Append bytes of `stdout` or `stderr`. A log that grows too long loses its middle."""
        self._file.write(data)
        for name in (stream, "both"):
            self._ends[name] = (self._ends[name] + data)[-8000:]
        if self._file.tell() > MAX_LOG_BYTES:
            self._file.seek(-KEPT_LOG_BYTES, os.SEEK_END)
            end = self._file.read()
            self._file.truncate(KEPT_LOG_BYTES)
            self._file.write(CUT + end)

    def last_lines(self, stream: str = "both") -> list[str]:
        """The last lines of this attempt's `stdout`, `stderr` or `both`, as a terminal would show them."""
        lines = (line.rstrip().rpartition("\r")[2] for line in readable(self._ends[stream]).split("\n"))
        return [line[:300] for line in lines if line.strip()][-SHOWN_LINES:]

    def close(self) -> None:
        self._file.close()


def readable(output: bytes) -> str:
    """Decode a program's output, without colours and other control codes."""
    return printable(output.decode(errors="replace"))


class ProcessGroup:
    """One process and all of the processes below it. Closing the group kills any that are left."""

    def __init__(self, on_output: Callable[[str, bytes], None], secrets: Secrets) -> None:
        """`on_output(stream, data)` is called with each piece of `stdout` and `stderr`, without the `secrets`."""
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", WATCHDOG],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        self.id, self._on_output = self._watchdog.pid, on_output
        self._streams = {stream: RedactedStream(secrets) for stream in ("stdout", "stderr")}
        self._pipes = selectors.DefaultSelector()
        self._process: Process | None = None
        self.grace_seconds = GRACE_SECONDS

    def start(self, launch: Callable[[int, int, int], Process]) -> None:
        """Start the process by `launch(group_id, stdout, stderr)`, where the last two are file descriptors."""
        ends = []
        for stream in self._streams:
            ours, theirs = os.pipe()
            self._pipes.register(ours, selectors.EVENT_READ, stream)
            ends.append(theirs)
        try:
            self._process = launch(self.id, *ends)
        finally:
            for end in ends:
                os.close(end)

    def wait(self, seconds: float) -> int | None:
        """Forward the output to `on_output` for up to `seconds`, or until the process ends.

        Returns the exit code, or None if the process is still running.
        """
        assert self._process
        deadline = time.monotonic() + seconds
        code = self._process.poll()
        while code is None and time.monotonic() < deadline:
            self._read(min(TICK_SECONDS, seconds))
            code = self._process.poll()
        if code is not None:
            deadline = time.monotonic() + DRAIN_SECONDS
            while self._pipes.get_map() and time.monotonic() < deadline:
                self._read(TICK_SECONDS)
            for name, stream in self._streams.items():
                self._pass_on(name, stream.flush())
        return code

    def _pass_on(self, stream: str, data: bytes) -> None:
        if data:
            self._on_output(stream, data)

    def _read(self, seconds: float) -> None:
        """Wait up to `seconds` for output, and forward any output to `on_output`."""
        if not self._pipes.get_map():
            seconds = 0.002  # With both pipes closed, the process is most likely about to end.
        for pipe, _ in self._pipes.select(seconds):
            data = os.read(pipe.fd, 2**20)
            if data:
                self._pass_on(pipe.data, self._streams[pipe.data].feed(data))
            else:
                self._pipes.unregister(pipe.fd)
                os.close(pipe.fd)

    def close(self) -> None:
        """End every process of the group: by SIGTERM, and by SIGKILL after `grace_seconds` at most."""
        # Launchers such as torchrun put their children in sessions of their own, out of the group's reach.
        family: list[psutil.Process] = []
        try:
            if self._process and self._process.poll() is None:
                with suppress(psutil.Error):
                    family = psutil.Process(self._process.pid).children(recursive=True)
                self._signal(signal.SIGTERM)
                self.wait(self.grace_seconds)
        finally:
            self._signal(signal.SIGKILL)
            for member in family:
                with suppress(psutil.Error):
                    member.kill()
            self._watchdog.communicate()
            while self._process and self._process.poll() is None:
                time.sleep(0.01)
            for pipe in list(self._pipes.get_map().values()):
                os.close(pipe.fd)
            self._pipes.close()

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.id, number)
