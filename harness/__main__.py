"""The `harness` program: `harness study FILE` is `python -m harness.study FILE`."""

import runpy
import sys
from pathlib import Path

from harness.errors import suggest

COMMANDS = {
    "study": ("harness.study", "Run or resume studies"),
    "gate": ("harness.gate", "Say whether a change to your code is better than a git ref"),
    "status": ("harness.status", "Show what is running, finished and failed"),
    "report": ("analysis.report", "Rebuild reports from the store"),
    "runs": ("analysis.runs", "Report runs that were made elsewhere"),
    "compare": ("analysis.compare", "Compare arms of different studies"),
    "score": ("analysis.score", "Score prediction files that were made elsewhere"),
    "predict": ("harness.predict", "Apply a trained arm to a file"),
    "export": ("harness.export", "Export a trained arm for transformers or MLflow's registry"),
    "data": ("harness.data", "Show how a data file is read"),
    "ui": ("harness.ui", "Browse the runs in MLflow"),
    "disk": ("harness.disk", "Show and free the store's space"),
    "bench": ("harness.bench", "Time the training step against other implementations"),
}
"""By command name, the module that runs the command and a line of help."""


def main() -> int:
    if len(sys.argv) < 2 or sys.argv[1] in ("-h", "--help", "help"):
        rows = "".join(f"  {command:<9}{about}\n" for command, (_, about) in COMMANDS.items())
        print(f"usage: harness COMMAND [...]\n\n{rows}\nEach command takes --help.")
        return 0
    name = sys.argv[1]
    if name not in COMMANDS:
        print(f"error: there is no command '{name}'. {suggest(name, COMMANDS)}", file=sys.stderr)
        return 2
    # As under `python -m`, a study can import from the working folder.
    sys.path.append(str(Path.cwd()))
    del sys.argv[1]
    module, _ = COMMANDS[name]
    runpy.run_module(module, run_name="__main__", alter_sys=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
