"""The public DistributedGraph."""

import zlib
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from .._graph.checks import (
    check_counts,
    check_size,
    checked_edge_index,
    checked_weight,
    node_counts,
)
from .._graph.topology import check_range
from .._native import backend_for
from .._ops.adjacency import GraphPart
from ._adjacency import ShardAdjacency
from ._norms import follow
from ._ownership import OwnerTable, Ranges
from ._ranks import Ranks, describe
from ._route import Ledger
from ._shard import Shard


class Traffic(NamedTuple):
    nodes: int
    edges: int
    rows_sent: int  # in one exchange; a row counts once for each rank that needs it
    rows_received: int
    bytes_sent: int  # by all the calls on this graph so far, forward and backward


class DistributedGraph(GraphPart):
    """One rank's part of a graph. Layers take it beside the features of `nodes`, in that order.

    Making one, and every forward and backward pass through one, is collective.
    """

    __module__ = "gcn_ext.distributed"

    nodes: Tensor  # the ids that this rank owns, ascending
    num_nodes: int  # of the whole graph
    num_edges: int  # of the whole graph
    _ranks: Ranks
    _shard: Shard

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise TypeError("make one with DistributedGraph.from_local_edges")

    @classmethod
    def from_local_edges(
        cls,
        edge_index: Tensor,
        num_nodes: int,
        edge_weight: Tensor | None = None,
        owner: Tensor | None = None,
        *,
        group: dist.ProcessGroup | None = None,
    ) -> "DistributedGraph":
        """Each rank passes any share of the edges, under the ids of the whole graph.

        `owner`, the same on all ranks, gives each node's rank. By default, ranks own contiguous
        ranges of equal work. An `edge_weight`, here or in a call, follows this rank's `edge_index`.
        """
        self = object.__new__(cls)
        self._ranks = Ranks(group)
        with self._ranks.within("DistributedGraph.from_local_edges"):
            self._build(edge_index, num_nodes, edge_weight, owner)
        return self

    def _build(
        self, edge_index: Tensor, num_nodes: int, weight: Tensor | None, owner: Tensor | None
    ) -> None:
        ranks = self._ranks
        with ranks.together("its edges"):
            if checked_edge_index(edge_index).device.type not in ranks.device_types:
                raise ValueError(
                    f"edge_index is on {edge_index.device}, but the group's backends are "
                    f"{ranks.backends}; move the edges, or name another backend"
                )
            edges, num_nodes = checked_edges(edge_index, num_nodes)
            if weight is not None:
                weight = checked_weight(weight, edges.shape[1], edges.device).clone()
            owner = None if owner is None else _checked_owner(owner, num_nodes, ranks.size)
        listing = None if owner is None else f"of checksum {zlib.crc32(owner.numpy().data):08x}"
        ranks.agree(f"num_nodes={num_nodes} on {edges.device.type}, owner {listing}")

        self.num_nodes = num_nodes
        weight, self.num_edges = _agreed_weight(ranks, edges, weight)
        with ranks.together():  # before anything of that size is allocated
            memory = backend_for(edges.device).memory(edges.device)
            check_size(num_nodes // ranks.size, self.num_edges // ranks.size, edges.device, memory)
        with torch.inference_mode(False):  # autograd saves these indices
            ownership = (
                Ranges.of_equal_cost(ranks, edges[1], num_nodes)
                if owner is None
                else OwnerTable(ranks, owner.to(edges.device))
            )
            self._shard = Shard(Ledger(ranks), edges, ownership)
        self._adjacency, self.nodes = ShardAdjacency(self._shard, weight), ownership.nodes
        ranks.bytes_sent = 0
        follow(self._shard)

    def traffic(self) -> list[Traffic]:
        """What each rank holds and sends, in the order of the ranks. Collective."""
        ranks, shard = self._ranks, self._shard
        mine = len(self.nodes), len(shard), len(shard.exports), shard.outer.num_sources
        with ranks.within("DistributedGraph.traffic"):
            ranks.agree(f"graph {shard.ledger.serial}")
            return [Traffic(*row) for row in ranks.gather((*mine, ranks.bytes_sent))]

    def __repr__(self) -> str:
        return (
            f"DistributedGraph(num_nodes={self.num_nodes}, num_edges={self.num_edges}, "
            f"rank {self._ranks.rank} of {self._ranks.size} owns {len(self.nodes)} nodes)"
        )

    def __reduce_ex__(self, protocol: Any) -> Any:
        raise TypeError("a DistributedGraph belongs to its process group; save the edges instead")


def checked_edges(edge_index: Tensor, num_nodes: int) -> tuple[Tensor, int]:
    edge_index = checked_edge_index(edge_index)
    count, targets = node_counts(num_nodes)
    if count != targets:
        raise ValueError(f"num_nodes is {num_nodes}; a DistributedGraph must be square")
    check_counts(count, edge_index.shape[1])
    check_range("source", edge_index[0], count)
    check_range("target", edge_index[1], count)
    return edge_index.int(), count


def _checked_owner(owner: Any, num_nodes: int, size: int) -> Tensor:
    owner = torch.as_tensor(owner).cpu()
    if owner.is_floating_point() or owner.is_complex() or owner.shape != (num_nodes,):
        raise ValueError(
            f"owner is {owner.dtype} of shape {list(owner.shape)}; "
            f"it must hold one integer rank for each of the {num_nodes} nodes"
        )
    outside = ((owner < 0) | (owner >= size)).nonzero()
    if len(outside):
        node = int(outside[0])
        raise ValueError(f"owner[{node}] is {int(owner[node])}, but the ranks are 0 to {size - 1}")
    return owner.int().contiguous()


def _agreed_weight(ranks: Ranks, edges: Tensor, weight: Tensor | None) -> tuple[Tensor | None, int]:
    """This rank's weights, and the number of all edges. A rank without edges need pass none."""
    mine = None if weight is None else (str(weight.dtype), weight.requires_grad)
    shares = ranks.gather((edges.shape[1], mine, describe("edge_weight", weight)))
    given: list[Any] = [
        (rank, *share[1:]) for rank, share in enumerate(shares) if share[0] or share[1]
    ]
    for rank, kind, text in given:
        if kind != given[0][1]:
            raise ValueError(f"rank {given[0][0]} has {given[0][2]}, but rank {rank} has {text}")
    if weight is None and given and (kind := given[0][1]):
        dtype = getattr(torch, kind[0].removeprefix("torch."))
        weight = torch.empty(0, dtype=dtype, device=edges.device, requires_grad=kind[1])
    return weight, sum(share[0] for share in shares)
