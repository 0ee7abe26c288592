"""The linear modules inside our layers, with PyG's initialisation."""

import math

import torch
from torch import Tensor, nn
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.parameter import UninitializedParameter

from .._graph.features import Features
from .._ops.linear import linear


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
            # A weight that is made in inference mode could never be trained.
            with torch.inference_mode(False), torch.no_grad():
                self.weight.materialize((self.out_channels, x.shape[-1]))
                self.reset_parameters()


def make_linear(in_channels: int, out_channels: int, bias: bool, glorot: bool = False) -> Linear:
    return (Linear if in_channels > 0 else LazyLinear)(in_channels, out_channels, bias, glorot)
