"""Read Inspect's logs: one model on one task, as a `.json` file or as an `.eval` archive of JSON files."""

import json
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from harness.errors import InputError
from harness.formats.documents import json_mapping, starts_with
from harness.formats.evaluations import TEXT_LENGTH, ExamplesByMetric, LoggedEvaluation, LoggedExample
from harness.formats.records import flat_values
from harness.numerals import plain_number

if sys.version_info >= (3, 14):
    import zipfile
else:
    from backports.zstd import zipfile

START = re.compile(r'\s*\{\s*"version"\s*:\s*\d+\s*,\s*"status"\s*:\s*"\w+"\s*,\s*"eval"')
GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
"""Correct, partly correct, incorrect, and no answer."""
ANSWERS = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
SPREADS = ("stderr", "bootstrap_stderr", "bootstrap_std", "std", "var")
Json = dict[str, Any]


def is_log(path: Path) -> bool:
    return path.suffix == ".eval" or (path.suffix == ".json" and starts_with(path, START))


def find_logs(paths: Iterable[Path]) -> list[Path]:
    """The logs among these files, by name, which is the order in which they were begun."""
    return sorted(filter(is_log, paths))


def read_log(path: Path) -> list[LoggedEvaluation]:
    """Read a log, which holds one evaluation.

    A metric has Inspect's name, such as `accuracy`. Where a task has several scores, the score's name comes first,
    as in `match/accuracy`. An example that was run for several epochs has the score that Inspect reduced them to.
    """
    log = _header(path)
    spec = log["eval"]
    state = {"success": "finished", "started": "running"}.get(log.get("status", "started"), log.get("status"))
    metrics = {name: value for score in _scores(log) for name, value in score["named"].items()}
    return [
        LoggedEvaluation(path, spec["task"], _settings(log), metrics, partial(_examples, path), str(state))
    ]


def _members(path: Path, *names: str) -> Json:
    """Read the named JSON files from an `.eval` archive, by name. A file that the archive lacks is left out."""
    try:
        with zipfile.ZipFile(path) as archive:
            return {name: json.loads(archive.read(name)) for name in names if name in archive.namelist()}
    except (zipfile.BadZipFile, ValueError, EOFError) as error:
        raise InputError(f"{path}: this log of Inspect's is damaged or cut short ({error}).") from None


def _header(path: Path) -> Json:
    if path.suffix != ".eval":
        return json_mapping(path)
    # Until an evaluation ends, its archive has only a journal.
    headers = _members(path, "header.json", "_journal/start.json")
    if not headers:
        raise InputError(f"{path}: this archive has no header.json, so it is no log of Inspect's.")
    return dict(next(iter(headers.values())))


def _settings(log: Mapping[str, Any]) -> Json:
    spec, plan = log["eval"], log.get("plan") or {}
    config = spec.get("config") or {}
    return {
        "model": spec.get("model"),
        "solver": spec.get("solver") or ", ".join(step["solver"] for step in plan.get("steps", ())),
        **flat_values(spec.get("solver_args") or {}, "solver_args."),
        **flat_values(spec.get("model_args") or {}, "model_args."),
        **flat_values(spec.get("task_args") or {}),
        **flat_values((spec.get("model_generate_config") or {}) | (plan.get("config") or {})),
        **{key: config.get(key) for key in ("limit", "epochs")},
    }


def _scores(log: Mapping[str, Any]) -> list[Json]:
    """The log's scores, each with an added key `named`: the score's metrics by their names in the harness."""
    scores = (log.get("results") or {}).get("scores") or []
    has_reducers = len({score.get("reducer") for score in scores}) > 1
    has_names = len({score["name"] for score in scores}) > 1
    named = []
    for score in scores:
        parts = [score["name"] if has_names else "", score.get("reducer") if has_reducers else ""]
        prefix = "".join(f"{part}/" for part in parts if part)
        figures = {
            prefix + name: float(metric["value"])
            for name, metric in score.get("metrics", {}).items()
            if name.rpartition("/")[2] not in SPREADS and isinstance(metric.get("value"), int | float)
        }
        named.append(score | {"named": figures})
    return named


def _examples(path: Path) -> ExamplesByMetric:
    log = _header(path)
    if path.suffix == ".eval":
        members = _members(path, "reductions.json", "summaries.json")
        log |= {"reductions": members.get("reductions.json"), "samples": members.get("summaries.json")}
    texts = {str(sample["id"]): _question(sample.get("input")) for sample in log.get("samples") or ()}
    found: ExamplesByMetric = {}
    for score in _scores(log):
        by_id = defaultdict(list)
        for sample_id, value in _values(log, score):
            number = _number(value.get(score["name"]) if isinstance(value, dict) else value)
            if number is not None:
                by_id[str(sample_id)].append(number)
        examples = [LoggedExample(id, fmean(own), text=texts.get(id, "")) for id, own in by_id.items()]
        if examples:
            found |= dict.fromkeys(score["named"], examples)
    return found


def _values(log: Mapping[str, Any], score: Mapping[str, Any]) -> Iterator[tuple[object, Any]]:
    """Yield each sample's id and value for one of the log's scores.

    The value is the one that Inspect reduced the sample's epochs to. A log without reductions gives each epoch's value.
    """
    scorer = score.get("scorer", score["name"])
    reductions = log.get("reductions") or (log.get("results") or {}).get("sample_reductions") or ()
    for reduction in reductions:
        if (reduction["scorer"], reduction.get("reducer")) == (scorer, score.get("reducer")):
            yield from ((sample["sample_id"], sample["value"]) for sample in reduction["samples"])
            return
    for sample in log.get("samples") or ():
        if scorer in (sample.get("scores") or {}):
            yield sample["id"], sample["scores"][scorer]["value"]


def _number(value: object) -> float | None:
    """A score's value as Inspect's metrics count it. None for a sample that was left unscored."""
    if isinstance(value, str):
        value = GRADES.get(value, ANSWERS.get(value.lower(), plain_number(value)))
    if isinstance(value, int | float) and value == value:
        return float(value)
    return None


def _question(given: object) -> str:
    """The text of a sample's input, which is a text or a list of messages."""
    if isinstance(given, list) and given:
        given = given[-1].get("content")
    if isinstance(given, list):
        given = " ".join(part.get("text", "") for part in given)
    return str(given or "")[:TEXT_LENGTH]
