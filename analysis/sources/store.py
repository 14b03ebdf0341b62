"""Find stored studies by the names that a user gives them."""

from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

from harness.errors import InputError, suggest
from harness.files import PACKAGED

if TYPE_CHECKING:
    from harness.store.reading import StoredStudy

SUFFIXES = (".yaml", ".yml", ".json")


def read_all(store: Path) -> list["StoredStudy"]:
    """Every stored run, newest first."""
    from harness.store.reading import stored_studies

    if not (studies := stored_studies(store)):
        raise InputError(f"{store}: the store holds no study. Run one with `python -m harness.study STUDY`.")
    return studies


def _sources(given: str) -> set[PurePath]:
    """What a manifest would call this path: absolute, or relative to the packaged studies."""
    path = Path(given).resolve()
    return {path, PurePath(given), *([path.relative_to(PACKAGED)] if path.is_relative_to(PACKAGED) else [])}


def matching(runs: Sequence["StoredStudy"], given: str) -> list["StoredStudy"]:
    """The runs of a study file, else of the files in a folder, else of files with that stem."""
    sources, path = _sources(given), PurePath(given)
    stem = path.stem if path.suffix in SUFFIXES else path.name
    found = (
        [run for run in runs if PurePath(run.manifest.source) in sources]
        or [run for run in runs if run.manifest.name == given]
        or [run for run in runs if PurePath(run.manifest.source).parent in sources]
        or [run for run in runs if run.manifest.name == stem]
    )
    if not found:
        names = sorted({run.manifest.name for run in runs})
        raise InputError(f"{given}: the store holds no run of this study. {suggest(stem, names)}")
    return found


def with_profile(runs: Sequence["StoredStudy"], profile: str | None, what: str) -> list["StoredStudy"]:
    # No run is stored as `auto`: it stands for whichever profile it turned into.
    found = [run for run in runs if profile in (None, "auto", run.manifest.profile)]
    if profile and not found:
        profiles = sorted({run.manifest.profile for run in runs})
        raise InputError(f"{what}: no run has the profile '{profile}'. {suggest(profile, profiles)}")
    return found


def find_one(name: str, store: Path, profile: str | None) -> "StoredStudy":
    runs = with_profile(matching(read_all(store), name), profile, name)
    if len(names := sorted({run.manifest.name for run in runs})) > 1:
        raise InputError(f"{name}: this folder holds several studies. Name one of: {', '.join(names)}.")
    return runs[0]
