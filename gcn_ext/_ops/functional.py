"""The public ops. `graph` is a Graph, or else an edge_index or a torch sparse matrix."""

from functools import partial

import torch
from torch import Tensor

from .._graph.adjacency import reweighted
from .._graph.part import Part
from . import autograd
from .inputs import GraphLike, as_adjacency, node_count, propagate, wants_relu
from .rule import Rule


def spmm(
    graph: GraphLike, x: Tensor, edge_weight: Tensor | None = None, reduce: str = "sum"
) -> Tensor:
    """A @ x, for `x` of shape [..., sources, features].

    `edge_weight` replaces the graph's weights. `reduce="mean"` divides each row by its number of
    edges, and gives 0 for a row without any.
    """
    if isinstance(graph, Part) and not graph._guarded:
        return graph._guard(x, partial(spmm, graph, x, edge_weight, reduce))
    if reduce not in ("sum", "mean"):
        raise ValueError(f"reduce is {reduce!r}; use 'sum' or 'mean'")
    nodes = node_count("x", x)
    adjacency = reweighted(as_adjacency(graph, nodes, nodes, x.shape), edge_weight)
    return propagate(adjacency, Rule(mean=reduce == "mean"), x)


def gcn_aggregate(
    graph: GraphLike,
    x: Tensor,
    edge_weight: Tensor | None = None,
    *,
    bias: Tensor | None = None,
    activation: str | None = None,
    normalization: str = "symmetric",
    self_loops: str = "add",
    loop_weight: float = 1.0,
) -> Tensor:
    """activation(Â @ x + bias) in one pass, where by default Â = D̃^-1/2 (A + I) D̃^-1/2.

    Args:
        edge_weight: replaces the graph's weights.
        activation: "relu" or None.
        normalization: "symmetric" (D^-1/2 A D^-1/2), "row" (D^-1 A) or "none". D holds the
            weighted in-degrees, and a degree of 0 gives a factor of 0.
        self_loops: "add" gives every node a loop, on top of any that it has. "missing" gives one
            only to nodes without, and keeps the last of a node's own, as PyG does. "outside" adds
            the loops after the normalisation. "none" adds none.
        loop_weight: the weight of an added loop.
    """
    if isinstance(graph, Part) and not graph._guarded:
        call = partial(
            gcn_aggregate,
            graph,
            x,
            edge_weight,
            bias=bias,
            activation=activation,
            normalization=normalization,
            self_loops=self_loops,
            loop_weight=loop_weight,
        )
        return graph._guard(x, call)
    if isinstance(loop_weight, Tensor):
        raise TypeError("loop_weight is a tensor; pass a number, or learn loops as edges")
    if bias is not None and not isinstance(bias, Tensor):
        raise TypeError(f"bias is a {type(bias).__name__}; it must be a tensor or None")
    nodes = node_count("x", x)
    adjacency = reweighted(as_adjacency(graph, nodes, nodes, x.shape), edge_weight)
    rule = Rule(normalization, self_loops, float(loop_weight))
    rule.check(adjacency.num_sources, adjacency.num_targets)
    return propagate(adjacency, rule, x, bias, wants_relu(activation))


def sddmm(graph: GraphLike, a: Tensor, b: Tensor) -> Tensor:
    """<a[target], b[source]> for every edge, as [..., E]. The graph's weights play no part."""
    if isinstance(graph, Part):
        raise TypeError(f"sddmm takes a whole graph, not a {type(graph).__name__}")
    adjacency = as_adjacency(graph, node_count("b", b), node_count("a", a), a.shape)
    if a.shape[:-2] != b.shape[:-2]:
        raise ValueError(
            f"a has shape {list(a.shape)} and b {list(b.shape)}; their batch dimensions must agree"
        )
    if a.dim() == 2:
        return autograd.sddmm(adjacency, a, b).to(a.dtype)
    pairs = zip(a.flatten(0, -3), b.flatten(0, -3), strict=True)
    dots = [autograd.sddmm(adjacency, *pair) for pair in pairs]
    shape = (*a.shape[:-2], adjacency.edges.shape[1])
    return torch.stack(dots).view(shape).to(a.dtype) if dots else a.new_empty(shape)
