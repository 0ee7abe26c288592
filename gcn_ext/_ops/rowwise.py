"""A norm, an activation and dropout in one pass, for plain eager calls on the CPU."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import Function

from .. import _C
from .._graph.modes import FUNCTION, is_eager, route
from .._torch import light_apply
from .dropout import dropped
from .fused import recomputed_gradients
from .linear import are_alike
from .zero_rows import ACTIVATIONS, BY_BATCH, BY_COLUMNS, BY_ROWS, NO_NORM, RELU

Vectors = tuple[Tensor | None, ...]  # a norm's mean, scale, weight and bias
aten = torch.ops.aten
# torch keeps the results of these for backward, and not their inputs.
_FROM_RESULT: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "tanh": aten.tanh_backward,
    "sigmoid": aten.sigmoid_backward,
}


class Chain(NamedTuple):
    """dropout(activation(norm(x))), with at least one stage, for rows of float32 or float64.

    It keeps for backward no tensor that torch would not, so the same edits in place are allowed.
    """

    norm: int = NO_NORM
    eps: float = 0
    activation: int = 0  # a place in ACTIVATIONS
    slope: float = 0  # of a leaky ReLU, or an ELU's alpha
    rate: float = 0
    key: int = 0

    def __call__(self, x: Tensor, *vectors: Tensor | None) -> Tensor:
        if not (self.norm or self.activation):
            return dropped(x, self.rate, torch.tensor(self.key, device="cpu"))
        if not (are_alike(x) and x.dim() > 1 and x.numel()):
            return self.in_steps(x, *vectors)
        if route((x, *vectors)) == FUNCTION:
            return _differentiable(self, x, *vectors)
        return _run(self, x, None, vectors, False)[0]

    def then(self, later: "Chain") -> "Chain | None":
        """Both in one pass, if the kernel can do that."""
        if self.rate or later.norm or (self.activation and later.activation):
            return None
        if self.keeps_result:
            return None
        first = later if later.activation else self
        return Chain(self.norm, self.eps, first.activation, first.slope, later.rate, later.key)

    @property
    def keeps_result(self) -> bool:
        """In place of its input."""
        return not self.norm and ACTIVATIONS[self.activation] in _FROM_RESULT

    @property
    def keeps_signs(self) -> bool:
        """Only a bit for each result, so that the next layer's backward pass can free that."""
        return not self.norm and self.activation == RELU

    def in_steps(self, x: Tensor, *vectors: Any) -> Tensor:
        """The same from torch's ops, which have higher derivatives."""
        if self.norm == BY_COLUMNS:
            x = (x - vectors[0]) * (vectors[1] * vectors[2]) + vectors[3]
        elif self.norm == BY_BATCH:
            x = aten.batch_norm(x, vectors[2], vectors[3], None, None, True, 0, self.eps, False)
        elif self.norm == BY_ROWS:
            x = aten.layer_norm(x, x.shape[-1:], vectors[2], vectors[3], self.eps)
        if name := ACTIVATIONS[self.activation]:
            x = getattr(aten, name)(x, *[self.slope] * (name in ("leaky_relu", "elu")))
        return Chain(rate=self.rate, key=self.key)(x) if self.rate else x


def activation(name: str, slope: float = 0) -> Chain:
    return Chain(activation=ACTIVATIONS.index(name), slope=slope)


def layer_norm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Chain, Vectors]:
    """Over the last dimension."""
    return Chain(BY_ROWS, eps), (None, None, *_affine(x, weight, bias))


def batch_norm(
    x: Tensor,
    running: tuple[Tensor, Tensor] | None,
    weight: Tensor | None,
    bias: Tensor | None,
    momentum: float | None,
    eps: float,
) -> tuple[Chain, Vectors]:
    """Measures a matrix, and updates the running statistics. Without a `momentum`, it uses them."""
    if momentum is None and running:
        norm, mean, variance = BY_COLUMNS, running[0].clone(), running[1]
    else:
        norm, (mean, variance) = BY_BATCH, _C.cpu.moments(x)
    if momentum is not None and running:
        # torch's kernel does not count this as an edit either, or its earlier calls would raise.
        running[0].data.mul_(1 - momentum).add_(mean, alpha=momentum)
        unbiased = x.shape[0] / (x.shape[0] - 1)
        running[1].data.mul_(1 - momentum).add_(variance, alpha=momentum * unbiased)
    return Chain(norm, eps), (mean, (variance + eps).rsqrt_(), *_affine(x, weight, bias))


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> tuple[Tensor, Tensor]:
    width = x.shape[-1]
    return (
        x.new_ones(width) if weight is None else weight,
        x.new_zeros(width) if bias is None else bias,
    )


def _run(
    chain: Chain, x: Tensor, grad: Tensor | None, vectors: Vectors, signs: bool
) -> tuple[Tensor, ...]:
    shape = (x if grad is None else grad).shape
    if len(shape) == 2:
        return _C.cpu.rowwise(chain, x, grad, vectors, signs)
    rows = x if x.dim() == 1 else x.flatten(0, -2)
    grad = None if grad is None else grad.flatten(0, -2)
    out, *rest = _C.cpu.rowwise(chain, rows, grad, vectors, signs)
    return out.view(shape).detach(), *rest  # a Function's result can be edited unless it is a view


class _Rowwise(Function):
    @staticmethod
    def forward(ctx: Any, chain: Chain, x: Tensor, *vectors: Tensor | None) -> Tensor:
        ctx.chain, (out, _, passes) = chain, _run(chain, x, None, vectors, chain.keeps_signs)
        kept = passes if chain.keeps_signs else out if chain.keeps_result else x
        ctx.save_for_backward(kept, *vectors)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        chain, kept = ctx.chain, ctx.saved_tensors
        if is_eager(grad, kept[0]) and not torch.is_grad_enabled():
            d_x, sums, _ = _run(chain, kept[0], grad, kept[1:], chain.keeps_signs)
            of_vectors = () if sums is None else (None, None, sums[0].clone(), sums[1].clone())
            return None, d_x, *of_vectors
        if chain.keeps_signs:
            ones = torch.ones(grad.shape, dtype=grad.dtype, device=grad.device)
            factors = _run(chain, kept[0], ones, (), True)[0]
            return None, grad.where(factors != 0, 0) * factors
        if chain.keeps_result:
            return None, _FROM_RESULT[ACTIVATIONS[chain.activation]](grad, kept[0])
        return None, *recomputed_gradients(
            lambda *given: (chain.in_steps(*given),), kept, ctx.needs_input_grad[1:], (grad,)
        )


_differentiable = light_apply(_Rowwise)
