"""The statistics of each node's messages, against the dense reference."""

import pytest
import torch
from helpers import close, hub_edges, random_edges, same_function
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.autograd import gradcheck, gradgradcheck

from gcn_ext import reference
from gcn_ext._graph.cache import edges_of, grouped_by
from gcn_ext._ops.statistics import STATISTICS, Wanted, summarise
from gcn_ext._ops.winners import winners


def coarse(*shape):
    """Halves, so that ties and zeros are common."""
    return torch.randint(-3, 4, shape) / 2


def check(edge_index, shape, names, x, edge, temperature, heads=1, relu_plus=None):
    def ours(x, edge, temperature):
        edges = edges_of(edge_index.to(temperature.device), *shape)
        return summarise(edges, Wanted(tuple(names), temperature), edge, x, heads, relu_plus)

    def dense(x, edge, temperature):
        messages = (0 if x is None else x[edge_index[0]]) + (0 if edge is None else edge)
        messages = messages if relu_plus is None else messages.relu() + relu_plus
        each = [
            reference.statistic(messages, edge_index[1], shape[1], name, temperature)
            for name in names
        ]
        return torch.cat([t.unflatten(1, (heads, t.shape[1] // heads)) for t in each], 2).flatten(1)

    temperature = temperature.detach().requires_grad_()
    if "softmax" in names:
        return same_function(ours, dense, x, edge, temperature, cancels=True)
    return same_function(lambda *t: ours(*t, temperature), lambda *t: dense(*t, None), x, edge)


@pytest.mark.sanitized
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_every_width_with_long_rows(kernel_device, dtype):
    edges = hub_edges(7, [290, 40])
    for turn, (heads, channels) in enumerate([(1, 0), (1, 1), (3, 1), (2, 7), (1, 16), (2, 21)]):
        width = heads * channels
        x, edge, t = (
            coarse(*s).to(kernel_device, dtype) for s in [(7, width), (667, width), [width]]
        )
        x = x if turn % 2 else None
        check(edges, (7, 9), STATISTICS, x, edge, t, heads, 0.25 if turn % 3 == 0 else None)
    wide = coarse(7, 270).to(kernel_device, dtype)  # more columns than one tile on any CPU
    check(hub_edges(7, [35]), (7, 7), ["softmax", "std"], wide, None, wide[0, :1] + 0.25)


@pytest.mark.sanitized
@settings(max_examples=30)
@given(
    shape=st.tuples(st.integers(1, 6), st.integers(1, 6)),
    count=st.integers(0, 40),
    heads=st.integers(1, 3),
    channels=st.integers(1, 20),
    names=st.lists(st.sampled_from(STATISTICS), min_size=1, unique=True),
    terms=st.sampled_from(["x", "edge", "x + edge"]),
    relu_plus=st.sampled_from([None, 0.0, 0.5]),
)
def test_any_small_graph(device, shape, count, heads, channels, names, terms, relu_plus):
    def floats(*size):
        return coarse(*size).to(device, torch.float64)

    width = heads * channels
    x = floats(shape[0], width) if "x" in terms else None
    edge = floats(count, 2 * width)[:, :width] if "edge" in terms else None
    check(random_edges(shape, count), shape, names, x, edge, floats(width), heads, relu_plus)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_messages_are_summed_in_float32(device, dtype):
    edge, t = coarse(667, 5).to(device, dtype), coarse(5).to(device, dtype)
    check(hub_edges(7, [290, 40]), (7, 7), STATISTICS, None, edge, t)


@pytest.mark.parametrize("name", ["var", "std", "softmax"])
def test_large_close_values_keep_their_digits(device, name):
    index = torch.cat([torch.zeros(500, dtype=torch.long), torch.randint(1, 6, (60,))])
    rows = (1e5 + torch.randn(560, 3)).to(device)
    same_function(
        lambda rows: summarise(grouped_by(index.to(device), 6), Wanted((name,), 0.7), rows),
        lambda rows: reference.statistic(rows, index, 6, name, 0.7),
        rows,
    )


def test_a_nan_reaches_its_own_group_and_column(kernel_device):
    index = torch.tensor([0] * 70 + [1] * 3, device=kernel_device)
    rows = torch.randn(73, 3, device=kernel_device)
    rows[0, 0] = rows[40, 1] = rows[72, 2] = torch.nan
    out = summarise(grouped_by(index, 3), Wanted(STATISTICS), rows).unflatten(1, (-1, 3))
    expected = torch.tensor([[1, 1, 0], [0, 0, 1], [0, 0, 0]], dtype=torch.bool)
    assert out.isnan().cpu().equal(expected.unsqueeze(1).expand_as(out))


@pytest.mark.parametrize("fixed_weights", [False, True])
def test_higher_derivatives_follow_the_same_function(real_device, fixed_weights):
    edges = edges_of(random_edges((4, 3), 9, real_device), 4, 4)
    inputs = [torch.randn(s).to(real_device).double().requires_grad_() for s in [(9, 2), (4, 2), 2]]

    def function(edge, x, t):
        return summarise(edges, Wanted(STATISTICS, t, fixed_weights), edge, x, 2, 0.1)

    def gradients(create_graph):
        loss = function(*inputs).sin().sum()
        return torch.autograd.grad(loss, inputs, create_graph=create_graph, materialize_grads=True)

    for ours, composed in zip(gradients(False), gradients(True), strict=True):
        close(ours, composed)
    if not fixed_weights:
        assert gradcheck(function, inputs, check_forward_ad=True, fast_mode=True)
        assert gradgradcheck(function, inputs, fast_mode=True)


@pytest.mark.sanitized
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("smallest", [False, True])
def test_the_first_of_tied_edges_wins(kernel_device, dtype, smallest):
    index = hub_edges(7, [290, 40])[1]
    for width in (0, 1, 7, 16, 35):
        rows = torch.randint(-60, 60, (667, width)).to(dtype)
        mine = rows.to(kernel_device).requires_grad_()
        best, found = winners(grouped_by(index.to(kernel_device), 9), mine, smallest, -torch.inf)
        own = (index == torch.arange(7).unsqueeze(1)).unsqueeze(2)
        first = (-rows if smallest else rows).where(own, -torch.inf).argmax(1)
        assert found.cpu().long().equal(torch.cat([first, torch.full((2, width), 667)]))
        assert best.cpu().equal(torch.cat([rows.gather(0, first), rows.new_zeros(2, width)]))
        grad = torch.randn(9, width, dtype=dtype)
        best.backward(grad.to(kernel_device))
        assert mine.grad.cpu().equal(torch.zeros_like(rows).scatter_(0, first, grad))


def test_the_thread_count_changes_no_bit(threads):
    edges, rows = grouped_by(torch.randint(300, (6000,)), 300), torch.randn(6000, 20)
    results = []
    for count in (1, 3):
        threads(count)
        out = summarise(edges, Wanted(STATISTICS), rows.requires_grad_())
        results.append([out, *torch.autograd.grad(out, rows, out.detach())])
    assert all(map(torch.equal, *results))


def test_backward_keeps_only_the_messages():
    rows, kept = torch.randn(30, 4, requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t.shape) or t, lambda t: t):
        out = summarise(grouped_by(torch.randint(5, (30,)), 5), Wanted(STATISTICS), rows)
    assert kept == [(30, 4), (4,)]
    out.relu_().sum().backward()


def test_a_graph_of_the_same_size_is_not_taken_for_a_grouping():
    edge_index = torch.tensor([[2, 2, 0], [0, 1, 1]])
    other = edges_of(edge_index, 3, 2)
    assert grouped_by(edge_index[1], 2).index.tolist() == [[0, 1, 2], [0, 1, 1]]
    assert grouped_by(edge_index[1].clone(), 2) is grouped_by(edge_index[1], 2) is not other
    edge_index.numpy()[1, 2] = 0
    assert grouped_by(edge_index[1], 2).index[1].tolist() == [0, 1, 0]


def test_opcheck():
    x, edge, t = (torch.randn(s, requires_grad=True) for s in [(4, 2), (9, 2), 2])
    ops, graph = torch.ops.gcn_ext, (random_edges(4, 9), 4, 5)
    for op, arguments in [
        (ops.summarise, (*graph, x, edge, t, "max,softmax", 2, True, 0.1, False)),
        (ops.winners, (*graph, edge, True, -9.0)),
    ]:
        assert set(torch.library.opcheck(op.default, arguments).values()) == {"SUCCESS"}
