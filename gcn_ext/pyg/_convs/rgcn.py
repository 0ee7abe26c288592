"""RGCNConv and FastRGCNConv."""

from typing import Any

import torch
import torch_geometric
import torch_geometric.nn as pyg
from torch import Tensor

from ..._accelerate.plan import record_of
from ..._graph.cache import edges_of
from ..._graph.modes import in_dynamo, is_eager
from ..._graph.relations import check_types
from ..._graph.topology import Edges
from ..._graph.variants import flipped
from ..._native.tensors import FLOATS
from ..._ops.adjacency import GraphLike, adjacency_of, graph_function
from ..._ops.linear import linear, transposed
from ..._ops.relations import basis_sums, relation_extremes, relation_product, table_sums
from .._handover import reduction_of
from .._internals import note_rgcn_call
from .whole import Whole, is_matrix, why_not_edge_list

# Each is a matrix of features, a vector of ids, or None for all the ids in order.
Nodes = Tensor | tuple[Tensor | None, Tensor] | None


def _is_fast(layer: pyg.RGCNConv) -> bool:
    return isinstance(layer, pyg.FastRGCNConv)


def _are_ids(x: Any) -> bool:
    is_vector = isinstance(x, Tensor) and x.dim() == 1 and x.layout == torch.strided
    return x is None or (is_vector and x.dtype in (torch.int32, torch.int64))


def _reduction(layer: pyg.RGCNConv) -> str:
    """FastRGCNConv goes by the name, and never calls its aggregation."""
    if _is_fast(layer):
        return "mean" if layer.aggr == "mean" else "sum"
    return reduction_of(layer)


def _why_not_layer(layer: pyg.RGCNConv) -> str | None:
    if _is_fast(layer) and layer.aggr not in ("add", "sum", "mean"):
        return f"its aggregation is {layer.aggr!r}"
    if layer.weight.dtype not in FLOATS or not layer.weight.numel():
        return "its weights are empty, or not floats"
    return None if layer.node_dim == 0 else f"its node_dim is {layer.node_dim}"


def _why_not_call(
    layer: pyg.RGCNConv, x: Nodes, edge_index: object, edge_type: Tensor | None = None
) -> str | None:
    first, root = x if isinstance(x, tuple) else (x, x)
    if reason := why_not_edge_list(layer, edge_index, isinstance(x, tuple)):
        return reason
    if not isinstance(edge_type, Tensor) or edge_type.dtype not in (torch.int32, torch.int64):
        return "its edge_type is not a tensor of int32 or int64"
    if not all(_are_ids(part) or is_matrix(part) for part in (first, root)) or (
        isinstance(x, tuple) and root is None
    ):
        return "its nodes have neither a matrix of features nor a vector of ids"
    has_ids, takes_extremes = _are_ids(first), _reduction(layer) in ("max", "min")
    if has_ids != _are_ids(root) and not _is_fast(layer):
        return "only some of its nodes have features"
    if has_ids and (layer.num_blocks is not None or takes_extremes):
        return "it has blocks, or takes a max or min, without features"
    if has_ids and _is_fast(layer) and first is not None and len(first) > layer.in_channels_l:
        return "it has more nodes than embeddings"
    if (takes_extremes or (has_ids and layer.num_bases is None)) and not is_eager(edge_type):
        return "a max, a min and a full table of embeddings cannot be traced"
    may_mix = not has_ids and _reduction(layer) != "sum" and _may_use_pyg_lib(layer)
    if may_mix and (takes_extremes or not is_eager(edge_type)):
        return "with pyg-lib, PyG may aggregate all of its relations together"
    return None


def _may_use_pyg_lib(layer: pyg.RGCNConv) -> bool:
    return (
        torch_geometric.typing.WITH_SEGMM
        and torch_geometric.backend.use_segment_matmul is not False
        and not (_is_fast(layer) or torch_geometric.is_compiling())
        and layer.num_bases is None
        and layer.num_blocks is None
    )


def _mean(layer: pyg.RGCNConv, has_ids: bool, types: Tensor) -> str:
    """Where PyG turns to pyg-lib, it takes one mean over all the relations of a target."""
    if _reduction(layer) != "mean":
        return "none"
    if has_ids or not _may_use_pyg_lib(layer):
        return "relation"
    count, backend = layer.num_relations, torch_geometric.backend
    is_used = backend.use_segment_matmul or backend.use_segment_matmul_heuristic(
        count, int(types.clamp(0, count).bincount(minlength=1).max()), *layer.weight.shape[1:]
    )
    return "all" if is_used else "relation"


@graph_function
def _forward(
    layer: pyg.RGCNConv, x: Nodes, edge_index: GraphLike, edge_type: Tensor | None = None
) -> Tensor:
    assert edge_type is not None
    first, root = x if isinstance(x, tuple) else (x, x)
    sources, targets = (layer.in_channels_l if t is None else t.shape[0] for t in (first, root))
    edges = adjacency_of(edge_index, None, (sources, targets)).edges
    if (edges.num_sources, edges.num_targets) != (sources, targets):
        raise ValueError(
            f"x has {sources} sources and {targets} targets, but the graph has "
            f"{edges.num_sources} and {edges.num_targets}"
        )
    check_types(edges, edge_type)
    edges = flipped(edges) if layer.flow == "target_to_source" else edges
    if first is None or _are_ids(first):
        out = _of_embeddings(layer, first, edges, edge_type)
    else:
        out = _of_features(layer, first, edges, edge_type)
    if not (_is_fast(layer) or in_dynamo()):
        note_rgcn_call(layer)
    if not _is_fast(layer):  # PyG adds each relation to zeros of the default type
        out = out.to(torch.promote_types(out.dtype, torch.get_default_dtype()))
    return _with_root(layer, out, root)


def _of_features(layer: pyg.RGCNConv, x: Tensor, edges: Edges, types: Tensor) -> Tensor:
    weight = layer.weight
    if layer.num_bases is not None:
        weight = (layer.comp @ weight.flatten(1)).unflatten(1, weight.shape[1:])
    weight = weight.unsqueeze(1) if layer.num_blocks is None else weight
    if (reduce := _reduction(layer)) in ("max", "min"):
        return relation_extremes(edges, types, x, weight, reduce)
    return relation_product(edges, types, x, weight, _mean(layer, False, types))


def _of_embeddings(layer: pyg.RGCNConv, ids: Tensor | None, edges: Edges, types: Tensor) -> Tensor:
    if ids is not None:
        (source, target), count = edges.index.unbind(), layer.in_channels_l
        if not _is_fast(layer):  # which reads the sources' numbers, whatever their ids are
            # Indexing checks the ids, and counts negative ones from the end.
            ids = torch.arange(count, dtype=source.dtype, device=ids.device)[ids]
            source = ids.index_select(0, source)
        edges = edges_of(torch.stack([source, target]), count, edges.num_targets)
        record_of(layer).graphs = edges
    if layer.num_bases is None:
        return table_sums(edges, types, layer.weight, _mean(layer, True, types))
    return basis_sums(edges, types, layer.comp, layer.weight, _mean(layer, True, types))


def _with_root(layer: pyg.RGCNConv, out: Tensor, x: Tensor | None) -> Tensor:
    root, bias = layer.root, layer.bias
    if root is not None and x is not None and not _are_ids(x):
        out = out if bias is None else out.to(torch.promote_types(out.dtype, bias.dtype))
        return linear(x, transposed(root), bias, addend=out)
    if root is not None:
        out = out + (root[: out.shape[0]] if x is None else root[x])
    return out if bias is None else out + bias


RGCN = Whole(pyg.RGCNConv, _forward, _why_not_call, _why_not_layer)
FAST_RGCN = Whole(pyg.FastRGCNConv, _forward, _why_not_call, _why_not_layer)
