"""Score a run by how soon its curve reaches a target, wherever the run was made."""

import re

from harness.records import ONLY_TASK, Result, dev_key, score_name


def target_metric(clock: str) -> str:
    """The name of the score of runs whose curves count in `clock`.

    Example:
        >>> target_metric("epoch"), target_metric("trainer/global_step"), target_metric("seconds")
        ('epochs_to_target', 'steps_to_target', 'seconds_to_target')
    """
    unit = re.search(r"step|epoch|iteration|episode|round", clock.lower())
    return f"{unit[0]}s_to_target" if unit else f"{clock}_to_target"


def with_target(result: Result, target: float, step: float | None, clock: str) -> Result:
    """Copy a result, making its score the step at which the run reached `target`. The former score stays as a metric.

    Args:
        result: A result of one task.
        target: The value to reach.
        step: The first step at which the run reached the value. None if the run never did.
        clock: What the steps count, such as `epoch`.
    """
    task, name = result.tasks[ONLY_TASK], target_metric(clock)
    task = task.model_copy(update={"metric": name, "scale": (-1.0, 0.0), "target": (task.metric, target)})
    metrics = {key: value for key, value in result.metrics.items() if key != score_name("dev")}
    if step is not None:
        metrics = {dev_key(name): step, **metrics, score_name("dev"): -step}
    return result.model_copy(update={"tasks": {ONLY_TASK: task}, "metrics": metrics, "missed": step is None})
