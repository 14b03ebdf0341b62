"""Detect a trial in a checkout that ran an installed package or a compiled module from a different version."""

from collections.abc import Collection
from pathlib import Path

from harness.trainers.user.checkout import Checkout
from harness.trainers.user.inputs import MODULE, Inputs, Project, is_file_input
from harness.trainers.user.tracer.sitecustomize import installed_copy_reason

COMPILED_MODULES = (".so", ".dylib")


def borrowed_code(checkout: Checkout, project: Project, inputs: Inputs, packages: Collection[str]) -> str:
    """Explain, as a clause, how a trial ran code from outside its checkout. Empty if the trial ran no such code.

    Args:
        checkout: The version of the code.
        project: The project in that checkout.
        inputs: What the trial was seen to depend on.
        packages: The names of the installed packages that the trial imported.
    """
    if not checkout.changed_modules and not checkout.changed_compiled:
        return ""
    names = project.ungrouped(inputs)
    files = [name for name in names if is_file_input(name)]
    sources = (Path(project.path(name)) for name in files if name.endswith(".py"))
    own_modules = {
        part
        for path in sources
        if path.is_relative_to(checkout.root)
        for part in path.relative_to(checkout.root).with_suffix("").parts
    }
    for module in checkout.changed_modules:
        if module not in own_modules and (module in packages or MODULE + module in names):
            return installed_copy_reason(module)
    for name in files:
        if (
            checkout.changed_compiled
            and name.endswith(COMPILED_MODULES)
            and Path(project.path(name)).is_symlink()
        ):
            return (
                f"it loaded {name}, which was built in the working tree, and this version has another "
                f"{checkout.changed_compiled}. Build it in the command, or in a step"
            )
    return ""
