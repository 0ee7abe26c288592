"""A second network, which knows nodes by their ids and so learns from their place in the graph."""

from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from .._graph.graph import Graph
from .._nn.gcn import GCN
from .._ops.functional import sddmm
from ._features import as_tensor, one_hot_ids


class Structure(nn.Module):
    """What it has learned holds only for the graph of training, which may have grown since.

    `share` is its part in the model's logits. `likeness` is that of the graph of training.
    """

    def __init__(self, network: GCN, ids: list[str], share: float, likeness: float) -> None:
        super().__init__()
        self.network, self.ids, self.share, self.likeness = network, ids, share, likeness

    def inputs(self, ids: NDArray[Any], graph: Graph) -> Tensor:
        """A row for each node. It is empty for a new node, and for all nodes of another graph."""
        known = one_hot_ids(ids, self.ids)
        if self.likeness_in(known, graph) * self.likeness < self.likeness**2 / 2:
            known = sp.csr_matrix(known.shape, dtype=np.float32)
        return as_tensor(known).to(graph.device, next(self.parameters()).dtype)

    def likeness_in(self, known: Any, graph: Graph) -> float:
        """The mean cosine between the learned vectors of two known nodes that an edge joins.

        Two graphs often use the same ids, such as 0, 1, 2, for other nodes. Then it is near 0.
        """
        weights = next(self.network.parameters()).detach().cpu().double().T
        vectors = nn.functional.normalize(weights - weights.mean(0), dim=1)
        edges, is_known = graph.edge_index.cpu(), torch.from_numpy(np.diff(known.indptr) > 0)
        edges = edges[:, is_known[edges].all(0) & (edges[0] != edges[1])]
        rows = torch.from_numpy(known @ vectors.numpy())
        return float(sddmm(edges, rows, rows).mean()) if edges.numel() else 0.0
