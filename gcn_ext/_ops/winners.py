"""The max or min of each node's edges, with the one edge that gave it and gets its gradient."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .._graph.cache import topology_of
from .._graph.topology import Edges
from .._native.tensors import sum_type
from .dispatch import Gradients, NoOptions, Op, Tensors

Pair = tuple[Tensor, Tensor]


def winners(edges: Edges, per_edge: Tensor, smallest: bool, floor: float) -> Pair:
    """For each target and column, the first largest value above `floor`, and its edge.

    For the `smallest`, values are negated before they are compared. A NaN never wins. Without a
    winner, the value is 0 and the edge is the number of edges.
    """
    rows = per_edge.to(sum_type(per_edge.dtype))
    best, found = _WINNERS.apply(edges, (rows,), _Contest(smallest, floor))
    return best.to(per_edge.dtype), found


def _picked(per_edge: Tensor, found: Tensor) -> Tensor:
    return torch.nn.functional.pad(per_edge, (0, 0, 0, 1)).gather(0, found.long())


class _Contest(NamedTuple):
    smallest: bool
    floor: float


class _Winners(Op[Edges, _Contest, Pair]):
    name, tensors, options, returns = "winners", "Tensor per_edge", _Contest, 2
    materialises = False

    def run(self, edges: Edges, tensors: Tensors, options: _Contest) -> Pair:
        topology = topology_of(edges)
        return topology.backend.kernels.winners(topology.csr(False), *tensors, *options)

    def fake(self, edges: Edges, tensors: Tensors, options: _Contest) -> Pair:
        best = tensors[0].new_empty((edges.num_targets, tensors[0].shape[1]))
        integers = torch.int64 if best.dtype == torch.float64 else torch.int32
        return best, torch.empty_like(best, dtype=integers)

    def keep(self, tensors: Tensors, options: _Contest, out: Pair) -> Tensors:
        return (out[1],)

    def backward(
        self, edges: Edges, kept: Tensors, options: _Contest, needs: Sequence[bool], grads: Tensors
    ) -> Gradients:
        return (None if grads[0] is None else _AWARD.apply(edges, (grads[0], *kept), NoOptions()),)

    def jvp(
        self, edges: Edges, tensors: Tensors, options: _Contest, out: Pair, tangents: Tensors
    ) -> Pair:
        return _picked(tangents[0], out[1]), None  # type: ignore[return-value]


class _Award(Op[Edges, NoOptions, Tensor]):
    """Gives each winner its target's value, and every other edge 0."""

    name, tensors, options = "award", "Tensor values, Tensor winners", NoOptions

    def run(self, edges: Edges, tensors: Tensors, options: NoOptions) -> Tensor:
        topology = topology_of(edges)
        return topology.backend.kernels.award(topology.csr(False), *tensors)

    def fake(self, edges: Edges, tensors: Tensors, options: NoOptions) -> Tensor:
        return tensors[0].new_empty((edges.index.shape[1], tensors[0].shape[1]))

    def keep(self, tensors: Tensors, options: NoOptions, out: Tensor) -> Tensors:
        return (tensors[1],)

    def backward(
        self, edges: Edges, kept: Tensors, options: NoOptions, needs: Sequence[bool], grads: Tensors
    ) -> Gradients:
        return _picked(grads[0], kept[0]), None

    def jvp(
        self, edges: Edges, tensors: Tensors, options: NoOptions, out: Tensor, tangents: Tensors
    ) -> Tensor:
        return self.apply(edges, (tangents[0], tensors[1]), options)


_WINNERS, _AWARD = _Winners(), _Award()
