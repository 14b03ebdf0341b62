"""The study's `metrics` key: where a script's results are."""

import re
from collections.abc import Mapping
from typing import Annotated

from pydantic import AfterValidator, Field

from harness.formats.patterns import value_group
from harness.spec.settings import Settings, Text

WHOLE_SOURCES = ("stdout", "mlflow", "tensorboard")
"""The values of `metrics` that name a source. Any other text is a file's path."""
EVERY_NAME = ""
"""Stands in for a pattern, and asks for every named number in the output."""


def _usable(pattern: str) -> str:
    value_group(pattern)
    return pattern


class InFile(Settings):
    """A metric in a file of results."""

    file: Annotated[str, Field(min_length=1)]
    """The file's path, which may hold placeholders and `*`."""
    key: Text | None = None
    """The metric's column or dotted key in the file. The default is the metric's name."""


class InTensorBoard(Settings):
    """A metric that the script logs to TensorBoard."""

    tensorboard: Annotated[str, Field(min_length=1)]
    """The scalar's tag. Where several runs have the tag, put the run's folder first: `validation/epoch_loss`."""


class InMlflow(Settings):
    """A metric that the script logs to MLflow."""

    mlflow: Annotated[str, Field(min_length=1)]
    """The key under which the script logs the metric."""


Place = Annotated[str, AfterValidator(_usable)] | InFile | InTensorBoard | InMlflow
"""Where one metric is. A text is a pattern for printed lines."""
Places = Annotated[dict[Annotated[str, Field(pattern=r"\S")], Place], Field(min_length=1)]
Wanted = str | Mapping[str, Place] | None
"""The value of `metrics`: a source, a path, or a place for each name. None asks for all sources."""


def printed_patterns(wanted: Wanted) -> list[str]:
    """The patterns by which the script's output must be read, which may be just `EVERY_NAME`."""
    if isinstance(wanted, Mapping):
        return list(dict.fromkeys(place for place in wanted.values() if isinstance(place, str)))
    if wanted in (None, "stdout"):
        return [EVERY_NAME]
    return []


def named_files(wanted: Wanted) -> list[str]:
    """The paths that `metrics` names, with any placeholders still in them."""
    if isinstance(wanted, Mapping):
        return list(dict.fromkeys(place.file for place in wanted.values() if isinstance(place, InFile)))
    if wanted is None or wanted in WHOLE_SOURCES:
        return []
    return [wanted]


def needs(wanted: Wanted, kind: str) -> bool:
    """Whether `metrics` names a kind of source outright. `kind` is `tensorboard` or `mlflow`."""
    if isinstance(wanted, Mapping):
        return any(hasattr(place, kind) for place in wanted.values())
    return wanted == kind


def looks_like_a_pattern(text: str) -> bool:
    """Whether a text that stands where a path is expected is more likely a regular expression."""
    return bool(re.search(r"\(.*(\\[Sdw]|\[\d|\.[+*]).*\)", text))
