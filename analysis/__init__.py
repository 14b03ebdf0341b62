"""Statistics, tables, figures and reports, computed from what the store holds."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

    from analysis.frames import StudyFrames
    from harness.metrics import Direction

__all__ = ["StudyFrames", "from_runs", "load_study"]


def load_study(
    name: str | Path, *, store: str | Path = "mlruns", profile: str | None = None
) -> "StudyFrames":
    """The latest run of a study, as DataFrames. `name` is the study file's stem or path."""
    from analysis.frames import StudyFrames
    from analysis.sources.store import find_one

    return StudyFrames(find_one(str(name), Path(store), profile).load())


def from_runs(
    frame: "pd.DataFrame",
    *,
    metric: str | Sequence[str],
    arm: str | Sequence[str] = (),
    seed: str | None = None,
    direction: "Direction | None" = None,
    across: str | None = None,
    baseline: str | None = None,
    where: Mapping[str, object] | None = None,
    margin: float | None = None,
    table: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    name: str = "runs",
) -> "StudyFrames":
    """Runs that were made elsewhere, as `python -m analysis.runs` reads them. The arguments are its flags.

    With `out`, the report is written to `out/<name>`. `notes` of the result says which rows were left out.
    """
    from analysis.frames import StudyFrames
    from analysis.sources.imported import Request, import_runs
    from analysis.sources.run_table import RunTable
    from analysis.table_file import refuse_mistakes
    from analysis.writing import write_report
    from harness.spec.settings import validate
    from harness.spec.study_file import TableStyle

    def listed(value: Any) -> list[str]:
        return [str(item) for item in (value if isinstance(value, list | tuple) else [value])]

    conditions = {column: listed(value) for column, value in (where or {}).items()}
    first = None if baseline is None else str(baseline)
    study = import_runs(
        RunTable.of_frame(frame, name),
        Request(listed(arm), seed, listed(metric), direction, across, first, conditions, margin),
        name=name,
        source="analysis.from_runs",
        data_source=name,
        command="analysis.from_runs(...)",
        table=validate(TableStyle, dict(table or {}), "table").identity(),
    )
    refuse_mistakes(study)
    if out is not None:
        write_report(study, Path(out), rebuild=True)
    return StudyFrames(study)


def __getattr__(name: str) -> object:
    # On first use, so that a command's --help does not wait for pandas.
    if name != "StudyFrames":
        raise AttributeError(f"module 'analysis' has no attribute '{name}'")
    from analysis.frames import StudyFrames

    return StudyFrames
