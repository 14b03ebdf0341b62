"""Estimate a BERT trial's work, memory and disk space from the encoder's shape and the size of the data."""

from typing import NamedTuple

from harness.files import digest
from harness.trainers.bert.keys import KeyedTrial
from harness.trainers.bert.schedules import Epoch, Feed, Method, count_examples, count_steps, has_teacher
from harness.trainers.trial import Cost, Part

# These only weigh one epoch against another, for progress bars. Times that are printed are measured.
FLOPS = {"cpu": 60e9, "cuda": 150e12}
PASS_SECONDS_PER_LAYER = {"cpu": 5e-3, "cuda": 0.4e-3}
OPTIMIZER_SECONDS_PER_WEIGHT = {"cpu": 1.5e-9, "cuda": 0.015e-9}
SMART_PASSES = 2.7
"""The cost of a SMART step, in plain steps: one clean pass, one with no weight gradients, and one perturbed."""

BYTES_PER_VALUE = 4
WEIGHTS_PER_THREAD = 1_000_000
"""With fewer weights each than this, threads spend longer waiting for each other than multiplying."""
LIBRARY_BYTES = 2**30
"""The memory that a worker takes once torch and the other libraries are loaded."""
VALUES_PER_WIDTH = 22
"""How many values a layer keeps of each token for the backward pass, in multiples of the encoder's width."""
HEADROOM = 1.3
"""A factor on a mean step's activations, which allows for the longest step and for the gaps between buffers."""


class Units(NamedTuple):
    """The names of an epoch's units of work. Units with the same name take the same time, in any trial."""

    step: str
    trained_token: str
    measured_token: str
    loading: str


def units_of(trial: KeyedTrial, epoch: Epoch) -> Units:
    """Name an epoch's units of work after the settings that decide how long each unit takes."""
    longest = max(task.max_length for task in trial.tasks.values())
    model = digest(trial.encoder.digest, trial.pooling, trial.bf16, longest)
    method = epoch.method
    optimizer = method.optimizer
    training = digest(
        model,
        (optimizer.name, optimizer.accumulate, bool(optimizer.clip), bool(optimizer.weight_decay)),
        (method.smart and (method.smart.variant, method.smart.perturb), method.pcgrad and len(epoch.feeds)),
        (method.frozen, method.freeze_layers, method.lora and method.lora.targets),
    )
    return Units(f"{training} step", f"{training} token", f"{model} measured token", f"{model} loading")


def trial_cost(trial: KeyedTrial) -> Cost:
    """Estimate what a trial takes, with one part for each epoch."""
    width, layers, _ = trial.encoder.shape
    weight_bytes = _weight_bytes(trial)
    peak_bytes = max((_memory_bytes(trial, epoch) for epoch in trial.epochs), default=2 * weight_bytes)
    return Cost(
        tuple(_epoch_part(trial, number) for number in range(1, len(trial.epochs) + 1)),
        memory_bytes=LIBRARY_BYTES + int(peak_bytes),
        # The last checkpoint, the one being written, a mid-epoch one, and the best weights.
        disk_bytes=10 * weight_bytes,
        threads=max(12 * layers * width**2 // WEIGHTS_PER_THREAD, 1),
        gpus=int(trial.device == "cuda"),
    )


def _weight_bytes(trial: KeyedTrial) -> int:
    return BYTES_PER_VALUE * trial.encoder.parameters


def _perturbs_tokens(method: Method) -> bool:
    """Whether SMART adds noise to the token embeddings, which takes more passes through the encoder."""
    return method.smart is not None and method.smart.perturb == "tokens"


def _epoch_part(trial: KeyedTrial, number: int) -> Part:
    """The cost of one epoch, counted from 1."""
    epoch = trial.epochs[number - 1]
    units = units_of(trial, epoch)
    steps = count_steps(epoch)
    trained_tokens = _trained_tokens(trial, epoch)
    measured_tokens = _measured_tokens(trial, number)
    return Part(
        key=trial.weight_keys[number],
        seconds=_training_seconds(trial, epoch) + _forward_seconds_per_token(trial) * measured_tokens,
        steps=steps,
        stage=epoch.stage,
        kept_bytes=_kept_bytes(trial, number),
        work={
            units.step: steps,
            units.trained_token: trained_tokens,
            units.measured_token: measured_tokens,
            # A trial loads its model once, and the last epoch is charged with that.
            units.loading: number == len(trial.epochs),
        },
    )


def _trained_tokens(trial: KeyedTrial, epoch: Epoch) -> float:
    return sum(trial.tasks[task].tokens_per_example * count for task, count in count_examples(epoch).items())


def _measured_tokens(trial: KeyedTrial, number: int) -> float:
    """How many tokens are evaluated after an epoch. After the last epoch, that includes the test splits."""
    measured = set(trial.evaluations(number))
    if number == len(trial.epochs):
        measured |= {(split, name) for name, task in trial.tasks.items() for split in task.splits}
    tokens = []
    for split, name in measured:
        task = trial.tasks[name]
        rows = task.sample_rows if split == "train" else task.info.rows[split]
        tokens.append(task.tokens_per_example * rows)
    return sum(tokens)


def _forward_seconds_per_token(trial: KeyedTrial) -> float:
    width, layers, _ = trial.encoder.shape
    if trial.encoder.is_bert and trial.pooling == "cls":
        # The last layer is computed for the first token alone.
        layers -= 1
    return 2 * (12 * width + 100) * width * layers / FLOPS[trial.device]


def _training_seconds(trial: KeyedTrial, epoch: Epoch) -> float:
    """A rough time for an epoch's steps, without the evaluation that follows."""
    method = epoch.method
    _, layers, _ = trial.encoder.shape
    steps = count_steps(epoch)
    passes_per_step = method.optimizer.accumulate
    if method.pcgrad:
        passes_per_step *= len(epoch.feeds)
    # A backward pass costs two forward passes, and a frozen encoder needs none.
    forward_passes = 1 if method.frozen else 3
    seconds = forward_passes * _forward_seconds_per_token(trial) * _trained_tokens(trial, epoch)
    seconds += steps * passes_per_step * layers * PASS_SECONDS_PER_LAYER[trial.device]
    if _perturbs_tokens(method):
        seconds *= SMART_PASSES
    if not method.frozen:
        seconds += steps * trial.encoder.parameters * OPTIMIZER_SECONDS_PER_WEIGHT[trial.device]
    return seconds


def _kept_bytes(trial: KeyedTrial, number: int) -> int:
    """The size of the files that stay after an epoch: a checkpoint at a stage's end, and at last the model too."""
    checkpoint_bytes = 3 * _weight_bytes(trial)
    if number == len(trial.epochs):
        return checkpoint_bytes + _weight_bytes(trial)
    if trial.epochs[number].stage != trial.epochs[number - 1].stage:
        return checkpoint_bytes
    return 0


def _memory_bytes(trial: KeyedTrial, epoch: Epoch) -> float:
    """The host's memory that an epoch takes, beside the libraries."""
    method = epoch.method
    # Weights, gradients and two moments, and more while a checkpoint is loaded or copied from a GPU.
    copies = 5.5
    if trial.bf16:
        copies += 0.5
    if has_teacher(method):
        copies += 1
    if method.pcgrad:
        copies += len(epoch.feeds)
    state_bytes = copies * _weight_bytes(trial)
    if trial.device == "cuda":
        return state_bytes
    activation_bytes = HEADROOM * _activation_bytes(trial, epoch)
    if _perturbs_tokens(method):
        activation_bytes *= 2
    return state_bytes + activation_bytes


def _activation_bytes(trial: KeyedTrial, epoch: Epoch) -> float:
    """The memory that one forward pass of a mean step keeps for the backward pass."""
    batch_values = [_values_per_layer(trial, feed) for feed in epoch.feeds]
    holds_all_batches = epoch.schedule == "combined" and not epoch.method.pcgrad
    values = sum(batch_values) if holds_all_batches else max(batch_values)
    return BYTES_PER_VALUE * values * _layers_with_activations(trial, epoch.method)


def _values_per_layer(trial: KeyedTrial, feed: Feed) -> float:
    """How many values one layer keeps of one task's batch."""
    width, _, _ = trial.encoder.shape
    heads = trial.encoder.config.get("num_attention_heads", width // 64)
    task = trial.tasks[feed.task]
    longest = min(task.max_length, 2.5 * task.tokens_per_example)
    # The built-in BERT skips padding. Other encoders pad each example to the batch's longest.
    tokens = task.tokens_per_example if trial.encoder.is_bert else longest
    return min(feed.batch_size, feed.rows) * tokens * (VALUES_PER_WIDTH * width + 2 * heads * longest)


def _layers_with_activations(trial: KeyedTrial, method: Method) -> int:
    """How many layers hold activations at once. SMART's gradients pass through frozen layers too."""
    _, layers, _ = trial.encoder.shape
    if method.frozen:
        return 1
    if method.smart:
        return layers
    return max(layers - method.freeze_layers, 1)
