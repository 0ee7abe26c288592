"""A validated edge list, with the structures that are derived from it."""

import weakref
from collections.abc import Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._native import Csr, backend_for
from .checks import check_size


class Loops(NamedTuple):
    per_node: Tensor | None  # the number of self loops; None if there are none
    keep: Tensor | None  # False for each loop that a later one repeats; None if none is repeated


class Constants:
    """Edge weights that never change (None for ones), and the matrices made from them."""

    __slots__ = ("__weakref__", "any_negative", "kept", "shared", "weight")

    def __init__(self, weight: Tensor | None) -> None:
        self.weight = weight
        self.any_negative = weight is not None and bool((weight < 0).any())
        self.shared = weight is not None and backend_for(weight.device).share(
            [weight], weight.device, wait=True
        )
        self.kept: dict[Hashable, Any] = {}

    @staticmethod
    def copy_of(weight: Tensor) -> "Constants":
        with torch.inference_mode(False):
            copy = weight.detach().clone(memory_format=torch.contiguous_format)
        constants = _weights[copy.device, copy.data_ptr()] = Constants(copy)
        return constants

    @staticmethod
    def owner_of(weight: Tensor) -> "Constants | None":
        found = _weights.get((weight.device, weight.data_ptr()))
        return found if found and _same_view(found.weight, weight) else None


class Topology:
    """Holds a private copy of the edges, so nothing that the caller does later can reach a kernel.

    Derived structures are made on first use. Two threads may both make one, which is harmless,
    whereas a lock could be inherited shut by a forked process.
    """

    def __init__(self, source: Tensor, target: Tensor, num_sources: int, num_targets: int) -> None:
        device, count = source.device, source.shape[0]
        self.backend = backend = backend_for(device)
        check_size(max(num_sources, num_targets), count, device, backend.memory(device))
        self.num_sources, self.num_targets = num_sources, num_targets
        # Autograd cannot save an inference tensor, and a later call may train.
        with torch.inference_mode(False):
            self.edges = narrowed(source, target, num_sources, num_targets)
            self.source, self.target = self.edges.unbind()

        self.key = object()  # names this topology in a Constants without keeping it alive
        self.unweighted = Constants(None)
        self.recent = self.unweighted  # the constant weights that a call last passed
        self._csr: list[Csr | None] = [None, None]
        self._loops: Loops | None = None
        _topologies[device, self.edges.data_ptr()] = self
        self.shared = None
        if backend.asynchronous:
            derived = [*self.csr(False).tensors(), *self.csr(True).tensors(), *self.loops()]
            self.shared = backend.share([self.edges, *derived], device, wait=True)

    @staticmethod
    def owner_of(edges: Tensor, num_sources: int, num_targets: int) -> "Topology | None":
        """The topology whose private copy `edges` is, after a passage through torch.ops."""
        found = _topologies.get((edges.device, edges.data_ptr()))
        if found and (found.num_sources, found.num_targets) == (num_sources, num_targets):
            return found if _same_view(found.edges, edges) else None
        return None

    def borrow(self) -> "Topology":
        """Call before reading any of its tensors, since this may be another CUDA stream."""
        if self.shared:
            self.backend.borrow(self.shared, self.edges.device)
        return self

    def has_edges(self, source: Tensor, target: Tensor) -> bool:
        same = self.backend.same
        return same(source, self.source) and same(target, self.target)

    def csr(self, transposed: bool) -> Csr:
        """Rows are targets or, if `transposed`, sources."""
        csr = self._csr[transposed]
        if csr is None:
            sides = [(self.target, self.num_targets), (self.source, self.num_sources)]
            (row, rows), (col, columns) = sides[::-1] if transposed else sides
            csr = self._csr[transposed] = self.backend.compress(row, col, rows, columns)
        return csr

    def in_csr_order(self, per_edge: Tensor, transposed: bool) -> Tensor:
        csr = self.csr(transposed)
        if csr.presorted:
            return per_edge
        row = self.source if transposed else self.target
        return per_edge.index_select(0, self.backend.order(csr, row))

    def loops(self) -> Loops:
        if self._loops is None:
            with torch.inference_mode(False):
                self._loops = self._find_loops()
        return self._loops

    def _find_loops(self) -> Loops:
        is_loop = self.source == self.target
        if self.num_sources != self.num_targets or not is_loop.any():
            return Loops(None, None)
        place = is_loop.nonzero().squeeze(1)
        node = self.source[place].long()
        count = torch.bincount(node, minlength=self.num_targets)
        if count.max() == 1:
            return Loops(count.int(), None)
        last = torch.zeros_like(count).scatter_reduce_(0, node, place, "amax")
        return Loops(count.int(), is_loop.logical_not_().index_fill_(0, last[node], True))


_Address = tuple[torch.device, int]
_topologies: "weakref.WeakValueDictionary[_Address, Topology]" = weakref.WeakValueDictionary()
_weights: "weakref.WeakValueDictionary[_Address, Constants]" = weakref.WeakValueDictionary()


def narrowed(source: Tensor, target: Tensor, num_sources: int, num_targets: int) -> Tensor:
    """A checked copy of the edges, as int32 [2, E]."""
    edges = source.new_empty((2, source.shape[0]), dtype=torch.int32)
    narrow = backend_for(source.device).narrow
    if not narrow(source, num_sources, edges[0]):
        raise _bad_index("source", source, num_sources)
    if not narrow(target, num_targets, edges[1]):
        raise _bad_index("target", target, num_targets)
    return edges


def _same_view(owned: Tensor | None, other: Tensor) -> bool:
    return (
        owned is not None
        and (owned.data_ptr(), owned.dtype, owned.shape, owned.stride())
        == (other.data_ptr(), other.dtype, other.shape, other.stride())
        and not other.is_neg()
    )


def _bad_index(role: str, indices: Tensor, limit: int) -> IndexError:
    wide = indices.long()
    edge = int(((wide < 0) | (wide >= limit)).nonzero()[0])
    node = int(indices[edge])
    fix = "ids cannot be negative" if node < 0 else "ids count from 0 and must be below num_nodes"
    return IndexError(
        f"edge {edge} of edge_index has {role} {node}, but there are {limit} nodes; {fix}"
    )
