"""The product of node features with a layer's weight."""

import torch
from torch import Tensor

from .._graph.adjacency import Adjacency
from . import autograd
from .rule import Rule


def linear(
    x: Tensor | Adjacency, weight: Tensor, bias: Tensor | None = None, relu: bool = False
) -> Tensor:
    """relu?(x @ weight.T + bias), where an Adjacency stands for sparse features."""
    width = x.num_sources if isinstance(x, Adjacency) else x.shape[-1]
    if width != weight.shape[1]:
        raise ValueError(f"x has {width} features, but the layer has in_channels={weight.shape[1]}")
    if isinstance(x, Adjacency):
        return autograd.aggregate(x, Rule(), weight.t(), bias, relu)
    out = torch.nn.functional.linear(x, weight, bias)
    return out.relu() if relu else out
