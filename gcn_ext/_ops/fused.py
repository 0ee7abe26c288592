"""The base of ops whose kernels give only first derivatives."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from .._graph.topology import Edges
from .._torch import in_forward_ad, in_functorch
from .dispatch import Gradients, Op, Options, Tensors

Outputs = tuple[Tensor, ...]


class FusedOp(Op[Edges, Options, Outputs]):
    """Higher derivatives and function transforms follow the same result in simpler steps."""

    materialises = False

    def composed(self, edges: Edges, tensors: Tensors, options: Options) -> Outputs:
        """From ops that have every derivative. Outputs that only `gradients` reads may be empty."""
        raise NotImplementedError

    def gradients(
        self,
        edges: Edges,
        tensors: Tensors,
        options: Options,
        out: Outputs,
        needs: Sequence[bool],
        grads: Tensors,
    ) -> Gradients:
        """`out` holds the first two outputs, and the first gradient is not None."""
        raise NotImplementedError

    def rewrite(self, edges: Edges, tensors: Tensors, options: Options) -> Outputs | None:
        return self.composed(edges, tensors, options) if in_functorch() or in_forward_ad() else None

    def keep(self, tensors: Tensors, options: Options, out: Outputs) -> Tensors:
        return *tensors, *out[:2]

    def backward(
        self, edges: Edges, kept: Tensors, options: Options, needs: Sequence[bool], grads: Tensors
    ) -> Gradients:
        tensors, out, is_recorded = kept[:-2], kept[-2:], torch.is_grad_enabled()
        if all(grad is None for grad in grads):
            return (None,) * len(tensors)
        if not (is_recorded or in_forward_ad()):
            grad = torch.zeros_like(out[0]) if grads[0] is None else grads[0]
            return self.gradients(edges, tensors, options, out, needs, (grad, *grads[1:]))
        return recomputed_gradients(
            lambda *given: self.composed(edges, given, options), tensors, needs, grads
        )


def recomputed_gradients(
    function: Callable[..., Outputs], tensors: Tensors, needs: Sequence[bool], grads: Tensors
) -> Gradients:
    """Inside a backward pass, those of function(*tensors), which autograd can follow in turn."""
    is_recorded = torch.is_grad_enabled()
    if not any(needs):
        return (None,) * len(needs)
    with torch.enable_grad():
        # Each gets a view of its own, as some may be the same tensor or be made from another.
        inputs = [t.view_as(t) if need else t for t, need in zip(tensors, needs, strict=True)]
        pairs = zip(function(*inputs), grads, strict=True)
    outputs, seeds = zip(
        *((y, g) for y, g in pairs if g is not None and y.requires_grad), strict=True
    )
    wanted = [t for t, need in zip(inputs, needs, strict=True) if need]
    found = iter(
        torch.autograd.grad(outputs, wanted, seeds, create_graph=is_recorded, allow_unused=True)
    )
    return tuple(next(found) if need else None for need in needs)
