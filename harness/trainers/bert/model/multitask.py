"""One encoder under several task heads."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from harness.streams import stream_seed
from harness.trainers.bert.model.adapter import Adapter, load_adapter
from harness.trainers.bert.model.dropout import Masks
from harness.trainers.bert.model.heads import Head
from harness.trainers.bert.model.linear import rounded_weights
from harness.trainers.bert.model.minbert import MinBert, load_minbert
from harness.trainers.bert.model.packing import Pack
from harness.trainers.bert.model.shapes import HeadShape
from harness.trainers.bert.model.source import EncoderSource
from harness.trainers.bert.model.words import WordTable


class MultiTaskModel(nn.Module):
    def __init__(
        self,
        source: EncoderSource,
        pooling: str,
        shapes: Mapping[str, HeadShape],
        seed: int,
        pretrained: bool = True,
    ) -> None:
        """Without `pretrained`, the encoder's own weights are not read: the caller will load others."""
        super().__init__()
        folder = source.weights_folder() if pretrained else None
        self.encoder: MinBert | Adapter
        if source.is_bert:
            self.encoder, words = load_minbert(
                source.config, folder, pooling, source.pooler, stream_seed(source.digest)
            )
        else:
            self.encoder, words = load_adapter(source.config, folder, pooling, source.pooler)
        self.words = WordTable(words)
        self.shapes, self.seed = dict(shapes), seed
        self.heads = self._new_heads()
        self._autocasts = False

    def _new_heads(self) -> nn.ModuleDict:
        # The prefix lets a task be called `train` or `type`, which are methods of a module.
        return nn.ModuleDict(
            {
                f"of {task}": Head(shape, self.encoder.width, stream_seed(self.seed, "head", task))
                for task, shape in self.shapes.items()
            }
        )

    @property
    def device(self) -> torch.device:
        return self.words.full.device

    def head(self, task: str) -> Head:
        return self.heads[f"of {task}"]  # type: ignore[return-value]

    @contextmanager
    def precision(self, bf16: bool) -> Iterator[None]:
        """With `bf16`, the encoder's linear layers multiply in it inside this block, and on a GPU attention too.

        The weights must not change within the block. Outside it everything is fp32.
        """
        self._autocasts = bf16 and self.device.type == "cuda"
        try:
            with rounded_weights(self.encoder) if bf16 else nullcontext():
                yield
        finally:
            self._autocasts = False

    def encode(self, table: Tensor, pack: Pack, masks: Masks, shift_TH: Tensor | None = None) -> Tensor:
        """One fp32 vector for each sequence. The pack's words are rows of `table`."""
        with (
            torch.autocast("cuda", torch.bfloat16, cache_enabled=False) if self._autocasts else nullcontext()
        ):
            return self.encoder(F.embedding(pack.words_T, table), pack, masks, shift_TH).float()

    def forward(
        self,
        table: Tensor,
        pack: Pack,
        batches: Sequence[tuple[str, int]],
        masks: Masks,
        shift_TH: Tensor | None = None,
    ) -> list[Tensor]:
        """The outputs of each (task, examples) batch in the pack."""
        return self.outputs(self.encode(table, pack, masks, shift_TH), batches, masks)

    def outputs(self, pooled: Tensor, batches: Sequence[tuple[str, int]], masks: Masks) -> list[Tensor]:
        """The same, from what `encode` gave."""
        parts = pooled.split([size * (1 + self.shapes[task].apart) for task, size in batches])
        return [self.head(task)(part, masks) for (task, _), part in zip(batches, parts, strict=True)]

    def weights(self, trained: Collection[str]) -> dict[str, Tensor]:
        """The encoder and the trained heads. Others are left out, so that arms with other heads can share it."""
        tensors = {"words": self.words.merge(), **self.encoder.state_dict(prefix="encoder.")}
        for task in trained:
            tensors |= self.head(task).state_dict(prefix=f"heads.of {task}.")
        return tensors

    def load_weights(self, tensors: dict[str, Tensor]) -> None:
        self.heads = self._new_heads().to(self.device)
        self.words.full.copy_(tensors["words"])
        self.words.train_rows(self.words.rows[:0])
        missing = self.load_state_dict(tensors, strict=False).missing_keys
        if lacking := [name for name in missing if name.startswith("encoder.")]:
            raise KeyError(lacking[0])
