"""Where an arm with `git` or `apply` runs: a folder in the store that stands in for the user's repository."""

from pathlib import Path

from harness.spec.settings import Settings

LEVELS_ABOVE = 2
"""How many folders above the repository are mirrored, so that a path such as `../data` still works."""


class Checkout(Settings):
    """One version of the user's code, on disk."""

    origin: Path
    """The top folder of the user's working tree."""
    mirror: Path
    """The folder in the store that mirrors the user's folder `mirrored`, and contains the checkout."""
    label: str
    """The ref and the patches as the study names them. It stays the same when the ref moves."""
    changed_modules: tuple[str, ...] = ()
    """The project's installable packages and modules that differ from the working tree's."""
    changed_compiled: str = ""
    """A source file in a compiled language that differs from the working tree's, if there is one."""

    @property
    def mirrored(self) -> Path:
        """The user's folder that `mirror` stands for, which is at most `LEVELS_ABOVE` levels above `origin`."""
        return [self.origin, *self.origin.parents][: LEVELS_ABOVE + 1][-1]

    @property
    def root(self) -> Path:
        """The checkout's top folder, which corresponds to `origin` in the working tree."""
        return self.mirror / self.origin.relative_to(self.mirrored)

    def inside(self, path: Path) -> Path:
        """Convert an absolute path in the working tree to the same path in the checkout. Other paths are unchanged."""
        if path.is_relative_to(self.origin) and not path.is_relative_to(self.mirror):
            return self.root / path.relative_to(self.origin)
        return path

    def outside(self, path: Path) -> Path:
        """The user's own path that an absolute path in the checkout stands for. Any other path stays as it is."""
        if path.is_relative_to(self.mirror):
            return self.mirrored / path.relative_to(self.mirror)
        return path
