"""The products, norms and activations of torch's that run on our kernels inside the mode.

Each function here has the signature of the one that it replaces, and gives None to decline.
"""

from collections.abc import Sequence
from functools import partial
from types import BuiltinFunctionType
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .._graph.modes import in_autocast, in_dynamo, is_eager
from .._ops import rowwise
from .._ops.linear import BLAS_IS_TUNED, are_alike, linear, takes_kernel, transposed
from .._ops.rowwise import Chain
from .._torch import base_of
from .edges.gradients import put_off
from .edges.stand_in import StandIn
from .edges.tape import tape_of
from .edges.values import chain_of
from .watch import Watch, replace

# From these sizes on, a kernel saves more than its call from Python costs. Products count their
# multiplications, and the others their numbers.
LEAST = {"linear": 1 << (25 if BLAS_IS_TUNED else 21), "rowwise": 1 << 20}
_PLAIN = Tensor, nn.Parameter


def _is_large(kind: str, mode: Watch, args: Any) -> bool:
    if kind == "linear" and mode.is_for_layer:  # whose bits must not depend on the thread count
        return True
    if in_dynamo() or not args or type(args[0]) not in _PLAIN or args[0].is_nested:
        return False
    if kind != "linear":
        # An image's last dimension is too short to be a row for our kernels.
        return bool(args[0].numel() >= LEAST[kind] and args[0].dim() < 4)
    if len(args) < 2 or type(args[1]) not in _PLAIN:
        return False
    rows = args[0].shape[:-1].numel()
    least = LEAST[kind] * (4 if rows < 1024 else 1)  # packing the weight is then a large part
    return rows * args[1].numel() >= least or _is_on_edges(mode, args[0])


def _is_on_edges(mode: Watch, x: Tensor) -> bool:
    return mode.tape is not None and x.shape[:-1].numel() in mode.tape.graphs.lengths


def _linear(mode: Watch, input: Any, weight: Any, bias: Any = None) -> Tensor | None:
    if not (isinstance(input, Tensor) and isinstance(weight, Tensor)):  # as when fx traces
        return None
    if weight.dim() != 2 or input.shape[-1:] != weight.shape[1:]:
        return None
    if _is_on_edges(mode, input) and _can_wait(input, weight, bias) and mode.may_wait():
        # A sum may follow, which the product can move behind.
        return put_off(mode.tape, linear, (input, weight, bias), (*input.shape[:-1], len(weight)))
    return linear(input, weight, bias) if takes_kernel(input, weight, bias, None) else None


def _can_wait(x: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    if (
        not (is_eager(x, weight, bias) and x.is_floating_point() and weight.numel())
        or in_autocast()
    ):
        return False
    kinds = {(t.dtype, t.device, t.layout) for t in (x, weight, bias) if t is not None}
    is_right = bias is None or bias.shape == weight.shape[:1]
    return is_right and x.dim() > 1 and kinds == {(x.dtype, x.device, torch.strided)}


def _matmul(mode: Watch, input: Any, other: Any) -> Tensor | None:
    """With a parameter, or a part of one such as `self.weight[hop]`."""
    if type(other) not in _PLAIN or other.dim() != 2 or other.layout != torch.strided:
        return None
    if type(other) is not nn.Parameter and (
        in_dynamo() or type(base_of(other)) is not nn.Parameter
    ):
        return None
    return _linear(mode, input, transposed(other))


def _staged(mode: Watch, chain: Chain, x: Tensor, *vectors: Tensor | None) -> Tensor:
    """A norm or an activation waits for the calls that can join its pass."""
    if (chain.norm or mode.moves_dropout()) and mode.may_wait():
        return put_off(tape_of(mode), chain, (x, *vectors), x.shape)
    return mode.tape.chained(chain, x, *vectors) if mode.tape else chain(x, *vectors)


def can_continue(x: StandIn, chain: Chain) -> bool:
    """Whether the chain can join the pass that this stand-in waits for."""
    step = x.waiting_step()
    earlier = chain_of(step) if step and not step.gather else None
    return bool(earlier and earlier[0].then(chain) and are_alike(x))


def continued(mode: Watch, x: StandIn, chain: Chain) -> Tensor:
    tape = x.contents.tape
    return tape.unless_final(mode, put_off(tape, chain, (x,), x.shape))


def _fits(x: Tensor, skipped: Sequence[object], *vectors: Tensor | None) -> bool:
    """`skipped` are what torch's Python function would call, which somebody may have patched."""
    return (
        is_eager(x, *vectors)
        and are_alike(x, *vectors)
        and x.dim() > 1
        and (x.is_contiguous() or (not vectors and _has_rows_in_order(x)))
        and all(vector is None or vector.shape == x.shape[-1:] for vector in vectors)
        and _are_stock(skipped)
    )


def _are_stock(functions: Sequence[object]) -> bool:
    return all(type(function) is BuiltinFunctionType for function in functions)


def _has_rows_in_order(x: Tensor) -> bool:
    """As some columns of a contiguous tensor have, for which torch's result is contiguous too."""
    return x.stride(-1) == 1 and sorted(set(x.stride()), reverse=True) == list(x.stride())


def _batch_norm(
    mode: Watch,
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
        running = None
        if not training or running_mean is not running_var:
            return None
    elif running_mean.requires_grad or running_var.requires_grad:
        return None
    else:
        running = running_mean, running_var
    rate = momentum if training else None
    chain, vectors = rowwise.batch_norm(input, running, weight, bias, rate, eps)
    return _staged(mode, chain, input, *vectors)


def _layer_norm(
    mode: Watch,
    input: Tensor,
    normalized_shape: Any,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor | None:
    if not (_fits(input, [torch.layer_norm], weight, bias) and _are_numbers(eps)):
        return None
    if normalized_shape not in ([input.shape[-1]], input.shape[-1:]):
        return None
    chain, vectors = rowwise.layer_norm(input, weight, bias, eps)
    return _staged(mode, chain, input, *vectors)


def _are_numbers(*values: object) -> bool:
    return all(type(value) in (int, float) for value in values)


def _activation(
    name: str, mode: Watch, input: Tensor, inplace: bool = False, slope: float = 0
) -> Tensor | None:
    """In place, torch needs no new memory."""
    if inplace or not _are_numbers(slope) or (name == "relu" and not _are_stock([torch.relu])):
        return None
    chain = rowwise.activation(name, slope)
    if type(input) is StandIn:
        return continued(mode, input, chain) if can_continue(input, chain) else None
    return _staged(mode, chain, input) if _fits(input, []) else None


def _leaky_relu(
    mode: Watch, input: Tensor, negative_slope: float = 0.01, inplace: bool = False
) -> Any:
    return _activation("leaky_relu", mode, input, inplace, negative_slope)


def _elu(mode: Watch, input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Any:
    return _activation("elu", mode, input, inplace, alpha)


def _gelu(mode: Watch, input: Tensor, approximate: str = "none") -> Any:
    return _activation("gelu", mode, input) if approximate == "none" else None


def _softplus(mode: Watch, input: Tensor, beta: float = 1, threshold: float = 20) -> Any:
    return _activation("softplus", mode, input) if (beta, threshold) == (1, 20) else None


_FOR_PRODUCTS, _FOR_ROWS = partial(_is_large, "linear"), partial(_is_large, "rowwise")
replace("linear", _linear, [F.linear], _FOR_PRODUCTS)
replace("linear", _matmul, [torch.matmul, Tensor.matmul, Tensor.__matmul__], _FOR_PRODUCTS)
replace("batch_norm", _batch_norm, [F.batch_norm], _FOR_ROWS, is_pure=True)
replace("layer_norm", _layer_norm, [F.layer_norm], _FOR_ROWS, is_pure=True)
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
    replace(_name, _run, _functions, _FOR_ROWS, takes_stand_ins=True, is_pure=True)
