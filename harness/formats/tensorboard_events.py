"""Read TensorBoard's event files: their scalars and settings, and which files and folders make up one run.

The records are framed here, and only decoded by TensorBoard's library, whose own loader takes fifty times as long.
"""

import json
import re
import struct
from array import array
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import google_crc32c
import numpy as np

from harness.files import files_under
from harness.formats.curves import LoggedCurve, joined_curve, logged_curve
from harness.formats.documents import flat_settings, starts_with
from harness.formats.logged_run import Folder, LoggedRun
from harness.formats.names import SPLITS

TOOL = "TensorBoard"
HEADER = struct.Struct("<QI")
"""A record starts with its length and that length's checksum. The content and its checksum follow."""
SPLIT_FOLDER = re.compile(rf"({'|'.join(SPLITS)})(_inner)?", re.IGNORECASE)
HPARAMS_FOLDER = re.compile(r"\d{10}\.\d+")
"""PyTorch's `add_hparams` writes to a subfolder that is named by the time."""
LFS_POINTER = re.compile(r"version https://git-lfs")
SETTINGS_TAG = re.compile(r"(hyperparameters|hparams|args|config)(/text_summary)?")
SETTINGS_ROW = re.compile(r"^\|([^|\n]+)\|(.*)\|$", re.MULTILINE)


class Scalar(NamedTuple):
    tag: str
    step: int
    value: float


def is_event_file(path: Path) -> bool:
    return "tfevents" in path.name and not path.name.endswith((".profile-empty", ".sagemaker-uploaded"))


def _checksum(content: bytes) -> int:
    crc = google_crc32c.value(content)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


class EventFile:
    """A TensorBoard event file, which may still be growing."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.settings: dict[str, Any] = {}
        """What the run has logged as its hyperparameters so far."""
        self.started_at = 0.0
        self.is_whole = True
        """False if the last reading stopped at a record that is cut short or damaged."""
        self._offset = 0
        self._doubles: set[str] = set()
        """The tags whose values are more exact than single precision."""

    def new_scalars(self) -> Iterator[Scalar]:
        """Yield the scalars that were written since the last call. A file that has been deleted has none."""
        for tag, step, value in self._new_points():
            # The shortest digits that give the same single-precision number: 0.9, not 0.8999999762.
            yield Scalar(tag, step, value if tag in self._doubles else float(str(np.float32(value))))

    def points(self) -> dict[str, LoggedCurve]:
        """All points that are still unread, by tag, in the order in which they were written."""
        by_tag: dict[str, array[float]] = {}
        for tag, step, value in self._new_points():
            if tag not in by_tag:
                by_tag[tag] = array("d")
            by_tag[tag].extend((step, value))
        found = {}
        for tag, pairs in by_tag.items():
            steps, values = np.frombuffer(pairs).reshape(-1, 2).T
            found[tag] = LoggedCurve(
                steps.copy(), values.astype(float if tag in self._doubles else np.float32)
            )
        return found

    def _new_points(self) -> Iterator[tuple[str, int, float]]:
        from tensorboard.compat.proto.event_pb2 import Event

        for record in self._new_records():
            event = Event.FromString(record)
            self.started_at = self.started_at or event.wall_time
            for value in event.summary.value:
                if value.HasField("simple_value"):
                    yield value.tag, event.step, value.simple_value
                elif (number := self._other_value(value)) is not None:
                    yield value.tag, event.step, number

    def _new_records(self) -> Iterator[bytes]:
        lengths: dict[bytes, int] = {}
        with suppress(FileNotFoundError), self.path.open("rb") as file:
            file.seek(self._offset)
            self.is_whole = False
            while header := file.read(HEADER.size):
                if header not in lengths:
                    if len(header) < HEADER.size or HEADER.unpack(header)[1] != _checksum(header[:8]):
                        return
                    lengths[header] = HEADER.unpack(header)[0]
                record = file.read(lengths[header])
                if file.read(4) != _checksum(record).to_bytes(4, "little"):
                    return
                self._offset += HEADER.size + len(record) + 4
                yield record
            self.is_whole = True

    def _other_value(self, value: Any) -> float | None:
        """Read an event's summary value that is no `simple_value`: the number if it is a scalar tensor, or else None.

        If the value holds hyperparameters, they are added to `settings`.
        """
        from tensorboard.compat.proto import types_pb2
        from tensorboard.util.tensor_util import make_ndarray

        tensor = value.tensor
        if value.tag == "_hparams_/session_start_info":
            self.settings |= _hparams(value.metadata.plugin_data.content)
        elif tensor.string_val and SETTINGS_TAG.fullmatch(value.tag):
            self.settings |= _settings_in_text(tensor.string_val[0].decode(errors="replace"))
        is_number = value.HasField("tensor") and not tensor.tensor_shape.dim and not tensor.string_val
        if not is_number or value.tag.startswith("_hparams_/") or tensor.dtype == types_pb2.DT_STRING:
            return None
        if tensor.dtype != types_pb2.DT_FLOAT:
            self._doubles.add(value.tag)
        elif tensor.float_val:
            return float(tensor.float_val[0])
        elif tensor.tensor_content:
            return float(struct.unpack("<f", tensor.tensor_content)[0])
        return float(make_ndarray(tensor))


def _hparams(content: bytes) -> dict[str, Any]:
    """The settings that were logged for TensorBoard's HParams page."""
    from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

    logged = HParamsPluginData.FromString(content).session_start_info.hparams
    kinds = {name: value.WhichOneof("kind") for name, value in logged.items()}
    plain = ("number_value", "string_value", "bool_value")
    return {name: getattr(logged[name], kind) for name, kind in sorted(kinds.items()) if kind in plain}


def _settings_in_text(text: str) -> dict[str, Any]:
    """The settings in a logged text: JSON, as Hugging Face writes, or a table of two columns, as CleanRL does."""
    with suppress(ValueError, AttributeError):
        return flat_settings(json.loads(text))
    return {name.strip(): value.strip() for name, value in SETTINGS_ROW.findall(text)[2:]}


def read_runs(folder: Folder) -> list[LoggedRun]:
    """The run that a folder's event files hold. There are several if a later file starts again from the beginning."""
    parts = _parts(folder)
    files = [path for part in (folder, *map(Folder, parts)) for path in part.files if is_event_file(path)]
    return read_files(folder.path, files, parts)


def read_files(folder: Path, paths: Iterable[Path], parts: dict[Path, str] | None = None) -> list[LoggedRun]:
    """Read the runs in the event files at `paths`, which lie in or below `folder`.

    `parts` maps each subfolder that belongs to the run to the prefix of that subfolder's metrics.
    """
    parts = parts or {}
    files = map(EventFile, paths)
    logged = [(file, file.points()) for file in files]
    runs: list[LoggedRun] = []
    for file, points in sorted(logged, key=lambda pair: pair[0].started_at):
        points = {_name(tag, parts.get(file.path.parent, "")): curve for tag, curve in points.items()}
        is_final = bool(HPARAMS_FOLDER.fullmatch(file.path.parent.name)) and file.path.parent in parts
        if not runs or (not is_final and _starts_anew(runs[-1].curves, points)):
            runs.append(LoggedRun(folder, TOOL, parts=list(parts)))
        run = runs[-1]
        run.settings |= file.settings
        if is_final:
            run.finals |= {name: curve.last for name, curve in points.items()}
        else:
            _extend(run, points)
        if not file.is_whole and starts_with(file.path, LFS_POINTER):
            run.remarks.append("An event file is only a pointer of Git LFS, which git lfs pull would fetch")
        elif not file.is_whole:
            run.remarks.append("An event file is truncated or damaged, and is read up to there")
    return runs


def _extend(run: LoggedRun, points: dict[str, LoggedCurve]) -> None:
    for name, (steps, values, _) in points.items():
        curve = logged_curve(steps, values)
        run.curves[name] = joined_curve(run.curves[name], curve) if name in run.curves else curve


def _starts_anew(earlier: dict[str, LoggedCurve], later: dict[str, LoggedCurve]) -> bool:
    """Whether an event file's curves (`later`) start a new run, by going back to the first step of `earlier`."""
    shared = earlier.keys() & later.keys()
    curves = [name for name in shared if earlier[name].steps[-1] > earlier[name].steps[0]]
    if not curves and earlier.keys() != later.keys():
        return False
    return bool(shared) and all(later[name].steps[0] <= earlier[name].steps[0] for name in curves or shared)


def _name(tag: str, prefix: str) -> str:
    """The name of the metric with this tag, such as `validation/loss` for the tag `loss` in Keras's `validation`.

    `prefix` is what `_parts` gives for the folder of the tag's event file.
    """
    if not prefix:
        return tag
    if prefix.startswith(f"{tag}/"):
        return prefix
    return f"{prefix}/{tag}"


def _event_files(paths: Iterable[Path]) -> dict[Path, Path]:
    """An event file of each folder that has any, by folder."""
    return {path.parent: path for path in paths if is_event_file(path) and not path.name.startswith(".")}


def _parts(folder: Folder) -> dict[Path, str]:
    """Map each subfolder that belongs to the run in `folder` to the prefix that the subfolder's metrics get.

    Keras makes `train` and `validation`. `add_scalars` makes a folder for each line of a chart.
    """
    has_events = any(map(is_event_file, folder.files))
    below = _event_files(
        path
        for sub in folder.subfolders
        for path in (files_under(sub) if has_events else sub.glob("*tfevents*"))
    )
    parts = {}
    for sub, path in below.items():
        relative = sub.relative_to(folder.path).as_posix()
        tag, *_ = next(EventFile(path).new_scalars(), ("",))
        starts = [start for start in (tag.replace("/", "_") + "_", f"{tag}/") if relative.startswith(start)]
        if tag and starts and EventFile(path).points().keys() == {tag}:
            parts[sub] = f"{tag}/{relative.removeprefix(starts[0])}"
    timed = [sub for sub in below if HPARAMS_FOLDER.fullmatch(sub.name) and sub.parent == folder.path]
    if has_events and len(timed) == 1:
        parts[timed[0]] = ""
    others = [sub for sub in below if sub not in parts]
    if all(SPLIT_FOLDER.fullmatch(sub.name) and sub.parent == folder.path for sub in others):
        parts |= {sub: sub.name for sub in others}
    return parts
