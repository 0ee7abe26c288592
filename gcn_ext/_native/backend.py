"""What a device must do, and the checks that all devices share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .buffers import DTYPE_CODES, address, feature_rows, sum_type, vector


@dataclass(eq=False, slots=True)
class Csr:
    """A sparsity pattern in int32. Only a back end makes one, from indices that it has checked."""

    rows: int
    columns: int
    rowptr: Tensor
    col: Tensor
    presorted: bool  # the entries are in the caller's order
    order: Tensor | None = None  # each entry's place in the caller's order, once it is known
    plan: Any = None  # the CUDA back end's

    def tensors(self) -> list[Tensor | None]:
        plan = [] if self.plan is None else [self.plan.segments, self.plan.hubs]
        return [self.rowptr, self.col, self.order, *plan]


class Matrix:
    """diag(row_scale) · values + diag(diagonal), in the type of sums. Each factor is optional."""

    def __init__(
        self,
        csr: Csr,
        dtype: torch.dtype,
        value: Tensor | None = None,
        row_scale: Tensor | None = None,
        diagonal: Tensor | None = None,
    ) -> None:
        if diagonal is not None and csr.rows != csr.columns:
            raise ValueError(f"a diagonal needs a square matrix, not {csr.rows} × {csr.columns}")
        self.csr = csr
        self.dtype = dtype
        self.device = device = csr.rowptr.device
        self.value = vector("edge_weight", value, csr.col.shape[0], dtype, device)
        self.row_scale = vector("row_scale", row_scale, csr.rows, dtype, device)
        self.diagonal = vector("diagonal", diagonal, csr.rows, dtype, device)
        buffers = csr.rowptr, csr.col, self.value, self.row_scale, self.diagonal
        self.addresses = (csr.rows, *map(address, buffers))
        # The CPU back end's.
        self.narrow_calls = 0
        self.grouped: tuple[Matrix, Tensor] | None = None


class Backend(ABC):
    """Index arguments are 1-D, and `owned` ones are int32 arrays that `narrow` has filled."""

    # Whether reading a value waits for the device. Such a back end does everything that needs a
    # read when a graph is built, and nothing of the kind in a call.
    asynchronous: bool

    @abstractmethod
    def memory(self, device: torch.device) -> int:
        """The device's memory in bytes."""

    @abstractmethod
    def narrow(self, indices: Tensor, limit: int, owned: Tensor) -> bool:
        """Copies int32 or int64 `indices` to `owned`. Returns whether all lie in [0, limit)."""

    @abstractmethod
    def same(self, indices: Tensor, owned: Tensor) -> bool:
        """Whether int32 or int64 `indices` equal `owned`."""

    @abstractmethod
    def compress(self, row: Tensor, col: Tensor, rows: int, columns: int) -> Csr:
        """The CSR of owned indices. Each row keeps its entries in the caller's order."""

    @abstractmethod
    def order(self, csr: Csr, row: Tensor) -> Tensor:
        """`csr.order`, for a CSR that was made from `row` and is not presorted."""

    def is_capturing(self, device: torch.device) -> bool:
        """If so, nothing may be read or kept: results have no values until they are replayed."""
        return False

    def share(self, tensors: list[Tensor | None], device: torch.device, wait: bool) -> Any:
        """A handle on tensors that were just computed and that calls on other streams may read.

        With `wait`, they are complete on return; without it, `borrow` orders the streams.
        """
        return None

    def borrow(self, shared: Any, device: torch.device) -> None:  # noqa: B027
        """Makes the tensors of a `share` safe to read on the current stream."""

    def aggregate(self, matrix: Matrix, x: Tensor, bias: Tensor | None, relu: bool) -> Tensor:
        """relu?(matrix @ x + bias), in the dtype of `x`."""
        x = feature_rows("x", x, matrix.csr.columns, matrix.device)
        if sum_type(x.dtype) != matrix.dtype:
            raise TypeError(f"a {matrix.dtype} matrix cannot multiply {x.dtype} features")
        width = x.shape[1]
        if bias is not None:
            bias = vector("bias", bias, width, matrix.dtype, matrix.device)
        return self.aggregate_into(matrix, x, bias, relu, x.new_empty(matrix.csr.rows, width))

    def sddmm(self, edges: Tensor, sources: int, targets: int, a: Tensor, b: Tensor) -> Tensor:
        """<a[target], b[source]> for owned `edges` [2, E], in the type of sums."""
        a = feature_rows("a", a, targets, edges.device)
        b = feature_rows("b", b, sources, edges.device)
        if a.dtype != b.dtype:
            raise TypeError(f"a is {a.dtype} but b is {b.dtype}; convert one with .to(dtype)")
        if a.shape[1] != b.shape[1]:
            raise ValueError(f"a has {a.shape[1]} features but b has {b.shape[1]}; they must agree")
        return self._sddmm(edges, a, b)

    @abstractmethod
    def aggregate_into(
        self, matrix: Matrix, x: Tensor, bias: Tensor | None, relu: bool, out: Tensor
    ) -> Tensor:
        """The kernel alone. It checks nothing: `out` is contiguous, and the rest as above."""

    @abstractmethod
    def _sddmm(self, edges: Tensor, a: Tensor, b: Tensor) -> Tensor: ...


def edge_addresses(edges: Tensor, features: torch.dtype) -> tuple[int, ...]:
    count, sources = edges.shape[1], address(edges)
    return DTYPE_CODES[features], count, sources, sources + 4 * count
