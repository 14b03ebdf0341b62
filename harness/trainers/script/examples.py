"""The study's `examples` key: where a script's scores by example are, and how they are read."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple

from pydantic import Field

from harness.data.task import FileFormat
from harness.errors import InputError, Question, TrialError, suggest
from harness.formats import inspect_logs, lm_eval
from harness.formats.evaluations import LoggedEvaluation, pooled_examples
from harness.metrics import Direction
from harness.spec.settings import Settings, Text
from harness.trainers.script.files import Folders
from harness.trainers.user.examples import GivenExamples
from harness.wording import first_few

if TYPE_CHECKING:
    import pandas as pd

Tool = Literal["lm-eval", "inspect"]
TOOLS = {"lm-eval": lm_eval, "inspect": inspect_logs}
LOG_ENDINGS = (".json", ".jsonl", ".eval")
HOW_TO_LOG = {"lm-eval": "--output_path {dir} --log_samples", "inspect": "--log-dir {dir}"}


class ExampleFile(Settings):
    """A file that the script writes, with a row for each example. Any format of table will do."""

    file: Annotated[str, Field(min_length=1)]
    """The file's path, which may hold placeholders and `*`. The rows of several files are pooled."""
    id: Text = "id"
    """The column that names the example. Arms are paired by this column."""
    score: Text = "score"
    """The column of the example's score: a number, or `true` or `false`."""
    cluster: Text | None = None
    """The column of the example's group, where examples come in groups such as tasks or passages."""
    text: Text | None = None
    """The column that the page shows of an example. The default is one named `text`, `question` or `prompt`."""


class ToolLogs(Settings):
    """The logs of an evaluation tool. `examples: lm-eval` is short for `examples: {tool: lm-eval}`."""

    tool: Tool
    """The tool that the command runs: `lm-eval` or `inspect`."""
    cluster: Literal["task"] | None = None
    """With `task`, a run's tasks are the sample, so that the verdict speaks of tasks like these."""


class ReadExamples(NamedTuple):
    given: GivenExamples
    metrics: Mapping[str, float] = {}
    """The other figures of a tool's log, by name."""
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class ExampleSource:
    """Finds and reads one trial's scores by example."""

    wanted: ExampleFile | ToolLogs
    folders: Folders
    glob_for: Callable[[str], str]
    """Fills the placeholders of a path."""

    @property
    def label(self) -> str:
        """The file's path as the study has it, or the tool's name."""
        return self.wanted.file if isinstance(self.wanted, ExampleFile) else self.wanted.tool

    def among(self, names: Iterable[str]) -> list[str]:
        """Select the files that may hold scores by example from `names`, the files that a script wrote."""
        if isinstance(self.wanted, ExampleFile):
            return sorted(self.folders.matching(self.glob_for(self.wanted.file), names))
        return sorted(name for name in names if name.endswith(LOG_ENDINGS))

    def read(self, paths: Mapping[str, Path], objective: str | None) -> ReadExamples:
        """Read the scores.

        Args:
            paths: Where each file is kept, by the names that `among` gave.
            objective: The study's `objective`, which names the score. In a tool's log, it chooses the metric.

        Raises:
            Question: There is no such file, or it does not hold what the study says.
            TrialError: A score is not finite.
        """
        from harness.formats.example_scores import NotFinite

        try:
            if isinstance(self.wanted, ExampleFile):
                return _read_files(self.wanted, paths, objective)
            return _read_logs(self.wanted, paths, objective)
        except NotFinite as error:
            raise TrialError(f"it diverged: {error}") from None
        except ValueError as error:
            raise Question(f"in {self.label}, {error}", []) from None
        except InputError as error:
            raise Question(str(error).rstrip(".?"), []) from None


def _read_files(wanted: ExampleFile, paths: Mapping[str, Path], objective: str | None) -> ReadExamples:
    import pandas as pd

    from harness.formats.example_scores import ExampleScores, written_scores

    if not paths:
        raise Question(f"it did not write {wanted.file}, which 'examples' names", [], gave_no_metric=True)
    rows = pd.concat([_without_summaries(_columns(wanted, name, path)) for name, path in paths.items()])
    scores = ExampleScores.checked(
        rows["id"], written_scores(rows["score"]), rows.get("cluster"), rows.get("text")
    )
    return ReadExamples(GivenExamples(scores, objective or wanted.score, first_few(paths)))


def _without_summaries(rows: pd.DataFrame) -> pd.DataFrame:
    """Drop a file's summary rows, such as a row `total` whose score is the sum or the mean of the other scores."""
    import pandas as pd

    from harness.formats.example_scores import SUMMARY_ID, sums_up, written_scores

    is_named = rows["id"].str.fullmatch(SUMMARY_ID, na=False)
    if not is_named.any():
        return rows
    scores = pd.to_numeric(pd.Series(list(written_scores(rows["score"]))), errors="coerce")
    unnamed = scores[~is_named].to_numpy()
    summaries = [
        row for row in rows.index[is_named] if sums_up(scores[row], [scores.drop(row).to_numpy(), unnamed])
    ]
    return rows.drop(summaries)


def _columns(wanted: ExampleFile, name: str, path: Path) -> pd.DataFrame:
    """Read the columns that `wanted` names from one file, as text, renamed to `id`, `score`, `cluster` and `text`.

    `path` is where the file is kept, and `name` is what messages call the file.
    """
    import pandas as pd

    from harness.data.readers.formats import read_sheet

    columns = wanted.model_dump(exclude={"file"}, exclude_none=True)
    try:
        sheet = read_sheet(path, FileFormat(header=True), list(columns.values()))
    except InputError as error:
        raise InputError(str(error).replace(str(path), name)) from None
    cells = dict(zip(sheet.names, sheet.columns, strict=True))
    for usual in filter(cells.__contains__, ("text", "question", "prompt")):
        columns.setdefault("text", usual)
    for key, column in columns.items():
        if column not in cells:
            raise InputError(f"{name} has no column '{column}' for examples.{key}. {suggest(column, cells)}")
    return pd.DataFrame({key: cells[column].to_pandas() for key, column in columns.items()})


def _read_logs(wanted: ToolLogs, paths: Mapping[str, Path], objective: str | None) -> ReadExamples:
    """Read the scores by example from an evaluation tool's logs.

    The tool's files refer to each other by name, so the stored copies are first linked under their original names.
    """
    with TemporaryDirectory() as temporary:
        for name, path in paths.items():
            link = Path(temporary, name.replace("..", "up"))
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(path.resolve())
        tool = TOOLS[wanted.tool]
        logs = tool.find_logs(Path(temporary, name.replace("..", "up")) for name in paths)
        if not logs:
            text = f"it wrote no log of {wanted.tool}. Add {HOW_TO_LOG[wanted.tool]} to the command"
            raise Question(text, [], gave_no_metric=True)
        try:
            evaluations = [evaluation for log in logs for evaluation in tool.read_log(log)]
            origin = first_few(os.path.relpath(log, temporary) for log in logs)
            return _pooled(wanted, evaluations, objective, origin)
        except InputError as error:
            raise InputError(str(error).replace(temporary + os.sep, "")) from None


def _pooled(
    wanted: ToolLogs, evaluations: list[LoggedEvaluation], objective: str | None, origin: str
) -> ReadExamples:
    """Pool the scores by example of all the tasks that one run evaluated. `origin` names the logs, for messages."""
    from harness.formats.example_scores import ExampleScores

    finished = {evaluation.task for evaluation in evaluations if evaluation.state == "finished"}
    for evaluation in evaluations:
        if evaluation.task not in finished:
            raise TrialError(f"its evaluation of {evaluation.task} did not finish ({evaluation.state})")
    # An earlier attempt may have left a log that was cut short.
    tasks = [found for found in evaluations if found.state == "finished" and not found.is_group]
    if not tasks:
        raise InputError(f"{origin} holds no results.")
    first = tasks[0]
    metric = objective or next((name for name in first.metrics if name in first.examples), None)
    ids, values, clusters, texts = zip(*pooled_examples(tasks, metric), strict=True)
    assert metric
    if wanted.cluster:
        clusters = tuple(cluster or "the only task" for cluster in clusters)
    scores = ExampleScores.checked(ids, values, clusters if wanted.cluster else None, texts)
    direction: Direction | None = None
    if metric in first.lower_is_better:
        direction = "minimize" if first.lower_is_better[metric] else "maximize"
    given = GivenExamples(scores, metric, origin, direction)
    if len(tasks) == 1:
        return ReadExamples(given, first.metrics)
    notes = [f"The examples of {len(tasks)} tasks are pooled, so a larger task weighs more."]
    if not wanted.cluster:
        notes.append(
            "The verdicts hold for these tasks only. For tasks like these, set "
            f"examples: {{tool: {wanted.tool}, cluster: task}}."
        )
    return ReadExamples(given, notes=tuple(notes))
