"""Executors are the places where jobs run. `base.py` has their interface."""

from pkgutil import resolve_name

from harness.driver.executors.base import Executor
from harness.driver.executors.local import LocalExecutor
from harness.errors import InputError
from harness.options import Options

EXECUTORS = {
    "ray": "harness.driver.executors.ray_cluster:RayExecutor",
    "slurm": "harness.driver.executors.slurm_cluster:SlurmExecutor",
}
"""The cluster executors, as `module:Class`, by the name of the `Options` field that selects each."""


def open_executor(options: Options) -> Executor:
    """The executor that a command's flags ask for. By default jobs run on this machine."""
    chosen = [option for option in EXECUTORS if getattr(options, option) is not None]
    if len(chosen) > 1:
        raise InputError(f"Trials run in one place. Give only one of {' and '.join(chosen)}.")
    if chosen:
        return resolve_name(EXECUTORS[chosen[0]])(options)
    return LocalExecutor(options)
