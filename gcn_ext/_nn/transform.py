"""Applies a layer's linear module, whoever made it, on our kernels where nobody can tell."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor, nn

from .._graph.features import Features, SparseFeatures
from .._graph.modes import in_dynamo
from .._ops.linear import linear
from .._stock import CALL, Skipped
from .._torch import initialise_lazy
from .linear import LazyLinear, Linear


class Affine(NamedTuple):
    """A module whose call is only x Wᵀ + b, so that a layer may use W and b in any order."""

    weight: Tensor
    bias: Tensor | None


class LinearKind(NamedTuple):
    skipped: Skipped
    # Gives a lazy module its weight. Its first call then takes the same steps as its second, as
    # activation checkpointing requires.
    initialise: Callable[[Any, Features], object] | None = None


_LINEARS: dict[type, LinearKind] = {}


def add_linear(kind: type, known: LinearKind) -> None:
    _LINEARS[kind] = known
    known.skipped.inspect(kind)


_CALL = Skipped(**CALL)
add_linear(nn.Linear, LinearKind(_CALL))
add_linear(Linear, LinearKind(_CALL))
add_linear(LazyLinear, LinearKind(_CALL, lambda module, x: initialise_lazy(module, module, (x,))))


def affine_of(module: Any, x: Features) -> Affine | None:
    """None if the module has to be called. `x` is what it would be called with."""
    known = _LINEARS.get(type(module))
    if known is None:
        return None
    if known.skipped.check(module)[0]:
        if not known.initialise or in_dynamo():
            return None
        known.initialise(module, x)  # which takes away the hook that would have done so
        if known.skipped.check(module)[0]:
            return None
    return Affine(module.weight, module.bias)


def add_transformed(total: Tensor, module: nn.Module, x: Features, relu: bool = False) -> Tensor:
    """relu?(total + module(x)), in one pass where that is possible."""
    if affine := affine_of(module, x):
        return linear(x, affine.weight, affine.bias, relu, total)
    total = total + applied(module, None, x)
    return total.relu() if relu else total


def transform(module: nn.Module, x: Features) -> Tensor:
    """`module(x)`, on our kernels if that makes no difference."""
    return applied(module, affine_of(module, x), x)


def applied(module: nn.Module, affine: Affine | None, x: Features) -> Tensor:
    """`transform`, for a caller that has asked for the module's Affine."""
    if affine:
        return linear(x, affine.weight, affine.bias)
    takes_ours = isinstance(module, Linear) or not isinstance(x, SparseFeatures)
    return module(x if takes_ours else x.to_torch())  # type: ignore[union-attr]
