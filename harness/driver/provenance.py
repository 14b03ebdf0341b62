"""What a study's record says of the software and the machine that ran the study."""

import platform
import subprocess
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from harness.hardware import probe_cpu

LIBRARIES = ("ablation-harness", "torch", "transformers", "tokenizers", "numpy", "optuna", "mlflow")


def _git(folder: Path, *words: str) -> str:
    """The output of `git` with the arguments `words`, run in `folder` without refreshing the user's index."""
    command = ["git", "--no-optional-locks", *words]
    return subprocess.run(
        command, cwd=folder, capture_output=True, text=True, check=True, timeout=10
    ).stdout.strip()


@cache
def provenance(folder: Path) -> dict[str, str]:
    """The library versions, the machine, and the commit of the repository that holds this folder."""
    found = {"python": platform.python_version()}
    for name in LIBRARIES:
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    with suppress(OSError, subprocess.SubprocessError):
        found["git"] = _git(folder, "rev-parse", "--verify", "HEAD")
        if _git(folder, "status", "--porcelain", "--untracked-files=no"):
            found["git"] += " (with changes)"
    return found | {"machine": f"{probe_cpu().name}, {platform.system()}"}
