"""The tags and files by which runs are found again. They are part of the store's format."""

from pathlib import Path

from harness.files import digest

KIND, TRIAL, STATE, REASON = "harness.kind", "harness.trial", "harness.state", "harness.reason"
STORE, UPDATED, RESULT = "harness.store", "harness.updated", "harness.result"
MANIFEST, RESULT_FILE, PREDICTIONS = "manifest.json", "result.json", "predictions.parquet"
PARENT = "mlflow.parentRunId"


def trial_tag(study: str, arm: str, seed: int, key: str) -> str:
    """What makes a trial's run unique."""
    return digest(study, arm, seed, key)


def log_path(root: Path, key: str) -> Path:
    return root / "cache" / "results" / key / "output.log"
