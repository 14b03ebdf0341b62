"""Find the numbers in one printed line, and what the words around them call them.

A log repeats a few lines with other numbers. So a line is cut into its texts and its numbers, and each such
layout is studied once.
"""

import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from harness.formats import marks
from harness.formats.names import QUALITY, SPLITS, STEP_CLOCKS, is_quality, split_of, word_set, words
from harness.numerals import NUMBER


def _pattern(text: str) -> re.Pattern[str]:
    return re.compile(text, re.IGNORECASE)


TOKEN = _pattern(
    r"(?=[-+]?(?:\.?\d|nan|inf))(?:(?<![\w.@])(?<![^\W_]-)|(?<=epoch)|(?<=step)|(?<=iter)|(?<=rank)|(?<=fold))"
    rf"(\d+(?::\d\d)+(?:[.,]\d+)?|\d{{4}}[-/]\d\d[-/]\d\d(?:T[\d:.]+)?|\d+(?:\.\d+){{2,}}|{NUMBER})"
)
"""A number, or a time, a date or a version, which is taken whole so that no part of it passes for a number."""
DIGIT = re.compile("[0-9]")
NOT_A_NUMBER = re.compile(r":|\d[-/]\d|\..*\.")
BAR_ART = re.compile(r"\|[█▏▎▍▌▋▊▉#\d ]*\|(?=\s*\d+(?:\.\d+\w?)?/)|\[[=>.]{5,}\]|[━╸╺]{3,}")
BAR = _pattern(r"▮|\b(?:it|batch(?:es)?|step)/s\b|s/(?:it|step|batch|epoch)\b")
LINK = r"[\[(]?\s*$"
EPOCH = _pattern(rf"(?<![\w/])(?<!per )(?:epoch|ep)\s*(?:\(\w+\))?\s*[=:#|]?\s*{LINK}")
STEP = _pattern(rf"(?<![\w/])(?<!per )(?:{'|'.join(STEP_CLOCKS)}|global step|itr|it)\s*[=:#|]?\s*{LINK}")
BATCH = _pattern(rf"(?<![\w/])(?<!per )(?:mini-?)?batch(?:[_ ](?:idx|id))?\s*[=:#]?\s*{LINK}")
PARTS = "rank|fold|class|run|task|gpu|worker|trial|top|k|label|client|dataloader|stage|level|env|shard|seed|repeat"
PART = _pattern(rf"(?<![a-z])({PARTS})[\s_-]*[=:#]?\s*{LINK}")
"""A word whose number says which part of the work a line is about."""
NAMED_PART = _pattern(
    r"\b(task|data|dataset|split|phase|mode|stage|set|model|class|name)\s*[=:]\s*['\"]?([a-z][\w-]*)\b(?!\s*[=:])"
)
NAME = r"(?P<name>[^\W\d][\w/@.\-]{0,99})(?P<note>\s?[(\[][^()\[\]]{1,30}[)\]])?['\"]?"
WRAPPER = r"(?:(?:tensor|array|np\.\w+)?[\[(]|['\"])*\s*$"
STRICT = _pattern(rf"(?<![\w/@.\-]){NAME}\s*(?P<link>[=:])\s*{WRAPPER}")
LOOSE = _pattern(rf"(?<![\w/@.\-]){NAME}(?:\s+(?P<link>is|was|of|-+>|=>|-)\s*[=:]?\s*|\s*[|│┃]\s*|\s+)$")
QUALIFIED = _pattern(r"(?P<name>[^\W\d][\w@\-]*) +(?:on|of|for|in|at|after|over) [^,;|=:]*[=:]\s*$")
"""`Accuracy on the test set:`"""
SEPARATOR = re.compile(r"[,;|│┃\t:=()\[\]{}*>#!]|\s-+\s|\.\s|\s{3,}")
SECOND_VALUE = _pattern(r"%?\s*(?:[(\[/,|│┃]|-+>|\((?:avg|mean)\W*)?\s*")
OUT_OF = _pattern(r"\s*/\s*| out of | of ")
UNIT = _pattern(
    r"(?!dB\b)\w|[:/.\-]\w|\s(?:m?s|secs?|seconds|min|minutes|hours|[KMG]i?B|samples|examples|images|epochs|batches|steps)\b(?!\s*[=:])"
)
SPLIT_AFTER = _pattern(
    rf"\s*%?\s*(?:[(\[]({'|'.join(SPLITS)})[)\]]|on (?:the )?({'|'.join(SPLITS)})\b(?: set| data)?)"
)
SPLIT_WORD = _pattern(
    rf"(?<![\w/.\-])(?<!after )(?<!before )({'|'.join(SPLITS.keys() - {'tr', 'trn', 'tst'})})"
    r"(?:(_\d+)'s)?(?![\w/]|\.py|-(?!set)\w)"
    r"(?!\W+(?:is |has )?(?:finished|completed?|done|time|took|ended|stopped)\b)"
)
SETTINGS_HEADING = _pattern(r"Namespace\(|^[^=]*\b(?:hyper-?parameters|hparams|arguments):\s*(?:\{|\w+=)")
SWITCH = re.compile(r"[=:]\s*(?:True|False|None|true|false|null)\b")
SWITCHES_OF_A_BANNER = 5
PREFIXES = frozenset({"train", "test", "val", "vali", "valid", "validation", "dev", "eval"})
"""The split words that become part of a name, as in `val_loss` for `val loss`."""
ASIDES = frozenset(
    {"best", "max", "min", "highest", "lowest", "initial", "before", "previous", "prev", "baseline"}
)
FILLER = word_set(
    """a an the is was of on in at for with and to after set data dataset final finished done end complete completed
    average avg mean averaged overall current last result results metrics stats summary info debug root main py model
    epoch ep step iter iteration time took elapsed eta sec it ms am pm mon tue wed thu fri sat sun jan feb mar apr may
    jun jul aug sep oct nov dec tensor batch us"""
)
"""Words that do not tell one metric from another."""


class Slot(NamedTuple):
    """A named number in a layout."""

    index: int  # type: ignore[assignment]
    name: str
    phrase: str
    """All the words that name it."""
    split: str
    variant: tuple[str, ...]
    marks: frozenset[str]
    parts: tuple[int, ...]
    """The numbers that belong to its variant, as in `rank 1`."""
    whole: int | None = None
    """The number that it is a fraction of."""


@dataclass
class LineLayout:
    slots: list[Slot] = field(default_factory=list)
    epoch: int | None = None
    step: int | None = None
    """Which of the line's numbers are its clocks."""
    has_fraction: bool = False


def cut(line: str) -> list[str]:
    """A line's texts and numbers in turn, starting and ending with a text."""
    if not DIGIT.search(line) and "nan" not in (lower := line.lower()) and "inf" not in lower:
        return [line]  # Only for speed.
    return TOKEN.split(BAR_ART.sub("▮", line))


def layout_of(pieces: list[str]) -> LineLayout:
    kinds = "".join(
        "i" if text.isdecimal() else "x" if NOT_A_NUMBER.search(text) else "f" for text in pieces[1::2]
    )
    return _layout(tuple(pieces[::2]), kinds)


@lru_cache(maxsize=2048)
def _layout(texts: tuple[str, ...], kinds: str) -> LineLayout:
    return _LineReader(texts, kinds).read()


def lists_settings(line: str) -> bool:
    return bool(SETTINGS_HEADING.search(line)) or len(SWITCH.findall(line)) >= SWITCHES_OF_A_BANNER


def telling_words(text: str) -> tuple[str, ...]:
    """The words of a text that could tell one series from another."""
    without_paths = re.sub(r"\S*(?:/\S*/|\.py)\S*", " ", text)
    return tuple(filter(_is_telling, words(without_paths)))


def _is_telling(word: str) -> bool:
    if word.isdigit():
        return True
    return len(word) > 1 and word not in FILLER and word not in SPLITS and not word[1:].isdigit()


class _LineReader:
    """Goes through a line's numbers from left to right."""

    def __init__(self, texts: tuple[str, ...], kinds: str) -> None:
        """`kinds` has a letter for each number: `i` for a whole one, `f` for any other, `x` for a time or a date."""
        self.texts, self.kinds, self.layout = (
            [text[-300:] for text in texts],
            kinds,
            LineLayout(has_fraction="f" in kinds),
        )
        whole = " ".join(self.texts)
        self.is_bar = bool(BAR.search(whole))
        self.is_warning = "warn" in whole.lower()
        self.lists_settings = lists_settings(" ".join(texts))
        self.split_word = ""
        self.lead: tuple[str, ...] = ()
        """The telling words up to the first name."""
        self.parts: tuple[int, ...] = ()
        self.unclaimed = ""
        """The text since the last named number."""
        self.after_counter = self.split_after_counter = False
        self.stray_text = False
        self.links: set[str] = set()
        for key, value in NAMED_PART.findall(whole):
            if value.lower() in SPLITS:
                self.split_word = value.lower()
            elif key.lower() != "mode":
                self.lead += words(value)

    def read(self) -> LineLayout:
        index = 0
        while index < len(self.kinds):
            index += self._number(index)
        self.stray_text |= bool(words(NAMED_PART.sub("", self.texts[-1])))
        slots, shared = self.layout.slots, set()
        if not self.stray_text and self.links <= {"=", ":"}:
            shared |= {marks.LISTED, marks.PLAIN} if self.links == {"="} else {marks.LISTED}
        if any(is_quality(slot.name) for slot in slots):
            shared.add(marks.LISTED)
        if self.is_bar:
            shared.add(marks.BAR)
        if self.is_warning:
            shared.add(marks.WARNING)
        if self.lists_settings:
            shared.add(marks.SETTINGS)
        self.layout.slots = [slot._replace(marks=slot.marks | shared) for slot in slots]
        return self.layout

    def _number(self, index: int) -> int:
        """Take in one number. Returns how many numbers that used up."""
        before, after = self.texts[index], self.texts[index + 1]
        if index and (suffix := SPLIT_AFTER.match(before)):
            before = before[suffix.end() :]
        self._follow_split(before)
        self.unclaimed += before
        has_total = self.kinds[index + 1 : index + 2] == "i" and bool(OUT_OF.fullmatch(after))
        used = 2 if has_total else 1
        is_progress = self.is_bar and bool(re.match(r"%\s*(▮|$)", after)) and self.kinds[index] == "i"
        if self.kinds[index] == "x" or is_progress:
            self.unclaimed += " | "
        elif self._is_clock(index, before) or self._is_part(index, before):
            self.unclaimed += " "
        elif not UNIT.match(self.texts[index + used]) and (named := self._name(index, before, has_total)):
            self._add(index, named, has_total)
            return used + self._second_value(index + used, has_total)
        else:
            self.stray_text = True
            self.unclaimed += " "
            if has_total:
                self.after_counter, self.split_after_counter = True, False
        return used

    def _follow_split(self, text: str) -> None:
        if found := SPLIT_WORD.findall(NAMED_PART.sub(" ", text)):
            specific = [item for item in found if not item[0].lower().startswith("eval")]
            word, number = (specific or found)[-1]
            self.split_word, self.split_after_counter = word.lower() + number, True

    def _is_clock(self, index: int, before: str) -> bool:
        layout = self.layout
        if self.kinds[index] != "i" and UNIT.match(self.texts[index + 1]):
            return False
        if EPOCH.search(before):
            layout.epoch = index if layout.epoch is None else layout.epoch
        elif self.kinds[index] == "i" and (STEP.search(before) or (index == 0 and self._is_round(before))):
            layout.step = index if layout.step is None else layout.step
            if layout.epoch is not None or OUT_OF.fullmatch(self.texts[index + 1]):
                self.after_counter, self.split_after_counter = layout.epoch is not None, False
        elif self.kinds[index] == "i" and BATCH.search(before):
            self.after_counter, self.split_after_counter = True, False
        else:
            return False
        return True

    def _is_round(self, before: str) -> bool:
        """Boosting libraries start a line with `[20]` or `20:`."""
        after = self.texts[1]
        return (before == "[" and after.startswith("]")) or (before == "" and after.startswith(":\t"))

    def _is_part(self, index: int, before: str) -> bool:
        if self.kinds[index] != "i" or not PART.search(before):
            return False
        self.parts += (index,)
        return True

    def _name(self, index: int, before: str, has_total: bool) -> tuple[str, str, str] | None:
        """The number's name, the other words of its phrase, and the sign that links them to it."""
        text, after = self.unclaimed[-300:], self.texts[index + 1]
        qualified = QUALIFIED.search(text)
        strict = STRICT.search(before)
        if qualified and is_quality(qualified["name"]) and not (strict and is_quality(strict["name"])):
            start = SEPARATOR.split(text[: qualified.start()])[-1]
            return qualified["name"], f"{start} {text[qualified.end('name') :]}", ":"
        if not (found := strict or LOOSE.search(before)) or found["name"].lower().endswith(
            (".py", "cuda", "localhost")
        ):
            return None
        is_count = self.kinds[index] == "i" and not after.lstrip().startswith("%")
        if not strict and is_count and (has_total or found["link"]):
            return None
        name, note = found["name"].rstrip(".-"), found["note"] or ""
        start = SEPARATOR.split(text[: len(text) - len(before) + found.start()])[-1]
        if not is_quality(name) and (
            name.lower() in SPLITS or name.lower() in ("is", "was", "mean", "avg", "rate")
        ):
            # `Loss val: 0.3`, `The accuracy is: 0.9`, `Error rate: 0.1`
            earlier, _, previous = start.strip().rpartition(" ")
            if is_quality(previous):
                name, start = previous, f"{earlier} {name}"
        if has_total and not is_quality(name) and (self.is_bar or name.lower() in SPLITS):
            return None
        return name, f"{start} {note}", found["link"] if strict else " "

    def _add(self, index: int, named: tuple[str, str, str], has_total: bool) -> None:
        name, phrase, link = named
        phrase = NAMED_PART.sub(" ", phrase)
        own_words = telling_words(phrase)
        if not self.layout.slots:
            before = telling_words(NAMED_PART.sub(" ", self.unclaimed))
            lead = [word for word in before if word not in (*own_words, *words(name))]
            self.lead += (*lead, *(word for word in own_words if word not in ASIDES))
        self.stray_text |= bool(
            set(words(NAMED_PART.sub(" ", self.unclaimed)))
            - {*words(name), *FILLER, *SPLITS}
            - set(words(" ".join(STEP_CLOCKS)))
        )
        self.links.add(link)
        given = {marks.LOOSE} if link == " " else set()
        if not ASIDES.isdisjoint((*self.lead, *own_words, *words(name))):
            given.add(marks.ASIDE)

        suffix = SPLIT_AFTER.match(self.texts[index + 1 + has_total])
        split_word, _, number = ((suffix[1] or suffix[2]).lower() if suffix else self.split_word).partition(
            "_"
        )
        split = split_of(name)
        if self.after_counter and not (split or suffix or self.split_after_counter):
            given.add(marks.BATCH)
        if not split and split_word:
            split = SPLITS[split_word]
            prefix = "train" if split == "train" else split_word
            name = f"{prefix}_{name}" if prefix in PREFIXES else name
        variant = tuple(dict.fromkeys((*self.lead, *own_words, *filter(None, [number]))))
        slot = Slot(index, name, f"{phrase} {name}", split, variant, frozenset(given), self.parts)
        self.layout.slots.append(slot._replace(whole=index + 1) if has_total else slot)
        self.unclaimed = ""

    def _second_value(self, index: int, after_fraction: bool) -> int:
        """Take in the numbers that follow a named one with no name of their own. Returns how many there are."""
        first, count = self.layout.slots[-1], 0
        while not after_fraction and (at := index + count) < len(self.kinds):
            alike = self.kinds[at] == self.kinds[first.index] and SECOND_VALUE.fullmatch(self.texts[at])
            after = self.texts[at + 1]
            is_counter = self.kinds[at] == "i" and (OUT_OF.fullmatch(after) or after.startswith("%"))
            if not alike or UNIT.match(after) or is_counter:
                break
            count += 1
            variant = (*first.variant, f"value {count + 1}")
            self.layout.slots.append(
                first._replace(index=at, variant=variant, marks=first.marks | {marks.SECOND})
            )
        return count


@lru_cache(maxsize=256)
def is_header(line: str) -> bool:
    """Whether a line with no number names two metrics, or the epoch and one, as a table's header does."""
    found = set(words(re.sub(r"\S*/\S*/\S*", " ", line[:300])))
    metrics = sum(bool(QUALITY.fullmatch(word)) for word in found)
    return metrics > 1 or (metrics == 1 and bool(re.match(r"\W*epoch\b", line, re.IGNORECASE)))
