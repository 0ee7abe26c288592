"""Changes what a module does by giving it a subclass of its class, and takes that back."""

from collections.abc import Callable
from functools import cache, wraps
from types import FunctionType
from typing import Any, ClassVar

from torch import nn
from torch.nn.utils import parametrize


class Mixin:
    """Stands before a stock class in the bases of a derived one."""

    _stock: ClassVar[Any]
    _mixins: ClassVar[tuple[type["Mixin"], ...]]

    @staticmethod
    def _wrap_forward(forward: Callable[..., Any]) -> Callable[..., Any] | None:
        """A mixin may return a function to call in its place. That gets its signature."""
        return None

    def __prepare_scriptable__(self) -> nn.Module:
        twin = as_stock(self, self._stock)
        return twin.__prepare_scriptable__() if hasattr(twin, "__prepare_scriptable__") else twin

    def __reduce_ex__(self: Any, protocol: Any) -> tuple[Any, ...]:
        if "_stock" not in vars(type(self)):  # somebody has derived from it in turn
            return super().__reduce_ex__(protocol)  # type: ignore[return-value]
        return new_derived, (self._stock, self._mixins), self.__getstate__()


@cache
def derived_class(stock: type, mixins: tuple[type[Mixin], ...]) -> Any:
    """It has the stock class's name, which printing, fx and summaries go by."""
    if not mixins:
        return stock
    names = {"__module__": stock.__module__, "__qualname__": stock.__qualname__}
    derived: Any = type(
        stock.__name__, (*mixins, stock), {"_stock": stock, "_mixins": mixins, **names}
    )
    for mixin in reversed(mixins):
        if isinstance(wrapper := mixin._wrap_forward(derived.forward), FunctionType):
            # Dynamo counts recompilations by code object, so each class gets its own.
            wrapper.__code__ = wrapper.__code__.replace(co_name=wrapper.__code__.co_name)
            derived.forward = wraps(derived.forward)(wrapper)
    return derived


def new_derived(stock: type, mixins: tuple[type[Mixin], ...]) -> Any:
    """Pickles name this function and the mixins."""
    return object.__new__(derived_class(stock, mixins))  # type: ignore[arg-type]


def class_of(module: nn.Module) -> tuple[Any, tuple[type[Mixin], ...]]:
    """The module's stock class and its mixins."""
    own: Any = parametrize.type_before_parametrizations(module)
    return (own._stock, own._mixins) if "_stock" in vars(own) else (own, ())


def set_class(module: nn.Module, stock: type, mixins: tuple[type[Mixin], ...]) -> None:
    new = derived_class(stock, mixins)  # type: ignore[arg-type]
    if parametrize.is_parametrized(module):  # torch's class must stay on top, to be taken off later
        new = type(type(module).__name__, (new,), dict(vars(type(module))))
    module.__class__ = new


def as_stock(module: Any, stock: type) -> Any:
    """A module of the stock class that shares this one's parameters, for TorchScript."""
    twin: Any = object.__new__(stock)
    twin.__dict__.update(module.__dict__)
    for name in ("propagate", "_warnings_given"):
        twin.__dict__.pop(name, None)
    if hasattr(twin, "_set_jittable_templates"):
        twin._set_jittable_templates()
    return twin
