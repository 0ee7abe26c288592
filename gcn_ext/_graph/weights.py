"""Edge weights that do not change, and what has been computed from them."""

import weakref
from collections.abc import Hashable
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from .._native.backend import Backend, Shared
from .._torch import stays_put
from .modes import outside_inference

if TYPE_CHECKING:
    from .._C import Matrix


class Values(NamedTuple):
    """A normalised matrix. None stands for values of 1, and for no diagonal."""

    edges: Tensor | None  # in their order
    diagonal: Tensor | None
    # For a graph without weights, it may also be diag(row) (A + diag(loops)) diag(column).
    factors: tuple[Tensor, Tensor | None, Tensor | None] | None = None


class Derived:
    """What is kept for one set of weights, for as long as they live."""

    def __init__(self, any_negative: bool = False, shared: Shared | None = None) -> None:
        self.any_negative, self.shared = any_negative, shared
        self.values: dict[Hashable, tuple[Values, Shared | None]] = {}
        self.matrices: dict[Hashable, tuple[Matrix, Shared | None]] = {}


class FixedWeights:
    """The private copies of weights that one topology has been given."""

    def __init__(self, backend: Backend) -> None:
        self._backend, self.unweighted = backend, Derived()
        self._copies: dict[int, tuple[weakref.ref[Tensor], Derived]] = {}
        self._latest: Tensor | None = None

    def derived(self, weight: Tensor | None) -> Derived | None:
        """None unless `weight` is one of the copies, or None."""
        if weight is None:
            return self.unweighted
        reference, derived = self._copies.get(weight.data_ptr(), (None, None))
        copy = reference() if reference else None
        return derived if copy is weight or (copy is not None and same_view(copy, weight)) else None

    def copy(self, weight: Tensor) -> Tensor:
        with outside_inference():
            copy = stays_put(weight.detach().clone(memory_format=torch.contiguous_format))
        copies, address, derived = self._copies, copy.data_ptr(), Derived()
        if self._backend.asynchronous:  # the CPU looks for negative degrees in any case
            # Nothing that is derived may hold `copy` itself, or it would never be freed.
            shared = self._backend.share([copy.detach()], copy.device)
            derived = Derived(bool((copy < 0).any()), shared)
        copies[address] = weakref.ref(copy, lambda _: copies.pop(address, None)), derived
        return copy

    def fixed(self, weight: Tensor) -> Tensor | None:
        """A copy of a call's weights: the same one as for the last call, if they are equal.

        A GPU gives None, since normalising them again costs less than waiting for a comparison.
        """
        if self.derived(weight):
            return weight
        if self._backend.asynchronous:
            return None
        latest = self._latest
        if latest is None or latest.dtype != weight.dtype or not torch.equal(latest, weight):
            latest = self._latest = self.copy(weight)
        return latest

    def nbytes(self, entries: int) -> int:
        """About all that is kept. A matrix may have a second copy of its columns and values."""
        total = 0
        for _, each in [(None, self.unweighted), *self._copies.values()]:
            total += 8 * len(each.values) + 12 * len(each.matrices) + 4
        return entries * total

    def borrow(self) -> None:
        for _, derived in list(self._copies.values()):
            if derived.shared:
                derived.shared.borrow()


def same_view(owned: Tensor, other: Tensor) -> bool:
    return (owned.data_ptr(), owned.dtype, owned.shape, owned.stride(), False) == (
        other.data_ptr(),
        other.dtype,
        other.shape,
        other.stride(),
        other.is_neg(),
    )
