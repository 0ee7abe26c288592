"""HGTConv. As in PyG, one softmax covers the edges of all types into a node."""

from collections.abc import Mapping
from itertools import accumulate
from typing import Any

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch.nn.functional import gelu
from torch_geometric.typing import EdgeType

from ..._accelerate.plan import record_of
from ..._graph.cache import edges_of
from ..._graph.checks import checked_edge_index
from ..._graph.modes import in_dynamo, without_own_mode
from ..._graph.topology import Edges, check_range
from ..._nn.transform import affine_of, transform
from ..._ops.attention import Score, attend
from ..._ops.linear import linear
from ..._ops.relations import relation_product
from ..._stock import CALL
from .._handover import reduction_of
from .._internals import SkippedInPyg, initialise_linears
from .whole import Whole, is_matrix, why_not_edge_list

# The calls of the layer's own modules are skipped too.
PARTS = {
    kind: SkippedInPyg(kind.__name__, **CALL) for kind in (pyg.HeteroLinear, pyg.HeteroDictLinear)
}
ByNode = dict[str, Tensor]
ByEdge = dict[EdgeType, Tensor]


def _is_plain(module: Any, kind: Any) -> bool:
    return isinstance(module, kind) and not PARTS[kind].check(module)[0]


def _why_not_layer(layer: pyg.HGTConv) -> str | None:
    if reduction_of(layer) != "sum" or layer.node_dim != 0:
        return "its aggregation or its node_dim has been changed"
    for name, module in (("k_rel", layer.k_rel), ("v_rel", layer.v_rel)):
        if not _is_plain(module, pyg.HeteroLinear) or module.bias is not None:
            return f"its {name} has hooks, or has been changed"
    return None


def _why_not_call(layer: pyg.HGTConv, x_dict: ByNode, edge_index_dict: ByEdge) -> str | None:
    if not (isinstance(x_dict, Mapping) and isinstance(edge_index_dict, Mapping)):
        return "its inputs are not dictionaries"
    if not all(name in layer.node_types and is_matrix(x) for name, x in x_dict.items()):
        return "its features are not a matrix of floats for each of its node types"
    if not edge_index_dict:
        return "it has no edges"
    for kind, edges in edge_index_dict.items():
        if not (kind in layer.edge_types_map and kind[0] in x_dict and kind[-1] in x_dict):
            return f"it lacks the weights or the features for {kind}"
        if not isinstance(edges, Tensor):
            return f"its graph is a {type(edges).__name__}"
        if reason := why_not_edge_list(layer, edges, True):
            return reason
    places = [layer.edge_types_map[kind] for kind in edge_index_dict]
    if places != sorted(places):
        return "its edge types are not in the order of its metadata, so PyG mixes up their weights"
    return None


def _hgt(layer: pyg.HGTConv, x_dict: ByNode, edge_index_dict: ByEdge) -> ByNode:
    return without_own_mode(_forward, layer, x_dict, edge_index_dict)


def _forward(layer: pyg.HGTConv, x_dict: ByNode, edge_index_dict: ByEdge) -> ByNode:
    projected = _keys_queries_values(layer.kqv_lin, x_dict)
    key, query, value = (torch.cat(parts) for parts in zip(*projected.values(), strict=True))
    counts = {name: parts[0].shape[0] for name, parts in projected.items()}
    starts = dict(zip(counts, accumulate(counts.values(), initial=0), strict=False))
    kinds = list(edge_index_dict)
    copies, types = _copies(kinds, counts, starts, key.device)
    edges = _joined(edge_index_dict, counts, starts)
    record_of(layer).graphs = copies, edges

    # A score's factor for its edge type and head goes into the small matrix that makes its key.
    priors = torch.stack([layer.p_rel["__".join(kind)].flatten() for kind in kinds])
    key_weight = _by_edge_type(layer, layer.k_rel, kinds) * priors[:, :, None, None]
    key = relation_product(copies, types, key, key_weight, "none")
    value = relation_product(copies, types, value, _by_edge_type(layer, layer.v_rel, kinds), "none")
    out, _ = attend(edges, Score("dot", layer.heads, query, key), value, None, 0.0, False)

    parts = zip(counts, out.split(list(counts.values())), strict=True)
    hidden = {name: gelu(rows) for name, rows in parts if name in layer.dst_node_types}
    if _is_plain(layer.out_lin, pyg.HeteroDictLinear):
        found = {name: transform(layer.out_lin.lins[name], x) for name, x in hidden.items()}
    else:
        found = layer.out_lin(hidden)
    return {name: _with_skip(layer.skip[name], found[name], x_dict[name]) for name in hidden}


def _keys_queries_values(module: Any, x_dict: ByNode) -> dict[str, tuple[Tensor, ...]]:
    """Three products, because the gradient of a slice of one would be a copy of it all."""
    if not in_dynamo():
        initialise_linears(module, x_dict)
    if not _is_plain(module, pyg.HeteroDictLinear):
        return {name: joined.tensor_split(3, 1) for name, joined in module(x_dict).items()}

    def three(lin: Any, x: Tensor) -> tuple[Tensor, ...]:
        if not (affine := affine_of(lin, x)):
            return tuple(lin(x).tensor_split(3, 1))
        biases = [None] * 3 if affine.bias is None else affine.bias.chunk(3)
        return tuple(linear(x, *pair) for pair in zip(affine.weight.chunk(3), biases, strict=True))

    return {name: three(lin, x_dict[name]) for name, lin in module.lins.items() if name in x_dict}


def _by_edge_type(layer: pyg.HGTConv, module: pyg.HeteroLinear, kinds: list[EdgeType]) -> Tensor:
    """[the edge types of this call, heads, inputs, outputs]"""
    weight = module.weight.unflatten(0, (layer.heads, -1)).transpose(0, 1)
    if len(kinds) < weight.shape[0]:
        return weight[[layer.edge_types_map[kind] for kind in kinds]]
    return weight.contiguous()


def _copies(
    kinds: list[EdgeType],
    counts: dict[str, int],
    starts: dict[str, int],
    device: torch.device,
) -> tuple[Edges, Tensor]:
    """Each edge type has its own copy of its sources. These typed edges lead to the copies."""
    nodes = torch.arange(sum(counts.values()), dtype=torch.int32, device=device)
    parts = [nodes.narrow(0, starts[kind[0]], counts[kind[0]]) for kind in kinds]
    types = torch.cat([torch.full_like(part, place) for place, part in enumerate(parts)])
    copies = torch.arange(types.shape[0], dtype=torch.int32, device=device)
    index = torch.stack([torch.cat(parts), copies])
    return edges_of(index, nodes.shape[0], copies.shape[0]), types


def _joined(edge_index_dict: ByEdge, counts: dict[str, int], starts: dict[str, int]) -> Edges:
    """All the edges, from the copies to the nodes."""

    def moved(ids: Tensor, count: int, start: int) -> Tensor:
        # An id beyond its own type would name a node of the next. As -1, it fails the check below.
        return (ids + start).masked_fill_((ids < 0) | (ids >= count), -1)

    sources, targets, copies = [], [], 0
    for (first, _, last), edge_index in edge_index_dict.items():
        source, target = checked_edge_index(edge_index).unbind()
        sources.append(moved(source, counts[first], copies))
        targets.append(moved(target, counts[last], starts[last]))
        copies += counts[first]
    try:
        return edges_of(torch.cat(sources + targets).view(2, -1), copies, sum(counts.values()))
    except IndexError:
        for kind, edge_index in edge_index_dict.items():
            check_range(f"type {kind} and source", edge_index[0], counts[kind[0]])
            check_range(f"type {kind} and target", edge_index[1], counts[kind[-1]])
        raise


def _with_skip(gate: Tensor, out: Tensor, x: Tensor) -> Tensor:
    if out.shape[-1] != x.shape[-1]:
        return out
    share = gate.sigmoid()
    return torch.addcmul(share * out, 1 - share, x)


HGT = Whole(pyg.HGTConv, _hgt, _why_not_call, _why_not_layer)
