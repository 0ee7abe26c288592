"""Converts a model's layers in place, by giving each a subclass with a faster propagate."""

import weakref
from typing import Any, TypeVar

import torch_geometric.nn as pyg
from torch import Tensor, nn

from .._graph.modes import in_dynamo
from .._graph.sparse import is_sparse
from .._graph.topology import Edges
from .._native.tensors import promoted
from .._nn.inputs import bipartite_size
from .._ops.adjacency import adjacency_of
from .._ops.propagate import propagate
from .._ops.rule import Rule
from ._classes import Mixin, as_stock, class_of, new_derived, set_class
from ._dropout import redirect, unwatched
from ._handover import is_mean, needs_pyg
from ._layers import GCNConv, SAGEConv
from ._recognise import Product, obstacle, product_of

Model = TypeVar("Model", bound=nn.Module)

# These also fuse the normalisation and the dense product.
_WHOLE_LAYERS = {pyg.GCNConv: GCNConv, pyg.SAGEConv: SAGEConv}
# Many layers hand propagate a new edge_index on every call. While its graph is held here, the
# cache finds it again by content.
_latest: "weakref.WeakKeyDictionary[Any, Edges]" = weakref.WeakKeyDictionary()


def accelerate(model: Model, dropout: bool = False) -> Model:
    """Moves every layer whose message is a weighted sum or mean to our kernels, in place.

    Parameters, state_dict keys and optimisers stay as they are. `report` tells what was done.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is a {type(model).__name__}; it must be a torch.nn.Module")
    for layer in model.modules():
        if not isinstance(layer, pyg.MessagePassing) or _is_converted(layer):
            continue
        stock, mixins = class_of(layer)
        if obstacle(layer, stock) is None:
            whole = _WHOLE_LAYERS.get(stock)
            set_class(layer, whole or stock, mixins if whole else (*mixins, _Converted))
            layer.__dict__.pop("propagate", None)
            layer._set_jittable_templates()
            if layer.explain or layer.decomposed_layers != 1:
                layer.propagate = layer._orig_propagate
    if dropout:
        redirect(model, on=True)
    return model


def restore(model: Model) -> Model:
    """Undoes `accelerate`, in place."""
    redirect(model, on=False)
    for layer in model.modules():
        stock, mixins = class_of(layer)
        if isinstance(layer, pyg.MessagePassing) and (mixins or stock in _WHOLE_LAYERS.values()):
            set_class(layer, stock if mixins else stock.__base__, ())
    return model


def report(model: nn.Module) -> dict[str, str]:
    """For each message-passing layer, by name: "accelerated", or "unchanged: " and the reason."""
    found = {}
    for name, layer in model.named_modules():
        if isinstance(layer, pyg.MessagePassing):
            whole = (stock for stock, ours in _WHOLE_LAYERS.items() if isinstance(layer, ours))
            reason = obstacle(layer, next(whole, getattr(layer, "_stock", type(layer))))
            if reason is None and not _is_converted(layer):
                reason = "accelerate() has not been called on it"
            found[name] = f"unchanged: {reason}" if reason else "accelerated"
    return found


def _is_converted(layer: nn.Module) -> bool:
    return isinstance(layer, (_Converted, GCNConv, SAGEConv))


class _Converted(Mixin):
    """Stands before a stock class, `_stock`, in the bases of its converted form."""

    _product: Product

    def __init_subclass__(cls) -> None:
        cls._product = product_of(cls._stock)  # type: ignore[assignment]

    def propagate(self: Any, edge_index: Any, *arguments: Any, **named: Any) -> Tensor:
        stock = self._stock
        plain = isinstance(edge_index, Tensor) and not arguments
        if plain and not needs_pyg(self, stock, edge_index):
            out = unwatched(_multiply, self, edge_index, named)
            if out is not None:
                return out
        if self._explain or self._decomposed_layers != 1:
            return stock._orig_propagate(self, edge_index, *arguments, **named)
        return stock.propagate(self, edge_index, *arguments, **named)

    # PyG switches between these two when explain mode changes.
    _orig_propagate = _jinja_propagate = propagate

    def _set_jittable_templates(self, raise_on_error: bool = False) -> None:
        as_stock(self, self._stock)  # which compiles the stock class's propagate instead


def _new_converted(stock: type) -> Any:
    """Pickles of the first release name this function."""
    return new_derived(stock, (_Converted,))


def _multiply(layer: Any, graph: Tensor, named: dict[str, Any]) -> Tensor | None:
    """What propagate gives, or None for a call that is not a plain sparse product."""
    product, x = layer._product, named.get("x")
    x, root = x if isinstance(x, (tuple, list)) else (x, None)
    reverse = layer.flow == "target_to_source"
    weight = named.get(product.weight) if product.weight else None
    if not isinstance(x, Tensor) or not x.is_floating_point() or is_sparse(x) or x.dim() < 2:
        return None
    if layer.node_dim % x.dim() != x.dim() - 2:
        return None
    if reverse and (named.get("size") is not None or (root is not None and root is not x)):
        return None
    if is_sparse(graph):
        if reverse or not (product.takes_matrix and layer.fuse) or graph.dim() != 2:
            return None
        weight = None
    if weight is not None:
        if weight.is_complex() or weight.numel() != graph.shape[-1]:
            return None
        weight = weight.reshape(-1)
        x = x.to(promoted(x.dtype, weight.dtype))

    sizes = bipartite_size(x, root, graph, named.get("size"))
    adjacency = adjacency_of(graph, x.shape, sizes).weighted(weight)
    if not in_dynamo():
        _latest[layer] = adjacency.edges
    return propagate(adjacency, Rule(mean=is_mean(layer), reverse=reverse), x)
