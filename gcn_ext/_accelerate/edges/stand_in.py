"""Tensors without memory, which put off what is done to them.

A stand-in takes part in autograd like any tensor, since it acts below autograd. It notes a few
kinds of operation as steps. The tape turns it into an ordinary tensor before any other one. Where
that cannot be, as for a call that the mode does not see, the steps are replayed as written.
"""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function
from torch.utils.weak import TensorWeakRef

from ... import _torch
from ..._graph.modes import without_own_mode
from .operands import is_shared
from .steps import ELEMENTWISE, PRODUCTS, SUMS, Contents, Context, Step, aten, concatenate

_SAME_SHAPE = {aten.relu.default, aten.neg.default, aten.clone.default}
_RESHAPES = {aten.view, _torch.unsafe_view, aten.unsqueeze, aten.squeeze, aten.alias, aten.detach}
_MAY_RESHAPE = {aten.slice, aten.expand, aten.permute, aten.transpose}
_IN_PLACE = {
    aten.mul_.Tensor: aten.mul.Tensor,
    aten.div_.Tensor: aten.div.Tensor,
    aten.add_.Tensor: aten.add.Tensor,
    aten.sub_.Tensor: aten.sub.Tensor,
    aten.relu_.default: aten.relu.default,
}
_SHAPE_ONLY = {aten.empty_like, aten.zeros_like, aten.ones_like, aten.rand_like, aten.randn_like}
_SHAPE_ONLY |= {aten.new_empty, aten.new_zeros, aten.new_ones, aten.new_full}
MOST_STEPS = 48  # a replay computes a shared step once for each use


class StandIn(Tensor):
    contents: Contents
    # False where autograd does not link this view to the steps, as after detach().
    linked: bool
    bases: tuple[int, ...]  # its place among the contents' tensors, then those of what it views

    @staticmethod
    def __new__(
        cls,
        contents: Contents,
        shape: torch.Size,
        dtype: torch.dtype,
        device: torch.device,
        linked: bool = True,
        bases: tuple[int, ...] = (),
    ) -> "StandIn":
        self = _torch.without_storage(cls, shape, dtype=dtype, device=device)
        _torch.forbid_data_ptr(self)  # C++ that reads it would crash
        self.contents, self.linked = contents, linked
        self.bases = len(contents.interest.tensors), *bases
        contents.interest.tensors.append(TensorWeakRef(self))
        return self

    __torch_function__ = _torch.no_torch_function

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs = kwargs or {}
        out = _view(func, args, kwargs)
        if out is None and (not kwargs or func is aten.clone.default):
            out = _put_off(func, args)
        if out is not None:
            return out
        # Autograd has not run in inference mode, so reshape and its like arrive whole.
        if (
            torch.is_inference_mode_enabled()
            and (out := func.decompose(*args, **kwargs)) is not NotImplemented
        ):
            return out
        return _run(func, args, kwargs)

    def step(self) -> Step | None:
        step = self.contents.step if self.linked else None
        return step and step.viewed(self.shape)

    def waiting_step(self) -> Step | None:
        """The same, if it may be computed or built on here."""
        return self.step() if self.contents.context == Context.now() else None

    @property
    def grad_fn(self) -> Any:  # type: ignore[override]
        if self.has_settled():
            return self.grad_fn
        self.show_interest("grad_fn")  # a hook may be put on it
        return super().grad_fn

    @property
    def data(self) -> Tensor:
        if self.has_settled():
            return self.data
        return self.contents.make_real("data").view(self.shape)

    @data.setter
    def data(self, values: Tensor) -> None:
        if self.has_settled():
            self.data = values
            return
        if (values.shape, values.dtype) != (self.shape, self.dtype):
            raise RuntimeError(
                "after accelerate(), the data of gathered rows cannot get another shape or type"
            )
        self.contents.make_real("data")
        self.contents = copy.copy(self.contents)
        self.contents.real = values.data.contiguous()

    def has_settled(self) -> bool:
        """Tries to become an ordinary tensor, for a method that runs before the mode sees it."""
        without_own_mode(partial(self.contents.tape.settle, self))
        return type(self) is not StandIn

    def show_interest(self, cause: object) -> None:
        """From now on, gradients come through this tensor and not past it."""
        self.contents.interest.is_shown, self.contents.tape.cause = True, cause

    def real_tensor(self, cause: object) -> Tensor:
        """An ordinary tensor with the same memory, whose gradient flows to this one."""
        return _Real.apply(self, cause)


def _forward_to_real(name: str) -> None:
    def method(self: StandIn, *args: Any, **kwargs: Any) -> Any:
        real = self if self.has_settled() else self.contents.make_real(name).view(self.shape)
        return getattr(real, name)(*args, **kwargs)

    setattr(StandIn, name, method)


def _show_interest_first(name: str) -> None:
    def method(self: StandIn, *args: Any, **kwargs: Any) -> Any:
        if not self.has_settled():
            self.show_interest(name)
        return getattr(Tensor, name)(self, *args, **kwargs)

    setattr(StandIn, name, method)


# These reach the memory, or this tensor's place in autograd, without an operation.
_READERS = "numpy", "tolist", "data_ptr", "untyped_storage", "__array__", "__dlpack__", "__repr__"
for _name in (*_READERS, "__reduce_ex__", "__deepcopy__"):
    _forward_to_real(_name)
for _name in ("register_hook", "retain_grad", "requires_grad_", "detach_", "set_"):
    _show_interest_first(_name)


def become_ordinary(
    contents: Contents, value: Tensor, link: Callable[[Tensor, Tensor], Tensor]
) -> None:
    """Gives a stand-in and its views the memory, the history and the class of ordinary tensors.

    link(value, stand_in) is what the first of them becomes. Autograd keeps their old selves.
    """
    olds = [reference() for reference in contents.interest.tensors]
    news: dict[int, Tensor] = {}
    for place, old in enumerate(olds):
        if old is not None and old.linked:
            base = next((news[earlier] for earlier in old.bases if earlier in news), None)
            if base is None and not news:
                news[place] = link(
                    value if value.shape == old.shape else value.view(old.shape), old
                )
            else:  # in inference mode, views do not keep their base alive
                news[place] = (value if base is None else base).view(old.shape)
    if not all(
        _torch.can_swap(olds[place]) and _torch.can_swap(new) for place, new in news.items()
    ):
        contents.is_pinned, contents.computed = True, value
        return
    contents.interest.tensors = []
    for place, new in news.items():
        old = olds[place]
        _torch.swap_insides(old, new)
        old.__class__, new.__class__ = Tensor, StandIn
        vars(new).update({name: vars(old).pop(name) for name in StandIn.__annotations__})


class _Real(Function):
    @staticmethod
    def forward(ctx: Any, stand_in: StandIn, cause: object) -> Tensor:
        return stand_in.contents.make_real(cause).view(stand_in.shape).detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return grad, None


def _view(func: Any, args: Any, kwargs: Any) -> StandIn | None:
    """A view that keeps the elements and their order shares the contents."""
    kind, x = func.overloadpacket, args[0]
    if (kind not in _RESHAPES and kind not in _MAY_RESHAPE) or func is aten.view.dtype:
        return None
    shape = x.shape
    if kind is not aten.detach:
        view = func(torch.empty(shape, device="meta"), *args[1:], **kwargs)
        if view.numel() != x.numel() or not view.is_contiguous():
            return None
        shape = view.shape
    linked = x.linked and kind is not aten.detach
    if linked and x.contents.context != Context.now():
        linked = False
        x.contents.value()  # which this view will share, so neither can become ordinary
    return StandIn(x.contents, shape, x.dtype, x.device, linked, x.bases)


def _put_off(func: Any, args: Any) -> StandIn | None:
    pure = _IN_PLACE.get(func, func)
    if func is aten.cat.default:
        if len(args) < 2 or args[1] not in (-1, args[0][0].dim() - 1):
            return None
        pure, args = concatenate, args[0]
    first = next((arg for arg in args if type(arg) is StandIn), None)
    if first is None:
        return None
    tape, result = first.contents.tape, _result(pure, args)
    if result is None or not result[1].is_floating_point:
        return None

    operands = []
    for arg in args:
        if type(arg) is StandIn:
            # In another context, this may be the inside of a Function with a backward of its own.
            arg = arg.waiting_step() if arg.contents.tape is tape else None
            if arg is None or not (arg.gather or pure is aten.relu.default or pure in SUMS):
                return None
        elif isinstance(arg, Tensor):
            if not _can_wait(arg, first.device, pure in PRODUCTS):
                return None
            arg = tape.operands.new(arg)
        operands.append(arg)
    step = Step(pure, tuple(operands), *result)
    in_place = func in _IN_PLACE
    if step.count > MOST_STEPS:
        return None
    if in_place and (
        first is not args[0]
        or first.contents.real is not None
        or result != (first.shape, first.dtype)
    ):
        return None
    for arg in args[in_place:]:
        if type(arg) is StandIn:
            arg.contents.is_read = True
    if in_place:
        first.contents.become(step)
        return first
    return StandIn(Contents(tape, step, first.contents.context), *result, first.device)


def _can_wait(operand: Tensor, device: torch.device, any_order: bool) -> bool:
    """An operand in another memory order would pass that on, and dropout's masks follow it."""
    if type(operand) not in (Tensor, torch.nn.Parameter) or operand.layout != torch.strided:
        return False
    if not operand.numel():  # as edge features of no columns, which the kernels do not take
        return False
    if operand.requires_grad and is_shared(operand):  # a copy made here would get no gradient
        return False
    if operand.device != device and not (operand.dim() == 0 and operand.is_cpu):
        return False
    if any_order or operand.is_contiguous():
        return True
    strides = [s for s, size in zip(operand.stride(), operand.shape, strict=True) if s and size > 1]
    return strides == sorted(strides, reverse=True)


def _result(func: Any, args: Any) -> tuple[torch.Size, torch.dtype] | None:
    """The shape and type of a step that can wait. One that would raise cannot."""
    if func in _SAME_SHAPE:
        return args[0].shape, args[0].dtype
    if func in ELEMENTWISE:
        a, b = args
        types = {getattr(arg, "dtype", type(arg)) for arg in args}
        if func is aten.sub.Tensor and types & {bool, torch.bool}:
            return None
        shape = _broadcast(getattr(a, "shape", ()), getattr(b, "shape", ()))
        with _torch.no_torch_dispatch():
            return None if shape is None else (shape, torch.result_type(a, b))
    if func in SUMS and args[1]:
        x, keep = args[0], len(args) > 2 and args[2]
        dims = {dim % x.dim() for dim in args[1] if -x.dim() <= dim < x.dim()}
        sizes = [
            1 if d in dims else size for d, size in enumerate(x.shape) if keep or d not in dims
        ]
        return (torch.Size(sizes), x.dtype) if len(dims) == len(args[1]) else None
    if (func is not concatenate and func not in PRODUCTS) or any(
        a.dtype != args[0].dtype for a in args
    ):
        return None
    if func is concatenate:
        start = args[0].shape[:-1]
        fits = all(a.dim() > 1 and a.shape[:-1] == start for a in args)
        return (
            (torch.Size([*start, sum(a.shape[-1] for a in args)]), args[0].dtype) if fits else None
        )
    *bias, a, b = args
    if type(a) is not StandIn or a.dim() != 2 or b.dim() != (1 if func is aten.mv.default else 2):
        return None
    fits = a.shape[1] == b.shape[0] and all(term.shape == b.shape[1:] for term in bias)
    return (a.shape[:1] + b.shape[1:], a.dtype) if fits else None


def _broadcast(a: tuple[int, ...], b: tuple[int, ...]) -> torch.Size | None:
    pairs = list(
        zip((1,) * (len(b) - len(a)) + tuple(a), (1,) * (len(a) - len(b)) + tuple(b), strict=True)
    )
    if any(m != n and m != 1 and n != 1 for m, n in pairs):
        return None
    return torch.Size([n if m == 1 else m for m, n in pairs])


def _run(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Runs an operation on the real values."""
    declared = _torch.schema_of(func).arguments
    shared = {a.name for a in declared if a.alias_info is not None}  # written to, or viewed

    def real(value: Any, name: str) -> Any:
        if type(value) is StandIn:
            if func.overloadpacket in _SHAPE_ONLY:
                return torch.empty(value.shape, dtype=value.dtype, device=value.device)
            contents = value.contents
            if contents.step:
                contents.tape.cause = func
            values = contents.make_real(func) if name in shared else contents.value()
            return values if values.shape == value.shape else values.view(value.shape)
        return [real(item, name) for item in value] if type(value) is list else value

    if torch.Tag.inplace_view in func.tags and type(args[0]) is StandIn:
        return _reshape_in_place(func, args, kwargs)
    given = [real(value, a.name) for value, a in zip(args, declared, strict=False)]
    out = func(*given, **{name: real(value, name) for name, value in kwargs.items()})
    if _torch.schema_of(func).is_mutable and isinstance(out, Tensor):
        return kwargs.get("out", args[0] if out is given[0] else out)
    return out


def _reshape_in_place(func: Any, args: Any, kwargs: dict[str, Any]) -> StandIn:
    x = args[0]
    if func.overloadpacket not in (aten.squeeze_, aten.unsqueeze_):
        name = func.overloadpacket.__name__
        raise RuntimeError(f"after accelerate(), {name} cannot be called here; clone first")
    with _torch.no_torch_dispatch():
        func(*args, **kwargs)
    return x
