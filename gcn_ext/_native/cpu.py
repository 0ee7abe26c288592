"""The CPU back end. It follows torch.set_num_threads on every call."""

import os

import torch
from torch import Tensor, get_num_threads

from .. import _C
from .backend import Backend, Csr, Matrix, edge_addresses
from .buffers import DTYPE_CODES, address, in_memory, sum_type

# Grouping rows by length (csrc/cpu/group.cpp) pays for narrow features, and costs a call or two.
_NARROW_BYTES = 128
_GROUP_AFTER = 5


class CpuBackend(Backend):
    asynchronous = False

    def memory(self, device: torch.device) -> int:
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")

    def narrow(self, indices: Tensor, limit: int, owned: Tensor) -> bool:
        indices = in_memory(indices.contiguous())
        wide = indices.dtype == torch.int64
        return _C.cpu.narrow_indices(
            address(indices), wide, owned.numel(), limit, address(owned), get_num_threads()
        )

    def same(self, indices: Tensor, owned: Tensor) -> bool:
        if indices.shape != owned.shape:
            return False
        indices = in_memory(indices.contiguous())
        wide = indices.dtype == torch.int64
        return _C.cpu.same_indices(
            address(indices), wide, address(owned), owned.numel(), get_num_threads()
        )

    def compress(self, row: Tensor, col: Tensor, rows: int, columns: int) -> Csr:
        count, threads = row.numel(), get_num_threads()
        if not _C.cpu.is_sorted(address(row), count, threads):
            return Csr(rows, columns, *_sort_by_row(row, col, rows), presorted=False)
        rowptr = row.new_empty(rows + 1)
        _C.cpu.compress_rows(address(row), count, rows, address(rowptr), threads)
        return Csr(rows, columns, rowptr, col, presorted=True)

    def order(self, csr: Csr, row: Tensor) -> Tensor:
        if csr.order is None:
            csr.order = _sort_by_row(row, None, csr.rows)[1]
        return csr.order

    def aggregate_into(
        self, matrix: Matrix, x: Tensor, bias: Tensor | None, relu: bool, out: Tensor
    ) -> Tensor:
        if x.dtype != matrix.dtype:
            return out.copy_(self.aggregate(matrix, _widen(x), bias, relu))
        width, row_id = x.shape[1], None
        if width * matrix.dtype.itemsize <= _NARROW_BYTES:
            matrix.narrow_calls += 1
            if (
                matrix.grouped is None
                and matrix.narrow_calls >= _GROUP_AFTER
                and _has_short_rows(matrix.csr)
            ):
                matrix.grouped = _group_rows(matrix)
            matrix, row_id = matrix.grouped or (matrix, None)
        _C.cpu.aggregate(
            (DTYPE_CODES[matrix.dtype], *matrix.addresses),
            matrix.csr.columns,
            address(row_id),
            address(x),
            x.stride()[0],  # twice as quick as x.stride(0)
            width,
            address(bias),
            relu,
            address(out),
            get_num_threads(),
        )
        return out

    def _sddmm(self, edges: Tensor, a: Tensor, b: Tensor) -> Tensor:
        if a.dtype != sum_type(a.dtype):
            a, b = _widen(a), _widen(b)
        out = a.new_empty(edges.shape[1])
        _C.cpu.sddmm(
            edge_addresses(edges, a.dtype),
            address(a),
            a.stride(0),
            address(b),
            b.stride(0),
            a.shape[1],
            address(out),
            get_num_threads(),
        )
        return out


def _has_short_rows(csr: Csr) -> bool:
    return csr.col.shape[0] < 48 * csr.rows


def _group_rows(matrix: Matrix) -> tuple[Matrix, Tensor]:
    csr, code = matrix.csr, DTYPE_CODES[matrix.dtype]
    rowptr, col = torch.empty_like(csr.rowptr), torch.empty_like(csr.col)
    value = None if matrix.value is None else torch.empty_like(matrix.value)
    moved, row_id = (
        Csr(csr.rows, csr.columns, rowptr, col, presorted=False),
        col.new_empty(csr.rows),
    )
    grouped = Matrix(moved, matrix.dtype, value, matrix.row_scale, matrix.diagonal)
    forms = (code, *matrix.addresses), (code, *grouped.addresses)
    _C.cpu.group_rows(*forms, address(row_id), get_num_threads())
    return grouped, row_id


def _widen(x: Tensor) -> Tensor:
    return x.to(torch.float32, memory_format=torch.contiguous_format)


def _sort_by_row(row: Tensor, payload: Tensor | None, rows: int) -> tuple[Tensor, Tensor]:
    count = row.numel()
    rowptr, out = row.new_empty(rows + 1), row.new_empty(count)
    pointers = address(rowptr), address(out)
    _C.cpu.sort_by_row(address(row), address(payload), count, rows, *pointers, get_num_threads())
    return rowptr, out
