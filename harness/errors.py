"""The errors that a command reports as a message, with no traceback."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import NamedTuple


class HarnessError(Exception):
    """The base of every expected failure. The message names the cause and the fix."""

    exit_code = 1


class InputError(HarnessError):
    """The user gave a bad study file, data file or flag."""

    exit_code = 2


class ResourceError(HarnessError):
    """The environment failed: the disk is full, a server is down, or the store is in use."""


class TrialError(HarnessError):
    """One trial has failed. The rest of the study goes on."""


class NoMetricError(TrialError):
    """A trial gave no metric to score. If no other trial has given one, the study is set up wrongly, and stops."""


class Candidate(NamedTuple):
    """A number in a trial's output that may be the metric that the user means."""

    name: str
    value: float
    origin: str
    """Where the number was found: a printed line, or a file and a key."""
    yaml: str
    """The lines that would choose this number in the study file. Empty if no setting can choose it."""


class Question(NoMetricError):
    """A trial's evidence does not settle which number is the score, so the study stops and asks the user.

    Args:
        text: The question, without a full stop.
        candidates: The numbers that the user may mean.
        lines: The lines of the trial's output that come nearest to what was looked for.
        gave_no_metric: Whether the trial gave no such number at all, as opposed to several.
    """

    def __init__(
        self,
        text: str,
        candidates: Iterable[Candidate],
        lines: Iterable[str] = (),
        gave_no_metric: bool = False,
    ) -> None:
        super().__init__(text)
        self.candidates = list(candidates)
        self.lines = list(lines)
        self.gave_no_metric = gave_no_metric


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence for an error message, which offers the known word nearest to `word`, or else lists all known words.

    Example:
        >>> suggest("stats", ["study", "status"])
        "Did you mean 'status'?"
        >>> suggest("x", ["study", "status"])
        'Choose from: study, status.'
    """
    options = list(known)
    close = get_close_matches(word, options, n=1)
    if close:
        return f"Did you mean '{close[0]}'?"
    return f"Choose from: {', '.join(options) or '(none)'}."
