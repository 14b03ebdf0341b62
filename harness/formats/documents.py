"""Read the small JSON and YAML files in which tools record a run. Nothing in them is built or run."""

import json
import re
from pathlib import Path
from typing import Any

from harness.errors import InputError


def starts_with(path: Path, pattern: re.Pattern[str]) -> bool:
    """Whether the start of a file matches a pattern."""
    with path.open("rb") as file:
        return bool(pattern.match(file.read(4096).decode("utf-8-sig", errors="replace")))


def json_mapping(path: Path) -> dict[str, Any]:
    """Read a file that holds one JSON object, or raise an InputError."""
    try:
        document = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: it is not a JSON object ({error}).") from None
    if not isinstance(document, dict):
        raise InputError(f"{path}: it is not a JSON object.")
    return document
