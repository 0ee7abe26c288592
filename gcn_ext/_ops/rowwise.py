"""Norms and activations on the CPU, for plain eager calls on contiguous float32 or float64.

Each keeps for backward what torch's keeps, so the same edits in place are allowed.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd import Function

from .. import _C
from .._graph.modes import FUNCTION, is_eager, route
from .._torch import light_apply
from .fused import recomputed_gradients
from .zero_rows import FUNCTIONS

aten = torch.ops.aten
# Higher derivatives come from torch's own steps. These need the result:
_FROM_RESULT: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "relu": lambda grad, out: aten.threshold_backward(grad, out, 0),
    "tanh": aten.tanh_backward,
    "sigmoid": aten.sigmoid_backward,
}
# The others are run again, on (number, x, mean, scale, weight, bias).
_IN_TORCH: dict[str, Callable[..., Tensor]] = {
    "leaky_relu": lambda slope, x: F.leaky_relu(x, slope),
    "elu": lambda alpha, x: F.elu(x, alpha),
    "silu": lambda _, x: F.silu(x),
    "gelu": lambda _, x: F.gelu(x),
    "softplus": lambda _, x: F.softplus(x),
    "column_norm": lambda _, x, mean, scale, w, b: (x - mean) * (scale * w) + b,
    "batch_norm": lambda eps, x, _, __, w, b: F.batch_norm(x, None, None, w, b, True, eps=eps),
    "row_norm": lambda eps, x, _, __, w, b: F.layer_norm(x, w.shape, w, b, eps),
}


def activation(name: str, x: Tensor, slope: float = 0.0) -> Tensor:
    return _apply(name, slope, x)


def layer_norm(x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float) -> Tensor:
    """Over the last dimension."""
    return _apply("row_norm", eps, x, None, None, *_affine(x, weight, bias))


def batch_norm(
    x: Tensor,
    running: tuple[Tensor, Tensor] | None,
    weight: Tensor | None,
    bias: Tensor | None,
    momentum: float | None,
    eps: float,
) -> Tensor:
    """Of a matrix. Without a `momentum`, it uses the running mean and variance as they are."""
    if momentum is None and running:
        name, mean, variance = "column_norm", running[0].clone(), running[1]
    else:
        name, (mean, variance) = "batch_norm", _C.cpu.moments(x)
    if momentum is not None and running:
        # torch's kernel does not count this as an edit either, or its earlier calls would raise.
        running[0].data.mul_(1 - momentum).add_(mean, alpha=momentum)
        unbiased = x.shape[0] / (x.shape[0] - 1)
        running[1].data.mul_(1 - momentum).add_(variance, alpha=momentum * unbiased)
    return _apply(name, eps, x, mean, (variance + eps).rsqrt_(), *_affine(x, weight, bias))


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> tuple[Tensor, Tensor]:
    width = x.shape[-1]
    return (
        x.new_ones(width) if weight is None else weight,
        x.new_zeros(width) if bias is None else bias,
    )


def _apply(name: str, number: float, x: Tensor, *vectors: Tensor | None) -> Tensor:
    if route((x, *vectors)) == FUNCTION:
        return _differentiable((name, number), x, *vectors)
    return _run(name, number, x, None, vectors)[0]


def _run(
    name: str, number: float, x: Tensor, grad: Tensor | None, vectors: tuple[Tensor | None, ...]
) -> tuple[Tensor, Tensor]:
    if x.dim() == 2:
        return _C.cpu.rowwise(FUNCTIONS[name], number, 0, x, grad, vectors)
    rows = None if grad is None else grad.flatten(0, -2)
    out, sums = _run(name, number, x.flatten(0, -2), rows, vectors)
    return out.view(x.shape).detach(), sums  # a Function's result can be edited unless it is a view


class _Rowwise(Function):
    @staticmethod
    def forward(ctx: Any, call: tuple[str, float], x: Tensor, *vectors: Tensor | None) -> Tensor:
        ctx.call, out = call, _run(*call, x, None, vectors)[0]
        ctx.save_for_backward(out if call[0] in _FROM_RESULT else x, *vectors)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        (name, number), kept = ctx.call, ctx.saved_tensors
        if is_eager(grad, kept[0]) and not torch.is_grad_enabled():
            d_x, sums = _run(name, number, kept[0], grad, kept[1:])
            of_vectors = () if sums is None else (None, None, sums[0].clone(), sums[1].clone())
            return None, d_x, *of_vectors
        if name in _FROM_RESULT:
            return None, _FROM_RESULT[name](grad, kept[0])
        return None, *recomputed_gradients(
            lambda *given: (_IN_TORCH[name](number, *given),),
            kept,
            ctx.needs_input_grad[1:],
            (grad,),
        )


_differentiable = light_apply(_Rowwise)
