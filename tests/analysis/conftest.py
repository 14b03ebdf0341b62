import io

import pytest
from rich.console import Console

from analysis.writing import write_report
from tests.analysis.factory import AWKWARD, TASKS, stopped, study_of, trial


@pytest.fixture
def shown():
    """What a report prints at a given width."""

    def show(report, width=200, encoding="utf-8"):
        file = io.TextIOWrapper(io.BytesIO(), encoding=encoding)
        report.show(Console(file=file, width=width))
        file.seek(0)
        return file.read()

    return show


@pytest.fixture(scope="session")
def awkward_study():
    """Special characters in every place that holds a user's text, and a trial that failed."""
    tasks = {AWKWARD: TASKS["qqp"].model_copy(update={"classes": (AWKWARD, "$")}), "sts": TASKS["sts"]}
    skills = {"[base]": 0.1, AWKWARD: 1.0, "_collapsed": None}
    trials = [
        trial(arm, seed, skill, tasks=tasks, text=AWKWARD, stages=("$a_", AWKWARD))
        for arm, skill in skills.items()
        for seed in range(3)
    ]
    trials.append(stopped("*broken", 0, "failed", f"<script>alert(1)</script> \x1b[2J{AWKWARD}"))
    arms = {AWKWARD: {"note": AWKWARD, "changes": {"<b>": ("</td>", AWKWARD)}}}
    texts = dict.fromkeys(("title", "description", "data_source"), AWKWARD)
    return study_of(trials, arms, notes=(AWKWARD,), columns=("train", "minutes_per_epoch"), **texts)


@pytest.fixture(scope="session")
def awkward_report(awkward_study, tmp_path_factory):
    return write_report(awkward_study, tmp_path_factory.mktemp("reports"))
