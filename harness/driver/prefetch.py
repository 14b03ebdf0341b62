"""Download and tokenise all that studies need, for nodes with no network."""

from contextlib import closing
from dataclasses import replace

from rich.console import Console

from harness.driver.local_executor import LocalExecutor
from harness.driver.options import Options
from harness.driver.planning import plan_studies
from harness.spec.study import Study
from harness.store.folder import create_store
from harness.training.ledger import Ledger


def prefetch(studies: list[Study], options: Options, console: Console) -> None:
    """The node that trains may have a GPU where this one has none, so `auto` fetches for both cases."""
    create_store(options.store)
    ledger = Ledger(options.store.resolve())
    with closing(LocalExecutor(options)) as executor:
        for study in studies:
            auto = (options.profile or study.file.profile) == "auto" and not study.file.trainer
            for profile in ("full", "quick") if auto else (options.profile,):
                plan_studies([study], ledger, executor, replace(options, profile=profile), console)
    console.print("Everything is downloaded and tokenised. On offline nodes, set HF_HUB_OFFLINE=1.")
