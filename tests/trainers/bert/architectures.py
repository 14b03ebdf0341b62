"""Small random models of many architectures, saved as a user's would be, with a tokenizer that reads letters."""

import string

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

WORDS = ["<s>", "<pad>", "</s>", "<unk>", *string.printable]
SIZE = {
    **{"vocab_size": len(WORDS), "pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2},
    **{"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 48},
    "initializer_range": 0.2,
}
DECODER = {"num_key_value_heads": 2, "head_dim": 16}
SUPPORTED = {
    "bert": {},
    "roberta": {"type_vocab_size": 1, "max_position_embeddings": 512},
    "distilbert": {"hidden_dim": 48},
    "deberta-v2": {"relative_attention": True, "pos_att_type": ["p2c", "c2p"], "pooler_hidden_size": 32},
    "modernbert": {"cls_token_id": 0, "sep_token_id": 2},
    "electra": {"embedding_size": 16},
    "albert": {"embedding_size": 16},
    "mpnet": {},
    "mobilebert": {"embedding_size": 8, "intra_bottleneck_size": 16, "num_feedforward_networks": 2},
    "gpt2": {},
    "qwen3": DECODER,
    "gemma": DECODER,
}
CAUSAL = ("gpt2", "qwen3", "gemma")


def save_tokenizer(folder, special=True):
    tokenizer = Tokenizer(models.WordLevel({word: index for index, word in enumerate(WORDS)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Split("", "isolated")
    if special:
        tokenizer.post_processor = processors.TemplateProcessing(
            "<s> $A </s>", "<s> $A </s> $B:1 </s>:1", [("<s>", 0), ("</s>", 2)]
        )
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<pad>").save_pretrained(
        folder
    )


def build(kind, folder, task="", shard="1GB", **changes):
    """`task` is the end of a class's name, such as `ForMaskedLM`."""
    config = transformers.AutoConfig.for_model(kind, **SIZE | SUPPORTED.get(kind, {}) | changes)
    torch.manual_seed(0)
    getattr(transformers, f"AutoModel{task}").from_config(config).save_pretrained(
        folder, max_shard_size=shard
    )
    save_tokenizer(folder, special=kind not in ("gpt2", "qwen3"))
    return str(folder)


def few_rows(folder):
    """A profile that keeps the recipe's encoder."""
    rows = ", ".join(f"{name}: {{train: 6, dev: 6, test: 2}}" for name in ("sst", "qqp", "sts"))
    (folder / "few.yaml").write_text(f"synthetic: true\nrows: {{{rows}}}\n")
    return str(folder / "few.yaml")


def settings(kind, folder):
    """Changes to the tests' recipe that suit an architecture."""
    apart = {"pooling": "mean", "tasks.qqp.encoding": "bi", "tasks.sts.encoding": "cosine"}
    return {"encoder": folder, "batch_size": 3, "optimizer.lr": 1e-3} | (apart if kind in CAUSAL else {})
