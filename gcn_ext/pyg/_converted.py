"""What `accelerate` does to a MessagePassing layer. Each call takes the first way that fits it."""

import inspect
from functools import partial
from typing import Any

from torch_geometric.nn import MessagePassing

from .._accelerate.classes import Change, Method, Wrapper, class_of
from .._accelerate.plan import PRODUCT, STAND_INS, STOCK, WHOLE, Plan, record_of
from .._graph.modes import without_own_mode
from .._stock import Skipped, is_override
from . import _messages, _product
from ._aggregations import inspect_aggregations
from ._convs import whole_of
from ._convs.whole import Whole
from ._handover import (
    AGGREGATIONS,
    arguments_for_pyg,
    edges_for_pyg,
    why_messages,
    why_not_reduction,
    why_pyg_for,
)
from ._internals import GATHER, PROPAGATES

_WHOLE, _NO_WHOLE = Plan(WHOLE), Plan(STOCK)
_UNREACHED = Plan(STOCK, "its latest call did not reach PyG's propagate()")


class Converted(Change):
    @staticmethod
    def fits(module: Any, stock: Any, is_outermost: bool) -> bool:
        return isinstance(module, MessagePassing)

    @staticmethod
    def wrappers(stock: Any) -> dict[str, Wrapper]:
        found: dict[str, Wrapper] = {
            GATHER: _messages.gather,
            "aggregate": _messages.aggregate,
            "edge_updater": _edge_updater,
            **dict.fromkeys(PROPAGATES, _propagate),
        }
        if not is_override(stock.forward):  # the classes of gcn_ext.pyg have this one already
            found["forward"] = partial(planned_forward, stock)
        return {name: wrapper for name, wrapper in found.items() if hasattr(stock, name)}

    @staticmethod
    def prepare(module: MessagePassing) -> None:
        for kind, skipped in AGGREGATIONS.items():
            skipped.inspect(kind)
        inspect_aggregations(module)
        _product.SKIPPED.inspect(type(module))
        for base in type(module).__mro__:
            if is_override(vars(base).get("forward")) and (whole := whole_of(base)):
                whole[1].inspect(type(module))

    @staticmethod
    def expected(module: Any, is_applied: bool) -> dict[str, Plan]:
        if not isinstance(module, MessagePassing):
            return {}
        if not (is_applied or is_override(type(module).forward)):
            return {"": Plan(STOCK, "accelerate() has not been called on it")}
        plan = _plan_forward(module, whole_of(class_of(module)[0]), None, {})
        if plan.way == STOCK and is_applied:
            plan = _plan_propagate(module, None, {})
        if plan.way == STAND_INS:
            plan = Plan(STOCK, "its first call will show whether its message fits our kernels")
        return {"": plan}


def _plan_forward(
    layer: MessagePassing,
    found: tuple[Whole, Skipped] | None,
    args: tuple[Any, ...] | None,
    kwargs: dict[str, Any],
) -> Plan:
    """Without `args`, the plan for a call that has nothing unusual about it."""
    if found is None:
        return _NO_WHOLE
    whole, skipped = found
    reason = skipped.check(layer)[0] or why_messages(layer) or whole.why_not_aggregation(layer)
    reason = reason or whole.why_not_layer(layer)
    if reason is None and args is not None:
        reason = whole.why_not_call(layer, *args, **kwargs)
    return Plan(STOCK, reason) if reason else _WHOLE


def _plan_propagate(
    layer: MessagePassing, args: tuple[Any, ...] | None, named: dict[str, Any]
) -> Plan:
    graph = args[0] if args else named.get("edge_index")
    reason = why_messages(layer) or (None if args is None else why_pyg_for(layer, graph))
    if reason is None and not why_not_reduction(layer):
        changed, product = _product.SKIPPED.check(layer)
        if product and not changed and _product.fits(layer, product, args, named):
            return Plan(PRODUCT, None, product)
    reason = reason or _messages.why_not(layer, graph, named)
    return Plan(STOCK if reason else STAND_INS, reason)


def planned_forward(stock: Any, inner: Method) -> Method:
    found, names = whole_of(stock), list(inspect.signature(stock.forward).parameters)[1:]

    def forward(layer: MessagePassing, /, *args: Any, **kwargs: Any) -> Any:
        plan = without_own_mode(_plan_forward, layer, found, args, kwargs) if found else _NO_WHOLE
        record = record_of(layer)
        record.not_whole = plan.reason
        if found and plan.way == WHOLE:
            record.plans[""] = [plan]
            return found[0].run(layer, *args, **kwargs)
        record.plans[""] = []
        try:
            if found and (code := found[1].inspect(type(layer))) and not code.reason:
                found[0].hand_over(layer)
            args, kwargs = arguments_for_pyg(layer, names, args, kwargs, plan.reason)
            return inner(layer, *args, **kwargs)
        finally:
            record.plans[""] = record.plans[""] or [plan if plan.reason else _UNREACHED]

    return forward


def _propagate(inner: Method) -> Method:
    def propagate(layer: MessagePassing, /, *args: Any, **named: Any) -> Any:
        args, named = edges_for_pyg(layer, args, named)
        plan = without_own_mode(_plan_propagate, layer, args, named)
        if plan.way == STAND_INS:
            return _messages.propagate(layer, inner, args, named)
        record_of(layer).add(plan)
        if plan.way == PRODUCT:
            return without_own_mode(_product.multiply, layer, plan.how, *args, **named)
        return inner(layer, *args, **named)

    return propagate


def _edge_updater(inner: Method) -> Method:
    def edge_updater(layer: MessagePassing, /, *args: Any, **named: Any) -> Any:
        args, named = edges_for_pyg(layer, args, named)
        return inner(layer, *args, **named)

    return edge_updater
