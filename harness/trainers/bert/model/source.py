"""Find an encoder's files and name it by their content. Only the first look at one imports torch."""

import json
import string
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from tokenizers import BertWordPieceTokenizer

from harness.errors import InputError, ResourceError
from harness.files import digest, digest_file, write_text
from harness.spec.settings import Settings
from harness.store.ledger import read_record

MICRO = "micro:"
"""Prefix of a randomly initialised micro-encoder. What follows seeds its weights."""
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


class Traits(Settings):
    """What running an encoder shows of it, where it differs from BERT."""

    max_length: int | None = None
    layers: int | None = None
    causal: bool = False
    """Whether a token sees only those before it."""
    shares_layers: bool = False
    has_query_value: bool = True
    """Whether LoRA can find those matrices."""
    correction: str = ""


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
    traits: Traits = Traits()
    correction: str = ""
    """What went wrong in results that are stored under its digest alone, if anything did. Keys then differ."""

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
        return min(positions - positions % 8, self.traits.max_length or positions)

    @property
    def typed(self) -> bool:
        """Whether it reads token types."""
        return self.config.get("type_vocab_size", 2 * self.is_bert) > 1

    @property
    def layers(self) -> int:
        return self.traits.layers or self.shape[1]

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
            get("hidden_size", get("dim", get("n_embd", 768))),
            get("num_hidden_layers", get("n_layers", get("n_layer", 12))),
            get("vocab_size", 30522),
        )

    def weights_folder(self) -> Path | None:
        if self.folder and self.revision and not Path(self.folder).is_dir():
            return _download(self.name.partition("@")[0], self.revision)
        return Path(self.folder) if self.folder else None


def tokenizer_path(source: EncoderSource, cache: Path) -> Path:
    return cache / f"{source.digest}.json"


def resolve_encoder(name: str, cache: Path) -> EncoderSource:
    """Download the encoder if need be, check it once, and leave its tokenizer and traits in `cache`."""
    if name.startswith(MICRO):
        return _micro(name, cache)
    local = Path(name).is_absolute()
    folder = Path(name) if local else _download(*name.split("@", 1))
    _check_folder(name, folder)
    try:
        config = json.loads((folder / "config.json").read_bytes())
        pooler = any(map(_has_pooler, weight_files(folder)))
    except (ValueError, KeyError, OSError, SafetensorError) as error:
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
    record = cache / f"{source.digest}.traits.json"
    if (traits := read_record(Traits, record)) is None:
        from harness.trainers.bert.model.check import examine

        write_text(record, (traits := examine(source)).model_dump_json())
    ensure_tokenizer(source, cache)
    return source.model_copy(
        update={"traits": traits, "correction": traits.correction or _misread(source, folder)}
    )


def ensure_tokenizer(source: EncoderSource, cache: Path) -> Path:
    if not (path := tokenizer_path(source, cache)).exists():
        folder = source.weights_folder()
        write_text(path, _tokenizer(source, folder) if folder else _micro_tokenizer().to_str())
    return path


def weight_files(folder: Path) -> list[Path]:
    """Those that `transformers` reads: the single file, or else the shards that the index lists."""
    if (folder / "model.safetensors").is_file():
        return [folder / "model.safetensors"]
    shards = json.loads((folder / "model.safetensors.index.json").read_bytes())["weight_map"].values()
    return [folder / name for name in sorted(set(shards))]


def _has_pooler(path: Path) -> bool:
    with safe_open(path, "np") as weights:
        return any("pooler." in key for key in weights.keys())  # noqa: SIM118


def _misread(source: EncoderSource, folder: Path) -> str:
    """A `correction` for results from when every file with a likely name was read, and the pooler sought in one."""
    if source.is_bert and (strays := set(folder.glob("model*.safetensors")) - set(weight_files(folder))):
        return f"{min(strays).name} may have been read in place of its weights"
    if source.pooler and not _has_pooler(_matching(folder, WEIGHT_FILES)[-1]):
        return "its pooler was left out"
    return ""


def _matching(folder: Path, patterns: tuple[str, ...]) -> list[Path]:
    return sorted({path for pattern in patterns for path in folder.glob(pattern)})


def _check_folder(name: str, folder: Path) -> None:
    if not (folder / "config.json").is_file():
        raise InputError(f"encoder: '{name}' has no config.json. Name a model saved by save_pretrained().")
    if not _matching(folder, WEIGHT_FILES):
        raise InputError(
            f"encoder: '{name}' has no model.safetensors, and pickled weights are never loaded. {CONVERT}"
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
        cause = str(error)
        if not (folder / "tokenizer.json").exists() and any(folder.glob("*.model")):
            cause = f"it is a SentencePiece model. {CONVERT}"
        raise InputError(f"encoder: the tokenizer of '{source.name}' does not load: {cause}") from None


def _micro_tokenizer() -> BertWordPieceTokenizer:
    letters = string.ascii_lowercase + string.digits
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *string.punctuation]
    words += [f"##{letter}" for letter in letters]
    return BertWordPieceTokenizer({word: index for index, word in enumerate(words)})


def _micro(name: str, cache: Path) -> EncoderSource:
    """A BERT too small to learn, which reads text letter by letter."""
    config = bert_config(width=16, layers=MICRO_LAYERS, heads=2, words=_micro_tokenizer().get_vocab_size())
    source = EncoderSource(name="a random micro-encoder", digest=digest(name, config), config=config)
    ensure_tokenizer(source, cache)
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
