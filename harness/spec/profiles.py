"""Profiles: the scales at which a study can run. Each trainer applies them in its own way."""

from pathlib import Path

from harness.errors import InputError, suggest
from harness.files import PACKAGED
from harness.spec.document import read_document
from harness.spec.settings import Positive, PositiveCount, Settings, validate


class Profile(Settings):
    """A scale at which any study can run."""

    about: str = ""
    """A few words for the first line printed."""
    encoder: str | None = None
    """Replaces the recipe's encoder, unless the arms compare encoders. `micro` is a tiny random one."""
    lr: Positive = 1.0
    """Multiplies learning rates where the encoder was replaced."""
    steps: Positive = 1.0
    """Multiplies each stage's `steps`."""
    synthetic: bool = False
    """Use generated data in place of the catalog's."""
    rows: dict[str, dict[str, PositiveCount]] = {}
    """The most rows, by data set (`own` for your files) and split."""
    train_sample: PositiveCount | None = None
    """The most rows on which train metrics are measured."""


def load_profile(name: str) -> Profile:
    """A packaged profile by name, or a profile file."""
    packaged = {path.stem: path for path in sorted((PACKAGED / "profiles").glob("*.yaml"))}
    path = packaged.get(name, Path(name))
    if not path.is_file():
        raise InputError(f"There is no profile '{name}'. {suggest(name, [*packaged, 'auto'])}")
    return validate(Profile, read_document(path), str(path))
