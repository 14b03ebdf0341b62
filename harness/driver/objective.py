"""The metric that a search's `objective` names, and which way is better."""

from harness.errors import InputError, suggest
from harness.metrics import METRICS, Direction, score_scale
from harness.records import score_name
from harness.training.own_results import TASK, usual_direction
from harness.training.trial import AnyTrial, OwnTrial


def resolve_objective(name: str, trial: AnyTrial, source: str) -> tuple[str, Direction]:
    """It is always a dev metric, so no search can see the test split."""
    if name == "score":
        return score_name("dev"), "maximize"
    if isinstance(trial, OwnTrial):
        stated = trial.direction if name == trial.objective else None
        return f"dev/{TASK}/{name}", stated or usual_direction(name)
    known = {}
    for task, setup in trial.tasks.items():
        if setup.info.kind and "dev" in setup.splits:
            known[task] = (task, setup.info.metric)
            known |= {f"{task}/{metric}": (task, metric) for metric in METRICS[setup.info.kind]}
    if name not in known:
        raise InputError(
            f"{source}: search.objective: '{name}' is not measured. {suggest(name, ['score', *known])}"
        )
    task, metric = known[name]
    return f"dev/{task}/{metric}", "maximize" if score_scale(metric)[0] > 0 else "minimize"
