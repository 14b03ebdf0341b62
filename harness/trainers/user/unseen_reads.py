"""Guess which files compiled code may have read, since the tracer cannot see such reads."""

import ast
import glob
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from harness.trainers.user.inputs import Project

NATIVE_READERS = {
    "cv2",
    "datasets",
    "duckdb",
    "h5py",
    "polars",
    "pyarrow",
    "safetensors",
    "sqlite3",
    "tokenizers",
}
"""Libraries that open files from compiled code, where the tracer cannot see it."""
NATIVE_SUFFIXES = (
    ".parquet",
    ".arrow",
    ".feather",
    ".h5",
    ".hdf5",
    ".safetensors",
    ".sqlite",
    ".duckdb",
    ".mdb",
)
"""The suffixes of files that only compiled code reads."""


def texts_in(value: Any) -> Iterator[str]:
    """Yield each text in a recipe or a list, at any depth."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from texts_in(item)
    elif isinstance(value, str):
        yield value


def named_files(value: Any, folder: Path) -> Iterator[Path]:
    """Yield the existing files that the texts in a recipe or a list name, as paths from `folder`."""
    return (folder / text for text in texts_in(value) if os.path.isfile(folder / text))


def named_folders(texts: Iterable[str], project: Project) -> set[str]:
    """The input names of the existing folders that `texts` name.

    A folder that contains the project or the store, or that lies in the store, is left out.
    """
    paths = {Path(project.path(text)) for text in texts if text and os.path.isdir(project.path(text))}
    own = (project.folder, project.users_folder, project.ledger.root)
    return {
        project.name(path)
        for path in paths
        if not any(folder.is_relative_to(path) for folder in own) and not project.is_in_store(path)
    }


def native_patterns(folder: str, project: Project) -> Iterator[str]:
    """Yield a pattern for each kind of file in a folder that only compiled code reads."""
    suffixes = {os.path.splitext(name)[1] for name in project.listing(f"{glob.escape(folder)}/**")}
    for suffix in sorted(suffixes.intersection(NATIVE_SUFFIXES)):
        yield f"{glob.escape(folder)}/**/*{suffix}"


def texts_for_native_readers(source: Path) -> list[str]:
    """The string literals of a module that imports one of `NATIVE_READERS`. Any may name a file that is read."""
    try:
        nodes = list(ast.walk(ast.parse(source.read_bytes())))
    except (OSError, SyntaxError, ValueError):
        return []
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)]
    if NATIVE_READERS.isdisjoint(module.partition(".")[0] for module in modules):
        return []
    return [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
