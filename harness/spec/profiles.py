"""Profiles: the scales at which a study can run. Each trainer applies a profile in its own way."""

from pathlib import Path

from harness.errors import InputError, suggest
from harness.files import PACKAGED
from harness.spec.document import read_document
from harness.spec.settings import Positive, PositiveCount, Settings, validate


class Profile(Settings):
    """A scale at which any study can run."""

    about: str = ""
    """A few words that describe the profile in the first line that a study prints."""
    encoder: str | None = None
    """The encoder to use in place of the recipe's, unless the arms compare encoders. `micro` is a tiny random one."""
    lr: Positive = 1.0
    """Multiplies learning rates where the encoder was replaced."""
    steps: Positive = 1.0
    """Multiplies each stage's `steps`."""
    synthetic: bool = False
    """Use generated data in place of the catalog's."""
    rows: dict[str, dict[str, PositiveCount]] = {}
    """The most rows to use, by data set (`own` for your files) and split."""
    train_sample: PositiveCount | None = None
    """The most rows on which train metrics are measured."""


def load_profile(name: str) -> Profile:
    """Load a packaged profile by name, or a profile file by path."""
    packaged = {path.stem: path for path in sorted((PACKAGED / "profiles").glob("*.yaml"))}
    path = packaged.get(name, Path(name))
    if not path.is_file():
        raise InputError(f"There is no profile '{name}'. {suggest(name, [*packaged, 'auto'])}")
    return validate(Profile, read_document(path), str(path))
