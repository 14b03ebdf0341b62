"""The versions, commit and machine behind a result."""

import platform
import subprocess
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from harness.training.hardware import cpu_name
from harness.training.trial import NUMERICS

LIBRARIES = ("ablation-harness", "torch", "transformers", "tokenizers", "numpy", "optuna", "mlflow")


@cache
def provenance(folder: Path) -> dict[str, str]:
    """The commit is that of the repository that holds the study."""
    found = {"python": platform.python_version(), "numerics": str(NUMERICS)}
    for name in LIBRARIES:
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    with suppress(OSError, subprocess.SubprocessError):
        command = ["git", "describe", "--always", "--abbrev=40", "--exclude=*", "--dirty= (with changes)"]
        found["git"] = subprocess.run(
            command, cwd=folder, capture_output=True, text=True, check=True, timeout=10
        ).stdout.strip()
    return found | {"machine": f"{cpu_name()}, {platform.system()}"}
