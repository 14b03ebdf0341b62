"""Seeded, synthetic studies, built without training or a store."""

from functools import partial

import numpy as np
import pandas as pd

from harness.formats.example_scores import ExampleScores
from harness.metrics import measure
from harness.records import (
    ArmInfo,
    CurvePoint,
    EpochResult,
    Manifest,
    Result,
    SearchInfo,
    StudyRecord,
    TaskInfo,
    TrialRecord,
    overall,
)
from harness.store.predictions import scores_table
from harness.streams import stream

SENTIMENTS = ("very negative", "negative", "neutral", "positive", "very positive")
TASKS = {
    "sst": TaskInfo(kind="classification", metric="accuracy", classes=SENTIMENTS, dataset="sst"),
    "qqp": TaskInfo(
        kind="classification", metric="accuracy", classes=("different", "duplicate"), dataset="qqp"
    ),
    "sts": TaskInfo(kind="regression", metric="pearson", dataset="sts"),
}
AWKWARD = "=1+1 & 50% a_b <i>x</i> | \"q\" 'r' $x^{2$ #1 \\ ~ [/b] é λ 中"
STAGES = ("pretrain", "pretrain", "joint", "joint", "joint")


def task_frame(name, task, arm, seed, skill, size, split="dev", text="Synthetic sentence"):
    """Higher skill is better. At None the model has collapsed."""
    shared, own = stream(name, split), stream(name, split, arm, seed)
    difficulty = 0.8 * shared.normal(size=size) + 0.6 * own.normal(size=size)
    probabilities = [None] * size
    if task.kind == "classification":
        classes = len(task.classes)
        labels = shared.integers(classes, size=size)
        neighbour = np.where(labels == 0, 1, np.where(labels == classes - 1, -1, own.choice([-1, 1], size)))
        guess = labels * 0 if skill is None else np.where(difficulty < skill, labels, labels + neighbour)
        scores = np.eye(classes)[guess] + own.uniform(0, 0.9, (size, classes))
        probabilities = list((scores / scores.sum(1, keepdims=True)).astype(np.float32))
    else:
        labels = shared.uniform(0, 5, size).round(1)
        guess = np.full(size, 2.5) if skill is None else 0.5 + 0.8 * labels + difficulty * np.exp(-skill)
    return pd.DataFrame(
        {
            "split": split,
            "task": name,
            "id": [f"{split}-{i}" for i in range(size)],
            "text_a": [f"{text} {i} of {name}" for i in range(size)],
            "text_b": None if name == "sst" else "Its synthetic partner",
            "label": labels.astype(float),
            "prediction": guess.astype(float),
            "probabilities": probabilities,
        }
    )


def metrics_of(frame, tasks):
    metrics = {}
    for (split, name), rows in frame.dropna(subset="label").groupby(["split", "task"]):
        found = measure(tasks[name].kind, rows.label.to_numpy(), rows.prediction.to_numpy())
        metrics |= {f"{split}/{name}/{metric}": value for metric, value in found.items()}
    return with_totals(metrics, tasks)


def with_totals(metrics, tasks):
    totals = {f"{split}/overall/score": overall(tasks, metrics, split) for split in ("train", "dev", "test")}
    return metrics | {key: value for key, value in totals.items() if value is not None}


def epochs_of(metrics, tasks, stages, noise):
    for number, stage in enumerate(stages, 1):
        lag = 0.15 * (1 - number / len(stages)) ** 2
        dev = {
            k: v - lag * noise.uniform(0.8, 1.2)
            for k, v in metrics.items()
            if k[:3] == "dev" and v is not None
        }
        train = {
            f"train{key[3:]}": value + 0.02 * number * noise.uniform(0.8, 1.2) for key, value in dev.items()
        }
        steps = range(20, 101, 20)
        curve = [
            CurvePoint(
                step=s,
                values={f"loss/{t}": 0.4 + np.exp(-number - s / 100) + noise.normal(0, 0.03) for t in tasks},
            )
            for s in steps
        ]
        yield EpochResult(
            number=number,
            stage=stage,
            steps=100,
            seconds=90.0 if stage == "joint" else 30.0,
            finished_at=0.0,
            trained_by="",
            metrics=with_totals(dev | train, tasks),
            curve=tuple(curve),
        )


def read_columns(frame, columns):
    return frame.copy() if columns is None else frame[columns]


def no_predictions(columns):
    raise AssertionError("these predictions must not be read")


def trial(
    arm, seed, skill=0.3, *, tasks=TASKS, size=200, splits=("dev",), stages=STAGES, like=None, **options
):
    """`like` names another arm whose random draws this one repeats."""
    frames = [
        task_frame(name, task, like or arm, seed, skill, size, split, **options)
        for split in splits
        for name, task in tasks.items()
    ]
    return trial_from(arm, seed, pd.concat(frames, ignore_index=True), tasks, stages)


def trial_from(arm, seed, frame, tasks=TASKS, stages=STAGES):
    metrics = metrics_of(frame, tasks)
    epochs = tuple(epochs_of(metrics, tasks, stages, stream(arm, seed)))
    train = {k: v for k, v in epochs[-1].metrics.items() if k.startswith("train")} if epochs else {}
    result = Result(tasks=tasks, epochs=epochs, selected_epoch=len(epochs), metrics=metrics | train)
    return TrialRecord(arm, seed, "complete", "", result, partial(read_columns, frame))


def stopped(arm, seed, state, reason=""):
    return TrialRecord(arm, seed, state, reason, None, no_predictions)


def loss_trial(arm, seed, loss):
    """What a user's trainer gives if it returns only a loss."""
    tasks = {"main": TaskInfo(kind=None, metric="loss", scale=(-1, 0))}
    metrics = with_totals({"dev/main/loss": loss, "dev/main/size": 3.0}, tasks)
    result = Result(tasks=tasks, epochs=(), selected_epoch=0, metrics=metrics, has_predictions=False)
    return TrialRecord(arm, seed, "complete", "", result, no_predictions)


def scored(arm, seed, scores, clusters=None, first_id=0):
    """What an evaluation gives: a score for each example, and their mean as `acc`."""
    ids = [f"q{number}" for number in range(first_id, first_id + len(scores))]
    examples = ExampleScores.checked(ids, scores, clusters, [f"Question {name}" for name in ids])
    tasks = {"main": TaskInfo(kind=None, metric="acc", scale=(1, 0)).by_example()}
    result = Result(tasks=tasks, epochs=(), selected_epoch=0, metrics={"dev/main/acc": examples.mean})
    frame = scores_table("dev", "main", examples).to_pandas()
    return TrialRecord(arm, seed, "complete", "", result, partial(read_columns, frame))


def study_of(trials, arms=None, **fields):
    """`arms` adds fields to arms by name, or adds ensembles. The first arm is the baseline."""
    arms = arms or {}
    names = list(dict.fromkeys([*(t.arm for t in trials), *arms]))
    infos = []
    for name in names:
        extra = arms.get(name, {})
        alone = name == names[0] or "members" in extra or "role" in extra
        infos.append(ArmInfo(**{"name": name, "versus": None if alone else names[0], **extra}))
    defaults = {
        "name": "example",
        "source": "ablations/example.yaml",
        "title": "An example",
        "profile": "demo",
        "data_source": "synthetic sentences",
        "command": "python -m harness.study ablations/example.yaml --profile demo --data 'my data'",
        "baseline": names[0] if names else None,
    }
    return StudyRecord(Manifest(arms=tuple(infos), **defaults | fields), tuple(trials))


def study(skills=None, seeds=3, arms=None, fields=None, **options):
    skills = skills or {"base": 0.3, "good": 0.9, "same": 0.3}
    trials = [trial(arm, seed, skill, **options) for arm, skill in skills.items() for seed in range(seeds)]
    return study_of(trials, arms, **fields or {})


def search_study(points=30, confirmed=3):
    """A loss that depends much on `lr` and little on the rest. Fresh seeds favour the runner-up."""
    space = {"lr": {"low": 1e-5, "high": 1e-2, "log": True}, "batch": [8, 16, 32], "flag": [False, True]}
    draws, trials, arms, losses = stream("search"), [], {}, {}
    for number in range(points):
        name = f"point {number}"
        params = {"lr": 10 ** draws.uniform(-5, -2), "batch": [8, 16, 32][draws.integers(3)]}
        params["flag"] = bool(draws.integers(2))
        arms[name] = {"role": "point", "number": number, "params": params, "recipe": params}
        if number % 7 == 3:
            trials.append(stopped(name, 0, "pruned"))
        else:
            losses[name] = 0.5 + 0.2 * (np.log10(params["lr"]) + 3) ** 2 + draws.normal(0, 0.02)
            trials.append(loss_trial(name, 0, losses[name]))
    for rank, name in enumerate(sorted(losses, key=losses.get)[:confirmed]):
        arms[f"{name} again"] = arms[name] | {"role": "confirmation"}
        mean = 0.51 if rank == 1 else 0.55
        trials += [loss_trial(f"{name} again", seed, mean + draws.normal(0, 0.005)) for seed in (1, 2, 3)]
    search = SearchInfo(
        trials=points, space=space, objective="dev/overall/score", direction="maximize", template={"seeds": 3}
    )
    return study_of(trials, arms, search=search, baseline=None)
