"""Replay a gate from its study's record: which seeds it needs next, or what it answers, and why."""

import itertools
import math
from functools import cached_property
from typing import Any, NamedTuple

from analysis.arms import ArmResults
from analysis.comparisons import IDENTICAL, SEED_NOT_PASSED, Comparison, Judge
from analysis.findings import Findings
from analysis.stats.decisions import MOST_SEEDS, Look, planned_looks
from analysis.stats.gate import Bar, Finding, Stage, as_gain, follow_gate
from analysis.stats.significance import Estimate
from analysis.tables.user_notes import user_notes
from harness.files import digest
from harness.records import CodeInfo, StudyRecord, seed_order
from harness.store.attempts import Answer, GateAttempt
from harness.wording import count, first_few

FRESH_SEEDS = range(10_000, 1_000_000)
"""Where a confirmation's seeds start. These numbers leave room for a script that multiplies its seed."""
KEEP = "Keep the change."
DROP = "Revert the change."


class Ruling(NamedTuple):
    answer: Answer
    reason: str
    next_step: str


class GateReplay:
    """Works out a gate's answer, or the seeds that the gate needs next, from the trials that are recorded so far.

    Args:
        study: The record of a gate's study. The first arm is the ref, and the second the working tree.
    """

    def __init__(self, study: StudyRecord) -> None:
        self.study, self.manifest = study, study.manifest
        assert self.manifest.gate
        self.bar = Bar(self.manifest.gate, self.manifest.margin)
        self._findings = Findings(study)
        self.reference, *others = self._findings.arms
        self.candidate = next(iter(others), None)
        """The working tree's arm. None until the ref's first trials have ended."""
        self.wanted_seeds: tuple[int, ...] = ()
        """The seeds on which both arms must have ended before the gate can go on. Empty once the answer is known."""
        self._seeds: dict[Stage, tuple[int, ...]] = {"screening": (), "confirmation": ()}
        self._comparison: Comparison | None = None
        self._is_untestable = False
        self.course = follow_gate(self._gain_at, self._looks(), self.bar)

    def _looks(self) -> list[Look]:
        first_seeds = self.manifest.seeds
        if self.manifest.deterministic:
            return [Look(len(first_seeds))]
        looks = planned_looks(len(first_seeds), self.manifest.max_seeds or 0)
        first = self._compare(seed_order(first_seeds, looks[0].seeds))
        if first and first.main and first.main.examples_only:
            return [Look(looks[0].seeds)]  # More seeds would only repeat these runs.
        return looks

    def _compare(self, seeds: tuple[int, ...]) -> Comparison | None:
        """Compare the working tree with the ref on `seeds`. None unless both arms have completed all those seeds."""
        if self.candidate is None or self._failure:
            return None
        if not all(arm.ended_seeds.issuperset(seeds) for arm in (self.reference, self.candidate)):
            return None
        contrast = self._findings.contrast([(1.0, self.candidate), (-1.0, self.reference)]).on_seeds(seeds)
        judge = Judge(seed_passed=self.manifest.seed_passed)
        return judge.compare({"gate": contrast}, self._findings.headline)["gate"]

    def _gain_at(self, stage: Stage, number: int) -> Estimate | None:
        if stage == "screening":
            seeds = seed_order(self.manifest.seeds, number)
        else:
            seeds = tuple(itertools.islice(itertools.count(self._first_fresh_seed), number))
        comparison = self._compare(seeds)
        if comparison is None:
            self.wanted_seeds = () if self._failure else seeds
            return None
        self._comparison, self._seeds[stage] = comparison, seeds
        if comparison.decision is None:
            self._is_untestable = True
            return None
        return as_gain(comparison.decision.estimate, comparison.contrast.sign(comparison.measure))

    @cached_property
    def _first_fresh_seed(self) -> int:
        """The first seed of the confirmation, derived from a hash of the scores that passed the screening.

        So the same code gets the same fresh seeds again, and code that scores differently gets other seeds.
        """
        assert self._comparison
        contrast, measure = self._comparison.contrast, self._comparison.measure
        scores = [
            f"{score:.10g}" for arm in contrast.arms for score in contrast.outcomes(arm, measure).values()
        ]
        most = self.manifest.max_seeds or 0
        starts = (FRESH_SEEDS[int(digest(scores, draw), 16) % len(FRESH_SEEDS)] for draw in itertools.count())
        return next(
            start for start in starts if not any(start <= seed < start + most for seed in self.manifest.seeds)
        )

    # The answer

    def _failure_of(self, arm: ArmResults) -> str:
        failed = (trial for trial in self.study.trials if trial.arm == arm.name and trial.state == "failed")
        return next((f"{trial.repeat.label}: {trial.reason.rstrip('.?')}" for trial in failed), "")

    @cached_property
    def _failure(self) -> Ruling | None:
        if reason := self._failure_of(self.reference):
            return Ruling(
                "error",
                f"The trials of {self.reference.name} itself fail, on {reason}.",
                "Mend the study, or gate against a ref that runs. The change was not judged.",
            )
        if self.candidate is None:
            return None
        reason = self._failure_of(self.candidate)
        if not any(result.crash for result in self.reference.results):
            crashes = (
                f"a run that exited with 0: {result.crash}"
                for result in self.candidate.results
                if result.crash
            )
            reason = reason or next(crashes, "")
        if not reason:
            return None
        return Ruling(
            "fail", f"The change crashes, on {reason}.", "Mend the crash and ask again, or revert the change."
        )

    @property
    def has_crashed(self) -> bool:
        return self._failure is not None

    @cached_property
    def ruling(self) -> Ruling:
        """The gate's answer, with its reason and the next step, from the trials that have ended so far."""
        if self._failure:
            return self._failure
        if self.wanted_seeds:
            return Ruling(
                "undecided", "Some trials have yet to finish.", "Run the same command again, which goes on."
            )
        if self._is_untestable:
            return self._ruling_without_test()
        last = self.course[-1]
        if last.outcome == "pass":
            return Ruling("pass", self._why_passed(last), KEEP)
        if last.outcome == "fail":
            return Ruling("fail", self._why_failed(last), DROP)
        return Ruling("undecided", self._why_undecided(last), self._how_to_decide(last))

    def _ruling_without_test(self) -> Ruling:
        assert self._comparison
        if self._comparison.verdict != IDENTICAL:
            cause, _, cure = self._comparison.reason.partition(". ")
            if self._comparison.reason == SEED_NOT_PASSED:
                cure = "Put {seed} in the study's command"
            return Ruling(
                "undecided", f"No test is possible: {cause}.", f"{cure or 'Mend that, and ask again'}."
            )
        reason = "Both sides give exactly the same results."
        if self.candidate and self.candidate.info.trials == self.reference.info.trials:
            reason = "The trials read nothing that the change touches. Files that git does not track are on both sides."
        if self.bar.require == "not-worse" and not self.course:
            return Ruling("pass", reason, KEEP)
        return Ruling(
            "fail", reason, "Check that the study's baseline runs the changed code, or revert the change."
        )

    def _evidence(self, finding: Finding) -> str:
        if not finding.look.is_sequential:
            return "on these examples"
        if finding.stage == "confirmation":
            return f"on {finding.look.seeds} seeds that neither side had used"
        return f"on {finding.look.seeds} seeds"

    def _why_passed(self, last: Finding) -> str:
        if self.bar.require == "not-worse":
            return f"A loss of {self.bar.margin:g} or more is ruled out, {self._evidence(last)}."
        if last.stage == "screening":
            return f"The change is better {self._evidence(last)}."
        return f"The change is better on {len(self._seeds['screening'])} seeds, and again {self._evidence(last)}."

    def _why_failed(self, last: Finding) -> str:
        _, high = last.interval(self.bar)
        if self.bar.require == "not-worse":
            return f"The change loses more than the margin of {self.bar.margin:g}, {self._evidence(last)}."
        if high < 0 or not self.bar.margin:
            return f"The change is worse, {self._evidence(last)}."
        return f"A gain of {self.bar.margin:g} or more is ruled out, {self._evidence(last)}."

    def _why_undecided(self, last: Finding) -> str:
        shown = "better" if self.bar.require == "better" else "within the margin"
        reason = f"The change is not shown to be {shown}, {self._evidence(last)}."
        if last.stage == "confirmation":
            reason = f"The change looked better at first, but that did not hold {self._evidence(last)}."
        if last.outcome == "hopeless":
            reason += f" The gate stopped early, since {self.manifest.max_seeds} seeds would hardly pass it."
        if self._comparison and self._comparison.reason:
            reason += f" There is no verdict, since {self._comparison.reason}."
        return reason

    def _how_to_decide(self, last: Finding) -> str:
        otherwise = "Treat the change as having no effect, and revert it."
        if self.bar.require == "not-worse":
            otherwise = "Revert the change, or decide that a larger loss is acceptable."
        if not last.look.is_sequential:
            return f"{otherwise} Only more examples could decide."
        for look in planned_looks(last.look.first, MOST_SEEDS):
            is_beyond_limit = look.seeds > (self.manifest.max_seeds or 0)
            if is_beyond_limit and self.bar.is_cleared(last.gain.with_seeds(look.seeds), look):
                return f"{otherwise} If the difference held, --max-seeds {look.seeds} would decide."
        return otherwise

    # The attempt

    def attempt(self) -> GateAttempt:
        """The record of this attempt: the answer, the change, the seeds and the numbers. The store numbers it later."""
        code = self.reference.info.code
        assert code
        return GateAttempt(
            **self.ruling._asdict(),
            study=self.manifest.name.removesuffix("-gate"),
            require=self.bar.require,
            margin=self.bar.margin,
            against=self.reference.name,
            against_commit=code.commit,
            seeds=list(self._seeds["screening"]),
            fresh_seeds=list(self._seeds["confirmation"]),
            notes=[*self.manifest.notes, *user_notes(self._findings, ())],
            **self._change(),
            **self._numbers(),
        )

    def _change(self) -> dict[str, Any]:
        """The attempt's fields that describe and identify the change."""
        if self.candidate is None or self.candidate.info.code is None:
            return {}
        code = self.candidate.info.code
        first_keys = [next(iter(arm.info.trials.values())) for arm in (self.reference, self.candidate)]
        return {
            "change": _change_in_words(code),
            "changed_files": list(code.changed_files),
            "id": digest(first_keys, self.bar.require, self.bar.margin),
        }

    def _numbers(self) -> dict[str, Any]:
        """The attempt's fields that hold the last comparison, in the metric's own units and sign."""
        if not self.reference.tasks:
            return {}
        measure = self._findings.headline
        sign = measure.sign(self.reference.tasks)
        fields: dict[str, Any] = {
            "metric": measure.metric,
            "direction": "maximize" if sign > 0 else "minimize",
        }
        comparison = self._comparison
        if comparison is None or comparison.main is None:
            return fields
        for name, arm in (("reference", comparison.reference), ("candidate", comparison.arm)):
            scores = list(comparison.contrast.outcomes(arm, measure).values())
            fields[name] = _finite(self._findings.estimator.score(scores))
        fields["difference"] = _finite(comparison.main.value)
        if not self._is_untestable and not self.course[-1].gain.is_on_ranks:
            last = self.course[-1]
            fields["interval"] = sorted(sign * end for end in last.interval(self.bar))
            fields["confidence"] = 1 - last.level(self.bar)
        return fields


def _finite(value: float) -> float | None:
    """A number for JSON, which has no infinity."""
    return value if math.isfinite(value) else None


def _change_in_words(code: CodeInfo) -> str:
    """A few words that tell one attempt from another: the commit's subject, or the files that were edited."""
    if not code.changed_files:
        return "no change"
    if not code.is_edited:
        return code.subject
    if len(code.changed_files) > 3:
        return f"edits to {count(len(code.changed_files), 'file')}"
    added = (
        " ".join(line[1:].split())
        for line in code.diff.splitlines()
        if line.startswith("+") and line[1:3] != "++"
    )
    first_line = next(filter(None, added), "")
    files = first_few(code.changed_files)
    return f"{files}: {first_line[:60]}" if first_line else f"edits to {files}"
