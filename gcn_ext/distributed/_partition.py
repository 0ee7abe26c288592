"""Chooses each node's rank so that few rows have to travel."""

import operator

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from .._extras import require
from .._graph.checks import check_size
from .._native import backend_for
from ._graph import checked_edges
from ._ownership import ROW_COST


def partition(edge_index: Tensor, num_nodes: int, num_ranks: int) -> Tensor:
    """An `owner` for DistributedGraph: parts of equal work with few edges between them, by METIS.

    It runs in one process, on all the edges, and needs no group. Equal inputs give equal results.
    """
    metis = require("pymetis", "partition", extra="partition")
    edges, num_nodes = checked_edges(edge_index, num_nodes)
    if (num_ranks := operator.index(num_ranks)) < 1:
        raise ValueError(f"num_ranks is {num_ranks}; it must be at least 1")
    cpu = torch.device("cpu")
    check_size(num_nodes, edges.shape[1], cpu, backend_for(cpu).memory(cpu))
    if num_nodes <= num_ranks:
        return torch.arange(num_nodes)

    # METIS takes each pair of neighbours once in each direction, and no loops.
    source, target = edges.cpu().numpy()
    links = sp.csr_matrix((source != target, (source, target)), (num_nodes, num_nodes))
    links = links + links.T
    links.eliminate_zeros()
    index = metis.zero_copy_dtype()
    found = metis.part_graph(
        num_ranks,
        metis.CSRAdjacency(links.indptr.astype(index), links.indices.astype(index)),
        vweights=(ROW_COST + np.bincount(target, minlength=num_nodes)).astype(index),
        recursive=False,
        options=metis.Options(seed=0),
    )
    return torch.from_numpy(np.array(found.vertex_part, dtype=np.int64))
