"""Record the files that a finished step wrote, and check whether the files have changed since."""

import uuid
from pathlib import Path
from typing import Any

from harness.files import digest, files_under, write_text
from harness.records import Record
from harness.store.ledger import Ledger, read_record
from harness.trainers.user.inputs import Inputs, Project, step_version_file


class StepOutputs(Record):
    """The files that a step wrote."""

    own: Inputs = {}
    """The files in the step's own folder, by their paths from that folder."""
    elsewhere: Inputs = {}
    """The files that the step wrote outside its folder, by their paths from the project's folder."""
    parsed: dict[str, Any] = {}
    """What the step's parser made of the arguments."""

    @property
    def content(self) -> str:
        """A digest of the files in the step's folder, or of those elsewhere if the folder is empty."""
        return digest({name: state.digest for name, state in (self.own or self.elsewhere).items()})


def _outputs_file(ledger: Ledger, key: str) -> Path:
    return ledger.inputs(key).with_name("outputs.json")


def read_outputs(ledger: Ledger, key: str) -> StepOutputs | None:
    """What the step with this key made when it last finished. None if the step has never finished."""
    return read_record(StepOutputs, _outputs_file(ledger, key))


def write_outputs(ledger: Ledger, key: str, outputs: StepOutputs) -> None:
    write_text(_outputs_file(ledger, key), outputs.model_dump_json())


def ensure_version(ledger: Ledger, key: str) -> None:
    """Store a random version id for the step with this key, unless the step already has a version.

    The results that follow from a step are valid for that version. A step that is made again after eviction keeps
    its version, and a step that `--retrain` discards loses it.
    """
    if not step_version_file(ledger, key).exists():
        write_text(step_version_file(ledger, key), uuid.uuid4().hex)


def names_in(folder: Path) -> set[str]:
    """The relative paths of all the files in a step's folder, apart from Python's bytecode."""
    return {str(path.relative_to(folder)) for path in files_under(folder) if "__pycache__" not in path.parts}


def present_states(project: Project, names: set[str]) -> Inputs:
    """The present state of each file in `names`, which are paths from the project's folder."""
    return {name: project.state(name) for name in sorted(names)}


def changed_files(folder: Path, ledger: Ledger, files: Inputs) -> list[str]:
    """The names of the recorded `files` in `folder` that are missing or have changed.

    A file's content is read only if the size, times or inode differ from the record.
    """
    return Project(folder, ledger).changed(files)
