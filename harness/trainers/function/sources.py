"""Find a function's source files without running the function.

The files are checked before any training, and they make the key of a recipe's first result. That key is also how
a result with no record of inputs is known to be current.
"""

import ast
import importlib.machinery
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness.errors import InputError
from harness.trainers.user.unseen_reads import named_files


def source_files(function: str, folder: Path, search_path: list[str]) -> dict[str, Path]:
    """Find a function's module, and all of the user's modules that it imports, directly or not.

    Args:
        function: The study's `trainer` key, as `module:function`.
        folder: The folder that the function runs in.
        search_path: The other folders in which modules are looked for.

    Returns:
        Each module's file, by the module's name.
    """
    module, name = function.split(":")
    found = _locate(module, [str(folder), *search_path])
    if not found:
        raise InputError(
            f"trainer: there is no module '{module}' in {folder} or among the installed packages. "
            "Put it beside the study file."
        )
    root = str(_root(found))
    sources: dict[str, Path] = {}
    waiting: list[str] = []

    def take(modules: dict[str, Path]) -> None:
        for current, path in modules.items():
            if current not in sources:
                sources[current] = path
                waiting.extend(
                    item for item in _imports(current, path) if _is_users(item, module, folder, root)
                )

    take(found)
    while waiting:
        take(_locate(waiting.pop(), [str(folder), root]))
    text = found[module].read_text("utf-8", "replace")
    if name not in text and "import *" not in text:
        raise InputError(f"trainer: {found[module]} defines no '{name}'. Write it as module:function.")
    return sources


def _root(found: dict[str, Path]) -> Path:
    """The folder on the module search path in which `_locate` found a module."""
    name, path = list(found.items())[-1]
    depth = name.count(".")
    if path.stem == "__init__":
        depth += 1
    return path.parents[depth]


def _is_users(name: str, module: str, folder: Path, root: str) -> bool:
    """Whether the imported module `name` may be the user's code.

    `module` is the training function's module, `root` is the folder on the search path that holds `module`, and
    `folder` is the working directory.

    An installed function's neighbours are other people's libraries, unless they are in the same package.
    """
    top = name.split(".")[0]
    return top == module.split(".")[0] or "site-packages" not in root or bool(_locate(top, [str(folder)]))


def _locate(module: str, roots: list[str]) -> dict[str, Path]:
    """The source files of a module and of the packages above it, by name. Empty if `roots` lack the module."""
    found, parts = {}, module.split(".")
    for depth, part in enumerate(parts, 1):
        importlib.invalidate_caches()
        spec = importlib.machinery.PathFinder.find_spec(part, roots)
        if spec is None:
            return {}
        if spec.origin and spec.origin.endswith(".py"):
            found[".".join(parts[:depth])] = Path(spec.origin)
        roots = list(spec.submodule_search_locations or ())
    return found if module in found else {}


def _imports(module: str, path: Path) -> Iterator[str]:
    """Yield every absolute name that a module imports. A name after `from ... import` may be no module."""
    try:
        tree = ast.parse(path.read_bytes(), str(path))
    except SyntaxError as error:
        raise InputError(f"{path}:{error.lineno}: {error.msg}.") from None
    package = module.split(".")
    if path.stem != "__init__":
        package.pop()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else []
            if node.module:
                base.append(node.module)
            if base:
                yield ".".join(base)
            yield from (".".join([*base, alias.name]) for alias in node.names)


def keyed_files(config: Any, folder: Path) -> Iterator[Path]:
    """Yield the files that the recipe `config` names, whose contents become part of the trial's `first_key`.

    Paths are relative to `folder`. A text of 256 bytes or more is not taken for a path.
    """
    if isinstance(config, dict):
        config = list(config.values())
    if isinstance(config, list):
        for value in config:
            yield from keyed_files(value, folder)
    elif isinstance(config, str) and len(config.encode()) < 256:
        yield from named_files(config, folder)
