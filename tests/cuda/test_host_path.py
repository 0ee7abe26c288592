"""Counts what a call asks of the device: launches, ours or torch's, and waits."""

import pytest
import torch
from emulation import kernels
from helpers import hub_edges, torch_ops, waits

from gcn_ext import GATConv, GCNConv, Graph, SAGEConv, gcn_aggregate, spmm

pytestmark = [pytest.mark.emulated, pytest.mark.parametrize("device", ["emulated"], indirect=True)]
# These allocate, or make a view.
FREE = {
    "new_empty",
    "empty_like",
    "empty",
    "select",
    "unbind",
    "squeeze",
    "unsqueeze",
    "detach",
    "as_strided",
}
FREE |= {"split_with_sizes", "resolve_conj", "resolve_neg"}


def launches(action):
    before = kernels().settings.launches
    of_torch = [op for op in torch_ops(action) if op[0] not in FREE and op != ["to"]]
    return kernels().settings.launches - before + len(of_torch)


@pytest.mark.parametrize(("hub", "expected"), [(0, 1), (200, 1), (2000, 2)])
@pytest.mark.parametrize("prebuilt", [False, True])
@pytest.mark.parametrize("weights", ["none", "own", "passed", "column"])
@pytest.mark.parametrize("op", [spmm, gcn_aggregate])
def test_a_known_graph_takes_one_launch_or_two_with_the_longest_rows(
    device, op, weights, prebuilt, hub, expected
):
    edges, x = hub_edges(50, [hub]), torch.randn(50, 16, requires_grad=True)
    weight, grad = torch.rand(edges.shape[1]), torch.randn(50, 16)
    graph = edges
    if prebuilt or weights == "own":
        graph = Graph.from_edge_index(edges, 50, weight if weights == "own" else None)
    passed = {"passed": weight, "column": weight[:, None].clone()}.get(weights)

    def step():
        torch.autograd.grad(op(graph, x, passed), x, grad)

    step()
    assert launches(lambda: op(graph, x, passed)) == expected
    assert launches(step) == 2 * expected


@pytest.mark.parametrize("prebuilt", [False, True])
@pytest.mark.parametrize("weights", ["none", "fixed", "learned"])
def test_a_call_never_waits(device, prebuilt, weights):
    edges, x = hub_edges(40, [700]), torch.randn(40, 8, requires_grad=True)
    weight = torch.rand(edges.shape[1], requires_grad=weights == "learned")
    weight = None if weights == "none" else weight
    graph = Graph.from_edge_index(edges, 40) if prebuilt else edges
    if not prebuilt:
        assert waits(lambda: spmm(edges, x)) == 1
    assert waits(lambda: GCNConv(8, 4)(x, graph, weight).sum().backward()) == 0


def test_attention_and_max_never_wait(device):
    graph, x = (
        Graph.from_edge_index(hub_edges(40, [700]), 40),
        torch.randn(40, 8, requires_grad=True),
    )
    attr, gat = torch.randn(graph.num_edges, 2), GATConv(8, 4, heads=2, dropout=0.5, edge_dim=2)
    assert (
        waits(lambda: SAGEConv(8, 4, aggr="max")(gat(x, graph, attr), graph).sum().backward()) == 0
    )


@pytest.mark.parametrize(("weighted", "expected"), [(False, 1), (True, 2)])
def test_what_a_new_graph_waits_for(device, weighted, expected):
    edges = hub_edges(40, [700])
    weight = torch.rand(edges.shape[1]) if weighted else None
    assert waits(lambda: Graph.from_edge_index(edges, 40, weight)) == expected


@pytest.mark.parametrize("hub", [0, 2000])
def test_a_new_edge_index_waits_once(device, hub):
    first, second, third = GCNConv(8, 8), GCNConv(8, 4), SAGEConv(4, 4)
    x, seen = torch.randn(40, 8), hub_edges(40, [hub])
    loops = torch.tensor([[1, 1, 2], [1, 1, 2]])

    def step(edges, weight):
        third(second(first(x, edges, weight), edges, weight), edges).sum().backward()

    # A first one, an equal one, another of its size, and one with repeated loops.
    for edges in (seen, seen.clone(), hub_edges(40, [hub]), torch.cat([seen, loops], 1)):
        weight = torch.rand(edges.shape[1])
        assert waits(lambda edges=edges, weight=weight: step(edges, weight)) == 1


def test_a_new_graph_takes_few_launches(device):
    edges = hub_edges(40, [2000])
    edges = edges[:, edges[0] != edges[1]]
    assert launches(lambda: Graph.from_edge_index(edges, 40)) <= 14
