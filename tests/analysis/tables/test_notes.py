"""What a table says in words about its open, equivalent and unstable rows."""

from dataclasses import replace

from analysis.findings import Findings
from analysis.tables.arms import arms_table
from analysis.tables.plain import to_markdown
from harness.records import Holdings
from tests.analysis.factory import loss_trial, study_of, trial


def table_of(losses, **fields):
    trials = [loss_trial(arm, seed, loss) for arm, found in losses.items() for seed, loss in enumerate(found)]
    seeds = tuple(range(len(losses["base"])))
    return arms_table(Findings(study_of(trials, seeds=seeds, **fields)), "dev")


def test_a_row_leans_for_people_and_stays_open_in_the_data():
    table = table_of({"base": [1, 1, 1], "lower": [0.7, 0.8, 0.86], "same": [0.9, 1.1, 1.01]})
    assert "leans better" in to_markdown(table)
    assert "leans worse" not in to_markdown(table)
    assert list(table.data.verdict[1:]) == ["not distinguishable"] * 2
    assert table.advice[0][0] == "To decide 'lower', add seeds:"
    assert "--max-seeds" in table.advice[0][1]
    assert "same" in table.advice[1][0]
    assert "--margin" in table.advice[1][1]


def test_a_difference_within_the_margin_keeps_its_sign():
    losses = {
        "base": [1] * 5,
        "tiny": [1.01, 1.011, 1.012, 1.01, 1.009],
        "same": [1.001, 0.999, 1, 1.002, 0.998],
    }
    table = table_of(losses, margin=0.05)
    assert list(table.data.verdict[1:]) == ["worse", "equivalent"]
    assert table.data.within_margin[1:].all()
    assert "(within the margin)" in to_markdown(table)
    assert "more than 45% of runs" in to_markdown(table)
    assert not table.advice


def test_an_arm_whose_runs_collapse_is_flagged():
    steady = [1.0, 1.01, 0.99, 1.02, 0.98]
    assert "collapse" not in to_markdown(table_of({"base": steady, "other": steady[::-1]}))
    assert "uncertain: other (seed 4)" in to_markdown(table_of({"base": steady, "other": [*steady[1:], 2.3]}))


def test_a_row_that_the_examples_keep_open_asks_for_more_of_them():
    # The arms differ example by example in the same way on every seed, which more seeds cannot average out.
    trials = [replace(trial(arm, 0), seed=seed) for arm in ("base", "same") for seed in range(3)]
    findings = Findings(study_of(trials, seeds=(0, 1, 2), max_seeds=40))
    assert not findings.comparisons["dev"]["same"].wants_seeds
    assert "more examples could decide 'same' (about" in to_markdown(arms_table(findings, "dev"))


def test_unpaired_runs_can_be_equivalent():
    losses = [1.0, 1.001, 0.999, 1.002, 0.998]
    trials = [loss_trial("base", seed, loss) for seed, loss in enumerate(losses)]
    trials += [loss_trial("same", seed, loss) for seed, loss in enumerate(losses * 2, start=5)]
    table = arms_table(Findings(study_of(trials, margin=0.05, holds=Holdings(shared_seeds=False))), "dev")
    assert table.data.verdict[1] == "equivalent"
    assert "Equivalence on 5 seeds" in to_markdown(table)
