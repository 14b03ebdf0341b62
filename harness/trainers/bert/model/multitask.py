"""One encoder under several task heads."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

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
    """A table of word embeddings, an encoder, and a head for each task.

    Args:
        source: The encoder's files and settings.
        pooling: `cls` or `mean`.
        shapes: The shape of each head, by task name.
        seed: Seeds the heads' starting weights.
        pretrained: Whether to read the encoder's weights. False if the caller will load others.
    """

    def __init__(
        self,
        source: EncoderSource,
        pooling: str,
        shapes: Mapping[str, HeadShape],
        seed: int,
        pretrained: bool = True,
    ) -> None:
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
        self.shapes = dict(shapes)
        self.seed = seed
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
        """With `bf16`, run the encoder's linear layers in bf16 inside this block, and on a GPU attention too.

        The weights must not change within the block. Outside the block everything is fp32.
        """
        self._autocasts = bf16 and self.device.type == "cuda"
        try:
            with ExitStack() as stack:
                if bf16:
                    stack.enter_context(rounded_weights(self.encoder))
                yield
        finally:
            self._autocasts = False

    def encode(self, table: Tensor, pack: Pack, masks: Masks, shift_TH: Tensor | None = None) -> Tensor:
        """Return one fp32 vector for each sequence.

        Args:
            table: The word embeddings. The pack's words are indices of rows in this table.
            pack: The sequences.
            masks: The dropout.
            shift_TH: SMART's perturbation of each token's embedding, if any.
        """
        with ExitStack() as stack:
            if self._autocasts:
                stack.enter_context(torch.autocast("cuda", torch.bfloat16, cache_enabled=False))
            return self.encoder(F.embedding(pack.words_T, table), pack, masks, shift_TH).float()

    def forward(
        self,
        table: Tensor,
        pack: Pack,
        batches: Sequence[tuple[str, int]],
        masks: Masks,
        shift_TH: Tensor | None = None,
    ) -> list[Tensor]:
        """Encode a pack, and return each batch's outputs. A batch is a task's name and a count of examples."""
        return self.outputs(self.encode(table, pack, masks, shift_TH), batches, masks)

    def outputs(self, pooled: Tensor, batches: Sequence[tuple[str, int]], masks: Masks) -> list[Tensor]:
        """Split the vectors from `encode` into (task, count of examples) batches, and apply each head."""
        parts = pooled.split([size * (1 + self.shapes[task].apart) for task, size in batches])
        return [self.head(task)(part, masks) for (task, _), part in zip(batches, parts, strict=True)]

    def weights(self, trained: Collection[str]) -> dict[str, Tensor]:
        """The word table, the encoder and the heads of the `trained` tasks, as tensors by name.

        Untrained heads are left out, so that arms with other heads can share the checkpoint.
        """
        tensors = {"words": self.words.merge(), **self.encoder.state_dict(prefix="encoder.")}
        for task in trained:
            tensors |= self.head(task).state_dict(prefix=f"heads.of {task}.")
        return tensors

    def load_weights(self, tensors: dict[str, Tensor]) -> None:
        """Load tensors that the method `weights` returned. A head that is absent gets its starting weights."""
        self.heads = self._new_heads().to(self.device)
        self.words.full.copy_(tensors["words"])
        self.words.train_rows(self.words.rows[:0])
        for name in self.load_state_dict(tensors, strict=False).missing_keys:
            if name.startswith("encoder."):
                raise KeyError(name)
