"""The papers' claims, the comparisons that bear on each, and the rule that weighs them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from analysis.comparisons import BETTER, WORSE, Comparison
from analysis.findings import Findings

SUPPORT, CONTRADICT, CANNOT_TELL = "support", "contradict", "cannot tell"
MARGIN = 0.01
"""A difference in score that would matter: twice the standard error of the papers' dev sets."""


@dataclass(frozen=True)
class Claim:
    text: str
    expects: Literal["better", "worse", "no gain", "no difference"]
    """Of each arm below, against its reference."""
    arms: Mapping[str, tuple[str, ...]]
    """By study."""

    def comparisons(self, studies: Mapping[str, Findings]) -> list[Comparison]:
        return [studies[study].comparisons["dev"][arm] for study, arms in self.arms.items() for arm in arms]

    def outcomes(self, studies: Mapping[str, Findings]) -> list[str]:
        return [self._weigh(comparison) for comparison in self.comparisons(studies)]

    def _weigh(self, comparison: Comparison) -> str:
        """That nothing happens takes a narrow interval to show. A verdict of "not distinguishable" does not."""
        verdict = comparison.verdict
        if self.expects in (BETTER, WORSE):
            decided = verdict in (BETTER, WORSE)
            return CANNOT_TELL if not decided else SUPPORT if verdict == self.expects else CONTRADICT
        if comparison.main is None or comparison.main.interval is None:
            return CANNOT_TELL
        low, high = comparison.main.interval
        either_way = self.expects == "no difference"
        if high < MARGIN and (low > -MARGIN or not either_way):
            return SUPPORT
        return CONTRADICT if verdict == BETTER or (verdict == WORSE and either_way) else CANNOT_TELL

    def conclude(self, outcomes: list[str]) -> str:
        """An effect needs one comparison for it and none against. The lack of one needs them all."""
        found = set(outcomes)
        if self.expects in (BETTER, WORSE):
            found.discard(CANNOT_TELL)
        elif CONTRADICT in found:
            return CONTRADICT
        return found.pop() if len(found) == 1 else CANNOT_TELL


CLAIMS = (
    Claim("Cross-encoding wins", "worse", {"encoding": ("bi", "combo"), "optimizers": ("cosine + AdamW",)}),
    Claim("Pre-training helps", "worse", {"pretraining": ("no pre-training",)}),
    Claim("PCGrad is neutral", "no difference", {"pretraining": ("2 SST, 1 QQP + PCGrad",)}),
    Claim("SMART hurts (P1)", "worse", {"smart": ("SMART",)}),
    Claim(
        "SMART helps (P2)",
        "better",
        {"regularization": ("sequential + SMART 1", "hybrid + SMART 1", "hybrid + SMART 10")},
    ),
    Claim(
        "Extra data does not help",
        "no gain",
        {
            "cfimdb": ("merged", "own head"),
            "datasets": ("BERT-NLI", "BERT + Yelp", "BERT + Amazon", "BERT + SICK"),
        },
    ),
    Claim("Ensembles help", "better", {"ensembles": ("1+2+3", "1+2+4", "1+2+3+4")}),
)
