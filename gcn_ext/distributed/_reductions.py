"""torch's reductions over rows that are spread over the ranks. Every function here is collective.

Each gives all ranks what one process would get for the whole graph. In the backward pass, the
ranks' gradients of that shared result are added up.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from .._native.tensors import sum_type
from ._ranks import describe
from ._route import Ledger


class _Total(Function):
    @staticmethod
    def forward(ctx: Any, own: Tensor, ledger: Ledger) -> Tensor:
        ledger.enter(ctx)
        ctx.ledger = ledger
        return ledger.ranks.total(own.contiguous().clone())

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        ranks = ctx.ledger.ranks
        with ranks.within(ctx.call):
            ctx.ledger.agree_on_backward(ctx)
            return ranks.total(grad.contiguous().clone()), None


def total(ledger: Ledger, own: Tensor) -> Tensor:
    ledger.ranks.agree(describe(f"a sum of shape {list(own.shape)}", own))
    return _Total.apply(own, ledger)


def highest(ledger: Ledger, own: Tensor) -> Tensor:
    """It has no gradient."""
    ledger.ranks.agree(f"a maximum of shape {list(own.shape)} in {own.dtype}")
    return ledger.ranks.highest(own.detach().cpu().contiguous()).to(own.device)


def summed(ledger: Ledger, x: Tensor, dims: list[int]) -> Tensor:
    """Like `mean`, it keeps the dimensions, and widens 16 bits to 32."""
    return total(ledger, _widened(x).sum(dims, keepdim=True))


def count(ledger: Ledger, x: Tensor, dims: list[int]) -> int:
    return int(total(ledger, torch.tensor([math.prod(x.shape[d] for d in dims)], device="cpu")))


def mean(ledger: Ledger, x: Tensor, dims: list[int]) -> Tensor:
    return summed(ledger, x, dims) / count(ledger, x, dims)


def variance(ledger: Ledger, x: Tensor, dims: list[int], correction: float) -> Tensor:
    squares = summed(ledger, (x - mean(ledger, x, dims)).square(), dims)
    return squares / max(count(ledger, x, dims) - correction, 0)


def first_maximum(ledger: Ledger, x: Tensor, dim: int, nodes: Tensor) -> tuple[Tensor, Tensor]:
    """The maximum and the lowest node that has it, which alone gets the gradient."""
    top = highest(ledger, _with_row(x.detach(), dim, _lowest(x)).amax(dim, keepdim=True))
    ids = nodes.view([-1 if d == dim else 1 for d in range(x.dim())])
    holds, nobody = (x == top) | x.isnan(), torch.iinfo(torch.int64).max
    own = _with_row(ids.where(holds, nobody), dim, nobody).amin(dim, keepdim=True)
    winner = -highest(ledger, -own)
    return summed(ledger, x.where(ids == winner, 0), [dim]), winner


def scattered_sum(ledger: Ledger, out: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    own = _widened(torch.zeros_like(out)).scatter_add_(dim, index, _widened(src))
    return out + total(ledger, own)


def scattered_maximum(ledger: Ledger, out: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """As scatter_reduce without include_self, whose gradient counts an equal `out` as a tie."""
    floor = torch.full_like(out, _lowest(out))
    top = highest(ledger, floor.scatter_reduce_(dim, index, src.detach(), "amax"))
    holds, zeros = (src == top.gather(dim, index)) | src.isnan(), torch.zeros_like(out)
    ties = scattered_sum(ledger, zeros, dim, index, holds.to(src.dtype))
    moved = scattered_sum(ledger, zeros, dim, index, (src - src.detach()).where(holds, 0))
    return (top + moved / (ties + (out == top)).clamp(min=1)).where(ties > 0, out)


def batch_norm(
    ledger: Ledger,
    x: Tensor,
    running: tuple[Tensor | None, Tensor | None],
    weight: Tensor | None,
    bias: Tensor | None,
    momentum: float,
    eps: float,
) -> Tensor:
    dims = [0, *range(2, x.dim())]
    rows = count(ledger, x, dims)
    if rows == 1:
        raise ValueError("batch norm needs more than one value for each channel in training")
    middle = summed(ledger, x, dims) / rows
    centred = x - middle
    spread = summed(ledger, centred.square(), dims) / rows
    with torch.no_grad():
        for old, new in zip(running, (middle, spread * rows / max(rows - 1, 1)), strict=True):
            if old is not None and rows:
                old.data.lerp_(new.flatten().to(old.dtype), momentum)
    scale = (spread + eps).rsqrt()
    out = centred * (scale if weight is None else scale * weight.view_as(scale))
    return (out if bias is None else out + bias.view_as(scale)).to(x.dtype)


def _widened(x: Tensor) -> Tensor:
    return x.to(sum_type(x.dtype)) if x.is_floating_point() else x


def _lowest(x: Tensor) -> float:
    return -math.inf if x.is_floating_point() else torch.iinfo(x.dtype).min


def _with_row(x: Tensor, dim: int, value: float) -> Tensor:
    """A rank may have no rows, and those have no maximum."""
    return torch.cat([x, x.new_full((*x.shape[:dim], 1, *x.shape[dim + 1 :]), value)], dim)
