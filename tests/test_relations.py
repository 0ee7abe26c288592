"""The products over relations, against a sum over the edges."""

import pytest
import torch
from helpers import close, hub_edges, random_edges, same_function
from hypothesis import given, settings
from hypothesis import strategies as st

from gcn_ext._graph.cache import edges_of
from gcn_ext._ops.relations import basis_sums, relation_product, table_sums


def summed(messages, index, types, targets, mean):
    """The oracle's last step."""
    target, types = index[1].cpu(), types.cpu()
    group = target * 10**6 + types * (mean == "relation")
    _, place, counts = group.unique(return_inverse=True, return_counts=True)
    messages = messages if mean == "none" else messages / counts[place, None]
    return messages.new_zeros(targets, messages.shape[1]).index_add(0, target, messages)


def by_edge(index, types, targets, mean):
    def product(x, weight):
        rows = x[index[0].cpu()].unflatten(1, weight.shape[1:3])
        messages = torch.einsum("ebi,ebio->ebo", rows, weight[types.cpu()]).flatten(1)
        return summed(messages, index, types, targets, mean)

    return product


def check(index, types, sizes, shape, mean, dtype):
    edges, like = edges_of(index, *sizes), {"dtype": dtype, "device": index.device}
    same_function(
        lambda x, weight: relation_product(edges, types, x, weight, mean),
        by_edge(index, types, sizes[1], mean),
        torch.randn(sizes[0], shape[1] * shape[2], **like),
        torch.randn(shape, **like),
    )


@settings(max_examples=20)
@given(data=st.data())
def test_any_shape(kernel_device, data):
    def draw(*choices):
        return data.draw(st.sampled_from(choices))

    torch.manual_seed(data.draw(st.integers(0, 99)))
    sizes, count, relations = (
        (draw(1, 9, 150), draw(1, 7, 130)),
        draw(0, 1, 40, 400),
        draw(1, 3, 50),
    )
    shape = relations, draw(1, 1, 3), draw(1, 5, 16, 33), draw(1, 6, 16, 70)
    index = random_edges(sizes, count, kernel_device)
    types = torch.randint(relations, (count,)).to(kernel_device, draw(torch.int32, torch.int64))
    dtype = draw(torch.float32, torch.float64, torch.bfloat16)
    check(index, types, sizes, shape, draw("none", "relation", "all"), dtype)


def test_weights_that_are_copied_into_panels():
    index, types = random_edges(30, 80), torch.randint(2, (80,))
    check(index, types, (30, 30), (2, 2, 111, 170), "relation", torch.float32)


@pytest.mark.parametrize("mean", ["none", "relation"])
def test_embeddings(device, mean):
    index, types = random_edges((30, 20), 200, device), torch.randint(5, (200,)).to(device)
    edges = edges_of(index, 30, 20)

    def looked_up(table):
        return summed(table[types.cpu(), index[0].cpu()], index, types, 20, mean)

    table, shares, bases = (torch.randn(s).to(device) for s in [(5, 30, 6), (5, 3), (3, 30, 6)])
    same_function(lambda table: table_sums(edges, types, table, mean), looked_up, table)
    same_function(
        lambda shares, bases: basis_sums(edges, types, shares, bases, mean),
        lambda shares, bases: looked_up(torch.einsum("rb,bno->rno", shares, bases)),
        shares,
        bases,
    )


def large_problem():
    """Relations that span several parts of the weight's gradient, empty ones, and hubs."""
    index = torch.cat([hub_edges(5000, [3000]), random_edges(5000, 9000)], 1)
    types = torch.tensor([1, 1, 1, 1, 2, 4, 4, 5])[torch.randint(8, index.shape[1:])]
    return index, types, torch.randn(5000, 32), torch.randn(7, 2, 16, 20)


@pytest.mark.parametrize("live", [1, 0.02, 0])
def test_rows_of_zeros_and_any_number_of_threads(threads, live):
    index, types, x, weight = large_problem()
    seed = torch.randn(5000, 40) * (torch.rand(5000, 1) < live)
    inputs = [(x * (torch.rand(5000, 1) < live + 0.3)).requires_grad_(), weight.requires_grad_()]
    found = []
    for count in (1, 3):
        threads(count)
        out = relation_product(edges_of(index, 5000, 5000), types, *inputs, "relation")
        found.append([out, *torch.autograd.grad(out, inputs, seed)])
    threads(1)
    out = by_edge(index, types, 5000, "relation")(*inputs)
    for a, b, expected in zip(*found, [out, *torch.autograd.grad(out, inputs, seed)], strict=True):
        assert torch.equal(a, b)
        close(a, expected)


@pytest.mark.parametrize("function", [relation_product, basis_sums])
def test_higher_and_forward_derivatives(device, function):
    index, types = random_edges((4, 3), 12, device), torch.randint(3, (12,)).to(device)
    shapes = [(4, 4), (3, 2, 2, 1)] if function is relation_product else [(3, 2), (2, 4, 2)]
    inputs = [torch.randn(shape).double().to(device).requires_grad_() for shape in shapes]

    def product(x, weight):
        return function(edges_of(index, 4, 3), types, x, weight, "relation")

    assert torch.autograd.gradcheck(product, inputs, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(product, inputs, check_fwd_over_rev=True, fast_mode=True)


@pytest.mark.parametrize("swapped", [False, True])
def test_the_registered_ops(real_device, swapped):
    graph = random_edges((4, 3), 12, real_device), 4, 3, torch.randint(3, (12,)).to(real_device)
    shapes = [(3, 2), (2, 4, 5), (3, 5)] if swapped else [(4, 2), (3, 1, 2, 5), (3, 5)]
    x, weight, y = (torch.randn(shape).to(real_device).requires_grad_() for shape in shapes)
    form, ops = (3, 1, "relation", swapped), torch.ops.gcn_ext
    checks = ["test_schema", "test_faketensor"]
    torch.library.opcheck(
        ops.relation_product.default, (*graph, x, weight, *form, False), test_utils=checks
    )
    torch.library.opcheck(
        ops.relation_product.default, (*graph, y, weight, *form, True), test_utils=checks
    )
    torch.library.opcheck(ops.relation_outer.default, (*graph, x, y, *form), test_utils=checks)


def test_a_nan_reaches_only_the_rows_that_read_it(device):
    index, types = random_edges(40, 100, device), torch.randint(4, (100,)).to(device)
    x, weight = torch.randn(40, 3).to(device), torch.randn(4, 1, 3, 2).to(device)
    x[index[0, 0]] = torch.nan
    out = relation_product(edges_of(index, 40, 40), types, x, weight, "relation")
    assert set(out.isnan().any(1).nonzero()[:, 0].tolist()) == set(
        index[1, index[0] == index[0, 0]].tolist()
    )
