"""A saved MLflow view of a study's trials.

Left alone, MLflow opens an experiment on an empty GenAI page, with child runs collapsed and no metric in view.
"""

import json

from harness.store.names import PARENT

SCORE = "metrics.`final/dev/overall/score`"
COLUMNS = (SCORE, "metrics.`final/epoch`", "metrics.`time/full_seconds`", "metrics.`time/paid_seconds`")
VIEW = "harness"


def saved_view(study_run: str) -> tuple[str, str]:
    """The experiment's tag that holds it. Sorting by a metric makes the list flat."""
    view = {
        "searchFilter": f"tags.`{PARENT}` = '{study_run}'",
        "orderByKey": SCORE,
        "orderByAsc": False,
        "selectedColumns": [*COLUMNS, "params.`arm`", "params.`seed`"],
    }
    return f"mlflow.sharedViewState.{VIEW}", json.dumps(view)


def trials_link(base: str, experiment: str) -> str:
    return f"{base}/#/experiments/{experiment}/runs?workflowType=machine_learning&viewStateShareKey={VIEW}"


def study_link(base: str, experiment: str, study_run: str) -> str:
    page = f"runs/{study_run}/artifacts/report/index.html"
    return f"{base}/#/experiments/{experiment}/{page}?workflowType=machine_learning"
