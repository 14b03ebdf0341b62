"""Attempts within a pipeline: at a trial that needs steps, and at a step itself."""

import shutil
from pathlib import Path

from harness.errors import TrialError
from harness.records import Result
from harness.trainers.job import Job
from harness.trainers.script import step_outputs
from harness.trainers.script.step_outputs import StepOutputs
from harness.trainers.script.trial import ScriptStep, ScriptTrial
from harness.trainers.user.attempt import Attempt, project_of
from harness.trainers.user.inputs import EXISTS, STEP, Inputs, Project, describe_inputs
from harness.trainers.user.tracer.sitecustomize import ABSENT
from harness.trainers.user.trial import folder_placeholder, placeholders
from harness.wording import first_few


class AttemptAfterSteps(Attempt):
    """An attempt that reads the files of earlier steps, and fails if those files have changed since."""

    trial: ScriptTrial

    def __init__(self, job: Job, trial: ScriptTrial) -> None:
        super().__init__(job, trial)
        self._made = [
            (step, step_outputs.read_outputs(self.ledger, step.trial.key) or StepOutputs())
            for step in trial.steps
        ]
        self._made_elsewhere = {
            name: (step, state) for step, outputs in self._made for name, state in outputs.elsewhere.items()
        }
        """The step that last wrote each file in the project, and the file's state then."""

    def before_start(self) -> None:
        super().before_start()
        for step, outputs in self._made:
            folder = step.trial.own_folder(self.ledger)
            folder.mkdir(parents=True, exist_ok=True)
            self._check_folder(step, outputs)
            added = step_outputs.names_in(folder) - outputs.own.keys()
            if added:
                self.notes.append(
                    f"A trial has added {first_few(sorted(added))} to the folder of the step '{step.name}', which "
                    "trials share. If another trial reads that, results are carried between them: write it in {dir}."
                )

    def inputs(self) -> Inputs:
        """The trace's inputs, with each step's version in the place of the files that the step wrote."""
        inputs = super().inputs()
        for name in self._made_elsewhere:
            inputs.pop(name, None)
            inputs.pop(EXISTS + name, None)
        for step, outputs in self._made:
            name = STEP + step.trial.key
            inputs[name] = self.project.state(name)._replace(signature=outputs.content)
        return inputs

    def before_storing(self, result: Result) -> Result:
        for step, outputs in self._made:
            self._check_folder(step, outputs)
        self._check_files_elsewhere()
        finished = filter(None, (self.ledger.result(step.trial.key) for step in self.trial.steps))
        packages: dict[str, str] = {}
        notes: list[str] = []
        for step_result in finished:
            packages |= step_result.packages
            notes += step_result.notes
        return result.model_copy(
            update={"packages": packages, "notes": tuple(dict.fromkeys([*notes, *result.notes]))}
        )

    def _check_folder(self, step: ScriptStep, outputs: StepOutputs) -> None:
        changed = step_outputs.changed_files(step.trial.own_folder(self.ledger), self.ledger, outputs.own)
        if changed:
            raise TrialError(
                f"{describe_inputs(changed)} changed in {{{folder_placeholder(step.name)}}}, which trials share and "
                "may only read. If your code writes there, have it copy what it needs to {dir}"
            )

    def _check_files_elsewhere(self) -> None:
        """Fail if the attempt read a file that a step wrote in the project, and that changed after the step ended."""
        for name, seen in super().inputs().items():
            if name not in self._made_elsewhere:
                continue
            step, made = self._made_elsewhere[name]
            if seen.digest != made.digest:
                raise TrialError(
                    f"it read {name}, which is no longer as the step '{step.name}' wrote it. If several runs of that "
                    f"step write this path, have them write to {{dir}}, and read {{{folder_placeholder(step.name)}}}"
                )


class StepAttempt(AttemptAfterSteps):
    """An attempt at a step, whose result is the files that it writes."""

    def __init__(self, job: Job, trial: ScriptTrial) -> None:
        _reopen(job, trial)
        super().__init__(job, trial)
        step_outputs.ensure_version(self.ledger, trial.key)

    def before_storing(self, result: Result) -> Result:
        self._check_withheld_variables()
        own = step_outputs.present_states(
            Project(self.folder, self.ledger), step_outputs.names_in(self.folder)
        )
        elsewhere = self._outputs_elsewhere()
        used = placeholders(self.trial.templates())
        if used and "dir" not in used and not elsewhere:
            raise TrialError(
                "it has no {dir}, and was not seen to write a file, so its runs for different values could overwrite "
                "one another unnoticed. Have it write to {dir}"
            )
        parsed = self.trial.secrets().hide_in_value(self.trace.parsed)
        step_outputs.write_outputs(
            self.ledger, self.trial.key, StepOutputs(own=own, elsewhere=elsewhere, parsed=parsed)
        )
        return super().before_storing(result)

    def _check_withheld_variables(self) -> None:
        for variable in sorted(self.trace.variables.intersection(self.trial.withheld)):
            raise TrialError(
                f"it reads {variable}, which 'env' fills from a value that the step does not name. "
                f"Name that value in the step's command, as in: env {variable}={self.trial.withheld[variable]} ..."
            )

    def _outputs_elsewhere(self) -> Inputs:
        """The files that the step wrote outside its own folder, apart from logs and other files it only appended to."""
        written = {self.project.name(path) for path in self.trace.written.keys() - self.trace.appended}
        kept = self._kept_from_earlier_runs() - written
        if any(not self.project.written.is_by(name, self.trial.key) for name in kept):
            self.notes.append(
                f"A step found {describe_inputs(kept)}, which an earlier run of the step wrote, and did not write it "
                "again. If that file depends on what has changed, delete it, and run with --retrain."
            )
        states = step_outputs.present_states(self.project, written | kept)
        return {name: state for name, state in states.items() if state.digest != ABSENT}

    def _kept_from_earlier_runs(self) -> set[str]:
        """The files that an earlier run wrote, and whose existence this run checked without reading or writing them.

        A script that skips finished work leaves such files, and they still count as the step's outputs.
        """
        looked_for = {name.removeprefix(EXISTS) for name in self.trace.states if name.startswith(EXISTS)}
        return {
            name
            for name in looked_for - self.trace.states.keys()
            if name in self.project.written
            and Path(self.project.path(name)).is_file()
            and self.project.path(name) not in self.trace.written
        }


def _reopen(job: Job, step: ScriptTrial) -> None:
    """Make a step unfinished if its files were evicted or damaged, so that it runs again in an empty folder.

    The step keeps its version and its record of inputs, unless one of those inputs has changed.
    """
    ledger, folder = job.ledger, step.own_folder(job.ledger)
    project = project_of(step, ledger, job.environment)
    record = project.record(step.key)
    if record is None or project.current(record) is None:
        ledger.forget(step.key)
    elif ledger.has_result(step.key):
        shutil.rmtree(folder.parent, ignore_errors=True)
        ledger.log(step.key).unlink(missing_ok=True)
        ledger.withdraw_result(step.key)
    folder.mkdir(parents=True, exist_ok=True)
