"""One attempt at a user's trial, in a worker: prepare its folder, supervise its process, and store its result."""

import math
import os
import shutil
import signal
import time
from collections.abc import Callable, Collection
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from harness.errors import NoMetricError, TrialError
from harness.files import write_text
from harness.hardware import describe_hardware
from harness.records import Result
from harness.spec.document import to_yaml
from harness.trainers.job import THREAD_VARIABLES, Channel, Job, JobEnded, Outcome, Stopped
from harness.trainers.user.inputs import PATTERN, InputRecord, Inputs, Project
from harness.trainers.user.process import TICK_SECONDS, Log, Process, ProcessGroup
from harness.trainers.user.results import Curve
from harness.trainers.user.trace import Trace
from harness.trainers.user.trial import UserTrial, placeholders

INTERRUPTIONS = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP)
"""Signals that come from outside, so that the trial is worth trying again."""


class Attempt:
    def __init__(self, job: Job, trial: UserTrial) -> None:
        self.job, self.trial, self.ledger, self.channel = job, trial, job.ledger, Channel(job)
        self.project, self.folder = Project(Path(trial.folder), job.ledger), trial.own_folder(job.ledger)
        self.notes: list[str] = []
        self._shares_a_path = False
        earlier = self._earlier_inputs()
        self.resumed = self.folder.exists()
        self.folder.mkdir(parents=True, exist_ok=True)
        self.trace, self.log = Trace(job, self.project, earlier), Log(self.ledger.log(trial.key))
        self._saved: Inputs | None = None
        self._began = self._save_at = 0.0

    def _earlier_inputs(self) -> Inputs:
        """What an interrupted attempt used. If any of it has changed, its checkpoints are deleted."""
        record = self.project.record(self.trial.key)
        inputs = self.project.current(record) if record else {}
        if inputs is None or not self.folder.exists():
            shutil.rmtree(self.folder.parent, ignore_errors=True)
            shutil.rmtree(self.ledger.evidence(self.trial.key), ignore_errors=True)
            self.ledger.log(self.trial.key).unlink(missing_ok=True)
            return {}
        return inputs

    def run(self, train: Callable[["Attempt"], Result]) -> None:
        """Call a trainer's `train`, and store its result with the inputs that were observed."""
        trial = self.trial
        with closing(self.log):
            self.trace.declare(map(self.project.name, trial.named_inputs(self.ledger)), certain=False)
            for pattern in trial.watch:
                self.trace.declare([PATTERN + pattern, *self.project.matching(pattern)], certain=True)
            self._save_inputs()
            try:
                result = train(self)
            except TrialError as error:
                raise self.failure(str(error), fatal=isinstance(error, NoMetricError)) from None
            finally:
                self.trace.conclude()
                self._save_inputs()
        self._note_sharing()
        hardware = describe_hardware(trial.device, self.job.threads)
        fields = {
            "seconds": time.monotonic() - self._began,
            "hardware": hardware,
            "notes": (*result.notes, *self.notes),
        }
        # The result is stored as it was given, and scored whenever it is read. A mistaken objective loses no work.
        self.ledger.evidence(trial.key).mkdir(exist_ok=True)
        self.ledger.write_result(trial.key, trial, result.model_copy(update=fields))
        for path in (
            Curve(self.ledger, trial.key).path,
            trial.config_file(self.ledger),
            trial.cut_short_file(self.ledger),
        ):
            path.unlink(missing_ok=True)
        with suppress(OSError):
            self.folder.rmdir()
            self.folder.parent.rmdir()

    def _save_inputs(self) -> None:
        began, inputs = time.monotonic(), self.trace.inputs()
        if inputs != self._saved:
            self.project.save(self.trial.training_key, self.trial.key, InputRecord(files=inputs))
        # A data set of many files takes a while to list, so that gets a twentieth of the time at most.
        self._saved, self._save_at = inputs, time.monotonic() + 20 * (time.monotonic() - began)

    def environment(self, python_path: str) -> dict[str, str]:
        """The worker's variables with the study's own, and with this module search path unless the study has one."""
        trial = self.trial
        threads = dict.fromkeys(THREAD_VARIABLES, str(self.job.threads))
        environment = os.environ | threads | {"PYTHONPATH": python_path, "PYTHONUNBUFFERED": "1"}
        visible = environment.get("CUDA_VISIBLE_DEVICES")
        if not trial.wants_gpus:
            environment["CUDA_VISIBLE_DEVICES"] = ""
        elif visible and trial.cost.gpus:
            environment["CUDA_VISIBLE_DEVICES"] = ",".join(visible.split(",")[: trial.cost.gpus])
        return environment | {name: trial.fill(value, self.ledger) for name, value in trial.env.items()}

    def write_config(self, recipe: dict[Any, Any]) -> None:
        if "config" in placeholders(self.trial.templates()):
            write_text(self.trial.config_file(self.ledger), to_yaml(recipe))

    def supervise(
        self,
        launch: Callable[[int, int, int], Process],
        on_output: Callable[[str, bytes], None] = lambda stream, data: None,
        on_tick: Callable[[], None] = lambda: None,
        notice_seconds: float = 0.0,
    ) -> int:
        """Run a process to its end, and return its exit code. Asked to stop, it gets `notice_seconds` to do so."""

        def received(stream: str, data: bytes) -> None:
            self.log.write(stream, data)
            on_output(stream, data)

        self.channel.check()
        with closing(ProcessGroup(received)) as group:
            group.start(launch)
            self._began = time.monotonic()
            try:
                while (code := group.wait(TICK_SECONDS)) is None:
                    self.require_own(self.trace.follow())
                    if time.monotonic() > self._save_at:
                        self._save_inputs()
                    if time.monotonic() - self._began > (self.trial.timeout or math.inf):
                        raise TrialError(f"it ran past its timeout of {self.trial.timeout:g} s")
                    on_tick()
                    self.channel.check()
            except Stopped:
                if group.wait(notice_seconds) != 0:
                    seconds = max(time.monotonic() - self._began, self.trial.seconds_already_run(self.ledger))
                    with suppress(OSError):
                        self.trial.cut_short_file(self.ledger).write_text(str(seconds))
                    raise
                code = 0
        self.require_own(self.trace.follow())
        return code

    def require_own(self, paths: Collection[str]) -> None:
        """Give up if a file that the trial wrote and then used may hold another trial's work instead."""
        self._shares_a_path |= bool(paths)
        if path := self.trace.also_written_elsewhere(paths):
            write_text(self.trial.serial_marker(self.ledger), self.project.name(path))
            shutil.rmtree(self.folder.parent, ignore_errors=True)
            raise JobEnded(
                Outcome(state="collided", reason=f"another trial wrote {self.project.name(path)} too")
            )

    def _note_sharing(self) -> None:
        marker = self.trial.serial_marker(self.ledger)
        with suppress(FileNotFoundError):
            if self._shares_a_path:
                self.notes.append(serial_note(marker.read_text("utf-8")))
            else:
                marker.unlink()

    def exit_failure(self, code: int, hint: str = "") -> JobEnded:
        """How a job ends whose process gave this exit code and no result. A shell adds 128 to a signal."""
        number = -code if code < 0 else code - 128
        if number in INTERRUPTIONS:
            return JobEnded(Outcome(state="crashed", reason=f"its process was killed by signal {number}"))
        if code < 0:
            return self.failure(f"it crashed with signal {number} ({signal.strsignal(number)})")
        last = self.log.last_lines("stderr")[-1:]
        reason = ": ".join([f"it exited with code {code}", *last]).rstrip(".")
        return self.failure(f"{reason}. {hint}" if hint else reason)

    def failure(self, reason: str, fatal: bool = False) -> JobEnded:
        lines = self.log.last_lines()
        details = "\n".join([f"The end of its output, from {self.log.path}:", *lines]) if lines else ""
        return JobEnded(Outcome(state="failed", reason=reason, details=details, fatal=fatal))


def serial_note(path: str) -> str:
    return (
        f"Trials run one at a time, because they all write {path}. To run them side by side, write it in the "
        "trial's own folder: {dir}, or report.folder."
    )
