"""Converts a model's modules in place, converts them back, and tells what they do."""

import sys
from importlib import import_module
from typing import TypeVar

from torch import fx, nn

from .._nn.options import Propagating
from .._torch import WATCHING, why_off
from . import attention, dense, indexing  # noqa: F401  (they register their handlers)
from .classes import Change, class_of, set_class
from .dropout import OwnDropout, redirect_graph
from .plan import RECORDS, WHOLE, Plan, describe
from .watch import Watched

Model = TypeVar("Model", bound=nn.Module)

CHANGES: list[type[Change]] = [OwnDropout, Watched]  # gcn_ext.pyg adds its own


def accelerate(model: Model, dropout: bool = False) -> Model:
    """Moves the model's work to our kernels wherever it fits them, in place.

    Parameters, state_dict keys and optimisers stay as they are. `report` tells what was done.
    With `dropout`, the model's dropout also runs on our kernel, whose masks are not torch's.
    """
    _check(model)
    seen: set[tuple[int, bool]] = set()

    def convert(module: nn.Module, is_outermost: bool) -> None:
        stock, before = class_of(module)
        wanted = tuple(
            change
            for change in CHANGES
            if change in before
            or ((dropout or change is not OwnDropout) and change.fits(module, stock, is_outermost))
        )
        if wanted != before:
            set_class(module, stock, wanted)
        if dropout and isinstance(module, fx.GraphModule):
            redirect_graph(module, on=True)
        is_outermost = is_outermost and Watched not in wanted
        for child in module.children():
            if (id(child), is_outermost) not in seen:
                seen.add((id(child), is_outermost))
                convert(child, is_outermost)

    convert(model, True)
    return model


def restore(model: Model) -> Model:
    """Undoes `accelerate`, dropout included, in place."""
    _check(model)
    for module in model.modules():
        stock, changes = class_of(module)
        if changes:
            set_class(module, stock, ())
            RECORDS.pop(module, None)
        if isinstance(module, fx.GraphModule):
            redirect_graph(module, on=False)
    return model


def report(model: nn.Module) -> dict[str, str]:
    """What the latest uncompiled call did, for each layer and for the functions that modules call.

    That is "accelerated", or else "accelerated in part: " or "unchanged: " and the reason.
    """
    _check(model)
    entries = {}
    for name, module in model.named_modules():
        plans = {"": [Plan(WHOLE)]} if isinstance(module, Propagating) else {}
        for change in reversed(CHANGES):
            expected = change.expected(module, change in class_of(module)[1])
            plans |= {entry: [plan] for entry, plan in expected.items()}
        plans |= RECORDS[module].plans if module in RECORDS else {}
        for entry, found in plans.items():
            entries[".".join(filter(None, (name, entry)))] = describe(found)
    if entries:
        return entries
    reason = "it has no graph layer or dropout, and has made no call that our kernels do faster"
    if not any(class_of(module)[1] for module in model.modules()):
        reason = "accelerate() has not been called on it"
    return {"": f"unchanged: {why_off(WATCHING) or reason}"}


def _check(model: object) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is a {type(model).__name__}; it must be a torch.nn.Module")
    if sys.modules.get("torch_geometric"):  # only then can a model hold its layers
        import_module("gcn_ext.pyg")
