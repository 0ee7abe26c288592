"""One rank's bad input raises on every rank, and leaves the group usable."""

import pytest
import torch
from helpers import awkward_edges, close
from ranks import on_ranks

from gcn_ext import (
    GCN,
    GATConv,
    GCNConv,
    SAGEConv,
    attention,
    edge_softmax,
    gcn_aggregate,
    reference,
    relu_spmm,
    spmm,
)
from gcn_ext.distributed import DistributedGraph, mean_loss

make = DistributedGraph.from_local_edges


def pick(bad, wrong, right):
    return wrong if bad else right


# Each takes whether this is the bad rank, its edges, its graph and its features.
MISTAKES = {
    "23": lambda bad, e, g, x: make(e + 23 * bad, 23),
    "-1": lambda bad, e, g, x: make(pick(bad, torch.tensor([[0], [-1]]), e), 23),
    "shape": lambda bad, e, g, x: make(pick(bad, e.T, e), 23),
    "float": lambda bad, e, g, x: make(pick(bad, e.float(), e), 23),
    "num_nodes=24": lambda bad, e, g, x: make(e, 23 + bad),
    "square": lambda bad, e, g, x: make(e, pick(bad, (23, 24), 23)),
    "edge_weight has": lambda bad, e, g, x: make(e, 23, torch.ones(e.shape[1] + bad)),
    "has no edge_weight": lambda bad, e, g, x: make(e, 23, pick(bad, None, e[0].float())),
    r"owner\[0\] is 3": lambda bad, e, g, x: make(e, 23, owner=torch.full([23], 2 + bad)),
    "checksum": lambda bad, e, g, x: make(e, 23, owner=torch.full([23], int(bad))),
    r"x has shape \[\d+, 4\]": lambda bad, e, g, x: GCNConv(4, 2)(x[bad:], g),
    "one row for each": lambda bad, e, g, x: SAGEConv(4, 8)(x[bad:], g),
    "3 features": lambda bad, e, g, x: GCN(4, 3, 2)(x[:, bad:], g),
    "3 columns": lambda bad, e, g, x: gcn_aggregate(g, x[:, bad:]),
    "same dtype": lambda bad, e, g, x: GCNConv(4, 8).to(pick(bad, x.double(), x))(x, g),
    "no further step": lambda bad, e, g, x: GCN(4, 3, 3, num_layers=2 + bad)(x, g),
    "int64": lambda bad, e, g, x: GCN(4, 3, 2)(pick(bad, x.long(), x), g),
    "float64": lambda bad, e, g, x: gcn_aggregate(g, pick(bad, x.double(), x)),
    "sparse features": lambda bad, e, g, x: GCNConv(4, 2)(pick(bad, x.to_sparse(), x), g),
    "without a gradient": lambda bad, e, g, x: gcn_aggregate(g, x.requires_grad_(not bad)),
    "degree of -": lambda bad, e, g, x: gcn_aggregate(g, x, torch.ones(e.shape[1]) - 99 * bad),
    r"has graph \d": lambda bad, e, g, x: gcn_aggregate(pick(bad, make(e, 23), g), x),
    "no second derivatives": lambda bad, e, g, x: torch.autograd.grad(
        gcn_aggregate(g, x.requires_grad_()).sum(), x, create_graph=True
    ),
    "sources with 3 columns": lambda bad, e, g, x: spmm(g, x[:, bad:], reduce="max"),
    "reduce is 'most'": lambda bad, e, g, x: spmm(g, x, reduce=pick(bad, "most", "max")),
    "query has shape": lambda bad, e, g, x: attention(g, x[bad:], x, x),
    r"scores \[E, 2\]": lambda bad, e, g, x: edge_softmax(g, torch.ones(e.shape[1], 1 + bad)),
    "edge_attr has shape": lambda bad, e, g, x: relu_spmm(g, x, torch.ones(e.shape[1] + bad, 4)),
    "edges reversed": lambda bad, e, g, x: GATConv(
        4, 2, flow=pick(bad, "target_to_source", "source_to_target")
    )(x, g),
    "across ranks": lambda bad, e, g, x: GATConv(4, 2)(x, g, return_attention_weights=bad),
    "torch.func": lambda bad, e, g, x: torch.func.grad(lambda x: attention(g, x, x, x).sum())(x),
    "rank 1 is in mean_loss": lambda bad, e, g, x: mean_loss(x) if bad else spmm(g, x),
    "is in DistributedGraph.traffic": lambda bad, e, g, x: g.traffic() if bad else spmm(g, x),
    "edge_index is on meta": lambda bad, e, g, x: make(pick(bad, e.to("meta"), e), 23),
    "meta tensor": lambda bad, e, g, x: mean_loss(pick(bad, x.to("meta"), x)),
    "must hold one float": lambda bad, e, g, x: mean_loss(pick(bad, None, x)),
    "one float for each": lambda bad, e, g, x: mean_loss(pick(bad, x.sum(), x[:, 0])),
    "no rank has any": lambda bad, e, g, x: mean_loss(x[:0, 0]),
}


def mistake(rank, size, message):
    edges, x = awkward_edges(), torch.randn(23, 4)
    mine = edges[:, rank::size]
    graph = make(mine, 23)
    with pytest.raises((ValueError, TypeError, IndexError, RuntimeError), match=message):
        MISTAKES[message](rank == 1, mine, graph, x[graph.nodes])
    close(gcn_aggregate(graph, x[graph.nodes]), reference.gcn_aggregate(edges, x)[graph.nodes])


@pytest.mark.parametrize("message", MISTAKES)
def test_every_rank_raises(message):
    on_ranks(3, mistake, message)


def test_without_a_process_group():
    with pytest.raises(RuntimeError, match="init_process_group"):
        make(awkward_edges(), 23)
