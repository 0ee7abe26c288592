"""Tells ordinary eager execution from tracing and function transforms."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .. import _C, _torch
from .._torch import function_mode_at, function_modes, in_forward_ad, in_functorch

Result = TypeVar("Result")

in_dynamo = torch.compiler.is_dynamo_compiling
route = _C.router(
    (in_functorch, _torch.dispatch_modes, _torch.tracing_state, in_forward_ad), _torch.has_storage
)
REGISTERED, KERNEL, FUNCTION = range(3)  # the answers of `route`, from csrc/python/modes.h


def in_autocast() -> bool:
    return torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda")


def without_autocast() -> AbstractContextManager[object]:
    if not in_autocast():
        return nullcontext()
    stack = ExitStack()
    for device in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
        stack.enter_context(torch.autocast(device, enabled=False))
    return stack


_NOTHING = nullcontext()


def outside_inference() -> AbstractContextManager[object]:
    """For tensors that are kept: a later call may train, and autograd saves no inference tensor."""
    return torch.inference_mode(False) if torch.is_inference_mode_enabled() else _NOTHING


def is_eager(*tensors: Tensor | None) -> bool:
    """Whether the tensors' memory may be read directly, with nothing watching or transforming."""
    return not in_dynamo() and route(tensors) != REGISTERED


def in_compiler() -> bool:
    """Whether torch.compile is tracing, and no function transform is. Export is for other hosts."""
    if not torch.compiler.is_compiling():
        return False
    return not (torch.compiler.is_exporting() or in_functorch() or in_forward_ad())


def for_another_runtime() -> bool:
    """ONNX has no ops of ours, and torch.jit.trace would freeze their node count."""
    if torch.jit.is_tracing():
        return True
    return torch.compiler.is_compiling() and torch.onnx.is_in_onnx_export()


def is_learned(tensor: Tensor | None) -> bool:
    """Whether a derivative with respect to `tensor` may be asked for."""
    if tensor is None:
        return False
    return (tensor.requires_grad and torch.is_grad_enabled()) or in_functorch() or in_forward_ad()


class OwnMode(TorchFunctionMode):
    """The base of the function mode through which `accelerate` sees a model's torch calls."""

    part: object = None  # the Batch or DistributedGraph that the running model last used
    tape: Any  # once there are stand-ins, every call goes through their Tape


def own_mode() -> Any:
    """That mode, if it is the next to see a torch call. Dynamo cannot ask."""
    depth = function_modes()
    return mode if depth and isinstance(mode := function_mode_at(depth - 1), OwnMode) else None


def without_own_mode(function: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Result:
    """For our own code, whose every look at a tensor would otherwise go through that mode.

    It gets ordinary tensors in place of stand-ins.
    """
    if in_dynamo() or not (function_modes() and own_mode()):
        return function(*args, **kwargs)
    mode = _torch.pop_function_mode()
    try:
        if mode.tape:
            args, kwargs = mode.tape.ordinary((args, kwargs))
        return function(*args, **kwargs)
    finally:
        _torch.push_function_mode(mode)
