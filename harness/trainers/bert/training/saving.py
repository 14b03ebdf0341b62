"""Read checkpoint files, and write them in the background."""

import os
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from harness.files import NO_ROOM, atomic


def load_tensors(path: Path) -> tuple[dict[str, Tensor], str]:
    """The tensors and the note. They are copies, so that the file can be deleted while they are in use."""
    with safe_open(path, "pt") as file:
        return {name: file.get_tensor(name).clone() for name in file.keys()}, file.metadata()["note"]  # noqa: SIM118


class Saver:
    """Writes files on a thread of its own, in order. Each appears whole or not at all, and none after a failure.

    Tensors on a GPU are copied to the host first. On a CPU a copy would cost as much as the write, and more
    memory, so with `borrow` they are read where they lie, and must not change until `release` has returned.
    """

    def __init__(self, borrow: bool) -> None:
        self.borrow = borrow
        self._thread = ThreadPoolExecutor(1, "checkpoints")
        self._last: Future[None] = self._thread.submit(lambda: None)
        self._read = threading.Event()
        self._read.set()

    def save(self, files: Mapping[Path, Mapping[str, Tensor]], note: str = "") -> None:
        self.wait()
        on_host = {
            path: {
                name: tensor.detach().to("cpu", copy=not self.borrow).contiguous()
                for name, tensor in tensors.items()
            }
            for path, tensors in files.items()
        }
        if self.borrow:
            self._read.clear()
        self.then(lambda: self._write(on_host, note))

    def then(self, action: Callable[[], None]) -> None:
        """Do this in the background, once all before it is safely on disk."""
        before = self._last

        def in_turn() -> None:
            before.result()
            action()

        self._last = self._thread.submit(in_turn)

    def release(self) -> None:
        """Wait until the tensors may change again. Raises the error of a write that has failed."""
        self._read.wait()
        if self._last.done():
            self._last.result()

    def wait(self) -> None:
        """Wait until everything is on disk."""
        self._last.result()

    def close(self) -> None:
        self._thread.shutdown()
        self.wait()

    def _write(self, files: dict[Path, dict[str, Tensor]], note: str) -> None:
        # Leaving the stack flushes the files to disk and renames them, which needs no tensor.
        with ExitStack() as stack:
            try:
                for path, tensors in files.items():
                    _serialise(tensors, note, stack.enter_context(atomic(path)))
            finally:
                files.clear()
                self._read.set()


def _serialise(tensors: dict[str, Tensor], note: str, path: Path) -> None:
    try:
        save_file(tensors, path, {"note": note})
    except SafetensorError as error:
        # The library wraps the system's error, and callers need to tell a full disk from the rest.
        for code in NO_ROOM:
            if os.strerror(code) in str(error):
                raise OSError(code, os.strerror(code), str(path)) from None
        raise
    # safetensors writes for the owner alone, which would lock colleagues out of a shared store.
    path.chmod(path.parent.stat().st_mode & 0o666)
