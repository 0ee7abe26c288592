"""The ops and layers that work edge by edge, against the dense reference and PyG."""

from functools import partial

import torch
import torch_geometric.nn as pyg
from ranks import on_ranks
from split import EDGES, NODES, Split, doubles, layouts
from torch.utils.checkpoint import checkpoint

import gcn_ext
from gcn_ext import reference


def ops(rank, size, layout):
    split, x, edge = Split(rank, size, layout), doubles(NODES, 6), doubles(EDGES, 6)
    for reduce in ("sum", "mean", "max", "min"):
        split.op("spmm", x.round(), reduce=reduce)  # with ties, across ranks too
        split.op("spmm", x, doubles(EDGES), reduce=reduce)
        split.op("spmm", x, doubles(EDGES, 2), reduce=reduce, heads=2)
        split.op("relu_spmm", x, edge, doubles(EDGES), reduce=reduce)
    for heads in (None, 3):
        split.op("sddmm", x, doubles(NODES, 6), heads=heads)
    for scores in (doubles(EDGES), doubles(EDGES, 3)):
        split.op("edge_softmax", scores, num_nodes=NODES)
    for score, width in (("dot", 6), ("gat", 2), ("gatv2", 6)):
        options = {"score": score, "att": doubles(6) if score == "gatv2" else None}

        def attention(module, options=options):
            return lambda graph, query, key, value, edge: module.attention(
                graph, query, key, value, 2, edge_attr=edge, return_weights=True, **options
            )

        inputs = doubles(NODES, width), doubles(NODES, width), x, doubles(EDGES, width)
        split.compare(attention(gcn_ext), attention(reference), *inputs)
    for function in (
        lambda module, graph, x: module.attention(graph, x, x, x),
        lambda module, graph, x: module.attention(graph, x, x.detach(), x),
        lambda module, graph, x: module.spmm(graph, torch.stack([x, -x]), reduce="max").prod(0),
        lambda module, graph, x: module.sddmm(graph, *[torch.stack([x, 2 * x])] * 2).t(),
        lambda module, graph, x: checkpoint(module.attention, graph, x, x, x, use_reentrant=False),
    ):
        split.compare(partial(function, gcn_ext), partial(function, reference), x)
    nothing = split.own(x).expand(0, -1, -1)
    assert gcn_ext.sddmm(split.part, nothing, nothing).shape == (0, len(split.own(edge)))

    weight = doubles(EDGES)
    split = Split(rank, size, layout, weight)
    with torch.inference_mode():  # what this call keeps must serve training too
        gcn_ext.spmm(split.part, split.own(x), reduce="max")
    theirs = partial(reference.spmm, edge_weight=weight, reduce="max")
    split.compare(partial(gcn_ext.spmm, reduce="max"), theirs, x)


@layouts
def test_ops_match_the_dense_reference(size, layout):
    on_ranks(size, ops, layout)


def layers(rank, size, layout):
    split, x = Split(rank, size, layout), doubles(NODES, 5)

    def compare(name, *inputs, **options):
        ours, theirs = (getattr(module, name)(5, 3, **options) for module in (gcn_ext, pyg))
        split.layer(ours, theirs, x, *inputs)

    with torch.inference_mode():
        gcn_ext.GATConv(5, 3, flow="target_to_source")(split.own(x).float(), split.part)
    for flow in ("source_to_target", "target_to_source"):
        compare("SAGEConv", aggr="max", flow=flow)
        compare("SAGEConv", aggr="min", flow=flow)
        compare("GATConv", heads=2, concat=False, residual=True, flow=flow)
        compare("GATConv", doubles(EDGES, 4), edge_dim=4, add_self_loops=False, flow=flow)
        for fill_value in ("mean", "max", 0.5):
            options = {"heads": 2, "edge_dim": 4, "fill_value": fill_value, "flow": flow}
            compare("GATConv", doubles(EDGES, 4), **options)


@layouts
def test_layers_match_pyg(size, layout):
    on_ranks(size, layers, layout)


def dropout(rank, size):
    split, layer = Split(rank, size, "scattered"), gcn_ext.GATConv(1, 1, heads=400, dropout=0.25)
    torch.nn.init.ones_(layer.lin.weight)
    # Every value is 1, so a head's output is the sum of the weights that it has kept.
    out = layer(split.own(torch.ones(NODES, 1)), split.part)
    assert out.std(1).min() > 0.1
    assert (out.mean(1) - 1).abs().max() < 0.1


def test_attention_dropout_keeps_the_mean():
    on_ranks(3, dropout)
