"""Give a checkout the files of the working tree that git does not track, such as data, without copying the data.

Each file gets a link of its own, in real folders: `os.walk` and `rglob` do not enter a link to a folder, and what a
trial writes then stays in the checkout. Source files are copied, since Python would follow a script's link and import
the modules beside the original.
"""

import filecmp
import itertools
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from harness.files import atomic, write_text
from harness.trainers.user.checkout import Checkout
from harness.trainers.user.trace import SOURCES

MOST_LINKS = 20_000
"""An untracked folder with more entries than this gets one link as a whole."""
LEFT_OUT = (".git", "__pycache__")


class UntrackedFiles:
    """Brings one checkout's untracked files up to date.

    Args:
        checkout: A checkout that has its tracked files.
        tracked: The paths of the files that the working tree tracks.
        store: The store's folder, which is left out.
    """

    def __init__(self, checkout: Checkout, tracked: set[str], store: Path) -> None:
        self.checkout, self.store = checkout, store
        self._tracked = {checkout.origin / name for name in tracked}
        self._holders = {folder for path in (*self._tracked, store) for folder in path.parents}
        """The folders that hold a tracked file or the store."""
        self._receipt = checkout.mirror.with_name("untracked.json")
        self.large_folders: list[Path] = []
        """The folders below the repository's top level that were linked as a whole."""

    def bring(self) -> None:
        """Link or copy the working tree's untracked files into the checkout, and remove those that no longer exist.

        Files that trials wrote in the checkout stay.
        """
        brought = set(json.loads(self._receipt.read_text())) if self._receipt.exists() else set()
        wanted = {
            str(source): source for source in (*self._neighbours(), *self._within(self.checkout.origin))
        }
        for source in map(Path, brought - wanted.keys()):
            target = self._counterpart(source)
            if target.is_symlink() or _is_source(source):
                target.unlink(missing_ok=True)
        # A name that the checkout has of its own is a file that its commit tracks, or that a trial wrote.
        ours = {
            name: source
            for name, source in wanted.items()
            if name in brought or not os.path.lexists(self._counterpart(source))
        }
        if ours.keys() != brought:
            write_text(self._receipt, json.dumps(list(ours)))
        for source in ours.values():
            _place(source, self._counterpart(source))

    def _counterpart(self, source: Path) -> Path:
        return self.checkout.mirror / source.relative_to(self.checkout.mirrored)

    def _neighbours(self) -> Iterator[Path]:
        """Yield the files and folders next to the repository and next to its mirrored parents, such as `../data`."""
        origin = self.checkout.origin
        for folder in origin.parents:
            if folder.is_relative_to(self.checkout.mirrored) and folder != folder.parent:
                with suppress(PermissionError):
                    visible = (path for path in folder.iterdir() if not path.name.startswith("."))
                    yield from (path for path in visible if path not in (origin, self.store, *origin.parents))

    def _within(self, folder: Path, is_counted: bool = False) -> Iterator[Path]:
        """Yield the untracked paths in `folder` to link or copy, and make the matching subfolders in the checkout.

        `is_counted` says that `folder` is known to have at most `MOST_LINKS` entries, so subfolders need no
        counting.
        """
        for source in folder.iterdir():
            if source in self._tracked or source.name in LEFT_OUT or source == self.store:
                continue
            if source.is_symlink() or not source.is_dir():
                yield source
                continue
            target = self._counterpart(source)
            is_holder = source in self._holders
            if not is_holder and self._is_linked_whole(source, target, is_counted):
                yield source
            elif target.is_dir() or not os.path.lexists(target):
                target.mkdir(exist_ok=True)
                yield from self._within(source, is_counted=not is_holder)

    def _is_linked_whole(self, folder: Path, target: Path, is_counted: bool) -> bool:
        """Whether an untracked `folder` becomes a single link at `target`, rather than a real folder of links.

        Hidden, unreadable and large folders and virtual environments do. An existing `target` keeps its form.
        """
        if target.is_dir() and not target.is_symlink():
            return False
        is_tooling = folder.name.startswith(".") or (folder / "pyvenv.cfg").exists()
        if is_tooling or not os.access(folder, os.R_OK | os.X_OK):
            return True
        if not target.is_symlink() and (is_counted or not _is_large(folder)):
            return False
        if folder.parent != self.checkout.origin:
            self.large_folders.append(folder)
        return True


def _is_large(folder: Path) -> bool:
    sizes = itertools.accumulate(len(folders) + len(files) for _, folders, files in os.walk(folder))
    return any(size > MOST_LINKS for size in sizes)


def _is_source(path: Path) -> bool:
    return path.name.lower().endswith(SOURCES)


def _place(source: Path, target: Path) -> None:
    """Copy `source` to `target` if it is code or configuration and has changed. Link any other file or folder."""
    if not (_is_source(source) and source.is_file()):
        with suppress(FileExistsError):
            target.symlink_to(source)
    elif not (target.is_file() and filecmp.cmp(source, target)):
        with suppress(PermissionError), atomic(target) as temporary:
            shutil.copy2(source, temporary)
