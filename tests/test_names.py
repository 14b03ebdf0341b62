import ast
from collections import Counter

from tests.support import ROOT


def test_no_two_classes_share_a_name():
    sources = (
        path.read_text() for package in ("harness", "analysis") for path in (ROOT / package).rglob("*.py")
    )
    nodes = (node for source in sources for node in ast.walk(ast.parse(source)))
    names = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert "Scheduler" in names and [name for name, count in names.items() if count > 1] == []
