"""Strategies choose what runs next. `base.py` has their interface."""

from pkgutil import resolve_name

from harness.driver.plan import Plan
from harness.driver.strategies.added_seeds import AddedSeeds
from harness.driver.strategies.base import Storage, Strategy
from harness.driver.strategies.fixed_seeds import FixedSeeds
from harness.driver.strategies.gate_seeds import GateSeeds

STRATEGIES: list[type[Strategy]] = [FixedSeeds, AddedSeeds, GateSeeds]
BY_STUDY_KEY = {
    "search": "harness.driver.strategies.search:OptunaSearch",
    "tune": "harness.driver.strategies.tuning:Tuning",
}
"""The strategies that need large libraries, as `module:Class`. Each is loaded only for a study that has its key."""


def strategies_for(plan: Plan, storage: Storage) -> list[Strategy]:
    asked_for = [resolve_name(name) for key, name in BY_STUDY_KEY.items() if getattr(plan.study.file, key)]
    return [strategy(plan, storage) for strategy in (*STRATEGIES, *asked_for) if strategy.applies(plan)]
