"""Remember which studies are fully logged to MLflow and Optuna, so that a rerun can skip importing both libraries."""

import json
import os
from contextlib import suppress
from pathlib import Path

from harness.files import digest, write_text
from harness.store.client import artifact_folder

DATABASES = ("mlflow.db", "optuna.db")


class MirrorReceipts:
    """A digest, or receipt, for each study that is fully logged to a store's own MLflow and Optuna databases.

    Any other write to either database, such as by MLflow's UI, invalidates all the receipts.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self._file = root / "cache" / "mirrored.json"
        self._by_study: dict[str, str] = {}
        with suppress(OSError, ValueError, KeyError):
            stored = json.loads(self._file.read_bytes())
            if stored["databases"] == self._state_of_databases():
                self._by_study = stored["studies"]

    def _state_of_databases(self) -> list[list[int]]:
        """Each database's size, time of change and inode. Raises `OSError` if a database is missing."""
        found = ((self.root / name).stat() for name in DATABASES)
        return [[status.st_size, status.st_mtime_ns, status.st_ino] for status in found]

    def _receipt(self, study: str, content: str) -> str:
        """A digest of what was logged for a study, and of the names of the artifacts that it has now."""
        folder = self.root / "artifacts" / artifact_folder(study)
        return digest(
            content,
            sorted((os.path.relpath(top, folder), sorted(names)) for top, _, names in os.walk(folder)),
        )

    def hold(self, contents: dict[str, str]) -> bool:
        """Whether MLflow and Optuna already hold every study in `contents`, which maps study names to digests."""
        return all(
            self._by_study.get(study) == self._receipt(study, content) for study, content in contents.items()
        )

    def write(self, contents: dict[str, str]) -> None:
        """Record that the databases now hold every study in `contents`, which maps study names to digests.

        A failure to write is ignored, since it only makes the next command slower.
        """
        self._by_study |= {study: self._receipt(study, content) for study, content in contents.items()}
        with suppress(OSError):
            write_text(
                self._file, json.dumps({"databases": self._state_of_databases(), "studies": self._by_study})
            )
