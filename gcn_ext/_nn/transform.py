"""Applies a layer's linear module, whoever made it, on our kernels where nobody can tell."""

from typing import Any

import torch
from torch import Tensor, nn

from .._graph.features import Features, SparseFeatures
from .._graph.modes import in_dynamo
from .._ops.linear import linear
from .linear import LazyLinear, Linear

# gcn_ext.pyg adds PyG's.
KNOWN_LINEARS: list[type] = [Linear, nn.Linear]


def initialise(module: Any, x: Features) -> None:
    """Gives a lazy linear its weight before a layer asks `is_bare`.

    The first call then takes the same steps as the second, as activation checkpointing requires.
    """
    if in_dynamo() or not module._forward_pre_hooks:
        return
    if type(module) is LazyLinear:
        module._infer_parameters(module, (x,))
    elif type(module) in KNOWN_LINEARS and "_hook" in module.__dict__:  # PyG's
        module.initialize_parameters(module, (torch.empty(0, x.shape[-1]),))


def is_bare(module: nn.Module) -> bool:
    """Whether calling `module` is only x Wᵀ + b, so that a layer may use W and b in any order."""
    return type(module) in KNOWN_LINEARS and not has_hooks(module)


def has_hooks(module: nn.Module) -> bool:
    return bool(
        "forward" in module.__dict__
        or nn.modules.module._global_forward_pre_hooks
        or nn.modules.module._global_forward_hooks
        or module._forward_pre_hooks
        or module._forward_hooks
        or module._backward_pre_hooks
        or module._backward_hooks
    )


def add_transformed(total: Tensor, module: nn.Module, x: Features) -> Tensor:
    """total + module(x), in one pass where that is possible."""
    initialise(module, x)
    if is_bare(module) and module.bias is None and isinstance(x, Tensor) and total.dim() == 2:
        return linear(x, module.weight, total)
    return total + transform(module, x)


def transform(module: nn.Module, x: Features) -> Tensor:
    """`module(x)`, on our kernels if that makes no difference."""
    initialise(module, x)
    if is_bare(module):
        return linear(x, module.weight, module.bias)  # type: ignore[arg-type]
    takes_ours = isinstance(module, Linear) or not isinstance(x, SparseFeatures)
    return module(x if takes_ours else x.to_torch())  # type: ignore[union-attr]
