"""Describe an exported model: how to use it, and where it came from."""

import textwrap
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

from huggingface_hub import ModelCardData
from pydantic import BaseModel

from analysis.tables.plain import escape_markdown
from harness.spec.document import to_yaml
from harness.trainers.bert.prediction import TrainedArm


class Exported(BaseModel, frozen=True):
    """The folder's `head.json`: how to read its model's outputs."""

    library: Literal["transformers", "sentence-transformers"]
    labels: tuple[str, ...]
    """The classes in the order of the outputs. For regression, the task's name."""
    regression: bool
    pairs: bool
    cosine: tuple[float, float] | None = None
    """The slope and offset of a cosine head."""

    @property
    def requirements(self) -> list[str]:
        names = dict.fromkeys(("torch", "transformers", self.library, "pandas"))
        return [f"{name}=={version(name).partition('+')[0]}" for name in names]

    @property
    def example(self) -> list[object]:
        return [{"text": "One text.", "text_pair": "Another."} if self.pairs else "A text."]

    def usage(self, folder: str) -> str:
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
            shown = (
                "outputs"
                if self.regression
                else f"dict(zip({list(self.labels)!r}, outputs.softmax(0).tolist()))"
            )
            lines.append(f"print({shown})")
        return "\n".join(lines)


def model_card(exported: Exported, arm: TrainedArm, task: str, gap: float) -> str:
    manifest, (member,) = arm.study.manifest, arm.members
    trial, setup, result = member.trial, member.trial.tasks[task], member.result
    encoder, _, _ = trial.encoder.name.partition("@")
    about = ModelCardData(
        library_name=exported.library,
        pipeline_tag="sentence-similarity" if exported.cosine else "text-classification",
        base_model=encoder if trial.encoder.revision else None,
    )
    rows = ", ".join(f"{setup.info.rows[s]:,} {s}" for s in ("train", "dev", "test") if s in setup.info.rows)
    facts = {
        "Encoder": encoder if trial.encoder.revision else Path(encoder).name,
        "Data": f"{setup.info.source}: {rows}",
        "Output": "a number" if exported.regression else ", ".join(exported.labels),
        "Trial": f"seed {arm.seed}, epoch {result.selected_epoch} (select: {trial.select}), profile {arm.profile}",
    }
    scores = [
        f"| {split} | {metric} | {value:.4f} |"
        for split in ("dev", "test")
        for metric in setup.info.computed_metrics
        if (value := result.metrics.get(f"{split}/{task}/{metric}")) is not None
    ]
    limits = [
        f"Texts were cut at {setup.max_length} tokens."
        + " Pass `truncation=True` to do the same." * (exported.library == "transformers"),
        f"In fp32, its outputs were within {gap:.0e} of the harness's on a sample of examples.",
        *["Its head is arranged to give those outputs in fp32. To fine-tune it, start a new head."]
        * (exported.library == "transformers" and not trial.encoder.pooler),
        *["The epoch was picked on dev, which flatters the dev scores."] * (trial.selection[1] > 1),
        *["It was trained and scored in bf16, where outputs differ by rounding."] * trial.bf16,
        *["Class weights shift its probabilities toward the heavier classes."] * bool(setup.class_weights),
    ]
    recipe = to_yaml(_without_folders(arm.info.recipe))
    parts = [
        f"---\n{about.to_yaml()}\n---",
        f"# {escape_markdown(f'{manifest.name}: {arm.info.name}, {task}')}",
        "\n".join(f"- **{name}**: {escape_markdown(text)}" for name, text in facts.items()),
        f"## Use\n\n{_code(exported.usage('PATH_OF_THIS_FOLDER'))}",
        *["\n".join(["## Scores\n", "| Split | Metric | Value |", "|---|---|--:|", *scores])] * bool(scores),
        "## Limits\n\n" + "\n".join(f"- {limit}" for limit in limits),
        f"## Recipe\n\nAs written, before the profile scaled it.\n\n{_code(recipe)}",
    ]
    return "\n\n".join(parts) + "\n"


def _without_folders(value: Any) -> Any:
    """A card may be published, and the paths of this machine are nobody's business."""
    if isinstance(value, dict):
        return {key: _without_folders(item) for key, item in value.items()}
    return Path(value).name if isinstance(value, str) and Path(value).is_absolute() else value


def _code(text: str) -> str:
    """Indented, since a user's text could close a fence."""
    return textwrap.indent(text.strip(), "    ")
