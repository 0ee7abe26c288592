"""Lets the validation nodes decide when training ends, and which weights it leaves."""

import copy
import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from torch import nn

STOPPINGS = ("best", "paper")
PAPER_EPOCHS, _PAPER_WINDOW = 200, 10
_MOST_EPOCHS, _PATIENT_STEPS = 1000, 100
# Smaller gains are noise, and would keep a finished run going.
_LOSS_GAIN, _ACCURACY_GAIN = 0.01, 0.001
_LOSS_SAY = 5


class Validation(NamedTuple):
    loss: float
    accuracy: float
    weighted_accuracy: float  # each node counts as much as in the loss
    nodes: float  # as many nodes of equal weight would be as telling

    @property
    def merit(self) -> float:
        """The accuracy of a few nodes is partly luck, so the fewer, the more the loss counts."""
        return self.weighted_accuracy - _LOSS_SAY * self.loss / math.sqrt(self.nodes)


class Stopping(Protocol):
    epochs: int
    watches_weight_decay: bool  # whether the validation loss includes that penalty

    def is_done(self, model: nn.Module, found: Validation) -> bool:
        """Called after each epoch."""

    def finish(self, model: nn.Module) -> None:
        """Leaves the weights that are to be kept in `model`."""


def stopping_rule(
    name: str, epochs: int | None, patience: int | None, steps_per_epoch: int
) -> Stopping:
    if name not in STOPPINGS:
        raise ValueError(f"stopping is {name!r}; use one of {STOPPINGS}")
    if name == "paper":
        window = _PAPER_WINDOW if patience is None else patience
        return _LossRises(PAPER_EPOCHS if epochs is None else epochs, window, [])
    if patience is None:
        patience = max(_PAPER_WINDOW, _PATIENT_STEPS // steps_per_epoch)
    return _KeepsBest(_MOST_EPOCHS if epochs is None else epochs, patience)


@dataclass
class _LossRises:
    """The rule in the code of Kipf and Welling, which keeps the last weights."""

    epochs: int
    window: int
    losses: list[float]
    watches_weight_decay: bool = True

    def is_done(self, model: nn.Module, found: Validation) -> bool:
        earlier, is_warm = self.losses[-self.window :], 0 < self.window < len(self.losses)
        self.losses.append(found.loss)
        return is_warm and found.loss > sum(earlier) / self.window

    def finish(self, model: nn.Module) -> None:
        pass


@dataclass
class _KeepsBest:
    """Keeps the weights of most merit, and waits while either the loss or the accuracy improves.

    Neither is enough alone: accuracy can stand still while a model starts to learn, and the loss
    can rise while it only becomes too sure of itself.
    """

    epochs: int
    patience: int
    watches_weight_decay: bool = False
    waited: int = 0
    loss_to_beat: float = math.inf
    accuracy_to_beat: float = -math.inf
    best_merit: float = -math.inf
    best_state: dict[str, Any] | None = None

    def is_done(self, model: nn.Module, found: Validation) -> bool:
        if found.merit > self.best_merit:
            self.best_merit, self.best_state = found.merit, copy.deepcopy(model.state_dict())
        self.waited += 1
        if found.loss < self.loss_to_beat:
            self.waited, self.loss_to_beat = 0, found.loss * (1 - _LOSS_GAIN)
        if found.weighted_accuracy > self.accuracy_to_beat:
            self.waited, self.accuracy_to_beat = 0, found.weighted_accuracy + _ACCURACY_GAIN
        return 0 < self.patience <= self.waited

    def finish(self, model: nn.Module) -> None:
        if self.best_state is not None:
            model.load_state_dict(self.best_state)
