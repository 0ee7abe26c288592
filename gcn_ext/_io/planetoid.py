"""Reads the Planetoid files (Cora, CiteSeer, PubMed) to the same data as PyG."""

import collections
import io
import pickle
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from . import arrays, files
from .records import Edges, NodeData

MARKER = "[iI][nN][dD].*.*"
_VALIDATION_NODES = 500


class _Csr:
    """Receives a pickled matrix's arrays, so that SciPy sees them only after they are checked."""


_ALLOWED = {
    ("numpy", "dtype"): np.dtype,
    ("numpy", "ndarray"): np.ndarray,
    ("numpy.core.multiarray", "_reconstruct"): np.empty(0).__reduce__()[0],
    ("numpy._core.multiarray", "_reconstruct"): np.empty(0).__reduce__()[0],
    ("scipy.sparse.csr", "csr_matrix"): _Csr,
    ("scipy.sparse._csr", "csr_matrix"): _Csr,
    ("collections", "defaultdict"): collections.defaultdict,
    ("__builtin__", "list"): list,
    ("builtins", "list"): list,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _ALLOWED:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is not allowed")
        return _ALLOWED[module, name]


def read(folder: Path) -> tuple[NodeData, Edges]:
    from scipy.sparse import vstack

    paths = {path.name.lower(): path for path in folder.glob(MARKER)}
    name, *others = sorted({name.split(".")[1] for name in paths})
    if others:
        raise ValueError(f"there are several data sets, {name} and {others[0]}; keep them apart")

    def load(part: str, convert: Callable[[Any], Any]) -> Any:
        path = paths.get(f"ind.{name}.{part}", folder / f"ind.{name}.{part}")
        with files.parsing(path.name):
            file = io.BytesIO(files.read(path))
            is_text = part == "test.index"
            return convert(file if is_text else _Unpickler(file, encoding="latin1").load())

    allx, tx = (load(part, _features) for part in ("allx", "tx"))
    y, ally, ty = (load(part, partial(arrays.reals, "y", ndim=2)) for part in ("y", "ally", "ty"))
    known = allx.shape[0]
    edges = load("graph", partial(_edges, known + tx.shape[0]))
    count = edges.num_nodes[0]
    test = load("test.index", partial(np.loadtxt, dtype=np.int64, ndmin=1))
    if test.ndim > 1 or len(np.intersect1d(test, np.arange(known, count))) < len(test):
        raise ValueError(f"test.index must list different nodes from {known} to {count - 1}")
    agree = (len(ally), len(ty), tx.shape) == (known, len(test), (len(test), allx.shape[1]))
    if not agree or len(y) > known or ally.shape[1] != ty.shape[1]:
        raise ValueError(
            f"the files do not belong together: allx is {allx.shape}, tx {tx.shape}, "
            f"ally {ally.shape}, ty {ty.shape} and y {y.shape}, with {len(test)} test nodes"
        )

    # CiteSeer's test indices have gaps. As in PyG, those nodes get no features and class 0.
    nodes = np.concatenate([np.arange(known), test])
    features: Any = vstack([allx, tx], format="csr")
    features.resize(len(nodes) + 1, allx.shape[1])
    rows = np.full(count, len(nodes))
    rows[nodes] = np.arange(len(nodes))
    labels = np.zeros(count, dtype=np.int64)
    labels[nodes] = np.concatenate([ally, ty]).argmax(axis=1)
    val = np.arange(len(y), min(len(y) + _VALIDATION_NODES, known))
    classes = [str(label) for label in range(ally.shape[1])]
    split = np.arange(len(y)), val, np.sort(test)
    return NodeData(np.arange(count), features[rows], labels, classes, split), edges


def _features(matrix: Any) -> Any:
    if not isinstance(matrix, _Csr):
        raise ValueError(f"it holds a {type(matrix).__name__}, not a CSR matrix")
    return arrays.csr_features("", vars(matrix) | {"shape": vars(matrix).get("_shape")})


def _edges(described: int, graph: dict[int, list[int]]) -> Edges:
    """The edges without loops and repeats, sorted by target, among at least `described` nodes."""
    count = max(len(graph), described)
    source = arrays.indices("nodes", [u for u, row in graph.items() for _ in row], count)
    target = arrays.indices("neighbours", [v for row in graph.values() for v in row], count)
    keys = np.unique((target * count + source)[source != target])
    return Edges(np.stack([keys % count, keys // count]), None, (count, count))
