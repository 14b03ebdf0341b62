"""Which files the trials of one script or function have written outside their own folders.

Such a file is not the user's, so it does not change a folder's listing. And a trial that reads it depends on all
that its writer had read.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class Writing(NamedTuple):
    """A log entry, which says that one trial wrote one file or made one folder."""

    name: str
    """The path from the project's folder."""
    key: str
    """The key of the trial."""
    stamp: str = ""
    """The file's size and time of change when the trial ended. Empty while the trial runs."""
    inputs: str = ""
    """The name of the stored group of the trial's inputs. Empty while the trial runs."""


def stamp_of(signature: str) -> str:
    """The part of a file's signature that survives a move of the project: the size and the time of change."""
    return ":".join(signature.split(":")[:2])


class WrittenFiles:
    """A log of `Writing`s, to which several workers append. Call `refresh` to take in what the others have added."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._by_name: dict[str, dict[str, Writing]] = defaultdict(dict)
        self._offset = 0

    def refresh(self) -> None:
        with suppress(FileNotFoundError), self.path.open("rb") as log:
            log.seek(self._offset)
            lines, line_end, _ = log.read().rpartition(b"\n")
            self._offset += len(lines) + len(line_end)
            for line in lines.splitlines():
                with suppress(ValueError, TypeError):  # A kill may have torn the line.
                    writing = Writing(*json.loads(line))
                    self._by_name[writing.name][writing.key] = writing

    def __contains__(self, name: str) -> bool:
        return name in self._by_name

    def is_by(self, name: str, key: str) -> bool:
        """Whether the trial with this key has written a file."""
        return key in self._by_name.get(name, ())

    def add(self, writings: Iterable[Writing]) -> None:
        """Append `writings` to the log in a single write, and load any new entries.

        Each entry starts with a line end, which separates the entry from a line that a killed worker left
        incomplete.
        """
        lines = "".join(f"\n{json.dumps(writing)}" for writing in writings)
        if lines:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("ab", buffering=0) as log:
                log.write(f"{lines}\n".encode())
        self.refresh()

    def writers(self, name: str, signature: str) -> Iterator[Writing]:
        """Yield the log entries of the trials that may have written the file `name` as it was at this `signature`."""
        for writing in self._by_name.get(name, {}).values():
            if writing.stamp in ("", stamp_of(signature)):
                yield writing
