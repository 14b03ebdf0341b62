"""Log to MLflow from a separate thread, so that a slow or absent server never holds up training.

Results are safe in the ledger before they are logged. What one command cannot log, the next command logs.
"""

import math
import queue
import threading
import time
from collections.abc import Callable

from harness.errors import ResourceError
from harness.records import Manifest
from harness.store.client import Connection, import_mlflow, server_uri, without_password
from harness.store.drivers import Driver
from harness.store.folder import store_id
from harness.store.mirror import StudyMirror, close_abandoned

PATIENCE_SECONDS = 120
"""How long a finished command waits for a server that is down."""
BUSY_SECONDS = 10
"""How long a finished command waits for the store's own database, which a reader can lock for a moment."""
RETRY_SECONDS = 2

Action = Callable[[StudyMirror], None]
"""Something to log for one study. An action that fails is called again, so it must be safe to repeat."""


class Tracker:
    """A queue of things to log, and the thread that works through the queue in order, retrying after failures.

    Args:
        driver: This command, on the store whose studies are logged.
        warn: Prints a warning for the user. It is called from the tracker's thread too.
    """

    def __init__(self, driver: Driver, warn: Callable[[str], None]) -> None:
        self._root, self._driver_id, self._warn = driver.root, driver.id, warn
        self._store_id = str(store_id(driver.root))
        self._queue: queue.Queue[tuple[str, Action] | None] = queue.Queue()
        """Each action with the `source` of its study. None ends the thread."""
        # These three are keyed by the study's `source`.
        self._manifests: dict[str, Manifest] = {}
        self._record_ids: dict[str, str] = {}
        self._mirrors: dict[str, StudyMirror] = {}
        self._connection: Connection | None = None
        self._patience = math.inf
        """For how many seconds a failing action is retried. There is no limit until `close` is called."""
        self._abandoned = False
        self._error: Exception | None = None
        """Why the latest attempt failed. None if it succeeded."""
        self._thread = threading.Thread(target=self._serve, daemon=True)

    @property
    def has_started(self) -> bool:
        return self._thread.ident is not None

    def start(self) -> None:
        """Begin to work through the queue, unless that has begun. `close` does this too."""
        if not self.has_started:
            # MLflow is imported before the thread starts, since two threads that import one package can deadlock.
            import_mlflow()
            self._thread.start()

    def describe(self, manifest: Manifest, record_id: str) -> None:
        """Queue a study's manifest, unless the same manifest was queued last. Call this before the first `submit`."""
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
        """Queue an action on the mirror of the study with this manifest."""
        self._queue.put((manifest.source, action))

    @property
    def backlog(self) -> int:
        """How many actions are waiting."""
        return self._queue.qsize()

    def close(self, patient: bool = True, deadline: float = math.inf) -> bool:
        """Wait until everything is logged, and end the thread.

        Args:
            patient: Whether to keep retrying for a while if MLflow does not answer.
            deadline: When to stop waiting and only warn, on the clock of `time.monotonic`.

        Returns:
            Whether everything was logged by the deadline.

        Raises:
            ResourceError: MLflow still failed when the retries ran out.
        """
        if not patient:
            self._patience = 0
        elif server_uri():
            self._patience = PATIENCE_SECONDS
        else:
            self._patience = BUSY_SECONDS
        self._queue.put(None)
        self.start()
        timeout = None if math.isinf(deadline) else max(deadline - time.monotonic(), 0)
        self._thread.join(timeout)
        if self._thread.is_alive():
            self._abandoned = True
            self._warn("The budget left no time to log everything to MLflow. The next command logs the rest.")
            return False
        if self._error:
            raise ResourceError(
                f"Could not log to MLflow at {self._address()} ({_brief(self._error)}). Every finished result "
                "is kept: once that is mended, run the same command, which logs them and trains nothing again."
            )
        return True

    def _address(self) -> str:
        return without_password(server_uri() or str(self._root / "mlflow.db"))

    def _serve(self) -> None:
        while not self._abandoned:
            item = self._queue.get()
            if item is None or not self._perform(*item):
                return

    def _perform(self, source: str, action: Action) -> bool:
        """Run an action, and retry after failures until patience runs out. Returns whether the action succeeded."""
        give_up_at = math.inf
        while True:
            try:
                action(self._mirror(source))
            except Exception as error:
                if self._error is None:
                    self._warn(
                        f"MLflow at {self._address()} does not answer ({_brief(error)}). Trying again."
                    )
                self._error = error
                # A call that timed out may have gone through, so what the mirrors know of the runs is stale.
                self._mirrors = {}
                # The wait is counted from the first failure after `close` was called.
                give_up_at = min(give_up_at, time.monotonic() + self._patience)
                if time.monotonic() >= give_up_at:
                    return False
                time.sleep(RETRY_SECONDS)
            else:
                self._error = None
                return True

    def _mirror(self, source: str) -> StudyMirror:
        """A study's mirror. The first call connects to MLflow, and ends the runs that a dead driver left."""
        if self._connection is None:
            connection = Connection(self._root)
            close_abandoned(connection, self._store_id, self._driver_id)
            self._connection = connection
        if source not in self._mirrors:
            self._mirrors[source] = StudyMirror(
                self._connection, self._store_id, self._manifests[source], self._record_ids[source]
            )
        return self._mirrors[source]


def _brief(error: Exception) -> str:
    """An error in one short line, without passwords."""
    text = str(error) or type(error).__name__
    if "Connection refused" in text:
        return "connection refused"
    return without_password(text.splitlines()[0])[:200]
