"""Find which of a trial's stored results belongs to the user's files as they are now.

One recipe and seed can have several results, one for each version of the user's code and data. Each has a
key of its own and a record of its inputs, so undoing an edit brings the earlier result back.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from itertools import chain, count
from typing import NamedTuple

from harness.files import digest, oldest_matches_first
from harness.store.drivers import Driver
from harness.trainers.base import Workspace
from harness.trainers.user.borrowed_code import borrowed_code
from harness.trainers.user.inputs import (
    GROUP,
    VARIABLE,
    FileState,
    InputRecord,
    Inputs,
    Project,
    describe_inputs,
)


class Lookup(NamedTuple):
    """What `Versions` needs to know of a trial."""

    training_key: str
    """The key that all versions of the trial share, whatever the user's files were and however results are read."""
    first_key: str
    """The key under which the trial's first result in a store is filed."""
    declared: Callable[[], Iterable[str]]
    """Gives the names of the inputs that are known without a run."""
    missing_evidence: Callable[[str], str]
    """Given a result's key, describes the evidence that the study needs and that was not kept. Empty if none."""
    released: Callable[[], dict[str, bool]]
    """Gives the keys under which earlier releases filed the trial's results.

    A key maps to True if that result differs from `first_key` only in how it was to be read.
    """


def _owner_of(key: str) -> str:
    """The name to pass to `Driver.agree`, to settle which folder may train the unfinished trial `key`."""
    return f"owner:{key}"


class Versions:
    """Finds the key under which a trial's result is, or will be, stored for the present state of the user's files."""

    def __init__(self, project: Project, workspace: Workspace, explains_edits: bool = True) -> None:
        """With `explains_edits`, the user is told which edit has made a trial train again."""
        self.explains_edits = explains_edits
        self.project, self.ledger, self.workspace = project, project.ledger, workspace
        self.reused: dict[str, Inputs] = {}
        """By key, the inputs of the stored results that were found to be current."""
        self.accepted: set[str] = set()
        """The files whose changes were accepted as harmless for some of the reused results."""
        self._owners: dict[str, str] = workspace.shared.setdefault(Versions, {})
        """By key, who has claimed an unfinished trial. All studies of a command share this."""
        self._driver: Driver | None = workspace.shared.get(Driver)
        self._owner = digest(str(project.folder))
        if self._driver and not self._driver.shares_unfinished:
            self._owner = digest(self._owner, self._driver.id)
        self._reported_changes: set[str] = set()

    def key(self, trial: Lookup) -> str:
        """The key of a stored version that is still current, or else an unused key to train under."""
        released = trial.released()
        own_keys, others_keys = self._listed_keys(trial.training_key)
        keys = dict.fromkeys([*own_keys, *others_keys, trial.first_key, *released])
        finished = dict.fromkeys(filter(self.ledger.has_result, keys))
        records = self._records(dict.fromkeys([*finished, *keys]))
        # What another ref or other patches gave is no earlier version of this code's result.
        foreign = set(keys if self.project.checkout else others_keys).difference(own_keys)

        @cache
        def gap(key: str) -> str:
            return trial.missing_evidence(key) if key in finished else ""

        current = []
        for key, record in records.items():
            inputs = self.project.current(record) if key in finished or key not in foreign else None
            if inputs is None or not self._ran_own_code(key, inputs):
                continue
            if not gap(key) and self._take(key, record, inputs):
                self._mark_as_shown(trial.training_key, key)
                return key
            current.append(key)

        unrecorded = [
            key
            for key in finished
            if key not in foreign and (key not in records or records[key].files is None)
        ]
        for key in unrecorded:
            if not gap(key) and (key == trial.first_key or released.get(key)):
                return key

        own_records = {key: record for key, record in records.items() if key not in foreign}
        if self.workspace.options.accept_changes:
            for key in (key for key in (*own_records, *unrecorded) if not gap(key)):
                self._accept(key, records.get(key, InputRecord(files=None)), trial)
                return key

        lacking = map(gap, [*current, *(key for key in unrecorded if key not in records)])
        self._say_why(own_records, next(filter(None, lacking), ""))
        fresh = chain([trial.first_key], (digest(trial.first_key, number) for number in count(1)))
        return next(key for key in fresh if key not in records and self._claim_unused(key))

    def _listed_keys(self, training_key: str) -> tuple[list[str], list[str]]:
        """The keys of a trial's versions, the newest first: this project's own, and those of other refs or patches."""
        listed = oldest_matches_first(self.ledger.versions(training_key), "*")[::-1]
        suffix = self.project.version_suffix
        return (
            [path.stem for path in listed if path.suffix == suffix],
            [path.stem for path in listed if path.suffix != suffix],
        )

    def _ran_own_code(self, key: str, inputs: Inputs) -> bool:
        """Whether the result `key` ran this checkout's own code, as `borrowed_code` judges.

        Always true for a project in the working tree.
        """
        checkout = self.project.checkout
        if checkout is None:
            return True
        result = self.ledger.result(key)
        return not borrowed_code(checkout, self.project, inputs, result.packages if result else ())

    def _mark_as_shown(self, training_key: str, key: str) -> None:
        """Make a version the newest, so that `--accept-changes` keeps the results that the user saw last."""
        if not self.workspace.options.dry_run:
            with suppress(OSError):
                self.project.list_version(training_key, key)

    def _records(self, keys: Iterable[str]) -> dict[str, InputRecord]:
        """The record of inputs for each key that has one, in the order of `keys`."""
        found = {key: self.project.record(key) for key in keys}
        return {key: record for key, record in found.items() if record}

    def _say_why(self, records: dict[str, InputRecord], missing_evidence: str) -> None:
        """Tell the user why a trial that has a stored result is trained again."""
        if missing_evidence:
            self.workspace.say(f"Training again, because the stored trials did not keep {missing_evidence}.")
            return
        latest = next(iter(records), None)
        if latest and self.explains_edits and self.ledger.has_result(latest):
            self._say_changed(records[latest])

    def _take(self, key: str, record: InputRecord, inputs: Inputs) -> bool:
        """Reuse the finished result `key`, or claim the unfinished trial `key`, whose `inputs` match the files on disk.

        Returns False if the trial is unfinished and a different project folder has claimed it.
        """
        if not self.ledger.has_result(key):
            return self._claim(key)
        self.reused[key] = inputs
        if inputs is not record.files:
            then = record.files or {}
            if then:
                self.accepted.update(self.project.changed(then))
            else:
                self.accepted.update(inputs)
        return True

    def _claim(self, key: str) -> bool:
        """Claim the unfinished trial `key` for this project's folder, and return whether the claim succeeded.

        The inputs of an unfinished trial are not all known yet, so two folders cannot be shown to match, and only
        one may go on with the trial. A claim also holds against the store's other drivers.
        """
        if key not in self._owners:
            self._owners[key] = (
                self._driver.agree(_owner_of(key), self._owner) if self._driver else self._owner
            )
        return self._owners[key] == self._owner

    def _claim_unused(self, key: str) -> bool:
        """Claim a key under which nothing was stored. Returns False if the key is in use."""
        is_stored = self.ledger.has_result(key) or self.ledger.inputs(key).exists()
        # Another driver may have begun this very trial since its records were read.
        if is_stored and not (self._driver and self._driver.agreed_by_others(_owner_of(key))):
            return False
        return self._claim(key)

    def was_unfinished(self, key: str) -> bool:
        """Whether `key` was claimed while the trial was unfinished, and so before all the trial's inputs were known."""
        return key in self._owners and key not in self.reused

    def _accept(self, key: str, record: InputRecord, trial: Lookup) -> None:
        """Record that a result holds for the present state of the user's files too."""
        if record.files:
            now = self.project.restated(record.files)
        else:
            now = {name: self.project.state(name) for name in trial.declared()}
        record = record.model_copy(update={"accepted": (now, *record.accepted)})
        if not self.workspace.options.dry_run:
            self.project.save(trial.training_key, key, record)
        self._take(key, record, now)

    def _say_changed(self, record: InputRecord) -> None:
        """Tell the user which of the recorded inputs have changed. Each input is named only once in a study."""
        changed = set(self.project.changed(record.files or {})) - self._reported_changes
        if changed:
            self._reported_changes |= changed
            advice = "If that cannot change the results, --accept-changes keeps them."
            if any(name.startswith(VARIABLE) for name in changed):
                advice += " A variable under 'ignore_env' never counts."
            self.workspace.say(f"Training again, because {describe_inputs(changed)} changed. {advice}")

    def states_seen(self, keys: Iterable[str], project: Project) -> dict[str, dict[str, FileState]]:
        """The states in which the finished trials with these `keys` saw each input, by input name and then by digest.

        A group that many trials share is read once, and its members stand in its place.
        """
        seen: dict[str, dict[str, FileState]] = defaultdict(dict)
        groups: Inputs = {}
        for key in keys:
            for name, state in self._inputs(key, project).items():
                if name.startswith(GROUP):
                    groups[name] = state
                else:
                    seen[name][state.digest] = state
        for group, group_state in groups.items():
            for name, state in project.ungrouped({group: group_state}).items():
                seen[name][state.digest] = state
        return seen

    def _inputs(self, key: str, project: Project) -> Inputs:
        """The state of the files that a finished trial's result stands for. Empty if none was recorded.

        Args:
            key: The result's key.
            project: Gives the present state of the files.
        """
        if key in self.reused and not self.workspace.options.retrain:
            return self.reused[key]
        record = self.project.record(key)
        if record is None:
            return {}
        return (project.current(record) if record.accepted else None) or record.files or {}
