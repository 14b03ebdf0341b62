"""Strategies choose what runs next. `base.py` has their interface."""

from harness.driver.plan import Plan
from harness.driver.strategies.added_seeds import AddedSeeds
from harness.driver.strategies.base import Storage, Strategy
from harness.driver.strategies.fixed_seeds import FixedSeeds
from harness.driver.strategies.gate_seeds import GateSeeds
from harness.driver.strategies.search import OptunaSearch
from harness.driver.strategies.tuning import Tuning

STRATEGIES: list[type[Strategy]] = [FixedSeeds, AddedSeeds, GateSeeds, OptunaSearch, Tuning]


def strategies_for(plan: Plan, storage: Storage) -> list[Strategy]:
    return [strategy(plan, storage) for strategy in STRATEGIES if strategy.applies(plan)]
