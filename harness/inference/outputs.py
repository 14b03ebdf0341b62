"""Write a trained arm's predictions: as CSV for any file, or as the course's submission files."""

from pathlib import Path

from analysis.tables.plain import csv_text
from harness.data.course import SUBMISSIONS
from harness.data.source import DataSource
from harness.data.tasks import load_task, read_unlabelled
from harness.errors import InputError, suggest
from harness.files import write_text
from harness.inference.trained import TrainedArm
from harness.spec.task import Task


def predictions_csv(arm: TrainedArm, task: str | None, file: Path, text: list[str] | None) -> str:
    """Labels are written as the training data wrote them."""
    tasks = arm.tasks
    task = task or (next(iter(tasks)) if len(tasks) == 1 else "")
    if task not in tasks:
        raise InputError(f"--task: say which task to predict. {suggest(task, tasks)}")
    setup = tasks[task]
    examples = read_unlabelled(file, pairs=setup.pairs, text=text)
    frame = arm.predict(task, examples)
    columns = {name: frame[name].tolist() for name in ("id", "text_a", "text_b", "prediction")}
    if not setup.pairs:
        del columns["text_b"]
    if setup.info.classes:
        indices = [int(index) for index in columns["prediction"]]
        columns["prediction"] = [_as_written(setup.values[index]) for index in indices]
        if setup.info.classes != setup.values:
            columns["class"] = [setup.info.classes[index] for index in indices]
        if frame["probabilities"].notna().all():
            pairs = zip(frame["probabilities"], indices, strict=True)
            columns["probability"] = [round(float(shares[index]), 6) for shares, index in pairs]
    return csv_text(list(columns), zip(*columns.values(), strict=True))


def _as_written(label: str) -> str | int:
    """As a number where it is one, so that -1 is not guarded like a spreadsheet formula."""
    return int(label) if label.startswith("-") and label[1:].isdecimal() else label


def write_submissions(arm: TrainedArm, source: DataSource, folder: Path) -> list[Path]:
    """Whole dev and test splits, whatever sample the study was scored on."""
    tasks = {name: task.info.dataset for name, task in arm.tasks.items() if task.info.dataset in SUBMISSIONS}
    if not tasks:
        raise InputError("This arm has none of the course's tasks (sst, qqp, sts). Give a FILE to predict.")
    loaded = {name: load_task(Task(dataset=dataset), source) for name, dataset in tasks.items()}
    written = []
    for name, data in loaded.items():
        submission = SUBMISSIONS[str(tasks[name])]
        for split in ("dev", "test"):
            if split in data.splits:
                frame = arm.predict(name, data.splits[split])
                rows = (
                    f"{row} , {submission.number(value)} \n"
                    for row, value in zip(frame["id"], frame["prediction"], strict=True)
                )
                written.append(folder / submission.file(split))
                write_text(written[-1], f"id \t {submission.heading} \n{''.join(rows)}")
    return written
