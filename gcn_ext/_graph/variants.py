"""Other edge lists that are made from a graph's. A Topology keeps them."""

from collections.abc import Callable

import torch
from torch import Tensor

from .modes import is_eager
from .topology import Edges, Topology


def flipped(edges: Edges) -> Edges:
    return _variant(
        edges, "flipped", lambda index: index.flip(0), edges.num_targets, edges.num_sources
    )


def added_loops(edges: Edges) -> int:
    return min(edges.num_sources, edges.num_targets)


def with_loops(edges: Edges) -> Edges:
    """The edges, and after them a loop for each node that is both a source and a target."""

    def make(index: Tensor) -> Tensor:
        nodes = torch.arange(added_loops(edges), dtype=index.dtype, device=index.device)
        return torch.cat([index, nodes.expand(2, -1)], 1)

    return _variant(edges, "with loops", make, edges.num_sources, edges.num_targets)


def _variant(
    edges: Edges, name: str, make: Callable[[Tensor], Tensor], sources: int, targets: int
) -> Edges:
    if not isinstance(edges, Topology) or not is_eager():
        return Edges(make(edges.index), sources, targets)
    if name not in edges.variants:
        source, target = make(edges.borrow().index).unbind()
        edges.variants[name] = Topology.of(source, target, sources, targets)
    return edges.variants[name]
