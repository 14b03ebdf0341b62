"""A small BERT on synthetic token sequences, with Hugging Face's Trainer and its own arguments."""

import torch
from transformers import (
    BertConfig,
    BertForSequenceClassification,
    HfArgumentParser,
    Trainer,
    TrainingArguments,
    set_seed,
)

(args,) = HfArgumentParser(TrainingArguments).parse_args_into_dataclasses()
set_seed(args.seed)
tokens = torch.randint(1, 20, (160, 6), generator=torch.Generator().manual_seed(0))
rows = [{"input_ids": row, "labels": int(row[0] > 9)} for row in tokens]
config = BertConfig(
    vocab_size=20, hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=32
)


def compute_metrics(eval_pred):
    logits, labels = eval_pred
    return {"accuracy": (logits.argmax(-1) == labels).mean()}


trainer = Trainer(
    BertForSequenceClassification(config),
    args,
    train_dataset=rows[:120],
    eval_dataset=rows[120:],
    compute_metrics=compute_metrics,
)
trainer.train()
