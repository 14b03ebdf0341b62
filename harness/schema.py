"""Generate the JSON Schema of study files, for editors, and the page of study keys. `make docs` writes both."""

import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel, create_model

from harness.files import PACKAGED, write_text
from harness.spec.profiles import Profile
from harness.spec.study_file import ArmKeys, Paper, Range, Search, StudyFile, Tune
from harness.trainers.bert.recipe import Recipe
from harness.trainers.registry import TRAINERS

SCHEMA_FILE = PACKAGED / "study.schema.json"
REFERENCE_FILE = PACKAGED.parent / "docs" / "study-keys.md"
TRAINER_TYPES = [entry.load() for entry in TRAINERS]
AnyStudy = create_model(
    "StudyFile", __base__=tuple(trainer.study_type for trainer in TRAINER_TYPES), __doc__=StudyFile.__doc__
)
"""A study with the keys of all trainers together."""
SECTIONS: dict[str, type[BaseModel]] = {
    "The study": AnyStudy,
    "`arms.NAME`": ArmKeys,
    "`search`": Search,
    "`tune`": Tune,
    "A range in `search.space`": Range,
    "`paper`": Paper,
    **{title: model for trainer in TRAINER_TYPES for title, model in trainer.recipe_rules.sections.items()},
    "A profile file": Profile,
}
"""The settings that the reference page describes, by heading."""


def study_schema() -> dict[str, Any]:
    """Build the JSON Schema of a study file as users write one, with a BERT recipe unless a key names a trainer."""
    study, recipe = AnyStudy.model_json_schema(), Recipe.model_json_schema()
    definitions = study["$defs"] | recipe.pop("$defs")
    # As written, a recipe may be partial: the rest comes from `extends`, and dotted keys reach into it.
    del recipe["required"]
    recipe["properties"]["extends"] = {"type": "string", "description": "A recipe file to start from."}
    recipe["patternProperties"] = {r"\.": {}}
    definitions["Recipe"] = recipe
    # These lists may be written as a single item.
    for model, key in (("Stage", "tasks"), ("Task", "text"), ("Task", "extra")):
        field = definitions[model]["properties"][key]
        definitions[model]["properties"][key] = {
            "description": field["description"],
            "anyOf": [field, {"type": ["string", "integer"]}],
        }
    return study | {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "$defs": definitions,
        "if": {"anyOf": [{"required": [entry.key]} for entry in TRAINERS if entry.key]},
        "else": {"properties": {"recipe": {"anyOf": [{"type": "string"}, {"$ref": "#/$defs/Recipe"}]}}},
    }


def schema_text() -> str:
    return json.dumps(study_schema(), indent=1) + "\n"


def reference_text() -> str:
    """Write the reference page in Markdown, with a table of keys for each section."""
    lines = [
        "# Study keys",
        "",
        "Generated from the schema by `make docs`. [Study files](studies.md) shows how the keys fit together.",
    ]
    for title, model in SECTIONS.items():
        schema = model.model_json_schema()
        lines += [
            "",
            f"## {title}",
            "",
            schema["description"],
            "",
            "| Key | Default | Meaning |",
            "|:--|:--|:--|",
        ]
        for key, field in schema["properties"].items():
            # A recipe may take its stages from the file that it extends.
            required = key in schema.get("required", ()) and (model, key) != (Recipe, "stages")
            default = "required" if required else _default_cell(field)
            lines.append(f"| `{key}` | {default} | {_meaning_cell(model, key, field)} |")
    return "\n".join(lines) + "\n"


def _default_cell(field: dict[str, Any]) -> str:
    """Show a field's default as JSON, unless the default is empty or a whole block of settings."""
    default = field.get("default")
    if default in (None, "", []) or isinstance(default, dict):
        return ""
    return f"`{json.dumps(default)}`"


def _meaning_cell(model: type[BaseModel], key: str, field: dict[str, Any]) -> str:
    """Put a field's docstring on one line, and add the allowed words unless the docstring names each one."""
    meaning = " ".join(str(model.model_fields[key].description).split())
    allowed = [f"`{choice}`" for choice in choices(field)]
    if any(choice not in meaning for choice in allowed):
        meaning += f" One of {', '.join(allowed)}."
    return meaning


def choices(field: dict[str, Any]) -> list[str]:
    """List the fixed words that a field's schema allows, as the value or as the items of a list."""
    return [
        choice
        for form in (field, field.get("items", {}), *field.get("anyOf", ()))
        for choice in form.get("enum", ())
    ]


def generated() -> dict[Path, str]:
    """Return the text that each generated file should hold, by path."""
    return {SCHEMA_FILE: schema_text(), REFERENCE_FILE: reference_text()}


if __name__ == "__main__":
    for path, text in generated().items():
        write_text(path, text)
