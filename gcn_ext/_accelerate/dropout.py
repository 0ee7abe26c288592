"""Moves a model's dropout to our kernel, and nobody else's."""

from functools import cache
from types import FunctionType
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn.functional import dropout as torch_dropout

from .._graph.modes import for_another_runtime
from .._native.tensors import FLOATS
from .._ops.dropout import dropout, new_key
from .._ops.rowwise import Chain
from .._stock import named_by
from .._torch import WATCHING, why_off
from .classes import Change, Method, Wrapper, class_of, has_change
from .dense import can_continue, continued
from .edges.stand_in import StandIn
from .handlers import HANDLERS, Handler
from .plan import KERNEL, STOCK, Plan, record_of
from .watch import (
    Watch,
    Watched,
    can_be_watched,
    is_torchs,
    methods_of,
    watching,
)

_NOT_ASKED = Plan(STOCK, "accelerate() has not been called with dropout=True")


def _plan(x: object) -> Plan:
    if for_another_runtime():
        return Plan(STOCK, "it is being traced for another runtime")
    is_dense = isinstance(x, Tensor) and x.layout == torch.strided and not x.is_nested
    if isinstance(x, Tensor) and is_dense and x.is_cpu and x.dtype in FLOATS:
        return Plan(KERNEL)
    return Plan(STOCK, "our dropout is for dense floats on the CPU")


def any_dropout(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """torch's dropout, on our kernel where that applies. Pickled fx graphs name this function."""
    if isinstance(input, fx.Proxy):  # loading a pickled graph traces it again
        return input.tracer.create_proxy(
            "call_function", any_dropout, (input, p, training, inplace), {}
        )
    if not isinstance(input, Tensor) or not (training and 0 < p <= 1) or _plan(input).way == STOCK:
        return torch_dropout(input, p, training, inplace)
    return input.copy_(dropout(input, p)) if inplace else dropout(input, p)


def _dropout(
    mode: Watch, input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Any:
    module = mode.module
    if not (isinstance(input, Tensor) and has_change(module, OwnDropout) and training and p):
        return NotImplemented
    record_of(module).plans[_entry(module)] = [_plan(input)]
    if type(input) is StandIn:
        if not inplace and 0 < p <= 1 and can_continue(input, Chain(rate=p)):
            return continued(mode, input, Chain(rate=p, key=int(new_key())))
        input = input if inplace else input.contents.tape.ordinary(input)
    return any_dropout(input, p, training, inplace)


HANDLERS[torch_dropout] = Handler(_dropout, lambda mode, args: True, takes_stand_ins=True)


class OwnDropout(Change):
    """Marks a module whose calls of F.dropout move. Its masks are then not torch's."""

    moves_dropout = True

    @staticmethod
    def fits(module: nn.Module, stock: Any, is_outermost: bool) -> bool:
        return Watched.fits(module, stock, is_outermost) or _drops(module, stock)

    @staticmethod
    def wrappers(stock: Any) -> dict[str, Wrapper]:
        """These enter the mode however small their input is."""
        return dict.fromkeys(_dropping_methods(stock), _watched_if_it_drops)

    @staticmethod
    def expected(module: Any, is_applied: bool) -> dict[str, Plan]:
        if isinstance(module, fx.GraphModule):
            targets = [node.target for node in module.graph.nodes]
            is_applied, drops = any_dropout in targets, torch_dropout in targets
            drops = drops or is_applied
        else:
            drops = _drops(module, class_of(module)[0])
        if not (drops and _has_rate(module)):
            return {}
        plan = Plan(STOCK, why_off(WATCHING)) if why_off(WATCHING) else Plan(KERNEL)
        return {_entry(module): plan if is_applied else _NOT_ASKED}


def _drops(module: nn.Module, stock: Any) -> bool:
    return can_be_watched(module, stock) and bool(_dropping_methods(stock))


def _watched_if_it_drops(inner: Method) -> Method:
    def method(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if _has_rate(module):
            return watching(module, inner, module, *args, **kwargs)
        return inner(module, *args, **kwargs)

    return method


def _entry(module: nn.Module) -> str:
    return "" if isinstance(module, nn.Dropout) else "dropout()"


def _has_rate(module: nn.Module) -> bool:
    """Libraries' modules call F.dropout even when the rate that they were given is 0."""
    if isinstance(module, nn.Dropout):
        return module.p != 0
    if not type(module).__module__.startswith("torch_geometric."):
        return True
    rate: Any = module.__dict__.get("dropout", 1)
    return any(rate) if isinstance(rate, list) else rate != 0


@cache
def _dropping_methods(stock: Any) -> tuple[str, ...]:
    def drops(function: object, depth: int) -> bool:
        if function is torch_dropout:
            return True
        if type(function) is not FunctionType or not depth:
            return False
        if hasattr(function, "__wrapped__"):
            return drops(function.__wrapped__, depth)
        called = {id(f): f for f in (getattr(*place, None) for place in named_by(function, stock))}
        return any(drops(f, 0 if is_torchs(f) else depth - 1) for f in called.values())

    return tuple(name for name in methods_of(stock) if drops(getattr(stock, name), 3))


def redirect_graph(module: fx.GraphModule, on: bool) -> None:
    """Such a module, as from to_hetero, has a class of its own that torch rewrites."""
    old, new = (torch_dropout, any_dropout) if on else (any_dropout, torch_dropout)
    if nodes := [node for node in module.graph.nodes if node.target is old]:
        for node in nodes:
            node.target = new
        module.recompile()
