"""Find the numbers in one printed line, and name each by the words around it.

A log repeats a few lines with other numbers. So a line is cut into texts and numbers, and each layout (the texts,
and the kinds of numbers between them) is studied only once.
"""

import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from harness.formats import marks
from harness.formats.names import QUALITY, SPLITS, STEP_CLOCKS, is_quality, split_of, word_set, words
from harness.numerals import NUMBER, read_number


def _pattern(text: str) -> re.Pattern[str]:
    return re.compile(text, re.IGNORECASE)


TOKEN = _pattern(
    r"(?=[-+]?(?:\.?\d|nan|inf))(?:(?<![\w.@])(?<![^\W_]-)|(?<=epoch)|(?<=step)|(?<=iter)|(?<=rank)|(?<=fold))"
    rf"(\d+(?::\d\d)+(?:[.,]\d+)?|\d{{4}}[-/]\d\d[-/]\d\d(?:T[\d:.]+)?|\d+(?:\.\d+){{2,}}|{NUMBER})"
)
"""Matches a number. A time, a date or a version is matched whole, so that no part passes for a number."""
DIGIT = re.compile("[0-9]")
NOT_A_NUMBER = re.compile(r":|\d[-/]\d|\..*\.")
BAR_ART = re.compile(r"\|[█▏▎▍▌▋▊▉#\d ]*\|(?=\s*\d+(?:\.\d+\w?)?/)|\[[=>.]{5,}\]|[━╸╺]{3,}")
"""The drawing of a progress bar. `cut` replaces each with `▮`."""
BAR = _pattern(r"▮|\b(?:it|batch(?:es)?|step)/s\b|s/(?:it|step|batch|epoch)\b")
"""A sign that a line is a progress bar: the drawing, or a speed such as `it/s`."""
LINK = r"[\[(]?\s*$"
EPOCH = _pattern(rf"(?<![\w/])(?<!per )(?:epoch|ep)\s*(?:\(\w+\))?\s*[=:#|]?\s*{LINK}")
STEP = _pattern(rf"(?<![\w/])(?<!per )(?:{'|'.join(STEP_CLOCKS)}|global step|itr|it)\s*[=:#|]?\s*{LINK}")
BATCH = _pattern(rf"(?<![\w/])(?<!per )(?:mini-?)?batch(?:[_ ](?:idx|id))?\s*[=:#]?\s*{LINK}")
PARTS = "rank|fold|class|run|task|gpu|worker|trial|top|k|label|client|dataloader|stage|level|env|shard|seed|repeat"
PART = _pattern(rf"(?<![a-z])({PARTS})[\s_-]*[=:#]?\s*{LINK}")
"""A word whose number says which part of the work a line is about, as in `rank 1`."""
NAMED_PART = _pattern(
    r"\b(task|data|dataset|split|phase|mode|stage|set|model|class|name)\s*[=:]\s*['\"]?([a-z][\w-]*)\b(?!\s*[=:])"
)
"""A part of the work that is given by a word, as in `task=mrpc` or `split: val`."""
NAME = r"(?P<name>[^\W\d][\w/@.\-]{0,99})(?P<note>\s?[(\[][^()\[\]]{1,30}[)\]])?['\"]?"
WRAPPER = r"(?:(?:tensor|array|np\.\w+)?[\[(]|['\"])*\s*$"
STRICT = _pattern(rf"(?<![\w/@.\-]){NAME}\s*(?P<link>[=:])\s*{WRAPPER}")
"""A name that `=` or `:` links to the next number."""
LOOSE = _pattern(rf"(?<![\w/@.\-]){NAME}(?:\s+(?P<link>is|was|of|-+>|=>|-)\s*[=:]?\s*|\s*[|│┃]\s*|\s+)$")
"""A name that only spaces, a table's rule or a word such as `is` link to the next number."""
QUALIFIED = _pattern(r"(?P<name>[^\W\d][\w@\-]*) +(?:on|of|for|in|at|after|over) [^,;|=:]*[=:]\s*$")
"""A name with more words before the next number, as in `Accuracy on the test set:`."""
SEPARATOR = re.compile(r"[,;|│┃\t:=()\[\]{}*>#!]|\s-+\s|\.\s|\s{3,}")
"""Ends one phrase of a line and begins the next."""
SECOND_VALUE = _pattern(r"%?\s*(?:[(\[/,|│┃]|-+>|\((?:avg|mean)\W*)?\s*")
"""The text between two values of one name, as in `Loss 1.90 (0.88)`."""
OUT_OF = _pattern(r"\s*/\s*| out of | of ")
UNIT = _pattern(
    r"(?!dB\b)\w|[:/.\-]\w|\s(?:m?s|secs?|seconds|min|minutes|hours|[KMG]i?B|samples|examples|images|epochs|batches|steps)\b(?!\s*[=:])"
)
"""The text after a number that shows the number to be a time, a size or part of a word."""
SPLIT_AFTER = _pattern(
    rf"\s*%?\s*(?:[(\[]({'|'.join(SPLITS)})[)\]]|on (?:the )?({'|'.join(SPLITS)})\b(?: set| data)?)"
)
"""A split that is named after the number, as in `0.9 (test)`."""
SPLIT_WORD = _pattern(
    rf"(?<![\w/.\-])(?<!after )(?<!before )({'|'.join(SPLITS.keys() - {'tr', 'trn', 'tst'})})"
    r"(?:(_\d+)'s)?(?![\w/]|\.py|-(?!set)\w)"
    r"(?!\W+(?:is |has )?(?:finished|completed?|done|time|took|ended|stopped)\b)"
)
"""A split that is named before the number. The second group is the `_0` of LightGBM's `valid_0's`."""
SETTINGS_HEADING = _pattern(r"Namespace\(|^[^=]*\b(?:hyper-?parameters|hparams|arguments):\s*(?:\{|\w+=)")
SWITCH = re.compile(r"[=:]\s*(?:True|False|None|true|false|null)\b")
SWITCHES_OF_A_BANNER = 5
"""A line with this many values such as `True` or `None` lists settings."""
PREFIXES = frozenset({"train", "test", "val", "vali", "valid", "validation", "dev", "eval"})
"""The split words that become part of a name, as in `val_loss` for `val loss`."""
ASIDES = frozenset(
    {"best", "max", "min", "highest", "lowest", "initial", "before", "previous", "prev", "baseline"}
)
"""Words that mark a value as the best so far or an earlier one, and not the current one."""
FILLER = word_set(
    """a an the is was of on in at for with and to after set data dataset final finished done end complete completed
    average avg mean averaged overall current last result results metrics stats summary info debug root main py model
    epoch ep step iter iteration time took elapsed eta sec it ms am pm mon tue wed thu fri sat sun jan feb mar apr may
    jun jul aug sep oct nov dec tensor batch us"""
)
"""Words that do not tell one metric from another."""
NOT_A_NAME = frozenset({"is", "was", "mean", "avg", "rate"})
"""Words that may stand between a metric's name and the number."""
WHOLE, FRACTIONAL, OTHER = "i", "f", "x"
"""The kinds of numbers, one letter each. `OTHER` is a time, a date or a version."""


class Slot(NamedTuple):
    """A named number in a line's layout. Every index here counts the line's numbers from 0."""

    index: int  # type: ignore[assignment]
    name: str
    phrase: str
    """All the words that name the number."""
    split: str
    variant: tuple[str, ...]
    marks: frozenset[str]
    parts: tuple[int, ...]
    """The indexes of the numbers that belong to the variant, such as the 1 of `rank 1`."""
    whole: int | None = None
    """The index of the denominator, if the number is a fraction such as `99/100`."""


@dataclass
class LineLayout:
    """What each number of a line means. Lines that differ only in their digits share a layout."""

    slots: list[Slot] = field(default_factory=list)
    epoch: int | None = None
    """The index of the number that is the epoch, if one is."""
    step: int | None = None
    """The index of the number that is the step, if one is."""
    has_fraction: bool = False
    """Whether any number is not written as a whole one."""

    def clock(self, numbers: list[str]) -> tuple[float | None, float | None]:
        """The epoch and the step among the numbers of a line of this layout, with None for a missing one."""
        epoch = step = None
        if self.epoch is not None:
            epoch = read_number(numbers[self.epoch])
        if self.step is not None:
            step = read_number(numbers[self.step])
        return epoch, step


class _Naming(NamedTuple):
    """How the text before a number names that number."""

    name: str
    other_words: str
    link: str
    """`=`, `:`, or a space for any looser link."""


def cut(line: str) -> list[str]:
    """Cut a line into texts and numbers in turn, starting and ending with a text.

    Example:
        >>> cut("epoch 3: loss=0.25")
        ['epoch ', '3', ': loss=', '0.25', '']
    """
    if not DIGIT.search(line):  # This shortcut is only for speed.
        lower = line.lower()
        if "nan" not in lower and "inf" not in lower:
            return [line]
    return TOKEN.split(BAR_ART.sub("▮", line))


def layout_of(pieces: list[str]) -> LineLayout:
    """The layout of a line that `cut` has cut into `pieces`. Layouts are cached, so do not change one."""
    kinds = ""
    for number in pieces[1::2]:
        if number.isdecimal():
            kinds += WHOLE
        elif NOT_A_NUMBER.search(number):
            kinds += OTHER
        else:
            kinds += FRACTIONAL
    return _layout(tuple(pieces[::2]), kinds)


@lru_cache(maxsize=2048)
def _layout(texts: tuple[str, ...], kinds: str) -> LineLayout:
    return _LineReader(texts, kinds).read()


def lists_settings(line: str) -> bool:
    """Whether a line lists a program's settings, as a printed `Namespace(...)` does."""
    return bool(SETTINGS_HEADING.search(line)) or len(SWITCH.findall(line)) >= SWITCHES_OF_A_BANNER


def telling_words(text: str) -> tuple[str, ...]:
    """The words of a text that could distinguish two series: all but paths, splits and `FILLER` words."""
    without_paths = re.sub(r"\S*(?:/\S*/|\.py)\S*", " ", text)
    return tuple(filter(_is_telling, words(without_paths)))


def _is_telling(word: str) -> bool:
    if word.isdigit():
        return True
    return len(word) > 1 and word not in FILLER and word not in SPLITS and not word[1:].isdigit()


class _LineReader:
    """Works out a layout, by going through a line's numbers from left to right."""

    def __init__(self, texts: tuple[str, ...], kinds: str) -> None:
        """Number `n` stands between `texts[n]` and `texts[n + 1]`, and `kinds[n]` is the kind of that number."""
        self.texts = [text[-300:] for text in texts]
        self.kinds = kinds
        self.layout = LineLayout(has_fraction=FRACTIONAL in kinds)
        all_text = " ".join(self.texts)
        self.is_bar = bool(BAR.search(all_text))
        self.is_warning = "warn" in all_text.lower()
        self.lists_settings = lists_settings(" ".join(texts))
        self.split_word = ""
        """The latest word that named a split."""
        self.lead: tuple[str, ...] = ()
        """The `telling_words` before the line's first name. These words are part of every slot's variant."""
        self.parts: tuple[int, ...] = ()
        self.unclaimed = ""
        """The text since the last named number."""
        self.after_counter = False
        """Whether a counter of batches has been passed."""
        self.split_after_counter = False
        """Whether a split has been named since that counter."""
        self.stray_text = False
        """Whether the line holds anything but names and values."""
        self.links: set[str] = set()
        for key, value in NAMED_PART.findall(all_text):
            if value.lower() in SPLITS:
                self.split_word = value.lower()
            elif key.lower() != "mode":
                self.lead += words(value)

    def read(self) -> LineLayout:
        index = 0
        while index < len(self.kinds):
            index += self._read_number(index)
        if words(NAMED_PART.sub("", self.texts[-1])):
            self.stray_text = True
        shared = self._line_marks()
        self.layout.slots = [slot._replace(marks=slot.marks | shared) for slot in self.layout.slots]
        return self.layout

    def _line_marks(self) -> set[str]:
        """The marks that every number of the line gets."""
        only_pairs = not self.stray_text and self.links <= {"=", ":"}
        applies = {
            marks.PLAIN: only_pairs and self.links == {"="},
            marks.LISTED: only_pairs or any(is_quality(slot.name) for slot in self.layout.slots),
            marks.BAR: self.is_bar,
            marks.WARNING: self.is_warning,
            marks.SETTINGS: self.lists_settings,
        }
        return {mark for mark in applies if applies[mark]}

    def _read_number(self, index: int) -> int:
        """Work out the meaning of the line's number at `index`, and return how many numbers were read.

        The count includes any total, as in `99/100`, and any further values, as in `Loss 1.90 (0.88)`.
        """
        before, after, kind = self.texts[index], self.texts[index + 1], self.kinds[index]
        previous_split = SPLIT_AFTER.match(before)
        if index and previous_split:
            before = before[previous_split.end() :]
        self._follow_split(before)
        self.unclaimed += before
        has_total = self.kinds[index + 1 : index + 2] == WHOLE and bool(OUT_OF.fullmatch(after))
        used = 2 if has_total else 1
        is_progress = self.is_bar and kind == WHOLE and bool(re.match(r"%\s*(▮|$)", after))
        if kind == OTHER or is_progress:
            self.unclaimed += " | "
            return used
        if self._take_clock(index, before) or self._take_part(index, before):
            self.unclaimed += " "
            return used
        if not UNIT.match(self.texts[index + used]):
            naming = self._naming(index, before, has_total)
            if naming:
                self._add_slot(index, naming, has_total)
                if has_total:
                    return used
                return used + self._take_further_values(index + 1)
        self.stray_text = True
        self.unclaimed += " "
        if has_total:
            self._pass_counter()
        return used

    def _pass_counter(self) -> None:
        self.after_counter, self.split_after_counter = True, False

    def _follow_split(self, text: str) -> None:
        """Record in `split_word` the last split that `text` names. `eval` counts only if no other split is named."""
        found = SPLIT_WORD.findall(NAMED_PART.sub(" ", text))
        if not found:
            return
        specific = [(word, number) for word, number in found if not word.lower().startswith("eval")]
        word, number = (specific or found)[-1]
        self.split_word = word.lower() + number
        self.split_after_counter = True

    def _take_clock(self, index: int, before: str) -> bool:
        """Take a number as an epoch, a step or a counter of batches. Returns False for any other number."""
        layout, after = self.layout, self.texts[index + 1]
        is_whole = self.kinds[index] == WHOLE
        if not is_whole and UNIT.match(after):
            return False
        if EPOCH.search(before):
            if layout.epoch is None:
                layout.epoch = index
            return True
        if not is_whole:
            return False
        if STEP.search(before) or (index == 0 and self._starts_with_round(before)):
            if layout.step is None:
                layout.step = index
            if layout.epoch is not None:  # A step within an epoch counts batches.
                self._pass_counter()
            elif OUT_OF.fullmatch(after):  # `step 5/100` is the run's own clock.
                self.after_counter = self.split_after_counter = False
            return True
        if BATCH.search(before):
            self._pass_counter()
            return True
        return False

    def _starts_with_round(self, before: str) -> bool:
        """Whether the first number is a round of boosting, which libraries print as `[20]` or `20:`."""
        after = self.texts[1]
        return (before == "[" and after.startswith("]")) or (before == "" and after.startswith(":\t"))

    def _take_part(self, index: int, before: str) -> bool:
        """Take a number as naming a part of the work, as in `rank 1`. Returns False for any other number."""
        if self.kinds[index] != WHOLE or not PART.search(before):
            return False
        self.parts += (index,)
        return True

    def _naming(self, index: int, before: str, has_total: bool) -> _Naming | None:
        """Find a number's name in the text before the number. None if the number has no name."""
        text, after = self.unclaimed[-300:], self.texts[index + 1]
        qualified = QUALIFIED.search(text)
        strict = STRICT.search(before)
        if qualified and is_quality(qualified["name"]) and not (strict and is_quality(strict["name"])):
            start = SEPARATOR.split(text[: qualified.start()])[-1]
            return _Naming(qualified["name"], f"{start} {text[qualified.end('name') :]}", ":")
        found = strict or LOOSE.search(before)
        if not found or found["name"].lower().endswith((".py", "cuda", "localhost")):
            return None
        is_count = self.kinds[index] == WHOLE and not after.lstrip().startswith("%")
        if not strict and is_count and (has_total or found["link"]):
            return None
        name, note = found["name"].rstrip(".-"), found["note"] or ""
        name_at = len(text) - len(before) + found.start()
        start = SEPARATOR.split(text[:name_at])[-1]
        if name.lower() in SPLITS or name.lower() in NOT_A_NAME:
            # The name is one word back in `Loss val: 0.3`, `The accuracy is: 0.9` and `Error rate: 0.1`.
            earlier, _, previous = start.strip().rpartition(" ")
            if is_quality(previous) and not is_quality(name):
                name, start = previous, f"{earlier} {name}"
        if has_total and not is_quality(name) and (self.is_bar or name.lower() in SPLITS):
            return None
        link = found["link"] if strict else " "
        return _Naming(name, f"{start} {note}", link)

    def _add_slot(self, index: int, naming: _Naming, has_total: bool) -> None:
        name = naming.name
        phrase = NAMED_PART.sub(" ", naming.other_words)
        own_words = telling_words(phrase)
        self._claim_text(name, own_words)
        self.links.add(naming.link)
        own_marks = set()
        if naming.link == " ":
            own_marks.add(marks.LOOSE)
        if not ASIDES.isdisjoint((*self.lead, *own_words, *words(name))):
            own_marks.add(marks.ASIDE)

        split = split_of(name)
        split_after = SPLIT_AFTER.match(self.texts[index + 1 + has_total])
        if self.after_counter and not (split or split_after or self.split_after_counter):
            own_marks.add(marks.BATCH)
        split_word = self.split_word
        if split_after:
            split_word = (split_after[1] or split_after[2]).lower()
        split_word, _, set_number = split_word.partition("_")
        if split_word and not split:
            split = SPLITS[split_word]
            if split == "train":
                name = f"train_{name}"
            elif split_word in PREFIXES:
                name = f"{split_word}_{name}"

        variant = tuple(dict.fromkeys((*self.lead, *own_words, *filter(None, [set_number]))))
        whole = index + 1 if has_total else None
        self.layout.slots.append(
            Slot(index, name, f"{phrase} {name}", split, variant, frozenset(own_marks), self.parts, whole)
        )

    def _claim_text(self, name: str, own_words: tuple[str, ...]) -> None:
        """Account for the text between the previous named number and the number called `name`.

        Text before a line's first name becomes the line's lead. Unexpected words set `stray_text`.
        """
        text = NAMED_PART.sub(" ", self.unclaimed)
        self.unclaimed = ""
        if not self.layout.slots:
            lead = [word for word in telling_words(text) if word not in (*own_words, *words(name))]
            self.lead += (*lead, *(word for word in own_words if word not in ASIDES))
        expected = {*words(name), *FILLER, *SPLITS, *words(" ".join(STEP_CLOCKS))}
        if not expected.issuperset(words(text)):
            self.stray_text = True

    def _take_further_values(self, start: int) -> int:
        """Add a slot for each further value of the last name, such as the 0.88 of `Loss 1.90 (0.88)`.

        `start` is the index of the first number that may be such a value. Returns how many slots were added.
        """
        first, count = self.layout.slots[-1], 0
        for index in range(start, len(self.kinds)):
            kind, after = self.kinds[index], self.texts[index + 1]
            is_alike = kind == self.kinds[first.index] and SECOND_VALUE.fullmatch(self.texts[index])
            is_counter = kind == WHOLE and (OUT_OF.fullmatch(after) or after.startswith("%"))
            if not is_alike or UNIT.match(after) or is_counter:
                break
            count += 1
            variant = (*first.variant, f"value {count + 1}")
            self.layout.slots.append(
                first._replace(index=index, variant=variant, marks=first.marks | {marks.SECOND})
            )
        return count


@lru_cache(maxsize=256)
def is_header(line: str) -> bool:
    """Whether a line with no number looks like a table's header.

    A header names at least two metrics, or starts with `epoch` and names one metric.
    """
    found = set(words(re.sub(r"\S*/\S*/\S*", " ", line[:300])))
    metrics = sum(bool(QUALITY.fullmatch(word)) for word in found)
    return metrics > 1 or (metrics == 1 and bool(re.match(r"\W*epoch\b", line, re.IGNORECASE)))
