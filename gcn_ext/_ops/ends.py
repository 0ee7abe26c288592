"""Moves rows between nodes and their edges. Each direction is the other's derivative.

torch's own gathers and scatters add with atomics on a GPU, so their last bits vary between runs.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .._graph.cache import topology_of
from .._graph.topology import Edges
from .._native.tensors import check_features
from .dispatch import Gradients, Op, Tensors


def at_edges(edges: Edges, x: Tensor, of_source: bool) -> Tensor:
    """For each edge, the row of `x` of its source or its target."""
    return _GATHER.apply(edges, (x,), _End(of_source))


def sum_at_nodes(edges: Edges, per_edge: Tensor, of_source: bool = False) -> Tensor:
    """For each target, or each source, the sum of its edges' rows."""
    return _SCATTER.apply(edges, (per_edge,), _End(of_source))


def extreme_at_targets(
    edges: Edges, per_edge: Tensor, reduce: str, counted: Tensor | None, first_wins: bool = False
) -> Tensor:
    """The "max" or "min" of the rows of each target's `counted` edges, or 0 without any.

    It has every derivative. Tied edges share the gradient as in PyG, unless the `first_wins`.
    """
    values, targets = per_edge.detach(), edges.index[1].long().unsqueeze(1)
    if counted is not None:  # the others go to a row of their own
        targets = targets.where(counted, edges.num_targets)
    targets = targets.expand_as(values)

    def reduced(values: Tensor, kind: str) -> Tensor:  # the order of the edges cannot matter here
        start = values.new_zeros((edges.num_targets + 1, values.shape[1]))
        return start.scatter_reduce(0, targets, values, kind, include_self=False)

    best = reduced(values, f"a{reduce}")
    wins = (values == best.gather(0, targets)) | values.isnan()
    wins = wins if counted is None else wins & counted
    if first_wins:
        places = torch.arange(len(values), device=values.device).unsqueeze(1)
        wins = places == reduced(places.where(wins, len(values)), "amin").gather(0, targets)
        return sum_at_nodes(edges, per_edge.where(wins, 0))
    # In PyG, the zero that the output starts from is one more tie.
    ties = sum_at_nodes(edges, wins.to(values.dtype)) + (best[:-1] == 0)
    return sum_at_nodes(edges, per_edge.where(wins, 0) / at_edges(edges, ties, False))


def product_at_targets(edges: Edges, per_edge: Tensor) -> Tensor:
    """The product of the rows of each target's edges, or 1 without any."""
    count, nodes = edges.index.shape[1], torch.arange(edges.num_targets, device=per_edge.device)
    # With a row of ones before its edges, every target has a first row to end up in.
    targets, order = torch.cat([nodes, edges.index[1].long()]).sort(stable=True)
    rows = torch.cat([per_edge.new_ones((len(nodes), per_edge.shape[1])), per_edge])[order]
    for doubling in range(int(count).bit_length()):
        step = 1 << doubling
        is_same = (targets[step:] == targets[:-step]).unsqueeze(1)
        rows = torch.cat([rows[:-step] * rows[step:].where(is_same, 1), rows[-step:]])
    return rows[torch.searchsorted(targets, nodes)]


class _End(NamedTuple):
    of_source: bool

    def nodes(self, edges: Edges) -> int:
        return edges.num_sources if self.of_source else edges.num_targets


class _Linear(Op[Edges, _End, Tensor]):
    options = _End

    def keep(self, tensors: Tensors, options: _End, out: Tensor) -> Tensors:
        return ()

    def jvp(
        self, edges: Edges, tensors: Tensors, options: _End, out: Tensor, tangents: Tensors
    ) -> Tensor:
        return self.apply(edges, tangents, options)


class _Gather(_Linear):
    name, tensors = "gather", "Tensor x"

    def run(self, edges: Edges, tensors: Tensors, options: _End) -> Tensor:
        topology = topology_of(edges)
        if options.of_source:
            return self.fake(topology, tensors, options)
        # A large result costs torch more in page faults than in copying.
        alone = None, None, False, None, False, False
        return topology.backend.kernels.gather_sum(topology.edge_list, *tensors, *alone)

    def fake(self, edges: Edges, tensors: Tensors, options: _End) -> Tensor:
        (x,) = tensors
        check_features("x", x, options.nodes(edges), edges.index.device)
        return x.index_select(0, edges.index[0 if options.of_source else 1])

    def backward(
        self, edges: Edges, kept: Tensors, options: _End, needs: Sequence[bool], grads: Tensors
    ) -> Gradients:
        return (_SCATTER.apply(edges, grads, options),)


class _Scatter(_Linear):
    name, tensors = "scatter", "Tensor per_edge"

    def run(self, edges: Edges, tensors: Tensors, options: _End) -> Tensor:
        (per_edge,), topology = tensors, topology_of(edges)
        csr = topology.backend.by_edge(topology.csr(options.of_source))
        matrix = topology.backend.kernels.Matrix(csr, per_edge.dtype, None, True, None)
        return matrix.multiply(per_edge, None, None, False, None)

    def fake(self, edges: Edges, tensors: Tensors, options: _End) -> Tensor:
        (per_edge,) = tensors
        check_features("x", per_edge, edges.index.shape[1], edges.index.device)
        return per_edge.new_empty((options.nodes(edges), per_edge.shape[1]))

    def backward(
        self, edges: Edges, kept: Tensors, options: _End, needs: Sequence[bool], grads: Tensors
    ) -> Gradients:
        return (_GATHER.apply(edges, grads, options),)


_GATHER, _SCATTER = _Gather(), _Scatter()
