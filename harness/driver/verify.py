"""`--verify`: train one finished trial of each arm again, and say whether the stored score came back.

The reruns go to a scratch store inside the real store, so that no stored result, record or report changes.
"""

import math
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from rich.console import Console

from harness.driver.check import ProgressOnly
from harness.driver.executors import open_executor
from harness.driver.executors.base import Executor
from harness.driver.plan import Plan, PlannedArm, plan_studies
from harness.driver.progress import Display, plain_console
from harness.driver.reruns import Rerun, Verified, classify, noise_bound
from harness.driver.runs import Run
from harness.driver.scheduler import Scheduler
from harness.driver.signals import stop_signals
from harness.errors import InputError, TrialError
from harness.options import Options
from harness.records import ONLY_TASK, Manifest, Repeat, Result, dev_key, score_name, seed_order, shown_metric
from harness.spec.document import with_key_types
from harness.spec.study import Study
from harness.store.drivers import Driver
from harness.store.folder import store_id
from harness.store.joining import join_store
from harness.store.ledger import Ledger
from harness.store.migration import needs_migration
from harness.store.study_state import read_states, study_folder
from harness.trainers.capabilities import ObservedInputs
from harness.wording import count


class _Score(NamedTuple):
    """The score of a study's main table, in the metric's own units and sign."""

    metric: str
    split: str
    value: float
    hardware: str
    """What the trial ran on."""


@dataclass(frozen=True)
class _StoredArm:
    """An arm, with the scores that the store holds for the present state of the user's files."""

    plan: Plan
    planned: PlannedArm
    scores: dict[Repeat, _Score]
    """The score of each finished repeat. The first repeat is the one to train again."""


def verify_studies(studies: list[Study], options: Options, console: Console) -> list[Verified]:
    """Train one finished trial of each arm again, and print how each score compares with the stored score.

    `options.dry_run` must be set, so that `--accept-changes` is tried out and not stored.

    Raises:
        InputError: No arm has a finished trial.
    """
    _check_store(options)
    ledger = Ledger(options.store.resolve())
    with (
        join_store(options.store) as driver,
        _scratch_store(driver) as scratch,
        closing(open_executor(options)) as executor,
    ):
        # Planning sizes the executor as for a real run, which gives each trial the same number of threads.
        # Planning is quiet, since its messages describe what a real run would train.
        plans = plan_studies(studies, executor, options, plain_console(quiet=True))
        for announcement in dict.fromkeys(plan.choice.announcement() for plan in plans):
            console.print(announcement, soft_wrap=True)
        arms = [_stored_arm(plan, planned, ledger) for plan in plans for planned in _planned_arms(plan)]
        reruns = _train_again(arms, executor, scratch, replace(options, store=scratch.root), console)
    findings = []
    for plan in plans:
        own_reruns = [rerun for arm, rerun in zip(arms, reruns, strict=True) if arm.plan is plan]
        verified = Verified(plan.study.name, own_reruns, isinstance(plan.samples[0], ObservedInputs))
        console.print("\n".join(["", *verified.lines()]), soft_wrap=True)
        findings.append(verified)
    return findings


def _check_store(options: Options) -> None:
    """Refuse a store that would have to be created or migrated, since verifying changes no store."""
    if store_id(options.store) is None:
        raise InputError(
            f"There is nothing to verify, because {options.store} holds no store. Run the study first, or name "
            "its store with --store."
        )
    if needs_migration(options.store):
        raise InputError(
            f"The store {options.store} is from an earlier release. Run the study once without --verify, which "
            "brings the store up to date."
        )


@contextmanager
def _scratch_store(driver: Driver) -> Iterator[Driver]:
    """A context that gives the driver of a new, empty store, inside the folder of the real store's `driver`.

    The scratch store is deleted with that folder. It shares the real store's tokens and examples, and has a copy of the
    markers that say which scripts must run one at a time.
    """
    ledger, scratch = Ledger(driver.root), Ledger(driver.folder / "verifying")
    scratch.cache.mkdir(parents=True)
    for name in ("tokens", "tokenizers", "examples"):
        (scratch.cache / name).symlink_to(ledger.cache / name)
    # The markers are copied, since a trial may write or delete one.
    with suppress(FileNotFoundError):
        shutil.copytree(ledger.cache / "serial", scratch.cache / "serial")
    with closing(Driver(scratch.root)) as scratch_driver:
        yield scratch_driver


def _planned_arms(plan: Plan) -> list[PlannedArm]:
    """A study's trained arms on every seed that they may have, and then the points that searches chose."""
    study = plan.study
    seeds = seed_order(study.seeds, max(len(study.seeds), study.file.max_seeds or 0))
    named = [plan.arm(arm, seeds) for arm in study.arms.values() if not (arm.keys.ensemble or arm.space)]
    return named + _chosen_points(plan)


def _chosen_points(plan: Plan) -> list[PlannedArm]:
    """The points that the study's search or tuned arms ran on fresh seeds, according to the study's latest record."""
    study = plan.study
    folder = study_folder(plan.options.store, study.name, study.source, plan.choice.name)
    states = [state for _, state in read_states(folder, "*")]
    if not (plan.search or plan.tuned) or not states:
        return []
    latest = max(states, key=lambda state: state.updated_at)
    points = []
    for info in Manifest.model_validate(latest.manifest).arms:
        if info.role == "confirmation" or (info.tuning and info.trials):
            arm = study.variant(info.name, {}, with_key_types(info.recipe, info.typed_keys))
            seeds = list(dict.fromkeys(repeat.seed for repeat in info.trials))
            points.append(plan.arm(arm, seeds, role=info.role))
    return points


def _stored_arm(plan: Plan, planned: PlannedArm, ledger: Ledger) -> _StoredArm:
    """Read an arm's stored scores. A result that the study cannot score does not count as finished."""
    scores = {}
    for repeat, trial in planned.trials.items():
        stored = ledger.result(trial.key)
        if stored is None:
            continue
        with suppress(TrialError):
            score = _score(trial.scored(stored, ledger), plan.study.file.report_on)
            if score:
                scores[repeat] = score
    return _StoredArm(plan, planned, scores)


def _score(result: Result, report_on: str) -> _Score | None:
    """A scored result's score on the split that the study reports. None if the score is undefined."""
    if result.missed:
        return _last_value(result)
    total = result.metrics.get(score_name(report_on))
    if total is None or not math.isfinite(total):
        return None
    metric, split, sign = shown_metric(result.tasks)
    if report_on == "test":
        split = "test"
        task = result.tasks.get(ONLY_TASK)
        if task and task.test_metric:
            metric, sign = task.test_metric, task.test_sign
    return _Score(metric, split, sign * total, result.hardware)


def _last_value(result: Result) -> _Score | None:
    """For a run that missed its target, and so has no score, the last value of the metric that has the target."""
    target = result.tasks[ONLY_TASK].target
    assert target
    value = result.metrics.get(dev_key(target[0]))
    return None if value is None else _Score(target[0], "dev", value, result.hardware)


def _train_again(
    arms: list[_StoredArm], executor: Executor, scratch: Driver, scratch_options: Options, console: Console
) -> list[Rerun]:
    """Train each arm's first finished trial in the scratch store, and return the findings in the order of `arms`."""
    scheduler = Scheduler(executor, scratch, scratch_options, console.print)
    runs = [_start_rerun(arm, scheduler) for arm in arms]
    if not scheduler.trials:
        raise InputError(
            "There is nothing to verify: no arm or confirmed point has a finished trial for the present files, "
            "settings and profile. Run the study first, with the same flags."
        )
    console.print(
        f"Training {count(len(scheduler.trials), 'trial')} again on {count(executor.slots, 'worker')}. "
        "The stored results stay as they are."
    )
    display = Display(console, scheduler)
    try:
        with stop_signals() as stop, display.showing():
            scheduler.run(ProgressOnly(display), stop)
    except KeyboardInterrupt:
        raise KeyboardInterrupt("Nothing was verified, and the stored results are as they were.") from None
    return [_finding(arm, run) for arm, run in zip(arms, runs, strict=True)]


def _start_rerun(arm: _StoredArm, scheduler: Scheduler) -> Run | None:
    """Queue an arm's first finished trial. Returns None if the arm has no finished trial."""
    if not arm.scores:
        return None
    # The scheduler halts a study whose first trials fail. So each arm is a study of its own, and all are tried.
    study = scheduler.add_study(arm.plan, [])
    repeat = next(iter(arm.scores))
    (run,) = study.add(replace(arm.planned, trials={repeat: arm.planned.trials[repeat]}))
    study.start(run)
    return run


def _finding(arm: _StoredArm, run: Run | None) -> Rerun:
    """Compare a rerun that has ended with the arm's stored scores. `run` is None for an arm that was not trained."""
    name = arm.planned.info.name
    if run is None:
        return Rerun(name, "not stored", "it has no finished trial for the present files and settings")
    stored = arm.scores[run.repeat]
    values = [score.value for score in arm.scores.values() if score.metric == stored.metric]
    finding = Rerun(
        name,
        "unfinished",
        "the trial did not finish within --budget",
        key=run.trial.key,
        seed=run.repeat.seed,
        fold=run.repeat.fold,
        metric=stored.metric,
        split=stored.split,
        stored=stored.value,
        seeds=len(values),
        bound=noise_bound(values),
        stored_hardware=stored.hardware,
    )
    if run.failure:
        # The log is deleted with the scratch store, so the details must not point there.
        details = run.failure.details.replace(f", from {run.study.ledger.log(run.trial.key)}", "")
        return replace(finding, status="failed", reason=run.failure.reason, details=details)
    if run.result is None:
        return finding
    score = _score(run.result, arm.plan.study.file.report_on)
    if score is None:
        return replace(finding, status="different", reason="the new score is undefined")
    if (score.metric, score.split) != (stored.metric, stored.split):
        reason = f"the trial was scored on another metric, {score.metric} ({score.split})"
        return replace(finding, status="different", reason=reason)
    status, reason = classify(score.value - stored.value, values)
    return replace(finding, status=status, reason=reason, rerun=score.value, rerun_hardware=score.hardware)
