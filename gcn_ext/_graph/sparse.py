"""Reads sparse matrices, whose rows are targets."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._native import BACKENDS
from .._torch import has_dynamo, stored_indices, uncompiled
from . import cache
from .modes import is_eager, is_learned
from .topology import Edges, Topology, check_readable

LAYOUTS = (torch.sparse_coo, torch.sparse_csr, torch.sparse_csc)


class Entries(NamedTuple):
    edges: Edges
    values: Tensor


def is_sparse(value: object) -> bool:
    return isinstance(value, Tensor) and value.layout != torch.strided


def entries_of(matrix: Tensor, name: str) -> Entries:
    # Dynamo cannot trace a sparse tensor: it runs this frame eagerly, but would trace its callees.
    read = _from_torch_untraced if has_dynamo() else from_torch
    return read(matrix, name, True)


def from_torch(matrix: Tensor, name: str, cached: bool) -> Entries:
    """The entries in the matrix's own order. An uncoalesced one is coalesced first."""
    if matrix.layout not in LAYOUTS or matrix.dim() != 2 or matrix.dense_dim() != 0:
        raise TypeError(
            f"{name} is a {matrix.layout} tensor of shape {list(matrix.shape)}; it must be a "
            "COO, CSR or CSC matrix with two sparse dimensions, as from .to_sparse_csr()"
        )
    if matrix.device.type in BACKENDS:
        check_readable(matrix.device)
    if matrix.layout == torch.sparse_coo and not matrix.is_coalesced():
        # Coalescing would wrap a bad index round to a good one.
        _check_range(name, stored_indices(matrix), matrix.shape)
        entries = matrix.coalesce()
    else:
        entries = matrix
    # Dynamo fails on a view of a sparse tensor.
    values = entries.values()
    values = values.clone() if is_learned(values) else values.detach()
    targets, sources = matrix.shape
    if not is_eager(values):
        return Entries(Edges(torch.stack(coordinates(entries, name)), sources, targets), values)

    def read(like: Topology | None) -> Topology:
        if like and matrix.layout != torch.sparse_coo and _has_csr(entries, like):
            return like
        source, target = coordinates(entries, name)
        try:
            return Topology.of(source, target, sources, targets, like)
        except IndexError:
            _check_range(name, torch.stack([target, source]), matrix.shape)
            raise

    indices = (
        stored_indices(matrix) if matrix.layout == torch.sparse_coo else _compressed(matrix)[1]
    )
    size = sources, targets, values.shape[0], matrix.device
    if not cached:
        return Entries(read(None), values)
    topology = cache.find(indices, size, read)
    if not values.requires_grad:
        # Backward must not read the matrix's own values: PyG counts a new version when it only
        # marks a matrix as coalesced.
        fixed = topology.weights.fixed(values)
        values = values.clone() if fixed is None else fixed
    return Entries(topology, values)


_from_torch_untraced = uncompiled(from_torch)


def from_scipy(matrix: Any) -> Entries:
    """The entries in the order of `matrix.tocoo()`."""
    if matrix.ndim != 2:
        raise ValueError(f"adj has shape {matrix.shape}; it must have two dimensions")
    if matrix.format in ("csr", "csc", "bsr"):
        # SciPy's conversion trusts the pointers.
        pointers = torch.tensor(matrix.indptr)
        _check_pointers("adj", pointers, len(matrix.indices), None)
        matrix.check_format(full_check=False)
    entries = matrix.tocoo(copy=False)
    target, source, values = (
        torch.from_numpy(np.require(array, requirements=["C", "W"]))
        for array in (entries.row, entries.col, entries.data)
    )
    targets, sources = map(int, matrix.shape)
    return Entries(Topology.of(source, target, sources, targets), values)


def _compressed(matrix: Tensor) -> tuple[Tensor, Tensor]:
    if matrix.layout == torch.sparse_csr:
        return matrix.crow_indices(), matrix.col_indices()
    return matrix.ccol_indices(), matrix.row_indices()


def coordinates(matrix: Tensor, name: str) -> tuple[Tensor, Tensor]:
    """(source, target)"""
    if matrix.layout == torch.sparse_coo:
        target, source = matrix.indices().unbind()
        return source, target
    by_source = matrix.layout == torch.sparse_csc
    pointers, inner = _compressed(matrix)
    if not {pointers.dtype, inner.dtype} <= {torch.int32, torch.int64}:
        raise TypeError(f"{name} has {pointers.dtype} and {inner.dtype} indices; use int64")
    _check_pointers(name, pointers, inner.numel(), matrix.shape[by_source])
    outer = torch.repeat_interleave(pointers.diff(), output_size=inner.numel())
    return (outer, inner) if by_source else (inner, outer)


def _has_csr(matrix: Tensor, topology: Topology) -> bool:
    pointers, inner = _compressed(matrix)
    csr = topology.borrow().csr(matrix.layout == torch.sparse_csc)
    return csr.order is None and topology.backend.same((pointers, inner), (csr.rowptr, csr.col))


def _check_pointers(name: str, pointers: Tensor, entries: int, rows: int | None) -> None:
    fix = f"they must rise from 0 to the number of entries, {entries}"
    if pointers.dim() != 1 or not len(pointers) or rows not in (None, len(pointers) - 1):
        raise ValueError(f"{name} has {pointers.numel()} row pointers; it needs one more than rows")
    first, last = int(pointers[0]), int(pointers[-1])
    if (first, last) != (0, entries):
        raise ValueError(f"the row pointers of {name} run from {first} to {last}; {fix}")
    falls = pointers[1:] < pointers[:-1]
    if falls.any():
        row = int(falls.nonzero()[0])
        begin, end = pointers[row : row + 2].tolist()
        raise ValueError(
            f"the row pointers of {name} decrease from {begin} to {end} at row {row}; {fix}"
        )


def _check_range(name: str, indices: Tensor, shape: torch.Size) -> None:
    limits = torch.tensor(shape, device=indices.device).unsqueeze(1)
    outside = ((indices < 0) | (indices >= limits)).any(0)
    if outside.any():
        entry = tuple(indices[:, int(outside.nonzero()[0])].tolist())
        raise IndexError(
            f"{name} has an entry at {entry}, outside its shape {list(shape)}; "
            "indices count from 0 and must be below the size"
        ) from None
