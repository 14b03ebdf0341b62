"""Scale a study's recipes down to a profile, without touching what the arms compare."""

import math
from dataclasses import dataclass
from pathlib import Path

from harness.data.task import Limit, Task
from harness.spec.profiles import Profile
from harness.trainers.bert.model.source import MICRO, MICRO_LAYERS
from harness.trainers.bert.recipe import Recipe, Stage


@dataclass(frozen=True)
class Scaler:
    """Applies a profile to the recipes of one study."""

    profile: Profile
    recipes: list[Recipe]
    """All the study's recipes, which show what the study varies."""
    keep_encoder: bool = False
    """Whether to keep the recipe's encoder. The micro-encoder replaces the encoder even so."""

    def scale(self, recipe: Recipe) -> Recipe:
        """Return a recipe ready to run: scaled, with only active tasks and stages, and all settings filled in."""
        encoder = self._encoder(recipe.encoder)
        lr_factor = 1.0 if encoder == recipe.encoder else self.profile.lr
        return recipe.model_copy(
            update={
                "encoder": encoder,
                "tasks": {name: self._task(name, task) for name, task in recipe.active_tasks().items()},
                "stages": {
                    name: self._stage(stage, lr_factor) for name, stage in recipe.active_stages().items()
                },
                "train_sample": min(recipe.train_sample, self.profile.train_sample or recipe.train_sample),
            }
        )

    def _encoder(self, written: str) -> str:
        """The encoder that runs in place of the one written in a recipe."""
        compared = any(recipe.encoder != written for recipe in self.recipes)
        if self.profile.encoder == "micro":
            # Each of the encoders in a comparison gets a different micro-encoder.
            return MICRO + Path(written).name if compared else MICRO
        if compared or self.keep_encoder:
            return written
        return self.profile.encoder or written

    def _stage(self, stage: Stage, lr_factor: float) -> Stage:
        lr = stage.optimizer.lr
        if lr_factor != 1:
            # Rounded, so that 1e-5 x 20 has the same key as 2e-4.
            lr = float(f"{lr * lr_factor:.12g}")
        steps = stage.steps and math.ceil(stage.steps * self.profile.steps)
        frozen = stage.freeze_layers
        if frozen and self.profile.encoder == "micro":
            # The micro-encoder stands in for an encoder of any depth, and LoRA needs a layer to adapt.
            frozen = min(frozen, MICRO_LAYERS - bool(stage.lora.rank))
        optimizer = stage.optimizer.model_copy(update={"lr": lr})
        return stage.model_copy(update={"optimizer": optimizer, "steps": steps, "freeze_layers": frozen})

    def freezes_substitute(self, recipe: Recipe) -> bool:
        """Whether a recipe sets `freeze_layers` and the profile swaps in another real encoder."""
        replaced = self.profile.encoder != "micro" and self._encoder(recipe.encoder) != recipe.encoder
        return replaced and any(stage.freeze_layers for stage in recipe.active_stages().values())

    def _task(self, name: str, task: Task) -> Task:
        """Where arms compare data sizes, shrink all the limits in proportion, so that a cap keeps the sizes apart."""
        limits = task.limit.model_dump()
        for split, cap in self.profile.rows.get(task.dataset or "own", {}).items():
            written = {
                getattr(recipe.tasks[name].limit, split, None)
                for recipe in self.recipes
                if name in recipe.tasks
            }
            if len(written) > 1 and limits.get(split):
                # An arm with no limit gets the whole cap, so the others must stay below the cap.
                room = cap / 2 if None in written else cap
                largest = max(filter(None, written))
                limits[split] = math.ceil(limits[split] * min(1, room / largest))
        return task.model_copy(update={"limit": Limit(**limits)})
