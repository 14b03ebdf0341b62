import pytest

from analysis.findings import Findings
from benchmarks.results.claims import (
    CANNOT_TELL,
    CLAIM_STUDIES,
    CLAIMS,
    CONTRADICTED,
    SUPPORTED,
    TOO_SMALL,
    Claim,
    Evidence,
)
from benchmarks.results.exhibits import claims_figure
from benchmarks.results.measured import Compared, Measured
from benchmarks.results.page import PAGE, read_measured, render
from harness.spec.study import find_studies, load_study_file

INTERVALS = {
    "good": (0.005, 0.03, "better"),
    "slightly good": (0.001, 0.008, "better"),
    "bad": (-0.03, -0.005, "worse"),
    "same": (-0.006, 0.006, "equivalent"),
    "not good": (-0.02, 0.004, "not distinguishable"),
    "noisy": (-0.02, 0.02, "not distinguishable"),
}


@pytest.mark.parametrize(
    ("expects", "arms", "conclusion"),
    [
        ("better", ["good"], SUPPORTED),
        ("better", ["slightly good"], SUPPORTED),
        ("better", ["bad"], CONTRADICTED),
        ("better", ["same"], TOO_SMALL),
        ("better", ["not good"], TOO_SMALL),
        ("better", ["noisy"], CANNOT_TELL),
        ("worse", ["bad"], SUPPORTED),
        ("worse", ["not good"], CANNOT_TELL),
        ("no difference", ["same"], SUPPORTED),
        ("no difference", ["slightly good"], SUPPORTED),
        ("no difference", ["not good"], CANNOT_TELL),
        ("no difference", ["bad"], CONTRADICTED),
        ("no gain", ["bad", "not good"], SUPPORTED),
        ("no gain", ["bad", "noisy"], CANNOT_TELL),
        ("no gain", ["noisy", "good"], CONTRADICTED),
    ],
)
def test_a_claim_is_weighed(expects, arms, conclusion):
    comparisons = {
        arm: Compared.model_construct(low=low, high=high, verdict=verdict)
        for arm, (low, high, verdict) in INTERVALS.items()
    }
    studies = {"study": Measured.model_construct(margin=0.01, comparisons=comparisons)}
    assert Claim("A claim", "study", expects, tuple(map(Evidence, arms))).conclude(studies) == conclusion


def test_the_studies_have_the_arms_that_the_claims_need_and_no_others():
    studies = {study.name: study for study in map(load_study_file, find_studies(["claims"]))}
    for study in map(studies.get, CLAIM_STUDIES):
        needed = {item.arm for claim in CLAIMS if claim.study == study.name for item in claim.evidence}
        assert needed == set(list(study.arms)[1:])


def test_a_papers_difference_comes_from_its_columns_and_not_from_a_misprinted_total():
    (claim,) = (claim for claim in CLAIMS if claim.text == "SMART hurts (P1)")
    assert claim.published_difference(claim.evidence[0]) == pytest.approx(-(0.018 + 0.010 + 0.005 / 2) / 3)


def test_what_is_recorded_is_what_the_report_says(lab):
    flags = ["--profile", "smoke", "--seeds", 2, "--max-seeds", 2, "--set", "max_length=16"]
    lab.run("claims/p2-claims.yaml", *flags, "--set", "stages.steps.epochs=1")
    findings = Findings(lab.stored("p2-claims"))
    measured, table = Measured.of(findings), lab.table("p2-claims").set_index("arm").dropna(subset="versus")
    assert measured.trials == 8
    assert list(measured.comparisons) == list(table.index)
    for arm, row in table.iterrows():
        found = measured.comparisons[arm]
        assert (found.versus, found.verdict) == (row.versus, row.verdict)
        expected = row.difference, row.difference_low, row.difference_high
        assert (found.difference, found.low, found.high) == pytest.approx(expected, abs=1e-6)


def test_the_page_is_what_the_recorded_results_give():
    assert PAGE.read_text() == render()


@pytest.mark.parametrize("name", CLAIM_STUDIES)
def test_the_recorded_differences_follow_from_the_recorded_scores(name):
    study = read_measured()[name]
    for arm, found in study.comparisons.items():
        gaps = [study.scores[arm][seed] - study.scores[found.versus][seed] for seed in found.by_seed]
        assert sum(gaps) / len(gaps) == pytest.approx(found.difference, abs=1e-5)


def test_the_figure_of_the_claims_is_drawn_from_the_recorded_results():
    assert claims_figure(read_measured()).png.startswith(b"\x89PNG")
