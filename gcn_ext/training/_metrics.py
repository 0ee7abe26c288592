"""How well class probabilities match the labels."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._extras import require


class Scores(NamedTuple):
    """Shares from 0 to 1, and NaN for those that the nodes do not define."""

    accuracy: float
    macro_f1: float
    roc_auc: float
    average_precision: float
    recalls: list[float]


def scores(truth: NDArray[Any], predicted: NDArray[Any], probabilities: NDArray[Any]) -> Scores:
    """A `truth` of -1 is a class that the model lacks. The rarer of two classes is the positive."""
    metrics = require("sklearn.metrics", "the test metrics")
    classes = np.arange(probabilities.shape[1])
    recalls = metrics.recall_score(
        truth, predicted, labels=classes, average=None, zero_division=np.nan
    )
    present = np.unique(truth)
    f1 = metrics.f1_score(truth, predicted, labels=present, average="macro", zero_division=0)
    auc = precision = math.nan
    if (label := positive_class(truth, len(classes))) is not None:
        auc = metrics.roc_auc_score(truth == label, probabilities[:, label])
        precision = metrics.average_precision_score(truth == label, probabilities[:, label])
    return Scores(float((predicted == truth).mean()), f1, auc, precision, recalls.tolist())


def positive_class(truth: NDArray[Any], classes: int) -> int | None:
    """The rarer of two classes, or None unless there are exactly two and both occur."""
    if classes != 2 or np.unique(truth).tolist() != [0, 1]:
        return None
    return int(truth.mean() <= 0.5)
