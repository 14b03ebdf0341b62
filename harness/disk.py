"""Show the space that the store takes, and free it. Results and reports never depend on what this deletes."""

import argparse
import sys
from contextlib import suppress
from pathlib import Path

from harness.cli import add_store_flag, run_command
from harness.errors import InputError
from harness.files import files_under

KINDS = {
    "branches": ("branch", "stage ends, from which a new arm or a longer run can start"),
    "models": ("model", "finished trials' selected weights, for harness.predict"),
    "unfinished": ("unfinished", "where interrupted or failed trials resume"),
}
"""By the name that `--free` takes, the kind of checkpoint and a description."""


def _record_bytes(store: Path) -> int:
    """The size of a store without the checkpoints. A file with several hard links counts once."""
    sizes = {}
    for path in files_under(store):
        if not path.is_relative_to(store / "checkpoints"):
            with suppress(FileNotFoundError):
                status = path.lstat()
                sizes[status.st_dev, status.st_ino] = status.st_size
    return sum(sizes.values())


def _free(root: Path, kinds: list[str]) -> None:
    """Delete the checkpoints of these `kinds` from the store at `root`, unless a running command or job needs them."""
    from rich.filesize import decimal

    from harness.store import checkpoints, claims
    from harness.store.drivers import exclusive
    from harness.store.joining import keeping_out_releases
    from harness.store.ledger import Ledger

    ledger, survey = Ledger(root), claims.Survey(root)
    with keeping_out_releases(root), exclusive(root):
        claims.sweep(root)
        survey.refresh()
        keys = {key for need in survey.needs() for key in (need.key, *need.steps, *need.epochs)}
        files = checkpoints.inventory(ledger)
        needed = {file.path for file in files if file.kind in kinds and file.path.parent.name in keys}
        deleted = checkpoints.evict(ledger, kinds, float("inf"), needed)
    print(f"Freed {decimal(sum(file.size for file in deleted))}.")
    if needed:
        print(f"Kept {len(needed):,} checkpoint(s) that running commands or their jobs need.")


def _run(arguments: argparse.Namespace) -> int:
    from rich.filesize import decimal

    from harness.store import checkpoints
    from harness.store.folder import store_id
    from harness.store.ledger import Ledger

    if store_id(arguments.store) is None:
        raise InputError(f"There is no store in {arguments.store}. Name it with --store.")
    ledger = Ledger(arguments.store)
    if arguments.free:
        kinds = [kind for name, (kind, _) in KINDS.items() if {name, "all"} & set(arguments.free)]
        _free(arguments.store.resolve(), kinds)
    files = checkpoints.inventory(ledger)
    rows = [
        (name, sum(file.size for file in files if file.kind == kind), about)
        for name, (kind, about) in KINDS.items()
    ]
    rows.append(
        ("records", _record_bytes(arguments.store), "results, predictions, tokens, checkouts and databases")
    )
    rows.append(("free", checkpoints.free_bytes(ledger), "on this disk"))
    for name, size, about in rows:
        print(f"{name:<11}{decimal(size):>10}  {about}")
    return 0


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m harness.disk", description=__doc__)
    add_store_flag(parser)
    parser.add_argument("--free", nargs="+", choices=[*KINDS, "all"], help="delete these kinds of checkpoint")
    arguments = parser.parse_args(argv)
    return run_command(lambda: _run(arguments))


if __name__ == "__main__":
    sys.exit(main())
