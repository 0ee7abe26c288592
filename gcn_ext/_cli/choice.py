"""Lets the validation nodes decide whether a model uses the edges, and the graph's structure."""

import math
from dataclasses import dataclass

from torch import Tensor

from ..training import Dataset, TrainedModel
from ..training._stopping import Validation
from ..training._supervised import validation

SHARES = 0.5, 0.75, 0.95  # of the structure in the logits; the features keep some say
_LEAST_GAIN, _STANDARD_ERRORS = 0.01, 1.5


@dataclass(frozen=True)
class Judge:
    data: Dataset
    class_weights: Tensor | None

    def logits(self, model: TrainedModel) -> Tensor:
        return model._logits(self.data)[0][-1][self.data.val]

    def score(self, logits: Tensor) -> float:
        return self._validation(logits).weighted_accuracy

    def _validation(self, logits: Tensor) -> Validation:
        return validation(logits, self.data.y[self.data.val], self.class_weights)

    def can_be_beaten(self, logits: Tensor) -> bool:
        return self.score(logits) < 1 - _LEAST_GAIN

    def prefers(self, challenger: Tensor, holder: Tensor) -> bool:
        """Only a gain beyond chance counts, so that a few nodes do not overturn a good default."""
        if self.data._recipe.links_rows:  # edges that we made up have no claim to be the default
            return self._validation(challenger).merit > self._validation(holder).merit
        y = self.data.y[self.data.val]
        gains = (challenger.argmax(1) == y).double() - (holder.argmax(1) == y).double()
        weights = gains.new_ones(len(y)) if self.class_weights is None else self.class_weights[y]
        gains *= weights / weights.sum()
        error = math.sqrt(gains.square().sum())
        return float(gains.sum()) > max(_LEAST_GAIN, _STANDARD_ERRORS * error)
