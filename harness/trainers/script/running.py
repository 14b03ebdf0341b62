"""In a worker, run the command of a trial and keep the evidence, or run the command of a pipeline's step."""

import os
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from harness.errors import TrialError
from harness.records import EpochResult, Result
from harness.store.client import without_password
from harness.trainers.job import USERS_PYTHONPATH
from harness.trainers.script import parsers, settings
from harness.trainers.script.command import Templates
from harness.trainers.script.evidence import Timing
from harness.trainers.script.outputs import Outputs, Tracebacks
from harness.trainers.script.reading import EvidenceReading
from harness.trainers.script.scoring import NOTHING_READ, curve_so_far
from harness.trainers.script.trial import ScriptTrial
from harness.trainers.user.attempt import Attempt, Launch
from harness.trainers.user.process import Process
from harness.trainers.user.tracer.sitecustomize import PARSERS
from harness.trainers.user.unseen_reads import named_files

MAX_VARIABLE_CHARACTERS = 100_000
"""The length limit for the variable that lists a script's settings, since Linux refuses very long variables."""


def run_script(attempt: Attempt, trial: ScriptTrial) -> Result:
    """Run a trial's command to the end. The result holds no numbers, since those are read from the evidence."""

    def curve_of(reading: EvidenceReading, timing: Timing) -> Sequence[EpochResult]:
        given = attempt.trace.parsed.get("numbers", {}) | trial.settings_with_seed
        return curve_so_far(reading, given, trial.objective, timing)

    outputs = Outputs(attempt, trial.reader(attempt.ledger), trial.mlflow(attempt.ledger), curve_of)
    code = None
    with _launching(attempt, trial) as launch:
        try:
            code = attempt.supervise(launch, outputs.received, outputs.look)
        finally:
            outputs.keep(has_finished=code == 0)
    _check_ending(attempt, trial, code)
    return NOTHING_READ


def run_step(attempt: Attempt, step: ScriptTrial) -> Result:
    """Run a step's command to the end. Nothing is read from a step's output or from its files."""
    tracebacks = Tracebacks()
    with _launching(attempt, step) as launch:
        try:
            code = attempt.supervise(launch, tracebacks.received)
        finally:
            step.mlflow(attempt.ledger).hide(step.secrets())
    _check_ending(attempt, step, code)
    if tracebacks.last_error:
        attempt.notes.append(f"A step printed a traceback, and still exited with 0: {tracebacks.last_error}")
    return NOTHING_READ


@contextmanager
def _launching(attempt: Attempt, trial: ScriptTrial) -> Iterator[Launch]:
    """Yield a function that starts the trial's command, with a private MLflow store that lasts for the block."""
    trace = attempt.trace
    recipe = trial.recipe()
    if trial.seeds_config:
        recipe["seed"] = trial.seed
    attempt.write_config(recipe)
    words = trial.words(attempt.ledger)
    trace.saw_other_program = "python" not in Path(words[0]).name
    if trace.saw_other_program:
        # The program and its script are inputs for sure, even if they change while they run.
        scripts = named_files(words[:2], Path(trial.folder))
        trace.declare(map(attempt.project.name, scripts), certain=True)
    environment = _environment(attempt, trial)
    with trial.mlflow(attempt.ledger).environment() as variables:
        environment |= {name: value for name, value in variables.items() if name not in trial.env}
        yield partial(_launch, words, trial.folder, environment)
    for uri in trace.mlflow_uris - {variables["MLFLOW_TRACKING_URI"]}:
        attempt.notes.append(
            f"The script sets its own MLflow URI, so its runs are in {without_password(uri)} and not here."
        )


def _check_ending(attempt: Attempt, trial: ScriptTrial, code: int) -> None:
    """Raise if the script's parser contradicted the recipe, or if the script failed."""
    settings.arrivals(trial.sent_options(), trial.removed, attempt.trace.parsed)
    if code:
        raise attempt.exit_failure(code, _spelling_hint(attempt, trial))
    if not attempt.trace.saw_python and not trial.watch:
        attempt.notes.append(
            "No Python process could be observed, so only the files that the command or the recipe names are "
            "watched for changes. List any others under 'watch'."
        )


def _environment(attempt: Attempt, trial: ScriptTrial) -> dict[str, str]:
    """The script's environment, with the variables that turn on the tracer and the check of the script's parser."""
    users_path = os.environ.get(USERS_PYTHONPATH, os.environ.get("PYTHONPATH", ""))
    environment = attempt.environment(users_path)
    environment |= attempt.trace.environment(environment["PYTHONPATH"])
    expected = settings.expected(trial.sent_options(), trial.removed, trial.command)
    if len(expected) < MAX_VARIABLE_CHARACTERS:
        environment |= {PARSERS: parsers.__file__, parsers.EXPECTED: expected}
    for name in {"MLFLOW_RUN_ID", "MLFLOW_EXPERIMENT_ID"} - trial.env.keys():
        environment.pop(name, None)
    return environment


def _launch(
    words: list[str], folder: str, environment: dict[str, str], group: int, stdout: int, stderr: int
) -> Process:
    """Start the command in a process group, with its output going to the given file descriptors."""
    program, *arguments = words
    executable = sys.executable if program == "python" else os.path.expanduser(program)
    try:
        return subprocess.Popen(
            [executable, *arguments],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            process_group=group,
        )
    except (OSError, ValueError) as error:
        hint = " Start the command with python." if program.endswith(".py") else ""
        cause = getattr(error, "strerror", error)
        raise TrialError(
            f"the program '{program}' could not be started ({cause}).{hint} Check 'command'"
        ) from None


def _spelling_hint(attempt: Attempt, trial: ScriptTrial) -> str:
    """Advice for a failed script whose parser was not seen, and whose output names a switch. Otherwise empty."""
    switches = [item.key for item in trial.sent_options() if isinstance(item.value, bool) and item.words]
    if attempt.trace.parsed or not switches or isinstance(trial.args, Templates):
        return ""
    signs = "|".join([r"\b(true|false|arg|AssertionError)\b", *map(re.escape, switches)])
    if not re.search(signs, "\n".join(attempt.log.last_lines())):
        return ""
    return "If it spells on and off in another way, say how: args: {on: '--{key}=True', off: '--{key}=False'}"
