"""Read a run in MLflow's file format, without importing MLflow.

A run that is still being made, or is being deleted, lacks some parts. Those are passed over.
"""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from harness.errors import InputError
from harness.files import files_under


class Logged(NamedTuple):
    """One logged value of a metric. Of a metric's values, MLflow shows the one that sorts last."""

    step: int
    milliseconds: int
    value: float


@dataclass(frozen=True)
class RunFolder:
    """The folder of one MLflow run."""

    path: Path

    def files(self, kind: str) -> dict[str, Path]:
        """The files of the run's `params`, `tags`, `metrics` or `artifacts`, by name. Hidden files are left out."""
        folder = self.path / kind
        found = (path for path in sorted(files_under(folder)) if not path.name.startswith("."))
        return {path.relative_to(folder).as_posix(): path for path in found if path.is_file()}

    def texts(self, kind: str) -> dict[str, str]:
        """The text of each of the run's `params`, `tags` or `metrics`, by name."""
        texts = {}
        for name, path in self.files(kind).items():
            with suppress(FileNotFoundError):
                texts[name] = path.read_text("utf-8", errors="replace")
        return texts

    def metrics(self) -> dict[str, list[Logged]]:
        """Each metric's values in the order in which they were logged."""
        return {
            name: _history(text, self.path / "metrics" / name) for name, text in self.texts("metrics").items()
        }

    @property
    def is_nested(self) -> bool:
        return (self.path / "tags" / "mlflow.parentRunId").exists()


def _history(text: str, path: Path) -> list[Logged]:
    """Parse the text of a metric's file. Each line is a time, a value and, since MLflow 1.0, a step."""
    *whole, unended = text.split("\n")
    try:
        history = [_logged(line) for line in whole if line.strip()]
    except ValueError:
        raise InputError(f"{path}: this file of an MLflow metric is damaged.") from None
    # A last line that has no end may still be being written.
    with suppress(ValueError):
        history.append(_logged(unended))
    return history


def _logged(line: str) -> Logged:
    time, value, step, *_ = (*line.split(), "0")
    return Logged(int(step), int(time), float(value))
