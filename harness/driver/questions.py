"""How a study ended, for the command's exit code and for `--json`: with a table, or with a question."""

import math
import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from harness.driver.runs import StudyRuns
from harness.errors import Candidate, InputError, Question
from harness.records import StudyRecord
from harness.wording import printable

LAST_LINES = 20
"""How many lines from the end of a trial's output a question shows."""
LAST_BYTES = 8000


def question_text(study: StudyRuns) -> str:
    """The question that halted a study, as printed: with each candidate's origin, and the YAML that would choose it."""
    question = study.question
    assert question
    asking_run = next((run for run in study.runs if run.question is question), None)
    label = asking_run.label if asking_run else study.name
    lines = [f"{label}: {question}."]
    if question.lines:
        lines.append("The nearest lines of its output:")
        lines += [f"  {line}" for line in question.lines]
    elif asking_run and not question.candidates:
        lines += _end_of_output(study.ledger.log(asking_run.trial.key))
    if question.candidates:
        lines += _candidate_lines(question, study.plan.study.source)
    return "\n".join(lines)


def _end_of_output(log: Path) -> list[str]:
    """The last lines of a trial's log under a heading, or no lines if the trial printed nothing."""
    if not log.exists():
        return []
    text = printable(log.read_bytes()[-LAST_BYTES:].decode(errors="replace"))
    if not text:
        return []
    return [f"The end of its output, from {log}:", *text.splitlines()[-LAST_LINES:]]


def _candidate_lines(question: Question, study_file: str) -> list[str]:
    lines = [f"The candidates, each with the lines that choose it in {study_file}:"]
    for candidate in question.candidates:
        lines += ["", f"  {candidate.name} = {candidate.value:.6g}, from {candidate.origin}"]
        lines += textwrap.indent(candidate.yaml, "    ").splitlines()
    return [
        *lines,
        "",
        "For another number, give a pattern, as in metrics: {val_acc: 'accuracy (\\S+)'}.",
        "The trial is stored, and the same command reads it again without running it.",
    ]


@dataclass(frozen=True)
class Ended:
    """A study that a command has finished with, and the question at which the study stopped, if any."""

    record: StudyRecord
    question: Question | None = None
    question_text: str = ""
    """The question as it is printed."""
    is_bad_input: bool = False
    """Whether the question is the study file's fault, so that the command exits as for an `InputError`."""

    @classmethod
    def from_study(cls, study: StudyRuns) -> Self:
        question = study.question
        if question is None:
            return cls(study.record())
        # A missing metric is the trial's failure, unless the study file said where to find the metric.
        locates_metrics = isinstance(getattr(study.plan.study.file, "metrics", None), dict)
        is_bad_input = locates_metrics or not question.gave_no_metric
        return cls(study.record(), question, question_text(study), is_bad_input)

    @property
    def exit_code(self) -> int:
        """The command's exit code for this study: 2 for bad input, 1 if a trial failed, and otherwise 0."""
        if self.is_bad_input:
            return InputError.exit_code
        return int(any(trial.state == "failed" for trial in self.record.trials))

    def as_json(self) -> dict[str, Any]:
        """What `--json` prints: the study's question if there is one, or else the table."""
        from analysis.table_json import table_json

        if self.question is None:
            return table_json(self.record)
        return {
            "name": self.record.manifest.name,
            "question": f"{self.question}.",
            "candidates": [_candidate_json(candidate) for candidate in self.question.candidates],
            "lines": self.question.lines,
        }


def _candidate_json(candidate: Candidate) -> dict[str, Any]:
    fields = candidate._asdict()
    if not math.isfinite(candidate.value):
        fields["value"] = None  # JSON has no NaN or infinity.
    return fields
