"""The native neighbour sampler, which serves `training` and the PyG loaders alike."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _C
from .._native import backend_for
from .._native.backend import sides
from .checks import MAX_INDEX, checked_edge_index, checked_weight
from .topology import surveyed

ALL = -1  # the fanout that keeps every edge
_CPU = torch.device("cpu")
_BYTES_PER_EDGE = 64  # that a batch needs while it is sampled, if each edge brings a new node


class Relation(NamedTuple):
    """The edges of one type, as a CSR on the CPU whose rows are their targets."""

    rowptr: Tensor
    col: Tensor
    order: Tensor | None
    source_type: int = 0
    target_type: int = 0
    weight: Tensor | None = None  # in the CSR's order
    cumulative: Tensor | None = None  # within each row

    def weighted(self, name: str, weight: Tensor) -> "Relation":
        """With chances in proportion to `weight`, which is in the order of the edges."""
        weight = weight.detach().cpu() if isinstance(weight, Tensor) else weight
        try:
            weight = checked_weight(weight, len(self.col), _CPU).to(torch.float64, copy=True)
        except (TypeError, ValueError) as error:
            raise type(error)(f"{name} cannot weight the edges: {error}") from None
        if len(bad := (~((weight >= 0) & weight.isfinite())).nonzero()):
            raise ValueError(
                f"{name} gives edge {int(bad[0])} a weight of {float(weight[bad[0]]):g}; "
                "weights for sampling must be finite and not negative"
            )
        weight = weight if self.order is None else weight.index_select(0, self.order)
        cumulative = _C.cpu.cumulate(self.rowptr, self.col, weight)
        if not cumulative.isfinite().all():
            raise ValueError(f"the weights in {name} overflow when summed; scale them down")
        return self._replace(weight=weight, cumulative=cumulative)


class SampledNodes(NamedTuple):
    """As in csrc/cpu/sample.h, like the next."""

    id: Tensor
    tree: Tensor
    per_hop: list[int]


class SampledEdges(NamedTuple):
    source: Tensor
    target: Tensor
    id: Tensor
    per_hop: list[int]


def relation_of(
    edge_index: Tensor, node_counts: Sequence[int], source_type: int, target_type: int
) -> Relation:
    """It keeps 8 bytes for each edge, or 4 if they are sorted by target."""
    sources, targets = node_counts[source_type], node_counts[target_type]
    source, target = checked_edge_index(edge_index).cpu().unbind()
    survey = surveyed(source, target, sources, targets)
    assert survey is not None
    rowptr, col, order = _C.cpu.compress(*sides(survey, False)[:3], survey.is_sorted[0])
    if order is None:
        return Relation(rowptr, col.clone(), None, source_type, target_type)
    # Side by side, one cache miss fetches both. The survey's copy is no longer needed.
    col, order = torch.stack([col, order], 1, out=survey.index.view(-1, 2)).unbind(1)
    return Relation(rowptr, col, order, source_type, target_type)


def sample(
    node_counts: list[int],
    relations: list[Relation],
    fanouts: list[list[int]],
    seeds: list[tuple[int, Tensor]],
    hops: int,
    replace: bool = False,
    disjoint: bool = False,
    induced: bool = False,
) -> tuple[list[SampledNodes], list[SampledEdges]]:
    """The nodes of each type, and the edges of each relation. `seeds` pairs types with nodes."""
    # DataLoader seeds torch's generator differently in each worker.
    key = int(torch.randint(2**63 - 1, (), device=_CPU))
    most_edges = min(backend_for(_CPU).memory(_CPU) // _BYTES_PER_EDGE, MAX_INDEX)
    nodes, edges = _C.cpu.sample(
        node_counts, relations, fanouts, seeds, hops, replace, disjoint, induced, most_edges, key
    )
    return list(map(SampledNodes._make, nodes)), list(map(SampledEdges._make, edges))


def checked_fanouts(name: str, fanouts: Any, least: int, everything: int | None) -> list[int]:
    """`everything` is the caller's word for ALL."""
    rule = f"a whole number of at least {least}, or {everything} for all the neighbours"
    if not isinstance(fanouts, Iterable) or isinstance(fanouts, (str, dict)):
        raise TypeError(f"{name} is {fanouts!r}; it must be a list that gives each hop {rule}")

    def checked(hop: int, fanout: Any) -> int:
        problem = f"{name}[{hop}] is {fanout!r}; it must be {rule}"
        try:
            number = None if fanout is everything is None else operator.index(fanout)
        except TypeError:
            raise TypeError(problem) from None
        if number is None or number == everything:
            return ALL
        if number < least:
            raise ValueError(problem)
        return min(number, MAX_INDEX)

    return [checked(hop, fanout) for hop, fanout in enumerate(fanouts)]


def check_nodes(name: str, nodes: Tensor, count: int) -> None:
    """Requires a vector of ids below `count`."""
    if nodes.dim() != 1 or (len(nodes) and nodes.dtype not in (torch.int32, torch.int64)):
        raise ValueError(
            f"{name} is {nodes.dtype} of shape {list(nodes.shape)}; "
            f"it must be a vector of node ids, or a mask over the {count} nodes"
        )
    if len(outside := nodes[(nodes < 0) | (nodes >= count)]):
        raise IndexError(f"{name} holds {int(outside[0])}, but the nodes are 0 to {count - 1}")
