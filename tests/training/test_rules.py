"""Each propagation rule against its formula on dense matrices."""

import networkx as nx
import numpy as np
import pytest
import torch
from helpers import awkward_edges, close, same_function

from gcn_ext import GCN, Graph, reference
from gcn_ext._nn.gcn import PROPAGATIONS
from gcn_ext.training._spectrum import lambda_max
from gcn_ext.training._supervised import roughness


def normalised(a):
    degree = a.sum(1)
    scale = degree.where(degree > 0, 1).rsqrt() * (degree > 0)
    return scale[:, None] * a * scale


def matrices(rule, a, counts, order, largest):
    """The matrix before each of a layer's weights."""
    identity, s = torch.eye(len(a), dtype=a.dtype), normalised(a)
    chebyshev = [identity, 2 * (identity - s) / largest - identity]
    while len(chebyshev) <= order:
        chebyshev.append(2 * chebyshev[1] @ chebyshev[-1] - chebyshev[-2])
    return {
        "renormalized": [normalised(a + identity)],
        "single-parameter": [identity + s],
        "first-order": [identity, s],
        "first-order-only": [s],
        "chebyshev": chebyshev,
        "none": [identity],
        "mean": [a / counts.clamp(min=1)[:, None], identity],
    }[rule]


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    ("rule", "order", "largest"),
    [*((rule, 2, 2.0) for rule in PROPAGATIONS), ("chebyshev", 1, 1.7), ("chebyshev", 4, 1.5)],
)
def test_values_and_gradients(device, rule, order, largest, sparse):
    edges = awkward_edges()
    edges = edges[:, edges[0] != edges[1]]
    options = {"propagation": rule, "order": order, "lambda_max": largest}
    model = GCN(5, 6, 3, num_layers=3, bias=True, **options).double().eval()
    for parameter in model.parameters():
        parameter.detach().normal_()
    layers = [
        (
            [p.detach().clone() for p in conv.parameters() if p.dim() == 2],
            sum(p.detach() for p in conv.parameters() if p.dim() == 1),
        )
        for conv in model.convs
    ]

    def formula(h, weight):
        a, counts = reference.adjacency(edges, 23, weight), edges[1].bincount(minlength=23)
        terms = matrices(rule, a, counts, order, largest)
        for depth, (weights, bias) in enumerate(layers):
            h = h.relu() if depth else h
            h = sum(m @ h @ w.T for m, w in zip(terms, weights, strict=True)) + bias
        return h

    def ours(x, weight):
        return model.to(device)(x.to_sparse() if sparse else x, edges.to(device), weight)

    x = torch.randn(23, 5, dtype=torch.float64, device=device)
    weight = torch.rand(edges.shape[1], dtype=torch.float64, device=device) + 0.1
    same_function(ours, formula, x, weight if rule != "none" else None)


def test_the_regulariser_is_the_trace(device):
    a = torch.rand(9, 9, dtype=torch.float64).triu(1)
    a, f = (a + a.T).to(device), torch.randn(9, 4, dtype=torch.float64, device=device)
    laplacian, graph = (a.sum(1).diag() - a).cpu(), Graph.from_sparse(a.to_sparse())
    same_function(lambda f: roughness(graph, f), lambda f: (f.T @ laplacian @ f).trace() / 72, f)


@pytest.mark.parametrize("make", [nx.karate_club_graph, nx.petersen_graph, nx.heawood_graph])
def test_lambda_max(real_device, make):
    graph = Graph.from_sparse(nx.to_scipy_sparse_array(make(), dtype=float)).to(real_device)
    expected = np.linalg.eigvalsh(nx.normalized_laplacian_matrix(make()).toarray()).max()
    assert lambda_max(graph) == pytest.approx(expected, abs=2e-3)


def test_the_embedding_is_the_last_hidden_layer():
    model, edges, x = GCN(4, 6, 2).eval(), awkward_edges(), torch.randn(23, 4)
    close(model.convs[1](model.embed(x, edges), edges), model(x, edges))
