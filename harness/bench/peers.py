"""The harness's rivals in the benchmark, which send padded batches through `transformers.BertModel`."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
import transformers
from torch import Tensor, nn

from harness.bench.ours import Tick
from harness.bench.workload import MAX_LENGTH, SMART_WEIGHT, Workload
from harness.metrics import Array
from harness.streams import stream_seed
from harness.trainers.bert import schedules
from harness.trainers.bert.model.heads import Head, class_logits
from harness.trainers.bert.tokens import Tokenised
from harness.trainers.bert.trial import BertTrial

Batch = dict[str, Tensor]
SORTED_BATCH = {"cpu": 32, "cuda": 512}
"""The size of the library's evaluation batches, which are sorted by length."""


def padded_batch(split: Tokenised, rows: Array, apart: bool = False) -> Batch:
    """Some rows as the inputs of a `transformers` model, padded to the longest, and the labels."""
    sequences = split.sequences(rows, MAX_LENGTH, apart)
    mask = np.arange(sequences.lengths.max()) < sequences.lengths[:, None]
    ids, types = np.zeros((2, *mask.shape), np.int64)
    ids[mask], types[mask] = sequences.tokens, sequences.types
    arrays = {
        "input_ids": ids,
        "token_type_ids": types,
        "attention_mask": mask.astype(np.int64),
        "labels": split.labels[rows].astype(np.float32),
    }
    return {name: torch.from_numpy(value) for name, value in arrays.items()}


class PaddedModel(nn.Module):
    """BERT, then dropout and a linear layer for each task: the model of the two reproduced papers."""

    def __init__(self, trial: BertTrial, dropout: float) -> None:
        super().__init__()
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self.bert = transformers.BertModel.from_pretrained(
            trial.encoder.folder, hidden_dropout_prob=dropout, attention_probs_dropout_prob=dropout
        )
        self.dropout = nn.Dropout(dropout)
        width = self.bert.config.hidden_size
        self.heads: Any = nn.ModuleDict(
            {
                name: Head(task.head, width, stream_seed(trial.seed, "head", name))
                for name, task in trial.tasks.items()
            }
        )
        self.train().to(trial.device)

    def outputs(self, task: str, batch: Batch, embedded: Tensor | None = None) -> Tensor:
        """A task's outputs for a batch. `embedded`, if given, replaces the embedding layer's output."""
        mask, head = batch["attention_mask"], self.heads[task]
        if embedded is None:
            pooled = self.bert(batch["input_ids"], mask, batch["token_type_ids"]).pooler_output
        else:
            pooled = self.bert.pooler(self.bert.encoder(embedded, mask[:, None, None].bool())[0])
        if head.shape.apart:
            pooled = torch.cat(pooled.chunk(2), dim=1)
        return F.linear(self.dropout(pooled), head.weight, head.bias).float()

    def loss(self, task: str, batch: Batch) -> Tensor:
        return self.heads[task].loss(self.outputs(task, batch), batch["labels"])

    def smart_loss(self, task: str, batch: Batch) -> Tensor:
        """A task's loss plus smart-pytorch's penalty."""
        from smart_pytorch import SMARTLoss, kl_loss

        def kl(first: Tensor, second: Tensor) -> Tensor:
            return kl_loss(class_logits(first), class_logits(second))

        embedded = self.bert.embeddings(batch["input_ids"], batch["token_type_ids"])
        outputs = self.outputs(task, batch, embedded)
        divergence = kl if self.heads[task].shape.classes else F.mse_loss
        smart = SMARTLoss(partial(self.outputs, task, batch), divergence)
        return self.heads[task].loss(outputs, batch["labels"]) + SMART_WEIGHT * smart(embedded, outputs)

    def forward(self, batches: dict[str, Batch]) -> dict[str, Tensor]:
        """What Hugging Face's Trainer calls: the summed loss in training, and the logits in evaluation."""
        if not self.training:
            return {"logits": self.outputs("qqp", batches["qqp"])}
        self.last_loss = torch.stack([self.loss(task, batch) for task, batch in batches.items()]).sum()
        return {"loss": self.last_loss}


def _steps(workload: Workload) -> Iterator[dict[str, Batch]]:
    """For each step, the batch of each task. These are the batches that the harness draws."""
    trial, data = workload.trial(), workload.data()
    for (draws,) in schedules.steps(trial.epochs[0], trial.seed):
        yield {task: _on_device(padded_batch(data[task], rows), workload) for task, rows in draws}


def _on_device(batch: Batch, workload: Workload) -> Batch:
    return {name: tensor.to(workload.device) for name, tensor in batch.items()}


def _train_in_loop(
    workload: Workload, tick: Tick, tuned: bool, backward: Callable[[PaddedModel, dict[str, Batch]], Tensor]
) -> None:
    """Train in a plain PyTorch loop.

    Args:
        workload: What to train.
        tick: Called after each step.
        tuned: Whether to add the one-line speed-ups: the fused optimizer, and bf16 where the harness uses it.
        backward: Computes the gradients of a step's batches, and returns the loss.
    """
    model = PaddedModel(workload.trial(), workload.dropout)
    optimizer = torch.optim.AdamW(
        model.parameters(), workload.lr, eps=1e-6, weight_decay=0, fused=tuned or None
    )
    for batches in _steps(workload):
        with torch.autocast(workload.device, torch.bfloat16, tuned and workload.bf16):
            loss = backward(model, batches)
        optimizer.step()
        optimizer.zero_grad()
        tick(loss.item)


def _summed_backward(model: PaddedModel, batches: dict[str, Batch], smart: bool = False) -> Tensor:
    task_loss = model.smart_loss if smart else model.loss
    loss = torch.stack([task_loss(task, batch) for task, batch in batches.items()]).sum()
    loss.backward()
    return loss.detach()


def _pcgrad_backward(model: PaddedModel, batches: dict[str, Batch]) -> Tensor:
    """PCGrad by one pass for each task and TorchJD's aggregator, which is quicker than TorchJD's Jacobian."""
    from torchjd.aggregation import PCGrad

    shared = list(model.bert.parameters())
    losses, rows = [], []
    for task, batch in batches.items():
        losses.append(model.loss(task, batch))
        losses[-1].backward()
        rows.append(torch.cat([parameter.grad.flatten() for parameter in shared]))
        model.bert.zero_grad()
    with torch.autocast(rows[0].device.type, enabled=False):
        update = PCGrad()(torch.stack(rows))
    sizes = [parameter.numel() for parameter in shared]
    for parameter, values in zip(shared, update.split(sizes), strict=True):
        parameter.grad = values.view_as(parameter)
    return torch.stack(losses).sum().detach()


def plain(workload: Workload, tick: Tick) -> None:
    """Run a workload as the reproduced papers wrote the loop: in fp32, with every default."""
    if workload.case != "evaluation":
        _train_in_loop(workload, tick, tuned=False, backward=_summed_backward)
        return
    model = PaddedModel(workload.trial(), workload.dropout).eval()
    split = workload.data()["qqp"]
    for _ in range(workload.steps):
        with torch.no_grad():
            batches = np.array_split(np.arange(len(split)), len(split) // workload.batch_size)
            logits = [
                model.outputs("qqp", _on_device(padded_batch(split, rows), workload)).cpu()
                for rows in batches
            ]
        tick(torch.cat(logits).sigmoid().numpy().std)


def library(workload: Workload, tick: Tick) -> None:
    """Run a workload with the best library: TorchJD for PCGrad, smart-pytorch for SMART, or else Trainer."""
    if workload.case == "pcgrad":
        _train_in_loop(workload, tick, tuned=True, backward=_pcgrad_backward)
    elif workload.case == "smart":
        _train_in_loop(workload, tick, tuned=True, backward=partial(_summed_backward, smart=True))
    else:
        with tempfile.TemporaryDirectory() as folder:
            _run_trainer(workload, tick, folder)


def _run_trainer(workload: Workload, tick: Tick, folder: str) -> None:
    """Train or evaluate with Hugging Face's Trainer, which needs an output `folder`."""
    model = PaddedModel(workload.trial(), workload.dropout)
    arguments = transformers.TrainingArguments(
        folder,
        # Each item is a whole step, already padded, so that the Trainer sees the harness's batches.
        per_device_train_batch_size=1,
        per_device_eval_batch_size=1,
        train_sampling_strategy="sequential",
        max_steps=workload.steps,
        optim="adamw_torch_fused",
        learning_rate=workload.lr,
        adam_epsilon=1e-6,
        lr_scheduler_type="constant",
        max_grad_norm=0,
        bf16=workload.bf16,
        use_cpu=workload.device == "cpu",
        dataloader_pin_memory=False,
        remove_unused_columns=False,
        logging_strategy="no",
        logging_nan_inf_filter=False,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    callback = transformers.TrainerCallback()
    callback.on_step_end = lambda *_, **__: tick(model.last_loss.item)
    training = workload.case != "evaluation"
    trainer = transformers.Trainer(
        model,
        arguments,
        data_collator=lambda items: {"batches": items[0]},
        train_dataset=list(_steps(workload)) if training else None,
        callbacks=[callback],
    )
    trainer.remove_callback(transformers.PrinterCallback)
    if training:
        trainer.train()
        return
    split = workload.data()["qqp"]
    for _ in range(workload.steps):
        order = np.argsort(np.sum(split.lengths, axis=0))
        parts = np.array_split(order, max(1, len(order) // SORTED_BATCH[workload.device]))
        logits = trainer.predict([{"qqp": padded_batch(split, rows)} for rows in parts]).predictions
        tick(torch.from_numpy(logits).sigmoid().numpy().std)
