"""Find the workers, and plan all of a command's studies for them."""

from rich.console import Console

from harness.driver.estimates import Demand
from harness.driver.executors import Executor
from harness.driver.local_executor import LocalExecutor
from harness.driver.options import Options
from harness.driver.plan import Plan
from harness.driver.preparation import Preparer
from harness.driver.scale import choose_scale
from harness.errors import InputError
from harness.spec.study import Study
from harness.training.ledger import Ledger


def open_executor(options: Options) -> Executor:
    if options.ray is None:
        return LocalExecutor(options)
    from harness.driver.ray_executor import RayExecutor

    return RayExecutor(options)


def plan_studies(
    studies: list[Study], ledger: Ledger, executor: Executor, options: Options, console: Console
) -> list[Plan]:
    preparer = Preparer(ledger, executor.hardware)
    plans, said = [], set()
    for study in studies:
        if twin := next(
            (other for other in studies if other.name == study.name and other is not study), None
        ):
            raise InputError(f"{study.source} and {twin.source} would share a report. Rename one of them.")
        scale = choose_scale(study, options, executor.hardware)
        if scale.announcement() not in said:
            said.add(scale.announcement())
            console.print(scale.announcement(), soft_wrap=True)
        plans.append(Plan(study, scale, preparer, options))
        for note in plans[-1].notes:
            if note not in said:
                said.add(note)
                console.print(f"note: {note}", style="dim")
    searched = sum(study.file.search.trials for study in studies if study.file.search)
    trials = searched + sum(len(arm.trials) for plan in plans for arm in plan.arms)
    executor.size(Demand.of(trials, [trial for plan in plans for trial in plan.samples]))
    return plans
