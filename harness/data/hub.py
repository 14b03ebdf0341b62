"""Fetch data files from the Hugging Face Hub. The client is imported on first use, since most runs need none."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from harness.errors import HarnessError, InputError, ResourceError

PROBE_SECONDS = 4
READ_SECONDS = 60
BUSY_STATUSES = (408, 429, 500, 502, 503, 504)
URL = re.compile(r"hf://datasets/(?P<repo>[\w.-]+/[\w.-]+)(?:@(?P<revision>[^/]+))?/(?P<name>.+)")
COMMIT = re.compile(r"[0-9a-f]{40}")


@dataclass(frozen=True)
class HubFile:
    """One file in a data set's repository on the Hub."""

    repo: str
    revision: str
    name: str

    def __str__(self) -> str:
        return f"hf://datasets/{self.repo}@{self.revision}/{self.name}"

    @property
    def url(self) -> str:
        from huggingface_hub import hf_hub_url

        return hf_hub_url(self.repo, self.name, repo_type="dataset", revision=self.revision)

    def cached(self) -> Path | None:
        """Return the file's copy in the Hub's local cache, or None if there is no copy."""
        from huggingface_hub import try_to_load_from_cache

        found = try_to_load_from_cache(self.repo, self.name, revision=self.revision, repo_type="dataset")
        return Path(found) if isinstance(found, str) else None

    def probe(self, retry: bool = True) -> None:
        """Raise a HarnessError unless the Hub serves the file.

        Args:
            retry: Whether to try again if the Hub is busy or slow. The client's retries take half a minute, so
                they are never spent on a Hub that cannot be reached at all.
        """
        from huggingface_hub import get_hf_file_metadata

        with self._explained_failures():
            try:
                get_hf_file_metadata(self.url, timeout=PROBE_SECONDS)
            except Exception as error:
                busy_or_slow = _status(error) in BUSY_STATUSES or type(error).__name__ == "ReadTimeout"
                if not (retry and busy_or_slow):
                    raise
                get_hf_file_metadata(self.url, timeout=4 * PROBE_SECONDS, retry_on_errors=True)

    def download(self) -> Path:
        """Return a local copy of the file. A cached copy serves for a pinned commit, or if the Hub is out of reach."""
        from huggingface_hub import hf_hub_download

        with self._explained_failures():
            cached = self.cached()
            if cached and COMMIT.fullmatch(self.revision):
                return cached
            try:
                self.probe(retry=not cached)
            except ResourceError:
                if cached:
                    return cached
                raise
            return Path(hf_hub_download(self.repo, self.name, repo_type="dataset", revision=self.revision))

    @contextmanager
    def lines(self) -> Iterator[Iterator[str]]:
        """Stream the lines of a file that is too large to download."""
        from huggingface_hub import get_session, hf_raise_for_status
        from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

        options: dict[str, Any] = {
            "headers": build_hf_headers(),
            "follow_redirects": True,
            "timeout": READ_SECONDS,
        }
        with self._explained_failures(), get_session().stream("GET", self.url, **options) as response:
            hf_raise_for_status(response)
            yield _split_lines(response.iter_bytes())

    @contextmanager
    def _explained_failures(self) -> Iterator[None]:
        """Turn the client's errors into an InputError for a wrong name, or a ResourceError for a bad connection."""
        try:
            yield
        except HarnessError:
            raise
        except Exception as error:  # The client passes on the errors of whichever HTTP library it uses.
            status = _status(error)
            if status in (400, 401, 403, 404) or isinstance(error, ValueError):
                raise InputError(
                    f"The Hub does not serve {self} ({status or error}). Check the name, "
                    "log in with `hf auth login` if it is private, or use local files (--data DIR)."
                ) from None
            cause = (str(error) or type(error).__name__).splitlines()[0]
            raise ResourceError(
                f"Cannot fetch {self}: {cause}. Check the connection, or use local files (--data DIR). "
                "For an offline machine, run with --prefetch on a connected one first."
            ) from None


def _status(error: Exception) -> int | None:
    """Return an error's HTTP status, or None if the error came with no response."""
    return getattr(getattr(error, "response", None), "status_code", None)


def _split_lines(blocks: Iterator[bytes]) -> Iterator[str]:
    # The client's own iter_lines also splits at Unicode line separators, which JSON strings may hold.
    rest = b""
    for block in blocks:
        *lines, rest = (rest + block).split(b"\n")
        yield from (line.decode(errors="replace") for line in lines)
    yield rest.decode(errors="replace")


def local_path(location: str) -> Path:
    """Return the path of a local file, or download an `hf://` URL and return the path of the copy."""
    if "://" not in location:
        return Path(location)
    match = URL.fullmatch(location)
    if not match or ".." in location.split("/"):
        raise InputError(
            f"Cannot read {location}. Give a local file, or hf://datasets/OWNER/NAME/FILE, "
            "with @REVISION after NAME to pin it."
        )
    return HubFile(match["repo"], unquote(match["revision"] or "main"), match["name"]).download()
