"""The CPU kernels' special paths: grouped rows, prefetching and masked loads."""

from itertools import product

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from helpers import close, hub_edges, random_edges, run_python

from gcn_ext import _C, Graph, gcn_aggregate, reference, spmm

every_isa = pytest.mark.parametrize("kernel_device", _C.cpu.supported_isas(), indirect=True)


@every_isa
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("width", [1, 5, 7, 16])
def test_grouping_rows_keeps_every_bit(kernel_device, dtype, width):
    edges, x = hub_edges(1500, [1100, 40]), torch.randn(1500, width, dtype=dtype)
    graph = Graph.from_edge_index(edges, 1500)

    def calls():
        return [
            gcn_aggregate(graph, x, bias=x[0], activation="relu"),
            spmm(graph, x, reduce="mean"),
        ]

    first, *later = (calls() for _ in range(7))
    grouped = [m for m, _ in graph._edges.weights.unweighted.matrices.values() if m.is_grouped]
    assert len(grouped) == 2
    assert all(all(map(torch.equal, again, first)) for again in later)
    close(first[0], reference.gcn_aggregate(edges, x.double(), bias=x[0], activation="relu"))


@every_isa
@pytest.mark.parametrize("width", [7, 16, 100])
def test_features_and_outputs_beyond_the_caches(kernel_device, width):
    nodes = (9 << 20) // (4 * width)
    edges, x = random_edges(nodes, 2 * nodes), torch.randn(nodes, width)
    graph = Graph.from_edge_index(edges, nodes)
    a = sp.coo_matrix((np.ones(2 * nodes), edges.flip(0).numpy()), shape=(nodes, nodes))
    expected = torch.from_numpy(a @ x.double().numpy()) + x
    for _ in range(6):  # the last calls see grouped rows
        out = gcn_aggregate(graph, x, normalization="none")
    close(out, expected)


@every_isa
@pytest.mark.parametrize(
    ("dtype", "width"),
    [
        *product([torch.float32, torch.float64, torch.bfloat16], [3, 7, 16, 25]),
        (torch.float32, 2801),
    ],
)
def test_features_that_are_read_often_are_copied_in_tiles(kernel_device, dtype, width, threads):
    # At the last width, x is over four times an L2 of 2 MiB.
    edges, x = (
        random_edges(1500, 37_000),
        torch.randn(1500, width + width % 2).to(dtype)[:, -width:],
    )
    a = sp.coo_matrix((np.ones(37_000), edges.flip(0).numpy()), shape=(1500, 1500)) + sp.eye(1500)
    degree = np.asarray(a.sum(1)).ravel()
    matrices = {
        "none": a,
        "row": sp.diags(1 / degree) @ a,
        "symmetric": sp.diags(degree**-0.5) @ a @ sp.diags(degree**-0.5),
    }
    for rule, matrix in matrices.items():
        runs = []
        for count in (1, 2, 3):
            threads(count)
            out = gcn_aggregate(edges, x.requires_grad_(), bias=x[0].detach(), normalization=rule)
            runs.append([out, *torch.autograd.grad(out, x, x)])
        exact = x.detach().double().numpy()
        close(runs[0][0], torch.from_numpy(matrix @ exact + exact[0]))
        close(runs[0][1], torch.from_numpy(matrix.T @ exact))
        assert all(all(map(torch.equal, run, runs[0])) for run in runs)


def test_threads_share_the_copy_of_a_large_tile(threads):
    edges, x, runs = random_edges(32_000, 770_000), torch.randn(32_000, 31), []
    for count in (1, 3):
        threads(count)
        runs.append(gcn_aggregate(edges, x))
    assert torch.equal(*runs)
    close(runs[0], gcn_aggregate(edges, x, torch.ones(770_000)))


@every_isa
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize("width", [100, 272, 300, 1030])
def test_rows_that_do_not_fit_in_registers(kernel_device, dtype, width):
    edges, x = hub_edges(150, [2100, 9]), torch.randn(150, width).to(dtype)
    weight = torch.rand(edges.shape[1])
    for options in [
        {"edge_weight": weight, "bias": x[0], "activation": "relu"},
        {"normalization": "row", "self_loops": "missing"},
        {"normalization": "none", "self_loops": "none"},
    ]:
        close(
            gcn_aggregate(edges, x, **options),
            reference.gcn_aggregate(edges, x.double(), **options),
        )


@every_isa
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("width", [1, 2, 4, 8, 16, 32, 64])
def test_every_16_bit_number_is_widened_and_rounded_as_in_torch(kernel_device, dtype, width):
    x = torch.arange(-(2**15), 2**15).short().view(dtype).view(-1, width)
    loops = torch.arange(len(x)).expand(2, -1)
    # The products fall on and beside rounding ties, among the subnormals, and out of range.
    for factor in (1.0, 1.5, 1.0009765625, 1.00390625, 0.3, 2.0**-9, 3.0):
        out = spmm(loops, x, torch.full([len(x)], factor))
        torch.testing.assert_close(
            out, (x.float() * factor).to(dtype), rtol=0, atol=0, equal_nan=True
        )


FENCED = """
import ctypes, mmap, torch
from gcn_ext._C import cpu

def fenced(values, at_end):
    "A copy that touches a page which cannot be read or written."
    page = mmap.PAGESIZE
    size = -(-values.nbytes // page) * page
    memory = torch.frombuffer(mmap.mmap(-1, size + 2 * page), dtype=torch.uint8)
    for offset in (0, page + size):
        assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.data_ptr() + offset), page, 0)
    start = page + (size - values.nbytes) * at_end
    return memory[start : start + values.nbytes].view(values.dtype).view(values.shape).copy_(values)

def with_heads(csr, edges, x, ones, with_edges):
    rows, width = x.shape
    heads = next(count for count in (8, 3, 2, 1) if width % count == 0)
    numbers = ones(rows, heads)
    assert (cpu.reduce(csr, x, numbers, x, heads, 1, False)[0] == 2).all()
    assert (cpu.reduce_backward(csr, x, numbers, x, x, None, heads, 0, False, True)[1] == 1).all()
    assert (cpu.head_dots(edges, x, x, heads) == width // heads).all()
    assert (cpu.softmax(csr, numbers) == 1).all()
    for score, key in enumerate([numbers, x, x]):
        given = key, key, x, None, ones(width), ones(rows, heads, dtype=torch.bool)
        options = score, heads, 0.2, False, 1.0
        found = cpu.attention(csr, given, options, False)[:2]
        grads = cpu.attention_backward(csr, csr, given, (*found, x, numbers), options, with_edges)
        assert (found[0] == 1).all() and (grads[2] == 1).all()

torch.set_num_threads(1)
for isa in cpu.supported_isas():
    cpu.activate_isa(isa)
    for rows, width in [*((300, width) for width in [*range(1, 20), 33, 101, 257]), (40_000, 7)]:
        for dtype in (torch.float32, torch.float64, torch.float16, torch.bfloat16):
            sums = torch.promote_types(dtype, torch.float32)
            for at_end in (False, True):
                def ones(*shape, dtype=sums):
                    return fenced(torch.ones(shape, dtype=dtype), at_end)

                index = torch.arange(rows + 1, dtype=torch.int32)
                pattern = fenced(index, at_end), fenced(index[:-1], at_end)
                csr = cpu.Csr(rows, rows, *pattern, None, None)
                matrix = cpu.Matrix(csr, sums, ones(rows), True, ones(rows))
                x, out = ones(rows, width, dtype=dtype), ones(rows, width, dtype=dtype)
                assert (matrix.multiply(x, None, ones(width), True, out) == 3).all()
                edges = cpu.EdgeList(fenced(index[:-1].repeat(2, 1), at_end), rows, rows, None)
                assert (cpu.head_dots(edges, x, x, 1) == width).all()
                assert (cpu.gather_sum(edges, x, edges, x, False, out, True, True) == 5).all()
                if width in (1, 3, 8, 16, 18, 33, 257):
                    with_heads(csr, edges, x, ones, at_end)
                if dtype == sums:
                    out = cpu.linear(x, ones(width, width), ones(width), None, True)
                    assert (out == width + 1).all()
                    vectors = tuple(ones(width) for _ in range(4))
                    for stage in range(1, 9):
                        chain = stage // 2 % 4, 0.5, stage, 0.5, stage % 2 / 2, 0
                        passes = cpu.rowwise(chain, x, None, vectors, True)[2]
                        cpu.rowwise(chain, x if passes is None else passes, x, vectors, True)
                    assert (cpu.moments(x)[0] == 1).all()
                    assert (cpu.linear_gradients(x, x, True, None)[0] == rows).all()
"""


def test_no_kernel_reaches_past_its_buffers():
    run_python("-c", FENCED)
