"""The `harness` program: `harness study FILE` is `python -m harness.study FILE`."""

import runpy
import sys
from pathlib import Path

from harness.errors import suggest

COMMANDS = {
    "study": ("harness.study", "Run or resume studies"),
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


def main() -> int:
    name = sys.argv[1] if sys.argv[1:] else "--help"
    if name in ("-h", "--help", "help"):
        rows = "".join(f"  {command:<9}{about}\n" for command, (_, about) in COMMANDS.items())
        print(f"usage: harness COMMAND [...]\n\n{rows}\nEach command takes --help.")
        return 0
    if name not in COMMANDS:
        print(f"error: there is no command '{name}'. {suggest(name, COMMANDS)}", file=sys.stderr)
        return 2
    # As under `python -m`, a study can import from the working folder.
    sys.path.append(str(Path.cwd()))
    del sys.argv[1]
    runpy.run_module(COMMANDS[name][0], run_name="__main__", alter_sys=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
