"""Time a BestBERT sweep with its pre-training shared, and with every arm alone in a store of its own.

Both ways run on one worker, so the ratio is that of the work done. It also counts the optimizer steps that
sharing saves over all 11 studies at the papers' sizes.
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
CPU = Hardware(cores=1, memory_bytes=0)


def _plan(study: Study, options: Options) -> Plan:
    return Plan(study, choose_profile(study, options, CPU), options, CPU, {})


def sweep(profile: str, data: Path | None, scratch: Path, shared: bool) -> tuple[float, int]:
    """Seconds of training and evaluation, and the epochs that were trained."""
    study, records = build_study(SWEEP, "sweep", "sweep", scratch, {}), []
    for arms in [study.arms] if shared else [{name: arm} for name, arm in study.arms.items()]:
        store = Path(tempfile.mkdtemp(dir=scratch))
        options = Options(
            profile=profile, data=data, store=store, out=store / "out", workers=1, figures=False
        )
        run_studies([replace(study, arms=arms)], options, plain_console(quiet=True))
        records += [Ledger(store).epoch(path.stem) for path in store.glob("cache/epochs/*.json")]
    return sum(record.seconds + record.evaluation_seconds for record in records if record), len(records)


def steps_at_full(scratch: Path) -> tuple[int, int]:
    """Without sharing and with it. Keys come from `smoke` trials given the papers' row counts."""
    total, distinct = 0, dict[str, int]()
    for path in find_studies(["ablations"]):
        plan = _plan(load_study_file(path), Options(profile="smoke", store=scratch))
        for arm, planned in zip(plan.study.arms.values(), plan.arms, strict=True):
            for trial in planned.trials.values():
                assert arm.recipe and isinstance(trial, BertTrial)
                rows = {
                    name: sum(PAPER_ROWS[str(dataset)] for dataset in (task.dataset, *task.extra))
                    for name, task in arm.recipe.active_tasks().items()
                }
                fields = {name: getattr(trial, name) for name in BertTrial.model_fields}
                full = BertTrial(**fields | {"epochs": unroll(arm.recipe.active_stages(), rows)})
                sizes = dict(zip(full.epoch_keys, map(count_steps, full.epochs), strict=True))
                total += sum(sizes.values())
                distinct |= sizes
    return total, sum(distinct.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--profile", default="quick")
    add_data_flag(parser)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        total, distinct = steps_at_full(Path(scratch))
        print(
            f"All 11 studies at full: {distinct:,} of {total:,} steps are trained; {1 - distinct / total:.0%} saved"
        )
        (together, few), (alone, many) = (
            sweep(arguments.profile, arguments.data, Path(scratch), shared) for shared in (True, False)
        )
    print(
        f"Sweep, shared: {few} epochs in {together:.0f} s. Alone: {many} in {alone:.0f} s, {alone / together:.2f}x"
    )


if __name__ == "__main__":
    main()
