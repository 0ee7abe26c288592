import pytest
import torch
from helpers import close, random_edges, same_function

from gcn_ext import Graph, reference, sddmm


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16])
@pytest.mark.sanitized
def test_widths(kernel_device, dtype):
    edges = random_edges((9, 14), 45)
    graph = Graph.from_edge_index(edges.to(kernel_device), (9, 14))
    for width in [*range(36), 63, 64, 65, 128, 264, 602]:
        a, b = (torch.randn(rows, width, device=kernel_device).to(dtype) for rows in (14, 9))
        same_function(
            lambda a, b: sddmm(graph, a, b), lambda a, b: reference.sddmm(edges, a, b), a, b
        )


@pytest.mark.parametrize("count", [0, 1, 3, 4, 5, 1023, 9001])
@pytest.mark.sanitized
def test_edge_counts(kernel_device, count):
    edges = random_edges(30, count, kernel_device)
    x = torch.randn(30, 16, device=kernel_device)
    close(sddmm(edges, x, x), reference.sddmm(edges, x.double(), x.double()))


@pytest.mark.sanitized
def test_unaligned_views(kernel_device):
    edges = random_edges(10, 40, kernel_device)
    base = torch.randn(20, 41, device=kernel_device)
    for a, b in [(base[:10, 1:33], base[:10, :32].clone()), (base[::2, :10], base[:10, :10].t())]:
        close(sddmm(edges, a, b), reference.sddmm(edges, a.double(), b.double()))
        close(sddmm(edges, b, a), reference.sddmm(edges, b.double(), a.double()))


def test_batched(device):
    edges = random_edges(10, 40)
    a, b = torch.randn(2, 2, 3, 10, 6, device=device)
    same_function(
        lambda a, b: sddmm(edges.to(device), a, b), lambda a, b: reference.sddmm(edges, a, b), a, b
    )
