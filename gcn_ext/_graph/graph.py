"""The public Graph."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from . import sparse
from .checks import NodeCount, check_counts, checked_edge_index, checked_weight, node_counts
from .modes import is_eager, is_learned
from .topology import Edges, Topology

_PICKLE_VERSION = 1


class Graph:
    """A directed, weighted graph that is validated once and never changes.

    Make one with `from_edge_index`, `from_sparse` or `gcn_ext.load_graph`. Per-edge tensors, going
    in or coming out, are in the order in which the edges were given.
    """

    __module__ = "gcn_ext"  # pickles name the public path

    _edges: Edges
    _weight: Tensor | None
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
        edge_index = checked_edge_index(edge_index)
        if num_nodes is None:
            check_counts(0, edge_index.shape[1])
            num_nodes = max(int(edge_index.max()) + 1, 0) if edge_index.numel() else 0
        sizes = node_counts(num_nodes)
        if is_eager(edge_index):
            return cls._of(Topology.of(edge_index[0], edge_index[1], *sizes), edge_weight)
        return cls._of(Edges(edge_index.clone(), *sizes), edge_weight)

    @classmethod
    def from_sparse(cls, adj: Any) -> "Graph":
        """From a torch COO, CSR or CSC matrix or a SciPy one. `adj[i, j]` runs from `j` to `i`."""
        if isinstance(adj, Tensor):
            return cls._of(*sparse.from_torch(adj, "adj", cached=False), from_matrix=True)
        if hasattr(adj, "tocoo"):
            return cls._of(*sparse.from_scipy(adj), from_matrix=True)
        raise TypeError(f"adj is a {type(adj).__name__}; it must be a torch or SciPy matrix")

    @classmethod
    def _of(cls, edges: Edges, weight: Tensor | None, from_matrix: bool = False) -> "Graph":
        """With a copy of `weight`, through which gradients still flow."""
        if weight is not None:
            weight = checked_weight(weight, edges.index.shape[1], edges.index.device)
            if isinstance(edges, Topology) and is_eager(weight) and not is_learned(weight):
                weight = edges.weights.copy(weight)
            else:
                weight = weight.clone()
        if isinstance(edges, Topology):
            edges.csr(False)
        graph = object.__new__(cls)
        graph._edges, graph._weight = edges, weight
        graph._from_matrix, graph._node_ids = from_matrix, None
        return graph

    @property
    def num_nodes(self) -> NodeCount:
        """An int, or (sources, targets) if those differ."""
        sources, targets = self._edges.num_sources, self._edges.num_targets
        return sources if sources == targets else (sources, targets)

    @property
    def num_edges(self) -> int:
        return self._edges.index.shape[1]

    @property
    def device(self) -> torch.device:
        return self._edges.index.device

    @property
    def edge_index(self) -> Tensor:
        """A copy of the edges, as int64 [2, E]."""
        return self._edges.index.to(torch.int64, copy=True)

    @property
    def edge_weight(self) -> Tensor | None:
        """A copy of the weights, or None if the graph has none."""
        return None if self._weight is None else self._weight.clone()

    @property
    def node_ids(self) -> NDArray[Any] | None:
        """Each node's id in the file that `load_graph` read; None for other graphs."""
        if self._node_ids is None:
            return None
        view = self._node_ids.view()
        view.flags.writeable = False
        return view

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> "Graph":
        """The same graph on `device`. Validation waits for the copy, whatever `non_blocking` is."""
        moved = self._edges.index.to(torch.device(device))
        if moved is self._edges.index:
            return self
        weight = None if self._weight is None else self._weight.to(moved.device)
        graph = self.from_edge_index(moved, self.num_nodes, weight)
        graph._from_matrix, graph._node_ids = self._from_matrix, self._node_ids
        return graph

    def __repr__(self) -> str:
        weighted = self._weight is not None
        return (
            f"Graph(num_nodes={self.num_nodes}, num_edges={self.num_edges}, "
            f"weighted={weighted}, device='{self.device}')"
        )

    def __getstate__(self) -> dict[str, Any]:
        # Copies, because sending a tensor to another process moves its storage.
        edges, weight = self._edges, self._weight
        return {
            "version": _PICKLE_VERSION,
            "edge_index": edges.index.clone(),
            "num_nodes": (edges.num_sources, edges.num_targets),
            "edge_weight": None if weight is None else weight.detach().clone(),
            "from_matrix": self._from_matrix,
            "node_ids": None if self._node_ids is None else self._node_ids.tolist(),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["version"] > _PICKLE_VERSION:
            raise ValueError(f"this Graph has format version {state['version']}; upgrade gcn-ext")
        graph = Graph.from_edge_index(state["edge_index"], state["num_nodes"], state["edge_weight"])
        self._edges, self._weight = graph._edges, graph._weight
        self._from_matrix = state["from_matrix"]
        ids = state["node_ids"]
        names = bool(ids) and isinstance(ids[0], str)
        self._node_ids = None if ids is None else np.array(ids, dtype=object if names else None)


# Loading validates the edges again, so it is safe under weights_only=True.
torch.serialization.add_safe_globals([Graph])
