"""Reads .npz archives: our layout, and that of scipy.sparse.save_npz."""

import io
import re
import warnings
from typing import Any

import numpy as np

from .._words import listed
from . import arrays
from .records import Array, Edges, Indices, NodeData, Split

_KNOWN = r"edge_(index|weight)|num_nodes|x(_indptr|_indices|_data|_shape)?|y|graph_(ptr|y)"
_KNOWN += r"|(train|val|test)_(idx|mask)"


class Archive(dict[str, Array]):
    """Unpacks each array on first use, so a graph does not pay for its features."""

    def __init__(self, data: bytes) -> None:
        try:
            self._file = np.lib.npyio.NpzFile(io.BytesIO(data), allow_pickle=False)
        except Exception as error:  # damage surfaces as a dozen types from zipfile and zlib
            raise ValueError(f"not a whole .npz archive ({error})") from None
        self.names = list(self._file.files)
        if {"[Content_Types].xml", "mimetype"} & {*self.names}:
            raise ValueError("this is a spreadsheet workbook; save the sheet as CSV")

    def __missing__(self, name: str) -> Array:
        if name not in self.names:
            raise ValueError(f"the file has no array called {name}; it holds {listed(self.names)}")
        try:
            self[name] = np.asarray(self._file[name])
        except Exception as error:
            raise ValueError(f"{name} is damaged or pickled ({error})") from None
        return self[name]


def read_edges(archive: Archive) -> Edges:
    if "format" in archive.names and "edge_index" not in archive.names:
        return _scipy_edges(archive)
    index = arrays.integers("edge_index", archive["edge_index"], ndim=2)
    if len(index) != 2:
        raise ValueError(f"edge_index has shape {list(index.shape)}, not [2, E]")
    if "num_nodes" in archive.names:
        count = int(arrays.integers("num_nodes", archive["num_nodes"].squeeze(), ndim=0))
        if count < 0:
            raise ValueError(f"num_nodes is {count}; it cannot be negative")
    else:
        count = max(int(index.max(initial=-1)) + 1, _described_nodes(archive))
    arrays.check_fits(count, index.shape[1])
    arrays.indices("edge_index", index, count, ndim=2)
    weight = None
    if "edge_weight" in archive.names:
        weight = arrays.reals("edge_weight", _vector(archive["edge_weight"]))
        _check_length("edge_weight", len(weight), index.shape[1], "edges")
    return Edges(index, weight, (count, count))


def read(archive: Archive) -> tuple[NodeData, Edges]:
    edges = read_edges(archive)
    count, targets = edges.num_nodes
    if count != targets:
        raise ValueError(f"the matrix is {targets} × {count}; it must be square")
    unused = [name for name in archive.names if not re.fullmatch(_KNOWN, name)]
    if unused and "edge_index" in archive.names:
        usual = "features are called x, labels y, and the split train_idx, val_idx and test_idx"
        warnings.warn(f"the arrays {listed(unused)} are not used; {usual}", stacklevel=2)
    features = None
    if "x" in archive.names:
        features = arrays.features("x", archive["x"], ndim=2)
    elif {"x_indptr", "x_indices", "x_data", "x_shape"} & {*archive.names}:
        features = arrays.csr_features("x_", archive)
    if features is not None:
        _check_length("x", features.shape[0], count, "nodes")
        features = features if features.shape[1] else None

    labels, classes = np.full(count, -1, dtype=np.int64), []
    if "y" in archive.names:
        y = arrays.integers("y", _vector(archive["y"]))
        _check_length("y", len(y), count, "nodes")
        values, labels[y >= 0] = np.unique(y[y >= 0], return_inverse=True)
        classes = [str(value) for value in values]
    return NodeData(np.arange(count), features, labels, classes, _split(archive, count)), edges


def _scipy_edges(archive: Archive) -> Edges:
    import scipy.sparse

    layout = str(archive["format"].astype(str))
    rows, columns = shape = arrays.matrix_shape("shape", archive["shape"])
    data = arrays.reals("data", archive["data"], ndim={"dia": 2, "bsr": 3}.get(layout, 1))
    parts: Any
    if layout in ("csr", "csc", "bsr"):
        height, width = data.shape[1:] or (1, 1)
        if not height * width or rows % height or columns % width:
            raise ValueError(f"blocks of {height} × {width} do not tile the shape {list(shape)}")
        sizes = (columns, rows) if layout == "csc" else (rows // height, columns // width)
        arrays.check_compressed("", archive, *sizes)
        parts = data, archive["indices"], archive["indptr"]
    elif layout == "coo":
        joined = "coords" in archive.names and archive["coords"].ndim == 2
        row, col = archive["coords"] if joined else (archive["row"], archive["col"])
        parts = data, (arrays.indices("row", row, rows), arrays.indices("col", col, columns))
    elif layout == "dia":
        offsets = arrays.integers("offsets", archive["offsets"])
        inside = (offsets > -rows) & (offsets < columns)
        _check_length("data", len(data), len(offsets), "offsets")
        parts = data[inside], offsets[inside]
    else:
        raise ValueError(f"format is {layout!r}; it must be csr, csc, coo, bsr or dia")
    matrix = getattr(scipy.sparse, f"{layout}_matrix")(parts, shape=shape).tocoo()
    return Edges(np.stack([matrix.col, matrix.row]), matrix.data, (columns, rows), from_matrix=True)


def _split(archive: Archive, count: int) -> Split | None:
    train, val, test = (_split_part(archive, part, count) for part in ("train", "val", "test"))
    uses = np.bincount(np.concatenate([train, val, test]))
    if uses.max(initial=0) > 1:
        raise ValueError(f"node {uses.argmax()} is in the train, val and test sets more than once")
    return (train, val, test) if len(uses) else None


def _split_part(archive: Archive, part: str, count: int) -> Indices:
    if f"{part}_idx" in archive.names:
        return arrays.indices(f"{part}_idx", archive[f"{part}_idx"], count)
    if f"{part}_mask" not in archive.names:
        return np.empty(0, dtype=np.int64)
    mask = archive[f"{part}_mask"]
    if mask.dtype != bool or mask.shape != (count,):
        raise ValueError(f"{part}_mask must be bool of shape [{count}]")
    return np.flatnonzero(mask)


def _described_nodes(archive: Archive) -> int:
    """How many nodes have features or labels. The last of those may have no edges."""
    if "x_shape" in archive.names:
        return arrays.matrix_shape("x_shape", archive["x_shape"])[0]
    per_node = (archive[name] for name in ("y", "x") if name in archive.names)
    return next((len(array) for array in per_node if array.ndim), 0)


def _vector(array: Array) -> Array:
    return array[:, 0] if array.shape[1:] == (1,) else array


def _check_length(name: str, length: int, count: int, things: str) -> None:
    if length != count:
        raise ValueError(f"{name} has length {length}, but there are {count} {things}")
