"""Read a study back from MLflow. This serves runs that have no record here, such as a colleague's on a server."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.errors import InputError, ResourceError
from harness.records import Manifest, Repeat, Result, StudyRecord, TrialRecord
from harness.store import names
from harness.store.client import Connection, import_mlflow, oldest_first, server_uri, without_password
from harness.store.folder import store_id
from harness.store.ledger import Ledger
from harness.store.migration import upgraded
from harness.store.record import StoredStudy

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class LoggedStudy(StoredStudy):
    """A run of a study, as MLflow has it."""

    record_id: str
    """The id of the record that this run mirrors. A migrated record has the run's own id."""
    experiment_id: str
    connection: Connection

    def mirrors(self, study: StoredStudy) -> bool:
        """Whether this run is MLflow's copy of another stored run."""
        return study.run_id in (self.record_id, self.run_id) or study.manifest == self.manifest

    def load(self) -> StudyRecord:
        with reachable():
            found = self.connection.runs([self.experiment_id], f"tags.`{names.KIND}` = 'trial'")
            runs = {run.data.tags[names.TRIAL]: run for run in oldest_first(found)}
            trials = tuple(
                self._trial(arm.name, repeat, key, runs)
                for arm in self.manifest.arms
                for repeat, key in arm.trials.items()
            )
        return StudyRecord(self.manifest, trials)

    def _trial(self, arm: str, repeat: Repeat, key: str, runs: dict[str, Any]) -> TrialRecord:
        run = runs.get(names.trial_tag(self.manifest.name, arm, repeat, key))
        tags = run.data.tags if run else {}
        result = self._result(run, key)
        return TrialRecord(
            arm=arm,
            seed=repeat.seed,
            fold=repeat.fold,
            state="complete" if result else names.state_without_result(tags),
            reason=tags.get(names.REASON, ""),
            result=result,
            predictions=partial(self._predictions, run),
        )

    def _result(self, run: Any, key: str) -> Result | None:
        if run is None or run.info.status != "FINISHED":
            return None
        content = self.connection.read(run, names.RESULT_FILE)
        if content is None:
            return None
        return upgraded(Result.model_validate_json(content), key, Ledger(self.connection.root))

    def _predictions(self, run: Any, columns: list[str] | None = None) -> "pd.DataFrame":
        import pandas as pd

        with reachable():
            content = self.connection.read(run, names.PREDICTIONS) if run else None
        if content is None:
            raise ResourceError(
                f"A trial of '{self.manifest.name}' has no {names.PREDICTIONS} in MLflow. To log it again, run: "
                f"{self.manifest.command}"
            )
        return pd.read_parquet(io.BytesIO(content), columns=columns)


def logged_studies(store: Path, name: str | None = None) -> list[LoggedStudy]:
    """MLflow's runs of studies, the newest first.

    Args:
        store: The store whose database is read, unless MLFLOW_TRACKING_URI names a server.
        name: A study file's stem. The default is every study.
    """
    if not server_uri() and store_id(store) is None:
        raise InputError(f"There is no store in {store}. Run a study first, or name the store with --store.")
    if not server_uri() and not (store / "mlflow.db").exists():
        return []
    studies = []
    with reachable():
        connection = Connection(store)
        experiments = [item.experiment_id for item in connection.experiments() if name in (None, item.name)]
        for run in connection.runs(experiments, f"tags.`{names.KIND}` = 'study'"):
            content = connection.read(run, names.MANIFEST)
            if content is None:
                continue
            study = LoggedStudy(
                run_id=run.info.run_id,
                updated_at=float(run.data.tags.get(names.UPDATED, 0)),
                manifest=Manifest.model_validate_json(content),
                record_id=run.data.tags.get(names.RECORD, ""),
                experiment_id=run.info.experiment_id,
                connection=connection,
            )
            studies.append(study)
    return sorted(studies, key=lambda study: -study.updated_at)


@contextmanager
def reachable() -> Iterator[None]:
    """Turn a failure of MLflow or of its database into a `ResourceError` that names the place."""
    from sqlalchemy.exc import SQLAlchemyError

    try:
        yield
    except (import_mlflow().exceptions.MlflowException, SQLAlchemyError) as error:
        place = without_password(server_uri() or "the store")
        raise ResourceError(
            f"Could not use MLflow at {place}: {without_password(str(error))[:300]}"
        ) from None
