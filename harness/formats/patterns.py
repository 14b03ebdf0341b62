"""Read printed numbers by a user's regular expression, and write the expression that reads a given series."""

import math
import re
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher

from harness.formats import marks
from harness.formats.console import add_printed
from harness.formats.printed_line import BAR, BAR_ART, PART, TOKEN, cut, layout_of
from harness.formats.series import Series, SeriesPoint, excerpt
from harness.numerals import read_number

CLOCK_GROUPS = ("epoch", "step")
BLANKS = ("none", "null", "n/a")
VALUE = r"([-+.,\w]+)"
FRACTION = r"(\d+ ?/ ?\d+)"
NEAREST = 3


def value_group(pattern: str) -> int:
    """Which group of a pattern holds the value. ValueError says what is wrong with the pattern."""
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
    """Reads one stream's lines in order, as `Console` does."""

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
        elif value is None and texts[0].lower().strip(",;") not in BLANKS:
            series.doubt = f"the pattern's group holds '{texts[0]}', which is not one number"
        if BAR.search(BAR_ART.sub("▮", line)):
            series.marks |= {marks.BAR}
        add_printed(
            series, SeriesPoint(math.nan if value is None else value, number, *_clock(matches[-1], line))
        )


def _is_value(text: str) -> bool:
    """`val loss improved` is prose, and no value of `val loss`."""
    return bool(TOKEN.search(text)) or text.lower().strip(",;") in BLANKS


def _clock(match: re.Match[str], line: str) -> tuple[float | None, float | None]:
    """From the pattern's own groups, or else as the line gives it."""
    given = match.groupdict()
    if given.keys() & CLOCK_GROUPS:
        epoch, step = (read_number((given.get(name) or "").rstrip(":")) for name in CLOCK_GROUPS)
        return epoch, step
    pieces = cut(line)
    layout = layout_of(pieces)
    epoch, step = (
        None if at is None else read_number(pieces[1 + 2 * at]) for at in (layout.epoch, layout.step)
    )
    return epoch, step


def pattern_for(series: Series, others: Iterable[Series]) -> str:
    """A short pattern that reads this printed series and none of the others. Empty if there is none."""
    pieces = cut(series.line)
    slot = _slot_in_mapping(series, pieces) if series.slot is None else series.slot
    if slot is None:
        return ""
    at = 1 + 2 * slot
    is_fraction = pieces[at + 1].strip() == "/" and read_number(pieces[at]) != series.last
    before = [part for index in range(at) for part in _parts(pieces, index)]
    rivals = {other.line for other in others if other.line not in ("", series.line)}
    shortest = max(
        (place for place, part in enumerate(before) if re.search(r"(?<!\\)[^\W\d]{2}", part)), default=0
    )
    for start in (*range(shortest, -1, -1), None):
        lead = "^" + "".join(before) if start is None else "".join(before[start:])
        pattern = re.sub(r"^(?=\w)", r"\\b", lead) + (FRACTION if is_fraction else VALUE)
        found = [read_number(text) for text in re.findall(pattern, series.line)]
        reads_it = len(found) == 1 and repr(found[0]) == repr(series.last)
        if (
            reads_it
            and not lead.startswith((r"\s", r"\S"))
            and not any(re.search(pattern, line) for line in rivals)
        ):
            return pattern
    return ""


def _slot_in_mapping(series: Series, pieces: Sequence[str]) -> int | None:
    """Which of a printed mapping's numbers a series is. Its key may have gained the name of its split."""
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


def _parts(pieces: Sequence[str], index: int) -> list[str]:
    """The expressions for one text or number of a line. A number that names a part, as a rank does, is kept."""
    piece = pieces[index]
    if index % 2:
        return [piece if PART.search(pieces[index - 1]) else r"\S+?"]
    spelt = {" ": r"\s*", "▮": ".*", "'": "."}
    chunks = re.findall(r"\s+|[\w@/-]+|.", piece)
    return [
        spelt.get(" " if chunk.isspace() else chunk) or re.escape(chunk).replace(r"\-", "-")
        for chunk in chunks
    ]


def nearest_lines(wanted: str, lines: Iterable[str]) -> list[str]:
    """The lines with a number that are most like a name, or like the plain text of a pattern."""
    text = " ".join(re.findall(r"[^\W\d_]+", re.sub(r"\\\w|\(\?P<\w+>|\[[^]]*\]", " ", wanted))).lower()
    by_layout = {tuple(pieces[::2]): line for line in lines if len(pieces := cut(line[-500:])) > 1}

    def likeness(line: str) -> int:
        blocks = SequenceMatcher(
            None, text, line[-500:].lower().replace("_", " "), autojunk=False
        ).get_matching_blocks()
        return sum(block.size**2 for block in blocks)

    return [
        excerpt(line)
        for line in sorted(list(by_layout.values())[-500:], key=likeness, reverse=True)[:NEAREST]
    ]
