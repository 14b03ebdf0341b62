"""Read a training run of Ultralytics: `results.csv`, beside `args.yaml` or YOLOv5's `opt.yaml`."""

import re

import numpy as np

from harness.formats.documents import read_settings
from harness.formats.logged_run import Folder, LoggedRun, as_number, csv_rows, curves_of_rows

TOOL = "Ultralytics"
HEADER = re.compile(rb"\W*epoch\W.*metrics/(mAP|accuracy_top1)")
PLACES = ("name", "project", "save_dir", "exist_ok", "resume")
"""The arguments that say where a run was written, and not how it trained."""
FITNESS = re.compile(r"metrics/(mAP50-95|mAP_0.5:0.95|accuracy_top1)")
"""The metrics by which Ultralytics mostly picks `best.pt`. Their exact weights depend on the version."""


def read_runs(folder: Folder) -> list[LoggedRun]:
    """The training run in a folder, or none if the folder is not one."""
    arguments = folder.first_of("args.yaml", "opt.yaml")
    results = folder.first_of("results.csv")
    if results and not HEADER.match(results.read_bytes()[:2000]):
        return []
    settings = read_settings(arguments) if arguments else {}
    if not results and not {"imgsz", "epochs", "patience", "exist_ok"} <= settings.keys():
        return []
    run = LoggedRun(folder.path, TOOL, clock="epoch", parts=folder.subfolders)
    run.settings = {name: value for name, value in settings.items() if name not in PLACES}
    if results:
        run.curves = curves_of_rows(csv_rows(results), "epoch")
    if run.curves and not _has_ended(run, folder):
        run.state = "unfinished"
    elif run.curves:
        run.about_result = "Ultralytics prints the figures of its best epoch, which --result best gives"
    return [run]


def _has_ended(run: LoggedRun, folder: Folder) -> bool:
    """Whether the run reached its last epoch, or may have been stopped by its patience or its limit of time."""
    planned, patience = as_number(run.settings.get("epochs")), as_number(run.settings.get("patience"))
    if planned is None or "results.png" in folder.names or run.settings.get("time"):
        return True
    # Early versions count the epochs from 0.
    first = min(curve.steps[0] for curve in run.curves.values())
    if run.last_step + (first == 0) >= planned:
        return True
    fitness = (curve for name, curve in run.curves.items() if FITNESS.match(name) or "mAP50(" in name)
    best_epochs = [curve.steps[np.nan_to_num(curve.values).argmax()] for curve in fitness]
    return bool(patience) and any(run.last_step - best >= 0.9 * (patience or 0) for best in best_epochs)
