"""The quantities that a report shows, and what each is called."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from harness.metrics import metric_title, score_scale, undefined_is_zero
from harness.records import ONLY_TASK, OVERALL, Metrics, TaskInfo

ACRONYMS = frozenset({"sst", "qqp", "sts", "nli", "snli", "mnli", "sick", "cfimdb"})


def task_label(task: str) -> str:
    """A task's name in tables and figures."""
    return task.upper() if task in ACRONYMS else task


def class_name(task: TaskInfo, index: int) -> str:
    """The name of the class with this index, or the index itself if the task names no such class."""
    if 0 <= index < len(task.classes):
        return task.classes[index]
    return str(index)


@dataclass(frozen=True)
class Measure:
    """One task's metric, or the total, on any split."""

    task: str
    metric: str

    def key(self, split: str) -> str:
        """The measure's key in a result's metrics."""
        return f"{split}/{self.task}/{self.metric}"

    def value(self, metrics: Metrics, split: str) -> float | None:
        """The measure's value in one run, or None. An undefined correlation counts as 0, as in the total."""
        key = self.key(split)
        if key not in metrics:
            return None
        if metrics[key] is None and undefined_is_zero(self.metric):
            return 0.0
        return metrics[key]

    def sign(self, tasks: Mapping[str, TaskInfo]) -> int:
        """1 if higher is better, else -1."""
        task = tasks.get(self.task)
        if task and task.test_metric == self.metric:
            return task.test_sign
        if task and task.metric == self.metric:
            slope, _ = task.term
        else:
            slope, _ = score_scale(self.metric)
        return -1 if slope < 0 else 1

    @property
    def is_of_unnamed_task(self) -> bool:
        """Whether the task is a study's only one, and has no name to show."""
        return self.task == ONLY_TASK

    @property
    def title(self) -> str:
        """The first line of the measure's column heading: the task, or the metric of an unnamed task."""
        if self == TOTAL:
            return "Score"
        if self.is_of_unnamed_task:
            return metric_title(self.metric)
        return task_label(self.task)

    @property
    def unit(self) -> str:
        """The second line of the measure's column heading: the metric, or "" for the total or an unnamed task."""
        if self == TOTAL or self.is_of_unnamed_task:
            return ""
        return metric_title(self.metric)

    @property
    def label(self) -> str:
        """The title and the unit on one line."""
        return f"{self.title} {self.unit}".strip()

    @property
    def column(self) -> str:
        """The measure's name in CSV files and DataFrames."""
        return "score" if self == TOTAL else f"{self.task}_{self.metric}"


TOTAL = Measure(OVERALL, "score")


def parse_key(key: str, tasks: Iterable[str]) -> tuple[str, Measure]:
    """The split and measure in `<split>/<task>/<metric>`, where the task or the metric may hold a slash."""
    split, _, rest = key.partition("/")
    known = [task for task in tasks if rest.startswith(f"{task}/")]
    task = max(known, key=len, default=rest.partition("/")[0])
    return split, Measure(task, rest[len(task) + 1 :])


def scored_weights(tasks: Mapping[str, TaskInfo]) -> dict[Measure, float]:
    """How far the total moves for one unit of each scored metric."""
    total = sum(task.weight for task in tasks.values())
    return {
        Measure(name, task.metric): task.weight * task.term[0] / total
        for name, task in tasks.items()
        if task.weight > 0
    }


def headline(task_sets: Iterable[Mapping[str, TaskInfo]], split: str = "dev") -> Measure:
    """The measure that verdicts are about: the total or, where only one metric is scored, that metric unscaled."""
    scored = {
        Measure(name, task.metric_on(split))
        for tasks in task_sets
        for name, task in tasks.items()
        if task.weight > 0
    }
    return scored.pop() if len(scored) == 1 else TOTAL
