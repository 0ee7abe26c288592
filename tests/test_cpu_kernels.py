"""The CPU kernels' special paths: grouped rows, prefetching, masked loads and the dense product."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from helpers import close, hub_edges, random_edges, run_python, same_function
from hypothesis import given
from hypothesis import strategies as st

from gcn_ext import _C, Graph, gcn_aggregate, reference, spmm
from gcn_ext._native import cpu, dense
from gcn_ext._ops.dense import linear

every_isa = pytest.mark.parametrize("kernel_device", _C.cpu.supported_isas(), indirect=True)


@every_isa
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("width", [1, 5, 7, 16])
def test_grouping_rows_keeps_every_bit(kernel_device, monkeypatch, dtype, width):
    grouped, group = [], cpu._group_rows
    monkeypatch.setattr(cpu, "_group_rows", lambda matrix: grouped.append(1) or group(matrix))
    edges, x = hub_edges(1500, [1100, 40]), torch.randn(1500, width, dtype=dtype)
    graph = Graph.from_edge_index(edges, 1500)

    def calls():
        return [
            gcn_aggregate(graph, x, bias=x[0], activation="relu"),
            spmm(graph, x, reduce="mean"),
        ]

    first, *later = (calls() for _ in range(7))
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


FENCED = """
import ctypes, mmap, torch
from gcn_ext import _C, _native
from gcn_ext._native import dense

def fenced(values, at_end):
    "A copy that touches a page which cannot be read or written."
    page = mmap.PAGESIZE
    size = -(-values.nbytes // page) * page
    memory = torch.frombuffer(mmap.mmap(-1, size + 2 * page), dtype=torch.uint8)
    for offset in (0, page + size):
        assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.data_ptr() + offset), page, 0)
    start = page + (size - values.nbytes) * at_end
    return memory[start : start + values.nbytes].view(values.dtype).view(values.shape).copy_(values)

backend = _native.BACKENDS["cpu"]
for isa in _C.cpu.supported_isas():
    _C.cpu.activate_isa(isa)
    for rows, width in [*((300, width) for width in [*range(1, 20), 33, 101, 257]), (40_000, 7)]:
        for dtype in (torch.float32, torch.float64):
            for at_end in (False, True):
                def ones(*shape):
                    return fenced(torch.ones(shape, dtype=dtype), at_end)

                index = torch.arange(rows + 1, dtype=torch.int32)
                pattern = fenced(index, at_end), fenced(index[:-1], at_end)
                csr = _native.Csr(rows, rows, *pattern, True)
                matrix = _native.Matrix(csr, dtype, ones(rows), ones(rows), ones(rows))
                x, edges = ones(rows, width), fenced(index[:-1].repeat(2, 1), at_end)
                out = backend.aggregate_into(matrix, x, ones(width), True, ones(rows, width))
                assert (out == 3).all()
                assert (backend.sddmm(edges, rows, rows, x, x) == width).all()
                out = dense.transform(x, ones(width, width), ones(width), True)
                assert (out == width + 1).all()
                assert (dense.outer(x, x, True)[0] == rows).all()
"""


def test_no_kernel_reaches_past_its_buffers():
    run_python("-c", FENCED)


@every_isa
@given(
    rows=st.integers(256, 1300),
    inner=st.integers(1, 140),
    width=st.integers(1, 140),
    dtype=st.sampled_from([torch.float32, torch.float64]),
    bias=st.booleans(),
    stride=st.sampled_from([1, 2]),
)
def test_dense_product(kernel_device, rows, inner, width, dtype, bias, stride):
    torch.manual_seed(rows)
    x = torch.randn(rows, stride * inner + 3, dtype=dtype)[:, 3::stride]
    weight = torch.randn(width, inner, dtype=dtype)
    bias = torch.randn(width, dtype=dtype) if bias else None
    assert dense.suits(x, weight, bias)
    same_function(linear, torch.nn.functional.linear, x, weight, bias)
    close(linear(x, weight, bias, True), torch.nn.functional.linear(x, weight, bias).relu())


def test_dense_product_twice_differentiated():
    shapes = (256, 3), (2, 3), (2,)
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    for check in (torch.autograd.gradcheck, torch.autograd.gradgradcheck):
        assert check(lambda *given: linear(*given, True), inputs, fast_mode=True)


@every_isa
def test_dense_product_has_the_same_bits_at_any_thread_count(kernel_device, threads):
    x, weight, runs = torch.randn(20_011, 37), torch.randn(21, 37), []
    for count in (1, 2, 3, 7):
        threads(count)
        out = dense.transform(x, weight, None, False)
        runs.append([out, *dense.outer(out, x, True)])
    assert all(all(map(torch.equal, run, runs[0])) for run in runs)
