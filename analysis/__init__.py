"""Statistics, tables, figures and reports, computed from what the store holds."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from analysis.frames import StudyFrames

__all__ = ["StudyFrames", "load_study"]


def load_study(
    name: str | Path, *, store: str | Path = "mlruns", profile: str | None = None
) -> "StudyFrames":
    """The latest run of a study, as DataFrames. `name` is the study file's stem or path."""
    from analysis.frames import StudyFrames
    from analysis.sources.store import find_one

    return StudyFrames(find_one(str(name), Path(store), profile).load())


def __getattr__(name: str) -> object:
    # On first use, so that a command's --help does not wait for pandas.
    if name != "StudyFrames":
        raise AttributeError(f"module 'analysis' has no attribute '{name}'")
    from analysis.frames import StudyFrames

    return StudyFrames
