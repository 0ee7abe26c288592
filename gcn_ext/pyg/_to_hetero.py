"""What `accelerate` does to a model from to_hetero, whose forward torch.fx writes from a graph.

The model keeps its graph and its code. A second forward is written from a copy of the graph, in
which each layer's SAGEConv calls and their sums are one step. It runs inside the function mode.
"""

import copy
import weakref
from collections.abc import Sequence
from operator import getitem
from typing import Any

import torch
import torch_geometric.nn as pyg
from torch import Tensor, fx

from .._accelerate.classes import Change, Method, Wrapper, class_of, set_class
from .._accelerate.watch import watching
from .._graph.modes import in_dynamo, is_eager, without_own_mode
from ._sage_sums import Call, Sum, fused_sums

Tree = int | tuple["Tree", "Tree"]  # the place of a call, or the sum of two trees
_RELUS = "relu", torch.relu, torch.nn.functional.relu
_REWRITTEN: "weakref.WeakKeyDictionary[Method, Method]" = weakref.WeakKeyDictionary()  # by forward


class Rewritten(Change):
    @staticmethod
    def fits(module: Any, stock: Any, is_outermost: bool) -> bool:
        if stock.__bases__ != (fx.GraphModule,):  # each such module has a class of its own
            return False
        return any(isinstance(inner, pyg.MessagePassing) for inner in module.modules())

    @staticmethod
    def wrappers(stock: Any) -> dict[str, Wrapper]:
        return {
            "forward": _rewritten,
            "recompile": _on_its_own_class,
            "__copy__": _changed_alike,
            "__deepcopy__": _changed_alike,
        }

    @staticmethod
    def prepare(module: fx.GraphModule) -> None:
        graph = copy.deepcopy(module.graph)
        for calls in _layers(module, graph):
            _join(graph, calls)
        _REWRITTEN[class_of(module)[0].forward] = type(fx.GraphModule(module, graph)).forward


def _rewritten(inner: Method) -> Method:
    def forward(module: fx.GraphModule, /, *args: Any, **kwargs: Any) -> Any:
        if in_dynamo() or not is_eager():
            return inner(module, *args, **kwargs)
        function = _REWRITTEN.get(class_of(module)[0].forward, inner)
        return watching(module, function, module, *args, **kwargs)

    return forward


def _on_its_own_class(inner: Method) -> Method:
    """fx puts the new forward on the module's class, as it does whenever the module is saved."""

    def recompile(module: fx.GraphModule) -> Any:
        stock, changes = class_of(module)
        set_class(module, stock, ())
        try:
            return inner(module)
        finally:
            set_class(module, stock, changes)

    return recompile


def _changed_alike(inner: Method) -> Method:
    """fx gives a copy a new class."""

    def duplicate(module: fx.GraphModule, /, *args: Any) -> Any:
        twin = inner(module, *args)
        set_class(twin, class_of(twin)[0], class_of(module)[1])
        return twin

    return duplicate


def _layers(module: fx.GraphModule, graph: fx.Graph) -> list[list[fx.Node]]:
    """The runs of SAGEConv calls in which none takes the output of another."""
    runs: list[list[fx.Node]] = []
    for node in graph.nodes:
        if node.op != "call_module" or len(node.args) != 2 or node.kwargs:
            continue
        if isinstance(module.get_submodule(node.target), pyg.SAGEConv):
            if (
                runs
                and runs[-1][-1] is node.prev
                and set(runs[-1]).isdisjoint(node.all_input_nodes)
            ):
                runs[-1].append(node)
            else:
                runs.append([node])
    return runs


def _join(graph: fx.Graph, calls: list[fx.Node]) -> None:
    """Replaces the calls, the additions that follow them and the ReLUs of those by one node."""
    trees: dict[fx.Node, Tree] = {call: place for place, call in enumerate(calls)}
    replaced, node = list(calls), calls[-1].next
    while _adds_two_of(node, trees):
        trees[node] = trees.pop(node.args[0]), trees.pop(node.args[1])  # type: ignore[arg-type]
        replaced.append(node)
        node = node.next
    relus = [_only_relu(end) for end in trees]
    with graph.inserting_before(node):
        given = [(graph.get_attr(str(call.target)), *call.args) for call in calls]
        joined = graph.call_function(_sums, (given, list(trees.values()), list(map(bool, relus))))
        for place, (end, relu) in enumerate(zip(trees, relus, strict=True)):
            (relu or end).replace_all_uses_with(graph.call_function(getitem, (joined, place)))
    for old in reversed([*replaced, *filter(None, relus)]):
        graph.erase_node(old)


def _adds_two_of(node: fx.Node, trees: dict[fx.Node, Tree]) -> bool:
    if (
        node.target is not torch.add
        or node.kwargs
        or not len(node.args) == len(node.all_input_nodes) == 2
    ):
        return False
    return all(term in trees and len(term.users) == 1 for term in node.args)  # type: ignore[union-attr]


def _only_relu(node: fx.Node) -> fx.Node | None:
    """The ReLU that is all that reads this node, if there is one."""
    if len(node.users) != 1:
        return None
    (user,) = node.users
    is_relu = user.op in ("call_method", "call_function") and user.target in _RELUS
    return user if is_relu and user.args == (node,) and not any(user.kwargs.values()) else None


def _sums(calls: Sequence[Call], trees: Sequence[Tree], relus: Sequence[bool]) -> list[Tensor]:
    sums = [Sum(_places(tree), relu) for tree, relu in zip(trees, relus, strict=True)]
    if (fused := without_own_mode(fused_sums, calls, sums)) is not None:
        return fused
    outputs = {place: layer(x, graph) for place, (layer, x, graph) in enumerate(calls)}

    def total(tree: Tree) -> Tensor:
        return outputs.pop(tree) if isinstance(tree, int) else total(tree[0]) + total(tree[1])

    return [total(t).relu() if relu else total(t) for t, relu in zip(trees, relus, strict=True)]


def _places(tree: Tree) -> list[int]:
    return [tree] if isinstance(tree, int) else _places(tree[0]) + _places(tree[1])
