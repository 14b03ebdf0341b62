"""Read YAML into plain values whose keys remember where they were written.

PyYAML parses, and the values are built here. PyYAML's own rules read `1e-5` as text, turn an arm named `off`
into False and let a repeated key win silently. ruamel.yaml avoids those three, but it reads `2024_01` as a
number, takes the keys `1.1` and `1.10` for one, reorders merged keys and expands aliases without limit.
Content keys hash these values, so the rules must stay as they are.
"""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

import yaml

from harness.errors import InputError

MAX_BYTES = 1_000_000
MAX_DEPTH = 50
MAX_VALUES = 200_000
"""The most values that a document may hold, counted with every alias expanded."""

_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_INTEGER = re.compile(r"[-+]?\d{1,3}(_\d{3}){1,9}|[-+]?\d{1,30}", re.ASCII)
_FLOAT = re.compile(r"[-+]?(\.\d+|\d+(\.\d*)?)([eE][-+]?\d+)?", re.ASCII)
_TEXT_TAG = "tag:yaml.org,2002:str"
_ALLOWED_TAG = re.compile(r"tag:yaml.org,2002:(str|int|float|bool|null|map|seq)")


class Key(str):
    """A mapping's key that remembers where the user wrote the key."""

    where: str
    """The key's place for messages, such as `study.yaml:12`."""
    folder: Path
    """The folder that paths under this key are relative to."""
    typed: bool | None = None
    """Whether the key was written as a number, a boolean or null. None for a part of a dotted key, where the
    spelling does not tell."""

    @classmethod
    def at(cls, text: str, where: str, folder: Path, typed: bool | None = None) -> Self:
        """Make a key with this text and origin."""
        key = cls(text)
        key.where, key.folder, key.typed = where, folder, typed
        return key


def key_at_origin(text: str, origin: str) -> str:
    """Make a `Key` with this text, and with the place and folder of the key `origin`.

    If `origin` is an ordinary string and not a `Key`, return `text` unchanged.
    """
    if not isinstance(origin, Key):
        return text
    if text == origin:
        return origin
    return Key.at(text, origin.where, origin.folder)


def own_key(mapping: dict[str, Any], name: str) -> str:
    """Return the mapping's own `Key` object for a name, or the name itself if the mapping lacks that key."""
    return next((key for key in mapping if key == name), name)


def where(key: str) -> str:
    """Return a key's place as the start of a message, such as `study.yaml:12: `. A plain string has no place."""
    if isinstance(key, Key):
        return f"{key.where}: "
    return ""


def folder_of(key: str) -> Path:
    """Return the folder that paths under a key are relative to. For a plain string, that is the current folder."""
    if isinstance(key, Key):
        return key.folder
    return Path.cwd()


def plain(value: Any) -> Any:
    """Copy a value, with ordinary strings in place of `Key` objects and lists in place of tuples."""
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value


KeyPath = tuple[str, ...]
"""The keys and list indices, as text, that lead from the top of a document to one key."""


def typed_keys(value: Any, above: KeyPath = ()) -> Iterator[KeyPath]:
    """Yield the paths of the keys that were written as numbers, booleans or null."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from typed_keys(item, (*above, str(index)))
    elif isinstance(value, dict):
        for key, item in value.items():
            path = (*above, str(key))
            if getattr(key, "typed", None):
                yield path
            yield from typed_keys(item, path)


def with_key_types(value: Any, paths: Collection[KeyPath], above: KeyPath = ()) -> Any:
    """Copy a value, turning the keys at the paths that `typed_keys` gave back into numbers, booleans or None."""
    if isinstance(value, list | tuple):
        return [with_key_types(item, paths, (*above, str(index))) for index, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    copy = {}
    for key, item in value.items():
        path = (*above, key)
        typed_key = scalar(key) if path in paths else key
        copy[typed_key] = with_key_types(item, paths, path)
    return copy


def from_python(value: Any) -> Any:
    """Convert a study that was given as Python values into the form that reading a file gives."""
    if isinstance(value, Mapping):
        return {_python_key(key): from_python(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [from_python(item) for item in value]
    if isinstance(value, Path):
        return str(value)
    if hasattr(value, "tolist"):  # An array or a number from NumPy or torch.
        return from_python(value.tolist())
    if value is None or isinstance(value, str | int | float):
        return value
    raise InputError(f"A study holds only numbers, texts, lists and mappings, not {value!r:.60}.")


def _python_key(key: Any) -> str:
    if isinstance(key, str):
        return key
    return Key.at(json.dumps(from_python(key)), "the study", Path.cwd(), typed=True)


class _Dumper(yaml.SafeDumper):
    """A YAML writer that quotes every text that PyYAML or `scalar` would read as something else."""

    def represent_str(self, data: str) -> yaml.ScalarNode:
        if scalar(data) == data:
            return self.represent_scalar(_TEXT_TAG, data)
        return self.represent_scalar(_TEXT_TAG, data, style="'")

    def ignore_aliases(self, data: Any) -> bool:
        return True


_Dumper.add_representer(str, _Dumper.represent_str)


def to_yaml(document: Mapping[Any, Any]) -> str:
    """Write YAML that reads back as the same values, both here and in PyYAML."""
    return yaml.dump(
        document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=None, width=76
    )


def read_document(path: Path) -> dict[str, Any]:
    """Read a study, recipe or profile file, which must hold a mapping. Every key in the result is a `Key`."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot read it ({error.strerror}).") from None
    if len(content) > MAX_BYTES:
        raise InputError(f"{path}: a study file may hold at most {MAX_BYTES:,} bytes. Is this a data file?")
    document = parse(content, str(path), path.resolve().parent)
    if not isinstance(document, dict):
        problem = "is empty" if document is None else "does not hold 'key: value' lines"
        raise InputError(f"{path}: the file {problem}. A study needs at least a 'recipe'.")
    return document


def parse(content: str | bytes, name: str, folder: Path, *, lines: bool = True) -> Any:
    """Parse YAML into plain values whose mappings have `Key` objects as keys.

    Args:
        content: The YAML.
        name: What messages call the YAML's source, such as a file or a flag.
        folder: The folder that paths in the YAML are relative to.
        lines: Whether messages give line numbers.

    Example:
        >>> document = parse("seeds: 3\\nlr: 1e-5", "study.yaml", Path("."))
        >>> document, where(own_key(document, "lr"))
        ({'seeds': 3, 'lr': 1e-05}, 'study.yaml:2: ')
    """
    try:
        return _Builder(yaml.parse(content, Loader=yaml.SafeLoader), name, folder, lines).document()
    except yaml.MarkedYAMLError as error:
        place = _place(name, error.problem_mark or error.context_mark, lines)
        fix = "Indent with spaces." if "\\t" in str(error.problem) else "Check its indentation and quotes."
        raise InputError(f"{place}: this is not valid YAML ({error.problem}). {fix}") from None
    except yaml.reader.ReaderError as error:
        raise InputError(
            f"{name}: unreadable character at byte {error.position} ({error.reason}). Save the file as UTF-8."
        ) from None


def _place(name: str, mark: yaml.Mark | None, lines: bool) -> str:
    """Return `NAME:LINE` for a message, or the name alone if the line is unknown or unwanted."""
    if mark and lines:
        return f"{name}:{mark.line + 1}"
    return name


def _scalar_value(event: yaml.ScalarEvent) -> Any:
    """Return a scalar's value. A scalar that is quoted, written as a block or tagged `!!str` stays text."""
    if event.style or event.tag == _TEXT_TAG:
        return event.value
    return scalar(event.value)


def scalar(text: str) -> Any:
    """Return the value of a text that is written without quotes: None, a boolean, a number or the text itself.

    Example:
        >>> [scalar(text) for text in ("null", "True", "010", "1e-5", "off", "2024_01")]
        [None, True, 10, 1e-05, 'off', '2024_01']
    """
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _INTEGER.fullmatch(text):
        return int(text)
    if _FLOAT.fullmatch(text):
        return float(text)
    return text


class _Anchored(NamedTuple):
    """The value that a YAML anchor names, with the size and depth that each alias counts toward the limits."""

    value: Any
    size: int
    """How many values the value holds, itself included."""
    height: int
    """How many levels lie below the value."""


class _Builder:
    """Builds a document's values from the events of PyYAML's parser, within the limits on size and depth."""

    def __init__(self, events: Iterator[Any], name: str, folder: Path, lines: bool) -> None:
        self.events = events
        self.name = name
        self.folder = folder
        self.lines = lines
        self.anchors: dict[str, _Anchored] = {}
        self.size = 0
        """How many values have been built, with aliases expanded."""
        self.deepest = 0
        """The greatest depth reached within the value that is being built."""

    def document(self) -> Any:
        """Build the one document that is not empty. Return None if there is no such document."""
        document = None
        for event in self.events:
            if not isinstance(event, yaml.NodeEvent):
                continue
            value = self.build(event, 1)
            if value is None:
                continue
            if document is not None:
                raise InputError(f"{self.place(event)}: a second document starts here. Keep one to a file.")
            document = value
        return document

    def place(self, event: Any) -> str:
        return _place(self.name, event.start_mark, self.lines)

    def count_toward_limits(self, event: Any, size: int, depth: int) -> None:
        """Record `size` more values that reach down to `depth`, and raise an InputError past a limit."""
        self.size += size
        self.deepest = max(self.deepest, depth)
        if depth > MAX_DEPTH:
            raise InputError(f"{self.place(event)}: nested more than {MAX_DEPTH} levels deep. Flatten it.")
        if self.size > MAX_VALUES:
            raise InputError(
                f"{self.place(event)}: more than {MAX_VALUES:,} values once aliases are expanded. Use fewer."
            )

    def build(self, event: Any, depth: int) -> Any:
        """Build the value that starts at an event."""
        if isinstance(event, yaml.AliasEvent):
            return self.alias(event, depth)
        if event.tag and not _ALLOWED_TAG.fullmatch(event.tag):
            raise InputError(f"{self.place(event)}: YAML tags are not supported. Remove '{event.tag}'.")
        size_before, deepest_before = self.size, self.deepest
        self.deepest = 0
        self.count_toward_limits(event, 1, depth)
        if isinstance(event, yaml.ScalarEvent):
            value = _scalar_value(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self.build(item, depth + 1) for item in self.children()]
        else:
            value = self.mapping(depth)
        if event.anchor:
            self.anchors[event.anchor] = _Anchored(value, self.size - size_before, self.deepest - depth)
        self.deepest = max(deepest_before, self.deepest)
        return value

    def alias(self, event: Any, depth: int) -> Any:
        """Return the value that an alias names, counted as if the value were written out again."""
        if event.anchor not in self.anchors:
            raise InputError(f"{self.place(event)}: '*{event.anchor}' names no finished anchor above it.")
        anchored = self.anchors[event.anchor]
        self.count_toward_limits(event, anchored.size, depth + anchored.height)
        return anchored.value

    def children(self) -> Iterator[Any]:
        """Yield the first event of each item of the open list, or of each key of the open mapping."""
        for event in self.events:
            if isinstance(event, yaml.CollectionEndEvent):
                return
            yield event

    def mapping(self, depth: int) -> dict[str, Any]:
        """Build the open mapping. Keys merged with `<<` come before the mapping's own keys, which win."""
        written: dict[str, Any] = {}
        inherited: dict[str, Any] = {}
        for event in self.children():
            place = self.place(event)
            if not isinstance(event, yaml.ScalarEvent):
                raise InputError(f"{place}: a key must be plain text. Put it in quotes.")
            value = self.build(next(self.events), depth + 1)
            if event.value == "<<" and not event.style:
                inherited = _merged_parents(value, place) | inherited
            elif event.value in written:
                first = where(own_key(written, event.value)).removesuffix(": ")
                raise InputError(f"{place}: '{event.value}' is repeated (first at {first}). Keep only one.")
            else:
                typed = not isinstance(_scalar_value(event), str)
                written[Key.at(event.value, place, self.folder, typed)] = value
        return {key: value for key, value in inherited.items() if key not in written} | written


def _merged_parents(value: Any, place: str) -> dict[str, Any]:
    """Merge the mapping or the list of mappings under a `<<` key. The values of an earlier mapping win."""
    parents = value if isinstance(value, list) else [value]
    merged: dict[str, Any] = {}
    for parent in parents:
        if not isinstance(parent, dict):
            raise InputError(f"{place}: '<<' can merge only mappings.")
        merged = parent | merged
    return merged
