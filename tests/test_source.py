"""Rules for the source as a whole."""

import ast
import doctest
import importlib
from collections import Counter
from graphlib import TopologicalSorter

import grimp
import pytest

from tests.support import ROOT

PACKAGES = ("harness", "analysis")
SOURCES = {
    path.relative_to(ROOT): path.read_text() for name in PACKAGES for path in (ROOT / name).rglob("*.py")
}


def test_no_two_classes_share_a_name():
    nodes = (node for source in SOURCES.values() for node in ast.walk(ast.parse(source)))
    names = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert "Scheduler" in names
    assert [name for name, count in names.items() if count > 1] == []


def test_no_files_import_each_other_in_a_circle():
    """Imports inside functions and behind TYPE_CHECKING count too."""
    graph = grimp.build_graph(*PACKAGES, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    in_order = list(TopologicalSorter(imports).static_order())  # A circle raises, and is named.
    assert in_order.index("harness.driver.runs") < in_order.index("harness.driver.scheduler")


@pytest.mark.parametrize(
    "path", sorted(path for path, source in SOURCES.items() if ">>> " in source), ids=str
)
def test_the_examples_in_docstrings_run(path):
    module = importlib.import_module(".".join(path.with_suffix("").parts).removesuffix(".__init__"))
    assert doctest.testmod(module).failed == 0
