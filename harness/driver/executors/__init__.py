"""Executors are the places where jobs run. `base.py` has their interface."""

from pkgutil import resolve_name

from harness.driver.executors.base import Executor
from harness.driver.executors.local import LocalExecutor
from harness.options import Options

EXECUTORS = {"ray": "harness.driver.executors.ray_cluster:RayExecutor"}
"""Each executor but the local one, as `module:Class`, by the field of `Options` that selects it."""


def open_executor(options: Options) -> Executor:
    """The executor that a command's flags ask for. By default jobs run on this machine."""
    for option, path in EXECUTORS.items():
        if getattr(options, option) is not None:
            return resolve_name(path)(options)
    return LocalExecutor(options)
