"""Each thing that a record says it holds changes the report by itself, whatever the record's profile."""

from analysis.findings import Findings
from analysis.page.study import render_page
from analysis.tables.arms import arms_table
from harness.records import Holdings
from tests.analysis.factory import loss_trial, study_of


def findings_of(**holds):
    """The two arms have no seed in common."""
    trials = [loss_trial("base", seed, 1 + seed / 100) for seed in (0, 1, 2)]
    trials += [loss_trial("other", seed, seed / 100) for seed in (3, 4, 5)]
    return Findings(study_of(trials, holds=Holdings(**holds)))


def test_runs_without_shared_seeds_are_compared_unpaired():
    assert findings_of().comparisons["dev"]["other"].verdict == "no verdict"
    assert findings_of(shared_seeds=False).comparisons["dev"]["other"].verdict == "better"


def test_a_caption_names_only_a_known_split():
    assert arms_table(findings_of(), "dev").caption.startswith("Dev results")
    assert arms_table(findings_of(named_splits=False), "dev").caption.startswith("Results")


def test_the_profile_and_the_recipes_are_shown_only_with_a_setup():
    whole, bare = findings_of(), findings_of(setup=False)
    assert whole.source == "Profile: demo. Data: synthetic sentences."
    assert bare.source == "Runs: synthetic sentences."
    for heading in ("<dt>Profile</dt>", "What each arm changes"):
        assert heading in render_page(whole, [], [])
        assert heading not in render_page(bare, [], [])
