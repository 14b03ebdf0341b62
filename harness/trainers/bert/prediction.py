"""Apply a trained arm to new texts, and write its predictions as CSV or as the course's submission files."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd

from analysis.arms import ArmReader
from analysis.ensembles import combine
from analysis.search import read_search
from analysis.sources.store import find_one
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
    trial: BertTrial
    ledger: Ledger
    weights: Path | None
    """None for an arm that trains nothing."""
    key: str
    result: Result

    @cached_property
    def model(self) -> MultiTaskModel:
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
        bf16 = self.trial.bf16 and (hardware.bf16 or self.trial.device == hardware.device == "cpu")
        found = predict(
            self.model, task, tokenise(examples, tokenizer), self.trial.tasks[task].max_length, bf16
        )
        return prediction_table("new", task, examples.table, *found).to_pandas()


@dataclass(frozen=True)
class TrainedArm:
    """One seed of an arm, or of each member of an ensemble."""

    info: ArmInfo
    seed: int
    study: StoredStudy
    members: list[Member]

    @property
    def profile(self) -> str:
        return self.study.manifest.profile

    def choose_task(self, task: str | None) -> str:
        task = task or (next(iter(self.tasks)) if len(self.tasks) == 1 else "")
        if task not in self.tasks:
            raise InputError(f"--task: say which task is meant. {suggest(task, self.tasks)}")
        return task

    @property
    def tasks(self) -> dict[str, TaskSetup]:
        first, *others = (member.trial.tasks for member in self.members)
        return {name: task for name, task in first.items() if all(name in other for other in others)}

    def predict(self, task: str, examples: Examples) -> pd.DataFrame:
        frames = [member.predict(task, examples) for member in self.members]
        return (
            combine(frames, {task: self.tasks[task].info}, self.info.combine)
            if self.info.members
            else frames[0]
        )


def load_arm(study: str, arm: str | None, seed: int | None, store: Path, profile: str | None) -> TrainedArm:
    """By default the study's baseline, or else its search's winner, at its first seed."""
    stored = find_one(study, store, profile)
    manifest, reader = stored.manifest, ArmReader(stored.load())
    arms, name = reader.infos, arm or manifest.baseline or _winner(reader)
    if name not in arms:
        raise InputError(f"--arm: '{manifest.name}' has no arm '{name}'. {suggest(name, arms)}")
    members = [arms[member] for member in arms[name].members or (name,)]
    seeds = [repeat.seed for repeat in members[0].trials]
    seed = seeds[0] if seed is None else seed
    if seed not in seeds:
        raise InputError(f"--seed {seed}: '{name}' has the seeds {', '.join(map(str, seeds))}.")
    return TrainedArm(
        arms[name], seed, stored, [_member(Ledger(store), reader, item, seed) for item in members]
    )


def _winner(reader: ArmReader) -> str:
    search, manifest = read_search(reader), reader.study.manifest
    if not (search and search.best):
        raise InputError(f"No point of '{manifest.name}' has finished. Run: {manifest.command}")
    return search.best.info.name


def _member(ledger: Ledger, reader: ArmReader, arm: ArmInfo, seed: int) -> Member:
    key, command = arm.trials[Repeat(seed)], reader.study.manifest.command
    result, shown = ledger.result(key), reader.results(arm.name).get(seed)
    if result is None or shown is None:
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
    # Labels are in no key, so the stored trial has those of whichever study trained it first.
    tasks = {
        name: task.model_copy(
            update={"info": shown.tasks[name], "values": shown.tasks[name].values or task.values}
        )
        for name, task in trial.tasks.items()
    }
    return Member(trial.model_copy(update={"tasks": tasks}), ledger, weights, key, shown)


def predictions_csv(arm: TrainedArm, task: str | None, file: Path, text: list[str] | None) -> str:
    """Labels are written as the training data wrote them."""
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
