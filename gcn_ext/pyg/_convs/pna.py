"""PNAConv.

The first layer of each tower's network is linear in the target, the source and the edge, so two of
its three products run on the nodes, for all towers at once. One pass gives every aggregator. A
scaler is one number for each node, so it is applied after the next product, whose rows are short.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch_geometric.nn as pyg
from torch import Tensor, nn

from ..._accelerate.classes import class_of
from ..._graph.modes import is_eager
from ..._graph.topology import Edges, Topology
from ..._nn.inputs import adjacency_for
from ..._nn.transform import Affine, affine_of, transform
from ..._ops.adjacency import GraphLike, graph_function
from ..._ops.ends import at_edges
from ..._ops.gather_sum import Gathered, gather_sum
from ..._ops.linear import linear
from ..._ops.statistics import Wanted, in_degrees, summarise
from ..._stock import CALL, Skipped
from .._aggregations import wanted_by, why_not_skipped
from .whole import Whole, has_row_for_each_edge, is_matrix, why_not_inputs, why_not_plain_edges

_SEQUENTIAL = Skipped(**CALL)
_SEQUENTIAL.inspect(nn.Sequential)
# From the degrees, and the DegreeScalerAggregation that holds their averages.
_SCALERS: dict[str, Callable[[Tensor, pyg.DegreeScalerAggregation], Tensor]] = {
    "identity": lambda degree, of: torch.ones_like(degree),
    "amplification": lambda degree, of: (degree + 1).log() / of.avg_deg_log,
    "attenuation": lambda degree, of: of.avg_deg_log / (degree.clamp(min=1) + 1).log(),
    "linear": lambda degree, of: degree / of.avg_deg_lin,
    "inverse_linear": lambda degree, of: of.avg_deg_lin / degree.clamp(min=1),
}


def _why_not_layer(layer: pyg.PNAConv) -> str | None:
    scaled = layer.aggr_module
    if class_of(scaled)[0] is not pyg.DegreeScalerAggregation or layer.node_dim != 0:
        return "its aggregation has been replaced"
    wanted = why_not_skipped(scaled) or wanted_by(scaled.aggr, None)
    if isinstance(wanted, str):
        return f"its aggregation must run: {wanted}"
    if getattr(scaled.aggr, "mode", "cat") != "cat":
        return "its aggregators are not side by side"
    if not all(isinstance(name, str) and name in _SCALERS for name in scaled.scaler):
        return "its scalers are not a list of PyG's"
    for network in (*layer.pre_nns, *layer.post_nns):
        if type(network) is not nn.Sequential or _SEQUENTIAL.check(network)[0]:
            return "the networks of its towers must run"
    return None


def _why_not_call(
    layer: pyg.PNAConv, x: Tensor, edge_index: object, edge_attr: Tensor | None = None
) -> str | None:
    if reason := why_not_inputs(layer, x, edge_index) or why_not_plain_edges(edge_index):
        return reason
    fits = is_matrix(x) and x.shape[1] == layer.in_channels
    if edge_attr is not None or layer.edge_dim is not None:
        fits = fits and layer.edge_dim is not None and has_row_for_each_edge(edge_attr, edge_index)
    if not fits:
        return "its features are not a row for each node and edge"
    for networks in (layer.pre_nns, layer.post_nns):
        firsts = [affine_of(network[0], x) for network in networks]
        if not all(first is not None and first.bias is not None for first in firsts):
            return "the first layers of its towers must run"
    return None


@graph_function
def _forward(
    layer: pyg.PNAConv, x: Tensor, edge_index: GraphLike, edge_attr: Tensor | None = None
) -> Tensor:
    adjacency = adjacency_for(x, edge_index, None)
    edges = (adjacency.reversed() if layer.flow == "target_to_source" else adjacency).edges
    scaled, towers = layer.aggr_module, layer.towers
    wanted = wanted_by(scaled.aggr, None)
    assert isinstance(wanted, Wanted)
    messages = _rest(layer.pre_nns, _first_messages(layer, edges, x, edge_attr))
    statistics = summarise(edges, wanted, messages, heads=towers)

    weight, bias = _stacked(layer.post_nns)
    own, by_scaler = weight.tensor_split([layer.F_in], 2)
    by_scaler = by_scaler.unflatten(2, (len(scaled.scaler), -1)).transpose(1, 2).flatten(1, 2)
    parts = _by_tower(statistics, by_scaler).unflatten(1, (towers, len(scaled.scaler), -1))
    degrees = in_degrees(edges).to(statistics.dtype)
    scales = torch.stack([_SCALERS[name](degrees, scaled) for name in scaled.scaler], 1)
    out = (parts * scales.to(parts.dtype).unsqueeze(1)).sum(2, dtype=parts.dtype).flatten(1)
    return transform(layer.lin, _rest(layer.post_nns, out + _of_nodes(layer, x, own, bias)))


def _stacked(networks: Sequence[nn.Sequential]) -> tuple[Tensor, Tensor]:
    """The weights [towers, outputs, inputs] of their first layers, and the biases in one row."""
    firsts: list[Any] = [network[0] for network in networks]
    return torch.stack([f.weight for f in firsts]), torch.cat([f.bias for f in firsts])


def _by_tower(x: Tensor, weights: Tensor) -> Tensor:
    """Multiplies each tower's share of the columns by its own weight."""
    if len(weights) == 1:
        return linear(x, weights.squeeze(0))
    shares = x.unflatten(1, (len(weights), -1)).unbind(1)
    return torch.cat([linear(*pair) for pair in zip(shares, weights.unbind(), strict=True)], 1)


def _of_nodes(layer: pyg.PNAConv, x: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
    if not layer.divide_input:
        return linear(x, weights.flatten(0, 1), bias)
    out = _by_tower(x, weights)
    return out if bias is None else out + bias.to(out.dtype)


def _first_messages(layer: pyg.PNAConv, edges: Edges, x: Tensor, edge: Tensor | None) -> Tensor:
    weight, bias = _stacked(layer.pre_nns)
    of_target, of_source, *of_edge = weight.split(layer.F_in, 2)
    if edge is not None:
        encoder, weight = affine_of(layer.edge_encoder, edge), of_edge[0].flatten(0, 1)
        if encoder and _is_cheaper_as_one(encoder, weight):
            bias = bias if encoder.bias is None else torch.addmv(bias, weight, encoder.bias)
            edge = linear(edge, weight @ encoder.weight)
        else:
            edge = linear(transform(layer.edge_encoder, edge), weight)
    targets, sources = _of_nodes(layer, x, of_target, bias), _of_nodes(layer, x, of_source, None)
    if isinstance(edges, Topology) and is_eager(targets, sources, edge):
        ends = Gathered(edges, targets), Gathered(edges.derive("flipped", edges.flipped), sources)
        return gather_sum(*ends, addend=edge, in_place=edge is not None)
    total = at_edges(edges, targets, False) + at_edges(edges, sources, True)
    return total if edge is None else total + edge


def _is_cheaper_as_one(first: Affine, second: Tensor) -> bool:
    return second.shape[0] * first.weight.shape[1] <= first.weight.numel() + second.numel()


def _rest(networks: Sequence[nn.Sequential], rows: Tensor) -> Tensor:
    """Takes each tower's share of the columns through all but the first layer of its network."""
    if all(len(network) == 1 for network in networks):
        return rows
    results = []
    for network, share in zip(
        networks, rows.unflatten(1, (len(networks), -1)).unbind(1), strict=True
    ):
        share = share.clone(memory_format=torch.contiguous_format)  # an activation may be in place
        for module in list(network)[1:]:
            share = transform(module, share)
        results.append(share)
    return torch.cat(results, 1)


PNA = Whole(
    pyg.PNAConv, _forward, _why_not_call, _why_not_layer, why_not_aggregation=lambda layer: None
)
