"""Changes what a module does by giving it a subclass of its class, and takes that back."""

from collections.abc import Callable
from functools import cache, update_wrapper
from types import FunctionType, MethodType
from typing import Any

from torch import nn
from torch.nn.utils import parametrize

from .plan import Plan

Method = Callable[..., Any]
Wrapper = Callable[[Method], Method]  # from the method to call next, to the one that comes first
Changes = tuple[type["Change"], ...]  # the outermost first
# Printing, fx, summaries and TorchScript go by these.
_COPIED = "__module__", "__qualname__", "__doc__", "__firstlineno__", "__annotations__"


class Change:
    """One thing that `accelerate` can do to a module. Pickles name the subclasses."""

    moves_dropout = False

    @staticmethod
    def fits(module: nn.Module, stock: Any, is_outermost: bool) -> bool:
        raise NotImplementedError

    @staticmethod
    def wrappers(stock: Any) -> dict[str, Wrapper]:
        """By the names of the methods."""
        return {}

    @staticmethod
    def prepare(module: Any) -> None:
        """Does what a compiler cannot, in case one makes the first call."""

    @staticmethod
    def expected(module: Any, is_applied: bool) -> dict[str, Plan]:
        """The entries of `report` until there has been a call."""
        return {}


def class_of(module: nn.Module) -> tuple[Any, Changes]:
    """The module's stock class, and the changes that have been made to it."""
    own: Any = parametrize.type_before_parametrizations(module)
    return vars(own).get("_derived_from", (own, ()))


def has_change(module: nn.Module, change: type[Change]) -> bool:
    return change in getattr(type(module), "_derived_from", (None, ()))[1]


def set_class(module: Any, stock: type, changes: Changes) -> None:
    old, new = type(module), derived_class(stock, changes)
    if parametrize.is_parametrized(module):  # torch's class must stay on top, to be taken off later
        new = type(old.__name__, (new,), dict(vars(old)))
    # A module may hold one of its own methods, as PyG's layers do after explain mode.
    for key, value in vars(module).items():
        if isinstance(value, MethodType) and value.__self__ is module:
            names = (name for name in dir(old) if getattr(old, name, None) is value.__func__)
            if name := next(names, None):
                vars(module)[key] = MethodType(getattr(new, name), module)
    module.__class__ = new
    for change in changes:
        change.prepare(module)


def derived_class(stock: Any, changes: Any) -> Any:
    if not changes:
        return stock
    names = sorted({name for change in changes for name in change.wrappers(stock)})
    return _derive(stock, changes, tuple((name, getattr(stock, name)) for name in names))


@cache
def _derive(stock: Any, changes: Changes, originals: tuple[tuple[str, Method], ...]) -> type:
    """`originals` is in the key because PyG replaces methods when it first makes a layer."""

    def as_stock(name: str) -> Method:
        def method(module: Any, *args: Any, **kwargs: Any) -> None:
            if "_derived_from" not in vars(type(module)):  # somebody has derived from it in turn
                return getattr(stock, name)(module, *args, **kwargs)
            module.__class__ = stock
            getattr(module, name)(*args, **kwargs)
            own, more = class_of(module)
            return set_class(module, own, changes + more)

        return update_wrapper(method, getattr(stock, name))

    def reduce(module: Any, protocol: int) -> Any:
        is_plain = (stock.__reduce_ex__, stock.__reduce__) == (
            object.__reduce_ex__,
            object.__reduce__,
        )
        if is_plain and "_derived_from" in vars(type(module)):
            return new_derived, (stock, changes), module.__getstate__()
        return stock.__reduce_ex__(module, protocol)

    namespace = {name: getattr(stock, name) for name in _COPIED if hasattr(stock, name)}
    namespace |= {name: as_stock(name) for name in ("__init__", "__setstate__")}
    namespace |= {"_derived_from": (stock, changes), "__reduce_ex__": reduce}
    for name, _ in originals:
        found = [change.wrappers(stock).get(name) for change in changes]
        namespace[name] = override(stock, name, *filter(None, found))
    return type(stock)(stock.__name__, (stock,), namespace)


def new_derived(stock: type, changes: Changes) -> Any:
    """Pickles name this function."""
    return object.__new__(derived_class(stock, changes))


def override(stock: type, name: str, *wrappers: Wrapper) -> Method:
    """A method that goes through the wrappers to whatever `stock` has under that name by then."""

    def to_stock(module: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(stock, name)(module, *args, **kwargs)

    _wrapped = to_stock
    for wrapper in reversed(wrappers):
        _wrapped = wrapper(_wrapped)
        _wrapped.__code__ = _wrapped.__code__.replace()  # dynamo counts recompilations by code

    def method(module: Any, /, *args: Any, **kwargs: Any) -> Any:
        return _wrapped(module, *args, **kwargs)

    # TorchScript reads the source of the function that a method wraps, but the names in it from the
    # method itself. With the original's names it compiles the original, and leaves the model alone.
    original = getattr(stock, name)
    names = getattr(original, "__globals__", {})
    if cells := getattr(original, "__closure__", None):
        pairs = zip(original.__code__.co_freevars, cells, strict=True)
        if outer := {key: cell.cell_contents for key, cell in pairs if key != "__class__"}:
            names = names | outer
    copy = FunctionType(method.__code__.replace(), names, name, None, method.__closure__)
    return update_wrapper(copy, original)
