"""Find a function's source files without running it.

They are checked before any training, and they make the key of a recipe's first result. That key is also how a
result that has no record of its inputs is known to be current.
"""

import ast
import importlib.machinery
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness.errors import InputError
from harness.trainers.user.trace import named_files


def source_files(function: str, folder: Path) -> dict[str, Path]:
    """The function's module, and every module beside it that it imports, at any depth, by name."""
    module, name = function.split(":")
    found = _locate(module, [str(folder), *sys.path])
    if not found:
        raise InputError(
            f"trainer: there is no module '{module}' in {folder} or among the installed packages. "
            "Put it beside the study file."
        )
    roots = [str(folder), str(_root(found))]
    sources: dict[str, Path] = {}
    waiting = [module]
    while waiting:
        for current, path in _locate(waiting.pop(), roots if sources else [str(folder), *sys.path]).items():
            if current not in sources:
                sources[current] = path
                waiting += [
                    item for item in _imports(current, path) if _is_ours(item, module, folder, roots[1])
                ]
    if name not in (text := found[module].read_text("utf-8", "replace")) and "import *" not in text:
        raise InputError(f"trainer: {found[module]} defines no '{name}'. Write it as module:function.")
    return sources


def _root(found: dict[str, Path]) -> Path:
    name, path = list(found.items())[-1]
    return path.parents[name.count(".") + (path.stem == "__init__")]


def _is_ours(name: str, module: str, folder: Path, root: str) -> bool:
    """An installed trainer's neighbours are other people's libraries, unless they are in its own package."""
    top = name.split(".")[0]
    return top == module.split(".")[0] or "site-packages" not in root or bool(_locate(top, [str(folder)]))


def _locate(module: str, roots: list[str]) -> dict[str, Path]:
    """The source files of a module and of the packages above it. Empty if it is not there."""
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
    try:
        tree = ast.parse(path.read_bytes(), str(path))
    except SyntaxError as error:
        raise InputError(f"{path}:{error.lineno}: {error.msg}.") from None
    package = module.split(".") if path.stem == "__init__" else module.split(".")[:-1]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            above = package[: len(package) + 1 - node.level] if node.level else []
            base = [*above, *filter(None, [node.module])]
            yield from filter(
                None, [".".join(base), *(".".join([*base, alias.name]) for alias in node.names)]
            )


def keyed_files(config: Any, folder: Path) -> Iterator[Path]:
    """The files that a config names, as the first key counts them: it leaves out those with very long names."""
    if isinstance(config, dict | list):
        for value in config.values() if isinstance(config, dict) else config:
            yield from keyed_files(value, folder)
    elif isinstance(config, str) and len(config.encode()) < 256:
        yield from named_files(config, folder)
