import math

import numpy as np
import pytest
from scipy import stats

from analysis.stats.decisions import Decision, Look, decide, planned_looks, rarest_failure
from analysis.stats.significance import Estimate, estimate, example_noise, holm
from benchmarks.whole_tables import Scenario, simulate
from harness.streams import stream


def known(difference, seed_sd, example_sd=0.0, seeds=5):
    values = (difference, seed_sd**2 / seeds, example_sd**2, 1000)
    return Estimate(*map(np.asarray, values), seeds)


def test_looks_and_their_levels_do_not_depend_on_the_most_seeds():
    assert [look.seeds for look in planned_looks(3, 40)] == [3, 5, 7, 10, 15, 20, 30, 40]
    assert [look.seeds for look in planned_looks(1, 6)] == [2, 3, 5]
    assert planned_looks(4, 12) == planned_looks(4)[:4]


@pytest.mark.parametrize("first", [2, 3, 8])
def test_all_looks_together_spend_five_percent(first):
    looks, draws = planned_looks(first), stream("looks", first)
    seeds = np.array([look.seeds for look in looks])
    sums = (draws.normal(size=(200_000, len(looks))) * np.sqrt(np.diff(seeds, prepend=0))).cumsum(1)
    bounds = stats.norm.isf([look.level(1) / 2 for look in looks])
    assert (abs(sums) / np.sqrt(seeds) > bounds).any(1).mean() == pytest.approx(0.05, abs=0.0015)


def test_one_look_without_a_margin_is_holm():
    draws = stream("holm")
    for _ in range(100):
        found = [estimate(draws.normal(draws.choice([0, 2]), 1, 5)) for _ in range(4)]
        decisions = decide({n: lambda _, item=item: item for n, item in enumerate(found)}, [Look(5)], None)
        assert [d.different for d in decisions.values()] == [
            p < 0.05 for p in holm([e.p_value for e in found])
        ]


def test_equivalence_is_two_one_sided_t_tests():
    draws, seen = stream("tost"), set()
    for _ in range(200):
        values = draws.normal(0.3, 0.7, 6)
        ends = (
            stats.ttest_1samp(values, end, alternative=side) for end, side in ((-1, "greater"), (1, "less"))
        )
        seen.add(expected := max(end.pvalue for end in ends) < 0.05)
        assert Decision(estimate(values), Look(6), 1, 1.0).within == expected
    assert seen == {False, True}


def test_an_interval_agrees_with_its_verdict():
    draws = stream("intervals")
    for _ in range(300):
        found = Decision(known(draws.normal(0, 0.01), draws.uniform(0.001, 0.01)), Look(5, 3), 3, 0.01)
        low, high = found.interval(found.level)
        assert (low * high > 0) == found.different
        assert (max(-low, high) < 0.01) == found.within


def test_the_tail_at_five_seeds_holds_a_corrected_level():
    draws, shape = stream("tail"), (60_000, 5, 30)
    noise = draws.normal(size=(60_000, 5, 1)) + draws.normal(size=(60_000, 1, 30)) * 1.5
    differences = noise + draws.normal(size=shape)
    found = estimate(differences.mean(-1), [(1.0, example_noise(differences))])
    assert (abs(found.difference) > found.radius(0.005)).mean() < 0.006


def test_a_forecast_is_the_first_number_of_seeds_that_decides():
    open_row = Decision(known(0.01, 0.02), Look(5), 1, None)
    assert open_row.seeds_needed() == 18
    assert Decision(known(0.01, 0.02, 0.01), Look(5), 1, None).seeds_needed() == math.inf
    assert Decision(known(0.001, 0.02), Look(5), 1, None).seeds_needed() == 101


def test_it_gives_up_only_where_the_examples_keep_a_comparison_open():
    def last(example_sd):
        def test(seeds):
            return known(0.0, 0.005, example_sd, seeds)

        return decide({"arm": test}, planned_looks(3, 40), 0.01)["arm"]

    assert last(0.02).futile
    assert last(0.02).look.seeds == 3
    assert last(0.002).within
    assert not last(0.002).futile


def test_five_clean_seeds_rule_out_only_common_failures():
    assert rarest_failure(5) == pytest.approx(0.4507, abs=1e-4)


@pytest.mark.parametrize(
    "scenario",
    [
        Scenario("seeds", "none", 5),
        Scenario("predictions", "at the margin", 2),
        Scenario("unstable", "mixed", 5),
    ],
    ids=repr,
)
def test_whole_tables_are_seldom_wrong(scenario):
    assert max(tally.wrong for tally in simulate(scenario, 400).values()) < 0.075


def test_added_seeds_decide_the_mixed_table_cheaply():
    added = simulate(Scenario("predictions", "mixed", 5), 200)["added"]
    assert added.decided >= 0.95
    assert added.trials <= 65
