import pytest

from analysis.findings import Findings
from benchmarks.results.claims import CANNOT_TELL, CLAIMS, CONTRADICT, SUPPORT, Claim
from benchmarks.results.probes import Probe
from harness.spec.study import find_studies, load_study_file
from tests.analysis.factory import study_of, trial


@pytest.fixture(scope="module")
def studies():
    """`noisy` equals the baseline in truth, and `twin` on every example."""
    arms = {
        "base": (0.5, None),
        "good": (2.0, None),
        "bad": (-1.0, None),
        "noisy": (0.5, None),
        "twin": (0.5, "base"),
    }
    trials = [trial(arm, seed, skill, like=like) for arm, (skill, like) in arms.items() for seed in range(3)]
    return {"study": Findings(study_of(trials))}


@pytest.mark.parametrize(
    ("expects", "arms", "conclusion"),
    [
        ("better", ["good", "noisy"], SUPPORT),
        ("better", ["bad", "noisy"], CONTRADICT),
        ("better", ["good", "bad"], CANNOT_TELL),
        ("worse", ["bad"], SUPPORT),
        ("worse", ["noisy"], CANNOT_TELL),
        ("no difference", ["twin"], SUPPORT),
        ("no difference", ["noisy"], CANNOT_TELL),
        ("no difference", ["bad"], CONTRADICT),
        ("no gain", ["bad", "twin"], SUPPORT),
        ("no gain", ["bad", "noisy"], CANNOT_TELL),
        ("no gain", ["bad", "good"], CONTRADICT),
    ],
)
def test_a_claim_is_weighed(studies, expects, arms, conclusion):
    claim = Claim("A claim", expects, {"study": arms})
    assert claim.conclude(claim.outcomes(studies)) == conclusion


def test_the_probes_auc_is_scikit_learns(studies):
    from sklearn.metrics import roc_auc_score

    frames = [studies["study"].reader.predictions("base", seed).query("task == 'qqp'") for seed in range(3)]
    expected = sum(roc_auc_score(f.label, f.probabilities.map(lambda shares: shares[1])) for f in frames) / 3
    assert Probe.of(studies, "study", "base").qqp["auc"] == pytest.approx(expected)


def test_claims_name_arms_of_the_shipped_studies():
    for claim in CLAIMS:
        for study, arms in claim.arms.items():
            assert set(arms) < set(load_study_file(*find_studies([f"ablations/{study}.yaml"])).arms)
