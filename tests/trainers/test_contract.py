"""What the driver relies on, checked for every registered trainer."""

import pytest

from harness.driver.worker import run_job
from harness.errors import InputError
from harness.store.ledger import Ledger
from harness.trainers.capabilities import epoch_keys_of, epochs_done_by
from harness.trainers.job import Job
from harness.trainers.registry import TRAINERS, parse_trial
from tests.support import RECIPE, make_job, plan_study

FUNCTION = """
def train(config, seed, report):
    for epoch in range(3):
        report(accuracy=config["batch_size"] * epoch + seed)
    return {"accuracy": config["batch_size"] * 2 + seed}
"""
SCRIPT = """
import sys
for epoch in range(3):
    print(f"epoch={epoch} accuracy={int(sys.argv[1]) * epoch + int(sys.argv[2])}")
"""
EXAMPLES = {
    "recipe": ({"recipe": RECIPE | {"batch_size": 8}}, {}),
    "own": ({"trainer": "fit:train", "recipe": {"batch_size": 8}}, {"fit.py": FUNCTION}),
    "script": (
        {"command": "python fit.py {batch_size} {seed}", "recipe": {"batch_size": 8}},
        {"fit.py": SCRIPT},
    ),
}
"""By kind of trial: a study whose recipe has a `batch_size`, and its files."""


@pytest.fixture(params=[entry.kind for entry in TRAINERS])
def plan(request, tmp_path):
    """Plans the example in a folder of its own, which is also its store."""
    study, files = EXAMPLES[request.param]

    def plan(folder="here", arms=None):
        (tmp_path / folder).mkdir(exist_ok=True)
        for name, text in files.items():
            (tmp_path / folder / name).write_text(text)
        arms = arms or {"a": {}, "b": {"batch_size": 4}}
        planned = plan_study(tmp_path / folder, study | {"seeds": 2, "arms": arms})
        assert planned.samples[0].kind == request.param
        return planned

    return plan


def keys(plan):
    return [trial.key for arm in plan.arms for trial in arm.trials.values()]


def test_a_key_follows_the_recipe_and_the_seed_and_not_names_or_paths(plan):
    assert len(set(keys(plan()))) == 4
    assert keys(plan("elsewhere", {"x": {}, "y": {"batch_size": 4}})) == keys(plan())


def test_a_misspelt_override_is_refused_and_a_real_one_is_the_arms_change(plan):
    with pytest.raises(InputError, match="Did you mean 'batch_size'"):
        plan(arms={"a": {"batch_sise": 4}})
    arm = plan().arms[1]
    assert arm.info.changes == {"batch_size": (8, 4)}
    assert arm.params["batch_size"] == 4


def test_a_trial_travels_to_a_worker_as_json(plan):
    planned = plan()
    job = make_job(planned.options.store, planned.samples[0])
    arrived = Job.model_validate_json(job.model_dump_json()).trial
    assert (type(arrived), arrived.key, epoch_keys_of(arrived)) == (
        type(job.trial),
        job.trial.key,
        epoch_keys_of(job.trial),
    )


def test_its_cost_has_a_part_for_each_epoch_that_it_could_share(plan):
    trial = plan().samples[0]
    assert [part.key for part in trial.cost.parts] == list(epoch_keys_of(trial) or [trial.key])
    assert trial.cost.seconds > 0
    assert trial.cost.memory_bytes > 0


def test_running_it_leaves_a_scored_result_under_its_key(plan):
    planned = plan()
    trial, ledger = planned.samples[0], Ledger(planned.options.store)
    assert (ledger.result(trial.key), trial.history(ledger), epochs_done_by(trial, ledger)) == (None, [], 0)
    assert run_job(make_job(ledger.root, trial)).state == "complete"
    result = trial.scored(ledger.result(trial.key), ledger)
    assert [epoch.number for epoch in result.epochs] == [1, 2, 3]
    assert trial.pruning_curve(result.epochs, "dev/overall/score", result)[
        result.selected_epoch - 4
    ] == pytest.approx(result.metrics["dev/overall/score"])
    assert all(path.exists() for path in trial.model_files(ledger, result))
    assert parse_trial(ledger.trial(trial.key)).key == trial.key
    assert keys(plan()) == keys(planned)


def test_it_stops_when_its_lease_goes_and_then_runs_to_the_same_result(plan):
    results = []
    for folder in ("calm", "stopped"):
        planned = plan(folder)
        trial, ledger = planned.samples[0], Ledger(planned.options.store)
        if folder == "stopped":
            (job := make_job(ledger.root, trial)).lease.unlink()
            assert run_job(job).state == "stopped"
            assert ledger.result(trial.key) is None
        assert run_job(make_job(ledger.root, trial)).state == "complete"
        results.append(trial.scored(ledger.result(trial.key), ledger).metrics)
    assert results[0] == results[1]
