"""What a study's record says of the software and the machine that ran the study."""

import platform
import subprocess
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from harness.hardware import probe_cpu

LIBRARIES = ("ablation-harness", "torch", "transformers", "tokenizers", "numpy", "optuna", "mlflow")


@cache
def provenance(folder: Path) -> dict[str, str]:
    """The library versions, the machine, and the commit of the repository that holds this folder."""
    found = {"python": platform.python_version()}
    for name in LIBRARIES:
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    with suppress(OSError, subprocess.SubprocessError):
        command = ["git", "describe", "--always", "--abbrev=40", "--exclude=*", "--dirty= (with changes)"]
        git = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True, timeout=10)
        found["git"] = git.stdout.strip()
    return found | {"machine": f"{probe_cpu().name}, {platform.system()}"}
