"""Values and gradients of spmm and gcn_aggregate, against the dense reference."""

import itertools

import numpy as np
import pytest
import scipy.sparse
import torch
from helpers import awkward_edges, close, hub_edges, random_edges, same_function
from hypothesis import given
from hypothesis import strategies as st

import gcn_ext
from gcn_ext import Graph, gcn_aggregate, reference, spmm

FLOATS = [torch.float32, torch.float64]
HALVES = [torch.float16, torch.bfloat16]
NORMALIZATIONS = ["symmetric", "row", "none"]
SELF_LOOPS = ["add", "missing", "outside", "none"]


def check(edges, nodes, x, weight=None, bias=None, **options):
    """Once with constant weights and, if there are any, once with learned ones."""
    graph = Graph.from_edge_index(edges, nodes, weight)
    fixed = None if weight is None else weight.double().cpu()
    edges = edges.cpu()
    same_function(
        lambda x, b: gcn_aggregate(graph, x, bias=b, **options),
        lambda x, b: reference.gcn_aggregate(edges, x, fixed, bias=b, **options),
        x,
        bias,
    )
    if weight is not None:
        same_function(
            lambda x, w, b: gcn_aggregate(graph, x, w, bias=b, **options),
            lambda x, w, b: reference.gcn_aggregate(edges, x, w, bias=b, **options),
            x,
            weight,
            bias,
        )


WORKED_X = [[-1.1, 3.2, 4.2], [0.4, 5.1, -1.2], [1.2, 1.3, 2.1], [1.4, -1.2, 2.5], [1.4, 2.5, 4.5]]
WORKED = [
    (
        {},
        [
            [-0.107281, 2.390569, 3.523025],
            [0.898957, 1.999087, 1.483583],
            [1.165624, 0.732420, 2.583583],
            [1.124930, 2.106538, 1.891038],
            [0.658317, 2.896074, 3.019553],
        ],
    ),
    (
        {"self_loops": "outside"},
        [
            [-0.4, 4.45, 6.45],
            [1.466522, 5.493986, 1.411611],
            [2.266522, 1.693986, 4.711611],
            [2.457342, 2.134477, 4.166462],
            [1.819831, 6.016332, 7.639886],
        ],
    ),
    (
        {"normalization": "row", "self_loops": "none"},
        [
            [1.4, 2.5, 4.5],
            [1.4, 0.65, 3.5],
            [1.4, 0.65, 3.5],
            [1, 2.966667, 1.8],
            [0.475, 2.1, 1.9],
        ],
    ),
]


@pytest.mark.parametrize("module", [gcn_ext, reference])
@pytest.mark.parametrize(("options", "expected"), WORKED)
@pytest.mark.sanitized
def test_worked_example(kernel_device, module, options, expected):
    edges = torch.tensor([[0, 1, 1, 2, 2, 3], [4, 3, 4, 3, 4, 4]], device=kernel_device)
    x = torch.tensor(WORKED_X, dtype=torch.float64, device=kernel_device)
    out = module.gcn_aggregate(torch.cat([edges, edges.flip(0)], 1), x, **options)
    torch.testing.assert_close(out, x.new_tensor(expected), rtol=0, atol=1e-6)


@pytest.mark.parametrize("dtype", FLOATS)
def test_every_width(kernel_device, dtype):
    edges = hub_edges(9, [40], kernel_device)
    graph = Graph.from_edge_index(edges, 9)
    edges = edges.cpu()
    for width in range(1, 603):
        x = torch.randn(9, width, dtype=dtype).to(kernel_device)
        same_function(
            lambda x, b: gcn_aggregate(graph, x, bias=b, activation="relu"),
            lambda x, b: reference.gcn_aggregate(edges, x, bias=b, activation="relu"),
            x,
            x[0],
        )
        close(spmm(graph, x), reference.spmm(edges, x.double().cpu()))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.sanitized
def test_every_rule(kernel_device, dtype, weighted):
    edges = awkward_edges(device=kernel_device)
    x = torch.randn(23, 12, dtype=dtype, device=kernel_device)
    weight = torch.rand(edges.shape[1]).to(x) + 0.1 if weighted else None
    for normalization, loops in itertools.product(NORMALIZATIONS, SELF_LOOPS):
        options = {"normalization": normalization, "self_loops": loops, "loop_weight": 1.5}
        check(edges, 23, x, weight, x[0], activation="relu", **options)


@pytest.mark.parametrize("reduce", ["sum", "mean"])
@pytest.mark.parametrize("shape", [(17, 17), (5, 31), (31, 5)])
@pytest.mark.sanitized
def test_spmm(kernel_device, shape, reduce):
    edges = random_edges(shape, 60)
    graph = Graph.from_edge_index(edges.to(kernel_device), shape)
    x = torch.randn(shape[0], 20, device=kernel_device)
    for weight in (None, torch.randn(60, device=kernel_device)):
        same_function(
            lambda x, w: spmm(graph, x, w, reduce),
            lambda x, w: reference.spmm(edges, x, w, reduce, num_targets=shape[1]),
            x,
            weight,
        )


@pytest.mark.parametrize("width", [1, 7, 64, 130])
@pytest.mark.sanitized
def test_hubs(kernel_device, width):
    edges = hub_edges(50, [5000, 1025, 1024, 257, 256, 33, 32], kernel_device)
    x = torch.randn(50, width, device=kernel_device)
    check(edges, 50, x, None, x[0])
    check(edges, 50, x, torch.rand(edges.shape[1]).to(x), x[0])


@pytest.mark.parametrize(("nodes", "width"), [(0, 4), (0, 0), (5, 0), (5, 4), (1, 1)])
@pytest.mark.sanitized
def test_no_edges(kernel_device, nodes, width):
    edges = torch.empty((2, 0), dtype=torch.long, device=kernel_device)
    x = torch.randn(nodes, width, device=kernel_device)
    for loops in SELF_LOOPS:
        check(edges, nodes, x, x.new_empty(0), x.new_ones(width), self_loops=loops)


def test_relabelling_permutes_the_output(kernel_device):
    edges, x = awkward_edges(device=kernel_device), torch.randn(23, 9, device=kernel_device)
    label = torch.randperm(23, device=kernel_device)
    moved = torch.empty_like(x).index_copy_(0, label, x)
    close(gcn_aggregate(label[edges], moved)[label], gcn_aggregate(edges, x))


@pytest.mark.parametrize("dtype", FLOATS + HALVES)
@pytest.mark.sanitized
def test_any_strides(kernel_device, dtype):
    edges = awkward_edges(device=kernel_device)
    base = torch.randn(50, 70, device=kernel_device).to(dtype)
    views = [
        base[:23, :32],
        base[:23, 1:33],
        base[1:47:2, 2:66],
        base[:23, ::2],
        base[:32, :23].t(),
        base[:1, :16].expand(23, 16),
        base[:23, :1].expand(23, 16),
        base.flatten()[3 : 3 + 23 * 16].view(23, 16),
        base.as_strided((23, 16), (3, 1)),
        base[:23, :16]._neg_view(),
    ]
    for x in views:
        bias = base[: 2 * x.shape[1], 0][::2] if x.shape[1] <= 25 else None
        exact = None if bias is None else bias.double()
        expected = reference.gcn_aggregate(edges, x.double(), bias=exact)
        close(gcn_aggregate(edges, x, bias=bias), expected)


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("width", [3, 6, 12, 40])
@pytest.mark.sanitized
def test_halves(kernel_device, dtype, width):
    edges = hub_edges(30, [600], kernel_device)
    x = torch.randn(30, width, device=kernel_device).to(dtype)
    check(edges, 30, x, None, x[0])
    check(edges, 30, x, torch.rand(edges.shape[1], device=kernel_device) + 0.5, x[0])


@pytest.mark.parametrize(("dtype", "count"), [(torch.float16, 70_000), (torch.bfloat16, 1000)])
def test_a_hub_is_summed_in_float32_and_rounded_once(kernel_device, dtype, count):
    edges = torch.tensor([[1], [0]], device=kernel_device).expand(2, count)
    x = torch.ones(2, 8, dtype=dtype, device=kernel_device)
    assert torch.equal(spmm(edges, x, reduce="mean")[0], x[0])
    exact = reference.gcn_aggregate(edges, x.double())
    assert torch.equal(gcn_aggregate(edges, x), exact.to(dtype))


@pytest.mark.parametrize("value", [float("nan"), float("inf")])
@pytest.mark.parametrize("width", [3, 64])
@pytest.mark.parametrize("loops", SELF_LOOPS)
def test_nan_reaches_exactly_the_rows_that_aggregate_it(kernel_device, value, width, loops):
    edges = hub_edges(40, [300])
    edges = torch.cat([edges, torch.stack([torch.arange(40).roll(1), torch.arange(40)])], 1)
    for node in (0, 7):
        x = torch.randn(40, width, device=kernel_device)
        x[node, 1] = value
        out = gcn_aggregate(edges.to(kernel_device), x, activation="relu", self_loops=loops)
        expected = torch.zeros(40, width, dtype=torch.bool)
        expected[edges[1, edges[0] == node], 1] = True
        expected[node, 1] |= loops != "none"
        assert torch.equal(~out.isfinite().cpu(), expected)


def test_batched_features(device):
    edges = awkward_edges(device=device)
    x = torch.randn(2, 3, 23, 5, device=device)
    check(edges, 23, x, torch.rand(edges.shape[1], device=device), x[0, 0, 0], activation="relu")
    assert gcn_aggregate(edges, x[:0]).shape == (0, 3, 23, 5)


def test_weights_that_sum_to_zero_have_finite_gradients(device):
    edges = torch.tensor([[1, 2, 0, 2], [0, 0, 1, 1]], device=device)
    weight = torch.tensor([1.0, -1.0, 2.0, 1.0], device=device)
    for normalization in ("symmetric", "row"):
        x = torch.randn(3, 4, device=device)
        check(edges, 3, x, weight, normalization=normalization, self_loops="none")


@st.composite
def problems(draw):
    nodes = draw(st.integers(1, 12))
    node = st.integers(0, nodes - 1)
    pairs = draw(st.lists(st.tuples(node, node), max_size=60))
    options = {
        "normalization": draw(st.sampled_from(NORMALIZATIONS)),
        "self_loops": draw(st.sampled_from(SELF_LOOPS)),
        "loop_weight": draw(st.sampled_from([0.0, 1.0, 2.5])),
        "activation": draw(st.sampled_from([None, "relu"])),
    }
    dtype = draw(st.sampled_from([torch.int32, torch.int64]))
    edges = torch.tensor(draw(st.sampled_from([pairs, sorted(pairs)])), dtype=dtype).view(-1, 2).t()
    return edges, nodes, draw(st.integers(1, 70)), draw(st.booleans()), options


@pytest.mark.sanitized
@given(problem=problems())
def test_any_small_graph(kernel_device, problem):
    edges, nodes, width, weighted, options = problem
    torch.manual_seed(width)
    x = torch.randn(nodes + 1, width, dtype=torch.float64, device=kernel_device)
    weight = torch.rand(edges.shape[1]).to(x) + 0.1 if weighted else None
    check(edges.to(kernel_device), nodes, x[1:], weight, x[0], **options)


@pytest.mark.parametrize("width", [7, 16, 100])
def test_large_graph_against_scipy(real_device, width):
    edges = hub_edges(20_000, [30_000, 3000]).repeat(1, 2)
    weight, x = torch.rand(edges.shape[1]), torch.randn(20_000, width)
    a = scipy.sparse.csr_array((weight.double().numpy(), edges.flip(0).numpy()), (20_000, 20_000))
    a = a + scipy.sparse.eye_array(20_000)
    scale = scipy.sparse.diags_array(1 / np.sqrt(a.sum(1)))
    a = scale @ a @ scale
    graph = Graph.from_edge_index(edges, 20_000, weight).to(real_device)
    mine = x.to(real_device, copy=True).requires_grad_()
    out = gcn_aggregate(graph, mine)
    out.backward(mine.detach())
    close(out, torch.from_numpy(a @ x.numpy()))
    close(mine.grad, torch.from_numpy(a.T @ x.numpy()))


@pytest.mark.parametrize("width", [5, 16, 200])
def test_same_bits_at_any_thread_count(kernel_device, threads, width):
    nodes = 3000 if width < 100 else 300
    edges = hub_edges(nodes, [20_000, 700], kernel_device)
    x = torch.randn(nodes, width, device=kernel_device)
    weight = torch.rand(edges.shape[1], device=kernel_device)
    results = []
    for count in (1, 2, 5):
        threads(count)
        graph = Graph.from_edge_index(edges, nodes, weight)
        inputs = [x.clone().requires_grad_(), x[0].clone().requires_grad_()]
        out = gcn_aggregate(graph, inputs[0], bias=inputs[1], activation="relu")
        results.append([out, *torch.autograd.grad(out, inputs, x)])
    for result in results[1:]:
        assert all(map(torch.equal, result, results[0]))
