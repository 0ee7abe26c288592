"""One rank's rows of the matrix, and its product with features that are spread over the ranks.

The rank holds every edge into its own nodes. Inner edges start at its own nodes too. Outer edges
start in its halo, which other ranks own, and end at its border.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import Function

from .._graph.checks import check_counts
from .._graph.topology import Topology
from .._native.tensors import sum_type
from .._ops.dispatch import relu_backward
from .._ops.sddmm import edge_dots
from .._ops.spmm import aggregate
from ._ownership import Ownership
from ._ranks import Ranks

_last_serial = 0


class Blocks(NamedTuple):
    """The values of the inner and of the outer edges, and a diagonal."""

    inner: Tensor | None
    outer: Tensor | None
    diagonal: Tensor | None


class Shard:
    def __init__(self, ranks: Ranks, edges: Tensor, ownership: Ownership) -> None:
        """`edges` are this rank's share, in int32."""
        self.ranks, self.nodes, self.num_given = ranks, ownership.nodes, edges.shape[1]
        self.features = ""  # describes those of the running call
        destination, order = ownership.rank_of(edges[1]).sort(stable=True)
        self._delivery = ranks.route(torch.bincount(destination, minlength=ranks.size))
        self._departure = order.int()
        with ranks.together():
            check_counts(0, sum(self._delivery.received))
        # Edges arrive in the order of the ranks, which decides the last of a node's loops.
        source, target = (self._delivery(ends.index_select(0, order)) for ends in edges)
        del destination, order

        with ranks.together():
            rows, target = len(ownership.nodes), ownership.row_of(target)
            is_inner = ownership.rank_of(source) == ranks.rank
            inner, outer = (mask.nonzero().squeeze(1).int() for mask in (is_inner, ~is_inner))
            self._arrival = torch.cat([inner, outer])
            own = ownership.row_of(source[inner])
            self.inner = Topology.of(own, target[inner], rows, rows)

            halo, column = source[outer].unique(return_inverse=True)
            holder, by_holder = ownership.rank_of(halo).sort(stable=True)
            self.border, row = target[outer].long().unique(return_inverse=True)
            column = by_holder.argsort()[column]
            self.outer = Topology.of(column, row, len(halo), len(self.border))
        requests = ranks.route(torch.bincount(holder, minlength=ranks.size))
        self.exports = ownership.row_of(requests(halo[by_holder])).long()
        self.exchange = requests.back()
        global _last_serial
        self.serial = _last_serial = max(ranks.gather(_last_serial)) + 1  # the same on every rank

    def agree(self, claim: str) -> None:
        self.ranks.agree(f"graph {self.serial}, {self.features}, {claim}")

    def __len__(self) -> int:
        return len(self._arrival)

    def deliver(self, weight: Tensor) -> Tensor:
        """From the order of this rank's share to that of its inner and then its outer edges."""
        arrived = self._delivery(weight.index_select(0, self._departure))
        return arrived.index_select(0, self._arrival)

    def blocks(self, values: Tensor | None, diagonal: Tensor | None = None) -> Blocks:
        if values is None:
            return Blocks(None, None, diagonal)
        inner, outer = values.split([self.inner.index.shape[1], self.outer.index.shape[1]])
        return Blocks(inner, outer, diagonal)

    def fixed(self, blocks: Blocks) -> Blocks:
        """With values that the kernels may keep in their own order."""
        if blocks.inner is None or blocks.outer is None:
            return blocks
        inner, outer = self.inner.weights.copy(blocks.inner), self.outer.weights.copy(blocks.outer)
        return Blocks(inner, outer, blocks.diagonal)

    def edge_products(self, of_target: Tensor, of_source: Tensor) -> Tensor:
        """The product of two numbers of each node over every edge, differentiably."""
        of_target, of_source = of_target.unsqueeze(1), of_source.unsqueeze(1)
        halo = self.exchange(of_source[self.exports])
        inner = edge_dots(self.inner, of_target, of_source)
        return torch.cat([inner, edge_dots(self.outer, of_target[self.border], halo)])

    def product(
        self,
        blocks: Blocks,
        x: Tensor,
        transposed: bool,
        bias: Tensor | None = None,
        relu: bool = False,
    ) -> Tensor:
        return _Product.apply(*blocks, x, bias, self, blocks, transposed, relu)

    def multiply(
        self, blocks: Blocks, x: Tensor, transposed: bool, bias: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The product, and the rows that arrived. They travel while the inner block multiplies."""
        if transposed:
            for_halo = aggregate(
                self.outer, blocks.outer, x.index_select(0, self.border), transposed=True
            )
            arrived, work = self.exchange.back().start(for_halo)
        else:
            arrived, work = self.exchange.start(x.index_select(0, self.exports))
        out = aggregate(
            self.inner, blocks.inner, x, bias=bias, transposed=transposed, diagonal=blocks.diagonal
        )
        work.wait()
        if not transposed:
            return out.index_add_(
                0, self.border, aggregate(self.outer, blocks.outer, arrived)
            ), arrived
        # One rank's rows at a time are all different, so a GPU adds them in a fixed order.
        sizes = self.exchange.sent
        for rows, part in zip(self.exports.split(sizes), arrived.split(sizes), strict=True):
            out.index_add_(0, rows, part)
        return out, arrived


class _Product(Function):
    @staticmethod
    def forward(
        ctx: Any, inner: Any, outer: Any, diagonal: Any, x: Tensor, bias: Any, *job: Any
    ) -> Tensor:
        ctx.shard, ctx.blocks, ctx.transposed, relu = job
        out, halo = ctx.shard.multiply(ctx.blocks, x, ctx.transposed, bias)
        learned = any(ctx.needs_input_grad[:3])
        ctx.save_for_backward(
            *((x, halo) if learned else (None, None)), out.relu_() if relu else None
        )
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():  # once_differentiable would let some cases pass unnoticed
            raise RuntimeError("a DistributedGraph has no second derivatives; drop create_graph")
        (x, halo, out), shard, needs = ctx.saved_tensors, ctx.shard, ctx.needs_input_grad
        if out is not None:
            grad = relu_backward(grad, out, 0)
        d_x = d_inner = d_outer = None
        if needs[3]:
            d_x = shard.multiply(ctx.blocks, grad, not ctx.transposed, None)[0]
        if needs[0] or needs[1]:
            of_target, of_source = (x, grad) if ctx.transposed else (grad, x)
            if ctx.transposed:
                halo = shard.exchange(grad.index_select(0, shard.exports))
            d_inner = edge_dots(shard.inner, of_target, of_source)
            d_outer = edge_dots(shard.outer, of_target.index_select(0, shard.border), halo)
        dtype = sum_type(grad.dtype)
        d_diagonal = (grad.to(dtype) * x).sum(1) if needs[2] else None
        d_bias = grad.sum(0, dtype=dtype) if needs[4] else None
        return d_inner, d_outer, d_diagonal, d_x, d_bias, None, None, None, None
