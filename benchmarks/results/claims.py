"""The papers' claims, the comparisons that bear on each claim, and the rule that weighs the comparisons."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from analysis.comparisons import BETTER, WORSE
from analysis.published import published_rows, recomputed_total
from benchmarks.results.measured import Compared, Measured

SUPPORTED, CONTRADICTED, CANNOT_TELL = "supported", "contradicted", "cannot tell"
TOO_SMALL = "no such effect as large as the margin"
CLAIM_STUDIES = {"p1-claims": "unbertlievable", "p2-claims": "mastering-minbert"}
"""The paper whose claims each study tests, by study name."""


@dataclass(frozen=True)
class Evidence:
    """One comparison that bears on a claim: an arm of the claim's study against the arm's reference."""

    arm: str
    table: int = 0
    rows: tuple[str, str] | None = None
    """The nearest rows in that table of the paper: the arm's, and its reference's."""


@dataclass(frozen=True)
class Claim:
    text: str
    study: str
    expects: Literal["better", "worse", "no gain", "no difference"]
    """What the claim predicts for each arm in `evidence`."""
    evidence: tuple[Evidence, ...]

    def comparisons(self, studies: Mapping[str, Measured]) -> list[Compared]:
        return [studies[self.study].comparisons[item.arm] for item in self.evidence]

    def published_difference(self, item: Evidence) -> float | None:
        """The difference between the paper's nearest rows. None if the paper has no such rows."""
        if item.rows is None:
            return None
        scores = {
            row["row"]: recomputed_total(row)
            for row in published_rows()
            if (row["paper"], row["table"], row["split"])
            == (CLAIM_STUDIES[self.study], str(item.table), "dev")
        }
        return scores[item.rows[0]] - scores[item.rows[1]]

    def conclude(self, studies: Mapping[str, Measured]) -> str:
        """The answer to the claim. One comparison can contradict a claim, but any other answer needs all to agree."""
        margin = studies[self.study].margin
        outcomes = {self._weigh(comparison, margin) for comparison in self.comparisons(studies)}
        if CONTRADICTED in outcomes:
            return CONTRADICTED
        return outcomes.pop() if len(outcomes) == 1 else CANNOT_TELL

    def _weigh(self, found: Compared, margin: float) -> str:
        """What one comparison says about the claim.

        Only a narrow interval shows that nothing happens. A verdict of "not distinguishable" does not.
        """
        ruled_out = {BETTER: found.high < margin, WORSE: found.low > -margin}
        if self.expects in ruled_out:
            if found.verdict in ruled_out:
                return SUPPORTED if found.verdict == self.expects else CONTRADICTED
            return TOO_SMALL if ruled_out[self.expects] else CANNOT_TELL
        denied = [BETTER] if self.expects == "no gain" else [BETTER, WORSE]
        if all(ruled_out[direction] for direction in denied):
            return SUPPORTED
        return CONTRADICTED if found.verdict in denied else CANNOT_TELL


BEST, HYBRID = "2 SST, 1 QQP, 7 RR", "(2) BERT-base + hybrid + SMART + STFT"
CLAIMS = (
    Claim(
        "Cross-encoding wins (P1)",
        "p1-claims",
        "worse",
        (Evidence("bi-encoding", 2, ("Bi-encoding", "Cross-encoding (BestBERT)")),),
    ),
    Claim("Pre-training helps (P1)", "p1-claims", "worse", (Evidence("no pre-training"),)),
    Claim(
        "PCGrad is neutral (P1)",
        "p1-claims",
        "no difference",
        (Evidence("PCGrad", 3, (f"{BEST} + gradient surgery", f"{BEST} (BestBERT)")),),
    ),
    Claim(
        "SMART hurts (P1)",
        "p1-claims",
        "worse",
        (Evidence("SMART", 5, ("With SMART", "No SMART (BestBERT)")),),
    ),
    Claim(
        "SMART helps (P2)",
        "p2-claims",
        "better",
        (Evidence("SMART", 3, ("Hybrid + SMART lambda=1", "Hybrid + 0.1 dropout")),),
    ),
    Claim(
        "Extra data does not help (P2)",
        "p2-claims",
        "no gain",
        (
            Evidence("SMART + NLI", 4, ("BERT-NLI", "BERT-base")),
            Evidence(
                "SMART + Amazon + SICK", 5, ("(4) BERT-base + hybrid + Amazon + SICK + SMART + STFT", HYBRID)
            ),
        ),
    ),
    Claim(
        "Ensembles help (P2)", "p2-claims", "better", (Evidence("ensemble", 5, ("(1,2,3) ensemble", HYBRID)),)
    ),
)
