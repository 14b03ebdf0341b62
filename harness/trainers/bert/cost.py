"""Count a BERT trial's work, and estimate its memory and disk space, from its encoder's shape and its data."""

from typing import NamedTuple

from harness.files import digest
from harness.trainers.bert.keys import KeyedTrial
from harness.trainers.bert.schedules import Epoch, Method, count_examples, count_steps, has_teacher
from harness.trainers.trial import Cost, Part

# These only weigh one epoch against another, for progress bars. Times that are printed are measured.
FLOPS = {"cpu": 60e9, "cuda": 150e12}
PASS_SECONDS_PER_LAYER = {"cpu": 5e-3, "cuda": 0.4e-3}
OPTIMIZER_SECONDS_PER_WEIGHT = {"cpu": 1.5e-9, "cuda": 0.015e-9}
SMART_PASSES = 2.7
"""One clean pass, one with no weight gradients, and one perturbed."""

WEIGHTS_PER_THREAD = 1_000_000
"""Below this, threads spend longer meeting than multiplying."""
LIBRARY_BYTES = 2**30
VALUES_PER_WIDTH = 22
"""What a layer keeps of each token for the backward pass, in multiples of the width."""
HEADROOM = 1.3
"""On a mean step's activations, for the longest step and for the gaps between buffers."""


class Units(NamedTuple):
    """The names of an epoch's units of work. Whatever has the same name takes the same time."""

    step: str
    trained_token: str
    measured_token: str
    loading: str


def units_of(trial: KeyedTrial, epoch: Epoch) -> Units:
    longest = max(task.max_length for task in trial.tasks.values())
    model = digest(trial.encoder.digest, trial.pooling, trial.bf16, longest)
    method, optimizer = epoch.method, epoch.method.optimizer
    kind = digest(
        model,
        (optimizer.name, optimizer.accumulate, bool(optimizer.clip), bool(optimizer.weight_decay)),
        (method.smart and (method.smart.variant, method.smart.perturb), method.pcgrad and len(epoch.feeds)),
        (method.frozen, method.freeze_layers, method.lora and method.lora.targets),
    )
    return Units(f"{kind} step", f"{kind} token", f"{model} measured token", f"{model} loading")


def _trained_tokens(trial: KeyedTrial, epoch: Epoch) -> float:
    return sum(trial.tasks[task].tokens_per_example * count for task, count in count_examples(epoch).items())


def _measured_tokens(trial: KeyedTrial, number: int) -> float:
    """After an epoch, and after the last also the test splits."""
    wanted = set(trial.evaluations(number))
    if number == len(trial.epochs):
        wanted |= {(split, name) for name, task in trial.tasks.items() for split in task.splits}
    setups = ((split, trial.tasks[name]) for split, name in wanted)
    return sum(
        task.tokens_per_example * (task.sample_rows if split == "train" else task.info.rows[split])
        for split, task in setups
    )


def _perturbs_tokens(method: Method) -> bool:
    return method.smart is not None and method.smart.perturb == "tokens"


def _part(trial: KeyedTrial, number: int) -> Part:
    epoch, (width, layers, _) = trial.epochs[number - 1], trial.encoder.shape
    method, units, last = epoch.method, units_of(trial, epoch), number == len(trial.epochs)
    steps, trained, measured = (
        count_steps(epoch),
        _trained_tokens(trial, epoch),
        _measured_tokens(trial, number),
    )
    whole_layers = layers - (trial.encoder.is_bert and trial.pooling == "cls")
    forward = 2 * (12 * width + 100) * width * whole_layers / FLOPS[trial.device]
    passes = method.optimizer.accumulate * (len(epoch.feeds) if method.pcgrad else 1)
    training = (1 if method.frozen else 3) * forward * trained
    training += steps * passes * layers * PASS_SECONDS_PER_LAYER[trial.device]
    updates = (
        0 if method.frozen else steps * trial.encoder.parameters * OPTIMIZER_SECONDS_PER_WEIGHT[trial.device]
    )
    # A checkpoint is three times the weights. One stays at each stage's end, and at the last the model too.
    kept = 4 if last else 3 if trial.epochs[number].stage != epoch.stage else 0
    return Part(
        trial.weight_keys[number],
        training * (SMART_PASSES if _perturbs_tokens(method) else 1) + updates + forward * measured,
        steps,
        epoch.stage,
        kept * 4 * trial.encoder.parameters,
        dict(zip(units, (steps, trained, measured, last), strict=True)),
    )


def _memory_bytes(trial: KeyedTrial, epoch: Epoch) -> float:
    """The host's memory that an epoch takes, beside the libraries."""
    method, (width, layers, _) = epoch.method, trial.encoder.shape
    weights = 4 * trial.encoder.parameters
    # Weights, gradients and two moments, and more while a checkpoint is loaded or copied from a GPU.
    copies = 5.5 + trial.bf16 / 2 + has_teacher(method) + method.pcgrad * len(epoch.feeds)
    if trial.device == "cuda":
        return copies * weights
    heads = trial.encoder.config.get("num_attention_heads", width // 64)
    batches = []
    for feed in epoch.feeds:
        task = trial.tasks[feed.task]
        longest = min(task.max_length, 2.5 * task.tokens_per_example)
        tokens = task.tokens_per_example if trial.encoder.is_bert else longest
        batches.append(
            min(feed.batch_size, feed.rows) * tokens * (VALUES_PER_WIDTH * width + 2 * heads * longest)
        )
    together = epoch.schedule == "combined" and not method.pcgrad
    kept_layers = 1 if method.frozen else layers if method.smart else max(layers - method.freeze_layers, 1)
    activations = 4 * (sum(batches) if together else max(batches)) * kept_layers
    return copies * weights + HEADROOM * activations * (2 if _perturbs_tokens(method) else 1)


def trial_cost(trial: KeyedTrial) -> Cost:
    weights, (width, layers, _) = 4 * trial.encoder.parameters, trial.encoder.shape
    return Cost(
        tuple(_part(trial, number) for number in range(1, len(trial.epochs) + 1)),
        memory_bytes=LIBRARY_BYTES
        + int(max((_memory_bytes(trial, epoch) for epoch in trial.epochs), default=2 * weights)),
        # The last checkpoint, the one being written, a mid-epoch one, and the best weights.
        disk_bytes=10 * weights,
        threads=max(12 * layers * width**2 // WEIGHTS_PER_THREAD, 1),
        gpus=int(trial.device == "cuda"),
    )
