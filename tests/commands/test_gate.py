"""`harness gate`, on a script whose seeds have a standard deviation of 0.01."""

import json
import os
import signal

import pandas as pd
import pytest

from analysis import report
from harness import gate, status
from harness.driver.worker import run_job
from tests.repositories import Repository, git

BETTER, NOT_WORSE = ("--require", "better"), ("--require", "not-worse", "--margin", 0.1)


@pytest.fixture
def repository(lab):
    repository = Repository(lab, noise=1)
    repository.study(seeds=3)
    return repository


def ask(lab, *flags, code):
    returned = gate.main(["study.yaml", "--against", "main", "--json", "--no-figures", *map(str, flags)])
    printed = lab.capsys.readouterr()
    assert returned == code, printed.out + printed.err
    return json.loads(printed.out)


def test_a_gain_passes_on_fresh_seeds_and_again_without_training(lab, repository):
    repository.edit(score=0.9, noise=1, salt=1)
    answer = ask(lab, *BETTER, code=0)
    runs, fresh = repository.take_runs(), answer["fresh_seeds"]
    assert answer["seeds"] == [0, 1, 2]
    assert len(fresh) == 3
    assert sorted(runs) == [(score, seed) for score in (0.5, 0.9) for seed in (0, 1, 2, *fresh)]
    on_fresh_seeds = [
        (trial.arm, trial.result.metrics["dev/main/val_acc"])
        for trial in lab.stored("study-gate").trials
        if trial.seed in fresh
    ]
    means = pd.DataFrame(on_fresh_seeds).groupby(0)[1].mean()
    assert answer["difference"] == pytest.approx(means["working tree"] - means["main"])
    assert answer["interval"][0] < 0.4 < answer["interval"][1]
    assert ask(lab, *BETTER, code=0) == answer
    assert repository.take_runs() == []

    repository.edit(score=0.95, noise=1, salt=2)
    second = ask(lab, *BETTER, code=0)
    assert set(second["fresh_seeds"]).isdisjoint(fresh)
    assert not [seed for score, seed in repository.take_runs() if score == 0.5 and seed < 3]


def test_an_interrupted_gate_goes_on_to_the_same_answer(lab, repository):
    def signalled(job):
        lab.run_job = run_job
        outcome = run_job(job)
        os.kill(os.getpid(), signal.SIGINT)
        return outcome

    repository.edit(score=0.9, noise=1, salt=1)
    expected = ask(lab, *BETTER, "--store", lab.new_store(lab.folder / "calm"), code=0)
    trained, lab.run_job = repository.take_runs(), signalled
    lab.call(gate.main, "study.yaml", "--against", "main", *BETTER, code=130)
    assert ask(lab, *BETTER, code=0)["interval"] == expected["interval"]
    assert sorted(repository.take_runs()) == sorted(trained)


def test_a_gain_on_only_the_known_seeds_does_not_pass(lab, repository):
    repository.edit(score="0.5 + 0.4 * (int(__import__('sys').argv[1]) < 100)", noise=1, salt=1)
    answer = ask(lab, *BETTER, "--max-seeds", 5, code=4)
    assert "looked better at first" in answer["reason"]


def test_the_history_holds_each_change_once_with_its_answer(lab, repository):
    repository.edit(score=0.1, noise=1, salt=1)
    assert "is worse" in ask(lab, *BETTER, code=3)["reason"]
    lab.files(model_py="SCORE = (")
    assert "SyntaxError" in ask(lab, *BETTER, code=3)["reason"]
    repository.edit(score=0.49, noise=1, salt=1)
    repository.commit("Simplify <the> model | a lot")
    git("branch", "-m", "simpler")
    git("branch", "main", "HEAD~")
    ask(lab, *NOT_WORSE, code=0)
    output = lab.call(gate.main, "study.yaml", "--against", "main", *NOT_WORSE)
    assert "profile" not in output.lower()
    assert "PASS: A loss of 0.1 or more is ruled out" in output
    folder = lab.folder / "reports/study-gate"
    history = pd.read_csv(folder / "history.csv")
    assert history.answer.tolist() == ["fail", "fail", "pass"]
    assert history.change.tolist()[2] == "Simplify <the> model | a lot"
    assert (folder / "history.png").stat().st_size > 5000
    assert "### Gate on study: pass" in (folder / "summary.md").read_text()
    assert "3. pass" in lab.call(status.main)
    (summary,) = json.loads(lab.call(status.main, "--json"))
    assert [attempt["answer"] for attempt in summary["attempts"]] == ["fail", "fail", "pass"]


def test_a_change_that_trials_do_not_read_trains_only_the_ref(lab, repository):
    lab.files(README_md="Other words.")
    assert "read nothing that the change touches" in ask(lab, *NOT_WORSE, code=0)["reason"]
    assert ask(lab, *BETTER, code=3)["changed_files"] == ["README.md"]
    assert len(repository.take_runs()) == 3


def test_a_lower_loss_is_better_and_a_margin_fails_a_small_gain(lab, repository):
    repository.edit(score=0.1, noise=1, salt=1)
    flags = ("--set", "direction=minimize")
    answer = ask(lab, *BETTER, *flags, code=0)
    assert answer["interval"][0] < answer["difference"] < answer["interval"][1] < 0
    assert (
        "A gain of 0.9 or more is ruled out" in ask(lab, *BETTER, *flags, "--margin", 0.9, code=3)["reason"]
    )


def test_a_ref_that_fails_is_not_the_changes_fault(lab, repository):
    lab.files(model_py="raise ValueError('broken')")
    repository.commit("Break it")
    repository.edit(noise=1)
    answer = ask(lab, *BETTER, code=1)
    assert "ValueError: broken" in answer["reason"]
    assert repository.take_runs() == []


@pytest.mark.parametrize("broken", ["def fit(:", "def train(): pass", "def fit(config, seed): return None"])
def test_a_function_that_is_broken_fails_the_gate(lab, repository, broken):
    lab.files(fit_py="def fit(config, seed): return seed")
    repository.commit("A function", "fit.py")
    repository.study(command=None, trainer="fit:fit")
    lab.files(fit_py=broken)
    assert "crashes" in ask(lab, *BETTER, code=3)["reason"]


def test_a_script_without_a_seed_is_undecided_at_once(lab, repository):
    repository.study(command="python train.py 0", seeds=3)
    repository.edit(score=0.9, noise=1)
    assert "{seed}" in ask(lab, *BETTER, code=4)["next_step"]
    assert len(repository.take_runs()) == 6


def test_a_gate_shares_the_studys_trials_and_leaves_its_report_alone(lab, repository, no_figures):
    repository.edit(score=0.1, noise=1, salt=1)
    lab.run("study.yaml")
    repository.take_runs()
    ask(lab, *BETTER, code=3)
    assert {score for score, _ in repository.take_runs()} == {0.5}
    lab.call(report.main, "study.yaml")
    assert lab.table().arm.tolist() == ["default"]
    lab.call(report.main, "study-gate")
    assert lab.table("study-gate").arm.tolist() == ["main", "working tree"]
    assert (lab.folder / "reports/study-gate/summary.md").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--against", "main", "--require", "not-worse"], "Add --margin"),
        (["--against=-x", *BETTER], "has no commit '-x'"),
        (["--against", "main", *BETTER, "--accept-changes"], "Leave it out"),
        (["--against", "main", *BETTER, "--set", "grid.git=[a, b]", "--set", "across=git"], "2 data sets"),
    ],
)
def test_bad_input_trains_nothing(lab, repository, flags, message):
    assert message in lab.call(gate.main, "study.yaml", *flags, code=2)
    assert repository.take_runs() == []
