"""The product of a shard with features that are spread over the ranks."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import Function

from .._native.tensors import sum_type
from .._ops.heads import edge_dots
from .._ops.spmm import aggregate
from .._ops.zero_rows import relu_backward
from ._shard import Shard


class Blocks(NamedTuple):
    """The values of a shard's inner and outer edges, and a diagonal."""

    inner: Tensor | None
    outer: Tensor | None
    diagonal: Tensor | None

    @staticmethod
    def of(shard: Shard, values: Tensor | None, diagonal: Tensor | None = None) -> "Blocks":
        if values is None:
            return Blocks(None, None, diagonal)
        inner, outer = values.split([shard.inner.index.shape[1], shard.outer.index.shape[1]])
        return Blocks(inner, outer, diagonal)

    def fixed(self, shard: Shard) -> "Blocks":
        """With private copies of the values, so that the prepared matrices can be cached."""
        if self.inner is None or self.outer is None:
            return self
        inner, outer = shard.inner.weights.copy(self.inner), shard.outer.weights.copy(self.outer)
        return Blocks(inner, outer, self.diagonal)


def product(
    shard: Shard,
    blocks: Blocks,
    x: Tensor,
    transposed: bool,
    bias: Tensor | None = None,
    relu: bool = False,
) -> Tensor:
    return _Product.apply(*blocks, x, bias, shard, blocks, transposed, relu)


def edge_products(shard: Shard, of_target: Tensor, of_source: Tensor) -> Tensor:
    """The product of two numbers of each node over every edge, differentiably."""
    of_target, of_source = of_target.unsqueeze(1), of_source.unsqueeze(1)
    halo = shard.exchange(of_source[shard.exports])
    inner = edge_dots(shard.inner, of_target, of_source)
    return torch.cat([inner, edge_dots(shard.outer, of_target[shard.border], halo)])


def _multiply(
    shard: Shard, blocks: Blocks, x: Tensor, transposed: bool, bias: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The product, and the rows that arrived. They travel while the inner block multiplies."""
    if transposed:
        of_border = x.index_select(0, shard.border)
        for_halo = aggregate(shard.outer, blocks.outer, of_border, transposed=True)
        arrived = shard.exchange.back().start(for_halo)
    else:
        arrived = shard.exchange.start(x.index_select(0, shard.exports))
    out = aggregate(
        shard.inner, blocks.inner, x, bias=bias, transposed=transposed, diagonal=blocks.diagonal
    )
    rows = arrived()
    if transposed:
        return shard.add_returned(out, rows), rows
    return out.index_add_(0, shard.border, aggregate(shard.outer, blocks.outer, rows)), rows


class _Product(Function):
    @staticmethod
    def forward(
        ctx: Any, inner: Any, outer: Any, diagonal: Any, x: Tensor, bias: Any, *job: Any
    ) -> Tensor:
        ctx.shard, ctx.blocks, ctx.transposed, relu = job
        ctx.shard.ledger.enter(ctx)
        out, halo = _multiply(ctx.shard, ctx.blocks, x, ctx.transposed, bias)
        learned = any(ctx.needs_input_grad[:3])
        ctx.save_for_backward(
            *((x, halo) if learned else (None, None)), out.relu_() if relu else None
        )
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        shard, needs = ctx.shard, ctx.needs_input_grad
        d_x = d_inner = d_outer = None
        with shard.ranks.within(ctx.call):
            x, halo, out = shard.ledger.agree_on_backward(ctx)
            if out is not None:
                grad = relu_backward(grad, out)
            if needs[3]:
                d_x = _multiply(shard, ctx.blocks, grad, not ctx.transposed, None)[0]
            if needs[0] or needs[1]:
                of_target, of_source = (x, grad) if ctx.transposed else (grad, x)
                if ctx.transposed:
                    halo = shard.exchange.start(grad.index_select(0, shard.exports))()
                d_inner = edge_dots(shard.inner, of_target, of_source)
                d_outer = edge_dots(shard.outer, of_target.index_select(0, shard.border), halo)
        dtype = sum_type(grad.dtype)
        d_diagonal = (grad.to(dtype) * x).sum(1) if needs[2] else None
        d_bias = grad.sum(0, dtype=dtype) if needs[4] else None
        return d_inner, d_outer, d_diagonal, d_x, d_bias, None, None, None, None
