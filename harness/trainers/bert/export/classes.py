"""Put a trained model's weights into the classes of `transformers` and `sentence-transformers`."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
import transformers
from torch import Tensor, nn

from harness.errors import InputError
from harness.trainers.bert.model.adapter import Adapter, load_transformer
from harness.trainers.bert.model.minbert import to_hugging_face
from harness.trainers.bert.model.multitask import MultiTaskModel
from harness.trainers.bert.model.source import EncoderSource, ensure_tokenizer

SMALL = 2**-13
"""A scale at which tanh and a layer norm are linear to within fp32's rounding."""
Matrix = tuple[Tensor, Tensor]
"""A linear layer's weight and bias."""


def base_model(model: MultiTaskModel, source: EncoderSource) -> Any:
    """Return the trained encoder as an `AutoModel`, whose `pooler` is None unless a pooler was trained."""
    base = load_transformer(source.config, None).eval()
    words = model.words.merge()
    encoder = model.encoder
    if isinstance(encoder, Adapter):
        name = next(name for name, module in base.named_modules() if module is base.get_input_embeddings())
        weights = encoder.model.state_dict() | {f"{name}.weight": words}
    else:
        weights = to_hugging_face(encoder.state_dict() | {"words": words}, base.state_dict())
    if base.load_state_dict(weights, strict=False).missing_keys:
        base.pooler = None
    return base


def tokenizer_of(source: EncoderSource, cache: Path, max_length: int) -> Any:
    """Return the encoder's `transformers` tokenizer, set to split and cut texts as the harness does."""
    inputs = ["input_ids", "attention_mask"]
    if source.typed:
        inputs.insert(1, "token_type_ids")
    options = {"model_max_length": max_length, "split_special_tokens": True, "model_input_names": inputs}
    folder = source.weights_folder()
    if folder:
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            folder, trust_remote_code=False, padding_side="right", truncation_side="right", **options
        )
    else:
        path = str(ensure_tokenizer(source, cache))
        tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=path, pad_token="[PAD]", **options)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return tokenizer


def head_matrix(model: MultiTaskModel, task: str) -> Matrix:
    """A head's weight and bias, with one row for each class. Of two classes, the first gets a row of zeros."""
    head = model.head(task)
    padding = int(head.shape.classes == 2)
    return F.pad(head.weight.detach(), (0, 0, padding, 0)), F.pad(head.bias.detach(), (padding, 0))


def _pooler_matrix(base: Any) -> Matrix | None:
    """The weight and bias of a `transformers` model's pooler, or None if the model has no linear pooler."""
    layers = _pooler_linears(base)
    if not layers:
        return None
    return layers[0].weight, layers[0].bias


def _pooler_linears(base: Any) -> list[nn.Linear]:
    if not getattr(base, "pooler", None):
        return []
    return _linears(base.pooler)


def _linears(module: nn.Module) -> list[nn.Linear]:
    return [item for item in module.modules() if isinstance(item, nn.Linear)]


@torch.no_grad()
def classifier(base: Any, pooling: str, head: Matrix, labels: Sequence[str], regression: bool) -> Any:
    """Build the `AutoModelForSequenceClassification` that computes the same as an encoder and a head.

    Args:
        base: The encoder, from `base_model`.
        pooling: `cls` or `mean`.
        head: The head, from `head_matrix`.
        labels: The name of each output.
        regression: Whether the output is a value and not a class.

    Returns:
        The model, or None if the architecture has no class that can compute this.
    """
    config = type(base.config).from_dict(base.config.to_dict())
    if hasattr(config, "classifier_pooling"):
        config.update({"classifier_pooling": pooling, "classifier_bias": True})
    elif pooling == "mean":
        return None
    if type(config) not in transformers.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING:
        return None
    config.id2label = dict(enumerate(labels))
    config.label2id = {name: index for index, name in enumerate(labels)}
    config.problem_type = "regression" if regression else "single_label_classification"
    model = transformers.AutoModelForSequenceClassification.from_config(config, dtype=torch.float32).eval()
    model.base_model.load_state_dict(base.state_dict(), strict=False)
    # After the encoder's layers come any dense layers, such as a pooler, and then the output layer.
    in_encoder = set(_linears(model.base_model)) - set(_pooler_linears(model.base_model))
    *dense, last = (layer for layer in _linears(model) if layer not in in_encoder)
    pooler = _pooler_matrix(base)
    if not dense and not pooler:
        _fill(last, head)
    elif len(dense) == 1 and pooler:
        _fill(dense[0], pooler)
        _fill(last, head)
    elif len(dense) == 1 and dense[0].out_features >= 2 * len(labels) + 2:
        _pass_through(model, dense[0], last, head)
    else:
        return None
    return model


def _fill(layer: nn.Linear, matrix: Matrix) -> None:
    weight, bias = matrix
    layer.weight.copy_(weight)
    layer.bias.copy_(bias)


def _pass_through(model: Any, dense: nn.Linear, last: nn.Linear, head: Matrix) -> None:
    """Make a head of two layers, with an activation f between them, compute our single layer's outputs z.

    The first layer gives z and −z, and the last takes f(z) − f(−z). That is z for ReLU and GELU. For tanh or a
    layer norm it is in proportion to z while z is small, so there z is scaled down first and up again after.
    """
    head_weight, head_bias = head
    outputs = len(head_bias)
    spare = dense.out_features - 2 * outputs

    def arrange(weight: Tensor, bias: Tensor, scale: float, gain: float) -> None:
        # Two constant units hold a layer norm's variance steady.
        constants = F.pad(torch.tensor([1.0, -1.0]), (0, spare - 2))
        rows = F.pad(scale * torch.cat([weight, -weight]), (0, 0, 0, spare))
        _fill(dense, (rows, torch.cat([scale * bias, -scale * bias, constants])))
        difference = torch.cat([torch.eye(outputs), -torch.eye(outputs)], dim=1)
        _fill(last, (gain * F.pad(difference, (0, spare)), torch.zeros(outputs)))

    def slope(z: float, scale: float) -> float:
        """The model's output divided by z, when the head gives a constant z."""
        arrange(torch.zeros_like(head_weight), torch.full([outputs], z), scale, 1.0)
        return float(model(input_ids=torch.tensor([[5, 6]])).logits[0, 0]) / z

    is_linear = abs(slope(8.0, 1.0) / slope(1.0, 1.0) - 1) < 1e-6
    scale = 1.0 if is_linear else SMALL
    arrange(head_weight, head_bias, scale, gain=1 / slope(1.0, scale))


def save_sentence_model(base: Any, tokenizer: Any, pooling: str, head: Matrix | None, folder: Path) -> None:
    """Save a `SentenceTransformer` whose embedding is the pooled vector or, with a head, the head's outputs."""
    if not find_spec("sentence_transformers"):
        raise InputError(
            "transformers has no class for this head, so it is exported for sentence-transformers. Install that: "
            "pip install sentence-transformers"
        )
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Dense, Pooling, Transformer

    encoder = folder.with_name("encoder")
    base.save_pretrained(encoder)
    tokenizer.save_pretrained(encoder)
    modules: list[nn.Module] = [Transformer(str(encoder)), Pooling(base.config.hidden_size, pooling)]
    for matrix, activation in ((_pooler_matrix(base), nn.Tanh()), (head, None)):
        if matrix:
            weight, bias = (values.detach().clone() for values in matrix)
            modules.append(Dense(weight.shape[1], len(weight), True, activation, weight, bias))
    SentenceTransformer(modules=modules, device="cpu").save(str(folder), create_model_card=False)
