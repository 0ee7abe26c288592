"""The native neighbour sampler, which serves `training` and the PyG loaders alike."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _C
from .._native import backend_for
from .checks import MAX_INDEX, checked_edge_index, checked_weight
from .topology import surveyed

ALL = -1  # the fanout that keeps every edge
_CPU = torch.device("cpu")
_TIME_DTYPES = torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8
_NOT_A_TIME = -(2**63)  # what NumPy and pandas make of a missing date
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
    time: Tensor | None = None  # in the CSR's order, rising within each row

    def timed(self, time: Tensor, of_sources: bool) -> "Relation":
        """With each row sorted by time, and equal times in the order of the edges.

        `time` is from `checked_times`, for each source or each edge. Call this before `weighted`.
        """
        order = self.order
        if order is None:
            order = torch.arange(len(self.col), dtype=torch.int32, device=_CPU)
        time = time.index_select(0, self.col if of_sources else order)
        entries = torch.stack([self.col, order], 1)
        _C.cpu.sort_by_time(self.rowptr, time, entries)
        return self._replace(col=entries[:, 0], order=entries[:, 1], time=time)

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
    csr = _C.cpu.compress(*survey[:3], False, survey.is_sorted[0])
    rowptr, col, order = csr.rowptr, csr.col, csr.order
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
    seed_times: Tensor | None = None,
    latest: bool = False,
) -> tuple[list[SampledNodes], list[SampledEdges]]:
    """The nodes of each type, and the edges of each relation. `seeds` pairs types with nodes.

    The options are those of SampleArgs in csrc/cpu/sample.h.
    """
    # DataLoader seeds torch's generator differently in each worker.
    key = int(torch.randint(2**63 - 1, (), device=_CPU))
    most_edges = min(backend_for(_CPU).memory(_CPU) // _BYTES_PER_EDGE, MAX_INDEX)
    options = hops, replace, disjoint, induced, most_edges, key, seed_times, latest
    nodes, edges = _C.cpu.sample(node_counts, relations, fanouts, seeds, *options)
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


def checked_times(name: str, times: Any, count: int | None, owners: str) -> Tensor:
    """`times` in int64 on the CPU. A `count` of None leaves the number of `owners` open."""
    if not isinstance(times, Tensor):
        raise TypeError(f"{name} is a {type(times).__name__}; it must be a tensor of whole numbers")
    if times.dtype not in _TIME_DTYPES:
        raise TypeError(
            f"{name} has dtype {times.dtype}; times must be whole numbers, such as Unix seconds in "
            "int64. Choose a unit that is fine enough, and then call .long()"
        )
    if times.dim() != 1 or count not in (None, len(times)):
        raise ValueError(
            f"{name} has shape {list(times.shape)}; it must be a vector with one time for each of "
            f"the {owners if count is None else f'{count} {owners}'}"
        )
    times = times.to(_CPU, torch.int64)
    if len(times) and times.min() == _NOT_A_TIME:
        raise ValueError(
            f"{name}[{int(times.argmin())}] is -2**63, which stands for a missing date (NaT) and "
            "would count as earlier than any other; fill it in, or drop that row"
        )
    return times
