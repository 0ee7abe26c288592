"""GINConv and GINEConv."""

import torch
import torch_geometric.nn as pyg
from torch import Tensor

from ..._accelerate.watch import may_be_large, watching
from ..._graph.modes import in_dynamo
from ..._graph.sparse import is_sparse
from ..._native.tensors import sum_type
from ..._nn.inputs import Size, adjacency_for, bipartite_size, node_pair
from ..._nn.protocols import NodeFeatures
from ..._nn.transform import transform
from ..._ops.adjacency import Adjacency, GraphLike, graph_function
from ..._ops.propagate import pass_messages
from ..._ops.rule import Rule
from ..._ops.spmm import aggregate
from .._handover import reduction_of
from .whole import Whole, why_not_inputs


def _why_not_layer(layer: pyg.MessagePassing) -> str | None:
    return None if layer.node_dim == -2 else f"its node_dim is {layer.node_dim}"


def _why_not_gin(
    layer: pyg.GINConv, x: NodeFeatures, edge_index: object, size: Size = None
) -> str | None:
    if is_sparse(edge_index) and not layer.fuse:
        return "its aggregation is a module, for which PyG reads a sparse matrix differently"
    return why_not_inputs(layer, x, edge_index, size)


def _why_not_gine(
    layer: pyg.GINEConv,
    x: NodeFeatures,
    edge_index: object,
    edge_attr: Tensor | None = None,
    size: Size = None,
) -> str | None:
    if reason := why_not_inputs(layer, x, edge_index, size):
        return reason
    if is_sparse(edge_index):
        return "its graph is a sparse matrix"
    first = x[0] if isinstance(x, (tuple, list)) else x
    fits = (
        isinstance(edge_attr, Tensor)
        and first.dim() == edge_attr.dim() == 2
        and (layer.lin is not None or edge_attr.shape[1] == first.shape[1])
        and (not isinstance(edge_index, Tensor) or edge_attr.shape[0] == edge_index.shape[-1])
    )
    return None if fits else "its features are not a row for each node and edge"


def _gin(layer: pyg.GINConv, x: NodeFeatures, edge_index: GraphLike, size: Size = None) -> Tensor:
    return _forward(layer, x, edge_index, None, size)


def _gine(
    layer: pyg.GINEConv,
    x: NodeFeatures,
    edge_index: GraphLike,
    edge_attr: Tensor | None = None,
    size: Size = None,
) -> Tensor:
    return _forward(layer, x, edge_index, edge_attr, size)


@graph_function
def _forward(
    layer: pyg.MessagePassing, x: NodeFeatures, graph: GraphLike, edge: Tensor | None, size: Size
) -> Tensor:
    first, root = x if isinstance(x, (tuple, list)) else (x, x)
    sizes = bipartite_size(first, root, graph, size)
    adjacency = adjacency_for(node_pair(x, -2)[0], graph, None, sizes)
    if edge is not None:
        edge = edge if layer.lin is None else transform(layer.lin, edge)
        dtype = torch.promote_types(first.dtype, edge.dtype)
        first, edge = first.to(dtype), edge.to(dtype)
    reverse, first_wins = layer.flow == "target_to_source", adjacency.from_matrix and edge is None
    reduce, scale = reduction_of(layer), 1 + layer.eps
    if (
        edge is None
        and reduce == "sum"
        and root is first
        and _has_diagonal(adjacency, first, scale)
    ):
        own, rule = scale.expand(first.shape[0]).contiguous(), Rule(reverse=reverse)
        out = aggregate(adjacency.edges, adjacency.weight, first, rule, diagonal=own)
    else:
        out = pass_messages(adjacency, first, reduce, None, edge, reverse, first_wins)
        out = out if root is None else torch.addcmul(out, scale, root)
    return watching(layer, layer.nn, out) if in_dynamo() or may_be_large([out]) else layer.nn(out)


def _has_diagonal(adjacency: Adjacency, x: Tensor, scale: Tensor) -> bool:
    """Whether each node's own row can join the product, which saves a pass each way."""
    is_square = type(adjacency) is Adjacency and adjacency.num_sources == adjacency.num_targets
    return (
        is_square
        and x.dim() == 2
        and scale.shape == (1,)
        and scale.dtype == x.dtype == sum_type(x.dtype)
    )


GIN = Whole(pyg.GINConv, _gin, _why_not_gin, _why_not_layer)
GINE = Whole(pyg.GINEConv, _gine, _why_not_gine, _why_not_layer)
