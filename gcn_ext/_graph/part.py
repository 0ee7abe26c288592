"""The base of graphs that are a part of a larger one."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

from .adjacency import Adjacency

Result = TypeVar("Result")


class Part:
    """A sampled batch, or one rank's rows. Its degrees lie outside it, so it applies rules itself.

    Layers see only its node count and its weights.
    """

    _adjacency_sizes: tuple[int, int]  # nodes, and the edges that a call's weights must match
    _weight: Tensor | None
    _from_matrix = False
    _guarded = True  # if not, a layer or op must run itself through `_guard`
    nodes: Tensor

    @property
    def device(self) -> torch.device:
        return self.nodes.device

    @property
    def _adjacency(self) -> Adjacency:
        nodes, edges = self._adjacency_sizes
        shape_only = self.nodes.new_empty(()).expand(2, edges)
        return Adjacency(shape_only, nodes, nodes, self._weight, part=self)

    def _propagate(
        self, rule: Any, weight: Tensor | None, x: Tensor, bias: Tensor | None, relu: bool
    ) -> Tensor:
        raise NotImplementedError

    def _guard(self, x: Any, call: Callable[[], Result]) -> Result:
        raise NotImplementedError
