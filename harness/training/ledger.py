"""The work done so far, as files named by content key. It imports no torch, so the driver reads it too.

A record is written last, after the files that it vouches for. Whatever a crash leaves behind is therefore
either whole or unknown, and resuming, branching and reusing a result are all one question: `start`.
"""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError
from safetensors import SafetensorError, safe_open

from harness.files import write_text
from harness.records import CurvePoint, EpochResult, Metrics, Record, Result
from harness.training.selection import selected_epoch, with_totals
from harness.training.trial import AnyTrial, Trial

Stored = TypeVar("Stored", bound=Record)
WEIGHTS, STATE, MIDWAY = "weights.safetensors", "state.safetensors", "midway.safetensors"


class EpochRecord(Record):
    steps: int
    seconds: float
    evaluation_seconds: float = 0.0
    finished_at: float
    payer: str
    curve: tuple[CurvePoint, ...]
    measured: dict[str, Metrics]
    """Evaluation key -> metric name -> value."""


@dataclass(frozen=True)
class Start:
    """Where a trial picks up."""

    done: int
    """Epochs that need no training."""
    until: int
    """The last epoch to train. It is an earlier one than the trial's last if only its weights are missing."""
    files: frozenset[Path]
    """The checkpoint files that it needs."""


def is_whole(path: Path) -> bool:
    """Whether a safetensors file is there and as long as its header says."""
    try:
        with safe_open(path, "np"):
            return True
    except (OSError, SafetensorError):
        return False


@dataclass(frozen=True)
class Ledger:
    root: Path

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
        return self.cache / "tokens" / f"{examples}-{encoder}.safetensors"

    def examples(self, examples: str) -> Path:
        return self.cache / "examples" / f"{examples}.parquet"

    def checkpoint(self, state: str, name: str) -> Path:
        return self.checkpoints / state / name

    def predictions(self, key: str) -> Path:
        return self.cache / "results" / key / "predictions.parquet"

    def _trial_file(self, key: str) -> Path:
        return self.cache / "results" / key / "trial.json"

    def _result_file(self, key: str) -> Path:
        return self.cache / "results" / key / "result.json"

    def _epoch_file(self, state: str) -> Path:
        return self.cache / "epochs" / f"{state}.json"

    def epoch(self, state: str) -> EpochRecord | None:
        return _read(EpochRecord, self._epoch_file(state))

    def write_epoch(self, state: str, record: EpochRecord) -> None:
        write_text(self._epoch_file(state), record.model_dump_json())

    def result(self, key: str) -> Result | None:
        result = _read(Result, self._result_file(key))
        return result if result and (self.predictions(key).exists() or not result.has_predictions) else None

    def trial(self, key: str) -> AnyTrial:
        """The trial that gave a result."""
        return TypeAdapter(AnyTrial).validate_json(self._trial_file(key).read_bytes())

    def write_result(self, trial: AnyTrial, result: Result) -> None:
        write_text(self._trial_file(trial.key), trial.model_dump_json())
        write_text(self._result_file(trial.key), result.model_dump_json())

    def forget(self, key: str) -> None:
        """Drop everything under a result key or a state key."""
        self._epoch_file(key).unlink(missing_ok=True)
        self._result_file(key).unlink(missing_ok=True)
        for folder in (self._result_file(key).parent, self.checkpoints / key):
            shutil.rmtree(folder, ignore_errors=True)

    def history(self, trial: Trial) -> list[EpochResult]:
        """The trial's first epochs, for as far as they have been trained and measured as it needs."""
        history = []
        for number, epoch in enumerate(trial.epochs, 1):
            record, wanted = self.epoch(trial.states[number]), trial.evaluations(number)
            if record is None or any(item.key not in record.measured for item in wanted.values()):
                break
            metrics = {
                f"{split}/{task}/{name}": value
                for (split, task), item in wanted.items()
                for name, value in record.measured[item.key].items()
            }
            shared = {
                name: getattr(record, name) for name in ("steps", "seconds", "finished_at", "payer", "curve")
            }
            history.append(
                EpochResult(number=number, stage=epoch.stage, metrics=with_totals(trial, metrics), **shared)
            )
        return history

    def start(self, trial: Trial) -> Start:
        """The latest point from which the files on disk let the trial go on."""
        history = self.history(trial)
        until = selected_epoch(trial, history) if len(history) == len(trial.epochs) else len(trial.epochs)
        for done in range(min(len(history), until), 0, -1):
            files = {self.checkpoint(trial.states[selected_epoch(trial, history[:done])], WEIGHTS)}
            if done < until and not trial.epochs[done].from_best:
                files |= {self.checkpoint(trial.states[done], name) for name in (WEIGHTS, STATE)}
            if all(map(is_whole, files)):
                return Start(done, until, frozenset(files))
        return Start(0, until, frozenset())

    def epochs_done(self, trial: Trial) -> int:
        """How many of its epochs need no more training."""
        start = self.start(trial)
        return len(trial.epochs) if start.done == start.until else start.done


def _read(kind: type[Stored], path: Path) -> Stored | None:
    """A record that is missing or damaged is work still to do."""
    try:
        return kind.model_validate_json(path.read_bytes())
    except (FileNotFoundError, ValidationError):
        return None
