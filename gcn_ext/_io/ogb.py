"""Reads the raw folder of one of the Open Graph Benchmark's node tasks."""

import io
from pathlib import Path
from typing import Any

import numpy as np

from . import files, npz
from .records import Array, Edges, NodeData
from .symmetry import mirrored

# One of these is in the raw folder of each data set. Only the first kind is read.
MARKERS = "edge.csv*", "triplet-type-list.csv*", "data.npz"
# OGB stores these graphs with each edge once. They are known by their names or their splits'.
_UNDIRECTED = {"products", "ogbn_products", "ogbn-products", "sales_ranking"}


def read(raw: Path) -> tuple[NodeData, Edges]:
    if not any(raw.glob(MARKERS[0])):
        raise ValueError("OGB's data sets with several kinds of node, or in binary, are not read")
    count = _table(raw / "num-node-list", np.int64)
    labels = _table(raw / "node-label", np.float64)
    if count.size != 1 or labels.shape[1] != 1 or np.isinf(labels).any() or (labels % 1 > 0).any():
        raise ValueError("only OGB's tasks with one graph, and one class for each node, are read")
    archive = {"num_nodes": count, "y": np.nan_to_num(labels, nan=-1).astype(np.int64)}
    archive["edge_index"] = _table(raw / "edge", np.int64).T
    if any(raw.glob("node-feat.csv*")):
        archive["x"] = _table(raw / "node-feat", np.float32)
    splits = sorted({path.parent for path in raw.resolve().parent.glob("split/*/train.csv*")})
    if splits[1:]:
        raise ValueError(f"there are several splits, such as {splits[0]}; keep one in that folder")
    for part in ("train", "valid", "test") if splits else ():
        archive[f"{part.removesuffix('id')}_idx"] = _table(splits[0] / part, np.int64)
    edges = npz.edges_of(archive)
    is_undirected = _UNDIRECTED & {raw.resolve().parent.name, *(split.name for split in splits)}
    return npz.nodes_of(archive, edges), mirrored(edges, bool(is_undirected))


def _table(stem: Path, dtype: Any) -> Array:
    path = min(stem.parent.glob(f"{stem.name}.csv*"), default=stem.with_suffix(".csv.gz"))
    with files.parsing(path.name):
        return np.loadtxt(
            io.BytesIO(files.read(path)), dtype, comments=None, delimiter=",", ndmin=2
        )
