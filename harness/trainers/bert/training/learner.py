"""A model in training, with the optimizer, SMART's teacher, and the state that a checkpoint must hold."""

import copy
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from harness.streams import stream, stream_seed
from harness.trainers.bert.model.dropout import Masks
from harness.trainers.bert.model.multitask import MultiTaskModel
from harness.trainers.bert.schedules import Epoch, Method, Step, has_teacher
from harness.trainers.bert.tokens import Tokenised
from harness.trainers.bert.training import optimizers, smart
from harness.trainers.bert.training.batches import make_update
from harness.trainers.bert.training.device import to_device
from harness.trainers.bert.training.freezing import LoraTwin
from harness.trainers.bert.training.graphs import GraphedStepper
from harness.trainers.bert.training.step import Meter, Stepper
from harness.trainers.bert.trial import BertTrial

WORD_STATE = "optimizer/words.live/"
"""The prefix of the optimizer's state for the word embeddings."""


class Learner:
    """Trains one trial's model. Call `begin` for each epoch, and then `step` for each of the epoch's steps.

    Args:
        trial: The trial to train.
        data: Each task's training examples.
        pretrained: Whether to read the encoder's weights. False if the caller will `load` others.
        static: Whether to pad steps to a few shapes. By default, only minBERT on a GPU does.
        graphs: Whether steps of static shape are replayed as CUDA graphs.
    """

    def __init__(
        self,
        trial: BertTrial,
        data: Mapping[str, Tokenised],
        pretrained: bool = True,
        static: bool | None = None,
        graphs: bool = True,
    ) -> None:
        self.trial = trial
        self.data = data
        shapes = {name: task.head for name, task in trial.tasks.items()}
        self.model = MultiTaskModel(trial.encoder, trial.pooling, shapes, trial.seed, pretrained)
        self.model.to(trial.device)
        if static is None:
            static = trial.device == "cuda" and self.model.encoder.packs
        self.static = static
        self.graphs = graphs and self.static
        self.stepper: Stepper | None = None
        self._graphed: GraphedStepper | None = None
        self._loaded: dict[str, Tensor] = {}
        """The state from a checkpoint, until `begin` builds an optimizer from it."""
        self._lora: LoraTwin | None = None
        self._number = 0
        """The number of the current epoch, from 1."""

    def load(self, weights: dict[str, Tensor], state: dict[str, Tensor]) -> None:
        """Load what `weights` and `state` gave. With an empty `state`, the optimizer starts afresh."""
        self.drop_state()
        self.model.load_weights(weights)
        self._loaded = state

    def drop_state(self) -> None:
        """Free the optimizer, the teacher, LoRA's twin and the CUDA graphs. The model's weights stay."""
        self.stepper = None
        self._graphed = None
        self._lora = None
        self._loaded = {}

    def weights(self) -> dict[str, Tensor]:
        """Merge LoRA into the model, and return the model's weights. Call this before evaluating the model."""
        if self._lora:
            self._lora.merge()
        return self.model.weights(self.trial.trained_tasks[self._number])

    def state(self) -> dict[str, Tensor]:
        """All that resuming needs beside the weights: the word rows in training, optimizer, LoRA and teacher."""
        if self.stepper is None:
            return self._loaded
        state = {"rows": torch.from_numpy(self.model.words.rows)}
        named = optimizers.named_state(self.stepper.optimizer, self.stepper.model)
        state |= {f"optimizer/{name}": value for name, value in named.items()}
        if self._lora:
            state |= {f"lora/{name}": value for name, value in self._lora.state().items()}
        if self.stepper.teacher:
            trained = tuple(f"heads.of {feed.task}." for feed in self.epoch.feeds)
            for name, value in self.stepper.teacher.named_parameters():
                if not name.startswith("heads.") or name.startswith(trained):
                    state[f"teacher/{name}"] = value
        return state

    @property
    def epoch(self) -> Epoch:
        return self.trial.epochs[self._number - 1]

    @property
    def meter(self) -> Meter:
        assert self.stepper
        return self.stepper.meter

    def begin(self, number: int, midway: bool = False) -> None:
        """Get ready to train an epoch, carrying over whatever state the epoch can continue from.

        Args:
            number: The epoch's number, from 1.
            midway: Whether the loaded state was saved in the middle of this epoch.
        """
        state = self.state()
        self._number = number
        epoch, method = self.epoch, self.epoch.method
        previous = self.trial.epochs[max(number - 2, 0)]
        starts_stage = epoch.horizon is not None and not epoch.horizon.before and not midway
        new_teacher = has_teacher(method) and starts_stage
        same_tasks = [feed.task for feed in epoch.feeds] == [feed.task for feed in previous.feeds]
        if self.stepper and method == self.stepper.method and same_tasks and not new_teacher:
            return

        if self._lora:
            self._lora.merge()
        self.drop_state()
        old_rows = state["rows"].numpy() if "rows" in state else np.empty(0, np.int64)
        self.model.words.merge()
        self.model.words.train_rows(np.union1d(old_rows, self._rows_needed(epoch)))

        same_lora = midway or _same_lora(method, previous.method)
        model = self._model_to_train(_under_prefix(state, "lora/") if same_lora else {})
        optimizer = optimizers.build_optimizer(model, method.optimizer, self.static)
        if midway or (same_lora and method.optimizer.name == previous.method.optimizer.name):
            optimizer_state = _under_prefix(self._with_new_rows(state, old_rows), "optimizer/")
            optimizers.load_named_state(optimizer, model, optimizer_state)
        teacher = None
        if has_teacher(method):
            teacher = copy.deepcopy(model).requires_grad_(False)
            if not new_teacher:
                teacher.load_state_dict(_under_prefix(state, "teacher/"), strict=False)
        # bf16 would round away the tiny perturbation of SMART's `paper` variant.
        bf16 = self.trial.bf16 and not _has_paper_smart(method)
        self.stepper = Stepper(model, optimizer, self.trial.tasks, method, teacher, bf16)
        if self.graphs:
            self._graphed = GraphedStepper(self.stepper)

    def _model_to_train(self, adapters: dict[str, Tensor]) -> MultiTaskModel:
        """The model, or under LoRA a twin with the given adapters. If `adapters` is empty, new ones are drawn."""
        method = self.epoch.method
        if not method.lora:
            return self.model
        seed = stream_seed(self.trial.seed, "lora", self._number)
        self._lora = LoraTwin(self.model, method.lora, method.freeze_layers, seed)
        if adapters:
            self._lora.load(adapters)
        return self._lora.model

    def _rows_needed(self, epoch: Epoch) -> np.ndarray:
        """The rows of the word table that an epoch can change. Weight decay reaches every row."""
        if epoch.method.optimizer.weight_decay and epoch.method.trains_words:
            return np.arange(len(self.model.words.full))
        return np.concatenate([self.data[feed.task].vocabulary() for feed in epoch.feeds])

    def _with_new_rows(self, state: dict[str, Tensor], old_rows: np.ndarray) -> dict[str, Tensor]:
        """Extend the optimizer's state for the word table from `old_rows` to all the rows in training.

        A new row starts with the zero moments that it would have had all along.
        """
        live = self.model.words.live
        places = torch.from_numpy(np.searchsorted(self.model.words.rows, old_rows)).to(live.device)
        return state | {
            name: torch.zeros_like(live).index_copy_(0, places, value.to(live.device))
            for name, value in state.items()
            if name.startswith(WORD_STATE) and value.ndim
        }

    def step(self, index: int, step: Step) -> None:
        """Take one optimizer step. `index` counts the current epoch's steps from 0."""
        assert self.stepper
        epoch, method = self.epoch, self.epoch.method
        position = (self.trial.seed, self._number, index)
        update = make_update(step, position, self.data, self.trial.tasks, self.model, method, self.static)
        masks = Masks(
            method.dropout.encoder,
            method.dropout.head,
            stream(*position, "dropout"),
            repeat=_has_paper_smart(method),
            native=self.static or self.trial.device == "cuda",
        )
        rate = optimizers.learning_rate(method.optimizer, epoch.horizon, index)
        optimizers.set_rate(self.stepper.optimizer, rate)
        if self._graphed:
            self._graphed.step(update, masks, stream_seed(*position, "dropout"))
        else:
            if masks.native:
                torch.cuda.manual_seed(stream_seed(*position, "dropout"))
            self.stepper.step(to_device(update, self.model.device), masks)
        if self.stepper.teacher and epoch.horizon:
            momentum = smart.teacher_momentum(epoch.horizon.before + index, epoch.horizon.total)
            with torch.no_grad():
                torch._foreach_lerp_(
                    list(self.stepper.teacher.parameters()),
                    list(self.stepper.model.parameters()),
                    1 - momentum,
                )


def _same_lora(first: Method, second: Method) -> bool:
    """Whether one method can continue with the other's LoRA adapters, or neither has any."""
    if first.lora != second.lora:
        return False
    return first.lora is None or first.freeze_layers == second.freeze_layers


def _has_paper_smart(method: Method) -> bool:
    """Whether a method uses the `paper` variant of SMART."""
    return method.smart is not None and method.smart.variant == "paper"


def _under_prefix(state: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """The tensors whose names start with `prefix`, named without the prefix."""
    return {name.removeprefix(prefix): value for name, value in state.items() if name.startswith(prefix)}
