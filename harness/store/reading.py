"""List the runs of a store's studies. Reading a run needs no data files and no checkpoints."""

from collections.abc import Sequence
from pathlib import Path

from harness.store.migration import format_1_runs, needs_migration
from harness.store.record import RecordedStudy, StoredStudy
from harness.store.study_state import all_states


def recorded_studies(store: Path) -> list[StoredStudy]:
    """Every run that has a record in the store, the newest first. MLflow is not asked."""
    runs: Sequence[StoredStudy]
    if needs_migration(store):
        runs = format_1_runs(store)
    else:
        runs = [RecordedStudy.of(folder, state) for folder, state in all_states(store)]
    return sorted(runs, key=lambda run: -run.updated_at)
