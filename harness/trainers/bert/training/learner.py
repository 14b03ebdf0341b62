"""A model in training: its optimizer, its teacher, and the state that a checkpoint must hold."""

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

WORDS = "optimizer/words.live/"


class Learner:
    def __init__(
        self,
        trial: BertTrial,
        data: Mapping[str, Tokenised],
        pretrained: bool = True,
        static: bool | None = None,
        graphs: bool = True,
    ) -> None:
        """`static` pads steps to a few shapes, and is the default for minBERT on a GPU. With `graphs`, such
        steps are replayed as CUDA graphs.
        """
        self.trial, self.data = trial, data
        shapes = {name: task.head for name, task in trial.tasks.items()}
        self.model = MultiTaskModel(trial.encoder, trial.pooling, shapes, trial.seed, pretrained)
        self.model.to(trial.device)
        self.static = trial.device == "cuda" and self.model.encoder.packs if static is None else static
        self.graphs = graphs and self.static
        self.stepper: Stepper | None = None
        self._graphed: GraphedStepper | None = None
        self._loaded: dict[str, Tensor] = {}
        self._lora: LoraTwin | None = None
        self._number = 0

    def load(self, weights: dict[str, Tensor], state: dict[str, Tensor]) -> None:
        """With an empty `state`, the optimizer starts afresh."""
        self.drop_state()
        self.model.load_weights(weights)
        self._loaded = state

    def drop_state(self) -> None:
        """Free all but the weights."""
        self.stepper, self._graphed, self._lora, self._loaded = None, None, None, {}

    def weights(self) -> dict[str, Tensor]:
        """The model's, with LoRA merged. Call it before the model is evaluated."""
        if self._lora:
            self._lora.merge()
        return self.model.weights(self.trial.trained[self._number])

    def state(self) -> dict[str, Tensor]:
        """All that training needs beside the weights."""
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
        """Get ready for an epoch, counted from 1. `midway` says that the loaded state is from within it."""
        state, self._number = self.state(), number
        epoch, before = self.epoch, self.trial.epochs[max(number - 2, 0)]
        new_teacher = has_teacher(epoch.method) and epoch.horizon and not epoch.horizon.before and not midway
        same_tasks = [feed.task for feed in epoch.feeds] == [feed.task for feed in before.feeds]
        if self.stepper and epoch.method == self.stepper.method and same_tasks and not new_teacher:
            return
        if self._lora:
            self._lora.merge()
        self.drop_state()
        old_rows = state["rows"].numpy() if "rows" in state else np.empty(0, np.int64)
        self.model.words.merge()
        self.model.words.train_rows(np.union1d(old_rows, self._rows_needed(epoch)))
        same_lora = midway or _adapters(epoch.method) == _adapters(before.method)
        model = self._in_training(_part(state, "lora/") if same_lora else {})
        optimizer = optimizers.build_optimizer(model, epoch.method.optimizer, self.static)
        if midway or (same_lora and epoch.method.optimizer.name == before.method.optimizer.name):
            optimizers.load_named_state(optimizer, model, _part(self._widened(state, old_rows), "optimizer/"))
        teacher = None
        if has_teacher(epoch.method):
            teacher = copy.deepcopy(model).requires_grad_(False)
            teacher.load_state_dict({} if new_teacher else _part(state, "teacher/"), strict=False)
        # bf16 would round the published variant's perturbation away.
        bf16 = self.trial.bf16 and not _is_published(epoch.method)
        self.stepper = Stepper(model, optimizer, self.trial.tasks, epoch.method, teacher, bf16)
        if self.graphs:
            self._graphed = GraphedStepper(self.stepper)

    def _in_training(self, adapters: dict[str, Tensor]) -> MultiTaskModel:
        """The model, or under LoRA its twin, with these adapters or else new ones."""
        method = self.epoch.method
        if not method.lora:
            return self.model
        seed = stream_seed(self.trial.seed, "lora", self._number)
        self._lora = LoraTwin(self.model, method.lora, method.freeze_layers, seed)
        if adapters:
            self._lora.load(adapters)
        return self._lora.model

    def _rows_needed(self, epoch: Epoch) -> np.ndarray:
        if epoch.method.optimizer.weight_decay and epoch.method.trains_words:
            return np.arange(len(self.model.words.full))
        return np.concatenate([self.data[feed.task].vocabulary() for feed in epoch.feeds])

    def _widened(self, state: dict[str, Tensor], old_rows: np.ndarray) -> dict[str, Tensor]:
        """Rows that join the training start with the zero moments that they would have had all along."""
        live = self.model.words.live
        places = torch.from_numpy(np.searchsorted(self.model.words.rows, old_rows)).to(live.device)
        return state | {
            name: torch.zeros_like(live).index_copy_(0, places, value.to(live.device))
            for name, value in state.items()
            if name.startswith(WORDS) and value.ndim
        }

    def step(self, index: int, step: Step) -> None:
        assert self.stepper
        epoch, position = self.epoch, (self.trial.seed, self._number, index)
        method = epoch.method
        update = make_update(step, position, self.data, self.trial.tasks, self.model, method, self.static)
        masks = Masks(
            method.dropout.encoder,
            method.dropout.head,
            stream(*position, "dropout"),
            repeat=_is_published(method),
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


def _adapters(method: Method) -> object:
    """Equal for two methods if one can go on with the other's LoRA adapters."""
    return method.lora and (method.lora, method.freeze_layers)


def _is_published(method: Method) -> bool:
    """Whether it has SMART as its paper gives it."""
    return method.smart is not None and method.smart.variant == "paper"


def _part(state: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): value for name, value in state.items() if name.startswith(prefix)}
