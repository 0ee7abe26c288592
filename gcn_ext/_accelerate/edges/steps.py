"""The operations that stand-ins have put off, and the tensors that those will read."""

import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._graph.modes import is_eager, without_autocast, without_own_mode
from ..._torch import held_by_python, saved_tensor_hooks
from .operands import Operand

aten = torch.ops.aten
ELEMENTWISE = {aten.mul.Tensor, aten.div.Tensor, aten.add.Tensor, aten.sub.Tensor}
PRODUCTS = {aten.mm.default, aten.addmm.default, aten.mv.default}
SUMS = {aten.sum.dim_IntList, aten.mean.dim}


class Ends(NamedTuple):
    """One end of each edge."""

    nodes: Operand
    num_nodes: int

    @property
    def length(self) -> int:
        return self.nodes.tensor.shape[0]


class Gather(NamedTuple):
    """The first step: for each edge, the row of one of its ends."""

    ends: Ends
    dim: int
    select: Callable[[Tensor, Tensor], Tensor] | None = None  # if not index_select

    def __call__(self, x: Tensor) -> Tensor:
        nodes = self.ends.nodes.get()
        return self.select(x, nodes) if self.select else x.index_select(self.dim, nodes)


def concatenate(*parts: Tensor) -> Tensor:
    return aten.cat.default(parts, -1)


class Interest:
    """Whether the program may ask for the gradient with respect to one stand-in or its views."""

    def __init__(self) -> None:
        self.is_shown = False
        self.tensors: list[Callable[[], Any]] = []  # weak references, the oldest first

    def may_be_shown(self) -> bool:
        return self.is_shown or bool(held_by_python(self.tensors))


class Step:
    """func(*args), where the args may be other steps. It never changes."""

    __slots__ = (
        "contents",
        "count",
        "dtype",
        "ends",
        "func",
        "gather",
        "given",
        "interests",
        "shape",
    )

    def __init__(
        self, func: Any, given: tuple[Any, ...], shape: torch.Size, dtype: torch.dtype
    ) -> None:
        self.func, self.given, self.shape, self.dtype = func, given, shape, dtype
        earlier = [arg for arg in given if type(arg) is Step]
        self.count: int = 1 + sum(step.count for step in earlier)
        # The first gather, if there is only arithmetic between that and this step.
        self.gather: Any = func if type(func) is Gather else earlier[0].gather if earlier else None
        self.ends: set[Ends] = {ends for step in earlier for ends in step.ends}
        self.ends |= {func.ends} if type(func) is Gather else set()
        self.interests: list[Interest] = [each for step in earlier for each in step.interests]
        self.contents: Callable[[], Contents | None] = type(None)

    @property
    def args(self) -> tuple[Any, ...]:
        return tuple(arg.get() if type(arg) is Operand else arg for arg in self.given)

    def viewed(self, shape: tuple[int, ...]) -> "Step":
        if shape == self.shape:
            return self
        return Step(aten.view.default, (self, shape), torch.Size(shape), self.dtype)

    def unviewed(self) -> "Step":
        return self.given[0].unviewed() if self.func is aten.view.default else self

    def with_earlier(self) -> Iterator["Step"]:
        yield self
        for arg in self.given:
            if type(arg) is Step:
                yield from arg.with_earlier()

    def replay(self, operand: Callable[["Step"], Tensor]) -> Tensor:
        args = [operand(arg) if type(arg) is Step else arg for arg in self.args]
        return self.func(*args).contiguous()

    def value(self) -> Tensor:
        contents = self.contents()
        return contents.value() if contents and contents.step is self else self.replay(Step.value)

    def tracked(self) -> Tensor:
        """The value, with a gradient of its own."""
        return self.replay(Step.tracked)


class Context(NamedTuple):
    """A step waits only within one of these, or it would run under other rules than as written."""

    with_grad: bool
    is_inference: bool
    is_eager: bool  # and not inside a function transform or forward-mode AD
    hooks: object  # on autograd's saved tensors, as inside a checkpoint

    @staticmethod
    def now() -> "Context":
        modes = torch.is_grad_enabled(), torch.is_inference_mode_enabled(), is_eager()
        return Context(*modes, saved_tensor_hooks())


class Contents:
    """What a stand-in shares with its views. Once `step` is None, only the values count."""

    __slots__ = (
        "__weakref__",
        "computed",
        "context",
        "interest",
        "is_pinned",
        "is_read",
        "real",
        "step",
        "tape",
    )

    def __init__(self, tape: Any, step: Step, context: Context) -> None:
        self.tape, self.context, self.interest = tape, context, Interest()
        tape.interests[self.interest] = None
        self.real: Tensor | None = None  # the values, computed as written
        self.is_read = False  # whether a gradient may come that belongs to this stand-in
        self.is_pinned = False  # whether torch has refused to make it an ordinary tensor
        self.become(step)

    def become(self, step: Step) -> None:
        self.step: Step | None = step
        self.computed: Tensor | None = None  # the values from our ops, with their gradient
        step.contents = weakref.ref(self)
        step.interests.append(self.interest)

    def value(self) -> Tensor:
        if self.real is None:
            assert self.step is not None
            with (
                torch.inference_mode(self.context.is_inference),
                torch.no_grad(),
                without_autocast(),
            ):
                self.real = without_own_mode(self.step.replay, Step.value)
        return self.real

    def make_real(self, cause: object) -> Tensor:
        """For values that may be changed unseen, or must outlive their operands."""
        real, self.step, self.computed = self.value(), None, None
        self.tape.cause = cause or self.tape.cause
        return real
