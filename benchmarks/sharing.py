"""Time a BestBERT sweep twice: with the pre-training shared, and with each arm alone in a separate store.

Both ways run on one worker, so the ratio of the times is the ratio of the work. The benchmark also counts the
optimizer steps that sharing saves over all 11 studies at the papers' sizes.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

from harness.cli import add_data_flag
from harness.data.catalog.datasets import CATALOG, REVIEW_ROWS
from harness.driver.plan import Plan
from harness.driver.profile_choice import choose_profile
from harness.driver.progress import plain_console
from harness.driver.run import run_studies
from harness.hardware import Hardware
from harness.options import Options
from harness.spec.study import Study, build_study, find_studies, load_study_file
from harness.store.ledger import Ledger
from harness.trainers.bert.recipe import Recipe
from harness.trainers.bert.schedules import count_steps, unroll
from harness.trainers.bert.trial import BertTrial

SWEEP = {
    "recipe": "recipes/bestbert.yaml",
    "seeds": 1,
    "grid": {"stages.joint.smart.weight": [0, 0.02, 1, 10], "stages.joint.pcgrad": [False, True]},
}
PAPER_ROWS = {
    **{name: CATALOG[name].papers_rows["train"] for name in ("sst", "qqp", "sts")},
    **dict.fromkeys(("cfimdb", "cfimdb_all"), 1946),
    **dict.fromkeys(("yelp", "amazon"), REVIEW_ROWS),
    "sick": 5000,
    "nli": 942_069,
}
"""The number of training examples that the papers used, by data set."""
CPU = Hardware(cores=1, memory_bytes=0)


def _plan(study: Study, options: Options) -> Plan:
    return Plan(study, choose_profile(study, options, CPU), options, CPU, {})


def sweep(profile: str, data: Path | None, scratch: Path, shared: bool) -> tuple[float, int]:
    """Run the sweep, and return the seconds of training and evaluation, and the number of epochs trained."""
    study = build_study(SWEEP, "sweep", "sweep", scratch, {})
    arms_by_store = [study.arms]
    if not shared:
        arms_by_store = [{name: arm} for name, arm in study.arms.items()]
    records = []
    for arms in arms_by_store:
        store = Path(tempfile.mkdtemp(dir=scratch))
        options = Options(
            profile=profile, data=data, store=store, out=store / "out", workers=1, figures=False
        )
        run_studies([replace(study, arms=arms)], options, plain_console(quiet=True))
        records += [Ledger(store).epoch(path.stem) for path in store.glob("cache/epochs/*.json")]
    return sum(record.seconds + record.evaluation_seconds for record in records if record), len(records)


def at_paper_size(trial: BertTrial, recipe: Recipe) -> BertTrial:
    """A `smoke` trial with the epochs that the recipe would have on the papers' numbers of examples."""
    rows = {
        name: sum(PAPER_ROWS[str(dataset)] for dataset in (task.dataset, *task.extra))
        for name, task in recipe.active_tasks().items()
    }
    # `model_copy` would also copy the keys that the trial has cached.
    fields = {name: getattr(trial, name) for name in BertTrial.model_fields}
    fields["epochs"] = unroll(recipe.active_stages(), rows)
    return BertTrial(**fields)


def steps_at_full(scratch: Path) -> tuple[int, int]:
    """The optimizer steps of all the ablation studies at the papers' sizes, without sharing and with sharing."""
    total = 0
    steps_by_key: dict[str, int] = {}
    for path in find_studies(["ablations"]):
        plan = _plan(load_study_file(path), Options(profile="smoke", store=scratch))
        for arm, planned in zip(plan.study.arms.values(), plan.arms, strict=True):
            for trial in planned.trials.values():
                assert isinstance(trial, BertTrial)
                full = at_paper_size(trial, arm.recipe)
                steps = dict(zip(full.epoch_keys, map(count_steps, full.epochs), strict=True))
                total += sum(steps.values())
                steps_by_key |= steps
    return total, sum(steps_by_key.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--profile", default="quick")
    add_data_flag(parser)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        total, distinct = steps_at_full(scratch)
        saved = 1 - distinct / total
        print(f"All 11 studies at full: {distinct:,} of {total:,} steps are trained; {saved:.0%} saved")
        shared_seconds, shared_epochs = sweep(arguments.profile, arguments.data, scratch, shared=True)
        alone_seconds, alone_epochs = sweep(arguments.profile, arguments.data, scratch, shared=False)
    print(
        f"Sweep, shared: {shared_epochs} epochs in {shared_seconds:.0f} s. "
        f"Alone: {alone_epochs} in {alone_seconds:.0f} s, {alone_seconds / shared_seconds:.2f}x"
    )


if __name__ == "__main__":
    main()
