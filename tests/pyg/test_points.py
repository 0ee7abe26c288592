"""knn_graph, radius_graph and DynamicEdgeConv, against all the distances in double precision."""

import copy
import inspect
import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

pytest.importorskip("torch_geometric")
import torch_geometric
from torch_geometric import nn

from gcn_ext import _C
from gcn_ext._ops import nearest
from gcn_ext.pyg import DynamicEdgeConv, _points, accelerate, knn_graph, radius_graph


def squares(x, y, batch_x, batch_y):
    """A row for each target. NaN where the two are in different graphs."""
    found = (y.double()[:, None] - x.double()).square().sum(2)
    return found.masked_fill(batch_y[:, None] != batch_x, math.nan)


def reference(distances, most, bound=math.inf):
    near, ids = distances.sort(stable=True)
    targets, places = (near[:, :most] < bound).nonzero().unbind(1)
    return torch.stack([ids[targets, places], targets])


@pytest.fixture(params=[*_C.cpu.supported_isas(), "tree", "dense"])
def way(request, monkeypatch):
    previous = _C.cpu.active_isa()
    if request.param == "tree":
        monkeypatch.setattr(nearest, "TREE_FROM", 1)
    elif request.param == "dense":
        monkeypatch.setattr(_points, "nearest", nearest.densely)
    else:
        _C.cpu.activate_isa(request.param)
    monkeypatch.setattr(nearest, "_CHUNK", 50_000)
    yield request.param
    _C.cpu.activate_isa(previous)


@settings(max_examples=30)
@given(
    sizes=st.lists(st.sampled_from([0, 1, 2, 17, 64, 65, 150, 420]), min_size=1, max_size=3),
    width=st.sampled_from([1, 3, 9]),
    spread=st.sampled_from([1, 4, 100]),
    most=st.sampled_from([0, 1, 5, 20, 33, 130, 10**12]),
    share=st.sampled_from([None, None, 0, 0.3, 2]),
    loop=st.booleans(),
    dtype=st.sampled_from([torch.float32, torch.float64]),
)
def test_neighbours(way, threads, sizes, width, spread, most, share, loop, dtype):
    """Whole coordinates make the distances exact, with many ties, and far from the origin."""
    threads(2 if way == _C.cpu.supported_isas()[0] else 1)
    batch = torch.repeat_interleave(torch.tensor(sizes))
    x = torch.randint(spread, (len(batch), width)).to(dtype) + 10_000
    distances = squares(x, x, batch, batch)
    if not loop:
        distances.fill_diagonal_(math.nan)
    if share is None:
        found, expected = knn_graph(x, most, batch, loop), reference(distances, most)
    else:
        r = share and math.sqrt(int(share * spread) ** 2 + 0.5)
        found, expected = radius_graph(x, r, batch, loop, most), reference(distances, most, r * r)
    if way in ("tree", "dense"):  # these break ties in their own ways
        assert found.unique(dim=1).shape == found.shape if found.numel() else True
        found, expected = ((e[1], distances[e[1], e[0]]) for e in (found, expected))
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_options(way, real_device):
    x, none = torch.randn(90, 4, dtype=torch.float64), torch.zeros(90)
    expected = reference(squares(x, x, none, none).fill_diagonal_(math.nan), 3)
    unit = torch.nn.functional.normalize(x)
    by_angle = reference((-unit @ unit.t()).fill_diagonal_(math.nan), 3)
    x = x.to(real_device).t().contiguous().t().requires_grad_()
    assert knn_graph(x, 3).tolist() == expected.tolist()
    assert knn_graph(x, 3, flow="target_to_source").tolist() == expected.flip(0).tolist()
    assert knn_graph(x, 3, cosine=True).tolist() == by_angle.tolist()
    line = torch.tensor([0, 1, 3, 3.5], dtype=torch.bfloat16, device=real_device)
    assert radius_graph(line, 1.0).tolist() == [[3, 2], [2, 3]]  # exactly r is too far
    assert knn_graph(line, 1, torch.tensor([0, 5, 5, 2**40])).tolist() == [[2, 1], [1, 2]]


@pytest.mark.parametrize("length", [1, 1e25, 1e-35])
def test_only_angles_count_for_the_cosine(way, length):
    """The last point has no angle, so even an opposite one is nearer."""
    x = length * torch.tensor([[1, 0], [0.3, 1], [-2, 0.1], [0, 0]])
    assert knn_graph(x, 2, cosine=True)[0, :6].tolist() == [1, 2, 0, 2, 1, 0]


@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_a_point_that_is_not_finite_is_the_farthest(way, value):
    x = torch.randn(100, 2)
    others = knn_graph(x[:99], 4), radius_graph(x[:99], 0.5)
    x[99] = value
    found = knn_graph(x, 4)
    assert torch.equal(found[:, :-4], others[0])
    assert found[1, -4:].tolist() == [99] * 4
    assert found[0].max() < 99
    assert torch.equal(radius_graph(x, 0.5), others[1])


@pytest.mark.parametrize("name", ["knn_graph", "radius_graph", "DynamicEdgeConv"])
def test_the_signatures_are_pygs(name):
    ours, pygs = (inspect.signature(getattr(home, name)).parameters for home in (_points, nn))
    assert [(p.name, p.default) for p in ours.values()] == [
        (p.name, p.default) for p in pygs.values()
    ]


@pytest.mark.skipif(
    not any(
        getattr(torch_geometric.typing, f"WITH_{name}", 0) for name in ("KNN", "TORCH_CLUSTER")
    ),
    reason="needs pyg-lib or torch-cluster",
)
@pytest.mark.parametrize("loop", [False, True])
def test_against_pygs_add_on(loop):
    x, batch = torch.rand(300, 3, dtype=torch.float64), torch.arange(300) // 70
    assert torch.equal(knn_graph(x, 7, batch, loop), nn.knn_graph(x, 7, batch, loop))
    found, expected = (
        search(x, 0.3, batch, loop, 99) for search in (radius_graph, nn.radius_graph)
    )
    assert torch.equal(found.unique(dim=1), expected.unique(dim=1))


@pytest.mark.parametrize("is_pair", [False, True])
def test_dynamic_edge_conv(way, is_pair):
    ours = DynamicEdgeConv(nn.MLP([6, 8, 8], norm=None), 5).double()
    x, batch = torch.randn(200, 3, dtype=torch.float64, requires_grad=True), torch.arange(200) // 66
    y, batch_y = (x[50:120] + 1, torch.arange(70) // 30 * 2) if is_pair else (x, batch)
    static = nn.EdgeConv(copy.deepcopy(ours.nn))
    static.load_state_dict(ours.state_dict())
    expected = static((x, y), reference(squares(x, y, batch, batch_y), 5))
    for layer in (ours, accelerate(copy.deepcopy(ours))):
        out = layer((x, y), (batch, batch_y)) if is_pair else layer(x, batch)
        grads = [torch.autograd.grad(t.sin().sum(), x, retain_graph=True) for t in (out, expected)]
        torch.testing.assert_close((out, grads[0]), (expected, grads[1]))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: knn_graph(x, 2, torch.tensor([0, 1, 0, 1])), ValueError, "after point 1"),
        (lambda x: knn_graph(x, 2, torch.zeros(3).long()), ValueError, "4 points"),
        (lambda x: knn_graph(x, 2, torch.zeros(4)), TypeError, "integers"),
        (lambda x: knn_graph(x.long(), 2), TypeError, "floats"),
        (lambda x: knn_graph(x[None], 2), ValueError, r"\[1, 4, 3\]"),
        (lambda x: knn_graph(x, -1), ValueError, "k is -1"),
        (lambda x: knn_graph(x, 2, flow="up"), ValueError, "flow"),
        (lambda x: radius_graph(x, math.nan), ValueError, "r is nan"),
        (lambda x: DynamicEdgeConv(torch.relu, 2)((x, x[:, :2])), ValueError, "coordinates"),
    ],
)
def test_bad_input(call, error, words):
    with pytest.raises(error, match=words):
        call(torch.randn(4, 3))
