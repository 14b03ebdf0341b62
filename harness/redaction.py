"""Keep the values of secret variables out of all that is stored or shown.

A secret is hidden in two ways. Where the harness knows the secret's place, such as a variable under `env` or a setting
that fills one, the value is hidden whatever its length. In any other text, such as a script's output, the value is
searched for, unless the value is short enough to occur there by chance.
"""

import json
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

REDACTED = "REDACTED"
"""What stands in a secret's place. A plain word needs no quoting in a shell, YAML, Markdown or HTML."""
MIN_CHARACTERS = 8
"""The length from which a value is searched for. Replacing a value such as `1` would corrupt metrics."""
MIN_NUMBER_CHARACTERS = 12
"""The length from which a value that looks like a number is searched for."""
MAX_FILE_BYTES = 64_000_000
"""The largest file that is searched for secrets."""

SECRET_NAME = re.compile(
    r"""
    (
        (^|_)(TOKEN|SECRETS?|CREDENTIALS?)
        | PASSWORD | PASSWD | PASSPHRASE
        | (^|_)(API|ACCESS|ACCOUNT|AUTH|ENCRYPTION|LICENSE|PRIVATE|SECRET|SIGNING)_?(KEY|TOKEN)
        | (^|_)(ANTHROPIC|COMET|HF|KAGGLE|OPENAI|WANDB)_KEY
        | (^|_)(DB|MYSQL|REDIS|SMTP)_(PASS|PWD)
        | (^|_)(GH|GITHUB|GITLAB)_PAT
    )
    (_(ID|READ|WRITE|\d+))?$
    """,
    re.IGNORECASE | re.VERBOSE,
)
SETTING_NAME = re.compile(
    r"""
    (^|_)(PAD|PADDING|BOS|EOS|EOT|SOS|UNK|SEP|CLS|MASK|BLANK|START|END|STOP|SPECIAL|IMAGE|PLACEHOLDER
        |POOL|POOLING|FIRST|LAST|NEXT|NEW|PER|MAX|MIN|NUM)_TOKEN(_ID|_\d+)?$
    | (^|_)(USE|ENABLE|DISABLE|REQUIRE)_
    """,
    re.IGNORECASE | re.VERBOSE,
)
"""Matches the names that only end like a secret's: a tokenizer's settings, and switches."""


@cache
def is_secret_name(name: str) -> bool:
    """Whether an environment variable is named like a secret.

    Example:
        >>> [is_secret_name(name) for name in ("HF_TOKEN", "WANDB_API_KEY", "MAX_TOKENS", "PAD_TOKEN")]
        [True, True, False, False]
    """
    return bool(SECRET_NAME.search(name)) and not SETTING_NAME.search(name)


def inherited_secrets() -> dict[str, str]:
    """The variables of this process that are named like secrets."""
    return {name: os.environ[name] for name in os.environ if is_secret_name(name)}


def _spellings(value: str) -> set[bytes]:
    """The forms in which a secret is searched for: line by line as it is, and escaped for JSON, Python or a URL."""
    lines = [line.strip() for line in value.splitlines()]
    found = set()
    for text in filter(_is_distinctive, [value.strip(), *lines]):
        escaped = [json.dumps(text)[1:-1], repr(text)[1:-1], quote(os.fsencode(text), safe="")]
        found |= set(map(os.fsencode, [text, *escaped]))
    return found


def _is_distinctive(text: str) -> bool:
    """Whether a text is too long to occur in a program's output by chance."""
    if re.fullmatch(r"[-+.\deE]+", text):
        return len(text) >= MIN_NUMBER_CHARACTERS
    return len(text) >= MIN_CHARACTERS


@dataclass(frozen=True, repr=False)
class Secrets:
    """The secrets of a trial or of a study, with the means to hide them.

    Example:
        >>> secrets = Secrets(values=frozenset({"hf_abcdefgh", "1"}), settings=frozenset({"pin"}))
        >>> secrets.hide_in_text("token=hf_abcdefgh acc=0.1")
        'token=REDACTED acc=0.1'
        >>> secrets.hide_in_settings({"pin": 1, "depth": 1})
        {'pin': 'REDACTED', 'depth': 1}
    """

    values: frozenset[str] = frozenset()
    """The secrets themselves, from the study and from the shell."""
    variables: frozenset[str] = frozenset()
    """The names of the secret variables under the study's `env`."""
    settings: frozenset[str] = frozenset()
    """The dotted keys of the recipe whose values fill those variables."""

    @classmethod
    def union(cls, parts: Iterable["Secrets"]) -> Self:
        """The secrets of several trials together."""
        distinct = set(parts)
        return cls(
            values=frozenset(value for part in distinct for value in part.values),
            variables=frozenset(name for part in distinct for name in part.variables),
            settings=frozenset(key for part in distinct for key in part.settings),
        )

    @cached_property
    def spellings(self) -> list[bytes]:
        """The byte strings to search for: each secret, both as written and escaped.

        The longest comes first, since one secret may begin with another secret.
        """
        found = {spelling for value in self.values for spelling in _spellings(value)}
        return sorted(found, key=len, reverse=True)

    @cached_property
    def pattern(self) -> re.Pattern[bytes]:
        """Matches any of the `spellings`, and never matches if there are none."""
        return re.compile(b"|".join(map(re.escape, self.spellings)) or b"(?!)")

    def hide_in_bytes(self, data: bytes) -> bytes:
        if not self.spellings:
            return data
        return self.pattern.sub(REDACTED.encode(), data)

    def hide_in_text(self, text: str) -> str:
        data = self.hide_in_bytes(text.encode(errors="surrogatepass"))
        return data.decode(errors="surrogatepass")

    def hide_in_file(self, path: Path) -> None:
        """Rewrite a text file without the secrets. A binary file is left alone, since a change would damage it."""
        if not self.spellings or path.is_symlink() or path.stat().st_size > MAX_FILE_BYTES:
            return
        data = path.read_bytes()
        if b"\0" not in data and self.pattern.search(data):
            path.write_bytes(self.hide_in_bytes(data))

    def is_secret_setting(self, key: str) -> bool:
        """Whether a dotted key of the recipe fills a secret variable, or lies in a mapping that does."""
        return any(key == name or key.startswith(f"{name}.") for name in self.settings)

    def hide_in_settings(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Copy a recipe, nested or with dotted keys, without the secrets."""
        return {key: self.hide_in_value(value, key) for key, value in settings.items()}

    def hide_in_value(self, value: Any, key: str = "") -> Any:
        """Copy plain data without the secrets. `key` is the data's dotted key, if the data is part of a recipe."""
        if isinstance(value, dict):
            return {name: self.hide_in_value(item, f"{key}.{name}") for name, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(self.hide_in_value(item, key) for item in value)
        if value is not None and self.is_secret_setting(key):
            return REDACTED
        if isinstance(value, str):
            return self.hide_in_text(value)
        return value


class RedactedStream:
    """Hides secrets in a stream whose chunks may end in the middle of a secret.

    Example:
        >>> stream = RedactedStream(Secrets(frozenset({"hf_abcdefgh"})))
        >>> stream.feed(b"using hf_ab"), stream.feed(b"cdefgh, h"), stream.flush()
        (b'using ', b'REDACTED, ', b'h')
    """

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._held = b""

    def feed(self, chunk: bytes) -> bytes:
        """Return the bytes that can be passed on. An end that may be the start of a secret is held back."""
        if not self._secrets.spellings:
            return chunk
        data = self._held + chunk
        cut = min(_unfinished_start(data, spelling) for spelling in self._secrets.spellings)
        if cut < len(data):
            # The cut must not fall inside a whole secret.
            ends = [match.end() for match in self._secrets.pattern.finditer(data) if match.start() < cut]
            cut = max([cut, *ends])
        self._held = data[cut:]
        return self._secrets.hide_in_bytes(data[:cut])

    def flush(self) -> bytes:
        """Return the bytes that were held back, once the stream has ended."""
        held, self._held = self._held, b""
        return self._secrets.hide_in_bytes(held)


def _unfinished_start(data: bytes, secret: bytes) -> int:
    """The index at which an incomplete copy of `secret` starts at the end of `data`, or else `len(data)`.

    For the data `using hf_ab` and the secret `hf_abcdefgh`, the index is 6.
    """
    start = data.find(secret[:1], max(0, len(data) - len(secret) + 1))
    while start >= 0:
        if secret.startswith(data[start:]):
            return start
        start = data.find(secret[:1], start + 1)
    return len(data)
