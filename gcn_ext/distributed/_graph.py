"""The public DistributedGraph."""

import zlib
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .._graph.adjacency import Adjacency, plain_edge_index, with_own_weight
from .._graph.checks import check_counts, check_edge_index, check_size, checked_weight, node_counts
from .._graph.modes import is_eager, is_learned
from .._graph.part import Part, Result
from .._graph.topology import narrowed
from .._native import backend_for, check_features, sum_type
from .._native.buffers import check_vector
from .._ops.inputs import is_sparse
from .._ops.rule import Counts, Rule, check_degrees, factors, times
from ._ownership import Listed, Ranges
from ._ranks import Ranks
from ._shard import Shard, Values

_MAX_RULES = 16
_last_serial = 0


class DistributedGraph(Part):
    """One rank's part of a graph. Layers take it beside the features of `nodes`, in that order.

    Making one, and every forward and backward pass through one, is collective.
    """

    __module__ = "gcn_ext.distributed"

    nodes: Tensor  # the ids that this rank owns, ascending
    num_nodes: int  # these two of the whole graph
    num_edges: int
    _ranks: Ranks
    _serial: int  # the same on every rank, and on none that of another graph
    _shard: Shard
    _kept: dict[tuple[Rule, torch.dtype], Values]
    _guarded = False
    _features = ""  # describes those of the running call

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
        ranks = Ranks(group)
        with ranks.together():
            edges, num_nodes = _checked_edges(edge_index, num_nodes, ranks)
            weight = None if edge_weight is None else checked_weight(edge_weight, edges).clone()
            owner = None if owner is None else _checked_owner(owner, num_nodes, ranks.size)
        listing = None if owner is None else f"of checksum {zlib.crc32(owner.numpy().data):08x}"
        ranks.agree(f"num_nodes={num_nodes} on {edges.device.type}, owner {listing}")

        self = object.__new__(cls)
        self._ranks, self._kept, self.num_nodes = ranks, {}, num_nodes
        self._weight, self.num_edges = _agreed_weight(ranks, edges, weight)
        with ranks.together():  # before anything of that size is allocated
            memory = backend_for(edges.device).memory(edges.device)
            check_size(num_nodes // ranks.size, self.num_edges // ranks.size, edges.device, memory)
        with torch.inference_mode(False):  # autograd saves these indices
            ownership = (
                Ranges(ranks, edges[1], num_nodes)
                if owner is None
                else Listed(ranks, owner.to(edges.device))
            )
            self._shard, self.nodes = Shard(ranks, edges, ownership), ownership.nodes
        self._serial = _next_serial(ranks)
        self._adjacency_sizes = len(self.nodes), edges.shape[1]
        return self

    def __repr__(self) -> str:
        return (
            f"DistributedGraph(num_nodes={self.num_nodes}, num_edges={self.num_edges}, "
            f"rank {self._ranks.rank} of {self._ranks.size} owns {len(self.nodes)} nodes)"
        )

    def __reduce_ex__(self, protocol: Any) -> Any:
        raise TypeError("a DistributedGraph belongs to its process group; save the edges instead")

    @torch._disable_dynamo
    def _guard(self, x: Any, call: Callable[[], Result]) -> Result:
        """The ranks agree before each exchange and at the end, so any error finds them waiting."""
        # Ranks that differ in this could multiply on different sides of the exchange.
        sparse = is_sparse(x) or isinstance(x, Adjacency)
        self._guarded, self._features = True, f"{'sparse' if sparse else 'dense'} features"
        try:
            with self._ranks.together():
                return call()
        finally:
            self._guarded = False

    def _propagate(
        self, rule: Rule, weight: Tensor | None, x: Tensor, bias: Tensor | None, relu: bool
    ) -> Tensor:
        check_features("x", x, len(self.nodes), self.device)
        if bias is not None:
            check_vector("bias", bias, x.shape[1], self.device)
        if not is_eager(x, weight, bias):
            raise RuntimeError("a DistributedGraph cannot be traced or used under torch.func")
        fixed = weight is self._weight and not is_learned(weight)
        weights = "the graph's weights" if fixed else _describe("edge_weight", weight)
        columns = _describe(f"{x.shape[1]} columns", x)
        self._ranks.agree(f"graph {self._serial}, {self._features}, {columns}, {weights}, {rule}")

        key = rule, sum_type(x.dtype)
        values = self._kept.get(key) if fixed else None
        if values is None:
            values = self._values(*key, weight)
            if fixed and len(self._kept) < _MAX_RULES:
                blocks = (
                    b if b.weight is None else with_own_weight(b, b.weight) for b in values[:2]
                )
                values = self._kept[key] = Values(*blocks, values.diagonal)  # type: ignore[call-arg, arg-type]
        # A row has two partial sums, so 16-bit features are widened, and rounded after both.
        return self._shard.product(values, x.to(key[1]), rule.reverse, bias, relu).to(x.dtype)

    def _values(self, rule: Rule, dtype: torch.dtype, weight: Tensor | None) -> Values:
        shard = self._shard
        if weight is not None:
            weight = shard.deliver(weight.to(dtype))
        if rule.is_plain():
            return shard.values(weight)
        ones = torch.ones((len(self.nodes), 1), dtype=dtype, device=self.device)

        def row_sums(weight: Tensor | None, ones: Tensor = ones) -> Tensor:
            return shard.product(shard.values(weight), ones, rule.reverse).squeeze(1)

        def has_root(degree: Tensor) -> Tensor:
            with self._ranks.together():
                check_degrees(degree.detach(), self.nodes)
            return degree != 0

        loops, keep = shard.inner.topology.loops()  # type: ignore[union-attr]
        if rule.self_loops == "missing":
            # Every rank must take the same branches below, whether or not it has such loops.
            repeats = torch.tensor(keep is not None, device=self.device).int()
            if self._ranks.total(repeats):
                every = repeats.new_ones(len(shard), dtype=torch.bool)
                keep = every if keep is None else torch.cat([keep, every[len(keep) :]])
        counts = Counts(row_sums(None, ones.double()), loops, keep)
        weight, rows, columns, diagonal = factors(rule, weight, dtype, counts, row_sums, has_root)
        if rows is not None:
            scales = rows, ones.squeeze(1) if columns is None else columns
            weight = times(weight, shard.edge_products(*(scales[::-1] if rule.reverse else scales)))
        return shard.values(weight, diagonal)


def _next_serial(ranks: Ranks) -> int:
    global _last_serial
    _last_serial = max(ranks.gather(_last_serial)) + 1
    return _last_serial


def _describe(name: str, tensor: Tensor | None) -> str:
    if tensor is None:
        return f"no {name}"
    return f"{name} of {tensor.dtype} with{'' if is_learned(tensor) else 'out'} a gradient"


def _checked_edges(edge_index: Tensor, num_nodes: int, ranks: Ranks) -> tuple[Tensor, int]:
    check_edge_index(edge_index)
    count, targets = node_counts(num_nodes)
    if count != targets:
        raise ValueError(f"num_nodes is {num_nodes}; a DistributedGraph must be square")
    if ranks.device.type == "cuda" and not edge_index.is_cuda:
        raise ValueError(f"edge_index is on {edge_index.device}, but NCCL needs it on a GPU")
    check_counts(count, edge_index.shape[1])
    edge_index = plain_edge_index(edge_index)
    return narrowed(edge_index[0], edge_index[1], count, count), count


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
    mine = None if weight is None else (weight.dtype, weight.requires_grad)
    shares = ranks.gather((edges.shape[1], mine, _describe("edge_weight", weight)))
    given: list[Any] = [
        (rank, *share[1:]) for rank, share in enumerate(shares) if share[0] or share[1]
    ]
    for rank, kind, text in given:
        if kind != given[0][1]:
            raise ValueError(f"rank {given[0][0]} has {given[0][2]}, but rank {rank} has {text}")
    if weight is None and given and (kind := given[0][1]):
        weight = torch.empty(0, dtype=kind[0], device=edges.device, requires_grad=kind[1])
    return weight, sum(share[0] for share in shares)
