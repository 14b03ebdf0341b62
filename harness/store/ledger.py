"""The ledger: finished epochs and results, as files named by content key.

A record is written last, after the files that it refers to. So whatever a crash leaves behind is either whole
or unknown, and a record that is missing or damaged is simply work still to do.
"""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from pydantic import BaseModel, Field, ValidationError

from harness.files import oldest_matches_first, write_text
from harness.records import PREDICTIONS_FILE, CurvePoint, Metrics, Record, Result
from harness.store.names import log_path

if TYPE_CHECKING:
    import pandas as pd

Stored = TypeVar("Stored", bound=BaseModel)


class Redactable(Protocol):
    """The part of a trial's interface that the ledger uses."""

    def redacted(self) -> BaseModel:
        """The trial's settings without any secrets."""


class EpochRecord(Record):
    """A trained epoch, with every metric that any trial has measured at the end of the epoch."""

    steps: int
    seconds: float
    evaluation_seconds: float = 0.0
    finished_at: float
    trained_by: str = Field(alias="payer")
    """The tag of the run that is credited with the epoch's time."""
    curve: tuple[CurvePoint, ...]
    measured: dict[str, Metrics]
    """Evaluation key -> metric name -> value."""


@dataclass(frozen=True)
class Ledger:
    """Where each file of finished work lies in a store, and how epochs and results are read and written."""

    root: Path
    """The store's folder."""

    @property
    def cache(self) -> Path:
        return self.root / "cache"

    @property
    def checkpoints(self) -> Path:
        return self.root / "checkpoints"

    @property
    def tokenizers(self) -> Path:
        return self.cache / "tokenizers"

    def tokens(self, examples: str, encoder: str) -> Path:
        """The file of a set of tokenised examples. `examples` and `encoder` are the digests of the two."""
        return self.cache / "tokens" / f"{examples}-{encoder}.safetensors"

    def examples(self, examples: str) -> Path:
        """The file of a dev or test split's examples, given the digest of the examples."""
        return self.cache / "examples" / f"{examples}.parquet"

    def checkpoint(self, key: str, name: str) -> Path:
        """The path of a checkpoint under a result key or an epoch key."""
        return self.checkpoints / key / name

    def predictions(self, key: str, result: Result | None = None) -> Path:
        """The file of a trial's predictions. With a scored `result`, the predictions file that the result names."""
        name = result.predictions_file if result else PREDICTIONS_FILE
        return self.cache / "results" / key / name

    def read_predictions(self, key: str, columns: list[str]) -> "pd.DataFrame":
        import pandas as pd

        return pd.read_parquet(self.predictions(key), columns=columns)

    def evidence(self, key: str) -> Path:
        """The folder of all the output of a user's code. Absent if the release that ran the trial kept no evidence."""
        return self.cache / "results" / key / "evidence"

    def inputs(self, key: str) -> Path:
        """The file that lists the user's files that a trial used."""
        return self.cache / "results" / key / "inputs.json"

    def log(self, key: str) -> Path:
        """The file of a trial's output."""
        return log_path(self.root, key)

    def versions(self, recipe_key: str) -> Path:
        """A folder with an empty file for each result key of one recipe and seed."""
        return self.cache / "versions" / recipe_key

    def _trial_file(self, key: str) -> Path:
        return self.cache / "results" / key / "trial.json"

    def _result_file(self, key: str) -> Path:
        return self.cache / "results" / key / "result.json"

    def _epoch_file(self, key: str) -> Path:
        return self.cache / "epochs" / f"{key}.json"

    def epoch(self, key: str) -> EpochRecord | None:
        """The record of a finished epoch. None if the record is missing or damaged."""
        return read_record(EpochRecord, self._epoch_file(key))

    def write_epoch(self, key: str, record: EpochRecord) -> None:
        write_text(self._epoch_file(key), record.model_dump_json())

    def result(self, key: str) -> Result | None:
        """A trial's stored result. None if the result is missing or damaged, or has lost the predictions file."""
        result = read_record(Result, self._result_file(key))
        if result and result.has_predictions and not self.predictions(key).exists():
            return None
        return result

    def has_result(self, key: str) -> bool:
        """Whether a result's file exists. Unlike `result`, this reads and checks nothing."""
        return self._result_file(key).exists()

    def result_keys(self) -> list[str]:
        """The keys of all stored results, the oldest first."""
        return [path.parent.name for path in oldest_matches_first(self.cache / "results", "*/result.json")]

    def trial(self, key: str) -> dict[str, Any]:
        """The settings of the trial that gave a result, without any secrets."""
        return json.loads(self._trial_file(key).read_bytes())

    def write_result(self, key: str, trial: Redactable, result: Result) -> None:
        """Store a trial's settings and result, which makes the trial finished. Write any predictions first."""
        write_text(self._trial_file(key), trial.redacted().model_dump_json())
        write_text(self._result_file(key), result.model_dump_json())

    def withdraw_result(self, key: str) -> None:
        """Make a finished trial unfinished, and keep all else that is stored under its key."""
        self._result_file(key).unlink(missing_ok=True)

    def forget(self, key: str) -> None:
        """Delete everything that is stored under a result key or an epoch key, checkpoints included."""
        self._epoch_file(key).unlink(missing_ok=True)
        self._result_file(key).unlink(missing_ok=True)
        for folder in (self._result_file(key).parent, self.checkpoints / key):
            shutil.rmtree(folder, ignore_errors=True)


def read_record(kind: type[Stored], path: Path) -> Stored | None:
    """Read a JSON file as a pydantic model. Returns None if the file is missing or damaged."""
    try:
        return kind.model_validate_json(path.read_bytes())
    except (FileNotFoundError, ValidationError):
        return None
