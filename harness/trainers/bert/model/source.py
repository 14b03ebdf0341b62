"""Find an encoder's files and name it by their content. Nothing here imports torch."""

import json
import string
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from tokenizers import BertWordPieceTokenizer

from harness.errors import InputError, ResourceError
from harness.files import digest, digest_file, write_text
from harness.spec.settings import Settings

MICRO = "micro:"
"""Prefix of a randomly initialised micro-encoder. What follows seeds its weights."""
WEIGHT_FILES = ("model.safetensors", "model-*.safetensors")
VOCABULARIES = ("tokenizer.json", "vocab.*", "*.model")
SETTINGS = (
    "config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "merges.txt",
)
FILES = (*WEIGHT_FILES, "model.safetensors.index.json", *VOCABULARIES, *SETTINGS)


class EncoderSource(Settings):
    name: str
    digest: str
    """Of its weights, settings and vocabulary: the same for any copy, under any name."""
    config: dict[str, Any]
    folder: str | None = None
    """Where its weights are. None if they are random."""
    revision: str | None = None
    """The Hub commit, by which a node that lacks `folder` downloads the same files."""
    pooler: bool = True

    @property
    def is_bert(self) -> bool:
        """Whether minBERT can stand in for it."""
        return (
            self.config.get("model_type") == "bert"
            and self.config.get("hidden_act", "gelu") == "gelu"
            and self.config.get("position_embedding_type", "absolute") == "absolute"
            and not self.config.get("is_decoder")
        )

    @property
    def max_length(self) -> int:
        # RoBERTa and its kin count two positions that no token can take: 514 means 512.
        positions = self.config.get("max_position_embeddings", 512)
        return positions - positions % 8

    @property
    def parameters(self) -> int:
        """About how many, for estimates of time, memory and disk."""
        width, layers, words = self.shape
        return (12 * layers * width + words) * width

    @property
    def shape(self) -> tuple[int, int, int]:
        """Width, layers and vocabulary size."""
        get = self.config.get
        return (
            get("hidden_size", get("dim", 768)),
            get("num_hidden_layers", get("n_layers", 12)),
            get("vocab_size", 30522),
        )

    def weights_folder(self) -> Path | None:
        if self.folder and self.revision and not Path(self.folder).is_dir():
            return _download(self.name.partition("@")[0], self.revision)
        return Path(self.folder) if self.folder else None


def tokenizer_path(source: EncoderSource, cache: Path) -> Path:
    return cache / f"{source.digest}.json"


def resolve_encoder(name: str, cache: Path) -> EncoderSource:
    """Download the encoder if need be, and leave its tokenizer in `cache`."""
    if name.startswith(MICRO):
        return _micro(name, cache)
    local = Path(name).is_absolute()
    folder = Path(name) if local else _download(*name.split("@", 1))
    _check_folder(name, folder)
    try:
        config = json.loads((folder / "config.json").read_bytes())
        with safe_open(_matching(folder, WEIGHT_FILES)[-1], "np") as weights:
            pooler = any("pooler." in key for key in weights.keys())  # noqa: SIM118
    except (ValueError, SafetensorError) as error:
        raise InputError(f"encoder: the files of '{name}' are damaged ({error}). Fetch them again.") from None
    if config.get("is_encoder_decoder"):
        raise InputError(f"encoder: '{name}' is an encoder-decoder. Name an encoder such as BERT or RoBERTa.")
    source = EncoderSource(
        name=name,
        digest=digest({path.name: digest_file(path) for path in _matching(folder, FILES)}),
        config=config,
        folder=str(folder),
        revision=None if local else folder.name,
        pooler=pooler,
    )
    if not tokenizer_path(source, cache).exists():
        write_text(tokenizer_path(source, cache), _tokenizer(source, folder))
    return source


def _matching(folder: Path, patterns: tuple[str, ...]) -> list[Path]:
    return sorted({path for pattern in patterns for path in folder.glob(pattern)})


def _check_folder(name: str, folder: Path) -> None:
    if not (folder / "config.json").is_file():
        raise InputError(f"encoder: '{name}' has no config.json. Name a model saved by save_pretrained().")
    if not _matching(folder, WEIGHT_FILES):
        raise InputError(
            f"encoder: '{name}' has no model.safetensors, and pickled weights are never loaded. Load it with "
            "transformers, call save_pretrained(FOLDER) on the model and its tokenizer, and name that folder."
        )
    if not _matching(folder, VOCABULARIES):
        raise InputError(f"encoder: '{name}' has no tokenizer. Save it there with save_pretrained().")


def _download(name: str, revision: str | None = None) -> Path:
    """A cached copy wins over a newer one, so that a study's encoder does not change under it."""
    from huggingface_hub import errors, snapshot_download

    wanted: dict[str, Any] = {"revision": revision, "allow_patterns": list(FILES)}
    try:
        folder = Path(snapshot_download(name, local_files_only=True, **wanted))
        _check_folder(name, folder)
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


def _tokenizer(source: EncoderSource, folder: Path) -> str:
    if source.is_bert and (folder / "tokenizer.json").is_file():
        return (folder / "tokenizer.json").read_text("utf-8")
    if source.is_bert and not (folder / "tokenizer_config.json").exists():
        return BertWordPieceTokenizer(str(folder / "vocab.txt")).to_str()
    from transformers import AutoTokenizer

    try:
        return AutoTokenizer.from_pretrained(folder, trust_remote_code=False).backend_tokenizer.to_str()
    except Exception as error:
        raise InputError(f"encoder: the tokenizer of '{source.name}' does not load: {error}") from None


def _micro(name: str, cache: Path) -> EncoderSource:
    """A BERT too small to learn, which reads text letter by letter."""
    letters = string.ascii_lowercase + string.digits
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *string.punctuation]
    words += [f"##{letter}" for letter in letters]
    config = bert_config(width=16, layers=2, heads=2, words=len(words))
    source = EncoderSource(name="a random micro-encoder", digest=digest(name, config), config=config)
    if not tokenizer_path(source, cache).exists():
        tokenizer = BertWordPieceTokenizer({word: index for index, word in enumerate(words)})
        write_text(tokenizer_path(source, cache), tokenizer.to_str())
    return source


def bert_config(width: int, layers: int, heads: int, words: int = 30522) -> dict[str, Any]:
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
