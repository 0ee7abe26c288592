"""The public ops. `graph` is a Graph, or else an edge_index or a torch sparse matrix."""

import torch
from torch import Tensor

from .._graph.features import shape_of
from .adjacency import GraphLike, Part, adjacency_of, collective, propagate
from .rule import PLAIN, Rule
from .sddmm import edge_dots

_MEAN, _GCN = Rule(mean=True), Rule("symmetric", "add")


@collective
def spmm(
    graph: GraphLike, x: Tensor, edge_weight: Tensor | None = None, reduce: str = "sum"
) -> Tensor:
    """A @ x, for `x` of shape [..., sources, features].

    `edge_weight` replaces the graph's weights. `reduce="mean"` divides each row by its number of
    edges, and gives 0 for a row without any.
    """
    if reduce not in ("sum", "mean"):
        raise ValueError(f"reduce is {reduce!r}; use 'sum' or 'mean'")
    adjacency = adjacency_of(graph, edge_weight, shape_of("x", x))
    return propagate(adjacency, _MEAN if reduce == "mean" else PLAIN, x)


@collective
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
    if type(loop_weight) is not float and isinstance(loop_weight, Tensor):
        raise TypeError("loop_weight is a tensor; pass a number, or learn loops as edges")
    if bias is not None and not isinstance(bias, Tensor):
        raise TypeError(f"bias is a {type(bias).__name__}; it must be a tensor or None")
    adjacency = adjacency_of(graph, edge_weight, shape_of("x", x))
    rule = _GCN
    if (normalization, self_loops, loop_weight) != rule[:3]:
        rule = Rule(normalization, self_loops, float(loop_weight))
    if rule is not _GCN or adjacency.num_sources != adjacency.num_targets:
        rule.check(adjacency.num_sources, adjacency.num_targets)
    return propagate(adjacency, rule, x, bias, activation is not None and wants_relu(activation))


def sddmm(graph: GraphLike, a: Tensor, b: Tensor) -> Tensor:
    """<a[target], b[source]> for every edge, as [..., E]. The graph's weights play no part."""
    if isinstance(graph, Part):
        raise TypeError(f"sddmm takes a whole graph, not a {type(graph).__name__}")
    size = shape_of("b", b)[-2], shape_of("a", a)[-2]
    edges = adjacency_of(graph, None, a.shape, size).edges
    if a.shape[:-2] != b.shape[:-2]:
        raise ValueError(
            f"a has shape {list(a.shape)} and b {list(b.shape)}; their batch dimensions must agree"
        )
    if a.dim() == 2:
        return edge_dots(edges, a, b).to(a.dtype)
    pairs = zip(a.flatten(0, -3), b.flatten(0, -3), strict=True)
    dots = [edge_dots(edges, *pair) for pair in pairs]
    shape = (*a.shape[:-2], edges.index.shape[1])
    return torch.stack(dots).view(shape).to(a.dtype) if dots else a.new_empty(shape)


def wants_relu(activation: str | None) -> bool:
    if activation not in (None, "relu"):
        raise ValueError(f"activation is {activation!r}; use 'relu' or None")
    return activation is not None
