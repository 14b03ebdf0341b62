"""Apply a trained arm to new texts, and write the predictions as CSV or as the course's submission files."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd

from analysis.arms import ArmReader
from analysis.ensembles import combine
from analysis.search import read_search
from analysis.sources.store import find_one
from analysis.stats.estimators import ESTIMATORS
from analysis.tables.plain import csv_text
from harness.data.catalog.datasets import SUBMISSIONS
from harness.data.examples import Examples
from harness.data.loading import load_task, read_unlabelled
from harness.data.source import DataSource
from harness.data.task import Task
from harness.errors import InputError, suggest
from harness.files import write_text
from harness.hardware import probe_hardware
from harness.records import ArmInfo, Repeat, Result
from harness.store.ledger import Ledger
from harness.store.predictions import prediction_table
from harness.store.record import StoredStudy
from harness.trainers.bert.keys import TaskSetup
from harness.trainers.bert.model.multitask import MultiTaskModel
from harness.trainers.bert.model.source import ensure_tokenizer
from harness.trainers.bert.tokens import load_tokenizer, tokenise
from harness.trainers.bert.training.evaluation import predict
from harness.trainers.bert.training.saving import load_tensors
from harness.trainers.bert.trial import BertTrial, is_whole
from harness.trainers.registry import parse_trial


@dataclass
class Member:
    """One trained model: a plain arm's trial, or the trial of one member of an ensemble."""

    trial: BertTrial
    ledger: Ledger
    weights: Path | None
    """The checkpoint of the selected epoch. None for an arm that trains nothing."""
    key: str
    """The key under which the trial's result is stored."""
    result: Result

    @cached_property
    def model(self) -> MultiTaskModel:
        """The trained model, on this machine's device."""
        trial = self.trial
        shapes = {name: task.head for name, task in trial.tasks.items()}
        model = MultiTaskModel(
            trial.encoder, trial.pooling, shapes, trial.seed, pretrained=self.weights is None
        )
        if self.weights:
            model.load_weights(load_tensors(self.weights)[0])
        return model.to(probe_hardware().device)

    def predict(self, task: str, examples: Examples) -> pd.DataFrame:
        tokenizer = load_tokenizer(ensure_tokenizer(self.trial.encoder, self.ledger.tokenizers))
        hardware = probe_hardware()
        # A model that was trained in bf16 predicts in bf16 on a GPU that has it, or on a CPU if trained on one.
        bf16 = self.trial.bf16 and (hardware.bf16 or self.trial.device == hardware.device == "cpu")
        max_length = self.trial.tasks[task].max_length
        predictions = predict(self.model, task, tokenise(examples, tokenizer), max_length, bf16)
        return prediction_table("new", task, examples.table, *predictions).to_pandas()


@dataclass(frozen=True)
class TrainedArm:
    """An arm's trained model for one seed. An ensemble has a model for each member."""

    info: ArmInfo
    seed: int
    study: StoredStudy
    members: list[Member]

    @property
    def profile(self) -> str:
        return self.study.manifest.profile

    def choose_task(self, task: str | None) -> str:
        """Check the task that the user named. If none was named, the arm must have only one."""
        if not task and len(self.tasks) == 1:
            return next(iter(self.tasks))
        if not task or task not in self.tasks:
            raise InputError(f"--task: say which task is meant. {suggest(task or '', self.tasks)}")
        return task

    @property
    def tasks(self) -> dict[str, TaskSetup]:
        """The tasks that all the members have, by name."""
        first, *others = (member.trial.tasks for member in self.members)
        return {name: task for name, task in first.items() if all(name in other for other in others)}

    def predict(self, task: str, examples: Examples) -> pd.DataFrame:
        """Predict one task, in the columns of stored predictions. An ensemble's members are combined."""
        frames = [member.predict(task, examples) for member in self.members]
        if self.info.members:
            return combine(frames, {task: self.tasks[task].info}, self.info.combine)
        return frames[0]


def load_arm(study: str, arm: str | None, seed: int | None, store: Path, profile: str | None) -> TrainedArm:
    """Find an arm's trained model in a store. Raises InputError if the result or the weights are missing.

    Args:
        study: The study, as the user names it on the command line.
        arm: The arm's name. The default is the study's baseline, or else the best point of its search.
        seed: The seed. The default is the arm's first.
        store: The store's folder.
        profile: The profile under which the study ran, to choose among several.
    """
    stored = find_one(study, store, profile)
    manifest = stored.manifest
    reader = ArmReader(stored.load())
    arms = reader.infos
    name = arm or manifest.baseline or _best_search_point(reader)
    if name not in arms:
        raise InputError(f"--arm: '{manifest.name}' has no arm '{name}'. {suggest(name, arms)}")
    member_arms = [arms[member] for member in arms[name].members or (name,)]
    seeds = [repeat.seed for repeat in member_arms[0].trials]
    if seed is None:
        seed = seeds[0]
    if seed not in seeds:
        raise InputError(f"--seed {seed}: '{name}' has the seeds {', '.join(map(str, seeds))}.")
    members = [_load_member(Ledger(store), reader, member, seed) for member in member_arms]
    return TrainedArm(arms[name], seed, stored, members)


def _best_search_point(reader: ArmReader) -> str:
    search = read_search(reader, ESTIMATORS[reader.study.manifest.aggregate])
    manifest = reader.study.manifest
    if not (search and search.best):
        raise InputError(f"No point of '{manifest.name}' has finished. Run: {manifest.command}")
    return search.best.info.name


def _load_member(ledger: Ledger, reader: ArmReader, arm: ArmInfo, seed: int) -> Member:
    command = reader.study.manifest.command
    if Repeat(seed) not in arm.trials:
        raise InputError(
            f"'{arm.name}' was cross-validated, so it has no one model. To train one, run: {command} --set folds=null"
        )
    key = arm.trials[Repeat(seed)]
    result = ledger.result(key)
    study_result = reader.results(arm.name).get(Repeat(seed))
    if result is None or study_result is None:
        raise InputError(
            f"'{arm.name}' has no finished trial for seed {seed} in {ledger.root}. Run: {command}"
        )
    trial = parse_trial(ledger.trial(key))
    if not isinstance(trial, BertTrial):
        raise InputError(f"'{arm.name}' was trained by your own code, so the store holds no model of it.")
    weights = trial.model_files(ledger, result)[0] if result.selected_epoch else None
    if weights and not is_whole(weights):
        raise InputError(
            f"The weights of '{arm.name}', seed {seed}, have been deleted to free space. Train them again, with "
            f"a --disk-budget that holds them: {command} --retrain"
        )
    # Class labels are in no key, so the stored trial has the labels of whichever study trained it first.
    tasks = {}
    for name, task in trial.tasks.items():
        info = study_result.tasks[name]
        tasks[name] = task.model_copy(update={"info": info, "values": info.values or task.values})
    return Member(trial.model_copy(update={"tasks": tasks}), ledger, weights, key, study_result)


def predictions_csv(arm: TrainedArm, task: str | None, file: Path, text: list[str] | None) -> str:
    """Predict the texts in a file, and return a CSV table. Labels are spelled as in the training data.

    Args:
        arm: The trained arm.
        task: The task to predict, which may be None if the arm has only one.
        file: The texts, with no labels.
        text: The names of the file's text columns, or None to detect them.
    """
    task = arm.choose_task(task)
    setup = arm.tasks[task]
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
    """Turn a negative whole label into a number, so that the CSV does not escape -1 as a spreadsheet formula."""
    if label.startswith("-") and label[1:].isdecimal():
        return int(label)
    return label


def write_submissions(arm: TrainedArm, source: DataSource, folder: Path) -> list[Path]:
    """Write the course's submission files into `folder`, and return the paths.

    The files cover the whole dev and test splits, whatever sample the study was scored on.
    """
    tasks = {name: task.info.dataset for name, task in arm.tasks.items() if task.info.dataset in SUBMISSIONS}
    if not tasks:
        raise InputError("This arm has none of the course's tasks (sst, qqp, sts). Give a FILE to predict.")
    loaded = {name: load_task(Task(dataset=dataset), source) for name, dataset in tasks.items()}
    written = []
    for name, data in loaded.items():
        submission = SUBMISSIONS[str(tasks[name])]
        for split in ("dev", "test"):
            if split not in data.splits:
                continue
            frame = arm.predict(name, data.splits[split])
            rows = (
                f"{row} , {submission.number(value)} \n"
                for row, value in zip(frame["id"], frame["prediction"], strict=True)
            )
            path = folder / submission.file(split)
            write_text(path, f"id \t {submission.heading} \n{''.join(rows)}")
            written.append(path)
    return written
