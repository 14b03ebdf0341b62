"""Files that one trial writes and others read, such as a cache or a checkpoint in the project's folder."""

from collections.abc import Iterator

from harness.formats.result_files import known_endings
from harness.trainers.user.inputs import FileState, Inputs, Project, describe_inputs, is_file_input
from harness.trainers.user.trace import Trace
from harness.trainers.user.tracer.sitecustomize import ABSENT, signature
from harness.trainers.user.written import Writing, stamp_of


class SharedFiles:
    """Records the files that one attempt writes, and finds which trials wrote the files that the attempt reads."""

    def __init__(self, trace: Trace, project: Project, key: str) -> None:
        self.trace, self.project, self.key = trace, project, key
        self._on_record: set[str] = set()

    def record_outputs(self) -> None:
        """Add the attempt's new outputs to the log of written files, and load other trials' new entries."""
        new = self.trace.outputs() - self._on_record
        self._on_record |= new
        self.project.written.add(Writing(self.project.name(path), self.key) for path in new)

    def seal_outputs(self, inputs: Inputs) -> None:
        """Once the attempt has ended, record each output's state together with the inputs that it came from."""
        if not self._on_record:
            return
        group = self.project.store_group(inputs)
        self.project.written.add(
            Writing(self.project.name(path), self.key, stamp_of(signature(path)) or "folder", group)
            for path in self._on_record
        )

    def inherit(self) -> list[str]:
        """For each file that the attempt read and a trial had written, add the writing trial's inputs to the attempt's.

        Returns notes for the user on files that came from a different trial, or that may be out of date.
        """
        from_others, outdated = set(), {}
        # One writer may have left thousands of files, and its inputs are read and checked only once.
        changes: dict[tuple[str, str], list[str]] = {}
        for name, writing in list(self._read_writings()):
            if writing.key != self.key:
                from_others.add(name)
            writer = writing.key, writing.inputs
            if writer not in changes:
                changes[writer] = self._depend_on(self._inputs_of(writing))
            if changes[writer]:
                outdated[name] = changes[writer]
        notes = [
            f"Trials read {name}, which a trial wrote before {describe_inputs(changed)} changed. "
            f"If {name} depends on that, delete it, and run the study again."
            for name, changed in outdated.items()
        ]
        if from_others:
            notes.append(
                f"Trials read {describe_inputs(from_others)}, which another trial wrote. If that depends on the arm "
                "or the seed, results have been carried between trials: write it in the trial's own folder "
                "({dir}, or report.folder)."
            )
        return notes

    def _depend_on(self, inputs: Inputs) -> list[str]:
        """Add a writer's inputs to the attempt's own. Returns the names of the inputs that have changed since."""
        # The present state is recorded, since a state that is past would outdate the result at once.
        self.trace.declare([name for name in inputs if name not in self.trace.states], certain=True)
        return self.project.changed(inputs)

    def _read_writings(self) -> Iterator[tuple[str, Writing]]:
        """Yield each file that this attempt read and a different attempt wrote, as a name and a `Writing`."""
        for name, state in self.trace.states.items():
            if name not in self.project.written or not self._was_read(name, state):
                continue
            for writing in self.project.written.writers(name, state.signature):
                is_this_attempt = writing.key == self.key and not writing.stamp
                if not is_this_attempt:
                    yield name, writing

    def _was_read(self, name: str, state: FileState) -> bool:
        """Whether the attempt read the content of the input `name`.

        A result file that the attempt also wrote does not count, since trials read such a file only to extend it.
        """
        if not is_file_input(name) or state.signature in ("", ABSENT) or name in self.trace.only_named:
            return False
        is_extended = self.project.path(name) in self.trace.written
        return not (is_extended and name.endswith(tuple(known_endings())))

    def _inputs_of(self, writing: Writing) -> Inputs:
        if writing.inputs:
            return self.project.ungrouped(self.project.members(writing.inputs) or {})
        record = self.project.record(writing.key)
        return self.project.ungrouped(record.files) if record and record.files else {}
