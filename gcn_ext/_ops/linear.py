"""The product of node features, dense or sparse, with a layer's weight."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import Function

from .. import _C
from .._graph.features import Features, SparseFeatures, sparsified
from .._graph.modes import in_autocast, in_compiler, is_eager
from .._torch import light_apply, stock_linear
from .dispatch import Gradients, Op, Tensors
from .spmm import aggregate
from .zero_rows import relu_backward

MIN_ROWS = 256  # with fewer, the call itself takes most of the time
# torch's BLAS is tuned for most processors, but not for AMD's. On the others it gets dense products
# with more weights than this. So does the compiler's, on any.
_SMALL_WEIGHTS, _SMALL_OUTPUTS = 1 << 17, 512
BLAS_IS_TUNED = not _C.cpu.is_amd()


def linear(
    x: Features,
    weight: Tensor,
    bias: Tensor | None = None,
    relu: bool = False,
    addend: Tensor | None = None,
) -> Tensor:
    """relu?(x @ weight.T + bias + addend).

    An addend that is a matrix may lack its last rows, which count as zeros.
    """
    if x.shape[-1] != weight.shape[1]:
        raise ValueError(
            f"x has {x.shape[-1]} features, but the layer has in_channels={weight.shape[1]}"
        )
    if isinstance(x, Tensor) and takes_kernel(x, weight, bias, addend):
        if x.dim() != 2:
            rows = None if addend is None else addend.flatten(0, -2)
            out = linear(x.flatten(0, -2), weight, bias, relu, rows)
            return out.view(*x.shape[:-1], -1)
        sparse = None if in_compiler() else sparsified(x)
        x = sparse if sparse and _C.cpu.is_finite(weight) else x
        if isinstance(x, Tensor):
            missing = 0 if addend is None or in_compiler() else x.shape[0] - addend.shape[0]
            options = _Product(relu, prefers_blas(weight), missing)
            return _LINEAR.apply(None, (x, weight, bias, addend), options)
    if isinstance(x, SparseFeatures):
        out = aggregate(
            x.edges, x.values, transposed(weight), bias=bias, relu=relu and addend is None
        )
        if addend is None:
            return out
    else:
        out = stock_linear(x, weight, bias)
    out = out if addend is None else add_to_first_rows(out, addend)
    return out.relu() if relu else out


def add_to_first_rows(x: Tensor, addend: Tensor) -> Tensor:
    """x + addend, where a matrix may lack its last rows."""
    if x.dim() == addend.dim() == 2 and addend.shape[0] < x.shape[0]:
        addend = torch.nn.functional.pad(addend, (0, 0, 0, x.shape[0] - addend.shape[0]))
    return x + addend


def _is_small(weight: Tensor) -> bool:
    return weight.numel() <= _SMALL_WEIGHTS and weight.shape[0] <= _SMALL_OUTPUTS


def prefers_blas(weight: Tensor) -> bool:
    return BLAS_IS_TUNED and not _is_small(weight)


def takes_kernel(x: Tensor, weight: Tensor, bias: Tensor | None, addend: Tensor | None) -> bool:
    """Whether `linear` runs this call on our op."""
    if in_compiler():
        is_worth_it = x.dim() == 2 and _is_small(weight)
    else:
        is_worth_it = is_eager(x, weight, bias, addend) and x.numel() >= MIN_ROWS * weight.shape[-1]
    if not is_worth_it or weight.dim() != 2 or not weight.numel() or in_autocast():
        return False
    if not are_alike(x, weight, bias, addend):
        return False
    if bias is not None and bias.shape != weight.shape[:1]:
        return False
    if addend is None or addend.shape == (*x.shape[:-1], weight.shape[0]):
        return True
    is_matrix = x.dim() == 2 and addend.shape[1:] == weight.shape[:1]
    return is_matrix and not in_compiler() and addend.shape[0] < x.shape[0]


def are_alike(x: Tensor, *others: Tensor | None) -> bool:
    """Whether the CPU's dense kernels can read all of these together."""
    dtype = x.dtype
    for tensor in (x, *others):
        if tensor is not None and not (
            tensor.dtype == dtype and tensor.is_cpu and tensor.layout == torch.strided
        ):
            return False
    return dtype in (torch.float32, torch.float64) and not x.is_nested


def transposed(weight: Tensor) -> Tensor:
    """Its gradient reaches `weight` contiguous, as from torch's products. Programs flatten that."""
    return _transposed(weight) if is_eager(weight) else weight.t()


class _Transposed(Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor) -> Tensor:
        return weight.t().detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return grad.t().clone(memory_format=torch.contiguous_format)


_transposed = light_apply(_Transposed)


class _Product(NamedTuple):
    relu: bool
    blas: bool  # unless there are rows of zeros to skip
    missing: int = 0  # rows at the end of the addend


class _Wanted(NamedTuple):
    with_bias: bool


class _Linear(Op[None, _Product, Tensor]):
    name, has_graph, options = "linear", False, _Product
    tensors = "Tensor x, Tensor weight, Tensor? bias, Tensor? addend"

    def run(self, edges: None, tensors: Tensors, options: _Product) -> Tensor:
        x, weight, bias, addend = tensors
        if not options.blas or _C.cpu.has_zero_rows(x):
            return _C.cpu.linear(x, weight, bias, addend, options.relu)
        out = stock_linear(x, weight, bias)
        if addend is not None:
            out[: addend.shape[0]].add_(addend)
        return out.relu_() if options.relu else out

    def fake(self, edges: None, tensors: Tensors, options: _Product) -> Tensor:
        x, weight, *_ = tensors
        return x.new_empty((x.shape[0], weight.shape[0]))

    def keep(self, tensors: Tensors, options: _Product, out: Tensor) -> Tensors:
        x, weight, *_ = tensors
        return (
            x if weight.requires_grad else None,
            weight if x.requires_grad else None,
            out if options.relu else None,
        )

    def backward(
        self, edges: None, kept: Tensors, options: _Product, needs: Sequence[bool], grads: Tensors
    ) -> Gradients:
        (x, weight, out), (grad,), (of_x, of_weight, of_bias, of_addend) = kept, grads, needs
        grad = grad if out is None else relu_backward(grad, out)
        is_direct, is_last = is_eager(grad, x, weight), not torch.is_grad_enabled()
        d_weight: Tensor | None
        d_bias: Tensor | None
        if is_direct and is_last and of_weight and (not options.blas or _C.cpu.has_zero_rows(grad)):
            wanted = weight if of_x else None
            d_weight, d_bias, d_x = _C.cpu.linear_gradients(grad, x, of_bias, wanted)
        else:
            if of_x and (is_direct or in_compiler()):
                d_x = self.apply(
                    None, (grad, weight.t(), None, None), _Product(False, options.blas)
                )
            else:
                d_x = grad @ weight if of_x else None
            if of_weight and is_last and in_compiler():
                d_weight, d_bias = _GRADIENTS.apply(None, (grad, x), _Wanted(of_bias))
            else:
                d_weight = grad.t() @ x if of_weight else None
                d_bias = grad.sum(0) if of_bias else None
        d_addend = grad[: -options.missing] if options.missing else grad
        return d_x, d_weight, d_bias if of_bias else None, d_addend if of_addend else None


class _LinearGradients(Op[None, _Wanted, tuple[Tensor, Tensor]]):
    """grad.T @ x and, in the same pass, the sum of the rows of grad."""

    name, has_graph, options, returns = "linear_gradients", False, _Wanted, 2
    tensors = "Tensor grad, Tensor x"

    def run(self, edges: None, tensors: Tensors, options: _Wanted) -> tuple[Tensor, Tensor]:
        grad, x = tensors
        return _C.cpu.linear_gradients(grad, x, options.with_bias, None)[:2]

    def fake(self, edges: None, tensors: Tensors, options: _Wanted) -> tuple[Tensor, Tensor]:
        grad, x = tensors
        biases = grad.shape[1] if options.with_bias else 0
        return x.new_empty((grad.shape[1], x.shape[1])), x.new_empty(biases)


_LINEAR, _GRADIENTS = _Linear(), _LinearGradients()
