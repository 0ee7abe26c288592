"""The subclass that `accelerate` gives a layer. Each call takes the first way that fits it.

The ways are a whole layer of _whole.py, a product of _product.py, the stand-ins of _deferred.py,
and PyG's own code.
"""

import inspect
from collections.abc import Callable
from typing import Any, ClassVar

from torch_geometric.nn import MessagePassing

from .._graph.graph import Graph
from .._ops.adjacency import Part
from ._classes import Mixin, as_stock
from ._deferred import propagate_deferred, why_not_deferred
from ._dropout import unwatched
from ._handover import for_pyg, own_code, own_step, reduction_of, why_pyg
from ._product import Product, multiply, product_of
from ._report import begin, record
from ._whole import WHOLE


class Converted(Mixin):
    """Stands before a stock class, `_stock`, in the bases of its converted form."""

    _product: ClassVar[Product | None]
    _whole_class: ClassVar[type | None]  # the class of PyG's whose forward this one has

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls._product, cls._whole_class = product_of(cls._stock), _owner_of(cls._stock.forward)

    @staticmethod
    def _wrap_forward(forward: Callable[..., Any]) -> Callable[..., Any]:
        owner, names = _owner_of(forward), list(inspect.signature(forward).parameters)[1:]
        whole = owner and WHOLE[owner]

        def accelerated_forward(self: Any, *args: Any, **kwargs: Any) -> Any:
            begin(self)
            if owner and whole and not own_code(self, owner):
                out = unwatched(whole, self, *args, **kwargs)
                if out is not None:
                    record(self, None)
                    return out
            if any(isinstance(value, (Graph, Part)) for value in (*args, *kwargs.values())):
                args, kwargs = _without_graphs(self, names, args, kwargs)
            return forward(self, *args, **kwargs)

        return accelerated_forward

    def propagate(self: Any, edge_index: Any, *arguments: Any, **named: Any) -> Any:
        if Converted not in type(self).__mro__:  # a wrapper of the user's has outlived `restore`
            return type(self).propagate(self, edge_index, *arguments, **named)
        if isinstance(edge_index, (Graph, Part)):
            edge_index = for_pyg(self, edge_index, None)[0]
        reason = why_pyg(self, edge_index) or own_step(self, MessagePassing, ("aggregate",))
        if arguments:
            reason = reason or "it calls propagate() with arguments that have no names"
        if reason is None:
            if is_product(self):
                out = unwatched(
                    multiply, self, type(self)._product, edge_index, named, reduction_of(self)
                )
                if out is not None:
                    record(self, None)
                    return out
            reason = why_not_deferred(self, edge_index, named)
        if reason is None:
            return propagate_deferred(self, edge_index, named)
        record(self, reason)
        if self._explain or self._decomposed_layers != 1:
            return self._stock._orig_propagate(self, edge_index, *arguments, **named)
        return self._stock.propagate(self, edge_index, *arguments, **named)

    # PyG switches between these two when explain mode changes.
    _orig_propagate = _jinja_propagate = propagate

    def _set_jittable_templates(self, raise_on_error: bool = False) -> None:
        as_stock(self, self._stock)  # which compiles the stock class's propagate instead


def is_product(layer: Any) -> bool:
    product = type(layer)._product  # torch 2.6 cannot export a read of it through the instance
    if (
        product is None
        or type(layer).message is not product.message
        or own_step(layer, layer._stock)
    ):
        return False
    return type(layer).update is MessagePassing.update


def _owner_of(forward: Callable[..., Any]) -> type | None:
    return next((owner for owner in WHOLE if owner.forward is forward), None)  # type: ignore[attr-defined]


def _without_graphs(
    layer: Any, names: list[str], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """For a forward that expects an edge_index. One that calls it `graph` may well want ours."""
    given = dict(zip(names, args, strict=False)) | kwargs
    changed: dict[str, Any] = {}
    for name, value in given.items():
        if isinstance(value, (Graph, Part)) and name != "graph":
            changed[name], weight = for_pyg(layer, value, given.get("edge_weight"))
            if "edge_weight" in names:
                changed["edge_weight"] = weight
            elif weight is not None:
                raise TypeError(
                    f"this Graph has weights, but {type(layer).__name__} takes no edge_weight; "
                    "pass graph.edge_index"
                )
    args = tuple(
        changed.pop(names[i], value) if i < len(names) else value for i, value in enumerate(args)
    )
    return args, kwargs | changed
