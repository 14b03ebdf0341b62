"""Any other Hugging Face encoder, behind minBERT's interface. It runs padded, through `transformers`."""

import inspect
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from harness.errors import TrialError
from harness.trainers.bert.model.dropout import Masks
from harness.trainers.bert.model.linear import adopt_linears
from harness.trainers.bert.model.packing import Pack, mean_over_tokens, padded


class Adapter(nn.Module):
    packs = False

    def __init__(self, model: Any, pooling: str, pooler: bool) -> None:
        super().__init__()
        if not (pooler and pooling == "cls") and hasattr(model, "pooler"):
            # It would be unused, or random and not drawn from the trial's seed.
            model.pooler = None
        adopt_linears(model)
        self.model = model
        self.pooling = pooling
        self.typed = (
            "token_type_ids" in inspect.signature(model.forward).parameters
            and getattr(model.config, "type_vocab_size", 0) > 1
        )
        self.width = model.config.hidden_size
        self.embedding_width = model.get_input_embeddings().weight.shape[1]
        self.word_scale = float(getattr(model.get_input_embeddings(), "embed_scale", 1))
        """Gemma and its kin scale a word's embedding as they look it up."""
        self.options = {"use_cache": False} if getattr(model.config, "use_cache", False) else {}
        self._rate: float | None = None

    def forward(self, words_TH: Tensor, pack: Pack, masks: Masks, shift_TH: Tensor | None = None) -> Tensor:
        (group,) = pack.groups
        real = group.bias_SL == 0
        # Padding is zeroed, since MobileBERT's embeddings read their neighbours.
        words = padded(words_TH, group) * (self.word_scale * real.unsqueeze(-1))
        inputs = {"inputs_embeds": words, "attention_mask": real.long()}
        if self.typed:
            inputs["token_type_ids"] = padded(pack.types_T, group)
        hook = None
        if shift_TH is not None:
            shift = padded(shift_TH, group)
            if self._embeds_to_input_width():
                hook = self.model.embeddings.register_forward_hook(lambda _, __, output: output + shift)
            else:
                inputs["inputs_embeds"] = words + shift * real.unsqueeze(-1)
        self._set_dropout(masks.encoder)
        try:
            with masks.for_torch(words_TH.device):
                output = self.model(**inputs, **self.options)
        finally:
            if hook:
                hook.remove()
        if self.pooling == "mean":
            return mean_over_tokens(output.last_hidden_state, group)
        pooled = getattr(output, "pooler_output", None)
        return output.last_hidden_state[:, 0] if pooled is None else pooled

    def _embeds_to_input_width(self) -> bool:
        """Whether there is an embedding layer whose output can take the shift, as minBERT's does."""
        layer = getattr(self.model, "embeddings", None)
        if layer is None or isinstance(layer, nn.Embedding):
            return False
        widths = [module.out_features for module in layer.modules() if isinstance(module, nn.Linear)]
        widths += [
            module.normalized_shape[0] for module in layer.modules() if isinstance(module, nn.LayerNorm)
        ]
        return all(width == self.embedding_width for width in widths)

    def _set_dropout(self, rate: float) -> None:
        if rate == self._rate:
            return
        self._rate = rate
        self.model.train(rate > 0)
        for module in self.model.modules():
            if isinstance(module, nn.Dropout):
                module.p = rate
        for module, name in self.plain_rates():
            setattr(module, name, float(rate))

    def plain_rates(self) -> list[tuple[nn.Module, str]]:
        """The dropout rates that modules keep as plain numbers, as most attention kernels want them."""
        return [
            (module, name)
            for module in self.model.modules()
            for name, value in vars(module).items()
            if "dropout" in name and type(value) in (int, float)
        ]


def load_transformer(config: dict[str, Any], folder: Path | None) -> Any:
    """A `transformers` model in fp32: from `folder`, or else untrained."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    options = {"dtype": torch.float32, "trust_remote_code": False}
    if folder is None:
        return transformers.AutoModel.from_config(transformers.AutoConfig.for_model(**config), **options)
    model, found = transformers.AutoModel.from_pretrained(
        folder, use_safetensors=True, output_loading_info=True, **options
    )
    if missing := sorted(name for name in found["missing_keys"] if "pooler." not in name):
        raise TrialError(
            f"its files lack {len(missing)} of a {type(model).__name__}'s weights, such as {missing[0]}, which "
            "would be drawn at random"
        )
    return model


def load_adapter(
    config: dict[str, Any], folder: Path | None, pooling: str, pooler: bool
) -> tuple[Adapter, Tensor]:
    """The encoder and its word embeddings: from `folder`, or else untrained."""
    model = load_transformer(config, folder)
    adapter = Adapter(model, pooling, pooler)
    # The caller owns the words from here on, and passes them in as `inputs_embeds`.
    embedding = model.get_input_embeddings()
    words = embedding.weight.detach().clone()
    embedding.weight = nn.Parameter(words[:0].clone(), requires_grad=False)
    return adapter, words
