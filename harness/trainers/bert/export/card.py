"""Write an exported model's card: how to use the model, and how it was trained."""

import textwrap
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

from huggingface_hub import ModelCardData
from pydantic import BaseModel

from analysis.tables.plain import escape_markdown
from harness.spec.document import to_yaml
from harness.trainers.bert.prediction import Member, TrainedArm


class Exported(BaseModel, frozen=True):
    """The contents of an exported folder's `head.json`, which says how to read the model's outputs."""

    library: Literal["transformers", "sentence-transformers"]
    labels: tuple[str, ...]
    """The classes in the order of the outputs. For regression, the task's name."""
    regression: bool
    pairs: bool
    cosine: tuple[float, float] | None = None
    """The slope and offset of a cosine head."""

    @property
    def requirements(self) -> list[str]:
        """The packages that serving the model needs, pinned to the versions installed here."""
        names = dict.fromkeys(("torch", "transformers", self.library, "pandas"))
        return [f"{name}=={version(name).partition('+')[0]}" for name in names]

    @property
    def example(self) -> list[object]:
        """An input that the served model accepts."""
        if self.pairs:
            return [{"text": "One text.", "text_pair": "Another."}]
        return ["A text."]

    def usage(self, folder: str) -> str:
        """Python code that loads the model from `folder` and prints a prediction."""
        if self.library == "transformers":
            return (
                f"from transformers import pipeline\n\nmodel = pipeline('text-classification', {folder!r})\n"
                f"print(model({self.example!r}, truncation=True))"
            )
        lines = [
            "from sentence_transformers import SentenceTransformer\n",
            f"model = SentenceTransformer({folder!r})",
        ]
        if self.cosine:
            slope, offset = self.cosine
            lines.append("cosine = model.similarity(*model.encode(['One text.', 'Another.']))")
            if self.regression:
                lines.append(f"print({offset:g} + {slope:g} * cosine.relu())")
            else:
                lines.append(f"print({self.labels[1]!r}, ({offset:.7g} + {slope:.7g} * cosine).sigmoid())")
        else:
            example = ("One text.", "Another.") if self.pairs else "A text."
            lines.append(f"(outputs,) = model.encode([{example!r}], convert_to_tensor=True)")
            if self.regression:
                lines.append("print(outputs)")
            else:
                lines.append(f"print(dict(zip({list(self.labels)!r}, outputs.softmax(0).tolist())))")
        return "\n".join(lines)


def model_card(exported: Exported, arm: TrainedArm, task: str, gap: float) -> str:
    """The exported folder's README. `gap` is how far the folder's outputs were from the harness's."""
    (member,) = arm.members
    trial = member.trial
    info = trial.tasks[task].info
    encoder, _, _ = trial.encoder.name.partition("@")
    hub_name = encoder if trial.encoder.revision else None
    metadata = ModelCardData(
        library_name=exported.library,
        pipeline_tag="sentence-similarity" if exported.cosine else "text-classification",
        base_model=hub_name,
    )
    rows = [f"{info.rows[split]:,} {split}" for split in ("train", "dev", "test") if split in info.rows]
    epoch = member.result.selected_epoch
    facts = {
        "Encoder": hub_name or Path(encoder).name,
        "Data": f"{info.source}: {', '.join(rows)}",
        "Output": "a number" if exported.regression else ", ".join(exported.labels),
        "Trial": f"seed {arm.seed}, epoch {epoch} (select: {trial.select}), profile {arm.profile}",
    }
    title = f"{arm.study.manifest.name}: {arm.info.name}, {task}"
    parts = [
        f"---\n{metadata.to_yaml()}\n---",
        f"# {escape_markdown(title)}",
        "\n".join(f"- **{name}**: {escape_markdown(text)}" for name, text in facts.items()),
        f"## Use\n\n{_code(exported.usage('PATH_OF_THIS_FOLDER'))}",
    ]
    scores = _score_rows(member, task)
    if scores:
        parts.append("\n".join(["## Scores\n", "| Split | Metric | Value |", "|---|---|--:|", *scores]))
    parts.append("## Limits\n\n" + "\n".join(f"- {limit}" for limit in _limits(exported, member, task, gap)))
    recipe = to_yaml(_without_folders(arm.info.recipe))
    parts.append(f"## Recipe\n\nAs written, before the profile scaled it.\n\n{_code(recipe)}")
    return "\n\n".join(parts) + "\n"


def _score_rows(member: Member, task: str) -> list[str]:
    rows = []
    for split in ("dev", "test"):
        for metric in member.trial.tasks[task].info.computed_metrics:
            value = member.result.metrics.get(f"{split}/{task}/{metric}")
            if value is not None:
                rows.append(f"| {split} | {metric} | {value:.4f} |")
    return rows


def _limits(exported: Exported, member: Member, task: str, gap: float) -> list[str]:
    """The caveats that a user of the exported model should know."""
    trial = member.trial
    setup = trial.tasks[task]
    truncation = f"Texts were cut at {setup.max_length} tokens."
    if exported.library == "transformers":
        truncation += " Pass `truncation=True` to do the same."
    limits = [
        truncation,
        f"In fp32, its outputs were within {gap:.0e} of the harness's on a sample of examples.",
    ]
    if exported.library == "transformers" and not trial.encoder.pooler:
        limits.append(
            "Its head is arranged to give those outputs in fp32. To fine-tune it, start a new head."
        )
    _, candidate_epochs = trial.selection
    if candidate_epochs > 1:
        limits.append("The epoch was picked on dev, which flatters the dev scores.")
    if trial.bf16:
        limits.append("It was trained and scored in bf16, where outputs differ by rounding.")
    if setup.class_weights:
        limits.append("Class weights shift its probabilities toward the heavier classes.")
    return limits


def _without_folders(value: Any) -> Any:
    """Cut each absolute path in a recipe down to the last name, since a card may be published."""
    if isinstance(value, dict):
        return {key: _without_folders(item) for key, item in value.items()}
    if isinstance(value, str) and Path(value).is_absolute():
        return Path(value).name
    return value


def _code(text: str) -> str:
    """Format a Markdown code block by indenting, since a user's text could close a fence."""
    return textwrap.indent(text.strip(), "    ")
