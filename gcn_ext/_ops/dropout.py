"""Dropout on a counter-based generator. It is linear in x, so it is its own derivative."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .. import _C
from .._graph.modes import without_own_mode
from .._native.tensors import FLOATS
from .dispatch import Count, Gradients, Op, Tensors
from .zero_rows import dropout_backward


def dropout(x: Tensor, p: float = 0.5, training: bool = True) -> Tensor:
    """Zeroes each element with chance `p`, and scales the others by 1 / (1 - p).

    It follows `torch.manual_seed`, but on the CPU its masks are not those of torch's dropout.
    """
    if not isinstance(x, Tensor):
        raise TypeError(f"x is a {type(x).__name__}; it must be a tensor")
    _check_rate(p)
    if not training or p == 0:
        return x
    if x.dtype not in FLOATS or x.layout != torch.strided:
        raise TypeError(f"x is {x.dtype}, {x.layout}; it must be dense floats of 16, 32 or 64 bits")
    if not x.is_cpu:
        return torch.nn.functional.dropout(x, p)
    return without_own_mode(dropped, x, p, new_key())


def dropped(x: Tensor, p: float, key: Tensor) -> Tensor:
    return _DROPOUT.apply(None, (x, key), _Rate(float(p)))


def keep_mask(like: Tensor, rows: int, columns: int, p: float, as_torch: bool) -> Tensor:
    """Which elements `dropout` would keep, or torch's, of a matrix of the type of `like`."""
    _check_rate(p)
    if p == 1:
        return like.new_zeros((rows, columns), dtype=torch.bool)
    if not like.is_cpu:
        return torch.native_dropout(like.new_ones((rows, columns)), p, True)[1]
    if as_torch:
        return like.new_empty((rows, columns), dtype=torch.bool).bernoulli_(1 - p)
    return _MASK.apply(None, (new_key(),), _Matrix(rows, columns, float(p)))


def _check_rate(p: float) -> None:
    if not 0 <= p <= 1:
        raise ValueError(f"p is {p}; it must be between 0 and 1")


def new_key() -> Tensor:
    """This draw is all the randomness, so saving and restoring torch's generator works."""
    return torch.randint(2**63 - 1, (), device="cpu")


class _Rate(NamedTuple):
    p: float


class _Dropout(Op[None, _Rate, Tensor]):
    name, has_graph, tensors, options = "dropout", False, "Tensor x, Tensor key", _Rate

    def run(self, edges: None, tensors: Tensors, options: _Rate) -> Tensor:
        (x, key), out = tensors, self.fake(edges, tensors, options)
        _C.cpu.dropout(x.reshape(-1), out.view(-1), options.p, key.item())
        return out

    def fake(self, edges: None, tensors: Tensors, options: _Rate) -> Tensor:
        return torch.empty_like(tensors[0], memory_format=torch.contiguous_format)

    def keep(self, tensors: Tensors, options: _Rate, out: Tensor) -> Tensors:
        return tensors[1:]  # making the mask again is as quick as reading it

    def backward(
        self, edges: None, kept: Tensors, options: _Rate, needs: Sequence[bool], grads: Tensors
    ) -> Gradients:
        d_x = dropout_backward(grads[0], options.p, kept[0])
        return self.apply(None, (*grads, *kept), options) if d_x is None else d_x, None

    def jvp(
        self, edges: None, tensors: Tensors, options: _Rate, out: Tensor, tangents: Tensors
    ) -> Tensor:
        return self.apply(None, (tangents[0], tensors[1]), options)


class _Matrix(NamedTuple):
    rows: Count
    columns: Count
    p: float


class _Mask(Op[None, _Matrix, Tensor]):
    name, has_graph, tensors, options = "dropout_mask", False, "Tensor key", _Matrix

    def run(self, edges: None, tensors: Tensors, options: _Matrix) -> Tensor:
        (key,), out = tensors, self.fake(edges, tensors, options)
        _C.cpu.dropout(None, out.view(-1), options.p, key.item())
        return out

    def fake(self, edges: None, tensors: Tensors, options: _Matrix) -> Tensor:
        return tensors[0].new_empty((options.rows, options.columns), dtype=torch.bool)


_DROPOUT, _MASK = _Dropout(), _Mask()
