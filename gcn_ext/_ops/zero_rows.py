"""Steps of a backward pass that torch would spend on rows of zeros too."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from .. import _C
from .._graph.modes import is_eager
from .._torch import light_apply

_LARGE = 1 << 16  # numbers; below that, torch's own steps take less than a call of ours
# In the order of Norm and of Activation in csrc/cpu/rowwise.h.
NO_NORM, BY_COLUMNS, BY_BATCH, BY_ROWS = range(4)
ACTIVATIONS = "", "relu", "tanh", "sigmoid", "leaky_relu", "elu", "silu", "gelu", "softplus"
RELU = ACTIVATIONS.index("relu")


def _may_skip(grad: Tensor, *others: Tensor) -> bool:
    return (
        not torch.is_grad_enabled()
        and is_eager(grad, *others)
        and grad.is_cpu
        and grad.dim() == 2
        and grad.numel() >= _LARGE
        and grad.dtype in (torch.float32, torch.float64)
    )


def relu_backward(grad: Tensor, out: Tensor) -> Tensor:
    """The gradient of a ReLU's input, from that of its result `out`."""
    if _may_skip(grad, out):
        return _C.cpu.rowwise((NO_NORM, 0, RELU, 0, 0, 0), out, grad, (), False)[0]
    return torch.ops.aten.threshold_backward.default(grad, out, 0)


def dropout_backward(grad: Tensor, p: float, key: Tensor) -> Tensor | None:
    """None where dropout's own op would do as well."""
    if not (_may_skip(grad, key) and _C.cpu.has_zero_rows(grad)):
        return None
    return _C.cpu.rowwise((NO_NORM, 0, 0, 0, p, int(key)), grad, grad, (), False)[0]


def sum_of_rows(grad: Tensor, dtype: torch.dtype) -> Tensor:
    if _may_skip(grad):
        return _C.cpu.linear_gradients(grad, grad[:, :1], True, None)[1]
    return grad.sum(0, dtype=dtype)


def is_worth_forking(x: Tensor) -> bool:
    is_learned = x.requires_grad and torch.is_grad_enabled()
    return is_learned and is_eager(x) and x.is_cpu and x.numel() >= _LARGE


class _Fork(Function):
    """`x` twice, for two of our ops. The first must give it a gradient that is a new tensor."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> tuple[Tensor, Tensor]:
        return x.detach(), x.detach()

    @staticmethod
    def backward(ctx: Any, total: Tensor, more: Tensor) -> Tensor:
        if not (_may_skip(total, more) and total.is_contiguous()):
            return total + more
        _C.cpu.add_into(total, more)
        return total


fork = light_apply(_Fork)
