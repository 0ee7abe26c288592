"""The CPU's products of a tall, narrow matrix with a small one."""

import torch
from torch import Tensor, get_num_threads

from .. import _C
from .buffers import DTYPE_CODES, address, in_memory

# A larger weight leaves L2, and BLAS blocks for that. With few rows, the call itself dominates.
_MAX_WEIGHTS = 1 << 17
_MIN_ROWS = 256


def suits(x: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    """Whether x @ weight.T + bias may be given to the functions below, with its gradients."""
    dtype = x.dtype
    return (
        x.dim() == weight.dim() == 2
        and x.is_cpu
        and x.shape[0] >= _MIN_ROWS
        and x.shape[1] == weight.shape[1]
        and 0 < weight.numel() <= _MAX_WEIGHTS
        and dtype in (torch.float32, torch.float64)
        and _like(x, dtype)
        and _like(weight, dtype)
        and (bias is None or (_like(bias, dtype) and bias.shape == weight.shape[:1]))
    )


def _like(tensor: Tensor, dtype: torch.dtype) -> bool:
    return tensor.dtype == dtype and tensor.is_cpu and tensor.layout == torch.strided


def transform(x: Tensor, weight: Tensor, bias: Tensor | None, relu: bool) -> Tensor:
    """relu?(x @ weight.T + bias)"""
    if not suits(x, weight, bias):
        raise ValueError(
            f"cannot multiply {list(x.shape)} features by {list(weight.shape)} weights"
        )
    x, weight = _by_rows(x), in_memory(weight)
    bias = None if bias is None else in_memory(bias).contiguous()
    (rows, inner), width = x.shape, weight.shape[0]
    out = x.new_empty((rows, width))
    _C.cpu.transform(
        DTYPE_CODES[x.dtype],
        rows,
        (address(x), x.stride(0), inner),
        address(weight),
        weight.stride(1),
        weight.stride(0),
        width,
        address(bias),
        relu,
        address(out),
        get_num_threads(),
    )
    return out


def outer(a: Tensor, b: Tensor, with_sums: bool) -> tuple[Tensor, Tensor | None]:
    """a.T @ b and, in the same pass, the sum of the rows of `a`."""
    out = a.new_empty((a.shape[1], b.shape[1]))
    if not (a.shape[0] == b.shape[0] and suits(b, out, None) and _like(a, b.dtype)):
        raise ValueError(f"cannot multiply {list(a.shape)} gradients by {list(b.shape)} features")
    a, b = _by_rows(a), _by_rows(b)
    sums = a.new_empty(a.shape[1]) if with_sums else None
    _C.cpu.outer(
        DTYPE_CODES[a.dtype],
        a.shape[0],
        (address(a), a.stride(0), a.shape[1]),
        (address(b), b.stride(0), b.shape[1]),
        address(out),
        address(sums),
        get_num_threads(),
    )
    return out, sums


def _by_rows(x: Tensor) -> Tensor:
    return in_memory(x if x.stride(1) == 1 else x.contiguous())
