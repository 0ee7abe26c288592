"""Neighbour sampling. Nothing in a step is as large as the graph."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from .._graph.cache import topology_of
from .._graph.graph import Graph
from .._graph.modes import is_learned
from .._graph.topology import Topology
from .._native.tensors import sum_type
from .._ops.adjacency import Adjacency, Part
from .._ops.rule import Rule
from .._ops.spmm import aggregate, values_of

if TYPE_CHECKING:
    from .._C import Csr


class NeighborSampler:
    """`fanouts[h]` is the most in-edges that a node `h` hops from the seeds keeps; None for all."""

    __module__ = "gcn_ext.training"

    def __init__(self, graph: Graph, fanouts: Sequence[int | None]) -> None:
        self._csr = square_csr(graph)
        if any(fanout is not None and fanout < 1 for fanout in fanouts):
            raise ValueError(f"fanouts is {fanouts}; each must be at least 1, or None for all")
        self._graph, self._fanouts = graph, list(fanouts)

    def sample(self, seeds: Tensor) -> "Batch":
        """The nodes and edges that the outputs of `seeds`, which are all different, depend on."""
        csr = self._csr
        nodes = frontier = node_ids("seeds", seeds, self._graph)
        if len(nodes.unique()) != len(nodes):
            raise ValueError("seeds names a node twice; pass seeds.unique()")
        places, rows, boosts = [nodes[:0]], [nodes[:0]], [nodes.new_ones(0, dtype=torch.float64)]
        for fanout in self._fanouts:
            start = csr.rowptr[frontier].long()
            degree = csr.rowptr[frontier + 1] - start
            row, offset = _choose(degree, fanout)
            places.append(start[row] + offset)
            rows.append(row + (len(nodes) - len(frontier)))
            # Sampled sums are scaled up, so that their expectation is the whole sum.
            boosts.append(
                degree.double() / degree.clamp(max=fanout or csr.col.shape[0]).clamp(min=1)
            )
            reached = csr.col[places[-1]].long().unique()
            frontier = reached[~torch.isin(reached, nodes, assume_unique=True)]
            nodes = torch.cat([nodes, frontier])

        place, row = torch.cat(places), torch.cat(rows)
        ascending, position = nodes.sort()
        column = position[torch.searchsorted(ascending, csr.col[place].long())]
        topology = Topology.of(column, row, len(nodes), len(nodes))
        place = place if csr.order is None else csr.order[place]
        return Batch(self._graph, nodes, topology, place, torch.cat(boosts)[row])


class Batch(Part):
    """A sampled subgraph that keeps the whole graph's degrees. Layers take it as their graph.

    `nodes` holds its nodes' ids in the whole graph, with the seeds first and in their order.
    """

    __module__ = "gcn_ext.training"

    def __init__(
        self, whole: Graph, nodes: Tensor, topology: Topology, place: Tensor, boost: Tensor
    ) -> None:
        self.nodes, self._count = nodes, whole._edges.num_targets
        self._adjacency = _Sampled(whole, nodes, topology, place, boost)

    @property
    def edge_index(self) -> Tensor:
        """The sampled edges, as int64 [2, E] between places in `nodes`."""
        return self._adjacency.edges.index.long()

    def select(self, x: Tensor) -> Tensor:
        """The rows of `nodes`, from the whole graph's dense or CSR features."""
        if x.dim() != 2 or len(x) != self._count:
            raise ValueError(f"x has shape {list(x.shape)}; it must be [{self._count}, features]")
        return select_rows(x, self.nodes.to(x.device)).to(self.device)


class _Sampled(Adjacency):
    def __init__(
        self, whole: Graph, nodes: Tensor, topology: Topology, place: Tensor, boost: Tensor
    ) -> None:
        super().__init__(topology, whole._weight, whole._from_matrix)
        self.whole, self.nodes, self.place, self.boost = whole, nodes, place, boost

    def weighted(self, edge_weight: Tensor | None) -> Adjacency:
        if edge_weight is not None:
            raise ValueError("a Batch takes only the fixed weights that its Graph was built with")
        return self

    def local_weight(self, summed: bool) -> Tensor | None:
        weight = None if self.weight is None else self.weight[self.place]
        return weight if not summed else self.boost if weight is None else weight * self.boost

    def reversed(self) -> Adjacency:
        raise ValueError('a Batch holds in-edges, so flow must be "source_to_target"')

    def aggregate(self, rule: Rule, x: Tensor, bias: Tensor | None, relu: bool) -> Tensor:
        if is_learned(self.weight):
            raise ValueError("a Batch takes only the fixed weights that its Graph was built with")
        if rule.reverse:
            self.reversed()
        whole, dtype = topology_of(self.whole._edges), sum_type(x.dtype)
        value, diagonal = values_of(
            whole, self.weight, rule, dtype, whole.weights.derived(self.weight)
        )
        value = self.boost.to(dtype) if value is None else self.boost.to(dtype) * value[self.place]
        diagonal = None if diagonal is None else diagonal[self.nodes]
        return aggregate(self.edges, value, x, bias=bias, relu=relu, diagonal=diagonal)


def square_csr(graph: Graph) -> "Csr":
    if not isinstance(graph, Graph) or not isinstance(graph._edges, Topology):
        raise TypeError(f"graph is a {type(graph).__name__}; use Graph.from_edge_index on it")
    if not isinstance(graph.num_nodes, int):
        raise ValueError(f"the graph has {graph.num_nodes} sources and targets; it must be square")
    return graph._edges.borrow().csr(False)


def node_ids(name: str, nodes: Tensor, graph: Graph) -> Tensor:
    """Checked ids in int64, from ids or from a mask."""
    count = graph._edges.num_targets
    nodes = torch.as_tensor(nodes, device=graph.device)
    if nodes.dtype == torch.bool and nodes.shape == (count,):
        return nodes.nonzero().squeeze(1)
    if nodes.dim() != 1 or (len(nodes) and nodes.dtype not in (torch.int32, torch.int64)):
        raise ValueError(
            f"{name} is {nodes.dtype} of shape {list(nodes.shape)}; "
            f"it must be a vector of node ids, or a mask over the {count} nodes"
        )
    outside = nodes[(nodes < 0) | (nodes >= count)]
    if len(outside):
        raise IndexError(f"{name} holds {int(outside[0])}, but the nodes are 0 to {count - 1}")
    return nodes.long()


def select_rows(x: Tensor, rows: Tensor) -> Tensor:
    if x.layout == torch.strided:
        return x.index_select(0, rows)
    if x.layout != torch.sparse_csr:
        raise TypeError(f"x has layout {x.layout}; convert it once with x.to_sparse_csr()")
    start = x.crow_indices()[rows].long()
    lengths = x.crow_indices()[rows + 1] - start
    row, offset = _ranges(lengths)
    place, pointers = start[row] + offset, torch.nn.functional.pad(lengths.cumsum(0), (1, 0))
    entries = x.col_indices()[place].long(), x.values()[place]
    return torch.sparse_csr_tensor(
        pointers, *entries, (len(rows), x.shape[1]), check_invariants=False
    )


def _ranges(lengths: Tensor) -> tuple[Tensor, Tensor]:
    """(i, j) for every j below lengths[i]."""
    row = torch.repeat_interleave(lengths)
    return row, torch.arange(len(row), device=row.device) - (lengths.cumsum(0) - lengths)[row]


def _choose(degree: Tensor, fanout: int | None) -> tuple[Tensor, Tensor]:
    """(i, j) for a uniform subset of at most `fanout` of the j below degree[i]."""
    row, offset = _ranges(degree if fanout is None else degree.clamp(max=fanout))
    if fanout is not None and len(crowded := degree[degree > fanout]):
        # Floyd's algorithm, on all rows at once. Its cost does not grow with the degree.
        chosen = crowded.new_empty((len(crowded), fanout))
        for k in range(fanout):
            top = crowded - fanout + k
            pick = torch.randint_like(top, 1 << 62) % (top + 1)
            chosen[:, k] = top.where((chosen[:, :k] == pick.unsqueeze(1)).any(1), pick)
        offset[degree[row] > fanout] = chosen.flatten()
    return row, offset
