"""The form in which every kind of graph reaches the ops."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from . import cache
from .checks import check_edge_index, checked_weight, node_counts
from .modes import is_eager, is_learned
from .topology import Constants, Topology


class Adjacency(NamedTuple):
    """The first four fields are the whole graph, and are all that tracing sees.

    The next two spare eager calls a search. Where they are set, `edges` and `weight` are their
    private copies. Where `part` is set, it does the work, and `edges` has only a shape.
    """

    edges: Tensor
    num_sources: int
    num_targets: int
    weight: Tensor | None = None
    topology: Topology | None = None
    constants: Constants | None = None
    part: Any = None

    @staticmethod
    def of(topology: Topology) -> "Adjacency":
        sizes = topology.num_sources, topology.num_targets
        return Adjacency(topology.edges, *sizes, None, topology, topology.unweighted)

    def with_weight(self, weight: Tensor | None, constants: Constants | None = None) -> "Adjacency":
        return Adjacency(
            self.edges,
            self.num_sources,
            self.num_targets,
            weight,
            self.topology,
            constants,
            self.part,
        )


def from_edge_index(edge_index: Tensor, num_sources: int, num_targets: int) -> Adjacency:
    """Goes through the cache now or, under tracing, when the op runs."""
    check_edge_index(edge_index)
    edge_index = plain_edge_index(edge_index)
    if not is_eager(edge_index):
        return Adjacency(edge_index, num_sources, num_targets)
    return Adjacency.of(cache.find_edge_index(edge_index, num_sources, num_targets))


def plain_edge_index(edge_index: Tensor) -> Tensor:
    """Unwraps PyG's EdgeIndex, without importing PyG."""
    if type(edge_index) is not Tensor and hasattr(edge_index, "as_tensor"):
        return edge_index.as_tensor()
    return edge_index


def reweighted(adjacency: Adjacency, edge_weight: Tensor | None) -> Adjacency:
    if edge_weight is None:
        return adjacency
    return adjacency.with_weight(checked_weight(edge_weight, adjacency.edges))


def topology_of(adjacency: Adjacency) -> Topology:
    if adjacency.topology is not None:
        return adjacency.topology
    assert adjacency.part is None
    edges, sources, targets = adjacency[:3]
    check_edge_index(edges)
    node_counts((sources, targets))
    return Topology.owner_of(edges, sources, targets) or cache.find_edge_index(
        edges, sources, targets, versioned=False
    )


def resolved(adjacency: Adjacency, remember: bool) -> Adjacency:
    """With its topology and, unless the weights must be taken afresh, its constants.

    `remember` keeps a copy of the weights, so that the next call with equal ones is spared the
    normalisation. It takes a comparison, so it is never done on a GPU.
    """
    if adjacency.constants is not None:
        return adjacency
    topology = topology_of(adjacency)
    found = Adjacency.of(topology)
    if adjacency.weight is None:
        return found
    weight = checked_weight(adjacency.weight, topology.edges)
    if is_learned(weight):
        return found.with_weight(weight)
    constants = Constants.owner_of(weight)
    if constants is None and remember and not topology.backend.asynchronous:
        constants = topology.recent
        known = constants.weight
        if known is None or known.dtype != weight.dtype or not torch.equal(known, weight):
            constants = topology.recent = Constants.copy_of(weight)
    return found.with_weight(constants.weight if constants else weight, constants)


def with_own_weight(adjacency: Adjacency, weight: Tensor | None) -> Adjacency:
    """With a copy of `weight`, through which gradients still flow."""
    if weight is None:
        return adjacency
    weight = checked_weight(weight, adjacency.edges)
    if adjacency.topology is None or is_learned(weight) or not is_eager(weight):
        return adjacency.with_weight(weight.clone())
    constants = Constants.copy_of(weight)
    return adjacency.with_weight(constants.weight, constants)
