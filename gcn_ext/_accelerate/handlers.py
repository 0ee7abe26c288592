"""The table of torch functions that the function mode offers to our kernels."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from .._graph.modes import in_dynamo


class Mode(Protocol):
    """What the tape of stand-ins needs of the function mode."""

    tape: Any

    def call(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any: ...
    def may_wait(self) -> bool: ...
    def moves_dropout(self) -> bool: ...


class Handler(NamedTuple):
    """What to try in place of a torch function."""

    # It gets the mode and the arguments, and gives NotImplemented to leave them to torch.
    run: Callable[..., Any]
    # It gets the mode and the positional arguments, and says quickly whether to try.
    is_worth: Callable[[Any, Any], bool] = lambda mode, args: not in_dynamo()
    takes_stand_ins: bool = False
    is_pure: bool = False  # the function gives a new tensor, and changes none of its inputs


HANDLERS: dict[object, Handler] = {}  # by the torch function
