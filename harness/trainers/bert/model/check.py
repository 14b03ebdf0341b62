"""Run an encoder both through the harness and through `transformers`, and refuse it if the outputs differ."""

from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

from harness.errors import InputError, TrialError
from harness.trainers.bert.model.adapter import Adapter, load_transformer
from harness.trainers.bert.model.dropout import Masks
from harness.trainers.bert.model.layers import QUERY_OR_VALUE, layer_of, matrices
from harness.trainers.bert.model.multitask import MultiTaskModel
from harness.trainers.bert.model.packing import pack
from harness.trainers.bert.model.source import EncoderSource, Traits
from harness.trainers.bert.tokens import Sequences

TOLERANCE = 1e-3
"""The error allowed, relative to an output vector's length. Rounding gives about 1e-6."""
LENGTHS = (7, 4)
"""The lengths of the two probe sequences, in tokens."""


def examine(source: EncoderSource) -> Traits:
    """Run an encoder and return the traits found. Raises InputError if the harness cannot train the encoder."""
    refusal = f"encoder: '{source.name}' cannot be used:"
    kind = source.config.get("model_type")
    try:
        with torch.random.fork_rng([]):
            return _examine(source)
    except TrialError as error:
        raise InputError(f"{refusal} {error}.") from None
    except MemoryError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        raise InputError(
            f"{refusal} this {kind} model fails on a batch of word embeddings ({cause}). To ablate it, train it "
            "with a script of your own."
        ) from None


def _examine(source: EncoderSource) -> Traits:
    _check_architecture(source)
    sequences = _probes(source)
    expected_by_pooling, traits = _reference(source, sequences)
    for pooling, expected in expected_by_pooling.items():
        model = MultiTaskModel(source, pooling, {}, seed=0).requires_grad_(False)
        packed = pack(sequences, grouped=model.encoder.packs)
        shift = torch.zeros(len(packed.words_T), model.encoder.embedding_width, requires_grad=True)
        outputs = model.encode(model.words.full, packed, Masks(), shift)
        relative_errors = (outputs.detach() - expected).norm(dim=1) / expected.norm(dim=1)
        error = float(relative_errors.max())
        if not error <= TOLERANCE:  # NaN fails too.
            raise TrialError(
                f"its outputs here differ from those of transformers, by {error:.1%} of their size"
            )
        # SMART and every training step need this gradient.
        outputs.sum().backward()
    names = matrices(model.encoder)
    return traits.model_copy(
        update={
            "shares_layers": len(set(map(layer_of, names))) != traits.layers,
            "has_query_value": any(map(QUERY_OR_VALUE.search, names)),
            "correction": _correction(model.encoder),
        }
    )


def _check_architecture(source: EncoderSource) -> None:
    kind = source.config.get("model_type")
    if kind not in transformers.CONFIG_MAPPING:
        problem = f"its architecture, '{kind}', is not in this version of transformers"
        if "auto_map" in source.config:
            problem += ", and needs code from its repository, which is never run"
        raise TrialError(problem)
    if transformers.CONFIG_MAPPING[kind]().is_encoder_decoder:
        raise TrialError("it is part of an encoder-decoder. Name an encoder such as BERT or RoBERTa")


def _probes(source: EncoderSource) -> Sequences:
    """Two sequences with the same first token, made of ordinary words from the middle of the vocabulary."""
    _, _, vocabulary_size = source.shape
    tokens = vocabulary_size // 2 + np.arange(sum(LENGTHS))
    tokens[LENGTHS[0]] = tokens[0]
    types = np.concatenate([np.arange(length) >= length // 2 for length in LENGTHS])
    return Sequences(tokens, types.astype(np.int64), np.array(LENGTHS))


@torch.no_grad()
def _reference(source: EncoderSource, sequences: Sequences) -> tuple[dict[str, Tensor], Traits]:
    """Run each sequence alone through `transformers`, from token ids.

    Returns:
        The pooled vectors by the name of the pooling, and the traits that this run shows.
    """
    model = load_transformer(source.config, source.weights_folder()).eval()
    first, pooled, means = [], [], []
    for row in range(len(sequences)):
        one = sequences.take(np.array([row]))
        inputs = {"input_ids": torch.from_numpy(one.tokens)[None]}
        if getattr(model.config, "type_vocab_size", 0) > 1:
            inputs["token_type_ids"] = torch.from_numpy(one.types)[None]
        output = model(**inputs)
        hidden = output.last_hidden_state[0]
        first.append(hidden[0])
        means.append(hidden.mean(0))
        if source.pooler and getattr(output, "pooler_output", None) is not None:
            pooled.append(output.pooler_output[0])
        else:
            pooled.append(hidden[0])
    traits = Traits(
        max_length=_max_length(model),
        layers=model.config.num_hidden_layers,
        # The probes start with the same token, whose vector differs only if the token sees what follows.
        causal=bool((first[0] - first[1]).norm() <= 1e-5 * first[0].norm()),
    )
    return {"cls": torch.stack(pooled), "mean": torch.stack(means)}, traits


def _max_length(model: Any) -> int | None:
    """The most tokens that a `transformers` model can read, or None if the model names no limit."""
    table = getattr(getattr(model, "embeddings", None), "position_embeddings", None)
    if getattr(table, "padding_idx", None) is not None:
        # RoBERTa and similar models count positions from after the padding token's.
        return table.num_embeddings - table.padding_idx - 1  # type: ignore[union-attr]
    positions = getattr(model.config, "max_position_embeddings", 0)
    return positions if positions > 0 else None


def _correction(encoder: torch.nn.Module) -> str:
    """Why results that an earlier release stored for this encoder are wrong. Empty if none are."""
    if not isinstance(encoder, Adapter):
        return ""
    if encoder.word_scale != 1:
        return "its word embeddings were not scaled"
    if getattr(encoder.model.config, "trigram_input", False):
        return "its embeddings read the padding"
    if encoder.plain_rates():
        return "some of its dropout stayed off after the first evaluation"
    return ""
