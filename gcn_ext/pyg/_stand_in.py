"""Tensors that stand in for x_j and x_i, and put off what a message does to them.

A stand-in takes part in autograd like any tensor, since it acts below autograd. It notes the few
operations that _terms.py can read. Any other one gets the real values, by replaying the notes.
"""

import copy
import sys
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import Function
from torch.utils.weak import TensorWeakRef

aten = torch.ops.aten
ELEMENTWISE = {aten.mul.Tensor, aten.div.Tensor, aten.add.Tensor, aten.sub.Tensor}
PRODUCTS = {aten.mm.default, aten.addmm.default, aten.mv.default}
SUMS = {aten.sum.dim_IntList, aten.mean.dim}
_SAME_SHAPE = {aten.relu.default, aten.neg.default, aten.clone.default}
_RESHAPES = {aten.view, aten._unsafe_view, aten.unsqueeze, aten.squeeze, aten.alias, aten.detach}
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
_MOST_STEPS = 48  # a replay computes a shared step once for each use


class Gather(NamedTuple):
    """The first step: a row of `x` for each edge."""

    x: Tensor
    nodes: Tensor
    of_source: bool
    select: Callable[[Tensor, Tensor], Tensor]

    def __call__(self) -> Tensor:
        return self.select(self.x, self.nodes)


class Step:
    """func(*args), where the args may be other steps. It never changes."""

    __slots__ = ("args", "count", "dtype", "func", "memory", "shape")

    def __init__(
        self, func: Any, args: tuple[Any, ...], shape: torch.Size, dtype: torch.dtype
    ) -> None:
        self.func, self.args, self.shape, self.dtype = func, args, shape, dtype
        self.count: int = 1 + sum(arg.count for arg in args if type(arg) is Step)
        self.memory: Callable[[], Memory | None] = type(None)

    def replay(self, operand: Callable[["Step"], Tensor]) -> Tensor:
        args = [operand(arg) if type(arg) is Step else arg for arg in self.args]
        return self.func(*args).contiguous()

    def value(self) -> Tensor:
        memory = self.memory()
        return memory.value() if memory and memory.step is self else self.replay(Step.value)

    def tracked(self) -> Tensor:
        """The value, with a gradient of its own."""
        return self.replay(Step.tracked)


def concatenate(*parts: Tensor) -> Tensor:
    return torch.cat(parts, -1)


class Memory:
    """What a stand-in shares with its views. Once `step` is None, only the values count."""

    __slots__ = ("__weakref__", "notes", "real", "step")

    def __init__(self, notes: "Notes", step: Step) -> None:
        self.notes = notes
        self.real: Tensor | None = None
        self.hold(step)
        notes.memories.append(step.memory)

    def hold(self, step: Step) -> None:
        self.step: Step | None = step
        step.memory = weakref.ref(self)

    def value(self) -> Tensor:
        if self.real is None:
            assert self.step is not None
            self.notes.check()
            with torch.no_grad(), torch._C._DisableAutocast():
                self.real = self.step.replay(Step.value)
        return self.real

    def settle(self, cause: object) -> Tensor:
        """For values that may be changed unseen, or must outlive their operands."""
        real, self.step = self.value(), None
        self.notes.cause = cause or self.notes.cause
        return real


class Notes:
    """What the stand-ins of one call share."""

    def __init__(self) -> None:
        self.with_grad = torch.is_grad_enabled()
        self.memories: list[Callable[[], Memory | None]] = []
        self.stand_ins: list[Callable[[], Tensor | None]] = []
        self.operands: list[tuple[Tensor, int | None]] = []
        self.cause: object = None  # the latest operation that needed real values

    def gather(self, gather: Gather, dim: int) -> "StandIn":
        self.rely_on(gather.x)
        self.rely_on(gather.nodes)
        return _Gather.apply(gather.x, gather, dim, self)

    def rely_on(self, operand: Tensor) -> None:
        self.operands.append((operand, None if operand.is_inference() else operand._version))

    def relies_on(self, tensor: Tensor) -> bool:
        is_alias = torch._C._is_alias_of  # type: ignore[attr-defined]
        return any(is_alias(tensor, operand) for operand, _ in self.operands)

    def check(self) -> None:
        if any(version is not None and t._version != version for t, version in self.operands):
            raise RuntimeError(
                "message() changed a tensor in place after using it, in a way that gcn_ext could "
                "not see coming; clone that tensor first, or call gcn_ext.pyg.restore on the layer"
            )

    def alive(self) -> Iterator[Memory]:
        return filter(None, (memory() for memory in self.memories))

    def held(self) -> int:
        """The references that Python code has to stand-ins with a gradient."""
        alive: list[Any] = [
            t for t in (ref() for ref in self.stand_ins) if t is not None and t.requires_grad
        ]
        # These show how many references this method adds, and how many torch does while C++ holds
        # a tensor, as autograd may. That depends on the versions of Python and torch.
        alive[:0] = Tensor(), Tensor()
        alive[0].grad = alive[1]
        alone, shared, *counts = map(sys.getrefcount, alive)
        return sum(
            max(count - (shared if tensor._use_count() > 1 else alone), 0)
            for tensor, count in zip(alive[2:], counts, strict=True)
        )

    def settle(self, cause: object) -> None:
        for memory in self.alive():
            memory.value()
        for memory in self.alive():
            memory.settle(cause)
        self.memories, self.stand_ins, self.operands = [], [], []


class StandIn(Tensor):
    memory: Memory
    # False where autograd does not link this view to the steps, as after detach().
    linked: bool

    @staticmethod
    def __new__(
        cls,
        memory: Memory,
        shape: torch.Size,
        dtype: torch.dtype,
        device: torch.device,
        linked: bool = True,
    ) -> "StandIn":
        self = Tensor._make_wrapper_subclass(cls, shape, dtype=dtype, device=device)
        torch._C._set_throw_on_mutable_data_ptr(self)  # C++ that reads it would crash
        self.memory, self.linked = memory, linked
        memory.notes.stand_ins.append(TensorWeakRef(self))
        return self

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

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
        step = self.memory.step if self.linked else None
        if step is None or step.shape == self.shape:
            return step
        return Step(aten.view.default, (step, self.shape), self.shape, step.dtype)

    @property
    def grad_fn(self) -> Any:  # type: ignore[override]
        self.memory.notes.settle("grad_fn")  # a hook may be put on it
        return super().grad_fn

    @property
    def data(self) -> Tensor:
        return self.memory.settle("data").view(self.shape)

    @data.setter
    def data(self, values: Tensor) -> None:
        if (values.shape, values.dtype) != (self.shape, self.dtype):
            raise RuntimeError(
                "after accelerate(), message() cannot give x_j.data another shape or type"
            )
        self.memory.notes.settle("data")
        self.memory = copy.copy(self.memory)
        self.memory.real = values.data.contiguous()

    def real_tensor(self, cause: object) -> Tensor:
        """An ordinary tensor with the same memory, whose gradient flows to this one."""
        return _Real.apply(self, cause)


def _forward_to_real(name: str) -> None:
    def method(self: StandIn, *args: Any, **kwargs: Any) -> Any:
        real = self.memory.settle(name).view(self.shape)
        return getattr(real, name)(*args, **kwargs)

    setattr(StandIn, name, method)


def _settle_first(name: str) -> None:
    def method(self: StandIn, *args: Any, **kwargs: Any) -> Any:
        self.memory.notes.settle(name)
        return getattr(Tensor, name)(self, *args, **kwargs)

    setattr(StandIn, name, method)


# These reach the memory, or this tensor's place in autograd, without an operation.
_READERS = "numpy", "tolist", "data_ptr", "untyped_storage", "__array__", "__dlpack__", "__repr__"
for _name in (*_READERS, "__reduce_ex__", "__deepcopy__"):
    _forward_to_real(_name)
for _name in ("register_hook", "retain_grad", "requires_grad_", "detach_"):
    _settle_first(_name)


class _Gather(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, gather: Gather, dim: int, notes: Notes) -> StandIn:
        shape = torch.Size([*x.shape[:dim], gather.nodes.shape[0], *x.shape[dim + 1 :]])
        ctx.shape, ctx.dim = x.shape, dim
        ctx.save_for_backward(gather.nodes)
        return StandIn(Memory(notes, Step(gather, (), shape, x.dtype)), shape, x.dtype, x.device)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return (
            aten.index_select_backward(grad, ctx.shape, ctx.dim, *ctx.saved_tensors),
            None,
            None,
            None,
        )


class _Real(Function):
    @staticmethod
    def forward(ctx: Any, stand_in: StandIn, cause: object) -> Tensor:
        return stand_in.memory.settle(cause).view(stand_in.shape).detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return grad, None


def _view(func: Any, args: Any, kwargs: Any) -> StandIn | None:
    """A view that keeps the elements and their order shares the memory."""
    kind, x = func.overloadpacket, args[0]
    if (kind not in _RESHAPES and kind not in _MAY_RESHAPE) or func is aten.view.dtype:
        return None
    shape = x.shape
    if kind is not aten.detach:
        view = func(torch.empty(shape, device="meta"), *args[1:], **kwargs)
        if view.numel() != x.numel() or not view.is_contiguous():
            return None
        shape = view.shape
    linked = (
        x.linked and kind is not aten.detach and x.memory.notes.with_grad == torch.is_grad_enabled()
    )
    return StandIn(x.memory, shape, x.dtype, x.device, linked)


def _put_off(func: Any, args: Any) -> StandIn | None:
    pure = _IN_PLACE.get(func, func)
    if func is aten.cat.default:
        if len(args) < 2 or args[1] not in (-1, args[0][0].dim() - 1):
            return None
        pure, args = concatenate, args[0]
    first = next((arg for arg in args if type(arg) is StandIn), None)
    # Without gradients, this may be the inside of a Function with a backward of its own.
    if first is None or first.memory.notes.with_grad != torch.is_grad_enabled():
        return None
    notes, result = first.memory.notes, _result(pure, args)
    if result is None or not result[1].is_floating_point:
        return None

    operands = []
    for arg in args:
        if type(arg) is StandIn:
            arg = arg.step() if arg.memory.notes is notes else None
            if arg is None:
                return None
        elif isinstance(arg, Tensor) and not _can_wait(arg, first.device, pure in PRODUCTS):
            return None
        operands.append(arg)
    step = Step(pure, tuple(operands), *result)
    in_place = func in _IN_PLACE
    if step.count > _MOST_STEPS:
        return None
    if in_place and (
        first is not args[0]
        or first.memory.real is not None
        or result != (first.shape, first.dtype)
    ):
        return None
    for operand in operands:
        if isinstance(operand, Tensor):
            notes.rely_on(operand)
    if in_place:
        first.memory.hold(step)
        return first
    return StandIn(Memory(notes, step), *result, first.device)


def _can_wait(operand: Tensor, device: torch.device, any_order: bool) -> bool:
    """An operand in another memory order would pass that on, and dropout's masks follow it."""
    if type(operand) not in (Tensor, torch.nn.Parameter) or operand.layout != torch.strided:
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
        if func is aten.sub.Tensor and {getattr(t, "dtype", type(t)) for t in args} & {
            bool,
            torch.bool,
        }:
            return None
        shape = _broadcast(getattr(a, "shape", ()), getattr(b, "shape", ()))
        with torch._C._DisableTorchDispatch():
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
        fits = all(type(a) is StandIn and a.dim() > 1 and a.shape[:-1] == start for a in args)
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
    declared = func._schema.arguments
    shared = {a.name for a in declared if a.alias_info is not None}  # written to, or viewed

    def real(value: Any, name: str) -> Any:
        if type(value) is StandIn:
            if func.overloadpacket in _SHAPE_ONLY:
                return torch.empty(value.shape, dtype=value.dtype, device=value.device)
            memory = value.memory
            if memory.step:
                memory.notes.cause = func
            values = memory.settle(func) if name in shared else memory.value()
            return values if values.shape == value.shape else values.view(value.shape)
        return [real(item, name) for item in value] if type(value) is list else value

    if torch.Tag.inplace_view in func.tags and type(args[0]) is StandIn:
        return _reshape_in_place(func, args, kwargs)
    given = [real(value, a.name) for value, a in zip(args, declared, strict=False)]
    out = func(*given, **{name: real(value, name) for name, value in kwargs.items()})
    if func._schema.is_mutable and isinstance(out, Tensor):
        return kwargs.get("out", args[0] if out is given[0] else out)
    return out


def _reshape_in_place(func: Any, args: Any, kwargs: dict[str, Any]) -> StandIn:
    x = args[0]
    if func.overloadpacket not in (aten.squeeze_, aten.unsqueeze_):
        name = func.overloadpacket.__name__
        raise RuntimeError(f"after accelerate(), message() cannot call {name}; use {name[:-1]}")
    with torch._C._DisableTorchDispatch():
        func(*args, **kwargs)
    return x
