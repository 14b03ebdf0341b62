"""`LoggedRun`: one run as a tool left it in a folder, and `Folder`: what each tool's reader is shown."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from harness.data.task import FileFormat
from harness.errors import InputError
from harness.formats.curves import LoggedCurve, logged_curve
from harness.metrics import Direction
from harness.numerals import looks_numeric, plain_number


@dataclass(eq=False)
class LoggedRun:
    """One run's settings and numbers."""

    path: Path
    """The run's folder, or its file if the run has no folder of its own."""
    tool: str
    settings: dict[str, Any] = field(default_factory=dict)
    """What the tool recorded, by dotted name."""
    curves: dict[str, LoggedCurve] = field(default_factory=dict)
    finals: dict[str, float] = field(default_factory=dict)
    """The results that the tool states. For any other metric, the result is the curve's last point."""
    clock: str = "step"
    """What the curves' steps count."""
    state: str = "finished"
    """The tool's word for how the run ended. A run counts as finished unless something shows otherwise."""
    kept_step: float | None = None
    """The step whose model the tool kept as the best, if `finals` are that model's."""
    directions: dict[str, Direction] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)
    """Notes for the user about the run. Each is a clause after which a message can list the runs' names."""
    about_result: str = ""
    """A note for the user on which point of the curves is the result. Not shown if the user chooses the point."""
    logger: str = ""
    """Which of the tool's loggers wrote the run, if the tool has several that may all write it."""
    parts: list[Path] = field(default_factory=list)
    """The subfolders that belong to this run, and so hold no runs of their own."""

    @property
    def is_empty(self) -> bool:
        return not self.curves and not self.finals

    @property
    def results(self) -> dict[str, float]:
        """The run's result under each metric."""
        return {name: curve.last for name, curve in self.curves.items()} | self.finals

    @property
    def last_step(self) -> float:
        return max((float(curve.steps[-1]) for curve in self.curves.values()), default=0.0)


def natural_order(text: str) -> list[str | int]:
    """A key that sorts `version_2` before `version_10`."""
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"([0-9]+)", text))]


@dataclass(frozen=True)
class Folder:
    """A folder that is listed once, however many readers look at it."""

    path: Path

    @cached_property
    def _entries(self) -> list[Path]:
        return sorted(self.path.iterdir(), key=lambda entry: natural_order(entry.name))

    @cached_property
    def files(self) -> list[Path]:
        """The files, without hidden ones such as the `._name` that macOS puts in archives."""
        return [entry for entry in self._entries if not entry.name.startswith(".") and entry.is_file()]

    @cached_property
    def subfolders(self) -> list[Path]:
        return [entry for entry in self._entries if not entry.name.startswith(".") and entry.is_dir()]

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset(entry.name for entry in self._entries)

    def first_of(self, *names: str) -> Path | None:
        """The path of the first of these names that the folder has."""
        return next((self.path / name for name in names if name in self.names), None)


def csv_rows(path: Path) -> Iterator[dict[str, str]]:
    """The rows of a tool's log in CSV. A log that has no row yet gives none."""
    from harness.data.readers.formats import read_sheet

    if path.stat().st_size < 100 and not path.read_bytes().strip(b' \r\n"'):
        return
    sheet = read_sheet(path, FileFormat(header=True), ["epoch", "step"])
    for row in zip(*(column.to_pylist() for column in sheet.columns), strict=True):
        if comma := next((cell for cell in row if "," in cell and looks_numeric(cell)), None):
            raise InputError(f"{path}: {comma} has a comma, so a spreadsheet may have rewritten this log.")
        yield dict(zip(sheet.names, row, strict=True))


def as_number(value: object) -> float | None:
    """A logged value as a number, NaN included. None for a blank, a boolean or any other text."""
    if isinstance(value, str):
        return plain_number(value)
    if isinstance(value, int | float) and not isinstance(value, bool):
        return plain_number(str(value))
    return None


def numbers_of(values: Mapping[str, object]) -> dict[str, float]:
    """The entries of a flat mapping that are numbers."""
    numbers = {name: as_number(value) for name, value in values.items()}
    return {name: number for name, number in numbers.items() if number is not None}


def curves_of_rows(rows: Iterable[Mapping[str, object]], clock: str) -> dict[str, LoggedCurve]:
    """Turn a log's rows into a curve for each column of numbers. A blank is a gap.

    Args:
        rows: Flat mappings, the oldest first.
        clock: The column of steps. A row that lacks it comes one step after the row before.

    Example:
        >>> curves = curves_of_rows([{"step": 5, "loss": "0.9", "acc": ""}, {"step": 9, "acc": 0.5}], "step")
        >>> {name: (curve.steps.tolist(), curve.last) for name, curve in curves.items()}
        {'loss': ([5.0], 0.9), 'acc': ([9.0], 0.5)}
    """
    steps, values = defaultdict(list), defaultdict(list)
    step = 0.0
    for row in rows:
        numbers = numbers_of(row)
        step = numbers.pop(clock, step + 1)
        for name, number in numbers.items():
            steps[name].append(step)
            values[name].append(number)
    return {name: logged_curve(steps[name], values[name]) for name in steps if name}
