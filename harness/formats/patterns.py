"""Read printed numbers by a user's regular expression, and write the expression that reads a given series."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher

from harness.formats import marks
from harness.formats.console import add_printed
from harness.formats.printed_line import BAR, BAR_ART, PART, TOKEN, cut, layout_of
from harness.formats.records import BLANK_WORDS
from harness.formats.series import Series, SeriesPoint, excerpt
from harness.numerals import read_number

CLOCK_GROUPS = ("epoch", "step")
VALUE = r"([-+.,\w]+)"
FRACTION = r"(\d+ ?/ ?\d+)"
NEAREST = 3
"""How many lines `nearest_lines` returns."""
CHUNK_PATTERNS = {"▮": ".*", "'": "."}
"""The expressions for a progress bar, and for a quotation mark, which YAML would have to escape."""


def value_group(pattern: str) -> int:
    """The number of the group that holds a pattern's value. Raises `ValueError` if the pattern is unusable."""
    try:
        compiled = re.compile(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"expected a regular expression that compiles ({error})") from None
    if "value" in compiled.groupindex:
        return compiled.groupindex["value"]
    clocks = {compiled.groupindex.get(name) for name in CLOCK_GROUPS}
    groups = [group for group in range(1, compiled.groups + 1) if group not in clocks]
    if not groups:
        raise ValueError(r"expected a pattern with a group around the number, as in 'val loss (\S+)'")
    if len(groups) > 1:
        raise ValueError(
            r"expected a pattern with one group. Among several, write the number's as (?P<value>\S+)"
        )
    return groups[0]


class Matches:
    """Reads one series from a stream's lines by a user's pattern. The interface is that of `Console`."""

    unread = ""

    def __init__(self, pattern: str, source: str) -> None:
        self._pattern, self._group = re.compile(pattern), value_group(pattern)
        self._series = Series(pattern, source, "printed", marks=frozenset({marks.STATED}))

    @property
    def series(self) -> list[Series]:
        return [self._series] if self._series.points else []

    def read(self, number: int, line: str) -> None:
        if not self._pattern.search(line):
            return
        series = self._series
        matches = [match for match in self._pattern.finditer(line) if _is_value(match[self._group] or "")]
        if not matches:
            return
        texts = list(dict.fromkeys(match[self._group] for match in matches))
        value = read_number(texts[-1])
        series.line, series.doubt = line, ""
        if len(texts) > 1:
            series.doubt = f"the pattern matches {' and '.join(texts[:2])} on one line"
        elif value is None and not _is_blank(texts[0]):
            series.doubt = f"the pattern's group holds '{texts[0]}', which is not one number"
        if BAR.search(BAR_ART.sub("▮", line)):
            series.marks |= {marks.BAR}
        if value is None:
            value = math.nan
        add_printed(series, SeriesPoint(value, number, *_clock(matches[-1], line)))


def _is_value(text: str) -> bool:
    """Whether a matched text is a number or a blank. `val loss improved` is prose, and no value of `val loss`."""
    return bool(TOKEN.search(text)) or _is_blank(text)


def _is_blank(text: str) -> bool:
    """Whether a matched text is a word for a missing value, such as `n/a`. An empty text is not such a word."""
    return text.lower().strip(",;") in BLANK_WORDS


def _clock(match: re.Match[str], line: str) -> tuple[float | None, float | None]:
    """The epoch and the step of a match: from the pattern's named groups, or else as the line gives them."""
    groups = match.groupdict()
    if groups.keys() & CLOCK_GROUPS:
        epoch, step = (read_number((groups.get(name) or "").rstrip(":")) for name in CLOCK_GROUPS)
        return epoch, step
    pieces = cut(line)
    return layout_of(pieces).clock(pieces[1::2])


def pattern_for(series: Series, others: Iterable[Series]) -> str:
    """Write a short pattern that reads a printed series and none of `others`. Empty if there is no such pattern."""
    pieces = cut(series.line)
    slot = series.slot
    if slot is None:
        slot = _slot_in_mapping(series, pieces)
    if slot is None:
        return ""
    at = 1 + 2 * slot
    is_fraction = pieces[at + 1].strip() == "/" and read_number(pieces[at]) != series.last
    group = FRACTION if is_fraction else VALUE
    rival_lines = {other.line for other in others if other.line not in ("", series.line)}
    for lead in _leads(pieces, at):
        pattern = re.sub(r"^(?=\w)", r"\\b", lead) + group
        found = [read_number(text) for text in re.findall(pattern, series.line)]
        reads_series = len(found) == 1 and repr(found[0]) == repr(series.last)
        if reads_series and not any(re.search(pattern, line) for line in rival_lines):
            return pattern
    return ""


def _leads(pieces: Sequence[str], at: int) -> Iterator[str]:
    """Yield ever longer expressions for the text before `pieces[at]`, from the last word to the whole line."""
    parts = [part for index in range(at) for part in _expressions(pieces, index)]
    word_places = [place for place, part in enumerate(parts) if re.search(r"(?<!\\)[^\W\d]{2}", part)]
    for start in range(max(word_places, default=0), -1, -1):
        lead = "".join(parts[start:])
        if not lead.startswith((r"\s", r"\S")):
            yield lead
    yield "^" + "".join(parts)


def _slot_in_mapping(series: Series, pieces: Sequence[str]) -> int | None:
    """The index of a series' value among the numbers of a printed mapping. None unless exactly one fits.

    The series' key may have gained the name of a split, so the key is also sought without its first word.
    """
    name = series.key.rpartition(".")[2]
    for key in (name, name.partition("_")[2]):
        before = re.compile(rf"""['"]{re.escape(key)}['"]\s*:[^:,]*$""")
        slots = [
            slot
            for slot, text in enumerate(pieces[1::2])
            if read_number(text) == series.last and before.search(pieces[2 * slot])
        ]
        if len(slots) == 1:
            return slots[0]
    return None


def _expressions(pieces: Sequence[str], index: int) -> list[str]:
    """The regular expressions that in turn match `pieces[index]`, a text or a number of a line that `cut` has cut.

    A number's expression matches any number, unless the number names a part of the work, as in `rank 1`.
    """
    piece, is_number = pieces[index], index % 2 == 1
    if is_number and PART.search(pieces[index - 1]):
        return [piece]
    if is_number:
        return [r"\S+?"]
    return [_expression(chunk) for chunk in re.findall(r"\s+|[\w@/-]+|.", piece)]


def _expression(chunk: str) -> str:
    if chunk.isspace():
        return r"\s*"
    return CHUNK_PATTERNS.get(chunk) or re.escape(chunk).replace(r"\-", "-")


def nearest_lines(wanted: str, lines: Iterable[str]) -> list[str]:
    """The few lines with a number that are most like `wanted`, which is a metric's name or a pattern."""
    without_syntax = re.sub(r"\\\w|\(\?P<\w+>|\[[^]]*\]", " ", wanted)
    text = " ".join(re.findall(r"[^\W\d_]+", without_syntax)).lower()
    last_by_layout = {}
    for line in lines:
        pieces = cut(line[-500:])
        if len(pieces) > 1:
            last_by_layout[tuple(pieces[::2])] = line

    def likeness(line: str) -> int:
        matcher = SequenceMatcher(None, text, line[-500:].lower().replace("_", " "), autojunk=False)
        return sum(block.size**2 for block in matcher.get_matching_blocks())

    ranked = sorted(list(last_by_layout.values())[-500:], key=likeness, reverse=True)
    return [excerpt(line) for line in ranked[:NEAREST]]
