"""Scale a study's recipes down to a profile, without touching what its arms compare."""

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
    """Everything that the study varies."""
    keep_encoder: bool = False

    def scale(self, recipe: Recipe) -> Recipe:
        """The recipe as it runs: only active tasks and stages, with every setting filled in."""
        encoder = self._encoder(recipe.encoder)
        rate = 1.0 if encoder == recipe.encoder else self.profile.lr
        return recipe.model_copy(
            update={
                "encoder": encoder,
                "tasks": {name: self._task(name, task) for name, task in recipe.active_tasks().items()},
                "stages": {name: self._stage(stage, rate) for name, stage in recipe.active_stages().items()},
                "train_sample": min(recipe.train_sample, self.profile.train_sample or recipe.train_sample),
            }
        )

    def _encoder(self, written: str) -> str:
        compared = any(recipe.encoder != written for recipe in self.recipes)
        if self.profile.encoder == "micro":
            return MICRO + (Path(written).name if compared else "")
        return written if compared or self.keep_encoder else self.profile.encoder or written

    def _stage(self, stage: Stage, rate: float) -> Stage:
        # Rounded, so that 1e-5 x 20 has the same key as 2e-4.
        lr = stage.optimizer.lr if rate == 1 else float(f"{stage.optimizer.lr * rate:.12g}")
        steps = stage.steps and math.ceil(stage.steps * self.profile.steps)
        frozen = stage.freeze_layers
        if frozen and self.profile.encoder == "micro":
            # It stands in for an encoder of any depth, and LoRA needs a layer to adapt.
            frozen = min(frozen, MICRO_LAYERS - bool(stage.lora.rank))
        optimizer = stage.optimizer.model_copy(update={"lr": lr})
        return stage.model_copy(update={"optimizer": optimizer, "steps": steps, "freeze_layers": frozen})

    def freezes_substitute(self, recipe: Recipe) -> bool:
        """Whether layers that were counted for the recipe's encoder are frozen in the profile's."""
        replaced = self.profile.encoder != "micro" and self._encoder(recipe.encoder) != recipe.encoder
        return replaced and any(stage.freeze_layers for stage in recipe.active_stages().values())

    def _task(self, name: str, task: Task) -> Task:
        """Where arms compare data sizes, shrink their limits together, so that a cap does not level them."""
        limits = task.limit.model_dump()
        for split, cap in self.profile.rows.get(task.dataset or "own", {}).items():
            written = {
                getattr(recipe.tasks[name].limit, split, None)
                for recipe in self.recipes
                if name in recipe.tasks
            }
            if len(written) > 1 and limits.get(split):
                room = cap / 2 if None in written else cap
                limits[split] = math.ceil(limits[split] * min(1, room / max(filter(None, written))))
        return task.model_copy(update={"limit": Limit(**limits)})
