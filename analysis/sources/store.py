"""Find stored studies by the names that a user gives them.

The store's records come first. MLflow is asked only for what no record has.
"""

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from harness.errors import InputError, ResourceError, suggest
from harness.files import PACKAGED

if TYPE_CHECKING:
    from harness.store.record import StoredStudy

SUFFIXES = (".yaml", ".yml", ".json")
Choice = TypeVar("Choice")


class Listing(NamedTuple):
    """The runs to choose from."""

    runs: list["StoredStudy"]
    """The recorded runs, the newest first, and then likewise any runs that only MLflow has."""
    mlflow_ids: dict[str, str] = {}
    """The id of each record's run in MLflow, by the record's id. Empty unless MLflow was asked."""


def choose_runs(store: Path, choose: Callable[[Listing], Choice], wants_all: bool = False) -> Choice:
    """Choose among a store's records or, if the records do not hold what is wanted, among MLflow's runs too.

    Args:
        store: The store's folder.
        choose: Makes the choice, and raises `InputError` if the listing lacks what is wanted.
        wants_all: Whether every study is wanted, so that MLflow is asked in any case.
    """
    from harness.store.reading import recorded_studies

    recorded = recorded_studies(store)
    if recorded and not wants_all:
        with suppress(InputError):
            return choose(Listing(recorded))
    listing = _with_logged_runs(store, recorded)
    if not listing.runs:
        raise InputError(f"{store}: the store holds no study. Run one with `python -m harness.study STUDY`.")
    return choose(listing)


def _with_logged_runs(store: Path, recorded: list["StoredStudy"]) -> Listing:
    from harness.store.logged import logged_studies

    try:
        logged = logged_studies(store)
    except ResourceError as error:
        if not recorded:
            raise
        print(f"warning: only the store's own records are read. {error}", file=sys.stderr)
        logged = []
    runs = list(recorded)
    mlflow_ids: dict[str, str] = {}
    for run in logged:
        record = next(filter(run.mirrors, recorded), None)
        if record is None:
            runs.append(run)
        else:
            mlflow_ids.setdefault(record.run_id, run.run_id)
    return Listing(runs, mlflow_ids)


def _sources(given: str) -> set[PurePath]:
    """What a manifest might call a path: the path as given, absolute, or relative to the packaged studies."""
    path = Path(given).resolve()
    sources = {path, PurePath(given)}
    if path.is_relative_to(PACKAGED):
        sources.add(path.relative_to(PACKAGED))
    return sources


def matching(runs: Sequence["StoredStudy"], given: str) -> list["StoredStudy"]:
    """The stored runs of the study that the user calls `given`. Raises an InputError if there are none.

    `given` is tried as a study file's path, as a study's name, and as a folder of study files. Last, its stem is tried
    as a study's name.
    """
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
    """The runs that were made with `profile`, or all runs if `profile` is None or "auto".

    If no run has the profile, this raises an InputError that starts with `what`, the user's name for the study.
    """
    # No run is stored as `auto`, which stands for whichever profile it turned into.
    found = [run for run in runs if profile in (None, "auto", run.manifest.profile)]
    if profile and not found:
        profiles = sorted({run.manifest.profile for run in runs})
        raise InputError(f"{what}: no run has the profile '{profile}'. {suggest(profile, profiles)}")
    return found


def find_one(name: str, store: Path, profile: str | None) -> "StoredStudy":
    """The latest run of one study.

    Args:
        name: The study's name, or the path of its file.
        store: The store's folder.
        profile: If given, only runs with this profile count.
    """
    runs = choose_runs(store, lambda listing: with_profile(matching(listing.runs, name), profile, name))
    names = sorted({run.manifest.name for run in runs})
    if len(names) > 1:
        raise InputError(f"{name}: this folder holds several studies. Name one of: {', '.join(names)}.")
    return runs[0]
