"""Subclasses of PyG's layers. Whatever our kernels cannot do, the parent does."""

from typing import Any

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.nn import MessagePassing
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.typing import Adj, OptPairTensor, OptTensor, Size

from .._graph.modes import is_eager
from .._graph.sparse import is_sparse
from .._nn.gcn_conv import gcn_forward
from .._nn.sage_conv import sage_forward
from .._nn.transform import KNOWN_LINEARS
from ._classes import as_stock
from ._dropout import unwatched
from ._handover import for_pyg, own_code, own_step, reduction_of, why_pyg
from ._report import begin, record

KNOWN_LINEARS.append(pyg.Linear)


class GCNConv(pyg.GCNConv):  # type: ignore[misc]
    """PyG's GCNConv on our kernels. It also takes a Graph."""

    # PyG compiles a class's propagate from its source: this line and the comment below.
    propagate = MessagePassing.propagate

    def forward(self, x: Tensor, edge_index: Adj, edge_weight: OptTensor = None) -> Tensor:
        # propagate_type: (x: Tensor, edge_weight: OptTensor)
        if _stays(self, pyg.GCNConv, edge_index):
            self._cached_edge_index = self._cached_adj_t = None
            return super().forward(x, *for_pyg(self, edge_index, edge_weight))
        mean = reduction_of(self) == "mean"
        out = unwatched(gcn_forward, self, x, edge_index, edge_weight, mean, False)
        if self.cached and self.normalize and self._cached_edge_index is None:
            self._fill_cache(out, edge_index, edge_weight)
        return out

    def _fill_cache(self, out: Tensor, edge_index: Any, edge_weight: OptTensor) -> None:
        """For code that reads PyG's cache. This layer never does."""
        readable = isinstance(edge_index, Tensor) and edge_index.layout != torch.sparse_csc
        if readable and is_eager(out, edge_weight):
            weight = None if edge_weight is None else edge_weight.flatten().to(out.dtype)
            options = self.improved, self.add_self_loops, self.flow, out.dtype
            # gcn_norm bumps the version of a sparse matrix, whose values autograd has saved.
            edges = edge_index.long() if edge_index.layout == torch.strided else edge_index.clone()
            with torch.no_grad():
                self._cached_edge_index = gcn_norm(edges, weight, out.size(self.node_dim), *options)

    def __prepare_scriptable__(self) -> torch.nn.Module:
        twin = _scriptable(self, GCNConv)
        # Scripting also puts the twin in the parent module, where PyG's cache could go stale.
        twin.cached, twin._cached_edge_index, twin._cached_adj_t = False, None, None
        return twin


class SAGEConv(pyg.SAGEConv):  # type: ignore[misc]
    """PyG's SAGEConv on our kernels. It also takes a Graph."""

    propagate = MessagePassing.propagate

    def forward(self, x: Tensor | OptPairTensor, edge_index: Adj, size: Size = None) -> Tensor:
        # propagate_type: (x: OptPairTensor)
        bipartite = isinstance(x, (tuple, list)) or size is not None
        if _stays(self, pyg.SAGEConv, edge_index, bipartite):
            return super().forward(x, for_pyg(self, edge_index, None)[0], size)
        return unwatched(sage_forward, self, x, edge_index, size, reduction_of(self))

    def __prepare_scriptable__(self) -> torch.nn.Module:
        return _scriptable(self, SAGEConv)


def _stays(layer: Any, stock: type, graph: Any, bipartite: bool = False) -> bool:
    reason = why_pyg(layer, graph, bipartite) or own_code(layer, stock)
    if reason is None and stock is pyg.GCNConv and reduction_of(layer) in ("max", "min"):
        reason = "for a max or min, use accelerate() on PyG's GCNConv"
    if reason is None and is_sparse(graph) and not layer.fuse:
        reason = "its aggregation is a module, for which PyG reads a sparse matrix differently"
    begin(layer)
    record(layer, reason)
    return reason is not None


def _scriptable(layer: Any, ours: type) -> Any:
    stock = ours.__bases__[0]
    if type(layer).forward is not ours.forward or own_step(layer, stock):  # type: ignore[attr-defined]
        raise TypeError(
            f"TorchScript cannot compile {type(layer).__name__}, which changes a layer of "
            f"gcn_ext.pyg; derive it from PyG's {stock.__name__} instead"
        )
    return as_stock(layer, stock)
