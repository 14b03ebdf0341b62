"""What a released version offers, later ones keep. `public_api.txt` lists it, a fact to a line."""

import importlib
import inspect
import json
import re
from pathlib import Path

import pytest

from harness.schema import SECTIONS, choices
from harness.spec.study_file import TableStyle

DECLARED = set(Path(__file__).with_name("public_api.txt").read_text().splitlines())
COMMANDS = (
    *("harness.study", "harness.ui", "harness.data.__main__", "harness.predict", "harness.disk"),
    *("harness.bench.__main__", "analysis.report", "analysis.score"),
    *("analysis.runs", "analysis.compare", "harness.export", "harness.status", "harness.gate"),
)


def parameters(name, function):
    given = [item for item in inspect.signature(function).parameters.values() if item.name != "self"]
    for place, item in enumerate(given, 1):
        how = f"#{place} " if item.kind is item.POSITIONAL_OR_KEYWORD else ""
        yield f"python {name}: {how}{item.replace(annotation=item.empty)}"


def python_names():
    for package in map(importlib.import_module, ("harness", "analysis")):
        for short in package.__all__:
            name, value = f"{package.__name__}.{short}", getattr(package, short)
            if not inspect.isclass(value):
                yield from parameters(name, value)
                continue
            yield f"python {name}: a kind of {value.__base__.__name__}"
            for member in {*vars(value), *inspect.get_annotations(value)}:
                if inspect.isfunction(method := getattr(value, member, None)):
                    public = member == "__call__" or not member.startswith("_")
                    yield from parameters(f"{name}.{member}", method) if public else ()
                elif not member.startswith("_"):
                    yield f"python {name}.{member}"


def flags(capsys):
    for module in COMMANDS:
        with pytest.raises(SystemExit):
            importlib.import_module(module).main(["--help"])
        for flag in re.findall(r"^  (--[\w-]+)", capsys.readouterr().out, re.MULTILINE):
            yield f"command {module.removesuffix('.__main__')} {flag}"


def study_keys():
    """With their defaults: a content key leaves a default out, so a changed one would reuse the wrong results."""
    for title, model in (SECTIONS | {"table": TableStyle}).items():
        for key, field in model.model_json_schema()["properties"].items():
            name, default = f"key {title.replace('`', '').lower()}: {key}", field.get("default", {})
            yield name if isinstance(default, dict) else f"{name} = {json.dumps(default)}"
            yield from (f"{name} takes {choice}" for choice in choices(field))


@pytest.fixture
def offered(capsys):
    return {*python_names(), *flags(capsys), *study_keys()}


def test_nothing_declared_is_withdrawn(offered):
    assert sorted(DECLARED - offered) == []


def test_everything_offered_is_declared(offered):
    added = "\n".join(sorted(offered - DECLARED))
    assert not added, f"If these are to be kept for good, add them to public_api.txt:\n{added}"
