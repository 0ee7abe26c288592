"""Turns a file's raw features into a model's inputs, in the same way for old data and new."""

import warnings
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from numpy.typing import NDArray
from torch import Tensor

from .._extras import require
from .._io.records import NodeData
from .._memory import require_memory
from . import _encoding
from ._centres import Centres, centres_of
from ._neighbours import Cells

SCALINGS = ("auto", "rows", "standard", "none")
_SPARSE_BELOW = 0.1
_FEWEST_WORDS = 20
_VALUES_PER_BLOCK = 2**20  # scaling widens to float64, so it takes a block of rows at a time


@dataclass
class Recipe:
    """How a model's training data was read and scaled. Saved models hold these fields by name."""

    scaling: str  # "rows", "standard", "none" or, without features, "identity"
    width: int
    names: list[str] | None  # of the features or, for "identity", of the nodes
    mean: Tensor | None
    deviation: Tensor | None
    neighbors: int
    symmetrize: bool
    columns: dict[str, Any] = field(default_factory=dict)  # the edge, id, label and split ones
    weighted: bool = False
    # Only versions 1 and 2 hold these: the scaled rows of a table without edges, and their graph.
    rows: Tensor | None = None
    edges: Tensor | None = None
    # Version 2 of the file added the rest. With these defaults, a version 1 model acts as it did.
    cells: Cells | None = None  # clusters that narrow the search among many rows
    encoding: list[_encoding.Column] | None = None  # without one, only finite numbers are read
    measurements: bool = False  # False if the features are counts of words
    # Version 3 added these, in the same way.
    rounds_first: bool = True  # whether an archive's numbers become float32 before scaling
    centres: Centres | None = None  # of a table without edges

    @property
    def links_rows(self) -> bool:
        """Whether it was made for a table without edges."""
        return self.centres is not None or self.rows is not None

    def without_rows(self) -> "Recipe":
        if self.rows is None or self.edges is None:
            return self
        centres = centres_of(self.rows.numpy(), self.edges)
        return replace(self, rows=None, edges=None, cells=None, centres=centres)

    @staticmethod
    def fitted(data: NodeData, scaling: str, neighbors: int, symmetrize: bool) -> "Recipe":
        if scaling not in SCALINGS:
            raise ValueError(f"scaling is {scaling!r}; use one of {SCALINGS}")
        if data.features is None:
            names = [str(name) for name in data.ids]
            return Recipe("identity", len(names), names, None, None, neighbors, symmetrize)
        x, encoding = data.features, None
        if data.feature_names is not None:  # a table
            only_numbers = all(dtype.kind == "f" for dtype in x.dtypes)
            measurements = not (only_numbers and _counts_words(x.to_numpy()))
            log_if_skewed = measurements and scaling == "auto"
            encoding = _encoding.fitted(x, log_if_skewed, log_if_skewed or scaling == "standard")
            x = _encoding.encoded(x, encoding)
        else:
            measurements = not _counts_words(x)
        if scaling == "auto":
            scaling = "standard" if measurements else "rows"
        recipe = Recipe(scaling, x.shape[1], data.feature_names, None, None, neighbors, symmetrize)
        recipe.encoding, recipe.measurements, recipe.rounds_first = encoding, measurements, False
        if scaling == "standard":
            # Standardised, a rare category would outweigh all other inputs.
            scaled = np.array(_encoding.needs_scaling(encoding)) if encoding else slice(None)
            seen, mean, deviation = _dense(x)[:, scaled], np.zeros(x.shape[1]), np.ones(x.shape[1])
            mean[scaled] = seen.mean(0, dtype=np.float64)
            deviation[scaled] = np.where((seen == seen[0]).all(0), 1, seen.std(0, dtype=np.float64))
            recipe.mean, recipe.deviation = torch.from_numpy(mean), torch.from_numpy(deviation)
        elif scaling == "rows" and recipe.width == 1:
            warnings.warn(
                "scaling rows to sum to 1 erases a single feature; use the scaling 'standard'",
                stacklevel=2,
            )
        return recipe

    def features(self, data: NodeData) -> Any:
        """A float32 array or SciPy CSR matrix."""
        x = data.features
        if self.scaling == "identity":
            return one_hot_ids(data.ids, self.names or [])
        width = len(self.encoding) if self.encoding else self.width
        if x is None or x.shape[1] != width:
            found = "no" if x is None else x.shape[1]
            raise ValueError(f"the data has {found} features, but the model takes {width}")
        if self.encoding:
            if data.feature_names is None:  # an archive, with the table's columns in their order
                if any(column["kind"] != "number" for column in self.encoding):
                    raise ValueError("the model takes categories or dates, so it needs a table")
                x = require("pandas", "a table's model").DataFrame(_dense(x), columns=self.names)
            x = _encoding.encoded(x, self.encoding)
        elif self.rounds_first:
            x = x.astype(np.float32, copy=False)
        if self.mean is not None and self.deviation is not None:
            x, mean, deviation = _dense(x).copy(), self.mean.numpy(), self.deviation.numpy()
            for rows in np.array_split(x, x.size // _VALUES_PER_BLOCK + 1):
                rows[:] = (rows - mean) / deviation
        elif self.scaling == "rows":
            if x.min() < 0:
                raise ValueError(
                    f"node {data.ids[(x < 0).nonzero()[0][0]]} has a negative feature, so rows "
                    "cannot be scaled to sum to 1; train with the scaling 'standard'"
                )
            sums = np.asarray(x.astype(np.float64).sum(1)).ravel()
            x = sp.diags(1 / np.where(sums > 0, sums, 1)) @ x
        return x.astype(np.float32, copy=False)


def one_hot_ids(ids: NDArray[Any], known: list[str]) -> Any:
    """A one-hot row for each id that is `known`, and an empty row for any other."""
    places = {name: column for column, name in enumerate(known)}
    column = np.array([places.get(str(name), -1) for name in ids])
    row = (column >= 0).nonzero()[0]
    ones = np.ones(len(row), np.float32)
    return sp.csr_matrix((ones, (row, column[row])), shape=(len(ids), len(known)))


def _counts_words(x: Any) -> bool:
    """Whether the columns look like counts of words: many, often zero, and all in one unit."""
    rows, columns = x.shape
    if columns < max(2, min(_FEWEST_WORDS, rows / 2)) or not x.min() >= 0:
        return False
    if 3 * (x.nnz if sp.issparse(x) else np.count_nonzero(x)) > 2 * rows * columns:
        return False
    if sp.issparse(x) and columns > 10 * _FEWEST_WORDS:
        return True
    x = _dense(x)
    # Scaled by rows, one amount or age would outweigh many flags. So every column must hold small
    # counts, or mostly zeros and fractions, which may be weights of words.
    weights = (x.max(0) <= 1) & (np.count_nonzero(x, 0) < rows / 2)
    return bool((weights | ((x % 1 == 0).all(0) & (x.mean(0) <= 3))).all())


def as_tensor(features: Any) -> Tensor:
    """Sparse if it is mostly zeros, whatever form it came in."""
    stored = features.nnz if sp.issparse(features) else np.count_nonzero(features)
    if stored >= _SPARSE_BELOW * features.shape[0] * features.shape[1]:
        return torch.from_numpy(np.ascontiguousarray(_dense(features)))
    matrix = sp.csr_matrix(features).sorted_indices()
    pointers, columns, values = map(torch.from_numpy, (matrix.indptr, matrix.indices, matrix.data))
    with warnings.catch_warnings():  # torch's notices are for those who chose the layout
        warnings.filterwarnings("ignore", "Sparse (.* tensor support|invariant checks)")
        return torch.sparse_csr_tensor(
            pointers, columns, values, matrix.shape, check_invariants=False
        )


def _dense(features: Any) -> Any:
    if not sp.issparse(features):
        return features
    rows, columns = features.shape
    what = f"standardising {rows} × {columns} sparse features"
    require_memory(24 * rows * columns, what, "use the scaling 'none'")
    return features.toarray()
