"""Write a gate's answer for people and programs: JSON, a summary for a pull request, and the history of attempts."""

import json
from collections.abc import Sequence
from pathlib import Path

from analysis.tables.plain import csv_text, escape_markdown
from analysis.writing import Identity, Receipt, claim, replace_files
from harness.files import write_bytes
from harness.records import Manifest
from harness.store.attempts import GateAttempt
from harness.wording import first_few

HISTORY_COLUMNS = (
    "number",
    "change",
    "against_commit",
    "require",
    "margin",
    "metric",
    "answer",
    "difference",
)
FIGURES = ("history.png", "history.pdf")


def write_gate_files(
    manifest: Manifest, attempt: GateAttempt, history: Sequence[GateAttempt], out: Path, figures: bool
) -> list[str]:
    """Write `summary.md`, `gate.json` and `history.*` to `out/<the gate's study>/`.

    Args:
        manifest: The manifest of the gate's study.
        attempt: The latest answer.
        history: All the gate's attempts, in order.
        out: The folder that holds all reports.
        figures: Whether to draw the history.

    Returns:
        A sentence for each thing that was moved out of the way.
    """
    folder = out / manifest.name
    identity = Identity(source=manifest.source, profile=manifest.profile, data_source=manifest.data_source)
    # This deletes an earlier attempt's report. No receipt lists the gate's files, so a report leaves those alone.
    moved = claim(folder, identity) + replace_files(folder, {}, Receipt(identity=identity))
    contents = {
        "summary.md": summary_markdown(attempt).encode(),
        "gate.json": json.dumps(attempt.as_json(), indent=1).encode(),
        "history.csv": _history_csv(history).encode(),
    }
    if figures and history:
        from analysis.figures.attempts import attempts_figure

        picture = attempts_figure(history)
        contents |= dict(zip(FIGURES, (picture.png, picture.pdf), strict=True))
    for name, content in contents.items():
        write_bytes(folder / name, content)
    for name in set(FIGURES) - contents.keys():
        (folder / name).unlink(missing_ok=True)
    return moved


def facts(attempt: GateAttempt) -> dict[str, str]:
    """What the terminal and the summary list under the answer, by heading."""
    required = attempt.require
    if attempt.margin:
        required += f", with a margin of {attempt.margin:g}"
    found = {"Required": required, "Against": f"{attempt.against} ({attempt.against_commit[:10]})"}
    if attempt.changed_files:
        found["Changed"] = first_few(attempt.changed_files)
    if attempt.reference is not None and attempt.candidate is not None:
        better = "higher" if attempt.direction == "maximize" else "lower"
        found["Score"] = (
            f"{attempt.metric} from {attempt.reference:.5g} to {attempt.candidate:.5g}; {better} is better"
        )
    if attempt.difference is not None:
        found["Difference"] = attempt.difference_text
    if attempt.confidence:
        found["Difference"] += f", with {100 * attempt.confidence:.4g}% confidence"
    if attempt.fresh_seeds:
        found["Difference"] += ", on the fresh seeds"
    return found


def summary_markdown(attempt: GateAttempt) -> str:
    """The answer as Markdown for a pull request."""
    rows = [f"| {heading} | {escape_markdown(text)} |" for heading, text in facts(attempt).items()]
    blocks = [
        f"### Gate on {escape_markdown(attempt.study)}: {attempt.answer}",
        escape_markdown(attempt.reason),
        "\n".join(["| | |", "|---|---|", *rows]),
        f"**Next:** {escape_markdown(attempt.next_step)}",
        "\n".join(f"- {escape_markdown(note)}" for note in attempt.notes),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _history_csv(history: Sequence[GateAttempt]) -> str:
    header = (*HISTORY_COLUMNS, "difference_low", "difference_high", "seeds", "fresh_seeds")
    rows = (
        (
            *(getattr(attempt, column) for column in HISTORY_COLUMNS),
            *(attempt.interval or (None, None)),
            len(attempt.seeds),
            len(attempt.fresh_seeds),
        )
        for attempt in history
    )
    return csv_text(header, rows)
