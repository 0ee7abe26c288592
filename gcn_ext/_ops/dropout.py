"""Dropout on a counter-based generator. It is linear in x, so it is its own derivative."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .. import _C
from .._native.tensors import FLOATS
from .dispatch import Gradients, Op, Options, Tensors


def dropout(x: Tensor, p: float = 0.5, training: bool = True) -> Tensor:
    """Zeroes each element with chance `p`, and scales the others by 1 / (1 - p).

    It follows `torch.manual_seed`, but on the CPU its masks are not those of torch's dropout.
    """
    if not isinstance(x, Tensor):
        raise TypeError(f"x is a {type(x).__name__}; it must be a tensor")
    if not 0 <= p <= 1:
        raise ValueError(f"p is {p}; it must be between 0 and 1")
    if not training or p == 0:
        return x
    if x.dtype not in FLOATS or x.layout != torch.strided:
        raise TypeError(f"x is {x.dtype}, {x.layout}; it must be dense floats of 16, 32 or 64 bits")
    if not x.is_cpu:
        return torch.nn.functional.dropout(x, p)
    # All the randomness is this one draw, so whatever saves or restores torch's generator works.
    key = torch.randint(2**63 - 1, (), device="cpu")
    return _DROPOUT.apply(None, (x, key), (float(p),))


class _Dropout(Op[None, Tensor]):
    schema = "dropout(Tensor x, Tensor key, float p) -> Tensor"

    def run(self, edges: None, tensors: Tensors, options: Options) -> Tensor:
        (x, key), out = tensors, self.fake(edges, tensors, options)
        _C.cpu.dropout(x.reshape(-1), out.view(-1), options[0], key.item())
        return out

    def fake(self, edges: None, tensors: Tensors, options: Options) -> Tensor:
        return torch.empty_like(tensors[0], memory_format=torch.contiguous_format)

    def keep(self, tensors: Tensors, options: Options, out: Tensor) -> Tensors:
        return tensors[1:]  # making the mask again is as quick as reading it

    def backward(
        self, edges: None, kept: Tensors, options: Options, needs: Sequence[bool], grads: Tensors
    ) -> Gradients:
        return self.apply(None, (*grads, *kept), options), None

    def jvp(
        self, edges: None, tensors: Tensors, options: Options, out: Tensor, tangents: Tensors
    ) -> Tensor:
        return self.apply(None, (tangents[0], tensors[1]), options)


_DROPOUT = _Dropout()
