"""Read versions of the user's code from git, and write nothing to the user's repository.

Each command gets an index of its own, and new objects go to a folder in the store.
"""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

from harness.errors import InputError, suggest
from harness.wording import first_few

SUBMODULE_MODE = "160000"
HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX", "GIT_OBJECT_DIRECTORY")
"""Inside a git hook, these would point every command at the user's own index."""
SETTINGS = (
    "core.hooksPath=/dev/null",
    "core.splitIndex=false",
    "core.fsmonitor=false",
    "core.quotePath=false",
)
NOT_SPARSE = ("core.sparseCheckout=false", "index.sparse=false")


class GitError(InputError):
    """A git command failed. The text is git's own."""


class Entry(NamedTuple):
    """A file or a submodule in a tree."""

    path: str
    mode: str
    id: str


def run_git(folder: Path, *words: str | Path, **variables: str) -> str:
    """Run `git` with the arguments `words` in `folder`, with `variables` added to the environment. Returns stdout."""
    environment = {name: value for name, value in os.environ.items() if name not in HOOK_VARIABLES}
    environment |= {"GIT_OPTIONAL_LOCKS": "0", "GIT_LFS_SKIP_SMUDGE": "1", **variables}
    settings = [word for setting in (*SETTINGS, *NOT_SPARSE) for word in ("-c", setting)]
    try:
        ended = subprocess.run(
            ["git", *settings, *words], cwd=folder, env=environment, capture_output=True, check=False
        )
    except FileNotFoundError:
        raise InputError("'git' and 'apply' need the program git, which is not on the PATH.") from None
    if ended.returncode:
        raise GitError(" ".join(os.fsdecode(ended.stderr).split()).rstrip("."))
    return os.fsdecode(ended.stdout)


@dataclass(frozen=True)
class Repository:
    """The user's repository, or one of its submodules."""

    root: Path
    scratch: Path
    """The folder in the store for the objects that patches and uncommitted edits make."""

    @classmethod
    def holding(cls, folder: Path, scratch: Path) -> Self:
        try:
            return cls(Path(run_git(folder, "rev-parse", "--show-toplevel").rstrip("\n")), scratch)
        except GitError as error:
            raise InputError(
                f"'git', 'apply' and the gate need a git repository, and git finds none that holds {folder} ({error})"
            ) from None

    def git_path(self, name: str) -> Path:
        """The path of a file or a folder within `.git`."""
        return self.root / run_git(self.root, "rev-parse", "--git-path", name).rstrip("\n")

    @cached_property
    def _object_variables(self) -> dict[str, str]:
        self.scratch.mkdir(parents=True, exist_ok=True)
        quoted = str(self.git_path("objects")).replace("\\", "\\\\").replace('"', '\\"')
        return {"GIT_OBJECT_DIRECTORY": str(self.scratch), "GIT_ALTERNATE_OBJECT_DIRECTORIES": f'"{quoted}"'}

    def _git(self, *words: str | Path, **variables: str) -> str:
        return run_git(self.root, *words, **self._object_variables, **variables)

    @contextmanager
    def _own_index(self) -> Iterator[dict[str, str]]:
        """Yield the variables that make git use a new, empty index."""
        with tempfile.TemporaryDirectory() as folder:
            yield {"GIT_INDEX_FILE": str(Path(folder, "index"))}

    def commit(self, ref: str) -> str:
        """The commit that a ref stands for. A ref that could mean a tag or a branch is refused."""
        names = self._git(
            "for-each-ref", "--format=%(refname)", "refs/heads", "refs/tags", "refs/remotes"
        ).split()
        if {f"refs/heads/{ref}", f"refs/tags/{ref}"} <= set(names):
            raise InputError(f"'{ref}' is both a branch and a tag. Write heads/{ref} or tags/{ref}")
        try:
            return self._git("rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}").strip()
        except (GitError, ValueError):
            raise InputError(self._why_unknown(ref, [name.split("/", 2)[2] for name in names])) from None

    def _why_unknown(self, ref: str, known: Sequence[str]) -> str:
        message = f"the repository {self.root} has no commit '{ref}'."
        remote = [name for name in known if name.partition("/")[2] == ref]
        if remote:
            return f"{message} Did you mean '{remote[0]}'?"
        if self.git_path("shallow").exists():
            return (
                f"{message} It is a shallow clone, so fetch that ref, or all with git fetch --unshallow. "
                "In GitHub Actions, set fetch-depth: 0."
            )
        return f"{message} {suggest(ref, known)}"

    def subject(self, commit: str) -> str:
        """The first line of a commit's message."""
        return self._git("log", "-1", "--no-show-signature", "--format=%s", commit, "--").strip()

    def tree(self, commit: str | None, patches: Sequence[tuple[str, Path]] = ()) -> str:
        """The id of the git tree that results from applying `patches`, as pairs of name and file, to `commit`.

        If `commit` is None, the patches are applied to the working tree's tracked files, with any uncommitted
        edits.
        """
        with self._own_index() as index:
            if commit:
                self._git("read-tree", commit, **index)
            elif self.git_path("index").exists():
                shutil.copy2(self.git_path("index"), index["GIT_INDEX_FILE"])
                self._git("-c", "core.sparseCheckout=true", "add", "--update", **index)
            for place, (name, file) in enumerate(patches):
                self._apply(name, file, [earlier for earlier, _ in patches[:place]], index)
            return self._git("write-tree", **index).strip()

    def _apply(self, name: str, file: Path, earlier: list[str], index: dict[str, str]) -> None:
        try:
            self._git("apply", "--cached", "--whitespace=nowarn", file, **index)
        except GitError as refusal:
            try:
                # In a stack of patches, the lines around a change may be those of a patch that is left out.
                self._git("apply", "--cached", "--whitespace=nowarn", "--3way", file, **index)
            except GitError:
                after = f" after {first_few(earlier)}" if earlier else ""
                raise InputError(
                    f"the patch '{name}' ({file}) does not apply{after}. git says: {refusal}"
                ) from None

    def entries(self, tree: str) -> list[Entry]:
        lines = self._git("ls-tree", "-r", "-z", "--full-tree", tree).split("\0")[:-1]
        fields = (line.split(maxsplit=2) for line in lines)
        return [Entry(rest.partition("\t")[2], mode, rest.partition("\t")[0]) for mode, _, rest in fields]

    def tracked_files(self) -> set[str]:
        """The paths of the files that the working tree tracks, those of its submodules too."""
        return set(run_git(self.root, "ls-files", "-z", "--recurse-submodules").split("\0")[:-1])

    def changed_files(self, old_tree: str, new_tree: str) -> list[str]:
        return self._git("diff-tree", "-r", "-z", "--name-only", old_tree, new_tree).split("\0")[:-1]

    def diff(self, old_tree: str, new_tree: str) -> str:
        """The patch from one tree to another. Bytes that are no text are replaced."""
        patch = self._git("diff-tree", "-r", "-p", "-M", old_tree, new_tree)
        return os.fsencode(patch).decode(errors="replace")

    def export(self, tree: str, commit: str | None, target: Path) -> None:
        """Write the files of `tree` to the new folder `target`.

        The folder also becomes a git repository whose HEAD is `commit`, for scripts that log their commit.
        """
        target.mkdir(parents=True, exist_ok=True)
        object_format = run_git(self.root, "rev-parse", "--show-object-format").strip()
        run_git(target, "init", "--quiet", "--template=", GIT_DEFAULT_HASH=object_format)
        own = target / ".git"
        (own / "objects/info/alternates").write_text(f"{self.git_path('objects')}\n{self.scratch}\n")
        if commit:
            (own / "HEAD").write_text(f"{commit}\n")
        if self.git_path("shallow").exists():
            shutil.copy(self.git_path("shallow"), own)
        index = str(own / "index")
        self._git("read-tree", tree, GIT_INDEX_FILE=index)
        self._git("checkout-index", "--all", f"--prefix={target}/", GIT_INDEX_FILE=index)
