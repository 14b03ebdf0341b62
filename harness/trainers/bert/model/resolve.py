"""Find the encoder that a recipe names, hash its files, and check once that the harness can train it."""

import json
from pathlib import Path

from safetensors import SafetensorError, safe_open

from harness.errors import InputError
from harness.files import digest, digest_file, write_text
from harness.store.ledger import read_record
from harness.trainers.bert.model.source import (
    FILES,
    MICRO,
    MICRO_LAYERS,
    WEIGHT_FILES,
    EncoderSource,
    Traits,
    bert_config,
    check_folder,
    download,
    ensure_tokenizer,
    matching_files,
    micro_tokenizer,
    weight_files,
)


def resolve_encoder(name: str, cache: Path) -> EncoderSource:
    """Find an encoder by name, and download it if need be. Raises InputError if it cannot be trained.

    Args:
        name: The absolute path of a folder, a Hub model as `name` or `name@revision`, or a name that starts
            with `micro:`.
        cache: The folder that keeps each encoder's tokenizer and traits.
    """
    if name.startswith(MICRO):
        return _micro_encoder(name, cache)
    if Path(name).is_absolute():
        folder = Path(name)
        revision = None
    else:
        folder = download(*name.split("@", 1))
        revision = folder.name
    check_folder(name, folder)
    try:
        config = json.loads((folder / "config.json").read_bytes())
        pooler = any(map(_has_pooler, weight_files(folder)))
    except (ValueError, KeyError, OSError, SafetensorError) as error:
        raise InputError(f"encoder: the files of '{name}' are damaged ({error}). Fetch them again.") from None
    if config.get("is_encoder_decoder"):
        raise InputError(f"encoder: '{name}' is an encoder-decoder. Name an encoder such as BERT or RoBERTa.")
    source = EncoderSource(
        name=name,
        digest=digest({path.name: digest_file(path) for path in matching_files(folder, FILES)}),
        config=config,
        folder=str(folder),
        revision=revision,
        pooler=pooler,
    )
    traits = _traits(source, cache)
    ensure_tokenizer(source, cache)
    correction = traits.correction or _correction_for_files(source, folder)
    return source.model_copy(update={"traits": traits, "correction": correction})


def _traits(source: EncoderSource, cache: Path) -> Traits:
    """Read an encoder's traits from the cache. Only the first time is the encoder run, which imports torch."""
    record = cache / f"{source.digest}.traits.json"
    traits = read_record(Traits, record)
    if traits is None:
        from harness.trainers.bert.model.check import examine

        traits = examine(source)
        write_text(record, traits.model_dump_json())
    return traits


def _has_pooler(path: Path) -> bool:
    with safe_open(path, "np") as weights:
        return any("pooler." in key for key in weights.keys())  # noqa: SIM118


def _correction_for_files(source: EncoderSource, folder: Path) -> str:
    """Why results that an earlier release stored for these files are wrong. Empty if none are.

    That release read every file with a likely name, and looked for the pooler in the last file alone.
    """
    if source.is_bert:
        strays = set(folder.glob("model*.safetensors")) - set(weight_files(folder))
        if strays:
            return f"{min(strays).name} may have been read in place of its weights"
    if source.pooler and not _has_pooler(matching_files(folder, WEIGHT_FILES)[-1]):
        return "its pooler was left out"
    return ""


def _micro_encoder(name: str, cache: Path) -> EncoderSource:
    """A random BERT that is too small to learn, and reads text letter by letter."""
    config = bert_config(width=16, layers=MICRO_LAYERS, heads=2, words=micro_tokenizer().get_vocab_size())
    source = EncoderSource(name="a random micro-encoder", digest=digest(name, config), config=config)
    ensure_tokenizer(source, cache)
    return source
