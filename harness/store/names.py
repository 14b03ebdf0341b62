"""The tags and files by which runs are found again. These names are part of the store's format."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from harness.files import digest

KIND = "harness.kind"
"""Says whether an MLflow run is a `study`, a `trial` or a `step`."""
RECORD = "harness.record"
"""On a study's run, the id of the record that the run mirrors."""
TRIAL = "harness.trial"
STATE = "harness.state"
REASON = "harness.reason"
STORE = "harness.store"
UPDATED = "harness.updated"
RESULT = "harness.result"
PARENT = "mlflow.parentRunId"

MANIFEST = "manifest.json"
RESULT_FILE = "result.json"
PREDICTIONS = "predictions.parquet"


def trial_tag(study: str, arm: str, repeat: tuple[int, int | None], key: str) -> str:
    """The value of the `TRIAL` tag, which is unique to one arm and repeat of one study."""
    numbers = [number for number in repeat if number is not None]
    return digest(study, arm, *numbers, key)


def state_without_result(tags: Mapping[str, str]) -> Literal["pruned", "failed", "unfinished"]:
    """The state of a trial whose MLflow run has these tags and holds no result."""
    if tags.get(STATE) == "pruned":
        return "pruned"
    return "failed" if tags.get(STATE) == "failed" else "unfinished"


def log_path(root: Path, key: str) -> Path:
    """The file of a trial's output."""
    return root / "cache" / "results" / key / "output.log"


def slurm_log_path(root: Path, key: str) -> Path:
    """The file of what a trial's Slurm jobs printed outside the trial itself, such as why Slurm ended them."""
    return log_path(root, key).with_name("slurm.log")
