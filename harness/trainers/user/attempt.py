"""One attempt at a user's trial, in a worker: prepare the folder, supervise the process, and store the result."""

import math
import os
import shutil
import signal
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from harness.errors import NoMetricError, TrialError
from harness.files import digest, write_text
from harness.hardware import describe_hardware
from harness.records import Result
from harness.spec.document import to_yaml
from harness.store.ledger import Ledger
from harness.trainers.job import (
    THREAD_VARIABLES,
    Channel,
    Job,
    JobEnded,
    Outcome,
    Stopped,
    variables_without_secrets,
)
from harness.trainers.user.borrowed_code import borrowed_code
from harness.trainers.user.inputs import PATTERN, VARIABLE, InputRecord, Inputs, Project, is_stable_variable
from harness.trainers.user.process import TICK_SECONDS, Log, Process, ProcessGroup
from harness.trainers.user.results import Curve
from harness.trainers.user.shared_files import SharedFiles
from harness.trainers.user.trace import Trace
from harness.trainers.user.trial import UserTrial, placeholders
from harness.trainers.user.unseen_reads import named_folders, texts_in

INTERRUPTIONS = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP)
"""The signals that come from outside a trial. A trial that one of these ends is worth trying again."""
MACHINES_OWN = ("LD_", "CUDA_", "NVIDIA_", "NCCL_", "RAY_")
"""The prefixes of the environment variables that describe a machine. A worker never takes these from the driver."""
LISTING_PAUSE = 20
"""The pause between two listings of a trial's inputs, in multiples of the time that the last listing took."""

Launch = Callable[[int, int, int], Process]
"""Starts a process, given the process group to join and the descriptors for standard output and standard error."""


def project_of(trial: UserTrial, ledger: Ledger, environment: Mapping[str, str]) -> Project:
    """The project in which a trial runs, given the variables of the command that runs the study."""
    return Project(
        Path(trial.folder), ledger, digest(trial.code), environment, trial.ignore_env, trial.checkout
    )


class Attempt:
    """One attempt at a user's trial. `UserTrainer.train` runs the user's code through `supervise`.

    Creating an attempt makes the trial's own folder. What an earlier attempt left there is kept, unless a file
    that the earlier attempt read has changed.
    """

    def __init__(self, job: Job, trial: UserTrial) -> None:
        self.job = job
        self.trial = trial
        self.ledger = job.ledger
        self.channel = Channel(job)
        self.project = project_of(trial, job.ledger, job.environment)
        self.folder = trial.own_folder(job.ledger)
        """The trial's own folder, which the user's code knows as `{dir}` or `report.folder`."""
        self.notes: list[str] = []
        """Sentences for the user, which are stored with the result."""
        earlier_inputs = self._resume_or_start_afresh()
        self.resumed = self.folder.exists()
        """Whether the folder of an earlier attempt was kept."""
        self.folder.mkdir(parents=True, exist_ok=True)
        self.trace = Trace(job, self.project, earlier_inputs)
        self._shared_files = SharedFiles(self.trace, self.project, trial.key)
        self.log = Log(self.ledger.log(trial.key))
        self._uses_shared_path = False
        self._saved_inputs: Inputs | None = None
        self._next_save_at = 0.0
        self._began = 0.0

    def _resume_or_start_afresh(self) -> Inputs:
        """Return the inputs that an interrupted attempt read, if there is such an attempt to go on from.

        If one of those inputs has changed, or the trial's folder is gone, delete all that the attempt left.
        """
        record = self.project.record(self.trial.key)
        inputs = self.project.current(record) if record else {}
        if inputs is not None and self.folder.exists():
            return self.project.ungrouped(inputs)
        shutil.rmtree(self.folder.parent, ignore_errors=True)
        shutil.rmtree(self.ledger.evidence(self.trial.key), ignore_errors=True)
        self.ledger.log(self.trial.key).unlink(missing_ok=True)
        return {}

    def run(self, train: Callable[["Attempt"], Result]) -> None:
        """Call a trainer's `train`, and store the result together with the inputs that were observed."""
        with closing(self.log), self.trial.guarding_secrets(self.ledger):
            try:
                result = self._observe(train)
                self._check_own_code()
                result = self.before_storing(result)
            except TrialError as error:
                raise self.failure(str(error), fatal=isinstance(error, NoMetricError)) from None
        self._stop_if_signalled()
        self._review_serial_marker()
        self._store(result)
        self._clean_up()

    def _observe(self, train: Callable[["Attempt"], Result]) -> Result:
        """Call `train`, and record the attempt's inputs whether `train` returns or raises."""
        self.before_start()
        self._save_inputs()
        try:
            return train(self)
        finally:
            self._conclude_inputs()

    def _check_own_code(self) -> None:
        """Fail a trial in a checkout that used a different version's files, from the working tree or installed."""
        self._check_working_tree_reads()
        if self.trial.checkout:
            reason = borrowed_code(self.trial.checkout, self.project, self.inputs(), self.trace.packages)
            if reason:
                raise TrialError(reason)

    def _check_working_tree_reads(self) -> None:
        for path in self.trace.from_working_tree:
            raise TrialError(
                f"it read {path} in the working tree, and this arm's version of that file differs. "
                "Name the file by a relative path"
            )

    def before_start(self) -> None:
        """Record the inputs that are known before the user's code runs."""
        named_inputs = self.trial.named_inputs(self.ledger)
        self.trace.declare(map(self.project.name, named_inputs), certain=False)
        for pattern in self.trial.watch:
            self.trace.declare([PATTERN + pattern, *self.project.matching(pattern)], certain=True)

    def inputs(self) -> Inputs:
        """What the attempt has been seen to depend on so far."""
        return self.trace.inputs()

    def before_storing(self, result: Result) -> Result:
        """The result to store, once the trace is complete. A subclass may raise `TrialError` to fail the trial."""
        return result

    def _save_inputs(self) -> None:
        """Write the inputs that have been observed so far, and set when to look again."""
        began = time.monotonic()
        self._shared_files.record_outputs()
        inputs = self.inputs()
        if inputs != self._saved_inputs:
            self.project.save(self.trial.training_key, self.trial.key, InputRecord(files=inputs))
        self._saved_inputs = inputs
        # A data set of many files takes a while to list, so listing gets only a small share of the time.
        now = time.monotonic()
        self._next_save_at = now + LISTING_PAUSE * (now - began)

    def _conclude_inputs(self) -> None:
        """Write all that the attempt depended on, once its process has ended."""
        texts = [*texts_in(self.trial.config), *self.trial.templates()]
        texts += [text.partition("=")[2] for text in texts]
        self.trace.conclude(named_folders(texts, self.project))
        self._shared_files.record_outputs()
        self.notes += self._shared_files.inherit()
        inputs = self.inputs()
        # The study's own variables are in the key, and hide those of the command.
        for name in self.trial.env:
            inputs.pop(VARIABLE + name, None)
        inputs = self.project.grouped(inputs)
        self.project.save(self.trial.training_key, self.trial.key, InputRecord(files=inputs))
        self._shared_files.seal_outputs(inputs)

    def _store(self, result: Result) -> None:
        """Store a result unscored. Scoring happens on each reading, so a mistaken objective loses no work."""
        hardware = describe_hardware(self.trial.device, self.job.threads)
        fields = {
            "seconds": time.monotonic() - self._began,
            "hardware": hardware,
            "packages": result.packages | self.trace.packages,
            "notes": (*result.notes, *self.notes),
        }
        self.ledger.evidence(self.trial.key).mkdir(exist_ok=True)
        self.ledger.write_result(self.trial.key, self.trial, result.model_copy(update=fields))

    def _clean_up(self) -> None:
        """Delete the files that only an unfinished trial needs, and the trial's folder if that is empty."""
        Curve(self.ledger, self.trial.key).path.unlink(missing_ok=True)
        self.trial.config_file(self.ledger).unlink(missing_ok=True)
        self.trial.cut_short_file(self.ledger).unlink(missing_ok=True)
        with suppress(OSError):
            self.folder.rmdir()
            self.folder.parent.rmdir()

    def environment(self, python_path: str) -> dict[str, str]:
        """The environment for the user's code: the worker's, with the trial's threads and GPUs, and the study's `env`.

        Args:
            python_path: The value of PYTHONPATH, unless the study's `env` sets that variable.
        """
        trial = self.trial
        threads = dict.fromkeys(THREAD_VARIABLES, str(self.job.threads))
        environment = os.environ | self._drivers_variables() | threads
        environment |= {"PYTHONPATH": python_path, "PYTHONUNBUFFERED": "1"}
        visible_gpus = environment.get("CUDA_VISIBLE_DEVICES")
        if not trial.wants_gpus:
            environment["CUDA_VISIBLE_DEVICES"] = ""
        elif visible_gpus and trial.cost.gpus:
            environment["CUDA_VISIBLE_DEVICES"] = ",".join(visible_gpus.split(",")[: trial.cost.gpus])
        return environment | {name: trial.fill(value, self.ledger) for name, value in trial.env.items()}

    def _drivers_variables(self) -> dict[str, str]:
        """The driver's environment variables that this worker lacks or has with other values, as on a Ray node.

        Results are recorded against the driver's values, so the user's code must get those values too. Secrets,
        volatile variables and variables that describe the machine are left out.
        """
        own = variables_without_secrets()
        return {
            name: value
            for name, value in self.job.environment.items()
            if own.get(name) != value and is_stable_variable(name) and not name.startswith(MACHINES_OWN)
        }

    def write_config(self, recipe: dict[Any, Any]) -> None:
        """Write a recipe to the file that `{config}` stands for, if the study uses that placeholder."""
        if "config" in placeholders(self.trial.templates()):
            write_text(self.trial.config_file(self.ledger), to_yaml(recipe))

    def supervise(
        self,
        launch: Launch,
        on_output: Callable[[str, bytes], None] = lambda stream, data: None,
        on_tick: Callable[[], None] = lambda: None,
        notice_seconds: float = 0.0,
    ) -> int:
        """Run a process to the end, while logging the output and following which files are read.

        Args:
            launch: Starts the process.
            on_output: Called with `stdout` or `stderr`, and each chunk that the process writes there.
            on_tick: Called about every `TICK_SECONDS` while the process runs.
            notice_seconds: How long the process has to end by itself once the job is asked to stop.

        Returns:
            The exit code, which is negative for a signal.

        Raises:
            Stopped: The job was asked to stop, and the process did not exit with code 0 within the notice.
            TrialError: The process ran past the study's `timeout`.
            JobEnded: Another running trial wrote a file that this trial uses.
        """

        def log_output(stream: str, data: bytes) -> None:
            self.log.write(stream, data)
            on_output(stream, data)

        self.channel.check()
        with closing(ProcessGroup(log_output, self.trial.secrets())) as group:
            group.start(launch)
            self._began = time.monotonic()
            try:
                while (exit_code := group.wait(TICK_SECONDS)) is None:
                    self._watch_running_process()
                    on_tick()
                    self.channel.check()
            except Stopped:
                if Channel.signalled and "SLURM_JOB_ID" in os.environ:
                    group.grace_seconds = math.inf  # Slurm decides how long the code has to save.
                exit_code = group.wait(notice_seconds)
                if exit_code != 0:
                    self._record_cut_short()
                    raise
        self._stop_if_signalled()
        self.end_if_collided(self.trace.follow())
        return exit_code

    def _stop_if_signalled(self) -> None:
        """Raise `Stopped` if the worker has got SIGTERM, however the user's code has ended.

        Slurm signals the user's code too. Code that then saves and exits with 0 has not finished.
        """
        if Channel.signalled:
            self._record_cut_short()
            raise Stopped

    def _watch_running_process(self) -> None:
        """Follow the files that the process uses, and enforce the timeout."""
        self.end_if_collided(self.trace.follow())
        self._check_working_tree_reads()
        if time.monotonic() > self._next_save_at:
            self._save_inputs()
        timeout = self.trial.timeout
        if timeout and time.monotonic() - self._began > timeout:
            raise TrialError(f"it ran past its timeout of {timeout:g} s")

    def _record_cut_short(self) -> None:
        """Record the longest that an attempt at the trial has run without finishing, for `--budget`."""
        seconds = max(time.monotonic() - self._began, self.trial.seconds_already_run(self.ledger))
        with suppress(OSError):
            self.trial.cut_short_file(self.ledger).write_text(str(seconds))

    def end_if_collided(self, paths: Collection[str]) -> None:
        """End the job as `collided` if another running trial has written one of these files too.

        Args:
            paths: Files that the trial wrote and then used. After a collision they may hold another trial's work.
        """
        if paths:
            self._uses_shared_path = True
        contested = self.trace.also_written_elsewhere(paths)
        if not contested:
            return
        name = self.project.name(contested)
        write_text(self.trial.serial_marker(self.ledger), name)
        shutil.rmtree(self.folder.parent, ignore_errors=True)
        raise JobEnded(Outcome(state="collided", reason=f"another trial wrote {name} too"))

    def _review_serial_marker(self) -> None:
        """If this code's trials are marked to run one at a time, add a note that tells the user why.

        If this trial used no shared path, delete the marker instead, so that trials run side by side again.
        """
        marker = self.trial.serial_marker(self.ledger)
        with suppress(FileNotFoundError):
            if self._uses_shared_path:
                self.notes.append(serial_note(marker.read_text("utf-8")))
            else:
                marker.unlink()

    def exit_failure(self, code: int, hint: str = "") -> JobEnded:
        """The exception to raise for a process that ended without a result.

        Args:
            code: The exit code. A signal shows as a negative code, or from a shell as 128 plus the signal.
            hint: Advice to add to the reason, if the process exited by itself.
        """
        signal_number = -code if code < 0 else code - 128
        if signal_number in INTERRUPTIONS:
            reason = f"its process was killed by signal {signal_number}"
            return JobEnded(Outcome(state="crashed", reason=reason))
        if code < 0:
            return self.failure(f"it crashed with signal {signal_number} ({signal.strsignal(signal_number)})")
        reason = f"it exited with code {code}"
        error_lines = self.log.last_lines("stderr")
        if error_lines:
            reason += f": {error_lines[-1]}".rstrip(".")
        if hint:
            reason += f". {hint}"
        return self.failure(reason)

    def failure(self, reason: str, fatal: bool = False) -> JobEnded:
        """The exception that ends the job as `failed`, with the end of the trial's output as the details."""
        lines = self.log.last_lines()
        details = ""
        if lines:
            details = "\n".join([f"The end of its output, from {self.log.path}:", *lines])
        return JobEnded(Outcome(state="failed", reason=reason, details=details, fatal=fatal))


def serial_note(path: str) -> str:
    """The note that tells the user why trials take turns, and how to let trials run side by side."""
    return (
        f"Trials run one at a time, because they all write {path}. To run them side by side, write it in the "
        "trial's own folder: {dir}, or report.folder."
    )
