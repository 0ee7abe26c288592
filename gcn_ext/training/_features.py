"""Turns a file's raw features into a model's inputs, in the same way for old data and new."""

import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from .._io.records import NodeData
from .._native import backend_for

SCALINGS = ("auto", "rows", "standard", "none")
_SPARSE_BELOW = 0.1


@dataclass
class Recipe:
    """Saved models hold these fields."""

    scaling: str  # "rows", "standard", "none" or, without features, "identity"
    width: int
    names: list[str] | None  # of the features or, for "identity", of the nodes
    mean: Tensor | None
    deviation: Tensor | None
    neighbors: int
    symmetrize: bool
    columns: dict[str, Any] = field(default_factory=dict)  # those that the user named
    weighted: bool = False
    # Of a table without edges: its scaled rows and their graph, which new rows are joined to.
    rows: Tensor | None = None
    edges: Tensor | None = None

    @staticmethod
    def fitted(data: NodeData, scaling: str, neighbors: int, symmetrize: bool) -> "Recipe":
        if scaling not in SCALINGS:
            raise ValueError(f"scaling is {scaling!r}; use one of {SCALINGS}")
        if data.features is None:
            names = [str(name) for name in data.ids]
            return Recipe("identity", len(names), names, None, None, neighbors, symmetrize)
        if scaling == "auto":
            scaling = "standard" if data.features.min() < 0 else "rows"
        mean = deviation = None
        if scaling == "standard":
            seen = _dense(data.features)
            mean = torch.from_numpy(seen.mean(0, dtype=np.float64))
            deviation = torch.from_numpy(seen.std(0, dtype=np.float64))
            deviation[torch.from_numpy((seen == seen[0]).all(0))] = 1
        elif scaling == "rows" and data.features.shape[1] == 1:
            warnings.warn(
                "scaling rows to sum to 1 erases a single feature; use the scaling 'standard'",
                stacklevel=2,
            )
        width = data.features.shape[1]
        return Recipe(scaling, width, data.feature_names, mean, deviation, neighbors, symmetrize)

    def features(self, data: NodeData) -> Any:
        """A float32 array or SciPy CSR matrix."""
        x = data.features
        if self.scaling == "identity":
            return self._identity(data)
        if x is None or x.shape[1] != self.width:
            found = "no" if x is None else x.shape[1]
            raise ValueError(f"the data has {found} features, but the model takes {self.width}")
        if self.mean is not None and self.deviation is not None:
            x = (_dense(x) - self.mean.numpy()) / self.deviation.numpy()
        elif self.scaling == "rows":
            if x.min() < 0:
                raise ValueError(
                    f"node {data.ids[(x < 0).nonzero()[0][0]]} has a negative feature, so rows "
                    "cannot be scaled to sum to 1; train with the scaling 'standard'"
                )
            sums = np.asarray(x.astype(np.float64).sum(1)).ravel()
            x = sp.diags(1 / np.where(sums > 0, sums, 1)) @ x
        return x.astype(np.float32)

    def _identity(self, data: NodeData) -> Any:
        """A node that the model does not know has an empty row."""
        known = {name: column for column, name in enumerate(self.names or ())}
        column = np.array([known.get(str(name), -1) for name in data.ids])
        row = (column >= 0).nonzero()[0]
        ones = np.ones(len(row), np.float32)
        return sp.csr_matrix((ones, (row, column[row])), shape=(len(column), self.width))


def as_tensor(features: Any) -> Tensor:
    """Sparse if it is mostly zeros, whatever form it came in."""
    stored = features.nnz if sp.issparse(features) else np.count_nonzero(features)
    if stored >= _SPARSE_BELOW * features.shape[0] * features.shape[1]:
        return torch.from_numpy(np.ascontiguousarray(_dense(features)))
    matrix = sp.csr_matrix(features).sorted_indices()
    pointers, columns, values = map(torch.from_numpy, (matrix.indptr, matrix.indices, matrix.data))
    return torch.sparse_csr_tensor(pointers, columns, values, matrix.shape, check_invariants=False)


def _dense(features: Any) -> Any:
    if not sp.issparse(features):
        return features
    cpu, (rows, columns) = torch.device("cpu"), features.shape
    if 24 * rows * columns > backend_for(cpu).memory(cpu):
        raise ValueError(
            f"standardising would make {rows} × {columns} sparse features dense, which memory "
            "cannot hold; use the scaling 'none'"
        )
    return features.toarray()
