"""Statistics, tables, figures and reports, from a stored study or from runs that were made elsewhere."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    import pandas as pd

    from analysis.frames import StudyFrames
    from harness.metrics import Direction

__all__ = ["StudyFrames", "from_runs", "load_study"]


def load_study(
    name: str | Path, *, store: str | Path = "mlruns", profile: str | None = None
) -> "StudyFrames":
    """Read a study's latest run from the store, without training or data files.

    Args:
        name: The study file's stem or path.
        store: The store's folder.
        profile: Take the latest run with this profile. None takes the latest run with any profile.

    Returns:
        The study's results as DataFrames.

    Raises:
        harness.InputError: The store holds no such run, or `name` is a folder with several studies.

    Example:
        After `python -m harness.study ablations/encoding.yaml`::

            study = analysis.load_study("encoding")
            print(study.table[["arm", "score", "verdict"]])
    """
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
    step: str | None = None,
    result: Literal["last", "best"] | None = None,
    arm_columns: Sequence[str] = (),
    repeated: Literal["runs", "last", "mean"] | None = None,
    units: Literal["mixed", "same"] | None = None,
    example: str | Sequence[str] = (),
    cluster: str | None = None,
    fold: str | None = None,
    aggregate: Literal["mean", "median", "iqm"] = "mean",
    reach: float | None = None,
    keep_unfinished: bool = False,
) -> "StudyFrames":
    """Compare runs that were made elsewhere. The arguments are the flags of `python -m analysis.runs`.

    Args:
        frame: One row for each run, or for each step or example of each run. Rows of summaries are left out.
        metric: The columns to show. The first is the score.
        arm: The column that names the arm. Several columns are factors. With none, all runs are one arm.
        seed: The column that pairs the runs. None takes a column that is named like a seed, if there is one.
        direction: "maximize" or "minimize", for the score. None goes by the score's name.
        across: A column, such as the data set. Arms are compared only within each of its values.
        baseline: The arm that the others are compared with. None takes an arm with a name such as "baseline" or
            "control", or else the first arm.
        where: Keeps only the runs that have this value, or one of these values, in each of these columns.
        margin: A smaller difference in the score counts as none.
        table: How tables look, with the keys of a study's `table`.
        out: If given, the report is written to `out/<name>`.
        name: The study's name.
        step: The column by which the rows are points of curves, or "none" if they are runs. None detects that.
        result: Whether the "last" or the "best" point of its curve scores a run. None means the last.
        arm_columns: Columns that each hold one arm's values. `metric` is then what to call those values.
        repeated: Whether steps or examples that come again in a run are other "runs", or the "last" of them counts.
            Examples may also count by their "mean".
        units: Whether a column is "mixed" of fractions and percentages, or all in the "same" unit.
        example: The column of the examples' ids, if the frame has a row for each example of each run.
        cluster: The column of the groups that the examples come in, such as tasks or passages.
        fold: The column of a cross-validation's folds, or "none". None takes a column that is named like a fold.
        aggregate: Whether the "mean", the "median" or the "iqm" of its runs scores an arm.
        reach: Score each run by the first step at which the first metric reaches this value.
        keep_unfinished: Whether failed and unfinished runs count, as far as they got.

    Returns:
        The results as DataFrames. The attribute `notes` says which rows were left out.

    Raises:
        harness.InputError: An argument names no column, arm or value, or the runs cannot be read.

    Example:
        >>> import pandas as pd
        >>> runs = pd.DataFrame({
        ...     "model": ["base"] * 3 + ["wide"] * 3,
        ...     "seed": [0, 1, 2] * 2,
        ...     "accuracy": [0.70, 0.72, 0.71, 0.80, 0.81, 0.82],
        ... })
        >>> from_runs(runs, metric="accuracy", arm="model").table["verdict"].tolist()
        ['baseline', 'better']
    """
    from analysis.frames import StudyFrames
    from analysis.sources.exports import unpacked
    from analysis.sources.imported import import_runs
    from analysis.sources.request import Request
    from analysis.sources.run_table import RunTable
    from analysis.table_file import refuse_mistakes
    from analysis.writing import write_report
    from harness.spec.settings import validate
    from harness.spec.study_file import TableStyle

    def listed(value: Any) -> list[str]:
        if isinstance(value, list | tuple):
            return [str(item) for item in value]
        return [str(value)]

    request = Request(
        arm=listed(arm),
        seed=seed,
        metric=listed(metric),
        direction=direction,
        across=across,
        baseline=None if baseline is None else str(baseline),
        where={column: listed(value) for column, value in (where or {}).items()},
        margin=margin,
        step=step,
        result=result,
        arm_columns=listed(arm_columns),
        repeated=repeated,
        units=units,
        example=listed(example),
        cluster=cluster,
        fold=fold,
        aggregate=aggregate,
        reach=reach,
        keep_unfinished=keep_unfinished,
    )
    study = import_runs(
        unpacked(RunTable.of_frame(frame, name), request),
        request,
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
    # `StudyFrames` is imported on first use, so that a command's --help does not wait for pandas.
    if name != "StudyFrames":
        raise AttributeError(f"module 'analysis' has no attribute '{name}'")
    from analysis.frames import StudyFrames

    return StudyFrames
