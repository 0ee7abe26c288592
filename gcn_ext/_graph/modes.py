"""Tells ordinary eager execution from tracing and function transforms.

These are private torch functions, so tests/test_modes.py checks each of them.
"""

import torch
from torch import Tensor
from torch.autograd import forward_ad

in_dynamo = torch.compiler.is_dynamo_compiling
in_autocast = torch._C._is_any_autocast_enabled
in_functorch = torch._C._are_functorch_transforms_active

_PLAIN = (Tensor, torch.nn.Parameter)
_dispatch_modes = torch._C._len_torch_dispatch_stack
_jit_tracer = torch._C._get_tracing_state
_has_storage = torch._C._has_storage


def in_forward_ad() -> bool:
    return forward_ad._current_level >= 0


def is_eager(*tensors: Tensor | None) -> bool:
    """Whether the tensors' memory may be read directly, with nothing watching or transforming."""
    if in_dynamo() or in_functorch() or in_forward_ad() or _dispatch_modes() or _jit_tracer():
        return False
    for tensor in tensors:
        if tensor is not None and (
            type(tensor) not in _PLAIN or tensor.is_meta or not _has_storage(tensor)
        ):
            return False
    return True


def is_learned(tensor: Tensor | None) -> bool:
    """Whether a derivative with respect to `tensor` may be asked for."""
    if tensor is None:
        return False
    return (tensor.requires_grad and torch.is_grad_enabled()) or in_functorch() or in_forward_ad()
