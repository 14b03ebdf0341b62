"""The drivers that are using a store: who they are, what they have agreed on, and how they take turns.

    drivers/ID/alive    the driver's `Presence`, with the names of the studies that it runs
    drivers/ID/agreed   a line for each value that the driver has agreed on, and for each key that it uses

`claims.py` has what the drivers are training. This module imports no large library, for `harness.status`.
"""

import fcntl
import shutil
import threading
import uuid
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from harness.errors import ResourceError
from harness.files import names_in
from harness.store.folder import this_driver
from harness.store.presence import Presence, Sighting, sight

DRIVERS = "drivers"
ALIVE = "alive"
AGREED = "agreed"
USED = "used"
"""The value that stands in `agreed` beside a key that the driver uses."""

_threads = threading.RLock()
_depths: Counter[Path] = Counter()
"""By store, how many `exclusive` contexts this process is in."""


@contextmanager
def exclusive(root: Path) -> Iterator[None]:
    """A context that locks a store, so that no other driver joins, claims or deletes anything. May be nested.

    The lock is of the kind that SQLite takes, so it holds across machines wherever the store's databases work.
    """
    with _threads, ExitStack() as stack:
        if not _depths[root]:
            fcntl.lockf(stack.enter_context((root / "claims.lock").open("ab")), fcntl.LOCK_EX)
        _depths[root] += 1
        try:
            yield
        finally:
            _depths[root] -= 1


class LiveDriver(NamedTuple):
    """A driver that counts as alive."""

    id: str
    sighting: Sighting

    @property
    def name(self) -> str:
        """The driver's name in messages, such as `process 4711 on node3`."""
        return self.sighting.about["name"]

    @property
    def studies(self) -> list[str]:
        """The names of the studies whose records, reports and MLflow runs the driver writes."""
        return self.sighting.about["studies"]


def driver_folder(root: Path, driver_id: str) -> Path:
    """The folder of a driver's own files, which is deleted once the driver has ended or died."""
    return root / DRIVERS / driver_id


def live_drivers(root: Path) -> list[LiveDriver]:
    """The drivers that are using a store. Asking writes nothing."""
    sightings = {name: sight(driver_folder(root, name) / ALIVE) for name in names_in(root / DRIVERS)}
    return [LiveDriver(name, sighting) for name, sighting in sightings.items() if sighting]


class _AgreedFile:
    """Another driver's `agreed` file, which only grows."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.values: dict[str, str] = {}
        self._offset = 0

    def refresh(self) -> None:
        with suppress(FileNotFoundError), self.path.open("rb") as file:
            file.seek(self._offset)
            lines, line_end, _ = file.read().rpartition(b"\n")
            self._offset += len(lines) + len(line_end)
            self.values.update(line.partition(" ")[::2] for line in lines.decode().splitlines())


class Driver:
    """This command, as one of a store's drivers. `joining.join_store` makes one.

    Args:
        root: The store's folder, as an absolute path.
        studies: The names of the studies that the driver runs.
    """

    def __init__(self, root: Path, studies: Collection[str] = ()) -> None:
        self.root, self.studies = root, list(studies)
        self.id = uuid.uuid4().hex
        self.folder = driver_folder(root, self.id)
        self.shares_unfinished = True
        """Whether the driver may wait for another driver's trial of a user's code, whose inputs are not known yet."""
        self._agreed: dict[str, str] = {}
        self._agreed_by_others: dict[str, _AgreedFile] = {}
        with exclusive(root):
            self.folder.mkdir(parents=True)
            self._presence = Presence(self.folder / ALIVE, name=this_driver(), studies=self.studies)

    def others(self) -> list[LiveDriver]:
        """The store's other drivers. Raises `ResourceError` if they have given this driver up for dead."""
        drivers = live_drivers(self.root)
        if all(driver.id != self.id for driver in drivers):
            raise ResourceError(
                f"{self.folder} has been deleted, perhaps by a command that took this one for dead. Finished "
                "results are kept. Run the same command to continue."
            )
        return [driver for driver in drivers if driver.id != self.id]

    def agree(self, name: str, proposal: str) -> str:
        """Return the value that all live drivers share under `name`. If there is no value yet, `proposal` becomes it.

        Neither the name nor the value may hold white space.
        """
        if name not in self._agreed:
            with exclusive(self.root):
                self._write({name: self.agreed_by_others(name) or proposal})
        return self._agreed[name]

    def agreed_by_others(self, name: str) -> str | None:
        """The value that another live driver has under a name, if any."""
        return next((values[name] for _, values in self._values_of_others() if name in values), None)

    def use(self, keys: Iterable[str]) -> None:
        """Declare that this driver uses these result keys or epoch keys, so that no other driver discards them."""
        new = {key: USED for key in keys if key not in self._agreed}
        if new:
            with exclusive(self.root):
                self._write(new)

    def other_user(self, keys: Collection[str]) -> LiveDriver | None:
        """Another live driver that uses one of these keys."""
        for other, values in self._values_of_others():
            if any(key in values for key in keys):
                return other
        return None

    def _write(self, values: dict[str, str]) -> None:
        with (self.folder / AGREED).open("a") as file:
            file.writelines(f"{name} {value}\n" for name, value in values.items())
        self._agreed |= values

    def _values_of_others(self) -> Iterator[tuple[LiveDriver, dict[str, str]]]:
        for other in self.others():
            path = driver_folder(self.root, other.id) / AGREED
            file = self._agreed_by_others.setdefault(other.id, _AgreedFile(path))
            file.refresh()
            yield other, file.values

    def close(self) -> None:
        """Leave the store, once the driver's workers have ended. Any claims that are left then lapse."""
        self._presence.close()
        shutil.rmtree(self.folder, ignore_errors=True)
