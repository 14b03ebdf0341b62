"""Read the scalars in TensorBoard's event files, through TensorBoard's own library."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple


class Scalar(NamedTuple):
    tag: str
    step: int
    value: float


def is_event_file(path: Path) -> bool:
    return "tfevents" in path.name


class EventFile:
    """A TensorBoard event file, which may still be growing."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._loader: Any = None

    def new_scalars(self) -> Iterator[Scalar]:
        """Yield the scalars that were written since the last call. A file that has been deleted has none."""
        from tensorboard.util.tensor_util import make_ndarray

        for event in self._new_events():
            for value in event.summary.value:
                tensor = value.tensor  # The loader gives a `simple_value` as a tensor too.
                if value.HasField("tensor") and not tensor.tensor_shape.dim and not tensor.string_val:
                    # The shortest digits that give the same single-precision number: 0.9, not 0.8999999762.
                    yield Scalar(value.tag, event.step, float(str(make_ndarray(tensor)[()])))

    def _new_events(self) -> Iterator[Any]:
        from tensorboard.backend.event_processing.event_file_loader import EventFileLoader
        from tensorboard.compat import tf

        with suppress(tf.errors.NotFoundError, FileNotFoundError):
            if self._loader is None:
                self._loader = EventFileLoader(str(self._path))
            yield from self._loader.Load()
