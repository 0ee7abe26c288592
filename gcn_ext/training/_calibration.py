"""Turns a classifier's logits into probabilities that match the real rates."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

UNEVEN_RATIO = 3  # the ratio of two classes' sizes from which the smaller one is rare
# These keep a few validation nodes from deciding much, and count for nothing beside many.
_SCALE_PRIOR, _SHIFT_PRIOR = 1.0, 0.1


class Calibration(NamedTuple):
    """The probabilities are `softmax(scale * logits + shifts)`."""

    scale: float
    shifts: list[float]

    def __call__(self, logits: Tensor) -> Tensor:
        return (self.scale * logits + logits.new_tensor(self.shifts)).softmax(1)


def calibrated(logits: Tensor, y: Tensor, class_weights: Tensor | None) -> Calibration:
    """Fits to nodes that training did not see. Without any, it only undoes the class weights."""
    logits, y, classes = logits.cpu().double(), y.cpu(), logits.shape[1]
    counts = y.bincount(minlength=classes)
    # A weight in the loss multiplies its class's odds.
    unweighting = logits.new_zeros(classes) if class_weights is None else -class_weights.cpu().log()
    # Even classes need no shifts, and without them the predicted class is the most probable one.
    is_shifted = class_weights is not None or bool(counts.max() >= UNEVEN_RATIO * counts.min())
    # As in Platt's scaling, a class of n nodes earns a certainty of at most (n + 1) / (n + 2).
    doubt = 1 / (counts[y] + 2)
    others = (counts + 1).double().expand_as(logits).scatter(1, y[:, None], 0)
    targets = others * (doubt / others.sum(1).clamp(min=1))[:, None]
    targets.scatter_(1, y[:, None], 1 - doubt[:, None].double())

    def parts(point: Tensor) -> tuple[Tensor, Tensor]:
        return point[0].exp(), unweighting + point[1:] * is_shifted

    def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        point = torch.from_numpy(values)
        scale, shifts = parts(point)
        log_p = (scale * logits + shifts).log_softmax(1)
        errors = log_p.exp() * targets.sum(1, keepdim=True) - targets
        slope = torch.cat([(scale * (errors * logits).sum())[None], errors.sum(0) * is_shifted])
        prior = point * point.new_tensor([_SCALE_PRIOR] + [_SHIFT_PRIOR] * classes)
        return float(prior @ point / 2 - (targets * log_p).sum()), (slope + prior).numpy()

    bounds = [(-5, 8)] + [(None, None)] * classes
    found = minimize(loss_and_gradient, np.zeros(classes + 1), jac=True, bounds=bounds)
    scale, shifts = parts(torch.from_numpy(found.x))
    return Calibration(float(scale), shifts.tolist())
