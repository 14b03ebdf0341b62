"""Describe an encoder and fetch its files, without importing torch."""

import json
import string
from pathlib import Path
from typing import Any

from tokenizers import BertWordPieceTokenizer

from harness.errors import InputError, ResourceError
from harness.files import write_text
from harness.spec.settings import Settings

MICRO = "micro:"
"""The start of a random micro-encoder's name. The rest of the name seeds the weights."""
MICRO_LAYERS = 2
WEIGHT_FILES = ("model.safetensors", "model-*.safetensors")
VOCABULARIES = ("tokenizer.json", "vocab.*", "*.model")
SETTINGS = (
    "config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "merges.txt",
)
CONVERT = (
    "Convert it once: pip install sentencepiece, load it with AutoModel and AutoTokenizer, call "
    "save_pretrained(FOLDER) on both, and name that folder."
)
FILES = (*WEIGHT_FILES, "model.safetensors.index.json", *VOCABULARIES, *SETTINGS)
"""Patterns for all of an encoder's files that are downloaded and hashed."""


class Traits(Settings):
    """What running an encoder shows about how the encoder differs from BERT."""

    max_length: int | None = None
    """The most tokens in a sequence, if the encoder has a known limit."""
    layers: int | None = None
    causal: bool = False
    """Whether each token sees only the tokens before it."""
    shares_layers: bool = False
    """Whether several layers use the same weights, as in ALBERT."""
    has_query_value: bool = True
    """Whether LoRA can find the attention's query and value matrices."""
    correction: str = ""
    """Why results that an earlier release stored for this architecture are wrong. Empty if none are."""


class EncoderSource(Settings):
    """An encoder's identity, settings and files. `resolve_encoder` makes one from a name."""

    name: str
    digest: str
    """The hash of the encoder's weights, settings and vocabulary: the same for any copy, under any name."""
    config: dict[str, Any]
    """The contents of the encoder's `config.json`."""
    folder: str | None = None
    """The folder that holds the weights. None if the weights are random."""
    revision: str | None = None
    """The Hub commit, by which a node that lacks `folder` downloads the same files."""
    pooler: bool = True
    """Whether the weights include a pooler, the layer that BERT applies to the first token."""
    traits: Traits = Traits()
    correction: str = ""
    """Why results that are stored under `digest` alone are wrong, or empty. If set, trials get other keys."""

    @property
    def is_bert(self) -> bool:
        """Whether the encoder is a plain BERT, which minBERT can run."""
        return (
            self.config.get("model_type") == "bert"
            and self.config.get("hidden_act", "gelu") == "gelu"
            and self.config.get("position_embedding_type", "absolute") == "absolute"
            and not self.config.get("is_decoder")
        )

    @property
    def max_length(self) -> int:
        """The most tokens in a sequence that the encoder can read."""
        # RoBERTa and similar models count two positions that no token can take: 514 means 512.
        positions = self.config.get("max_position_embeddings", 512)
        return min(positions - positions % 8, self.traits.max_length or positions)

    @property
    def typed(self) -> bool:
        """Whether the encoder reads token types."""
        if "type_vocab_size" in self.config:
            return self.config["type_vocab_size"] > 1
        return self.is_bert

    @property
    def layers(self) -> int:
        return self.traits.layers or self.shape[1]

    @property
    def parameters(self) -> int:
        """The approximate number of parameters, for estimates of time, memory and disk."""
        width, layers, words = self.shape
        return (12 * layers * width + words) * width

    @property
    def shape(self) -> tuple[int, int, int]:
        """The encoder's width, number of layers and vocabulary size."""
        get = self.config.get
        return (
            get("hidden_size", get("dim", get("n_embd", 768))),
            get("num_hidden_layers", get("n_layers", get("n_layer", 12))),
            get("vocab_size", 30522),
        )

    def weights_folder(self) -> Path | None:
        """The folder of the weights, downloaded first if this node lacks them. None for random weights."""
        if not self.folder:
            return None
        if self.revision and not Path(self.folder).is_dir():
            return download(self.name.partition("@")[0], self.revision)
        return Path(self.folder)


def tokenizer_path(source: EncoderSource, cache: Path) -> Path:
    return cache / f"{source.digest}.json"


def ensure_tokenizer(source: EncoderSource, cache: Path) -> Path:
    """Return the path of an encoder's tokenizer in the `cache` folder, and write the file if missing."""
    path = tokenizer_path(source, cache)
    if path.exists():
        return path
    folder = source.weights_folder()
    if folder:
        write_text(path, _tokenizer_json(source, folder))
    else:
        write_text(path, micro_tokenizer().to_str())
    return path


def weight_files(folder: Path) -> list[Path]:
    """The weight files that `transformers` reads: the single file, or else the shards in the index."""
    if (folder / "model.safetensors").is_file():
        return [folder / "model.safetensors"]
    shards = json.loads((folder / "model.safetensors.index.json").read_bytes())["weight_map"].values()
    return [folder / name for name in sorted(set(shards))]


def matching_files(folder: Path, patterns: tuple[str, ...]) -> list[Path]:
    return sorted({path for pattern in patterns for path in folder.glob(pattern)})


def check_folder(name: str, folder: Path) -> None:
    """Refuse an encoder's folder that lacks the settings, the weights or the tokenizer."""
    if not (folder / "config.json").is_file():
        raise InputError(f"encoder: '{name}' has no config.json. Name a model saved by save_pretrained().")
    if not matching_files(folder, WEIGHT_FILES):
        raise InputError(
            f"encoder: '{name}' has no model.safetensors, and pickled weights are never loaded. {CONVERT}"
        )
    if not matching_files(folder, VOCABULARIES):
        raise InputError(f"encoder: '{name}' has no tokenizer. Save it there with save_pretrained().")


def download(name: str, revision: str | None = None) -> Path:
    """Return the folder of a model from the Hugging Face Hub, downloading the model if need be.

    A cached copy wins over a newer one, so that an encoder does not change in the middle of a study.
    """
    from huggingface_hub import errors, snapshot_download

    wanted: dict[str, Any] = {"revision": revision, "allow_patterns": list(FILES)}
    try:
        folder = Path(snapshot_download(name, local_files_only=True, **wanted))
        check_folder(name, folder)
        return folder
    except (InputError, OSError, ValueError):
        pass
    try:
        return Path(snapshot_download(name, **wanted))
    except (errors.HFValidationError, errors.RepositoryNotFoundError, errors.RevisionNotFoundError):
        raise InputError(
            f"encoder: '{name}' is neither a folder nor a model that the Hugging Face Hub lets you read. "
            "Check the name, or set HF_TOKEN for a private model."
        ) from None
    except Exception as error:
        raise ResourceError(
            f"Could not download the encoder '{name}' ({str(error).splitlines()[0]}). Check the name and the "
            "network. For offline nodes, run the study with --prefetch on a connected one first."
        ) from None


def _tokenizer_json(source: EncoderSource, folder: Path) -> str:
    if source.is_bert and (folder / "tokenizer.json").is_file():
        return (folder / "tokenizer.json").read_text("utf-8")
    if source.is_bert and not (folder / "tokenizer_config.json").exists():
        return BertWordPieceTokenizer(str(folder / "vocab.txt")).to_str()
    from transformers import AutoTokenizer

    try:
        return AutoTokenizer.from_pretrained(folder, trust_remote_code=False).backend_tokenizer.to_str()
    except Exception as error:
        cause = str(error)
        if not (folder / "tokenizer.json").exists() and any(folder.glob("*.model")):
            cause = f"it is a SentencePiece model. {CONVERT}"
        raise InputError(f"encoder: the tokenizer of '{source.name}' does not load: {cause}") from None


def micro_tokenizer() -> BertWordPieceTokenizer:
    """The micro-encoder's tokenizer, which splits text into single characters."""
    letters = string.ascii_lowercase + string.digits
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *string.punctuation]
    words += [f"##{letter}" for letter in letters]
    return BertWordPieceTokenizer({word: index for index, word in enumerate(words)})


def bert_config(width: int, layers: int, heads: int, words: int = 30522) -> dict[str, Any]:
    """The Hugging Face config of a BERT of the given size. `words` is the vocabulary size."""
    return {
        "model_type": "bert",
        "hidden_size": width,
        "intermediate_size": 4 * width,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "vocab_size": words,
        "max_position_embeddings": 512,
        "type_vocab_size": 2,
        "layer_norm_eps": 1e-12,
    }
