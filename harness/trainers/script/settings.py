"""Compare the recipe with what a script's parser made of the settings, which `parsers.py` observes."""

import json
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from harness.errors import TrialError
from harness.records import Arrival
from harness.trainers.script.command import Sent


def expected(sent: Sequence[Sent], removed: Sequence[str], command: Sequence[str]) -> str:
    """The JSON that tells `parsers.py`, inside the script's process, which settings to look for.

    Args:
        sent: The settings on the command line.
        removed: The keys that `leave_one_out` takes away.
        command: The command's words, by which the script is told from other processes that it starts.
    """
    settings = [item._asdict() | {"is_removed": item.key in removed} for item in sent]
    return json.dumps({"settings": settings, "command": [word[-200:] for word in command]})


def arrivals(sent: Sequence[Sent], removed: Sequence[str], parsed: Mapping[str, Any]) -> dict[str, Arrival]:
    """How each setting reached the script, by key. A setting that was sent and not observed has no entry.

    Args:
        sent: The settings on the command line.
        removed: The keys that `leave_one_out` takes away.
        parsed: What `parsers.py` observed. Empty if it saw no parser.

    Raises:
        TrialError: A parsed value contradicts the recipe.
    """
    found = {}
    for item in sent:
        seen = parsed.get("settings", {}).get(item.key)
        if seen:
            is_left_on = item.key in removed and item.value is None and not seen["is_off"]
            if is_left_on or (seen["contradicts"] and item.value is not None):
                raise TrialError(_contradiction(item, seen["took"]))
            respelt = None if seen["words"] is None else shlex.join(seen["words"])
            found[item.key] = Arrival(how="parsed", value=seen["took"], respelt=respelt)
        elif not item.words:
            found[item.key] = Arrival(how="left out")
        elif item.key in parsed.get("ignored", ()):
            found[item.key] = Arrival(how="ignored")
    return found


def _contradiction(item: Sent, took: Any) -> str:
    """The error message for a setting that the script's parser read as `took`, which contradicts the recipe."""
    key, got = item.key, f"the script's parser made {item.key}={took!r}"
    if item.value is None:
        return (
            f"leaving '{key}' out does not remove it: {got}, by default. "
            f"Give the value that does, as in leave_one_out: {{{key}: {{{key}: 0}}}}"
        )
    given = shlex.join(item.words) or "no argument"
    problem = f"the recipe has {key}: {json.dumps(item.value)}, but from {given} {got}"
    if not isinstance(item.value, bool):
        return f"{problem}. Check that the command gives it only once, and spell it under 'args' as the script expects"
    state = "on" if item.value else "off"
    return (
        f"{problem}. Say how the script switches it {state}, as in args: {{{state}: '--{{key}}={int(item.value)}'}}, "
        "or give the script an option that does"
    )
