"""The one interface through which ops and layers use every kind of graph."""

import copy
import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from typing import ParamSpec, TypeVar

import torch
from torch import Tensor

from .._graph import cache, sparse
from .._graph.checks import checked_weight
from .._graph.graph import Graph
from .._graph.topology import Edges
from .._native.tensors import check_array, check_features
from .rule import Rule
from .spmm import aggregate

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Adjacency:
    """A graph with the weights of one call. This class serves a whole graph."""

    def __init__(self, edges: Edges, weight: Tensor | None, from_matrix: bool) -> None:
        self.edges = edges  # those that this process walks
        self.weight = weight
        self.from_matrix = from_matrix  # decides how layers treat existing self loops, as in PyG
        self.num_sources, self.num_targets = edges.num_sources, edges.num_targets  # rows of x

    def checked_weight(self, edge_weight: Tensor) -> Tensor:
        return checked_weight(edge_weight, self.edges.index.shape[1], self.edges.index.device)

    def aggregate(self, rule: Rule, x: Tensor, bias: Tensor | None, relu: bool) -> Tensor:
        """relu?(M @ x + bias), for the rule's matrix M and `x` of shape [nodes, features]."""
        return aggregate(self.edges, self.weight, x, rule, bias, relu)

    def together(self, call: Callable[[], Result], inputs: Sequence[object]) -> Result:
        """Runs a whole op or layer. If the graph spans processes, all of them raise or none."""
        return call()


class Part:
    """A sampled batch, or one rank's rows. It has its own subclass of Adjacency."""

    nodes: Tensor
    _adjacency: Adjacency

    @property
    def device(self) -> torch.device:
        return self.nodes.device


GraphLike = Graph | Part | Tensor


def adjacency_of(
    graph: GraphLike,
    edge_weight: Tensor | None,
    shape: Sequence[int],
    size: tuple[int, int] | None = None,
) -> Adjacency:
    """An edge_index has no node counts of its own, so they are `size`, or the rows of `shape`."""
    if isinstance(graph, Graph):
        adjacency = Adjacency(graph._edges, graph._weight, graph._from_matrix)
    elif isinstance(graph, Part):
        adjacency = graph._adjacency if edge_weight is None else copy.copy(graph._adjacency)
    elif sparse.is_sparse(graph):
        adjacency = Adjacency(*sparse.entries_of(graph, "edge_index"), True)
    else:
        try:
            edges = cache.edges_of(graph, *(size or (shape[-2], shape[-2])))
        except IndexError as error:
            raise IndexError(
                f"{error}. The nodes are counted from x, which has shape {list(shape)} "
                "and is read as [..., nodes, features]"
            ) from None
        adjacency = Adjacency(edges, None, False)
    if edge_weight is not None:
        adjacency.weight = adjacency.checked_weight(edge_weight)
    return adjacency


def collective(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Runs a function that has a parameter `graph` through Adjacency.together."""
    position = list(inspect.signature(function).parameters).index("graph")

    def guarded(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        graph = args[position] if len(args) > position else kwargs.get("graph")
        if isinstance(graph, Part):
            inputs = (*args, *kwargs.values())
            return graph._adjacency.together(lambda: function(*args, **kwargs), inputs)
        return function(*args, **kwargs)

    # Dynamo counts recompilations by code object, so each function gets its own.
    guarded.__code__ = guarded.__code__.replace(co_name=function.__name__)
    return wraps(function)(guarded)


def propagate(
    adjacency: Adjacency, rule: Rule, x: Tensor, bias: Tensor | None = None, relu: bool = False
) -> Tensor:
    """Adjacency.aggregate for `x` of shape [..., nodes, features]."""
    if x.dim() == 2:
        return adjacency.aggregate(rule, x, bias, relu)
    columns = adjacency.num_targets if rule.reverse else adjacency.num_sources
    check_features("x", x, columns, adjacency.edges.index.device)
    # A batch joins the features, so that the graph is read once.
    x = x.movedim(-2, 0)
    if bias is not None:
        check_array("bias", bias, (x.shape[-1],), x.device)
        bias = bias.expand(x.shape[1:]).flatten()
    out = adjacency.aggregate(rule, x.flatten(1), bias, relu)
    return out.unflatten(1, x.shape[1:]).movedim(0, -2).contiguous()
