"""Checks tensors and brings them into the layouts that the kernels read."""

import torch
from torch import Tensor

# The values of Dtype in csrc/args.h.
DTYPE_CODES = {torch.float32: 0, torch.float64: 1, torch.float16: 2, torch.bfloat16: 3}


def sum_type(dtype: torch.dtype) -> torch.dtype:
    """The type in which features of `dtype` are summed, and in which every factor is held."""
    return dtype if dtype == torch.float64 else torch.float32


def promoted(dtype: torch.dtype, other: torch.dtype) -> torch.dtype:
    """torch.promote_types for a float `dtype`. torch 2.6 exports that as a node it cannot load."""
    if dtype == other or not other.is_floating_point:
        return dtype
    return torch.float64 if torch.float64 in (dtype, other) else torch.float32


def check_device(name: str, tensor: Tensor, device: torch.device) -> None:
    if tensor.device != device:
        raise ValueError(
            f"{name} is on {tensor.device}, but the graph is on {device}; "
            "move one of them with .to(device)"
        )


def check_features(name: str, x: Tensor, rows: int, device: torch.device) -> None:
    """Requires dense floats of shape [..., rows, features] on `device`."""
    if x.dtype not in DTYPE_CODES:
        raise TypeError(
            f"{name} has dtype {x.dtype}; it must be float16, bfloat16, float32 or float64, "
            f"as from {name}.float()"
        )
    if x.layout != torch.strided:
        raise TypeError(f"{name} has layout {x.layout}; pass {name}.to_dense()")
    if x.dim() < 2 or x.shape[-2] != rows:
        raise wrong_rows(name, x.shape, rows)
    check_device(name, x, device)


def wrong_rows(name: str, shape: tuple[int, ...], rows: int) -> ValueError:
    return ValueError(
        f"{name} has shape {list(shape)}; it must be [..., {rows}, features], with one row "
        f"for each of the {rows} nodes. Reshape it, or build the graph with another num_nodes"
    )


def check_vector(name: str, values: Tensor, length: int, device: torch.device) -> None:
    if values.is_complex() or values.layout != torch.strided:
        raise TypeError(f"{name} is {values.dtype}, {values.layout}; it must be real and dense")
    if values.shape != (length,):
        raise ValueError(f"{name} has shape {list(values.shape)}; it must be [{length}]")
    check_device(name, values, device)


def in_memory(tensor: Tensor) -> Tensor:
    """The tensor with its values in its storage, which lazy negation and zeros leave undone."""
    return tensor.clone() if tensor.is_neg() or tensor._is_zerotensor() else tensor


def feature_rows(name: str, x: Tensor, rows: int, device: torch.device) -> Tensor:
    """`x` as a matrix whose rows are contiguous, though they may be any distance apart."""
    check_features(name, x, rows, device)
    if x.dim() != 2:
        raise ValueError(f"{name} has shape {list(x.shape)}; it must be [{rows}, features]")
    return in_memory(x if x.stride()[1] == 1 else x.contiguous())


def vector(
    name: str, values: Tensor | None, length: int, dtype: torch.dtype, device: torch.device
) -> Tensor | None:
    if values is None:
        return None
    check_vector(name, values, length, device)
    return in_memory(values if values.dtype == dtype else values.to(dtype)).contiguous()


def address(tensor: Tensor | None) -> int:
    if tensor is None:
        return 0
    pointer = tensor.data_ptr()
    if not pointer and tensor.numel():
        raise RuntimeError(f"a tensor of shape {list(tensor.shape)} has had its storage freed")
    return pointer
