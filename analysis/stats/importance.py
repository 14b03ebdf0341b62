"""How much each setting of a search mattered."""

import json
import warnings
from typing import Any

FEWEST_FOR_IMPORTANCE = 8
TOP_SHARE = 0.25
EVALUATOR = f"Optuna's PED-ANOVA, on the best {TOP_SHARE:.0%} of the complete points"


def importance(space: dict[str, Any], points: list[tuple[dict[str, Any], float]]) -> dict[str, float]:
    """Each setting's share of the importance, largest first. Empty if the points are too few or too alike.

    Args:
        space: The search's space: a list of choices or a range, by setting.
        points: Each complete point's settings and merit. Higher merit is better.
    """
    if len(points) < FEWEST_FOR_IMPORTANCE or len({merit for _, merit in points}) == 1:
        return {}
    import optuna

    columns, distributions = {}, {}
    for key, choices in space.items():
        values = [params.get(key) for params, _ in points]
        if None not in values or isinstance(choices, list):
            columns[key], distributions[key] = _distribution(choices, values)
    varied = {key: found for key, found in distributions.items() if not found.single()}
    if not varied:
        return {}
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            study = optuna.create_study(direction="maximize")
            study.add_trials(
                optuna.trial.create_trial(
                    params={key: columns[key][row] for key in varied}, distributions=varied, value=merit
                )
                for row, (_, merit) in enumerate(points)
            )
            evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=TOP_SHARE)
            shares = optuna.importance.get_param_importances(study, evaluator=evaluator)
    finally:
        optuna.logging.set_verbosity(verbosity)
    return {key: float(shares[key]) for key in sorted(varied, key=lambda key: -round(shares[key], 9))}


def _distribution(space: Any, values: list[Any]) -> tuple[list[Any], Any]:
    """A setting's values in Optuna's form, and a distribution fitted to the values, as the space may have changed."""
    from optuna.distributions import CategoricalDistribution, FloatDistribution

    if isinstance(space, list):
        names = [json.dumps(value, sort_keys=True) for value in values]
        return names, CategoricalDistribution(sorted(set(names)))
    log = bool(space.get("log")) and min(values) > 0
    return [float(value) for value in values], FloatDistribution(min(values), max(values), log=log)
