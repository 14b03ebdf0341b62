"""`study.json`, the main file of a study's record: the manifest, and the state of each trial.

The driver keeps the file fresh while a study runs. This module imports no large library, so that `harness.status`
starts at once. Reading takes no lock that a driver could want, and writes nothing.
"""

import json
import shlex
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict

from harness.files import digest, matches, write_text
from harness.store.drivers import live_drivers
from harness.store.folder import released_driver

RECORDS = "records"
STATE_FILE = "study.json"
HEARTBEAT_SECONDS = 10
"""How often a driver rewrites the file when nothing has changed."""


class TrialState(TypedDict):
    """One arm on one repeat."""

    arm: str
    seed: int
    fold: NotRequired[int]
    key: str
    state: str
    """One of `records.State`, or `running`."""
    result: NotRequired[str]
    """For a complete trial, the stem of the files in the record's `results` folder."""
    score: NotRequired[float]
    """The total score on dev, where higher is better."""
    origins: NotRequired[dict[str, str]]
    """By metric, the line or the file in which a user's code gave the number. The score's origin comes first."""
    reason: NotRequired[str]
    """Why the trial failed."""
    details: NotRequired[str]
    """The failure's traceback, unless the trial's log holds it."""
    since: NotRequired[float]
    """When a running trial started."""
    progress: NotRequired[str]
    """How far a running trial has come, in words."""


class StepState(TypedDict):
    """One run of a pipeline's step."""

    name: str
    label: str
    """The step's name with the values that this run uses, such as `pretrain (vocab=500, seed 1)`."""
    seed: NotRequired[int]
    key: str
    state: Literal["complete", "running", "failed", "unfinished"]
    reason: NotRequired[str]
    since: NotRequired[float]


@dataclass(frozen=True)
class StudyState:
    """The content of `study.json`."""

    manifest: dict[str, Any]
    """A `records.Manifest`, as JSON values."""
    trials: list[TrialState]
    updated_at: float
    driver: str
    """The process that is running the study. Empty once a driver has stopped in good order."""
    done: bool
    """False while there are trials to come, even trials that are not listed yet."""
    seconds_left: float | None
    """The driver's estimate for its whole command."""
    metric: str
    """With `split` and `sign`, the study's `records.ShownMetric`."""
    split: str
    sign: int
    steps: list[StepState] = field(default_factory=list)
    cluster_flags: Sequence[str] = ()
    """The flags with which the command ran its trials on a cluster. The manifest's command leaves them out."""

    @property
    def name(self) -> str:
        return self.manifest["name"]

    @property
    def source(self) -> str:
        return self.manifest["source"]

    @property
    def profile(self) -> str:
        return self.manifest["profile"]

    @property
    def command(self) -> str:
        """The command line that resumes the study, with the same cluster flags as before."""
        return f"{self.manifest['command']} {shlex.join(self.cluster_flags)}".rstrip()


def study_folder(root: Path, name: str, source: str, profile: str) -> Path:
    """The folder of one study file under one profile. Each run of the study has a record in a subfolder."""
    return root / RECORDS / digest(name, source, profile)


def write_state(record: Path, state: StudyState) -> None:
    """Replace the state in a record's folder, atomically."""
    write_text(record / STATE_FILE, json.dumps(vars(state)))


def read_states(folder: Path, pattern: str) -> Iterator[tuple[Path, StudyState]]:
    """Each record's folder and state, for the subfolders of `folder` that match a glob pattern."""
    for path in matches(folder, f"{pattern}/{STATE_FILE}"):
        try:
            state = StudyState(**json.loads(path.read_bytes()))
        except FileNotFoundError:
            continue
        except (ValueError, TypeError):
            print(
                f"warning: {path} is damaged, so that run is left out. Delete its folder, and run the study "
                "again, which trains nothing that has finished.",
                file=sys.stderr,
            )
            continue
        yield path.parent, state


def all_states(root: Path) -> Iterator[tuple[Path, StudyState]]:
    """The folder and state of every record in a store."""
    return read_states(root / RECORDS, "*/*")


def is_live(root: Path, state: StudyState) -> bool:
    """Whether the driver that last wrote a study's state is still running."""
    if not state.driver:
        return False
    if released_driver(root) == state.driver:
        return True
    return any(driver.name == state.driver and state.name in driver.studies for driver in live_drivers(root))
