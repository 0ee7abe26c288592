"""Recognises, from its source, a layer whose propagate is a sparse product."""

import ast
import inspect
import textwrap
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from torch_geometric.nn import MessagePassing

from ._handover import STEPS, replaced_step, sums_or_averages

_WEIGHTED = ("{w}.view(-1, 1) * x_j", "x_j if {w} is None else {w}.view(-1, 1) * x_j")
_FUSED = ("return spmm({a}, x, reduce=self.aggr)", "return spmm({a}, x[0], reduce=self.aggr)")


class Product(NamedTuple):
    weight: str | None  # the argument of propagate that holds the edge weights
    takes_matrix: bool  # whether a sparse matrix is simply multiplied, too


@cache
def product_of(stock: Any) -> Product | str:
    """The product that a class of layers computes, or the reason why it is not one."""
    for step in STEPS:
        if not getattr(stock, step).__module__.startswith("torch_geometric."):
            return f"it has its own {step}()"
    for step in ("aggregate", "update"):
        if getattr(stock, step) is not getattr(MessagePassing, step):
            return f"it has its own {step}()"
    # PyG replaces propagate with a compiled copy, in a module that it names after the class.
    compiled = stock.propagate.__module__.endswith("_propagate")
    if stock.propagate is not MessagePassing.propagate and not compiled:
        return "it has its own propagate()"

    parameters, body = _source(stock.message)
    first, body_of_fused = _source(stock.message_and_aggregate)
    takes_matrix = any(body_of_fused[-1] == line.format(a=first[0]) for line in _FUSED)
    if parameters == ["x_j"] and body == ["return x_j"]:
        return Product(None, takes_matrix)
    if len(parameters) == 2 and parameters[0] == "x_j" and not parameters[1].endswith(("_i", "_j")):
        weight = parameters[1]
        if any(body == ["return " + form.format(w=weight)] for form in _WEIGHTED):
            return Product(weight, takes_matrix)
    return "its message is not a neighbour's features times an edge weight"


def obstacle(layer: Any, stock: type) -> str | None:
    """Why `layer`, whose class is or was `stock`, must be left to PyG."""
    product = product_of(stock)
    if isinstance(product, str):
        return product
    if not sums_or_averages(layer):
        return f"its aggregation is {layer.aggr!r}, not a sum or a mean"
    step = replaced_step(layer, stock)
    # PyG sets an instance's propagate to one of its own when explain mode changes.
    own = getattr(layer.__dict__.get("propagate"), "__func__", layer.__dict__.get("propagate"))
    if own not in (None, type(layer)._orig_propagate, type(layer)._jinja_propagate):
        step = "propagate"
    return step and f"it has its own {step}()"


def _source(method: Callable[..., Any]) -> tuple[list[str], list[str]]:
    """The parameters after self, and the statements after the docstring."""
    function = ast.parse(textwrap.dedent(inspect.getsource(method))).body[0]
    assert isinstance(function, ast.FunctionDef)
    body = function.body[1:] if ast.get_docstring(function) else function.body
    return [a.arg for a in function.args.args[1:]], [ast.unparse(line) for line in body]
