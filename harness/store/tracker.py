"""Log to MLflow from a thread of its own, so that a slow or absent server never holds up training.

Results are safe in the ledger before they get here. What cannot be logged now is logged by the next run.
"""

import math
import queue
import threading
import time
from collections.abc import Callable
from pathlib import Path

from harness.errors import ResourceError
from harness.records import Manifest
from harness.store.client import Connection, import_mlflow, server_uri, shown
from harness.store.mirror import StudyMirror, close_abandoned

PATIENCE_SECONDS = 120
"""How long a finished command waits for a server that is down."""
BUSY_SECONDS = 10
"""The same for the store's own database, which a reader can hold for a moment."""
RETRY_SECONDS = 2

Action = Callable[[StudyMirror], None]


class Tracker:
    def __init__(self, root: Path, store: str, warn: Callable[[str], None]) -> None:
        # Here, since two threads that import the same large packages can deadlock.
        import_mlflow()
        self._root, self._store, self._warn = root, store, warn
        self._queue: queue.Queue[tuple[str, Action] | None] = queue.Queue()
        self._manifests: dict[str, Manifest] = {}
        self._record_ids: dict[str, str] = {}
        self._studies: dict[str, StudyMirror] = {}
        self._connection: Connection | None = None
        self._patience: float | None = None
        self._abandoned = False
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def describe(self, manifest: Manifest, record_id: str) -> None:
        """Log a study's manifest, unless that has been asked already. Call this before `submit`."""
        self._record_ids[manifest.source] = record_id
        if self._manifests.get(manifest.source) is manifest:
            return
        self._manifests[manifest.source] = manifest

        def action(mirror: StudyMirror) -> None:
            # A search describes itself after every point. Only the latest manifest is worth writing.
            if self._manifests[manifest.source] is manifest and mirror.manifest is not manifest:
                mirror.describe(manifest)

        self.submit(manifest, action)

    def submit(self, manifest: Manifest, action: Action) -> None:
        self._queue.put((manifest.source, action))

    @property
    def backlog(self) -> int:
        return self._queue.qsize()

    def close(self, patient: bool = True, deadline: float = math.inf) -> None:
        """Wait until everything is logged, or until `time.monotonic()` passes the deadline. Raises on a failure."""
        self._patience = (PATIENCE_SECONDS if server_uri() else BUSY_SECONDS) if patient else 0
        self._queue.put(None)
        self._thread.join(None if math.isinf(deadline) else max(deadline - time.monotonic(), 0))
        if self._thread.is_alive():
            self._abandoned = True
            self._warn("The budget left no time to log everything to MLflow. The next command logs the rest.")
            return
        if self._error:
            raise ResourceError(
                f"Could not log to MLflow at {self._place()} ({_brief(self._error)}). Every finished result "
                "is kept: once that is mended, run the same command, which logs them and trains nothing again."
            )

    def _place(self) -> str:
        return shown(server_uri() or str(self._root / "mlflow.db"))

    def _serve(self) -> None:
        while not self._abandoned and (item := self._queue.get()) and self._perform(*item):
            pass

    def _perform(self, source: str, action: Action) -> bool:
        deadline = None
        while True:
            try:
                action(self._mirror(source))
            except Exception as error:
                if self._error is None:
                    self._warn(f"MLflow at {self._place()} does not answer ({_brief(error)}). Trying again.")
                # A call that timed out may have gone through, so what we know of the runs is stale.
                self._error, self._studies = error, {}
                if self._patience is not None:
                    deadline = deadline or time.monotonic() + self._patience
                    if time.monotonic() >= deadline:
                        return False
                time.sleep(RETRY_SECONDS)
            else:
                self._error = None
                return True

    def _mirror(self, source: str) -> StudyMirror:
        if self._connection is None:
            connection = Connection(self._root)
            close_abandoned(connection, self._store)
            self._connection = connection
        if source not in self._studies:
            self._studies[source] = StudyMirror(
                self._connection, self._store, self._manifests[source], self._record_ids[source]
            )
        return self._studies[source]


def _brief(error: Exception) -> str:
    text = str(error) or type(error).__name__
    return "connection refused" if "Connection refused" in text else shown(text.splitlines()[0])[:200]
