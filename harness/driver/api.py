"""The driver as `harness.run_study` calls it."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from analysis.frames import StudyFrames
from harness.driver.conductor import run_studies
from harness.driver.options import Options
from harness.driver.progress import plain_console
from harness.errors import InputError
from harness.spec.loading import build_study, find_studies, load_study_file


def run_one(
    given: str | Path | Mapping[str, Any],
    name: str,
    overrides: Mapping[str, Any],
    options: Options,
    quiet: bool,
) -> StudyFrames:
    overrides = _as_in_a_file(overrides)
    if isinstance(given, Mapping):
        if not re.fullmatch(r"\w[\w\-. ]*", name):
            raise InputError(f"name: '{name}' names the report's folder. Use letters, digits, - and _.")
        study = build_study(
            _as_in_a_file(given), name, str(Path(f"{name}.yaml").resolve()), Path.cwd(), overrides
        )
    else:
        path, *others = find_studies([str(given)])
        if others:
            raise InputError(f"{given}: this folder holds several studies. Name one of them.")
        study = load_study_file(path, overrides)
    flags = [part for key, value in overrides.items() for part in ("--set", f"{key}={json.dumps(value)}")]
    (record,) = run_studies([study], replace(options, flags=tuple(flags)), plain_console(quiet))
    return StudyFrames(record)


def _as_in_a_file(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Tuples become lists, and paths and NumPy's values plain ones."""

    def simple(value: Any) -> Any:
        if isinstance(value, Path):
            return str(value)
        if hasattr(value, "tolist"):
            return value.tolist()
        raise InputError(f"A study holds only numbers, texts, lists and mappings, not {value!r:.60}.")

    return json.loads(json.dumps(dict(settings), default=simple))
