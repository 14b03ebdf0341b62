"""The JSON Schema of study files, for editors, and the reference page made from it. `make docs` writes both."""

import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel, create_model

from harness.files import PACKAGED, write_text
from harness.spec.profiles import Profile
from harness.spec.study_file import ArmKeys, Paper, Range, Search, StudyFile
from harness.trainers.bert.recipe import Recipe
from harness.trainers.registry import TRAINERS

SCHEMA_FILE = PACKAGED / "study.schema.json"
REFERENCE_FILE = PACKAGED.parent / "docs" / "study-keys.md"
TRAINER_TYPES = [entry.load() for entry in TRAINERS]
AnyStudy = create_model(
    "StudyFile", __base__=tuple(trainer.study_type for trainer in TRAINER_TYPES), __doc__=StudyFile.__doc__
)
"""The keys of every trainer's studies together."""
SECTIONS: dict[str, type[BaseModel]] = {
    "The study": AnyStudy,
    "`arms.NAME`": ArmKeys,
    "`search`": Search,
    "A range in `search.space`": Range,
    "`paper`": Paper,
    **{title: model for trainer in TRAINER_TYPES for title, model in trainer.recipe_rules.sections.items()},
    "A profile file": Profile,
}


def study_schema() -> dict[str, Any]:
    study, recipe = AnyStudy.model_json_schema(), Recipe.model_json_schema()
    definitions = study["$defs"] | recipe.pop("$defs")
    # As written, a recipe may be partial: the rest comes from `extends`, and dotted keys reach into it.
    del recipe["required"]
    recipe["properties"]["extends"] = {"type": "string", "description": "A recipe file to start from."}
    recipe["patternProperties"] = {r"\.": {}}
    definitions["Recipe"] = recipe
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
            default = field.get("default")
            shown = (
                "" if default in (None, "", []) or isinstance(default, dict) else f"`{json.dumps(default)}`"
            )
            if key in schema.get("required", ()) and (model, key) != (Recipe, "stages"):
                shown = "required"
            meaning = " ".join(str(model.model_fields[key].description).split())
            allowed = [f"`{choice}`" for choice in choices(field)]
            if any(choice not in meaning for choice in allowed):
                meaning += f" One of {', '.join(allowed)}."
            lines.append(f"| `{key}` | {shown} | {meaning} |")
    return "\n".join(lines) + "\n"


def choices(field: dict[str, Any]) -> list[str]:
    return [
        choice
        for form in (field, field.get("items", {}), *field.get("anyOf", ()))
        for choice in form.get("enum", ())
    ]


def generated() -> dict[Path, str]:
    return {SCHEMA_FILE: schema_text(), REFERENCE_FILE: reference_text()}


if __name__ == "__main__":
    for path, text in generated().items():
        write_text(path, text)
