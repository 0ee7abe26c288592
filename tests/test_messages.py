"""Max, min and edge features, against the dense reference and PyG."""

import pytest
import torch
from helpers import awkward_edges, close, hub_edges, random_edges, same_function
from hypothesis import given
from hypothesis import strategies as st
from torch.autograd import gradcheck, gradgradcheck
from torch_geometric.utils import scatter

import gcn_ext
from gcn_ext import Graph, reference, relu_spmm, spmm
from gcn_ext.training import NeighborSampler

FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
every_reduction = pytest.mark.parametrize("reduce", ["sum", "mean", "max", "min"])
extremes = pytest.mark.parametrize("reduce", ["max", "min"])


def coarse(*shape):
    """Halves, so that ties and zeros are common, and every product is exact."""
    return torch.randint(-3, 4, shape) / 2


def check(edges, shape, reduce, x, edge_attr, weight):
    graph = Graph.from_edge_index(edges.to(x.device), shape)

    def call(module, graph, **options):
        if edge_attr is None:
            return lambda x, _, w: module.spmm(graph, x, w, reduce, **options)
        return lambda x, e, w: module.relu_spmm(graph, x, e, w, reduce, **options)

    same_function(
        call(gcn_ext, graph), call(reference, edges, num_targets=shape[1]), x, edge_attr, weight
    )


@pytest.mark.sanitized
@every_reduction
@pytest.mark.parametrize("dtype", FLOATS)
def test_every_width(kernel_device, reduce, dtype):
    edges = hub_edges(9, [290, 70])
    for turn, width in enumerate([0, 1, 3, 4, 7, 8, 16, 23, 64, 100, 136, 600]):
        x, edge_attr, weight = (
            coarse(*shape).to(kernel_device, dtype) for shape in [(9, width), (729, width), (729,)]
        )
        check(
            edges, (9, 11), reduce, x, edge_attr if turn % 2 else None, weight if turn % 3 else None
        )


@pytest.mark.sanitized
@every_reduction
@given(
    shape=st.tuples(st.integers(1, 9), st.integers(1, 9)),
    count=st.integers(0, 40),
    width=st.integers(1, 40),
    given=st.tuples(st.booleans(), st.booleans()),
)
def test_any_small_graph(device, reduce, shape, count, width, given):
    torch.manual_seed(count)
    x, *rest = (coarse(*size).to(device) for size in [(shape[0], width), (count, width), (count,)])
    check(
        random_edges(shape, count),
        shape,
        reduce,
        x,
        *(t if wanted else None for t, wanted in zip(rest, given, strict=True)),
    )


@extremes
@pytest.mark.parametrize("module", [gcn_ext, reference])
def test_ties_share_a_gradient_as_in_pyg(module, reduce):
    edges = awkward_edges()
    same_function(
        lambda x: module.spmm(edges, x, reduce=reduce),
        lambda x: scatter(x[edges[0]], edges[1], 0, 23, reduce),
        coarse(23, 9),
    )


@extremes
def test_heads_batches_and_a_graphs_own_weights(device, reduce):
    edges, weight = awkward_edges(), coarse(96, 3).to(device)
    same_function(
        *(
            lambda x, w, m=m, e=e: m.spmm(e, x, w, reduce, heads=3)
            for m, e in ((gcn_ext, edges.to(device)), (reference, edges))
        ),
        coarse(23, 12).to(device),
        weight,
    )
    graph = Graph.from_edge_index(edges.to(device), 23, weight[:, 0])
    same_function(
        lambda x: spmm(graph, x, reduce=reduce),
        lambda x: reference.spmm(edges, x, weight[:, 0].cpu(), reduce),
        coarse(2, 23, 5).to(device),
    )


@every_reduction
def test_a_hub_of_70_000_edges(device, reduce):
    x, edge_attr = coarse(500, 5).to(device), coarse(70_000, 5).to(device)
    check(random_edges((500, 1), 70_000), (500, 2), reduce, x, edge_attr, None)


@every_reduction
@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_numbers_that_are_not_finite(kernel_device, reduce, value):
    edges, x = hub_edges(40, [300]), torch.randn(40, 5)
    x[7, 1], x[:, 2], edge_attr = value, value, torch.randn(edges.shape[1], 5)
    moved = [t.to(kernel_device) for t in (edges, x, edge_attr)]
    for ours, messages in [
        (spmm(*moved[:2], reduce=reduce), x[edges[0]]),
        (relu_spmm(*moved, reduce=reduce), (x[edges[0]] + edge_attr).relu()),
    ]:
        torch.testing.assert_close(
            ours.cpu(),
            scatter(messages, edges[1], 0, 40, reduce),
            equal_nan=True,
            rtol=1e-4,
            atol=1e-4,
        )


@every_reduction
def test_higher_derivatives_compile_and_changes_in_place(device, reduce):
    edges = awkward_edges(5, 6, device)
    inputs = [
        torch.randn(shape, dtype=torch.float64, device=device) + 1
        for shape in [(5, 3), (12, 3), (12,)]
    ]
    inputs = [t.abs().requires_grad_() for t in inputs]

    def function(x, edge_attr, weight):
        return relu_spmm(edges, x, edge_attr, weight, reduce).add_(1)

    assert gradcheck(
        function, inputs, check_forward_ad=True, check_batched_grad=True, fast_mode=True
    )
    assert gradgradcheck(function, inputs, check_fwd_over_rev=True, fast_mode=True)
    same_function(
        torch.compile(function, fullgraph=True, backend="aot_eager"),
        lambda *t: reference.relu_spmm(edges.cpu(), *t, reduce) + 1,
        *inputs,
    )
    torch.compiler.reset()


@every_reduction
def test_a_batch_scales_up_only_its_sums(real_device, reduce):
    whole = hub_edges(60, [50], real_device)
    batch = NeighborSampler(Graph.from_edge_index(whole, 60), [4]).sample(torch.arange(5))
    edges = batch.edge_index
    x, edge_attr = (
        torch.randn(rows, 3, device=real_device) for rows in (len(batch.nodes), edges.shape[1])
    )
    expected = reference.relu_spmm(edges, x, edge_attr, None, reduce)[:5]
    degree = whole[1].bincount()[:5, None]
    scale = (degree / 4).clamp(min=1) if reduce == "sum" else 1
    close(relu_spmm(batch, x, edge_attr, reduce=reduce)[:5], expected * scale)


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda e, x: spmm(e + 1, x, reduce="max"), IndexError, "there are 3 nodes"),
        (lambda e, x: spmm(e, x.long(), reduce="max"), TypeError, "x has dtype torch.int64"),
        (lambda e, x: spmm(e, x, x[0], "min"), ValueError, "edge_weight has .* 3 edges"),
        (lambda e, x: relu_spmm(e, x, x[:2]), ValueError, "edge_attr has .* 3 edges"),
        (
            lambda e, x: relu_spmm(e, x, x[:, :3]),
            ValueError,
            "x has 4 features but edge_attr has 3",
        ),
        (lambda e, x: relu_spmm(e, x, x.double()), TypeError, "edge_attr is torch.float64"),
        (lambda e, x: relu_spmm(e, x[None], x), ValueError, "must be a matrix"),
        (lambda e, x: relu_spmm(e, x, None), TypeError, "edge_attr is a NoneType"),
        (lambda e, x: relu_spmm(e, x, x, reduce="mul"), ValueError, "reduce is 'mul'"),
    ],
)
def test_bad_input(device, mistake, error, message):
    with pytest.raises(error, match=message):
        mistake(
            torch.tensor([[0, 1, 2], [1, 2, 0]], device=device), torch.randn(3, 4, device=device)
        )
