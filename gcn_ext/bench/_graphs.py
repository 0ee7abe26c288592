"""Generated graphs."""

import math

import numpy as np
import torch

from .._graph.checks import check_size
from .._graph.graph import Graph
from .._native import backend_for

KINDS = ("uniform", "power-law", "mesh")
# The arguments of `generate` for each graph that has a name. On "tiny", the size of the karate
# club, a race times the call and not the kernel. "large" is beyond any GPU's L2 at every width.
NAMED = {kind: (kind, 20_000, 16) for kind in KINDS}
NAMED |= {
    "tiny": ("uniform", 34, 5),
    "small": ("power-law", 8_000, 16),
    "large": ("power-law", 2_000_000, 10),
}


def generate(kind: str, nodes: int = 20_000, degree: int = 16, seed: int = 0) -> Graph:
    """An undirected graph without loops or duplicates, of a mean degree near `degree`.

    "uniform" joins random pairs, and "power-law" draws both ends from a Zipf distribution. "mesh"
    is a square grid in row order, whose degree is always 4.
    """
    if kind not in KINDS:
        raise ValueError(f"kind is {kind!r}; use one of {KINDS}")
    if nodes < 1 or degree < 0:
        raise ValueError(f"nodes is {nodes} and degree {degree}; they must be at least 1 and 0")
    cpu = torch.device("cpu")
    check_size(nodes, nodes * degree, cpu, backend_for(cpu).memory(cpu))
    random, shape = np.random.default_rng(seed), (2, nodes * degree // 2)
    if kind == "uniform":
        a, b = random.integers(nodes, size=shape)
    elif kind == "power-law":
        # The r-th node's share falls as r^(-2/3), which gives degrees an exponent of 2.5.
        a, b = random.permutation(nodes)[(nodes * random.random(shape) ** 3).astype(np.int64)]
    else:
        side, node = math.isqrt(nodes - 1) + 1, np.arange(nodes)
        across, down = node[:-1][node[1:] % side != 0], node[: max(nodes - side, 0)]
        a, b = np.concatenate([across, down]), np.concatenate([across + 1, down + side])
    a, b = a[a != b], b[a != b]
    keys = torch.from_numpy(np.concatenate([a * nodes + b, b * nodes + a])).unique()
    return Graph.from_edge_index(torch.stack([keys // nodes, keys % nodes]), nodes)
