"""Recognise a file of results by its name, and read it in its format. `result_format.py` says how to add a format."""

from dataclasses import replace
from pathlib import Path

from harness.errors import InputError
from harness.formats import json_and_csv
from harness.formats.result_format import ResultFormat
from harness.formats.series import Series

FORMATS: list[ResultFormat] = [
    json_and_csv.FORMAT,
]
"""Every kind of result file. Of two files that are otherwise alike, the one of the earlier format is read first."""


def known_endings() -> dict[str, ResultFormat]:
    """The format of each ending of a file's name, in the order of `FORMATS`."""
    return {ending: result_format for result_format in FORMATS for ending in result_format.endings}


def ending_of(name: str) -> str:
    """The longest known ending of a file's name, or empty if no format recognises the file."""
    file_name = Path(name).name.removeprefix(".")
    return max(filter(file_name.endswith, known_endings()), key=len, default="")


def read_results(path: Path, name: str, before: Path | None = None) -> list[Series]:
    """Read the series in a file of results. Raises `InputError` if the file cannot be read.

    Args:
        path: The file, or a copy of it.
        name: The file's name as the user knows it, which decides the format. A file that no format recognises
            is tried as JSON or CSV.
        before: A copy of the file as an earlier run left it. What was there already is left out.
    """
    result_format = known_endings().get(ending_of(name), json_and_csv.FORMAT)
    try:
        if before is None:
            found = result_format.read(path, name)
        elif result_format.read_added:
            found = result_format.read_added(path, name, before)
        else:
            found = _read_added(result_format, path, name, before)
    except ValueError as error:
        raise InputError(f"{name} cannot be read ({error}).") from None
    return [series for series in found if series.points]


def _read_added(result_format: ResultFormat, path: Path, name: str, before: Path) -> list[Series]:
    """The points that a run appended to a file, or all points if the run wrote the file anew."""
    found = result_format.read(path, name)
    try:
        earlier = _points_as_text(result_format.read(before, name))
    except (InputError, ValueError):
        return found
    current = _points_as_text(found)
    is_kept = all(current.get(key, [])[: len(points)] == points for key, points in earlier.items())
    if not is_kept or current == earlier:
        return found
    return [
        replace(series, points=series.points[len(earlier.get(_identity(series), [])) :]) for series in found
    ]


def _identity(series: Series) -> object:
    return series.name, series.split, series.variant


def _points_as_text(found: list[Series]) -> dict[object, list[str]]:
    """Each series' points as texts, which are equal even where a value is NaN."""
    return {
        _identity(series): [repr((point.value, point.clock)) for point in series.points] for series in found
    }
