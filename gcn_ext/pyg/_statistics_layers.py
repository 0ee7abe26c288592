"""Runs the whole forward of the layers that take more aggregations than a sum, mean, max or min.

`Converted` leaves a layer with any other aggregation to PyG, so this change comes before it.
"""

from functools import partial
from typing import Any

from torch import nn
from torch_geometric.nn import MessagePassing

from .._accelerate.classes import Change, Method, Wrapper, class_of
from .._accelerate.plan import STOCK, WHOLE, Plan, record_of
from .._graph.modes import without_own_mode
from .._stock import Skipped
from ._aggregations import inspect_aggregations
from ._convs import whole_of
from ._convs.gen import GEN
from ._convs.pna import PNA
from ._convs.whole import Whole
from ._handover import why_messages


class WithStatistics(Change):
    @staticmethod
    def fits(module: nn.Module, stock: Any, is_outermost: bool) -> bool:
        return _whole_of(stock) is not None

    @staticmethod
    def wrappers(stock: Any) -> dict[str, Wrapper]:
        return {"forward": partial(_forward, stock)}

    @staticmethod
    def prepare(module: nn.Module) -> None:
        inspect_aggregations(module)

    @staticmethod
    def expected(module: Any, is_applied: bool) -> dict[str, Plan]:
        found = _whole_of(class_of(module)[0]) if is_applied else None
        return {"": Plan(WHOLE)} if found and not _why_not_layer(module, *found) else {}


def _whole_of(stock: type) -> tuple[Whole, Skipped] | None:
    found = whole_of(stock)
    return found if found and found[0] in (GEN, PNA) else None


def _why_not_layer(layer: MessagePassing, whole: Whole, skipped: Skipped) -> str | None:
    return skipped.check(layer)[0] or why_messages(layer) or whole.why_not_layer(layer)


def _forward(stock: type, inner: Method) -> Method:
    found = _whole_of(stock)
    assert found
    whole, skipped = found

    def forward(layer: MessagePassing, /, *args: Any, **kwargs: Any) -> Any:
        reason = _why_not_layer(layer, whole, skipped)
        reason = reason or without_own_mode(whole.why_not_call, layer, *args, **kwargs)
        if reason is None:
            record_of(layer).plans[""] = [Plan(WHOLE)]
            return whole.run(layer, *args, **kwargs)
        out = inner(layer, *args, **kwargs)
        record_of(layer).add(Plan(STOCK, reason))
        return out

    return forward
