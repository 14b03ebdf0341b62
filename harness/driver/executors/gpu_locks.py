"""Keep the commands on one machine from putting two trials on one GPU, whichever stores they use.

Each GPU has two empty files in the machine's temporary folder. A command locks the first for as long as one of its
workers has the GPU, and the second while it waits for the GPU. The operating system drops a dead command's locks.
"""

import fcntl
import os
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

TURN_SECONDS = 60.0
"""How long a busy command may keep a GPU that another command waits for. Each handover restarts a worker."""
HANDOVER_SECONDS = 2.0
"""How long a command waits before it takes back a GPU that it gave up, so that the waiting command gets the GPU."""


def _folder() -> Path:
    folder = Path(tempfile.gettempdir(), "harness-gpus")
    with suppress(FileExistsError):
        folder.mkdir()
        folder.chmod(0o777)  # Other users' commands take part too.
    return folder


def _lock(gpu: str, purpose: str, kind: int) -> int | None:
    """Lock one of a GPU's two files. Returns the descriptor that holds the lock, or None if the file is locked.

    Args:
        gpu: The GPU's name, as in `CUDA_VISIBLE_DEVICES`.
        purpose: Which file to lock, `held` or `awaited`.
        kind: `fcntl.LOCK_EX` or `fcntl.LOCK_SH`.
    """
    # Each Slurm job has GPUs of its own, and may number them from 0.
    path = _folder() / quote(f"{os.environ.get('SLURM_JOB_ID', 'machine')}-{gpu}.{purpose}", safe="")
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW)
    with suppress(PermissionError):
        os.fchmod(descriptor, 0o666)
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


class GpuLocks:
    """The GPUs that one command holds and waits for. A GPU is named as in `CUDA_VISIBLE_DEVICES`."""

    def __init__(self) -> None:
        self._held: dict[str, int] = {}
        """The descriptor that holds each GPU's lock."""
        self._awaited: dict[str, int] = {}
        """The descriptor that shows that this command waits for a GPU."""
        self._taken_at: dict[str, float] = {}
        self._given_up_at: dict[str, float] = {}

    def take(self, visible: list[str], count: int) -> list[str]:
        """Lock `count` more of the `visible` GPUs, and return their names. Never blocks.

        If too few are free, lock none, show other commands that this command is waiting, and return an empty list.
        """
        others = [gpu for gpu in visible if gpu not in self._held]
        taken: list[str] = []
        for gpu in others:
            if len(taken) < count and not self._was_just_given_up(gpu) and self.try_to_hold(gpu):
                taken.append(gpu)
        if len(taken) == count:
            self.stop_waiting()
            return taken
        self.release(taken)
        for gpu in set(others) - self._awaited.keys():
            descriptor = _lock(gpu, "awaited", fcntl.LOCK_SH)
            if descriptor is not None:
                self._awaited[gpu] = descriptor
        return []

    def _was_just_given_up(self, gpu: str) -> bool:
        return gpu in self._given_up_at and time.monotonic() - self._given_up_at[gpu] < HANDOVER_SECONDS

    def try_to_hold(self, gpu: str) -> bool:
        """Lock one GPU. Returns False if the GPU is locked already."""
        descriptor = _lock(gpu, "held", fcntl.LOCK_EX)
        if descriptor is None:
            return False
        self._held[gpu], self._taken_at[gpu] = descriptor, time.monotonic()
        return True

    def are_awaited(self, gpus: Iterable[str]) -> bool:
        """Whether another command waits for one of these GPUs, which this command holds."""
        for gpu in gpus:
            descriptor = _lock(gpu, "awaited", fcntl.LOCK_EX)
            if descriptor is None:
                return True
            os.close(descriptor)
        return False

    def have_had_their_turn(self, gpus: Iterable[str]) -> bool:
        return all(time.monotonic() - self._taken_at[gpu] >= TURN_SECONDS for gpu in gpus)

    def leave_to_others(self, gpus: Iterable[str]) -> None:
        """Keep `take` from locking these GPUs for `HANDOVER_SECONDS`, so that a waiting command can get them."""
        self._given_up_at |= dict.fromkeys(gpus, time.monotonic())

    def release(self, gpus: Iterable[str]) -> None:
        for gpu in gpus:
            os.close(self._held.pop(gpu))

    def stop_waiting(self) -> None:
        while self._awaited:
            os.close(self._awaited.popitem()[1])

    def close(self) -> None:
        self.stop_waiting()
        self.release(list(self._held))
