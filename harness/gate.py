"""Compare the working tree with a git ref on a study's baseline, and say whether the change clears the bar.

The exit code is 0 for a pass, 3 for a fail, 4 for undecided, 1 if the ref's own trials fail, and 2 for bad input.
"""

import argparse
import sys
from typing import TYPE_CHECKING

from harness.cli import only_json, print_json, run_command, run_program
from harness.errors import InputError
from harness.options import Options
from harness.store.attempts import EXIT_CODES, GateAttempt, add_attempt, read_attempts
from harness.study import (
    add_run_flags,
    load_studies,
    options_of,
    parse_arguments,
    run_as_asked,
    submits_driver,
)
from harness.wording import printable

if TYPE_CHECKING:
    from harness.records import StudyRecord
    from harness.spec.study import Study


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m harness.gate", description=__doc__)
    parser.add_argument("studies", nargs=1, metavar="STUDY", help="a study of your script or function")
    parser.add_argument(
        "--against", required=True, metavar="REF", help="the branch, tag or commit to compare with"
    )
    parser.add_argument(
        "--require",
        required=True,
        choices=("better", "not-worse"),
        help="what the change must show; not-worse needs a margin",
    )
    add_run_flags(parser)
    return parser


def _gate_study(arguments: argparse.Namespace) -> "Study":
    from harness.spec.gate import gate_study

    if arguments.accept_changes:
        raise InputError(
            "--accept-changes would judge this change by the results of an earlier one. Leave it out."
        )
    study, *others = load_studies(arguments)
    if others:
        raise InputError(f"{arguments.studies[0]}: this folder holds several studies. Name one of them.")
    return gate_study(study, arguments.against, arguments.require)


def _record_answer(record: "StudyRecord", options: Options) -> GateAttempt:
    """Work out the gate's answer from `record`, add the attempt to the history, write the files and print a summary."""
    from analysis.gate.answer import GateReplay
    from analysis.gate.files import facts, write_gate_files

    manifest, attempt = record.manifest, GateReplay(record).attempt()
    if attempt.id:
        attempt = add_attempt(options.store, manifest.source, manifest.profile, attempt)
    history = read_attempts(options.store, manifest.source, manifest.profile)
    moved = write_gate_files(manifest, attempt, history, options.out, options.figures)
    lines = [
        f"\n{attempt.answer.upper()}: {attempt.reason}",
        *(f"  {heading + ':':<12}{text}" for heading, text in facts(attempt).items()),
        *(f"note: {note}" for note in attempt.notes),
        attempt.next_step,
        *moved,
        f"Summary: {options.out / manifest.name / 'summary.md'}",
    ]
    print(printable("\n".join(lines)))
    return attempt


def _run(arguments: argparse.Namespace) -> int:
    options, study = options_of(arguments), _gate_study(arguments)
    if submits_driver("harness.gate:main", [study.name], options, arguments):
        return EXIT_CODES["undecided"]  # A caller must not take the submission for a pass.
    if options.dry_run or arguments.check:
        return run_as_asked([study], options, arguments)
    from harness.driver.progress import plain_console
    from harness.driver.run import run_studies

    with only_json(arguments.json):
        (ended,) = run_studies([study], options, plain_console())
        # A change after which the score cannot be found is a crash. Any other question is the user's to answer.
        is_crash = ended.question and ended.question.gave_no_metric and len(ended.record.manifest.arms) > 1
        attempt = None if ended.is_bad_input and not is_crash else _record_answer(ended.record, options)
    outcome = attempt or ended
    if arguments.json:
        print_json(outcome.as_json())
    return outcome.exit_code


def main(argv: list[str] | None = None) -> int:
    arguments = parse_arguments(_parser(), argv)
    return run_command(lambda: _run(arguments))


if __name__ == "__main__":
    sys.exit(run_program(main))
