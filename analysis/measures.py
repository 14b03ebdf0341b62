"""The quantities that a report shows, and their names."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from harness.metrics import metric_title, score_scale, undefined_is_zero
from harness.records import ONLY_TASK, OVERALL, Metrics, TaskInfo

ACRONYMS = frozenset({"sst", "qqp", "sts", "nli", "snli", "mnli", "sick", "cfimdb"})


def task_label(task: str) -> str:
    return task.upper() if task in ACRONYMS else task


def class_name(task: TaskInfo, index: int) -> str:
    return task.classes[index] if 0 <= index < len(task.classes) else str(index)


@dataclass(frozen=True)
class Measure:
    """One task's metric, or the total, on any split."""

    task: str
    metric: str

    def key(self, split: str) -> str:
        return f"{split}/{self.task}/{self.metric}"

    def value(self, metrics: Metrics, split: str) -> float | None:
        """Its value, if it was measured. An undefined correlation counts as 0, as it does in the total."""
        value = metrics.get(self.key(split))
        if value is None and undefined_is_zero(self.metric) and self.key(split) in metrics:
            return 0.0
        return value

    def sign(self, tasks: Mapping[str, TaskInfo]) -> int:
        """1 if higher is better, else -1."""
        task = tasks.get(self.task)
        if task and task.test_metric == self.metric:
            return task.test_sign
        slope, _ = score_scale(self.metric)
        if task and task.metric == self.metric:
            slope, _ = task.term
        return -1 if slope < 0 else 1

    @property
    def title(self) -> str:
        if self.task == ONLY_TASK:
            return metric_title(self.metric)
        return "Score" if self == TOTAL else task_label(self.task)

    @property
    def unit(self) -> str:
        return "" if self == TOTAL or self.task == ONLY_TASK else metric_title(self.metric)

    @property
    def label(self) -> str:
        return f"{self.title} {self.unit}".strip()

    @property
    def column(self) -> str:
        """Its name in CSV files and DataFrames."""
        return "score" if self == TOTAL else f"{self.task}_{self.metric}"


TOTAL = Measure(OVERALL, "score")


def parse_key(key: str, tasks: Iterable[str]) -> tuple[str, Measure]:
    """The split and measure in `<split>/<task>/<metric>`, where either name may hold a slash."""
    split, _, rest = key.partition("/")
    known = [task for task in tasks if rest.startswith(f"{task}/")]
    task = max(known, key=len) if known else rest.partition("/")[0]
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
    """What arms are judged by: the total or, where only one metric is scored, that metric as it is."""
    scored = {
        Measure(name, task.metric_on(split))
        for tasks in task_sets
        for name, task in tasks.items()
        if task.weight > 0
    }
    return scored.pop() if len(scored) == 1 else TOTAL
