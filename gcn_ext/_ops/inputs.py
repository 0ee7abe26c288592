"""Turns what users pass, graphs of any kind and batched features, into the primitives' terms."""

import sys
from typing import Any

import torch
from torch import Tensor

from .._graph import sparse
from .._graph.adjacency import Adjacency, from_edge_index
from .._graph.graph import Graph
from .._graph.part import Part
from .._native import check_features
from .._native.buffers import check_vector
from . import autograd
from .rule import Rule

GraphLike = Graph | Part | Tensor


def is_sparse(value: object) -> bool:
    return isinstance(value, Tensor) and value.layout != torch.strided


def is_matrix(graph: GraphLike) -> bool:
    return graph._from_matrix if isinstance(graph, (Graph, Part)) else is_sparse(graph)


def node_count(name: str, x: Any) -> int:
    if not isinstance(x, Tensor):
        raise TypeError(f"{name} is a {type(x).__name__}; it must be a tensor")
    if x.dim() < 2:
        raise ValueError(
            f"{name} has shape {list(x.shape)}; it must be [..., nodes, features]. "
            f"For a single feature, pass {name}.unsqueeze(-1)"
        )
    return x.shape[-2]


def as_adjacency(graph: GraphLike, sources: int, targets: int, shape: tuple[int, ...]) -> Adjacency:
    """An edge_index has no node counts of its own, so they come from features of `shape`."""
    if isinstance(graph, (Graph, Part)):
        return graph._adjacency
    if is_sparse(graph):
        return sparse_adjacency(graph, "edge_index")
    try:
        return from_edge_index(graph, sources, targets)
    except IndexError as error:
        raise IndexError(
            f"{error}. The nodes are counted from x, which has shape {list(shape)} "
            "and is read as [..., nodes, features]"
        ) from None


def sparse_adjacency(matrix: Tensor, name: str) -> Adjacency:
    # Dynamo cannot trace a sparse tensor: it runs this frame eagerly, but would trace its callees.
    read = _from_torch_untraced if "torch._dynamo" in sys.modules else sparse.from_torch
    return read(matrix, name, True)


_from_torch_untraced = torch._disable_dynamo(sparse.from_torch)


def wants_relu(activation: str | None) -> bool:
    if activation not in (None, "relu"):
        raise ValueError(f"activation is {activation!r}; use 'relu' or None")
    return activation is not None


def propagate(
    adjacency: Adjacency, rule: Rule, x: Tensor, bias: Tensor | None = None, relu: bool = False
) -> Tensor:
    """The aggregate of `x` [..., nodes, features]."""
    if x.dim() == 2:
        if adjacency.part is not None:
            return adjacency.part._propagate(rule, adjacency.weight, x, bias, relu)
        return autograd.aggregate(adjacency, rule, x, bias, relu)
    columns = adjacency.num_targets if rule.reverse else adjacency.num_sources
    check_features("x", x, columns, adjacency.edges.device)
    # A batch joins the features, so that the graph is read once.
    x = x.movedim(-2, 0)
    if bias is not None:
        check_vector("bias", bias, x.shape[-1], x.device)
        bias = bias.expand(x.shape[1:]).flatten()
    out = propagate(adjacency, rule, x.flatten(1), bias, relu)
    return out.unflatten(1, x.shape[1:]).movedim(0, -2).contiguous()
