"""Reads .npz archives: our layout, and that of scipy.sparse.save_npz."""

import io
import re
import warnings

import numpy as np

from .._words import listed
from . import arrays, files
from .records import Array, Edges, Indices, NodeData

Archive = dict[str, Array]
_GRAPH = r"edge_(index|weight)|num_nodes"
_ALL = _GRAPH + r"|x(_indptr|_indices|_data|_shape)?|y|graph_(ptr|y)|(train|val|test)_(idx|mask)"


def read(data: bytes, with_nodes: bool) -> tuple[Archive, Edges]:
    """A graph does not pay for unpacking its features, unless they must count its nodes."""
    with files.parsing("the .npz archive"):
        names = [name.removesuffix(".npy") for name in files.checked_zip(data).namelist()]
        if "format" in names and "edge_index" not in names:
            return {}, _scipy_edges(data)
        if "edge_index" not in names:
            raise ValueError(f"it has no array called edge_index; it holds {listed(names)}")
        wanted = _ALL if with_nodes or "num_nodes" not in names else _GRAPH
        stored = np.load(io.BytesIO(data), allow_pickle=False)
        archive = {name: np.asarray(stored[name]) for name in names if re.fullmatch(wanted, name)}
    if with_nodes and (unused := [name for name in names if name not in archive]):
        usual = "features are called x, labels y, and the split train_idx, val_idx and test_idx"
        warnings.warn(f"the arrays {listed(unused)} are not used; {usual}", stacklevel=2)
    return archive, edges_of(archive)


def _scipy_edges(data: bytes) -> Edges:
    from scipy.sparse import load_npz

    matrix = arrays.checked_sparse(load_npz(io.BytesIO(data)))
    if matrix.format == "dia":  # SciPy would add each offset to a row's number in 32 bits
        arrays.indices("offsets", abs(matrix.offsets), max(matrix.shape) + 1)
    (rows, columns), matrix = matrix.shape, matrix.tocoo()
    weight = arrays.reals("data", matrix.data)
    return Edges(np.stack([matrix.col, matrix.row]), weight, (columns, rows), from_matrix=True)


def edges_of(archive: Archive) -> Edges:
    index = arrays.integers("edge_index", archive["edge_index"], ndim=2)
    if len(index) != 2:
        raise ValueError(f"edge_index has shape {list(index.shape)}, not [2, E]")
    if "num_nodes" in archive:
        count = int(arrays.indices("num_nodes", archive["num_nodes"].squeeze(), 2**63 - 1, ndim=0))
    else:  # the last nodes may have features or labels, but no edges
        shapes = archive.get("x_shape", ()), np.shape(archive.get("y", archive.get("x", 0)))
        count = int(max([index.max(initial=-1) + 1, *np.ravel(shapes[0])[:1], *shapes[1][:1]]))
    arrays.check_fits(count, index.shape[1])
    arrays.indices("edge_index", index, count, ndim=2)
    if (weight := archive.get("edge_weight")) is not None:
        weight = arrays.reals("edge_weight", weight)
        _check_length("edge_weight", len(weight), index.shape[1], "edges")
    return Edges(index, weight, (count, count))


def nodes_of(archive: Archive, edges: Edges) -> NodeData:
    count, targets = edges.num_nodes
    if count != targets:
        raise ValueError(f"the matrix is {targets} × {count}; it must be square")
    nodes = NodeData(np.arange(count), None, np.full(count, -1, dtype=np.int64), [])
    if any(name.startswith("x") for name in archive):
        dense = archive.get("x")
        x = arrays.csr_features("x_", archive) if dense is None else arrays.features("x", dense, 2)
        _check_length("x", x.shape[0], count, "nodes")
        nodes.features = x if x.shape[1] else None
    if "y" in archive:
        y = arrays.integers("y", archive["y"])
        _check_length("y", len(y), count, "nodes")
        values, nodes.labels[y >= 0] = np.unique(y[y >= 0], return_inverse=True)
        nodes.classes = [str(value) for value in values]
    train, val, test = (_split_part(archive, part, count) for part in ("train", "val", "test"))
    uses = np.bincount(np.concatenate([train, val, test]))
    if uses.max(initial=0) > 1:
        raise ValueError(f"node {uses.argmax()} is in the train, val and test sets more than once")
    nodes.split = (train, val, test) if len(uses) else None
    return nodes


def _split_part(archive: Archive, part: str, count: int) -> Indices:
    if f"{part}_idx" in archive or (mask := archive.get(f"{part}_mask")) is None:
        return arrays.indices(f"{part}_idx", archive.get(f"{part}_idx", []), count)
    if mask.dtype != bool or mask.shape != (count,):
        raise ValueError(f"{part}_mask must be bool of shape [{count}]")
    return np.flatnonzero(mask)


def _check_length(name: str, length: int, count: int, things: str) -> None:
    if length != count:
        raise ValueError(f"{name} has length {length}, but there are {count} {things}")
