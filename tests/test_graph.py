import copy
import io
import pickle

import numpy as np
import pytest
import scipy.sparse
import torch
from helpers import awkward_edges, close, random_edges, same_function

from gcn_ext import GCNConv, Graph, gcn_aggregate, reference, spmm

LAYOUTS = [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc]


def dense(rows=7, columns=9):
    return torch.randn(rows, columns) * (torch.rand(rows, columns) < 0.4)


def test_properties(device):
    edges = torch.tensor([[0, 4, 2], [1, 1, 0]], device=device)
    graph = Graph.from_edge_index(edges)
    assert (graph.num_nodes, graph.num_edges, graph.device) == (5, 3, device)
    assert torch.equal(graph.edge_index, edges)
    assert graph.edge_weight is None
    assert graph.node_ids is None
    assert graph.to(device) is graph
    assert Graph.from_edge_index(edges, (5, 2)).num_nodes == (5, 2)
    assert Graph.from_edge_index(edges, np.int64(8)).num_nodes == 8
    assert Graph.from_edge_index(edges[:, :0]).num_nodes == 0
    assert "num_nodes=5, num_edges=3" in repr(graph)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_later_writes_do_not_reach_it(device, dtype):
    edges = random_edges(9, 30, device).to(dtype)
    weight, x = torch.rand(30, device=device), torch.randn(9, 4, device=device)
    expected = reference.gcn_aggregate(edges, x, weight)
    graph = Graph.from_edge_index(edges, 9, weight)
    for tensor in (edges, weight, graph.edge_index, graph.edge_weight):
        tensor.fill_(10**6)
    close(gcn_aggregate(graph, x), expected)


def test_weights_passed_to_a_call_replace_its_own(device):
    edges, x = random_edges(9, 30, device), torch.randn(9, 4, device=device)
    own, passed = torch.rand(2, 30, device=device)
    graph = Graph.from_edge_index(edges, 9, own)
    for weight in (passed, None, passed * 2, passed.view(30, 1), (passed * 5).long()):
        expected = reference.gcn_aggregate(edges, x, own if weight is None else weight)
        close(gcn_aggregate(graph, x, weight), expected)


def test_gradients_reach_the_weights_it_was_built_with(device):
    edges = awkward_edges()
    same_function(
        lambda x, w: gcn_aggregate(Graph.from_edge_index(edges.to(device), 23, w), x),
        lambda x, w: reference.gcn_aggregate(edges, x, w),
        torch.randn(23, 4, device=device),
        torch.rand(edges.shape[1], device=device),
    )


@pytest.mark.parametrize("layout", LAYOUTS)
def test_from_torch_sparse(device, layout):
    a, x = dense().to(device), torch.randn(9, 5, device=device)
    graph = Graph.from_sparse(a.to_sparse(layout=layout))
    assert graph.num_nodes == (9, 7)
    close(spmm(graph, x), a @ x)
    close(spmm(a.to_sparse(layout=layout), x), a @ x)
    assert torch.equal(graph.edge_weight, a.to_sparse(layout=layout).values())


def test_from_uncoalesced_coo(device):
    a = torch.sparse_coo_tensor(random_edges(6, 50), torch.rand(50), (6, 6)).to(device)
    x = torch.randn(6, 3, device=device)
    close(spmm(Graph.from_sparse(a), x), a.to_dense() @ x)


@pytest.mark.parametrize("form", ["coo", "csr", "csc", "lil", "dok", "bsr", "dia"])
@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int64, bool])
def test_from_scipy(form, kind, dtype):
    a, x = (dense() * 4).numpy().astype(dtype), torch.randn(9, 5)
    graph = Graph.from_sparse(getattr(scipy.sparse, f"{form}_{kind}")(a))
    close(spmm(graph, x), torch.from_numpy(a).float() @ x)


def through_torch_save(graph):
    file = io.BytesIO()
    torch.save(graph, file)
    file.seek(0)
    return torch.load(file, weights_only=True)


@pytest.mark.parametrize(
    "duplicate",
    [copy.copy, copy.deepcopy, lambda g: pickle.loads(pickle.dumps(g)), through_torch_save],
)
def test_copies_keep_the_weights_and_the_loop_convention(device, duplicate):
    a, x = (
        dense(9, 9).abs().to(device) + torch.eye(9, device=device),
        torch.randn(9, 4, device=device),
    )
    conv = GCNConv(4, 4).to(device)
    graph = Graph.from_sparse(a.to_sparse_csr())
    assert torch.equal(conv(x, duplicate(graph)), conv(x, graph))


def test_format_version_1_opens():
    state = {
        "version": 1,
        "edge_index": torch.tensor([[0], [1]], dtype=torch.int32),
        "num_nodes": (2, 2),
        "edge_weight": torch.tensor([3.0]),
        "from_matrix": False,
        "node_ids": ["a", "b"],
    }
    graph = Graph.__new__(Graph)
    graph.__setstate__(state)
    assert spmm(graph, torch.ones(2, 1)).tolist() == [[0], [3]]
    assert graph.node_ids.tolist() == ["a", "b"]
    with pytest.raises(ValueError, match="version 2"):
        graph.__setstate__(state | {"version": 2})
