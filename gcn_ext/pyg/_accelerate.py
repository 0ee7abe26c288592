"""Converts a model's layers in place, converts them back, and tells what they do."""

from typing import Any, TypeVar

import torch_geometric.nn as pyg
from torch import nn

from ._classes import class_of, new_derived, set_class
from ._converted import Converted, is_product
from ._dropout import redirect
from ._handover import other_aggregation, own_code, own_method, own_step, reduction_of
from ._layers import GCNConv, SAGEConv
from ._report import forget, latest

Model = TypeVar("Model", bound=nn.Module)

_PUBLIC = {pyg.GCNConv: GCNConv, pyg.SAGEConv: SAGEConv}


def accelerate(model: Model, dropout: bool = False) -> Model:
    """Moves the model's message passing to our kernels wherever it fits them, in place.

    Parameters, state_dict keys and optimisers stay as they are. `report` tells what was done.
    With `dropout`, the model's dropout also runs on our kernel, whose masks are not torch's.
    """
    for layer in _layers(model).values():
        stock, mixins = class_of(layer)
        if _is_converted(layer) or _obstacle(layer):
            continue
        is_gcn_max = stock is pyg.GCNConv and reduction_of(layer) in ("max", "min")
        if stock in _PUBLIC and not own_step(layer, stock) and not is_gcn_max:
            _change(layer, _PUBLIC[stock], mixins)
            layer._was_stock = True  # tells it from a layer that the user made of this class
        else:
            _change(layer, stock, (*mixins, Converted))
    if dropout:
        redirect(model, on=True)
    return model


def restore(model: Model) -> Model:
    """Undoes `accelerate`, dropout included, in place."""
    layers = _layers(model).values()
    redirect(model, on=False)
    for layer in layers:
        stock, mixins = class_of(layer)
        if vars(layer).pop("_was_stock", False):
            _change(layer, stock.__base__ if stock in _PUBLIC.values() else stock, ())
        elif mixins:
            _change(layer, stock, ())
    return model


def report(model: nn.Module) -> dict[str, str]:
    """For each message-passing layer, by name, what its latest uncompiled call did.

    That is "accelerated", or else "accelerated in part: " or "unchanged: " and the reason.
    """
    return {name: _outcome(layer) for name, layer in _layers(model).items()}


def _layers(model: nn.Module) -> dict[str, Any]:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is a {type(model).__name__}; it must be a torch.nn.Module")
    return {
        name: layer
        for name, layer in model.named_modules()
        if isinstance(layer, pyg.MessagePassing)
    }


def _is_converted(layer: nn.Module) -> bool:
    return isinstance(layer, (Converted, GCNConv, SAGEConv))


def _change(layer: Any, stock: type, mixins: tuple[Any, ...]) -> None:
    is_wrapped = own_method(layer, "propagate")
    set_class(layer, stock, mixins)
    vars(layer).pop("_warnings_given", None)
    if not is_wrapped:
        vars(layer).pop("propagate", None)
        layer._set_jittable_templates()
        if layer.explain or layer.decomposed_layers != 1:
            layer.propagate = layer._orig_propagate
    forget(layer)


def _obstacle(layer: Any) -> str | None:
    """Why no call of the layer could run on our kernels."""
    if reason := own_method(layer, "propagate") or own_step(
        layer, pyg.MessagePassing, ("aggregate",)
    ):
        return reason
    return None if reduction_of(layer) else other_aggregation(layer)


def _outcome(layer: Any) -> str:
    if found := latest(layer):
        return found
    public = next((stock for stock, ours in _PUBLIC.items() if isinstance(layer, ours)), None)
    reason = _obstacle(layer)
    if reason is None and not _is_converted(layer):
        reason = "accelerate() has not been called on it"
    elif reason is None and public:
        reason = own_step(layer, public)
    elif (
        reason is None
        and not is_product(layer)
        and (not layer._whole_class or own_code(layer, layer._whole_class))
    ):
        reason = "its first call will show whether its message fits our kernels"
    return f"unchanged: {reason}" if reason else "accelerated"


def _new_converted(stock: type) -> Any:
    """Pickles of the first release name this function."""
    return new_derived(stock, (Converted,))
