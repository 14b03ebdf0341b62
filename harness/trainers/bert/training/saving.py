"""Read checkpoint files, and write checkpoints in the background."""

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
    """Read a checkpoint's tensors and the note that `Saver.save` stored in the file.

    The tensors are copies, so that the file can be deleted while they are in use.
    """
    with safe_open(path, "pt") as file:
        tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        return tensors, file.metadata()["note"]


class Saver:
    """Writes files in order on a background thread. A file appears whole or not at all, and none after a failure.

    Args:
        borrow: Whether to write tensors from where they lie, instead of copying them to the host first. Borrowed
            tensors must not change until `release` has returned. This suits training on a CPU, where a copy would
            take as long as the write, and more memory.
    """

    def __init__(self, borrow: bool) -> None:
        self.borrow = borrow
        self._thread = ThreadPoolExecutor(1, "checkpoints")
        self._last: Future[None] = self._thread.submit(lambda: None)
        self._tensors_released = threading.Event()
        self._tensors_released.set()

    def save(self, files: Mapping[Path, Mapping[str, Tensor]], note: str = "") -> None:
        """Wait for earlier writes, then start writing each path's tensors. `note` is stored in every file."""
        self.wait()
        on_host = {
            path: {
                name: tensor.detach().to("cpu", copy=not self.borrow).contiguous()
                for name, tensor in tensors.items()
            }
            for path, tensors in files.items()
        }
        if self.borrow:
            self._tensors_released.clear()
        self.then(lambda: self._write(on_host, note))

    def then(self, action: Callable[[], None]) -> None:
        """Run an action in the background, once all earlier files are safely on disk."""
        before = self._last

        def in_turn() -> None:
            before.result()
            action()

        self._last = self._thread.submit(in_turn)

    def release(self) -> None:
        """Wait until the tensors may change again. Raises the error of a write that has failed."""
        self._tensors_released.wait()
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
                self._tensors_released.set()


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
