"""Give any Hugging Face encoder the interface of minBERT. The encoder runs padded, through `transformers`."""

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
    """A `transformers` model that takes packed word embeddings and returns one vector for each sequence."""

    packs = False
    """Whether the encoder works on packed tokens. An adapter pads all sequences as one group instead."""

    def __init__(self, model: Any, pooling: str, pooler: bool) -> None:
        super().__init__()
        if not (pooler and pooling == "cls") and hasattr(model, "pooler"):
            # The pooler would be unused, or random and not drawn from the trial's seed.
            model.pooler = None
        adopt_linears(model)
        self.model = model
        self.pooling = pooling
        self.typed = (
            "token_type_ids" in inspect.signature(model.forward).parameters
            and getattr(model.config, "type_vocab_size", 0) > 1
        )
        """Whether the model reads token types."""
        self.width = model.config.hidden_size
        self.embedding_width = model.get_input_embeddings().weight.shape[1]
        self.word_scale = float(getattr(model.get_input_embeddings(), "embed_scale", 1))
        """The factor by which Gemma and similar models multiply a word's embedding on lookup."""
        self.options = {}
        if getattr(model.config, "use_cache", False):
            self.options["use_cache"] = False
        self._dropout_rate: float | None = None

    def forward(self, words_TH: Tensor, pack: Pack, masks: Masks, shift_TH: Tensor | None = None) -> Tensor:
        """Return one vector for each sequence. `shift_TH` is SMART's perturbation of the embeddings."""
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
        if pooled is None:
            return output.last_hidden_state[:, 0]
        return pooled

    def _embeds_to_input_width(self) -> bool:
        """Whether the model has an embedding layer whose output is as wide as SMART's perturbation."""
        layer = getattr(self.model, "embeddings", None)
        if layer is None or isinstance(layer, nn.Embedding):
            return False
        widths = [module.out_features for module in layer.modules() if isinstance(module, nn.Linear)]
        widths += [
            module.normalized_shape[0] for module in layer.modules() if isinstance(module, nn.LayerNorm)
        ]
        return all(width == self.embedding_width for width in widths)

    def _set_dropout(self, rate: float) -> None:
        if rate == self._dropout_rate:
            return
        self._dropout_rate = rate
        self.model.train(rate > 0)
        for module in self.model.modules():
            if isinstance(module, nn.Dropout):
                module.p = rate
        for module, name in self.plain_rates():
            setattr(module, name, float(rate))

    def plain_rates(self) -> list[tuple[nn.Module, str]]:
        """The (module, attribute name) of each dropout rate that is kept as a number, not an `nn.Dropout`.

        Most attention kernels take their rate as a number.
        """
        return [
            (module, name)
            for module in self.model.modules()
            for name, value in vars(module).items()
            if "dropout" in name and type(value) in (int, float)
        ]


def load_transformer(config: dict[str, Any], folder: Path | None) -> Any:
    """Load a `transformers` model in fp32 from `folder`. With no folder, the model is untrained."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    options = {"dtype": torch.float32, "trust_remote_code": False}
    if folder is None:
        return transformers.AutoModel.from_config(transformers.AutoConfig.for_model(**config), **options)
    model, loading_info = transformers.AutoModel.from_pretrained(
        folder, use_safetensors=True, output_loading_info=True, **options
    )
    missing = sorted(name for name in loading_info["missing_keys"] if "pooler." not in name)
    if missing:
        raise TrialError(
            f"its files lack {len(missing)} of a {type(model).__name__}'s weights, such as {missing[0]}, which "
            "would be drawn at random"
        )
    return model


def load_adapter(
    config: dict[str, Any], folder: Path | None, pooling: str, pooler: bool
) -> tuple[Adapter, Tensor]:
    """Return an encoder and, separately, the word embeddings. With no `folder`, both are untrained."""
    model = load_transformer(config, folder)
    adapter = Adapter(model, pooling, pooler)
    # The caller owns the word embeddings from here on, and passes them in as `inputs_embeds`.
    embedding = model.get_input_embeddings()
    words = embedding.weight.detach().clone()
    embedding.weight = nn.Parameter(words[:0].clone(), requires_grad=False)
    return adapter, words
