"""How a study ended, for the command's exit code and for `--json`: with a table, or with a question."""

import math
import textwrap
from dataclasses import dataclass
from typing import Any, Self

from harness.driver.runs import StudyRuns
from harness.errors import InputError, Question
from harness.records import StudyRecord
from harness.wording import printable

END_OF_OUTPUT = 20


def question_text(study: StudyRuns) -> str:
    """A study's question, with each candidate's line and the YAML that chooses it."""
    question = study.question
    assert question
    asking = next((run for run in study.runs if run.question is question), None)
    lines = [f"{asking.label if asking else study.plan.study.name}: {question}."]
    if question.lines:
        lines += ["The nearest lines of its output:", *(f"  {line}" for line in question.lines)]
    elif asking and not question.candidates and (log := study.ledger.log(asking.trial.key)).exists():
        end = printable(log.read_bytes()[-8000:].decode(errors="replace")).splitlines()[-END_OF_OUTPUT:]
        lines += [f"The end of its output, from {log}:", *end] if end else []
    if question.candidates:
        lines.append(f"The candidates, each with the lines that choose it in {study.plan.study.source}:")
    for candidate in question.candidates:
        lines += ["", f"  {candidate.name} = {candidate.value:.6g}, from {candidate.origin}"]
        lines += textwrap.indent(candidate.yaml, "    ").splitlines()
    if question.candidates:
        lines += [
            "",
            "For another number, give a pattern, as in metrics: {val_acc: 'accuracy (\\S+)'}.",
            "The trial is stored, and the same command reads it again without running it.",
        ]
    return "\n".join(lines)


@dataclass(frozen=True)
class Ended:
    record: StudyRecord
    question: Question | None
    asked: str
    """The question as it is printed."""
    is_bad_input: bool

    @classmethod
    def of(cls, study: StudyRuns) -> Self:
        question = study.question
        if question is None:
            return cls(study.record(), None, "", False)
        # A metric that a trial does not give at all is that trial's failure.
        names_places = isinstance(getattr(study.plan.study.file, "metrics", None), dict)
        return cls(study.record(), question, question_text(study), names_places or not question.is_lack)

    @property
    def exit_code(self) -> int:
        if self.is_bad_input:
            return InputError.exit_code
        return int(any(trial.state == "failed" for trial in self.record.trials))

    def as_json(self) -> dict[str, Any]:
        from analysis.table_json import table_json

        if self.question is None:
            return table_json(self.record)
        candidates = [
            candidate._asdict() | {"value": candidate.value if math.isfinite(candidate.value) else None}
            for candidate in self.question.candidates
        ]
        asked = {"question": f"{self.question}.", "candidates": candidates, "lines": self.question.lines}
        return {"name": self.record.manifest.name, **asked}
