"""The product of node features with a layer's weight."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from .._graph.adjacency import Adjacency
from .._graph.modes import in_autocast, is_eager
from .._native import dense
from . import autograd
from .rule import Rule


def linear(
    x: Tensor | Adjacency, weight: Tensor, bias: Tensor | None = None, relu: bool = False
) -> Tensor:
    """relu?(x @ weight.T + bias), where an Adjacency stands for sparse features."""
    width = x.num_sources if isinstance(x, Adjacency) else x.shape[-1]
    if width != weight.shape[1]:
        raise ValueError(f"x has {width} features, but the layer has in_channels={weight.shape[1]}")
    if isinstance(x, Adjacency):
        return autograd.aggregate(x, Rule(), weight.t(), bias, relu)
    if is_eager(x, weight, bias) and not in_autocast() and dense.suits(x, weight, bias):
        if autograd.wants_gradient(x, weight, bias):
            return _Linear.apply(x, weight, bias, relu)
        return dense.transform(x, weight, bias, relu)
    out = torch.nn.functional.linear(x, weight, bias)
    return out.relu() if relu else out


class _Linear(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, relu: bool) -> Tensor:
        out = dense.transform(x, weight, bias, relu)
        needs = ctx.needs_input_grad
        ctx.save_for_backward(
            x if needs[1] else None, weight if needs[0] else None, out if relu else None
        )
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, out = ctx.saved_tensors
        if out is not None:
            grad = autograd.relu_backward(grad, out, 0)
        needs = ctx.needs_input_grad
        d_x = linear(grad, weight.t()) if needs[0] else None
        if needs[1] and is_eager(grad, x) and not torch.is_grad_enabled():
            return d_x, *dense.outer(grad, x, needs[2]), None
        return d_x, grad.t() @ x if needs[1] else None, grad.sum(0) if needs[2] else None, None
