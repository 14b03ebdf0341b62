"""The files of the `project` fixture."""

import os
from pathlib import Path


def put(name, text):
    (path := Path(os.path.normpath(f"project/{name}"))).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def calls():
    return len(Path("project/calls").read_text())
