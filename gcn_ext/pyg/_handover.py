"""Decides, call by call, whether PyG must run a layer itself, and prepares the layer for that."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import MeanAggregation, SumAggregation

from .._graph.graph import Graph
from .._ops.adjacency import Part

STEPS = ("message", "aggregate", "message_and_aggregate", "update")


def is_mean(layer: Any) -> bool:
    return type(layer.aggr_module) is MeanAggregation


def sums_or_averages(layer: Any) -> bool:
    return type(layer.aggr_module) in (SumAggregation, MeanAggregation)


def replaced_step(layer: Any, stock: type) -> str | None:
    """The first step of message passing that is not the one in `stock`."""
    for step in STEPS:
        if step in layer.__dict__ or getattr(type(layer), step) is not getattr(stock, step):
            return step
    return None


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


def needs_pyg(layer: Any, stock: type, graph: Any, bipartite: bool = False) -> bool:
    return (
        not isinstance(graph, (Tensor, Graph, Part))  # torch_sparse's, or a tracer's proxy
        or graph.device.type not in ("cpu", "cuda")
        or for_another_runtime()
        or (bipartite and layer.flow == "target_to_source")  # PyG has its own idea of the sizes
        or not sums_or_averages(layer)
        or is_watched(layer)
        or replaced_step(layer, stock) is not None
    )


def for_pyg(graph: Any, edge_weight: Tensor | None) -> tuple[Any, Tensor | None]:
    """A Graph goes back to the form that it was built from."""
    if isinstance(graph, Part):
        raise TypeError(
            f"this layer's aggregation or hooks need PyG, which takes no {type(graph).__name__}"
        )
    if not isinstance(graph, Graph):
        return graph, edge_weight
    weight = graph.edge_weight if edge_weight is None else edge_weight
    if not graph._from_matrix:
        return graph.edge_index, weight
    shape = graph._edges.num_targets, graph._edges.num_sources
    matrix = torch.sparse_coo_tensor(graph.edge_index.flip(0), weight, shape)  # type: ignore[arg-type]
    return matrix.coalesce().to_sparse_csr(), None
