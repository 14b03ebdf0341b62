"""The errors that a command reports as a message, with no traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class HarnessError(Exception):
    """Base of every expected failure. The message names the cause and the fix."""

    exit_code = 1


class InputError(HarnessError):
    """The user's mistake: a bad study file, data file or flag."""

    exit_code = 2


class ResourceError(HarnessError):
    """The environment's fault: a full disk, a server that is down, a store in use."""


class TrialError(HarnessError):
    """One trial cannot go on. The study does."""


class NoMetricError(TrialError):
    """A trial gave nothing to score. If no other has, the study is set up wrongly, and stops."""


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or else lists them."""
    options = list(known)
    close = get_close_matches(word, options, n=1)
    return f"Did you mean '{close[0]}'?" if close else f"Choose from: {', '.join(options) or '(none)'}."
