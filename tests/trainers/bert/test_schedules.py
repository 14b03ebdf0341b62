from collections import Counter

import pytest

from harness.trainers.bert.recipe import Recipe
from harness.trainers.bert.schedules import count_steps, steps, unroll

ROWS = {"a": 4, "b": 8, "c": 2}


def epochs(rows=ROWS, batch_size=2, **stage):
    tasks = {name: {"dataset": "sst"} for name in rows}
    return unroll(Recipe(tasks=tasks, batch_size=batch_size, stages={"s": stage}).active_stages(), rows)


def spelled(epoch):
    """Steps apart by spaces, accumulated rounds by +, and each batch as its task."""
    plan = steps(epoch, seed=0)
    assert len(plan) == count_steps(epoch)
    return " ".join("+".join("".join(draw.task for draw in draws) for draws in step) for step in plan)


def seen(epoch, task, seed=0):
    return [
        draw.rows.tolist()
        for step in steps(epoch, seed)
        for draws in step
        for draw in draws
        if draw.task == task
    ]


@pytest.mark.parametrize(
    ("stage", "expected"),
    [
        ({"schedule": "combined"}, "abc"),
        ({"schedule": "combined", "steps": 3}, "abc abc abc"),
        ({"schedule": "alternating", "steps": 2}, "a b c a b c"),
        ({"schedule": "sequential", "tasks": ["b", "c", "a"]}, "b b b b c a a"),
        (
            {"schedule": "sequential", "tasks": ["b", "c", "a"], "passes": {"a": 2, "c": 3}},
            "b b b b c c c a a a a",
        ),
        ({"schedule": "sequential", "batch_size": {"a": 2, "b": 8}}, "a a b c"),
        ({"schedule": "round_robin"}, "b a b c b a b"),
        ({"schedule": "round_robin", "passes": {"a": 2, "c": 4}}, "a b c a b c a b c a b c"),
        ({"schedule": "combined", "steps": 3, "optimizer": {"accumulate": 2}}, "abc+abc abc"),
        ({"schedule": "annealed", "steps": 8}, "a b b a b a c a"),
        ({"tasks": ["b"]}, "b b b b"),
    ],
)
def test_each_schedule_takes_its_batches_in_its_order(stage, expected):
    assert spelled(epochs(**stage)[0]) == expected


def test_a_pass_over_sts_is_755_steps_at_the_papers_sizes():
    rows = {"sst": 8544, "qqp": 283_010, "sts": 6040}
    assert count_steps(epochs(rows, 8)[0]) == count_steps(epochs(rows, 8, tasks=["sts"])[0]) == 755


def test_round_robin_interleaves_the_very_batches_of_sequential():
    sequential, interleaved = (
        epochs(schedule=name, passes={"a": 3})[0] for name in ("sequential", "round_robin")
    )
    assert all(seen(sequential, task) == seen(interleaved, task) for task in ROWS)


def test_a_short_task_cycles_in_the_same_order_and_is_reshuffled_each_epoch():
    first, second = (seen(epoch, "b") for epoch in epochs(steps=8, epochs=2))
    assert first[:4] == first[4:]
    assert sorted(row for batch in first[:4] for row in batch) == list(range(8))
    assert first != second


def test_a_tasks_order_depends_on_the_seed_and_not_on_its_company():
    alone, joint = epochs(tasks=["b"])[0], epochs(steps=4)[0]
    assert seen(alone, "b") == seen(joint, "b") != seen(joint, "b", seed=1)


def test_annealed_sampling_starts_by_size_and_ends_nearly_even():
    first, _, last = epochs({"big": 9000, "small": 1000}, 8, schedule="annealed", steps=4000, epochs=3)
    shares = [Counter(spelled(epoch).split())["small"] / 4000 for epoch in (first, last)]
    assert shares == pytest.approx([0.1, 1 / (1 + 9**0.2)], abs=0.02)
