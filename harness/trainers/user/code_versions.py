"""Resolve the `git` and `apply` of a study's arms to commits and trees, and check each tree out in the store."""

import os
import re
import shutil
import time
import uuid
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path, PurePath
from typing import NamedTuple

from harness.errors import InputError
from harness.files import digest, names_in, oldest_matches_first
from harness.records import CodeInfo
from harness.spec.code import CodeVersion
from harness.store.drivers import live_drivers
from harness.store.folder import this_driver
from harness.store.job_files import CLAIMS
from harness.trainers.user.checkout import Checkout
from harness.trainers.user.repository import SUBMODULE_MODE, Entry, GitError, Repository
from harness.trainers.user.untracked import MOST_LINKS, UntrackedFiles

KEPT_CHECKOUTS = 20
KEPT_SECONDS = 7 * 24 * 3600
"""A checkout is deleted once it is this old, and no longer among the `KEPT_CHECKOUTS` that were used last."""
LONGEST_DIFF = 30_000
LFS_POINTER = re.compile(rb"version https://git-lfs\S+\r?\noid sha256:([0-9a-f]{64})")
LONGEST_POINTER = 1024
BUILD_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
COMPILED = (".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".pyx", ".rs", ".f90")


class _Resolved(NamedTuple):
    commit: str | None
    """The ref's commit, or the working tree's HEAD. None in a repository without commits."""
    tree: str


class CodeVersions:
    """The versions of the code that one study runs. Each ref and each patch file is read once.

    Args:
        folder: The study's `workdir`.
        store: The store's folder.
        commits: The commits of the refs that are resolved already. Others are added.
    """

    def __init__(self, folder: Path, store: Path, commits: dict[str, str]) -> None:
        self.folder, self.store = folder, store
        self.notes: dict[str, None] = {}
        self._home = store / "checkouts"
        self._repository = Repository.holding(folder, self._home / ".objects")
        self._commits = commits
        self._subject = cache(self._repository.subject)
        self._resolved: dict[CodeVersion, _Resolved] = {}
        self._checkouts: dict[CodeVersion, Checkout] = {}
        self._diffs: dict[tuple[str, str], tuple[list[str], str]] = {}

    @cached_property
    def _head(self) -> str | None:
        with suppress(InputError):
            return self._repository.commit("HEAD")
        return None

    def _resolve(self, version: CodeVersion) -> _Resolved:
        if version not in self._resolved:
            commit = None
            if version.ref is not None:
                if version.ref not in self._commits:
                    self._commits[version.ref] = self._repository.commit(version.ref)
                commit = self._commits[version.ref]
            self._resolved[version] = _Resolved(
                commit or self._head, self._repository.tree(commit, version.patches)
            )
        return self._resolved[version]

    def describe(self, version: CodeVersion, reference: CodeVersion | None) -> CodeInfo:
        """Describe an arm's `version` of the code for a report, with the diff from the `reference` version if given."""
        commit, tree = self._resolve(version)
        files: list[str] = []
        diff = ""
        if reference is not None:
            trees = self._resolve(reference).tree, tree
            if trees not in self._diffs:
                self._diffs[trees] = self._repository.changed_files(*trees), self._repository.diff(*trees)
            files, diff = self._diffs[trees]
        if len(diff) > LONGEST_DIFF:
            diff = f"{diff[:LONGEST_DIFF]}\n[{len(diff) - LONGEST_DIFF:,} more characters]\n"
        is_edited = version.ref is None and self._resolve(CodeVersion()).tree != self._head_tree
        return CodeInfo(
            ref=version.ref,
            commit=commit or "",
            subject=self._subject(commit) if commit else "",
            is_edited=is_edited,
            patches=tuple(name for name, _ in version.patches),
            changed_files=tuple(files),
            diff=diff,
        )

    @cached_property
    def _head_tree(self) -> str | None:
        return self._head and self._repository.tree(self._head)

    def checkout(self, version: CodeVersion) -> Checkout:
        """Check a version of the code out in the store if need be, and add the working tree's untracked files."""
        if version not in self._checkouts:
            self._checkouts[version] = self._check_out(version)
        return self._checkouts[version]

    def _check_out(self, version: CodeVersion) -> Checkout:
        repository, resolved = self._repository, self._resolve(version)
        folder = self._home / digest(str(repository.root), *resolved)
        changed = repository.changed_files(self._resolve(CodeVersion()).tree, resolved.tree)
        tracked = repository.tracked_files()
        modules = {_installable_module(PurePath(path), tracked) for path in changed}
        checkout = Checkout(
            origin=repository.root,
            mirror=folder / "mirror",
            label=digest(version.settings),
            changed_modules=tuple(sorted(modules - {""})),
            changed_compiled=next((path for path in changed if path.endswith(COMPILED)), ""),
        )
        if not folder.exists():
            self._prune()
            self._export(resolved, checkout, folder)
        os.utime(folder)
        untracked = UntrackedFiles(checkout, tracked, self.store)
        untracked.bring()
        for large in untracked.large_folders:
            note = (
                f"{large.relative_to(repository.root)} has over {MOST_LINKS:,} untracked files, so other versions of "
                "the code see it as a link. os.walk and rglob do not enter a link from a folder above it."
            )
            self.notes[note] = None
        if not checkout.inside(self.folder).is_dir():
            raise InputError(f"that version has no folder {self.folder.relative_to(repository.root)}")
        return checkout

    def _export(self, resolved: _Resolved, checkout: Checkout, folder: Path) -> None:
        """Write a version's tracked files to `folder`.

        The files go to a temporary folder first, so that a killed process leaves no partial checkout.
        """
        temporary = self._home / f"{uuid.uuid4().hex}.part"
        try:
            root = temporary / checkout.root.relative_to(folder)
            _export_whole(self._repository, resolved, root)
            with suppress(OSError):  # Another command may have made the same checkout meanwhile.
                temporary.rename(folder)
        finally:
            shutil.rmtree(temporary, ignore_errors=True)

    def _prune(self) -> None:
        """Delete old checkouts, unless another command or a job may be running in one."""
        has_company = any(driver.name != this_driver() for driver in live_drivers(self.store))
        if has_company or names_in(self.store / CLAIMS):
            return
        folders = oldest_matches_first(self._home, "[!.]*")
        for folder in folders[:-KEPT_CHECKOUTS]:
            with suppress(OSError):
                if time.time() - folder.stat().st_mtime > KEPT_SECONDS:
                    shutil.rmtree(folder.rename(self._home / f"{uuid.uuid4().hex}.part"))


def _installable_module(path: PurePath, tracked: set[str]) -> str:
    """The top-level name under which pip would install a repository's file. Empty if pip would not install the file."""
    packages = [folder for folder in path.parents if folder.name and str(folder / "__init__.py") in tracked]
    if path.suffix != ".py" and not packages:
        return ""
    top = packages[-1] if packages else path.with_suffix("")
    project = top.parent.parent if top.parent.name == "src" else top.parent
    if any(str(project / name) in tracked for name in BUILD_FILES):
        return top.name
    return ""


def _export_whole(repository: Repository, resolved: _Resolved, target: Path) -> None:
    """Write a tree's files, with those of its submodules and of Git LFS."""
    repository.export(resolved.tree, resolved.commit, target)
    for entry in repository.entries(resolved.tree):
        if entry.mode == SUBMODULE_MODE:
            _export_submodule(repository, entry, target / entry.path)
        elif oid := _lfs_id(target / entry.path):
            _link_lfs_file(repository, entry.path, oid, target / entry.path)


def _export_submodule(repository: Repository, entry: Entry, target: Path) -> None:
    folder = repository.root / entry.path
    if not (folder / ".git").exists():
        if folder.is_dir():
            return  # The working tree does without the submodule too.
        raise InputError(
            f"that version has the submodule {entry.path}, and the working tree has no clone of it"
        )
    submodule = Repository(folder, repository.scratch)
    try:
        tree = submodule.tree(entry.id)
    except GitError:
        raise InputError(
            f"the submodule {entry.path} lacks the commit {entry.id[:10]}. Run git fetch in {folder}"
        ) from None
    _export_whole(submodule, _Resolved(entry.id, tree), target)


def _lfs_id(file: Path) -> str:
    """The SHA-256 of the content that a pointer of Git LFS stands for. Empty for any other file."""
    if file.is_symlink() or not file.is_file() or file.stat().st_size > LONGEST_POINTER:
        return ""
    pointer = LFS_POINTER.match(file.read_bytes())
    return pointer[1].decode() if pointer else ""


def _link_lfs_file(repository: Repository, path: str, oid: str, pointer: Path) -> None:
    """Replace a pointer of Git LFS by a link to its content, unless the working tree has only the pointer too."""
    in_working_tree = repository.root / path
    if _lfs_id(in_working_tree) == oid:
        return
    content = repository.git_path("objects").with_name("lfs") / "objects" / oid[:2] / oid[2:4] / oid
    if not content.is_file():
        raise InputError(
            f"{path} is kept by Git LFS, and that version of it has not been downloaded. Run git lfs fetch for the ref"
        )
    pointer.unlink()
    pointer.symlink_to(content)
