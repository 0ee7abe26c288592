"""What `accelerate` does to PyG's aggregation modules: all their statistics take one pass.

A DegreeScalerAggregation gains through the aggregation inside it. A lone sum, mean, max or min is
left as it is, because a layer's message is fused with those.
"""

from math import prod
from typing import Any

import torch
import torch_geometric.nn as pyg
from torch import Tensor, nn
from torch_geometric.nn.aggr.fused import FusedAggregation

from .._accelerate.classes import Change, Method, Wrapper, class_of
from .._accelerate.plan import STOCK, WHOLE, Plan, record_of
from .._graph.modes import for_another_runtime, without_own_mode
from .._native.tensors import FLOATS
from .._ops.grouping import groups_of
from .._ops.statistics import Wanted, summarise
from .._stock import CALL
from ._internals import SkippedInPyg, reduces_by_pointers

_STATISTICS = {
    pyg.SumAggregation: "sum",
    pyg.MeanAggregation: "mean",
    pyg.MinAggregation: "min",
    pyg.MaxAggregation: "max",
    pyg.VarAggregation: "var",
    pyg.StdAggregation: "std",
    pyg.SoftmaxAggregation: "softmax",
}
_CHANGED = pyg.VarAggregation, pyg.StdAggregation, pyg.SoftmaxAggregation, pyg.MultiAggregation
SKIPPED = {
    kind: SkippedInPyg(kind.__name__, **CALL)
    for kind in (*_STATISTICS, pyg.MultiAggregation, FusedAggregation, pyg.DegreeScalerAggregation)
}


class Summarised(Change):
    @staticmethod
    def fits(module: nn.Module, stock: Any, is_outermost: bool) -> bool:
        return stock in _CHANGED

    @staticmethod
    def wrappers(stock: Any) -> dict[str, Wrapper]:
        return {"forward": _forward}

    @staticmethod
    def prepare(module: nn.Module) -> None:
        inspect_aggregations(module)


def inspect_aggregations(owner: nn.Module) -> None:
    """Reads the code of those inside `owner`, which a compiler cannot do."""
    for module in owner.modules():
        if skipped := SKIPPED.get(_stock(module)):
            skipped.inspect(type(module))


def _stock(module: nn.Module) -> Any:
    return class_of(module)[0]


def why_not_skipped(module: nn.Module) -> str | None:
    """Of the module's own call, without those of the modules inside it."""
    skipped = SKIPPED.get(_stock(module))
    return skipped.check(module)[0] if skipped else f"{type(module).__name__} has no kernel"


def wanted_by(module: Any, width: int | None) -> Wanted | str:
    """The statistics that stand for a call of the module, or why none do.

    `width` is that of the messages, if they are a matrix with a row for each.
    """
    if reason := why_not_skipped(module):
        return reason
    if _stock(module) is pyg.MultiAggregation:
        return _wanted_by_several(module, width)
    name = _STATISTICS.get(_stock(module))
    if name is None:
        return f"{type(module).__name__} has no kernel"
    if name == "std" and (inner := wanted_by(module.var_aggr, width)) != Wanted(("var",)):
        return inner if isinstance(inner, str) else "its variance has been replaced"
    if name == "var" and module.semi_grad:
        return "its variance has semi_grad"
    if name != "softmax":
        return Wanted((name,))
    t = module.t
    shapes = [(1,)] if module.channels == 1 else [(width,)]
    if not (t.shape in shapes if isinstance(t, Tensor) else isinstance(t, (int, float))):
        return "its temperature is not one number, or one for each column of a matrix"
    return Wanted((name,), t, module.semi_grad and not module.learn)


def _wanted_by_several(module: Any, width: int | None) -> Wanted | str:
    names: list[str] = []
    wanted = Wanted(())
    for inner in module.aggrs:
        found = wanted_by(inner, width)
        if isinstance(found, str):
            return found
        if _stock(inner) is pyg.MultiAggregation or found.names[0] in names:
            return "its aggregations are nested or repeated"
        names += found.names
        wanted = found if found.names == ("softmax",) else wanted
    if (fused := module.fused_aggr) is not None:
        if reason := why_not_skipped(fused):
            return reason
        listed = [f"{name.title()}Aggregation" for name in names if name != "softmax"]
        if fused.semi_grad or fused.aggr_names != listed:
            return "its aggregations have changed since it was made"
    return Wanted(tuple(names), wanted.temperature, wanted.fixed_weights)


def combined(module: Any, side_by_side: Tensor) -> Tensor:
    """The module's result, from its statistics."""
    if _stock(module) is not pyg.MultiAggregation or module.mode == "cat" or len(module.aggrs) == 1:
        return side_by_side
    return module.combine(list(side_by_side.unflatten(-1, (len(module.aggrs), -1)).unbind(-2)))


def _forward(inner: Method) -> Method:
    def forward(
        module: nn.Module,
        x: Tensor,
        index: Tensor | None = None,
        ptr: Tensor | None = None,
        dim_size: int | None = None,
        dim: int = -2,
    ) -> Tensor:
        plan = without_own_mode(_plan, module, x, index, ptr, dim_size, dim)
        record_of(module).plans[""] = [Plan(plan.way, plan.reason)]
        if plan.way == STOCK:
            return inner(module, x, index, ptr, dim_size, dim)
        return combined(module, without_own_mode(_summarised, plan.how, x, index, dim_size, dim))

    return forward


def _plan(module: nn.Module, x: Any, index: Any, ptr: Any, count: Any, dim: int) -> Plan:
    if not (isinstance(x, Tensor) and x.dtype in FLOATS and x.layout == torch.strided):
        return Plan(STOCK, "its input is not a dense tensor of floats")
    if x.device.type not in ("cpu", "cuda"):
        return Plan(STOCK, f"it runs on {x.device.type}")
    if for_another_runtime():
        return Plan(STOCK, "it is being traced for another runtime")
    if ptr is not None and (index is None or any(map(reduces_by_pointers, module.modules()))):
        return Plan(STOCK, "it reduces by ptr, for which PyG has other rules")
    has_index = (
        isinstance(index, Tensor)
        and index.dtype in (torch.int32, torch.int64)
        and -x.dim() <= dim < x.dim()
        and (index.shape, index.device) == ((x.shape[dim],), x.device)
    )
    if not has_index or not isinstance(count, (int, torch.SymInt)):
        return Plan(STOCK, "its call lacks a dim_size, or one index for each row")
    is_last = dim % x.dim() == x.dim() - 1
    if is_last and _stock(module) is pyg.MultiAggregation:
        return Plan(STOCK, "it joins its results along the dimension that it reduces")
    wanted = wanted_by(module, x.shape[1] if x.dim() == 2 and not is_last else None)
    return Plan(STOCK, wanted) if isinstance(wanted, str) else Plan(WHOLE, None, wanted)


def _summarised(wanted: Wanted, x: Tensor, index: Tensor, count: int, dim: int) -> Tensor:
    index = index.as_tensor() if hasattr(index, "as_tensor") else index  # PyG's Index
    edges = groups_of(index, count)
    if x.dim() == 2 and dim in (0, -2):
        return summarise(edges, wanted, x)
    x = x.movedim(dim, 0)
    rest = list(x.shape[1:])
    rows = x.reshape(x.shape[0], prod(rest))
    out = summarise(edges, wanted, rows, heads=prod(rest[:-1]) if prod(rest) else 1)
    joined = [size * len(wanted.names) for size in rest[-1:]]
    return out.view(count, *rest[:-1], *joined).movedim(0, dim).contiguous()
