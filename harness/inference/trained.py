"""Bring a finished trial's selected weights back from the store, and apply them."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd

from analysis.ensembles import combine
from analysis.sources.store import find_one
from harness.data.examples import Examples
from harness.data.tokens import load_tokenizer, tokenise
from harness.errors import InputError, suggest
from harness.model.multitask import MultiTaskModel
from harness.model.source import tokenizer_path
from harness.records import ArmInfo
from harness.training.checkpoints import load_tensors
from harness.training.evaluation import predict
from harness.training.hardware import probe_hardware
from harness.training.ledger import WEIGHTS, Ledger, is_whole
from harness.training.predictions import prediction_table
from harness.training.trial import TaskSetup, Trial


@dataclass
class Member:
    trial: Trial
    ledger: Ledger
    weights: Path | None
    """None for an arm that trains nothing."""

    @cached_property
    def model(self) -> MultiTaskModel:
        trial, hardware = self.trial, probe_hardware()
        shapes = {name: task.head for name, task in trial.tasks.items()}
        model = MultiTaskModel(
            trial.encoder, trial.pooling, shapes, trial.seed, pretrained=self.weights is None
        )
        if self.weights:
            model.load_weights(load_tensors(self.weights)[0])
        model.bf16 = trial.bf16 and (hardware.bf16 or trial.device == "cpu")
        return model.to(hardware.device)

    def predict(self, task: str, examples: Examples) -> pd.DataFrame:
        tokenizer = load_tokenizer(tokenizer_path(self.trial.encoder, self.ledger.tokenizers))
        found = predict(self.model, task, tokenise(examples, tokenizer), self.trial.tasks[task].max_length)
        return prediction_table("new", task, examples.table, *found).to_pandas()


@dataclass(frozen=True)
class TrainedArm:
    """One seed of an arm, or of each member of an ensemble."""

    info: ArmInfo
    seed: int
    profile: str
    members: list[Member]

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
    """By default the study's baseline, at its first seed."""
    manifest = find_one(study, store, profile).manifest
    arms = {info.name: info for info in manifest.arms}
    name = arm or manifest.baseline or ""
    if name not in arms:
        raise InputError(f"--arm: '{manifest.name}' has no arm '{name}'. {suggest(name, arms)}")
    members = [arms[member] for member in arms[name].members or (name,)]
    seeds = list(members[0].trials)
    seed = seeds[0] if seed is None else seed
    if seed not in seeds:
        raise InputError(f"--seed {seed}: '{name}' has the seeds {', '.join(map(str, seeds))}.")
    loaded = [_member(Ledger(store), member, seed, manifest.command) for member in members]
    return TrainedArm(arms[name], seed, manifest.profile, loaded)


def _member(ledger: Ledger, arm: ArmInfo, seed: int, command: str) -> Member:
    key = arm.trials[seed]
    result = ledger.result(key)
    if result is None:
        raise InputError(
            f"'{arm.name}' has no finished trial for seed {seed} in {ledger.root}. Run: {command}"
        )
    trial = ledger.trial(key)
    if not isinstance(trial, Trial):
        raise InputError(f"'{arm.name}' was trained by your own function, so the store holds no model of it.")
    weights = (
        ledger.checkpoint(trial.states[result.selected_epoch], WEIGHTS) if result.selected_epoch else None
    )
    if weights and not is_whole(weights):
        raise InputError(
            f"The weights of '{arm.name}', seed {seed}, have been deleted to free space. Train them again, with "
            f"a --disk-budget that holds them: {command} --retrain"
        )
    return Member(trial, ledger, weights)
