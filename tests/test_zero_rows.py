"""Rows of zeros are skipped, and every result stays right."""

import pytest
import torch
import torch.nn.functional as F
from helpers import on_blas, random_edges, same_function
from hypothesis import given, settings
from hypothesis import strategies as st

import gcn_ext
from gcn_ext import _C, reference
from gcn_ext._graph.topology import Topology
from gcn_ext._ops.linear import linear

NODES = 600
every_isa = pytest.mark.parametrize("kernel_device", _C.cpu.supported_isas(), indirect=True)
masks = st.sampled_from(
    [
        lambda: torch.arange(NODES) < 50,
        lambda: torch.arange(NODES) >= NODES - 3,
        lambda: torch.arange(NODES) % 7 == 0,
        lambda: torch.rand(NODES) < 0.6,
        lambda: torch.zeros(NODES, dtype=torch.bool),
    ]
)
few = settings(max_examples=15)


@every_isa
@few
@given(
    of_x=masks,
    of_grad=masks,
    width=st.integers(28, 150),
    relu=st.booleans(),
    blas=st.booleans(),
    added=st.sampled_from([NODES, 0, 1, 97, NODES - 1]),
)
def test_in_a_product(kernel_device, of_x, of_grad, width, relu, blas, added):
    x, mask = torch.randn(NODES, 45).double() * of_x()[:, None], of_grad()[:, None]
    last = torch.relu if relu else torch.clone
    same_function(
        lambda x, w, b, more: on_blas(blas)(linear)(x, w, b, relu, more) * mask,
        lambda x, w, b, more: (
            last(F.linear(x, w, b) + F.pad(more, (0, 0, 0, NODES - added))) * mask
        ),
        x,
        *(torch.randn(shape).double() for shape in ([width, 45], [width], [added, width])),
    )


@every_isa
@few
@given(
    of_x=masks,
    of_grad=masks,
    targets=st.sampled_from([40, NODES]),
    width=st.integers(32, 130),
    learned=st.booleans(),
)
def test_in_an_aggregation(kernel_device, of_x, of_grad, targets, width, learned):
    edges, mask = random_edges((NODES, targets), 3000), of_grad()[:, None]
    graph = gcn_ext.Graph.from_edge_index(edges, NODES)
    x, weight = torch.randn(NODES, width) * of_x()[:, None], torch.rand(3000) if learned else None

    def dense(x, weight, bias):
        summed = reference.adjacency(edges, NODES, weight) @ x
        return (reference.gcn_aggregate(edges, x, weight) + bias + summed) * mask

    def ours(x, weight, bias):
        out = gcn_ext.gcn_aggregate(graph, x, weight, bias=bias)
        return (out + gcn_ext.spmm(graph, x, weight)) * mask

    for _ in range(1 if learned else 4):  # later calls group the rows
        same_function(ours, dense, x, weight, torch.randn(width))


@few
@given(
    of_grad=masks,
    kind=st.sampled_from(["GATConv", "GATv2Conv", "TransformerConv", "SAGEConv", "GINConv"]),
    targets=st.sampled_from([40, NODES]),
)
def test_in_pygs_layers(of_grad, kind, targets):
    pyg = pytest.importorskip("torch_geometric.nn")
    from pyg_helpers import converted, same_step

    arguments = {"GINConv": [torch.nn.Linear(120, 32)], "SAGEConv": [120, 32]}.get(
        kind, [120, 16, 2]
    )
    layers, mask = converted(getattr(pyg, kind)(*arguments).double()), of_grad()[:, None]
    for layer in layers:
        layer.register_forward_hook(lambda layer, given, out: out * mask)
    x = torch.randn(NODES, 120, dtype=torch.float64, requires_grad=True)
    same_step(*layers, x, random_edges((NODES, targets), 3000))


@pytest.mark.parametrize("value", [torch.inf, torch.nan])
def test_a_gradient_that_is_not_finite_arrives(value):
    layer, x = gcn_ext.SAGEConv(64, 64), torch.randn(NODES, 64, requires_grad=True)
    seed = torch.zeros(NODES, 64)
    seed[NODES - 1, 63] = value
    loops = torch.arange(NODES).expand(2, -1)
    for grad in torch.autograd.grad(layer(x, loops), [x, *layer.parameters()], seed):
        assert not grad.isfinite().all()


def mostly_zeros(pattern, dtype):
    x = torch.randn(NODES, 70, dtype=dtype)
    return x * (torch.arange(NODES)[:, None] < 50 if pattern == "rows" else x.abs() > 2.3)


def same_gaps(actual, expected):
    assert not expected.isfinite().all()
    assert torch.equal(actual.isfinite(), expected.isfinite())


not_finite = pytest.mark.parametrize(
    ("value", "dtype"), [(torch.nan, torch.float32), (-torch.inf, torch.float64)]
)


@not_finite
@pytest.mark.parametrize("pattern", ["rows", "elements"])
@pytest.mark.parametrize("place", [(0, 0), (39, 69), (17, 33)])
def test_no_zero_hides_a_weight_that_is_not_finite(value, dtype, pattern, place):
    x, weight = mostly_zeros(pattern, dtype), torch.randn(40, 70, dtype=dtype)
    weight[place] = value
    strided = weight.repeat_interleave(2, 1)[:, ::2]
    for form in weight, weight.t().contiguous().t(), strided:
        same_gaps(linear(x, form), F.linear(x, weight))


@not_finite
@pytest.mark.parametrize("edge", [[NODES - 1, 7], [NODES - 1, NODES - 1]])
def test_no_row_of_zeros_hides_an_edge_weight_that_is_not_finite(value, dtype, edge):
    pyg = pytest.importorskip("torch_geometric.nn")
    edges = torch.cat([random_edges(50, 99), torch.tensor(edge)[:, None]], 1)
    x, weight = mostly_zeros("rows", dtype), torch.rand(100, dtype=dtype)
    weight[-1] = abs(value)
    same_gaps(gcn_ext.spmm(edges, x, weight), pyg.SimpleConv()(x, edges, weight))
    layer = pyg.SGConv(70, 70).to(dtype)
    layer.lin = torch.nn.Identity()
    same_gaps(gcn_ext.gcn_aggregate(edges, x, weight), layer(x, edges, weight))


@not_finite
@pytest.mark.parametrize("outputs", [8, 200])
def test_sages_weight_that_is_not_finite_reaches_the_nodes_without_edges(value, dtype, outputs):
    pyg = pytest.importorskip("torch_geometric.nn")
    from pyg_helpers import converted

    stock = pyg.SAGEConv(200, outputs).to(dtype)
    stock.lin_l.weight.data[3, 5] = value
    given = torch.randn(NODES, 200, dtype=dtype), random_edges((NODES, 40), 900)
    same_gaps(*(layer(*given) for layer in converted(stock)))


@not_finite
def test_no_row_of_zeros_hides_a_relations_weight_that_is_not_finite(value, dtype):
    pyg = pytest.importorskip("torch_geometric.nn")
    from pyg_helpers import converted

    stock = pyg.FastRGCNConv(70, 40, 3).to(dtype)
    stock.weight.data[2, 69, 39] = value
    given = mostly_zeros("rows", dtype), random_edges(NODES, 900), torch.randint(3, (900,))
    same_gaps(*(layer(*given) for layer in converted(stock)))


def test_nan_in_a_row_without_a_gradient_does_not_reach_the_weight():
    x, weight = torch.randn(NODES, 64), torch.randn(64, 64, requires_grad=True)
    x[-1] = torch.nan
    out = linear(x, weight)
    out[:10].sum().backward()
    assert out[-1].isnan().all()
    torch.testing.assert_close(weight.grad, x[:10].sum(0).expand(64, -1))


@every_isa
@few
@given(of_grad=masks, width=st.integers(110, 150))
def test_in_dropout(kernel_device, of_grad, width):
    x = torch.ones(NODES, width, requires_grad=True)
    out, seed = gcn_ext.dropout(x, 0.3), torch.randn(NODES, width) * of_grad()[:, None]
    assert torch.equal(torch.autograd.grad(out, x, seed)[0], seed * out)


@pytest.mark.parametrize("widths", [(300, 200), (200, 300), (300, 7)])
@pytest.mark.parametrize("options", [{}, {"bias": False, "aggr": "sum"}, {"root_weight": False}])
@pytest.mark.parametrize("targets", [NODES, 500])
def test_sage_multiplies_only_the_nodes_with_in_edges(monkeypatch, widths, options, targets):
    pyg = pytest.importorskip("torch_geometric.nn")
    from pyg_helpers import converted, same_step

    trimmed, made = Topology.trimmed, []
    monkeypatch.setattr(Topology, "trimmed", lambda edges: made.append(1) or trimmed(edges))
    x = torch.randn(NODES, widths[0], dtype=torch.float64, requires_grad=True)
    layers, edges = (
        converted(pyg.SAGEConv(*widths, **options).double()),
        random_edges((NODES, 40), 900),
    )
    same_step(*layers, x if targets == NODES else (x, x[:targets].detach()), edges)
    assert made
