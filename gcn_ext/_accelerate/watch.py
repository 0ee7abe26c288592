"""The one function mode, through which a model's own torch calls reach our kernels."""

import inspect
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from types import CodeType, FrameType, FunctionType
from typing import Any

import torch
import torch.utils.checkpoint
from torch import Tensor, fx, nn
from torch.overrides import handle_torch_function

from .._graph.modes import OwnMode, in_dynamo, is_eager, own_mode, without_own_mode
from .._ops.adjacency import GraphPart
from .._torch import MISSING, STAND_INS, WATCHING, saved_tensor_hooks, uncompiled
from .classes import Change, Method, Wrapper, class_of
from .edges.tape import Tape
from .handlers import HANDLERS, Handler
from .plan import KERNEL, Plan, record_of

# With fewer numbers in each input, the mode costs a model more time than our kernels save.
LARGE = 2048
# While this process holds parts of distributed graphs, what sees each call first, once for each.
ACROSS_RANKS: list[Callable[..., Any]] = []
_PASSED_ON: set[object] = set()  # functions that have turned out to need nothing of the mode
_RUN_AGAIN = vars(torch.utils.checkpoint), vars(torch.autograd.function)


def replace(
    name: str,
    run: Callable[..., Tensor | None],
    functions: Iterable[object],
    *more: Any,
    **flags: Any,
) -> None:
    """Has the mode offer their calls to `run`, which gives None to decline. `report` names them."""

    def handler(mode: "Watch", /, *args: Any, **kwargs: Any) -> Any:
        # torch takes other names for its arguments too, and a call with those stays as it is.
        out = run(mode, *args, **kwargs) if args and kwargs.keys() <= names else None
        if out is None:
            return NotImplemented
        if not _is_layer(mode.module):  # which has one entry for all its work
            record_of(mode.module).plans[entry] = moved
        return out

    names, entry, moved = set(inspect.signature(run).parameters), f"{name}()", [Plan(KERNEL)]
    HANDLERS.update(dict.fromkeys(functions, Handler(handler, *more, **flags)))


def _is_layer(module: nn.Module) -> bool:
    return hasattr(type(module), "propagate")


class Watch(OwnMode):
    """Sees the torch calls of one thread, while a method of an accelerated module runs."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module, self.is_traced = module, in_dynamo()
        self.tape: Tape | None = None
        self.is_for_layer = _is_layer(module)  # as for the network inside GINConv

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not in_dynamo():
            if ACROSS_RANKS:
                out = ACROSS_RANKS[0](self, func, args, kwargs or {})
                if out is not NotImplemented:
                    return out
            if func in _PASSED_ON and not self.tape:
                return func(*args, **kwargs) if kwargs else func(*args)
            if type(func) is FunctionType and not _is_in_torch(func.__globals__):
                func = _under_the_patch(func, sys._getframe(1))
            elif func not in HANDLERS:
                _PASSED_ON.add(func)
            if self.tape:
                return self.tape.call(self, func, args, kwargs or {})
        return self.call(func, args, kwargs or {})

    def call(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if func in HANDLERS and HANDLERS[func].is_worth(self, args) and self.may_replace():
            out = HANDLERS[func].run(self, *args, **kwargs)
            if out is not NotImplemented:
                return out
        return func(*args, **kwargs)

    def may_wait(self) -> bool:
        """Whether a call may give a stand-in."""
        return not (ACROSS_RANKS or STAND_INS in MISSING) and is_eager() and self.may_replace()

    def moves_dropout(self) -> bool:
        return self.module.training and any(each.moves_dropout for each in class_of(self.module)[1])

    def may_replace(self) -> bool:
        """Checkpointing runs a function again after the mode is gone, and both runs must agree.

        So inside one, only a module that enters the mode itself has its calls replaced.
        """
        if in_dynamo():
            return self.is_traced
        return not is_checkpointed(watching.__code__)


def is_checkpointed(below: CodeType | None = None) -> bool:
    """Whether a checkpoint or an autograd Function has made this call, since that code began."""
    frame: FrameType | None = sys._getframe(2)
    while frame and frame.f_code is not below:
        if frame.f_globals is _RUN_AGAIN[0] or frame.f_globals is _RUN_AGAIN[1]:
            return True
        frame = frame.f_back
    return False


def _under_the_patch(func: FunctionType, caller: FrameType) -> Any:
    """A patched function of torch's names its patch to a mode, which must not run that again."""
    if caller.f_code is handle_torch_function.__code__ and (frame := caller.f_back):
        return (
            FunctionType(frame.f_code, frame.f_globals) if _is_in_torch(frame.f_globals) else func
        )
    name = next((name for name, value in vars(Tensor).items() if value is func), "")
    return getattr(Tensor.__base__, name, func)


def _is_in_torch(names: dict[str, Any]) -> bool:
    return bool(names.get("__name__", "").partition(".")[0] == "torch")


def watching(module: nn.Module, function: Method, /, *args: Any, **kwargs: Any) -> Any:
    """Calls a function inside the mode, on behalf of a module."""
    if WATCHING in MISSING:
        return function(*args, **kwargs)
    mode = None if in_dynamo() else own_mode()
    if mode is None:
        new = Watch(module)
        if not (in_dynamo() or STAND_INS in MISSING) and saved_tensor_hooks():
            new.tape = Tape()  # this may be a checkpoint's second run, and the first had a tape
        with new:
            if ACROSS_RANKS:
                given = (*args, *kwargs.values())
                new.part = next((value for value in given if isinstance(value, GraphPart)), None)
            out = function(*args, **kwargs)
        if new.tape:
            new.tape.close()
        return out
    if is_checkpointed(watching.__code__):
        return _as_outermost(mode, module, function, args, kwargs)
    outer, mode.module = mode.module, module
    try:
        return function(*args, **kwargs)
    finally:
        mode.module = outer


def _as_outermost(mode: Watch, module: nn.Module, function: Method, args: Any, kwargs: Any) -> Any:
    """A checkpoint runs this call again on its own, and both runs must save the same tensors.

    So nothing that the mode has seen before the call may decide what runs inside it.
    """
    before = mode.module, mode.is_for_layer, mode.tape
    mode.module, mode.is_for_layer = module, _is_layer(module)
    mode.tape = None if STAND_INS in MISSING else Tape(mode.tape)
    try:
        out = function(*args, **kwargs)
        if mode.tape:
            without_own_mode(mode.tape.close)
        return out
    finally:
        mode.module, mode.is_for_layer, mode.tape = before


def may_be_large(values: Any) -> bool:
    """Of the arguments of a call. Without any, or with an object that we do not know, it may be."""
    if ACROSS_RANKS:  # whose norms need the mode at any size
        return True
    is_known = False
    for value in values:
        if isinstance(value, Tensor):
            is_large = value.numel() >= LARGE
        elif value is None or isinstance(value, (int, float, str)):
            continue
        elif isinstance(value, Mapping):
            is_large = bool(value) and may_be_large(value.values())
        else:  # PyG's Data has its tensors in `stores`
            items = value if isinstance(value, (tuple, list)) else getattr(value, "stores", None)
            is_large = not isinstance(items, (tuple, list)) or (
                bool(items) and may_be_large(items[:8])
            )
        if is_large:
            return True
        is_known = True
    return not is_known


class Watched(Change):
    """For a module whose own methods may call torch functions that we have kernels for."""

    @staticmethod
    def fits(module: nn.Module, stock: Any, is_outermost: bool) -> bool:
        return can_be_watched(module, stock) and (
            is_outermost
            or (_is_norm(stock) and "gcn_ext.distributed" in sys.modules)
            or (not is_torchs(stock.forward) and next(module.children(), None) is not None)
        )

    @staticmethod
    def wrappers(stock: Any) -> dict[str, Wrapper]:
        return dict.fromkeys(methods_of(stock), _watched_if_large)


def _is_norm(stock: type) -> bool:
    homes = "torch.nn.modules.batchnorm", "torch_geometric.nn.norm"
    return any(base.__module__.startswith(homes) for base in stock.__mro__)


_watching_uncompiled = uncompiled(watching)


def _watched_if_large(inner: Method) -> Method:
    def method(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if ACROSS_RANKS:  # compiled code would not show the mode its norms
            return _watching_uncompiled(module, inner, module, *args, **kwargs)
        if not in_dynamo() and may_be_large((*args, *kwargs.values()) if kwargs else args):
            return watching(module, inner, module, *args, **kwargs)
        return inner(module, *args, **kwargs)

    return method


def is_torchs(thing: object) -> bool:
    return _package(thing) == "torch"


def _package(thing: object) -> str:
    return str(getattr(thing, "__module__", "")).partition(".")[0]


def can_be_watched(module: nn.Module, stock: Any) -> bool:
    """Not torch's wrappers and generated classes, and not our own layers, which need no help."""
    if isinstance(module, (fx.GraphModule, torch.jit.ScriptModule)) or "forward" in vars(module):
        return False
    if is_torchs(stock):
        return stock.__module__.startswith("torch.nn.modules.") and bool(methods_of(stock))
    return not stock.__module__.startswith("gcn_ext._nn.") and bool(methods_of(stock))


@cache
def methods_of(stock: Any) -> tuple[str, ...]:
    """`forward`, and the public methods that the model's authors have added, such as `decode`."""
    found = [] if stock.forward is nn.Module.forward else ["forward"]
    if hasattr(stock, "propagate"):  # a message-passing layer's are steps of its forward
        return tuple(found)
    for base in stock.__mro__:
        if not is_torchs(base) and _package(base) in (_package(stock), "torch_geometric"):
            found += [
                name
                for name, value in vars(base).items()
                if type(value) is FunctionType and value is getattr(stock, name)
                if not (name.startswith("_") or hasattr(nn.Module, name))
            ]
    return tuple(found)
