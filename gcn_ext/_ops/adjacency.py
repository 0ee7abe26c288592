"""The one interface through which ops and layers use every kind of graph."""

import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from typing import ParamSpec, TypeVar

import torch
from torch import Tensor

from .._graph import cache, sparse
from .._graph.checks import check_per_edge, checked_weight
from .._graph.graph import Graph
from .._graph.modes import in_dynamo, own_mode, without_own_mode
from .._graph.topology import Edges
from .._graph.variants import flipped
from .._torch import function_modes
from .rule import Rule
from .spmm import aggregate

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Adjacency:
    """A graph with the weights of one call. This class serves a whole graph."""

    def __init__(self, edges: Edges, weight: Tensor | None, from_matrix: bool) -> None:
        self.edges = edges
        self.weight = weight
        self.from_matrix = from_matrix  # decides how layers treat existing self loops, as in PyG
        self.num_sources, self.num_targets = edges.num_sources, edges.num_targets  # rows of x

    def weighted(self, edge_weight: Tensor | None) -> "Adjacency":
        """With a call's weights, if it has any, in place of the graph's."""
        if edge_weight is None:
            return self
        weight = checked_weight(edge_weight, self.edges.index.shape[1], self.edges.index.device)
        return Adjacency(self.edges, weight, self.from_matrix)

    def aggregate(self, rule: Rule, x: Tensor, bias: Tensor | None, relu: bool) -> Tensor:
        """relu?(M @ x + bias), for the rule's matrix M and `x` of shape [nodes, features]."""
        return aggregate(self.edges, self.weight, x, rule, bias, relu)

    # The rest serve the ops that work edge by edge, on `local`.

    @property
    def local(self) -> Edges:
        """All the edges into this process's targets."""
        return self.edges

    def sources(self, *features: Tensor) -> tuple[Tensor, ...]:
        """A row of each for every source of `local`."""
        return features

    def deliver(self, name: str, per_edge: Tensor) -> Tensor:
        """From the caller's edges to those of `local`."""
        check_per_edge(name, per_edge, self.edges.index.shape[1], self.edges.index.device)
        return per_edge

    def collect(self, per_edge: Tensor) -> Tensor:
        """From the edges of `local` back to the caller's."""
        return per_edge

    def local_weight(self, summed: bool) -> Tensor | None:
        """`weight` on `local`. A sample scales it up if it is `summed`."""
        return self.weight

    def reversed(self) -> "Adjacency":
        return Adjacency(flipped(self.edges), self.weight, self.from_matrix)

    def together(self, name: str, call: Callable[[], Result], inputs: Sequence[object]) -> Result:
        """Runs a whole op or layer. If the graph spans processes, all of them raise or none."""
        return call()


class GraphPart:
    """A sampled batch, or one rank's rows. It has its own subclass of Adjacency."""

    nodes: Tensor
    _adjacency: Adjacency

    @property
    def device(self) -> torch.device:
        return self.nodes.device


GraphLike = Graph | GraphPart | Tensor


def adjacency_of(
    graph: GraphLike, shape: Sequence[int] | None, size: tuple[int, int] | None = None
) -> Adjacency:
    """An edge_index has no node counts of its own, so they are `size`, or the rows of `shape`."""
    if isinstance(graph, Graph):
        return Adjacency(graph._edges, graph._weight, graph._from_matrix)
    if isinstance(graph, GraphPart):
        return graph._adjacency
    if sparse.is_sparse(graph):
        return Adjacency(*sparse.entries_of(graph, "edge_index"), True)
    try:
        return Adjacency(cache.edges_of(graph, *(size or (shape[-2], shape[-2]))), None, False)  # type: ignore[index]
    except IndexError as error:
        if shape is None:
            raise
        raise IndexError(
            f"{error}. The nodes are counted from x, which has shape {list(shape)} "
            "and is read as [..., nodes, features]"
        ) from None


def graph_function(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """For a whole op or layer, which has a parameter `graph` or `edge_index`.

    It runs through Adjacency.together, and outside the function mode of `accelerate`.
    """
    name, parameters = function.__name__, list(inspect.signature(function).parameters)
    key = "graph" if "graph" in parameters else "edge_index"
    position = parameters.index(key)

    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        graph = args[position] if len(args) > position else kwargs.get(key)
        if not in_dynamo() and function_modes() and (mode := own_mode()):
            mode.part = graph if isinstance(graph, GraphPart) else mode.part
            return without_own_mode(call, *args, **kwargs)
        if isinstance(graph, GraphPart):
            inputs = (*args, *kwargs.values())
            return graph._adjacency.together(name, lambda: function(*args, **kwargs), inputs)
        return function(*args, **kwargs)

    # Dynamo counts recompilations by code object, so each function gets its own.
    call.__code__ = call.__code__.replace(co_name=name)
    return wraps(function)(call)
