"""Gives every tensor one process's gradient, though DistributedDataParallel averages some.

The gradient leaves the loss multiplied by the number of ranks, for the wrapper to divide. It is
divided here instead where it enters a part of the autograd graph that leads to no wrapped
parameter.
"""

import gc
import warnings
import weakref
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

from torch import Tensor, nn
from torch.nn.modules.module import register_module_module_registration_hook
from torch.nn.parallel import DistributedDataParallel

Node = Any  # of the autograd graph
_DIVIDES = "gcn_ext divides"  # a key in a node's metadata


@cache
def _wrappers() -> "weakref.WeakSet[DistributedDataParallel]":
    """torch keeps no list of them, and a parameter does not know its wrapper."""
    found = (o for o in gc.get_objects() if issubclass(type(o), DistributedDataParallel))
    return weakref.WeakSet(found)


def _notice_wrapper(parent: nn.Module, name: str, child: nn.Module | None) -> None:
    if isinstance(parent, DistributedDataParallel):
        _wrappers.cache_clear()


register_module_module_registration_hook(_notice_wrapper)


class Averaging:
    """Of the graph behind one loss. The loss's gradient must be multiplied by `factor`."""

    def __init__(self, root: Node, ranks: int) -> None:
        self.ranks = ranks
        wrapped = {id(p) for wrapper in _wrappers() for p in wrapper.parameters()}
        averaged: dict[Node, bool] = {}
        self.borders: list[tuple[Node, list[int]]] = []
        for node in _inputs_first(root):
            inputs = {i: averaged[n] for i, (n, _) in enumerate(node.next_functions) if n}
            # A reentrant checkpoint hides its parameters until the backward pass.
            hides = bool(wrapped) and node.name() == "CheckpointFunctionBackward"
            is_wrapped = id(getattr(node, "variable", None)) in wrapped
            averaged[node] = hides or is_wrapped or any(inputs.values())
            if averaged[node] and (places := [i for i, known in inputs.items() if not known]):
                self.borders.append((node, places))
        self.factor = ranks if averaged[root] else 1

    def start_backward(self) -> None:
        if self.borders or self.factor != self.ranks:
            warnings.warn(
                "mean_loss gives tensors outside DistributedDataParallel their exact gradient; do "
                "not divide it by the number of ranks, and sum that of a tensor which ranks share",
                stacklevel=1,
            )
        for node, places in self.borders:
            if _DIVIDES not in node.metadata:  # two losses may share a node
                hook = partial(_divided, node.metadata, places, self.ranks)
                node.metadata[_DIVIDES] = node.register_hook(hook)


def _divided(
    metadata: dict[str, Any], places: list[int], ranks: int, grads: Any, _: object
) -> tuple[Tensor | None, ...]:
    metadata.pop(_DIVIDES).remove()  # a later pass may come from another kind of loss
    return tuple(g / ranks if g is not None and i in places else g for i, g in enumerate(grads))


def _inputs_first(root: Node) -> Iterator[Node]:
    seen, path = {root}, [(root, iter(root.next_functions))]
    while path:
        node = next((n for n, _ in path[-1][1] if n and n not in seen), None)
        if node is None:
            yield path.pop()[0]
        else:
            seen.add(node)
            path.append((node, iter(node.next_functions)))
