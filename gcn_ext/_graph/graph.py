"""The public Graph."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from . import sparse
from .adjacency import Adjacency, plain_edge_index, with_own_weight
from .checks import NodeCount, check_counts, check_edge_index, node_counts
from .modes import is_eager
from .topology import Topology

_PICKLE_VERSION = 1


class Graph:
    """A directed, weighted graph that is validated once and never changes.

    Make one with `from_edge_index`, `from_sparse` or `gcn_ext.load_graph`. Per-edge tensors, going
    in or coming out, are in the order in which the edges were given.
    """

    __module__ = "gcn_ext"  # pickles name the public path

    _adjacency: Adjacency
    _from_matrix: bool  # decides how layers treat existing self loops, as in PyG
    _node_ids: NDArray[Any] | None

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise TypeError("make a Graph with Graph.from_edge_index, Graph.from_sparse or load_graph")

    @classmethod
    def from_edge_index(
        cls,
        edge_index: Tensor,
        num_nodes: NodeCount | None = None,
        edge_weight: Tensor | None = None,
    ) -> "Graph":
        """Edge `e` runs from `edge_index[0, e]` to `edge_index[1, e]`.

        `num_nodes` is an int or (sources, targets), and by default the largest id plus one.
        """
        check_edge_index(edge_index)
        edge_index = plain_edge_index(edge_index)
        if num_nodes is None:
            check_counts(0, edge_index.shape[1])
            num_nodes = max(int(edge_index.max()) + 1, 0) if edge_index.numel() else 0
        sizes = node_counts(num_nodes)
        if is_eager(edge_index):
            adjacency = Adjacency.of(Topology(edge_index[0], edge_index[1], *sizes))
        else:  # the op validates it
            adjacency = Adjacency(edge_index.clone(), *sizes)
        return cls._of(with_own_weight(adjacency, edge_weight), from_matrix=False)

    @classmethod
    def from_sparse(cls, adj: Any) -> "Graph":
        """From a torch COO, CSR or CSC matrix or a SciPy one. `adj[i, j]` runs from `j` to `i`."""
        if isinstance(adj, Tensor):
            adjacency = sparse.from_torch(adj, "adj", cached=False)
        elif hasattr(adj, "tocoo"):
            adjacency = sparse.from_scipy(adj)
        else:
            raise TypeError(f"adj is a {type(adj).__name__}; it must be a torch or SciPy matrix")
        return cls._of(with_own_weight(adjacency, adjacency.weight), from_matrix=True)

    @classmethod
    def _of(
        cls, adjacency: Adjacency, from_matrix: bool, node_ids: NDArray[Any] | None = None
    ) -> "Graph":
        graph = object.__new__(cls)
        graph._adjacency, graph._from_matrix, graph._node_ids = adjacency, from_matrix, node_ids
        if adjacency.topology is not None:
            adjacency.topology.csr(False)
        return graph

    @property
    def num_nodes(self) -> NodeCount:
        """An int, or (sources, targets) if those differ."""
        sources, targets = self._adjacency.num_sources, self._adjacency.num_targets
        return sources if sources == targets else (sources, targets)

    @property
    def num_edges(self) -> int:
        return self._adjacency.edges.shape[1]

    @property
    def device(self) -> torch.device:
        return self._adjacency.edges.device

    @property
    def edge_index(self) -> Tensor:
        """A copy of the edges, as int64 [2, E]."""
        return self._adjacency.edges.to(torch.int64, copy=True)

    @property
    def edge_weight(self) -> Tensor | None:
        """A copy of the weights, or None if the graph has none."""
        weight = self._adjacency.weight
        return None if weight is None else weight.clone()

    @property
    def node_ids(self) -> NDArray[Any] | None:
        """Each node's id in the edge list that `load_graph` read; None for other graphs."""
        if self._node_ids is None:
            return None
        view = self._node_ids.view()
        view.flags.writeable = False
        return view

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> "Graph":
        """The same graph on `device`. Validation waits for the copy, whatever `non_blocking` is."""
        edges, sources, targets, weight = self._adjacency[:4]
        moved = edges.to(torch.device(device))
        if moved is edges:
            return self
        weight = None if weight is None else weight.to(moved.device)
        adjacency = Graph.from_edge_index(moved, (sources, targets), weight)._adjacency
        return self._of(adjacency, self._from_matrix, self._node_ids)

    def __repr__(self) -> str:
        weighted = self._adjacency.weight is not None
        return (
            f"Graph(num_nodes={self.num_nodes}, num_edges={self.num_edges}, "
            f"weighted={weighted}, device='{self.device}')"
        )

    def __getstate__(self) -> dict[str, Any]:
        # Copies, because sending a tensor to another process moves its storage.
        edges, sources, targets, weight = self._adjacency[:4]
        return {
            "version": _PICKLE_VERSION,
            "edge_index": edges.clone(),
            "num_nodes": (sources, targets),
            "edge_weight": None if weight is None else weight.detach().clone(),
            "from_matrix": self._from_matrix,
            "node_ids": None if self._node_ids is None else self._node_ids.tolist(),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["version"] > _PICKLE_VERSION:
            raise ValueError(f"this Graph has format version {state['version']}; upgrade gcn-ext")
        graph = Graph.from_edge_index(state["edge_index"], state["num_nodes"], state["edge_weight"])
        self._adjacency, self._from_matrix = graph._adjacency, state["from_matrix"]
        ids = state["node_ids"]
        names = bool(ids) and isinstance(ids[0], str)
        self._node_ids = None if ids is None else np.array(ids, dtype=object if names else None)


# Loading validates the edges again, so it is safe under weights_only=True.
torch.serialization.add_safe_globals([Graph])
