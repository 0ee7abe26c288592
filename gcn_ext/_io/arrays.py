"""Checks of stored arrays. SciPy's sparse routines trust their indices, so these come first."""

from typing import Any

import numpy as np
import torch

from .._graph.checks import check_size
from .._memory import memory_limit
from .records import Array, Indices


def check_fits(nodes: int, edges: int) -> None:
    check_size(nodes, edges, torch.device("cpu"), memory_limit())


def _of_kind(name: str, value: Any, ndim: int, kinds: str, things: str) -> Array:
    array = np.asarray(value)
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


def matrix_shape(name: str, value: Any) -> tuple[int, int]:
    shape = integers(name, value)
    if len(shape) != 2 or shape.min() < 0:
        raise ValueError(f"{name} is {shape.tolist()}; it must be [rows, columns]")
    check_fits(int(shape.max()), 0)
    return int(shape[0]), int(shape[1])


def check_compressed(prefix: str, parts: Any, rows: int, columns: int) -> None:
    """`parts` maps the prefix plus indptr, indices and data to the arrays of a CSR matrix."""
    pointers = integers(f"{prefix}indptr", parts[f"{prefix}indptr"])
    entries = len(indices(f"{prefix}indices", parts[f"{prefix}indices"], columns))
    if np.shape(parts[f"{prefix}data"])[:1] != (entries,):
        raise ValueError(f"{prefix}data must have one value for each of the {entries} indices")
    if len(pointers) != rows + 1:
        raise ValueError(f"{prefix}indptr has {len(pointers)} values; it needs {rows + 1}")
    if pointers[0] != 0 or pointers[-1] != entries or (pointers[1:] < pointers[:-1]).any():
        raise ValueError(f"{prefix}indptr must rise from 0 to the number of entries, {entries}")


def csr_features(prefix: str, parts: Any) -> Any:
    from scipy.sparse import csr_matrix

    shape = matrix_shape(f"{prefix}shape", parts[f"{prefix}shape"])
    check_compressed(prefix, parts, *shape)
    data = features(f"{prefix}data", parts[f"{prefix}data"])
    matrix = csr_matrix((data, parts[f"{prefix}indices"], parts[f"{prefix}indptr"]), shape=shape)
    matrix.sum_duplicates()
    return matrix
