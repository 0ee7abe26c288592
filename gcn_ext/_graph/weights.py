"""Edge weights that do not change, and what has been computed from them."""

import weakref
from collections.abc import Hashable
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from .._native.backend import Backend, Shared
from .modes import stamp_of

if TYPE_CHECKING:
    from .._C import Matrix

Values = tuple[Tensor | None, Tensor | None]  # of the edges, in their order, and of the diagonal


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
        self._latest: tuple[Tensor, object, object] | None = None  # copy, identity, stamp

    def derived(self, weight: Tensor | None) -> Derived | None:
        """None unless `weight` is one of the copies, or None."""
        if weight is None:
            return self.unweighted
        reference, derived = self._copies.get(weight.data_ptr(), (None, None))
        copy = reference() if reference else None
        return derived if copy is weight or (copy is not None and same_view(copy, weight)) else None

    def copy(self, weight: Tensor, may_read: bool = True) -> Tensor:
        with torch.inference_mode(False):
            copy = stays_put(weight.detach().clone(memory_format=torch.contiguous_format))
        # Nothing that is derived may hold `copy` itself, or it would never be freed.
        shared = self._backend.share([copy.detach()], copy.device)
        copies, address = self._copies, copy.data_ptr()
        derived = Derived(may_read and bool((copy < 0).any()), shared)
        copies[address] = weakref.ref(copy, lambda _: copies.pop(address, None)), derived
        return copy

    def fixed(self, weight: Tensor, owner: Tensor | None = None) -> Tensor | None:
        """A copy of a call's weights: the same one as for the last call, if they are the same.

        The CPU compares them. A GPU trusts their version, and gives None where it cannot.
        `owner` is the sparse matrix whose values they are.
        """
        if self.derived(weight):
            return weight
        latest, backend, stamp = self._latest, self._backend, None
        # As in the cache. Weights of shape [E, 1] come as a new view on every call.
        owner = owner if owner is not None else weight if weight._base is None else weight._base
        if not backend.asynchronous:
            if latest and latest[0].dtype == weight.dtype and torch.equal(latest[0], weight):
                return latest[0]
        # Optimisers, inference mode and replays may write to weights without counting a version.
        elif owner.requires_grad or weight.is_inference() or backend.is_capturing(weight.device):
            return None
        else:
            stamp = stamp_of(weight)
            if latest and latest[1] is vars(owner) and latest[2] == stamp:
                return latest[0]
        copy = self.copy(weight, may_read=not backend.asynchronous)
        self._latest = copy, vars(owner), stamp
        return copy


def stays_put(tensor: Tensor) -> Tensor:
    """torch._dynamo.mark_static_address, without importing dynamo.

    A compiled CUDA graph then reads the tensor itself, by whose address we find it, not a copy.
    """
    tensor._dynamo_static_input_type = "unguarded"  # type: ignore[attr-defined]
    return tensor


def same_view(owned: Tensor, other: Tensor) -> bool:
    return (owned.data_ptr(), owned.dtype, owned.shape, owned.stride(), False) == (
        other.data_ptr(),
        other.dtype,
        other.shape,
        other.stride(),
        other.is_neg(),
    )
