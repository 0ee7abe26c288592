"""Decides, call by call, whether PyG must run a layer itself, and prepares the call for that."""

from typing import Any, NoReturn

import torch
from torch import Tensor
from torch_geometric.nn import MaxAggregation, MeanAggregation, MinAggregation, SumAggregation

from .._graph.graph import Graph
from .._ops.adjacency import Part, collective

STEPS = ("message", "aggregate", "message_and_aggregate", "update", "edge_update")
_REDUCTIONS = {
    SumAggregation: "sum",
    MeanAggregation: "mean",
    MaxAggregation: "max",
    MinAggregation: "min",
}


def reduction_of(layer: Any) -> str:
    """Empty for an aggregation that our kernels lack."""
    return _REDUCTIONS.get(type(layer.aggr_module), "")


def own_step(layer: Any, stock: type, steps: tuple[str, ...] = STEPS) -> str | None:
    """Names the first step of message passing that is not the one in `stock`."""
    for step in steps:
        if step in layer.__dict__ or getattr(type(layer), step) is not getattr(stock, step):
            return f"it has its own {step}()"
    return None


def own_method(layer: Any, name: str) -> str | None:
    """For propagate and edge_updater, which PyG itself replaces.

    A class gets a compiled copy, in a module that is named after it. An instance gets one of the
    class's when explain mode changes.
    """
    kind, own = type(layer), layer.__dict__.get(name)
    method = getattr(kind, name)
    is_pygs = method.__module__.startswith(
        ("torch_geometric.", "gcn_ext.")
    ) or method.__module__.endswith(f"_{name}")
    if own is not None:
        is_pygs = (
            is_pygs
            and name == "propagate"
            and getattr(own, "__func__", None) in (kind._orig_propagate, kind._jinja_propagate)
        )
    return None if is_pygs and not hasattr(method, "__wrapped__") else f"it has its own {name}()"


def own_code(layer: Any, stock: type) -> str | None:
    """Why our code cannot stand in for the whole forward of `stock`."""
    return (
        own_step(layer, stock)
        or own_method(layer, "propagate")
        or own_method(layer, "edge_updater")
    )


def is_watched(layer: Any) -> bool:
    """Whether something needs to see the single messages, which our kernels never form."""
    return bool(
        layer._explain
        or layer._decomposed_layers != 1
        or layer._propagate_forward_pre_hooks
        or layer._propagate_forward_hooks
        or layer._message_forward_pre_hooks
        or layer._message_forward_hooks
        or layer._aggregate_forward_pre_hooks
        or layer._aggregate_forward_hooks
        or layer._message_and_aggregate_forward_pre_hooks
        or layer._message_and_aggregate_forward_hooks
        or layer.aggr_module._forward_pre_hooks
        or layer.aggr_module._forward_hooks
    )


def for_another_runtime() -> bool:
    """ONNX has no ops of ours, and torch.jit.trace would freeze their node count."""
    if torch.jit.is_tracing():
        return True
    return torch.compiler.is_compiling() and torch.onnx.is_in_onnx_export()


def why_pyg(layer: Any, graph: Any, bipartite: bool = False) -> str | None:
    """Why this call must stay with PyG, whatever its message is."""
    if not isinstance(graph, (Tensor, Graph, Part)):  # torch_sparse's, or a tracer's proxy
        return f"its graph is a {type(graph).__name__}"
    if graph.device.type not in ("cpu", "cuda"):
        return f"it runs on {graph.device.type}"
    if for_another_runtime():
        return "it is being traced for another runtime"
    # PyG has its own idea of the sizes. Those two are of its EdgeIndex.
    if layer.flow == "target_to_source" and (
        bipartite or getattr(graph, "num_rows", 0) != getattr(graph, "num_cols", 0)
    ):
        return "its flow is reversed on a bipartite graph"
    if not reduction_of(layer):
        return other_aggregation(layer)
    return (
        "hooks, explain mode or decomposed_layers need its messages" if is_watched(layer) else None
    )


def other_aggregation(layer: Any) -> str:
    return f"its aggregation is {layer.aggr!r}, not a sum, mean, max or min"


def for_pyg(layer: Any, graph: Any, edge_weight: Tensor | None) -> tuple[Any, Tensor | None]:
    """A Graph goes back to the form that it was built from."""
    if isinstance(graph, Part):
        _refuse(layer, graph)
    if not isinstance(graph, Graph):
        return graph, edge_weight
    weight = graph.edge_weight if edge_weight is None else edge_weight
    if not graph._from_matrix:
        return graph.edge_index, weight
    shape = graph._edges.num_targets, graph._edges.num_sources
    matrix = torch.sparse_coo_tensor(graph.edge_index.flip(0), weight, shape)  # type: ignore[arg-type]
    return matrix.coalesce().to_sparse_csr(), None


@collective
def _refuse(layer: Any, graph: Part) -> NoReturn:
    advice = (
        "pass its edge_index"
        if hasattr(graph, "edge_index")
        else "use a GCN, SAGE, GIN or attention layer without hooks"
    )
    raise TypeError(
        f"this call of {type(layer).__name__} needs PyG's own code, which takes no "
        f"{type(graph).__name__}; {advice}"
    )
