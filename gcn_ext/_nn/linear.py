"""The dense half of a layer, with PyG's initialisation, for dense or sparse features."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.parameter import UninitializedParameter

from .._graph.adjacency import Adjacency, reweighted
from .._graph.modes import in_dynamo
from .._native.buffers import wrong_rows
from .._ops.dense import linear
from .._ops.inputs import GraphLike, as_adjacency, is_sparse, node_count, sparse_adjacency

# Sparse features are a graph whose sources are the features and whose targets are the nodes.
Features = Tensor | Adjacency


class Linear(nn.Module):
    """Draws the same random numbers as PyG's Linear, so that an equal seed gives equal weights."""

    def __init__(self, in_channels: int, out_channels: int, bias: bool, glorot: bool) -> None:
        super().__init__()
        self.out_channels, self.glorot = out_channels, glorot
        self.weight: Tensor = (
            nn.Parameter(torch.empty(out_channels, in_channels))
            if in_channels > 0
            else UninitializedParameter()
        )
        self.register_parameter("bias", nn.Parameter(torch.zeros(out_channels)) if bias else None)
        self.reset_parameters()

    bias: Tensor | None

    @property
    def in_channels(self) -> int:
        return -1 if isinstance(self.weight, UninitializedParameter) else self.weight.shape[1]

    def reset_parameters(self) -> None:
        if self.in_channels <= 0:
            return
        bound = 1 / math.sqrt(self.in_channels)
        glorot = math.sqrt(6 / (self.in_channels + self.out_channels))
        nn.init.uniform_(self.weight, *((-glorot, glorot) if self.glorot else (-bound, bound)))
        if self.bias is not None:
            nn.init.uniform_(self.bias, -bound, bound)

    def forward(self, x: Features) -> Tensor:
        return linear(x, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, bias={self.bias is not None}"


class LazyLinear(LazyModuleMixin, Linear):
    """Becomes a Linear when it first sees features."""

    cls_to_become = Linear

    def initialize_parameters(self, x: Features) -> None:
        if isinstance(self.weight, UninitializedParameter):
            width = x.num_sources if isinstance(x, Adjacency) else x.shape[-1]
            # A weight that is made in inference mode could never be trained.
            with torch.inference_mode(False), torch.no_grad():
                self.weight.materialize((self.out_channels, width))
                self.reset_parameters()


def make_linear(in_channels: int, out_channels: int, bias: bool, glorot: bool = False) -> Linear:
    return (Linear if in_channels > 0 else LazyLinear)(in_channels, out_channels, bias, glorot)


# gcn_ext.pyg adds PyG's.
KNOWN_LINEARS: list[type] = [Linear, nn.Linear]


def initialise(module: Any, x: Features) -> None:
    """Gives a lazy linear its weight before a layer asks `is_bare`.

    The first call then takes the same steps as the second, as activation checkpointing requires.
    """
    if in_dynamo() or not module._forward_pre_hooks:
        return
    if type(module) is LazyLinear:
        module._infer_parameters(module, (x,))
    elif type(module) in KNOWN_LINEARS and "_hook" in module.__dict__:  # PyG's
        module.initialize_parameters(module, (torch.empty(0, shape_of(x)[-1]),))


def is_bare(module: nn.Module) -> bool:
    """Whether calling `module` is only x Wᵀ + b, so that a layer may use W and b in any order."""
    return type(module) in KNOWN_LINEARS and not (
        "forward" in module.__dict__
        or nn.modules.module._global_forward_pre_hooks
        or nn.modules.module._global_forward_hooks
        or module._forward_pre_hooks
        or module._forward_hooks
        or module._backward_pre_hooks
        or module._backward_hooks
    )


def transform(module: nn.Module, x: Features) -> Tensor:
    """`module(x)`, on our kernels if that makes no difference."""
    initialise(module, x)
    if is_bare(module):
        return linear(x, module.weight, module.bias)  # type: ignore[arg-type]
    if isinstance(x, Adjacency) and not isinstance(module, Linear):
        size = (x.num_targets, x.num_sources)
        return module(torch.sparse_coo_tensor(x.edges.flip(0), x.weight, size))  # type: ignore[arg-type]
    return module(x)


def as_features(x: Features, node_dim: int = -2) -> Features:
    """Dense features as [..., nodes, features], and sparse ones as an Adjacency."""
    if isinstance(x, Adjacency):
        return x
    node_count("x", x)
    if not x.is_floating_point():
        raise TypeError(f"x has dtype {x.dtype}; it must be floating point, as from x.float()")
    if is_sparse(x):
        return sparse_adjacency(x, "x")
    if node_dim == -2:
        return x
    if not -x.dim() <= node_dim < x.dim() - 1 or node_dim == -1:
        raise ValueError(
            f"node_dim is {node_dim}, but x has shape {list(x.shape)}; "
            "it must name a dimension before the last, which holds the features"
        )
    return x.movedim(node_dim, -2)


def graph_for(
    x: Features, graph: GraphLike, edge_weight: Tensor | None, size: tuple[int, int] | None = None
) -> Adjacency:
    shape = shape_of(x)
    adjacency = as_adjacency(graph, *(size or (shape[-2], shape[-2])), shape)
    # The op would refuse it too, but under the shape that it has after the weight.
    if shape[-2] != adjacency.num_sources and shape[-2] != adjacency.num_targets:
        raise wrong_rows("x", shape, adjacency.num_sources)
    return reweighted(adjacency, edge_weight)


def shape_of(x: Features) -> tuple[int, ...]:
    return (x.num_targets, x.num_sources) if isinstance(x, Adjacency) else x.shape
