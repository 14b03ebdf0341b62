"""The page that lists every report in a folder."""

from pathlib import Path

from analysis.folder import move_aside, read_receipt
from analysis.markup import GENERATOR, render
from harness.files import write_text


def write_index(out: Path) -> list[str]:
    """Write `out/index.html`, and say what had to move."""
    receipts = {folder.name: read_receipt(folder) for folder in sorted(out.iterdir())}
    reports = {name: receipt.tables[0] for name, receipt in receipts.items() if receipt and receipt.tables}
    path, page, moved = out / "index.html", render("index.html.j2", reports=reports), []
    old = path.read_bytes() if path.is_file() else b""
    if path.exists() and GENERATOR.encode() not in old:
        moved.append(move_aside(path, "old", "it was not written as an index of reports"))
    if old != page.encode():
        write_text(path, page)
    return moved
