"""What a device must do, beside running the kernels."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

import torch
from torch import Tensor

if TYPE_CHECKING:
    from .._C import Csr, EdgeList, Kernels


class Survey(NamedTuple):
    """A private copy of some edges, and what one pass over them found."""

    index: Tensor  # type: ignore[assignment]  # int32 [2, E]
    num_sources: int
    num_targets: int
    in_range: bool  # if not, the rest means nothing
    is_sorted: tuple[bool, bool]  # by target, by source
    loops: int
    tallies: "Tallies | None" = None


class Tallies(NamedTuple):
    """What a GPU counts in a survey. Each pair is for targets, then sources."""

    chunk: int
    degrees: Sequence[Tensor]  # after a zero
    long_rows: Sequence[list[int]]  # segments, hubs, slots


class Shared(Protocol):
    def borrow(self) -> None:
        """Makes some tensors that outlive a call safe to read on the current stream."""


class Backend(ABC):
    kernels: "Kernels"
    # Whether reading a value waits for the device. Such a back end reads once, when it surveys a
    # graph, and never in a call.
    asynchronous: bool

    @abstractmethod
    def memory(self, device: torch.device) -> int:
        """The device's memory in bytes."""

    @abstractmethod
    def survey(
        self, source: Tensor, target: Tensor, sources: int, targets: int, like: Tensor | None = None
    ) -> Survey | None:
        """None if the edges equal `like`, which an earlier survey copied."""

    @abstractmethod
    def same(self, indices: Tensor, owned: Tensor) -> bool:
        """Whether int32 or int64 `indices` equal the int32 vector `owned`."""

    @abstractmethod
    def compress(self, survey: Survey, transposed: bool) -> "Csr":
        """Rows are targets or, if `transposed`, sources. Each keeps its entries in their order."""

    @abstractmethod
    def edge_list(self, survey: Survey) -> "EdgeList": ...

    def is_capturing(self, device: torch.device) -> bool:
        """If so, nothing may be read: results have no values until they are replayed."""
        return False

    def may_keep(self, device: torch.device) -> bool:
        """Whether a tensor that is made now may outlive the call."""
        return True

    def share(self, made: Sequence["Tensor | Csr | None"], device: torch.device) -> Shared | None:
        """For what was just computed, and will be read by later calls on any stream."""
        return None


def sides(survey: Survey, transposed: bool) -> tuple[Tensor, Tensor, int, int]:
    """Each entry's row and column, and the numbers of rows and columns."""
    source, target = survey.index.unbind()
    if transposed:
        return source, target, survey.num_sources, survey.num_targets
    return target, source, survey.num_targets, survey.num_sources
