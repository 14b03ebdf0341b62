"""Unroll stages into epochs, in a normal form: settings that can have no effect are dropped.

Two ways of writing the same training then get the same keys, and share their work.
"""

from collections import Counter
from collections.abc import Mapping

from harness.spec.recipe import FULL_PASS_SCHEDULES, Optimizer, Smart, Stage
from harness.training.schedules import batch_count, count_steps
from harness.training.trial import Epoch, Feed, Horizon, Method

LAST_ALPHA = 0.2
"""Annealed sampling starts in proportion to the tasks' sizes, and ends at this power of them."""


def unroll(stages: Mapping[str, Stage], rows: Mapping[str, int]) -> tuple[Epoch, ...]:
    """`stages` come from `Recipe.active_stages`, and `rows` counts each task's training examples."""
    epochs: list[Epoch] = []
    passes = Counter[str]()
    for name, stage in stages.items():
        assert stage.tasks and isinstance(stage.batch_size, dict)
        for index in range(stage.epochs):
            feeds = tuple(
                Feed(
                    task=task,
                    rows=rows[task],
                    batch_size=stage.batch_size[task],
                    first_pass=passes[task],
                    passes=stage.passes.get(task, 1),
                )
                for task in stage.tasks
            )
            passes.update({feed.task: feed.passes for feed in feeds})
            from_best = stage.start_from == "best" and index == 0 and bool(epochs)
            epochs.append(_epoch(name, stage, index, feeds, from_best))
    return tuple(epochs)


def _epoch(name: str, stage: Stage, index: int, feeds: tuple[Feed, ...], from_best: bool) -> Epoch:
    schedule, rounds, alpha = stage.schedule, stage.steps, None
    if len(feeds) == 1:
        schedule = "combined" if rounds else "sequential"
    if schedule == "annealed":
        alpha = 1 - (1 - LAST_ALPHA) * index / max(stage.epochs - 1, 1)
    if schedule not in FULL_PASS_SCHEDULES and rounds is None:
        rounds = sum(map(batch_count, feeds)) if schedule == "annealed" else min(map(batch_count, feeds))
    method = Method(
        optimizer=_optimizer(stage.optimizer),
        dropout=stage.dropout,
        smart=_smart(stage.smart),
        pcgrad=bool(stage.pcgrad) and len(feeds) > 1 and not stage.freeze_encoder,
        frozen=stage.freeze_encoder,
    )
    epoch = Epoch(
        stage=name,
        feeds=feeds,
        schedule=schedule,
        rounds=rounds,
        alpha=alpha,
        method=method,
        from_best=from_best,
    )
    if method.optimizer.warmup or method.optimizer.decay != "none" or has_teacher(method):
        size = count_steps(epoch)
        return epoch.model_copy(update={"horizon": Horizon(before=index * size, total=stage.epochs * size)})
    return epoch


def has_teacher(method: Method) -> bool:
    return method.smart is not None and method.smart.variant == "paper" and method.smart.bregman > 0


def _optimizer(settings: Optimizer) -> Optimizer:
    unused = {"eps", "betas"} if settings.name == "sgd" else {"momentum"}
    return Optimizer(**settings.model_dump(exclude=unused))


def _smart(settings: Smart) -> Smart | None:
    unused = {"epsilon", "bregman"} if settings.variant == "library" else set()
    return Smart(**settings.model_dump(exclude=unused)) if settings.weight else None
