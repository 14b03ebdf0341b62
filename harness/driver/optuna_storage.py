"""Open Optuna's database, and enter named arms in it beside the searches."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import optuna
from optuna.trial import TrialState
from sqlalchemy.exc import SQLAlchemyError

from harness.errors import ResourceError
from harness.store.client import shown
from harness.store.folder import create_database


def open_storage(root: Path, url: str | None) -> optuna.storages.RDBStorage:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    url = url or create_database(
        root / "optuna.db", lambda draft: optuna.storages.RDBStorage(draft).engine.dispose()
    )
    # A study outlasts a database server's idle connections.
    return optuna.storages.RDBStorage(url, engine_kwargs={"pool_pre_ping": True})


@contextmanager
def database_errors() -> Iterator[None]:
    try:
        yield
    except (SQLAlchemyError, optuna.exceptions.StorageInternalError) as error:
        raise ResourceError(
            f"Optuna's database failed: {shown(str(error.__cause__ or error).splitlines()[0])}. Finished "
            "results are kept. Check --optuna and the disk, and run the same command to continue."
        ) from None


class ArmTrials:
    """Arms x seeds are enumerated, not sampled, so each enters Optuna whole, once it has ended."""

    def __init__(self, storage: optuna.storages.RDBStorage, name: str) -> None:
        self.study = optuna.create_study(
            storage=storage, study_name=f"{name}/arms", direction="maximize", load_if_exists=True
        )
        self.known = {
            (trial.user_attrs.get("trial"), trial.value) for trial in self.study.get_trials(deepcopy=False)
        }

    def enter(self, tag: str, arm: str, seed: int, score: float | None) -> None:
        if (tag, score) not in self.known:
            self.known.add((tag, score))
            state = TrialState.FAIL if score is None else TrialState.COMPLETE
            attributes = {"trial": tag, "arm": arm, "seed": seed}
            self.study.add_trial(optuna.trial.create_trial(state=state, value=score, user_attrs=attributes))
