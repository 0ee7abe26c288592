"""The products, norms and activations of torch's that run on our kernels inside the mode.

Each function here has the signature of the one that it replaces, and gives None to decline.
"""

from collections.abc import Callable, Sequence
from functools import partial
from types import BuiltinFunctionType
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .._graph.modes import in_dynamo, is_eager
from .._ops import rowwise
from .._ops.linear import BLAS_IS_TUNED, are_alike, linear, takes_kernel, transposed
from .plan import KERNEL, Plan, record_of
from .watch import HANDLERS, Handler, Watch

# From these sizes on, a kernel saves more than its call from Python costs. Products count their
# multiplications, and the others their numbers.
LEAST = {"linear": 1 << (25 if BLAS_IS_TUNED else 23), "rowwise": 1 << 20}
_MOVED, _PLAIN = [Plan(KERNEL)], (Tensor, nn.Parameter)


def _is_large(kind: str, mode: Watch, args: Any) -> bool:
    if kind == "linear" and mode.is_for_layer:  # whose bits must not depend on the thread count
        return True
    if in_dynamo() or not args or type(args[0]) not in _PLAIN or args[0].is_nested:
        return False
    if kind != "linear":
        return bool(args[0].numel() >= LEAST[kind])
    has_weight = len(args) > 1 and type(args[1]) in _PLAIN
    return has_weight and args[0].shape[:-1].numel() * args[1].numel() >= LEAST[kind]


def _replace(name: str, run: Callable[..., Tensor | None], kind: str, *functions: object) -> None:
    def handler(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        out = run(*args, **kwargs) if args and "out" not in kwargs else None
        if out is None:
            return NotImplemented
        if not hasattr(type(module), "propagate"):  # such a layer has one entry for all its work
            record_of(module).plans[entry] = _MOVED
        return out

    entry = f"{name}()"
    HANDLERS.update(dict.fromkeys(functions, Handler(handler, partial(_is_large, kind))))


def _linear(input: Any, weight: Any, bias: Any = None) -> Tensor | None:
    if not (isinstance(input, Tensor) and isinstance(weight, Tensor)):  # as when fx traces
        return None
    fits = takes_kernel(input, weight, bias, None) and input.shape[-1:] == weight.shape[1:]
    return linear(input, weight, bias) if fits else None


def _matmul(input: Any, other: Any = None, **named: Any) -> Tensor | None:
    if not (isinstance(input, Tensor) and type(other) is nn.Parameter and other.dim() == 2):
        return None
    fits = takes_kernel(input, other.t(), None, None) and input.shape[-1:] == other.shape[:1]
    return linear(input, transposed(other)) if fits else None


def _fits(x: Tensor, skipped: Sequence[object], *vectors: Tensor | None) -> bool:
    """`skipped` are what torch's Python function would call, which somebody may have patched."""
    return (
        is_eager(x, *vectors)
        and are_alike(x, *vectors)
        and x.dim() > 1
        and x.is_contiguous()
        and all(vector is None or vector.shape == x.shape[-1:] for vector in vectors)
        and all(type(function) is BuiltinFunctionType for function in skipped)
    )


def _batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor | None:
    if not _fits(input, [torch.batch_norm], running_mean, running_var, weight, bias):
        return None
    if input.dim() != 2 or input.shape[0] < 2 or not _are_numbers(momentum, eps) or eps <= 0:
        return None
    if running_mean is None or running_var is None:
        is_right = training and running_mean is running_var
        return rowwise.batch_norm(input, None, weight, bias, None, eps) if is_right else None
    if running_mean.requires_grad or running_var.requires_grad:
        return None
    running = running_mean, running_var
    return rowwise.batch_norm(input, running, weight, bias, momentum if training else None, eps)


def _layer_norm(
    input: Tensor,
    normalized_shape: Any,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor | None:
    if not (_fits(input, [torch.layer_norm], weight, bias) and _are_numbers(eps)):
        return None
    is_by_row = normalized_shape in ([input.shape[-1]], input.shape[-1:])
    return rowwise.layer_norm(input, weight, bias, eps) if is_by_row else None


def _are_numbers(*values: object) -> bool:
    return all(type(value) in (int, float) for value in values)


def _activation(name: str, input: Tensor, inplace: bool = False, slope: float = 0) -> Tensor | None:
    """In place, torch needs no new memory."""
    fits = not inplace and _are_numbers(slope) and _fits(input, [torch.relu] * (name == "relu"))
    return rowwise.activation(name, input, slope) if fits else None


def _leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Any:
    return _activation("leaky_relu", input, inplace, negative_slope)


def _elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Any:
    return _activation("elu", input, inplace, alpha)


def _gelu(input: Tensor, approximate: str = "none") -> Any:
    return _activation("gelu", input) if approximate == "none" else None


def _softplus(input: Tensor, beta: float = 1, threshold: float = 20) -> Any:
    return _activation("softplus", input) if (beta, threshold) == (1, 20) else None


_replace("linear", _linear, "linear", F.linear)
_replace("linear", _matmul, "linear", torch.matmul, Tensor.matmul, Tensor.__matmul__)
_replace("batch_norm", _batch_norm, "rowwise", F.batch_norm)
_replace("layer_norm", _layer_norm, "rowwise", F.layer_norm)
for _name, _run, *_functions in (
    ("relu", partial(_activation, "relu"), F.relu, torch.relu, Tensor.relu),
    ("tanh", partial(_activation, "tanh"), torch.tanh, Tensor.tanh),
    ("sigmoid", partial(_activation, "sigmoid"), torch.sigmoid, Tensor.sigmoid),
    ("silu", partial(_activation, "silu"), F.silu),
    ("leaky_relu", _leaky_relu, F.leaky_relu),
    ("elu", _elu, F.elu),
    ("gelu", _gelu, F.gelu),
    ("softplus", _softplus, F.softplus),
):
    _replace(_name, _run, "rowwise", *_functions)
