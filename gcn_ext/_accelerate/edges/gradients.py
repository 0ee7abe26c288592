"""Gives stand-ins their place in autograd, and lets a gradient go past them.

Each stand-in has the gradient that its steps would have as written. Our ops compute a result from
the steps' operands instead, and that slower way is then taken only if the program can tell.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function
from torch.utils.weak import TensorWeakRef

from ..._ops.fused import recomputed_gradients
from ..._torch import keeps_graph, light_apply
from .stand_in import StandIn
from .steps import Contents, Context, Ends, Gather, Interest, Step, aten

PullBack = Callable[[Tensor], Tensor]


def gathered(tape: Any, x: Tensor, gather: Gather) -> StandIn:
    shape = torch.Size([*x.shape[: gather.dim], gather.ends.length, *x.shape[gather.dim + 1 :]])
    step, nodes = Step(gather, (tape.operands.new(x),), shape, x.dtype), gather.ends.nodes
    whole, dim = x.shape, gather.dim

    def backward(grad: Tensor, needs: Sequence[bool]) -> tuple[Tensor]:
        return (aten.index_select_backward(grad, whole, dim, nodes.get()),)

    return _stand_in((tape, step, backward), x)


def repeated(tape: Any, x: Tensor, table: Ends) -> StandIn:
    """In place of `x`, whose rows are the same all along its second dimension."""
    shape = torch.Size([table.length, x.shape[2]])
    step = Step(Gather(table, 0), (tape.operands.new(x[:, 0]),), shape, x.dtype).viewed(x.shape)
    out = _stand_in((tape, step, lambda grad, needs: (grad,)), x)
    interest = Interest()
    interest.tensors.append(TensorWeakRef(x))
    tape.interests[interest] = None
    step.interests.append(interest)
    return out


def put_off(tape: Any, func: Any, args: Sequence[Any], shape: Sequence[int]) -> StandIn:
    """A stand-in for func(*args), which is not arithmetic. Each is None or a tensor."""
    given = []
    for arg in args:
        if type(arg) is StandIn:
            arg.contents.is_read = True
        given.append(
            arg.step() if type(arg) is StandIn else arg if arg is None else tape.operands.new(arg)
        )
    step = Step(func, tuple(given), torch.Size(shape), args[0].dtype)
    step.gather = None

    def backward(grad: Tensor, needs: Sequence[bool]) -> tuple[Tensor | None, ...]:
        with torch.enable_grad():
            inputs = [arg.tracked() if type(arg) is Step else arg for arg in step.args]
        for x, need in zip(inputs, needs, strict=True):
            if need and not x.requires_grad:  # the program has called requires_grad_ on it
                x.requires_grad_()
        return recomputed_gradients(lambda *each: (func(*each),), tuple(inputs), needs, (grad,))

    return _stand_in((tape, step, backward), *args)


class _StandIn(Function):
    @staticmethod
    def forward(ctx: Any, call: tuple[Any, Step, Context, Any], *inputs: Tensor) -> StandIn:
        tape, step, context, ctx.way_back = call
        ctx.set_materialize_grads(False)
        return StandIn(Contents(tape, step, context), step.shape, step.dtype, inputs[0].device)

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> Any:
        needs, way_back = ctx.needs_input_grad[1:], _take_way_back(ctx)
        return None, *([None] * len(needs) if grad is None else way_back(grad, needs))


def _take_way_back(ctx: Any) -> Any:
    """It holds the steps' operands, which must go when torch frees its own saved tensors.

    Otherwise a program that keeps each step's loss would keep those too.
    """
    way_back = ctx.way_back
    if not keeps_graph():
        ctx.way_back = _refuse
    return way_back


def _refuse(*args: object) -> None:
    raise RuntimeError(
        "Trying to backward through the graph a second time; specify retain_graph=True in the "
        "first backward pass"
    )


def _stand_in(call: tuple[Any, Step, Any], *inputs: Tensor | None) -> StandIn:
    return _apply_stand_in((*call[:2], Context.now(), call[2]), *inputs)


def bypassing(
    result: Tensor,
    stand_in: Tensor,
    interests: Sequence[Interest],
    pull_back: PullBack = lambda grad: grad,
) -> Tensor:
    """For a result that our ops have made from the step's operands, and not from the stand-in.

    Its gradient goes back through those ops, unless the program shows an interest in one of the
    stand-ins that they passed by. It may do so at any time before the backward pass. Then
    `pull_back` turns the result's gradient into that of the stand-in.
    """
    if not (stand_in.requires_grad and any(each.may_be_shown() for each in interests)):
        return result
    return _bypass(result, stand_in, interests, pull_back)


class _Bypass(Function):
    @staticmethod
    def forward(ctx: Any, result: Tensor, stand_in: StandIn, *more: Any) -> Tensor:
        ctx.interests, ctx.way_back = more
        return result.detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        pull_back = _take_way_back(ctx)
        if any(interest.is_shown for interest in ctx.interests):
            return None, pull_back(grad), None, None
        return grad, None, None, None


_apply_stand_in, _bypass = light_apply(_StandIn), light_apply(_Bypass)


def of_aggregate(step: Step, targets: Ends, dim: int, reduce: str) -> PullBack:
    """From the gradient of an aggregation to that of its messages, as torch computes it."""
    shape = step.shape
    # A sum's gradient does not depend on the messages, so their operands need not be held.
    values = step.value if reduce in ("max", "min") else None

    def pull_back(grad: Tensor) -> Tensor:
        messages = (values() if values else grad.new_zeros(shape)).detach().requires_grad_()
        index = targets.nodes.get().long().view(-1, *[1] * (len(shape) - dim - 1)).expand(shape)
        kind, is_recorded = f"a{reduce}" if values else reduce, torch.is_grad_enabled()
        with torch.enable_grad():
            out = torch.zeros_like(grad).scatter_reduce(
                dim, index, messages, kind, include_self=False
            )
        return torch.autograd.grad(out, messages, grad, create_graph=is_recorded)[0]

    return pull_back
