"""Checks of stored arrays."""

from typing import Any

import numpy as np
import torch

from .._graph.checks import check_size
from .._memory import memory_limit
from .files import parsing
from .records import Array, Indices

_CSR_PARTS = "shape", "indices", "indptr"


def check_fits(nodes: int, edges: int) -> None:
    check_size(nodes, edges, torch.device("cpu"), memory_limit())


def _of_kind(name: str, value: Any, ndim: int, kinds: str, things: str) -> Array:
    if value is None:
        raise ValueError(f"the file has no array called {name}")
    array = np.asarray(value)
    array = array[:, 0] if ndim == 1 and array.shape[1:] == (1,) else array
    if array.ndim != ndim or (array.size and array.dtype.kind not in kinds):
        found = f"{name} is {array.dtype} of shape {list(array.shape)}"
        raise ValueError(f"{found}; it must hold {things} and have {ndim} dimensions")
    return array


def integers(name: str, value: Any, ndim: int = 1) -> Indices:
    return _of_kind(name, value, ndim, "iu", "integers").astype(np.int64, copy=False)


def indices(name: str, value: Any, limit: int, ndim: int = 1) -> Indices:
    array = integers(name, value, ndim)
    if array.size and (array.min() < 0 or array.max() >= limit):
        place = np.argwhere((array < 0) | (array >= limit))[0].tolist()
        raise IndexError(f"{name}{place} is {array[tuple(place)]}; it must be 0 to {limit - 1}")
    return array


def reals(name: str, value: Any, ndim: int = 1, dtype: Any = None) -> Array:
    """Finite floats. By default they are float32 where that loses nothing, else float64."""
    array = _of_kind(name, value, ndim, "biuf", "real numbers")
    dtype = dtype or (np.float32 if np.can_cast(array.dtype, np.float32) else np.float64)
    with np.errstate(over="ignore"):
        result = array.astype(dtype, copy=False)
    if not np.isfinite(result).all():
        place = np.argwhere(~np.isfinite(result))[0].tolist()
        raise ValueError(f"{name}{place} is {array[tuple(place)]}, not a finite {result.dtype}")
    return result


def features(name: str, value: Any, ndim: int = 1) -> Array:
    """Finite in float32, but float64 if rounding would change them: scaling must come first."""
    rounded = reals(name, value, ndim, np.float32)
    return rounded if (rounded == value).all() else np.asarray(value, np.float64)


def checked_sparse(matrix: Any) -> Any:
    """SciPy's routines trust the indices, and its own check skips a matrix that claims no entry."""
    check_fits(max(matrix.shape), 0)
    if hasattr(matrix, "indptr"):
        if (np.diff(matrix.indptr) < 0).any():
            raise ValueError("indptr must not fall")
        matrix.check_format(full_check=True)
    return matrix


def csr_features(prefix: str, parts: Any) -> Any:
    from scipy.sparse import csr_matrix

    shape, *index = (integers(prefix + n, parts.get(prefix + n)) for n in _CSR_PARTS)
    data = features(f"{prefix}data", parts.get(f"{prefix}data"))
    with parsing("the sparse features"):
        matrix = checked_sparse(csr_matrix((data, *index), shape=tuple(shape)))
    matrix.sum_duplicates()
    return matrix
