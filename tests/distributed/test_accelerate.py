"""Converted PyG models on a DistributedGraph, against the stock ones on the whole graph."""

import copy

import pytest
import torch
import torch_geometric.nn as pyg
from ranks import on_ranks
from split import EDGES, NODES, Split, doubles

from gcn_ext.pyg import accelerate


def models(rank, size, layout):
    split, x = Split(rank, size, layout), doubles(NODES, 5)

    def compare(stock, *inputs):
        split.layer(accelerate(copy.deepcopy(stock)), stock, x, *inputs)

    compare(pyg.GCN(5, 8, 2, 3, cached=True))
    compare(pyg.GraphSAGE(5, 8, 2, 3))
    compare(pyg.GraphSAGE(5, 8, 2, 3, aggr="max"))
    compare(pyg.GIN(5, 8, 2, 3, train_eps=True))
    compare(pyg.GAT(5, 8, 2, 3, heads=2))
    compare(pyg.GAT(5, 8, 2, 3, heads=2, v2=True))
    for flow in ("source_to_target", "target_to_source"):
        for stock in (
            pyg.GATConv(5, 3, heads=2, edge_dim=4, flow=flow),
            pyg.GATv2Conv(5, 3, heads=2, edge_dim=4, flow=flow),
            pyg.TransformerConv(5, 3, heads=2, edge_dim=4, flow=flow),
            pyg.GINEConv(torch.nn.Linear(5, 3), edge_dim=4, flow=flow),
        ):
            compare(stock, doubles(EDGES, 4))


@pytest.mark.parametrize(("size", "layout"), [(2, "ranges"), (3, "idle rank")])
def test_models_match_pyg(size, layout):
    on_ranks(size, models, layout)


def refused(rank, size):
    split = Split(rank, size, "scattered")
    x = split.own(torch.randn(NODES, 5))
    hooked = pyg.GATConv(5, 3)
    if rank == 1:
        hooked.register_message_forward_hook(lambda *given: None)
    for layer in (pyg.SGConv(5, 3), pyg.APPNP(2, 0.1), hooked):
        with pytest.raises(TypeError, match=f"{type(layer).__name__} .* no DistributedGraph"):
            accelerate(layer)(x, split.part)


def test_other_layers_raise_on_every_rank():
    on_ranks(3, refused)
