"""Sums of SAGEConv layers, one for each type of edge, as HeteroConv and to_hetero make them.

The layers into one type of node all multiply that type's features. With their root weights summed,
one product does so, and adds the neighbours' parts as it writes the result.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch_geometric.nn as pyg
from torch import Tensor

from .._accelerate.classes import Change, Method, Wrapper
from .._accelerate.plan import WHOLE, Plan, record_of
from .._graph.graph import Graph
from .._graph.modes import in_dynamo, is_eager, without_own_mode
from .._nn.sage_conv import SageCall, sage_sum
from .._nn.transform import affine_of
from .._stock import CALL, is_override
from ._convs.gcn import SAGE
from ._convs.whole import is_matrix
from ._handover import reduction_of, why_messages, why_not_reduction
from ._internals import STEP_HOOKS, SkippedInPyg

SKIPPED = SkippedInPyg("HeteroConv", methods=["forward"])
_SKIPPED_CALL = SkippedInPyg("SAGEConv", **CALL | {"hooks": CALL["hooks"] + STEP_HOOKS})
_WHOLE = Plan(WHOLE)


Call = tuple[Any, Any, Any]  # a layer, its features and its graph


class Sum(NamedTuple):
    places: Sequence[int]  # of its calls
    relu: bool = False


def fused_sums(calls: Sequence[Call], sums: Sequence[Sum]) -> list[Tensor] | None:
    """None if the layers have to be called one by one. Call it outside the function mode."""
    planned = []
    for call in calls:  # in this order, which is that in which lazy layers draw their weights
        if (found := _planned(*call)) is None:
            return None
        planned.append(found)
    for places, _ in sums:
        first, root = planned[places[0]]
        for other, other_root in (planned[place] for place in places[1:]):
            a, b = first.root_affine.weight, other.root_affine.weight
            if other_root is not root or (a.shape, a.dtype) != (b.shape, b.dtype):
                return None
    for layer, _, _ in calls:
        record_of(layer).plans[""] = [_WHOLE]
    return [
        sage_sum([planned[place][0] for place in places], planned[places[0]][1], relu)
        for places, relu in sums
    ]


def _planned(layer: Any, x: Any, graph: Any) -> tuple[SageCall, Tensor] | None:
    """The call, and its targets' features."""
    if not (isinstance(layer, pyg.SAGEConv) and is_override(type(layer).forward)):
        return None
    sources, root = x if isinstance(x, tuple) and len(x) == 2 else (x, x)
    if not (is_matrix(sources) and is_matrix(root) and is_eager(sources, root)):
        return None
    if not layer.root_weight or layer.normalize or layer.project:
        return None
    if (layer.node_dim, layer.flow) != (-2, "source_to_target"):
        return None
    if not isinstance(graph, (Tensor, Graph)) or _SKIPPED_CALL.check(layer)[0]:
        return None
    if why_messages(layer) or why_not_reduction(layer) or SAGE.why_not_call(layer, x, graph):
        return None
    affine = affine_of(layer.lin_l, sources) and affine_of(layer.lin_r, root)
    return affine and (SageCall(layer, sources, graph, reduction_of(layer), affine), root)


class Merged(Change):
    """For HeteroConv. `report` has no entry for it, because its layers have theirs."""

    @staticmethod
    def fits(module: Any, stock: Any, is_outermost: bool) -> bool:
        return isinstance(module, pyg.HeteroConv) and stock.forward is pyg.HeteroConv.forward

    @staticmethod
    def wrappers(stock: Any) -> dict[str, Wrapper]:
        return {"forward": _merged_if_it_fits}


def _merged_if_it_fits(inner: Method) -> Method:
    def forward(module: pyg.HeteroConv, /, *args: Any, **kwargs: Any) -> Any:
        out = None
        if not in_dynamo() and len(args) == 2 and not kwargs:
            out = without_own_mode(_hetero_conv, module, *args)
        return inner(module, *args, **kwargs) if out is None else out

    return forward


def _hetero_conv(module: pyg.HeteroConv, x: Any, graphs: Any) -> dict[str, Tensor] | None:
    if module.aggr not in ("sum", "mean") or not (type(x) is dict and type(graphs) is dict):
        return None
    if SKIPPED.check(module)[0] or not all(isinstance(key, str) for key in x):
        return None
    calls: list[Call] = []
    places: dict[str, list[int]] = {}
    for edge_type, layer in module.convs.items():
        if edge_type in graphs:
            source, _, target = edge_type
            features = x.get(source) if source == target else (x.get(source), x.get(target))
            places.setdefault(target, []).append(len(calls))
            calls.append((layer, features, graphs[edge_type]))
    if (totals := fused_sums(calls, [Sum(some) for some in places.values()])) is None:
        return None
    return {
        target: total / len(some) if module.aggr == "mean" and len(some) > 1 else total
        for (target, some), total in zip(places.items(), totals, strict=True)
    }
