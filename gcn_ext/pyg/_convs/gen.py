"""GENConv. Its messages are formed inside the aggregation's kernel, and are never stored."""

import torch_geometric.nn as pyg
from torch import Tensor

from ..._accelerate.watch import may_be_large, watching
from ..._graph.modes import in_dynamo
from ..._nn.inputs import Size, adjacency_for, bipartite_size
from ..._nn.protocols import NodeFeatures
from ..._nn.transform import add_transformed, transform
from ..._ops.adjacency import GraphLike, graph_function
from ..._ops.statistics import summarise
from .._aggregations import combined, wanted_by
from .whole import Whole, has_row_for_each_edge, is_matrix, why_not_inputs, why_not_plain_edges


def _why_not_layer(layer: pyg.GENConv) -> str | None:
    if layer.node_dim not in (0, -2):
        return f"its node_dim is {layer.node_dim}"
    if not isinstance(layer.eps, (int, float)):
        return "its eps is not a number"
    wanted = wanted_by(layer.aggr_module, layer.out_channels)
    return f"its aggregation must run: {wanted}" if isinstance(wanted, str) else None


def _why_not_call(
    layer: pyg.GENConv,
    x: NodeFeatures,
    edge_index: object,
    edge_attr: Tensor | None = None,
    size: Size = None,
) -> str | None:
    if reason := why_not_inputs(layer, x, edge_index, size) or why_not_plain_edges(edge_index):
        return reason
    first, root = x if isinstance(x, (tuple, list)) else (x, x)
    width = layer.out_channels
    fits = (
        is_matrix(first)
        and (root is None or is_matrix(root))
        and (hasattr(layer, "lin_src") or first.shape[1] == width)
        and (
            edge_attr is None
            or (
                has_row_for_each_edge(edge_attr, edge_index)
                and (hasattr(layer, "lin_edge") or edge_attr.shape[1] == width)
            )
        )
    )
    return None if fits else "its features are not a row for each node and edge"


@graph_function
def _forward(
    layer: pyg.GENConv,
    x: NodeFeatures,
    edge_index: GraphLike,
    edge_attr: Tensor | None = None,
    size: Size = None,
) -> Tensor:
    first, root = x if isinstance(x, (tuple, list)) else (x, x)
    first = transform(layer.lin_src, first) if hasattr(layer, "lin_src") else first
    sizes = bipartite_size(first, root, edge_index, size)
    adjacency = adjacency_for(first, edge_index, None, sizes)
    edges = (adjacency.reversed() if layer.flow == "target_to_source" else adjacency).edges
    if edge_attr is not None and hasattr(layer, "lin_edge"):
        edge_attr = transform(layer.lin_edge, edge_attr)
    wanted = wanted_by(layer.aggr_module, layer.out_channels)
    assert not isinstance(wanted, str)
    out = combined(layer.aggr_module, summarise(edges, wanted, edge_attr, first, 1, layer.eps))
    out = transform(layer.lin_aggr_out, out) if hasattr(layer, "lin_aggr_out") else out
    if hasattr(layer, "msg_norm"):
        out = layer.msg_norm(first if root is None else root, out)
    if root is not None:
        out = add_transformed(out, layer.lin_dst, root) if hasattr(layer, "lin_dst") else out + root
    is_large = in_dynamo() or may_be_large([out])
    return watching(layer, layer.mlp, out) if is_large else layer.mlp(out)


GEN = Whole(
    pyg.GENConv, _forward, _why_not_call, _why_not_layer, why_not_aggregation=lambda layer: None
)
