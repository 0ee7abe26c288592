"""What ops and layers see of a DistributedGraph."""

import copy
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from .._graph.checks import checked_weight
from .._graph.features import SparseFeatures
from .._graph.modes import is_eager, is_learned
from .._graph.sparse import is_sparse
from .._graph.topology import Loops
from .._native.tensors import check_array, check_features, sum_type
from .._ops.adjacency import Adjacency, Result
from .._ops.normalize import check_degrees, normalize
from .._ops.rule import Rule
from ._ranks import describe
from ._shard import Blocks, Shard

_MAX_RULES = 16


class ShardAdjacency(Adjacency):
    """`weight` follows the edges that this rank passed in, not those that it holds."""

    def __init__(self, shard: Shard, weight: Tensor | None) -> None:
        super().__init__(shard.inner, weight, False)
        self.shard, self.own_weight = shard, weight
        self.kept: dict[tuple[Rule, torch.dtype], Blocks] = {}

    def weighted(self, edge_weight: Tensor | None) -> Adjacency:
        if edge_weight is None:
            return self
        twin = copy.copy(self)
        twin.weight = checked_weight(edge_weight, self.shard.num_given, self.shard.inner.device)
        return twin

    @torch._disable_dynamo
    def together(self, call: Callable[[], Result], inputs: Sequence[object]) -> Result:
        """The ranks agree before each exchange and at the end, so any error finds them waiting."""
        shard = self.shard
        if shard.features:
            return call()
        # Ranks that differ in this could multiply on different sides of the exchange.
        sparse = any(is_sparse(value) or isinstance(value, SparseFeatures) for value in inputs)
        shard.features = f"{'sparse' if sparse else 'dense'} features"
        try:
            with shard.ranks.together():
                return call()
        finally:
            shard.features = ""

    def aggregate(self, rule: Rule, x: Tensor, bias: Tensor | None, relu: bool) -> Tensor:
        shard, weight = self.shard, self.weight
        check_features("x", x, self.num_targets, shard.inner.device)
        if bias is not None:
            check_array("bias", bias, (x.shape[1],), x.device)
        if not is_eager(x, weight, bias):
            raise RuntimeError("a DistributedGraph cannot be traced or used under torch.func")
        fixed = weight is self.own_weight and not is_learned(weight)
        weights = "the graph's weights" if fixed else describe("edge_weight", weight)
        shard.agree(f"{describe(f'{x.shape[1]} columns', x)}, {weights}, {rule}")

        dtype = sum_type(x.dtype)
        blocks = self.kept.get((rule, dtype)) if fixed else None
        if blocks is None:
            weight = None if weight is None else shard.deliver(weight.to(dtype))
            blocks = shard.blocks(*normalize(rule, weight, dtype, _ShardRows(shard, rule.reverse)))
            if fixed and len(self.kept) < _MAX_RULES:
                blocks = self.kept[rule, dtype] = shard.fixed(blocks)
        # A row has two partial sums, so 16-bit features are widened, and rounded after both.
        return shard.product(blocks, x.to(dtype), rule.reverse, bias, relu).to(x.dtype)


class _ShardRows:
    """The Rows of normalize, over all ranks. Each answer is collective."""

    def __init__(self, shard: Shard, reverse: bool) -> None:
        self.shard, self.reverse = shard, reverse

    def entries(self) -> Tensor:
        return self._sums(None, torch.float64)

    def loops(self) -> Loops:
        shard = self.shard
        loops, keep = shard.inner.loops()
        # Every rank must take the same branches, whether or not it has repeated loops.
        repeats = torch.tensor(keep is not None, device=shard.inner.device).int()
        if shard.ranks.total(repeats):
            every = repeats.new_ones(len(shard), dtype=torch.bool)
            keep = every if keep is None else torch.cat([keep, every[len(keep) :]])
        return Loops(loops, keep)

    def sums(self, weight: Tensor) -> Tensor:
        return self._sums(weight, weight.dtype)

    def _sums(self, weight: Tensor | None, dtype: torch.dtype) -> Tensor:
        ones = self.shard.nodes.new_ones((len(self.shard.nodes), 1), dtype=dtype)
        return self.shard.product(self.shard.blocks(weight), ones, self.reverse).squeeze(1)

    def products(self, of_row: Tensor, of_column: Tensor | None) -> Tensor:
        pair = of_row, torch.ones_like(of_row) if of_column is None else of_column
        return self.shard.edge_products(*(pair[::-1] if self.reverse else pair))

    def connected(self, degree: Tensor) -> Tensor:
        with self.shard.ranks.together():
            check_degrees(degree.detach(), self.shard.nodes)
        return degree != 0
