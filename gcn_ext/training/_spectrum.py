"""The largest eigenvalue of the normalised Laplacian, for the Chebyshev rule."""

import numpy as np
import torch
from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

from .._graph.graph import Graph
from .._ops.functional import gcn_aggregate, spmm


def is_undirected(graph: Graph) -> bool:
    """Tests u·Av = v·Au on random vectors, which holds for all of them only if A is symmetric."""
    shape, generator = (graph._edges.num_targets, 2), torch.Generator().manual_seed(0)
    vectors = torch.randn(shape, dtype=torch.float64, generator=generator).to(graph.device)
    products = spmm(graph, vectors)
    there, back = (vectors.flip(1) * products).sum(0)
    return bool((there - back).abs() <= 1e-7 * products.norm())


def lambda_max(graph: Graph) -> float:
    """To about three digits. It is 2, the upper bound, where the spectrum need not be real."""
    nodes = graph._edges.num_targets
    if nodes < 3 or not is_undirected(graph):
        return 2.0

    def laplacian(vector: np.ndarray) -> np.ndarray:
        v = torch.tensor(vector, device=graph.device).view(nodes, 1)
        return (v - gcn_aggregate(graph, v, self_loops="none")).cpu().numpy()

    operator = LinearOperator((nodes, nodes), laplacian, dtype=np.float64)
    start = np.random.default_rng(0).normal(size=nodes)
    try:
        largest = eigsh(operator, 1, which="LA", v0=start, tol=1e-4, maxiter=100)[0][0]
    except ArpackError:
        return 2.0
    return round(max(float(largest), 1.0), 3)
