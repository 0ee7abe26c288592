"""GCNConv."""

import warnings
from typing import Any

import torch
from torch import Tensor, nn

from .._graph.features import Features
from .._graph.modes import in_autocast, in_dynamo
from .._graph.sparse import is_sparse
from .._ops.adjacency import Adjacency, GraphLike, graph_function
from .._ops.functional import wants_relu
from .._ops.linear import linear
from .._ops.propagate import propagate
from .._ops.rule import Rule
from .inputs import adjacency_for, as_features
from .linear import make_linear
from .options import Propagating
from .protocols import GcnLayer
from .transform import affine_of, applied


class GCNConv(Propagating):
    """D̃^-1/2 (A + I) D̃^-1/2 x Wᵀ + b, with the arguments, state_dict and numbers of PyG's layer.

    `cached` makes no difference: graphs are always cached, and never served stale.
    `activation="relu"`, which PyG lacks, applies a ReLU in the same pass.
    """

    bias: Tensor | None

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        improved: bool = False,
        cached: bool = False,
        add_self_loops: bool | None = None,
        normalize: bool = True,
        bias: bool = True,
        *,
        activation: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(kwargs.pop("aggr", "add"), **kwargs)
        if add_self_loops and not normalize:
            raise ValueError("add_self_loops=True needs normalize=True; add the loops yourself")
        wants_relu(activation)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.improved, self.cached, self.normalize = improved, cached, normalize
        self.add_self_loops = normalize if add_self_loops is None else add_self_loops
        self.activation = activation
        self.lin = make_linear(in_channels, out_channels, bias=False, glorot=True)
        self.register_parameter("bias", nn.Parameter(torch.empty(out_channels)) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        self.lin.reset_parameters()
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(
        self, x: Tensor, edge_index: GraphLike, edge_weight: Tensor | None = None
    ) -> Tensor:
        """`x` is [..., N, F] or sparse; `edge_index` may also be a sparse matrix or a Graph."""
        mean, relu = self._reduction() == "mean", self.activation is not None
        return gcn_forward(self, x, edge_index, edge_weight, mean, relu)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels})"


@graph_function
def gcn_forward(
    layer: GcnLayer,
    x: Features,
    graph: GraphLike,
    edge_weight: Tensor | None,
    mean: bool,
    relu: bool,
) -> Tensor:
    if isinstance(x, (tuple, list)):
        raise ValueError("x is a tuple, but GCNConv takes no bipartite features; use SAGEConv")
    x = as_features(x, layer.node_dim)
    if edge_weight is not None and is_sparse(graph):
        _ignored(layer, "edge_weight has no effect beside a sparse matrix; put it in the matrix")
        edge_weight = None
    adjacency = adjacency_for(x, graph, edge_weight)
    rule = _rule(layer, mean, adjacency.from_matrix, adjacency.weight is not None)
    out = convolve(adjacency, rule, x, layer.lin, layer.bias, relu)
    return out if layer.node_dim == -2 else out.movedim(-2, layer.node_dim).contiguous()


def convolve(
    adjacency: Adjacency, rule: Rule, x: Features, lin: nn.Module, bias: Tensor | None, relu: bool
) -> Tensor:
    """relu?(M lin(x) + bias), with the aggregate on the narrower side of `lin`."""
    affine, weight = affine_of(lin, x), adjacency.weight
    if (
        isinstance(x, Tensor)
        and affine
        and affine.bias is None
        and x.shape[-1] == affine.weight.shape[1] <= affine.weight.shape[0]
        and (weight is None or weight.dtype == x.dtype)
        and not in_autocast()
    ):
        return linear(propagate(adjacency, rule, x), affine.weight, bias, relu)

    h = applied(lin, affine, x)
    # PyG's result is as wide as its widest term, which under autocast is float32.
    dtype = h.dtype
    for term in (bias, x if weight is None and rule.normalization != "none" else weight):
        if isinstance(term, Tensor):
            dtype = torch.promote_types(dtype, term.dtype)
    return propagate(adjacency, rule, h.to(dtype), bias, relu)


def _rule(layer: GcnLayer, mean: bool, matrix: bool, weighted: bool) -> Rule:
    reverse = layer.flow == "target_to_source"
    if not layer.normalize:
        return Rule("none", "none", 1.0, mean, reverse)
    if not layer.add_self_loops:
        return Rule("symmetric", "none", 1.0, mean, reverse)
    if layer.improved and not weighted:
        _ignored(
            layer,
            "improved=True has no effect on edges without weights; drop it or, for self loops of "
            "weight 2, pass edge_weight=torch.ones(num_edges)",
        )
    loop_weight = 2.0 if layer.improved and weighted else 1.0
    return Rule("symmetric", "add" if matrix else "missing", loop_weight, mean, reverse)


def _ignored(layer: GcnLayer, message: str) -> None:
    """Our own layer refuses such an argument. One of PyG's must give PyG's numbers."""
    if isinstance(layer, GCNConv):
        raise ValueError(message)
    if in_dynamo():  # a warning would break the graph
        return
    given = layer.__dict__.setdefault("_warnings_given", [])
    if message not in given:
        given.append(message)
        warnings.warn(f"{type(layer).__name__}: as in PyG, {message}", stacklevel=2)
