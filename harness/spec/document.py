"""Read YAML into plain values whose keys remember where they were written.

PyYAML parses; the values are built here, by YAML 1.2's rules, because its own 1.1 rules read `1e-5` as
text, turn an arm named `off` into False and let a repeated key win silently.
"""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import yaml

from harness.errors import InputError

MAX_BYTES = 1_000_000
MAX_DEPTH = 50
MAX_VALUES = 200_000
"""Counted with every alias expanded."""

_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_INTEGER = re.compile(r"[-+]?\d{1,3}(_\d{3}){1,9}|[-+]?\d{1,30}", re.ASCII)
_FLOAT = re.compile(r"[-+]?(\.\d+|\d+(\.\d*)?)([eE][-+]?\d+)?", re.ASCII)


class Key(str):
    """A mapping key, with its place for messages and the folder that its paths are relative to."""

    where: str
    folder: Path
    typed: bool | None = None
    """Whether it was written as a number, a boolean or null. None if it came from a dotted key, which cannot say."""

    @classmethod
    def at(cls, text: str, where: str, folder: Path, typed: bool | None = None) -> Self:
        key = cls(text)
        key.where, key.folder, key.typed = where, folder, typed
        return key


def key_like(text: str, origin: str) -> str:
    """A key that was written where `origin` was."""
    if not isinstance(origin, Key):
        return text
    return origin if text == origin else Key.at(text, origin.where, origin.folder)


def own_key(mapping: dict[str, Any], name: str) -> str:
    """The mapping's own object for a key, which knows its origin."""
    return next((key for key in mapping if key == name), name)


def where(key: str) -> str:
    """The start of a message about a key."""
    return f"{key.where}: " if isinstance(key, Key) else ""


def folder_of(key: str) -> Path:
    return key.folder if isinstance(key, Key) else Path.cwd()


def plain(value: Any) -> Any:
    """A copy with ordinary strings for keys."""
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, list | tuple) else value


KeyPath = tuple[str, ...]


def typed_keys(value: Any, above: KeyPath = ()) -> Iterator[KeyPath]:
    """The paths of the keys that were written as numbers, booleans or null."""
    for key, item in (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    ):
        if getattr(key, "typed", None):
            yield (*above, str(key))
        yield from typed_keys(item, (*above, str(key)))


def with_key_types(value: Any, paths: Collection[KeyPath], above: KeyPath = ()) -> Any:
    """A copy in which the keys at these paths are no longer text."""
    if isinstance(value, dict):
        return {
            scalar(key) if (*above, key) in paths else key: with_key_types(item, paths, (*above, key))
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [with_key_types(item, paths, (*above, str(index))) for index, item in enumerate(value)]
    return value


def from_python(value: Any) -> Any:
    """A study that was given as Python values, as if it had been read from a file."""
    if isinstance(value, Mapping):
        return {_python_key(key): from_python(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [from_python(item) for item in value]
    if isinstance(value, Path) or hasattr(value, "tolist"):
        return str(value) if isinstance(value, Path) else from_python(value.tolist())
    if value is None or isinstance(value, str | int | float):
        return value
    raise InputError(f"A study holds only numbers, texts, lists and mappings, not {value!r:.60}.")


def _python_key(key: Any) -> str:
    return (
        key
        if isinstance(key, str)
        else Key.at(json.dumps(from_python(key)), "the study", Path.cwd(), typed=True)
    )


class _Dumper(yaml.SafeDumper):
    """Quotes every text that YAML 1.1 or 1.2 would read as something else."""

    def represent_str(self, data: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", data, None if scalar(data) == data else "'")

    def ignore_aliases(self, data: Any) -> bool:
        return True


_Dumper.add_representer(str, _Dumper.represent_str)


def to_yaml(document: Mapping[Any, Any]) -> str:
    """YAML that reads back as the same values, here and in PyYAML."""
    return yaml.dump(
        document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=None, width=76
    )


def read_document(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot read it ({error.strerror}).") from None
    if len(content) > MAX_BYTES:
        raise InputError(f"{path}: a study file may hold at most {MAX_BYTES:,} bytes. Is this a data file?")
    document = parse(content, str(path), path.resolve().parent)
    if not isinstance(document, dict):
        found = "is empty" if document is None else "does not hold 'key: value' lines"
        raise InputError(f"{path}: the file {found}. A study needs at least a 'recipe'.")
    return document


def parse(content: str | bytes, name: str, folder: Path, *, lines: bool = True) -> Any:
    try:
        return _Builder(yaml.parse(content, Loader=yaml.SafeLoader), name, folder, lines).document()
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        place = f"{name}:{mark.line + 1}" if mark and lines else name
        fix = "Indent with spaces." if "\\t" in str(error.problem) else "Check its indentation and quotes."
        raise InputError(f"{place}: this is not valid YAML ({error.problem}). {fix}") from None
    except yaml.reader.ReaderError as error:
        raise InputError(
            f"{name}: unreadable character at byte {error.position} ({error.reason}). Save the file as UTF-8."
        ) from None


def _scalar(event: yaml.ScalarEvent) -> Any:
    return event.value if event.style or event.tag == "tag:yaml.org,2002:str" else scalar(event.value)


def scalar(text: str) -> Any:
    """What a text means when it is written with no quotes."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _FLOAT.fullmatch(text) else text


class _Builder:
    def __init__(self, events: Iterator[Any], name: str, folder: Path, lines: bool) -> None:
        self.events, self.name, self.folder, self.lines = events, name, folder, lines
        self.anchors: dict[str, tuple[Any, int, int]] = {}
        self.values = 0
        self.deepest = 0

    def document(self) -> Any:
        value, seen = None, False
        for event in self.events:
            if isinstance(event, yaml.NodeEvent):
                built = self.build(event, 1)
                if seen and built is not None:
                    raise InputError(
                        f"{self.place(event)}: a second document starts here. Keep one to a file."
                    )
                if built is not None:
                    value, seen = built, True
        return value

    def place(self, event: Any) -> str:
        return f"{self.name}:{event.start_mark.line + 1}" if self.lines else self.name

    def count(self, event: Any, values: int, depth: int) -> None:
        self.values += values
        self.deepest = max(self.deepest, depth)
        if depth > MAX_DEPTH:
            raise InputError(f"{self.place(event)}: nested more than {MAX_DEPTH} levels deep. Flatten it.")
        if self.values > MAX_VALUES:
            raise InputError(
                f"{self.place(event)}: more than {MAX_VALUES:,} values once aliases are expanded. Use fewer."
            )

    def build(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise InputError(f"{self.place(event)}: '*{event.anchor}' names no finished anchor above it.")
            value, size, height = self.anchors[str(event.anchor)]
            self.count(event, size, depth + height)
            return value
        if event.tag and not re.fullmatch(r"tag:yaml.org,2002:(str|int|float|bool|null|map|seq)", event.tag):
            raise InputError(f"{self.place(event)}: YAML tags are not supported. Remove '{event.tag}'.")
        before, outer, self.deepest = self.values, self.deepest, 0
        self.count(event, 1, depth)
        if isinstance(event, yaml.ScalarEvent):
            value = _scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self.build(item, depth + 1) for item in self.children()]
        else:
            value = self.mapping(depth)
        if event.anchor:
            self.anchors[event.anchor] = (value, self.values - before, self.deepest - depth)
        self.deepest = max(outer, self.deepest)
        return value

    def children(self) -> Iterator[Any]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield event

    def mapping(self, depth: int) -> dict[str, Any]:
        written: dict[str, Any] = {}
        inherited: dict[str, Any] = {}
        for event in self.children():
            place = self.place(event)
            if not isinstance(event, yaml.ScalarEvent):
                raise InputError(f"{place}: a key must be plain text. Put it in quotes.")
            value = self.build(next(self.events), depth + 1)
            if event.value == "<<" and not event.style:
                for parent in value if isinstance(value, list) else [value]:
                    if not isinstance(parent, dict):
                        raise InputError(f"{place}: '<<' can merge only mappings.")
                    inherited = parent | inherited
            elif event.value in written:
                first = where(own_key(written, event.value)).removesuffix(": ")
                raise InputError(f"{place}: '{event.value}' is repeated (first at {first}). Keep only one.")
            else:
                typed = not isinstance(_scalar(event), str)
                written[Key.at(event.value, place, self.folder, typed)] = value
        return {key: value for key, value in inherited.items() if key not in written} | written
