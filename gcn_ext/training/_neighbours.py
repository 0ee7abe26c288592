"""The graph of a table that has no edges.

A large table is projected onto its principal axes and divided into cells by k-means. Each cell
lists the rows that have it among their nearest centres, and a row is compared only with the list
of its own cell.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from .._extras import require
from .._memory import require_memory
from ._loop import Progress

MAX_ROWS = 500_000
EXACT_UP_TO = 30_000
_CELL_ROWS, _CELLS_PER_ROW, _AXES = 500, 12, 32
_WORK_PER_STEP = 10**9  # in pairs × features; Python notices Ctrl-C only between steps
Cells = tuple[Tensor, Tensor]  # the axes as columns, and the centres along them


def cells_of(rows: Any) -> Cells | None:
    """Clusters the rows. It gives None for a table that is small enough to compare all pairs."""
    check_size(len(rows))
    if len(rows) <= EXACT_UP_TO:
        return None
    axes = np.eye(min(rows.shape[1], _AXES), dtype=np.float32)
    if rows.shape[1] > _AXES:
        pca = library("decomposition").PCA(_AXES, svd_solver="randomized", random_state=0)
        axes = pca.fit(rows[:: len(rows) // 5000]).components_.T.copy()
    options = {"init": "random", "n_init": 1, "max_iter": 3, "compute_labels": False}
    means = library("cluster").MiniBatchKMeans(len(rows) // _CELL_ROWS, random_state=0, **options)
    centres = np.unique(means.fit(rows @ axes).cluster_centers_, axis=0)
    return torch.from_numpy(axes), torch.from_numpy(centres)


def link_rows(rows: Any, count: int, cells: Cells | None, progress: Progress | None) -> Tensor:
    """Joins each row to its `count` nearest, in both directions."""
    links = sp.csr_matrix((len(rows), len(rows)))
    if count := min(count, len(rows) - 1):
        nearest = nearest_rows(rows, rows, count + 1, cells, progress)
        others = nearest != np.arange(len(rows))[:, None]
        others[others.all(1), 0] = False  # equal rows can crowd out the row itself
        pairs = others.nonzero()[0], nearest[others]
        links = sp.csr_matrix((np.ones(len(pairs[0])), pairs), shape=links.shape)
    return torch.from_numpy(np.stack((links + links.T).nonzero()))


def nearest_rows(
    queries: Any, rows: Any, count: int, cells: Cells | None, progress: Progress | None
) -> Any:
    """[queries, count] places in `rows`, the nearest first."""
    require_memory(100 * len(queries) * count, f"{count} neighbours", "lower --neighbors")
    search = library("neighbors").NearestNeighbors
    nearest, done = np.empty((len(queries), count), np.int64), 0
    groups: Any = [(np.arange(len(queries)), np.arange(len(rows)))]
    if cells is not None:
        queries, rows = queries @ cells[0].numpy(), rows @ cells[0].numpy()
        groups = _by_cell(queries, rows, count, cells[1].numpy())
    for group, candidates in groups:
        index = search(n_neighbors=count, algorithm="auto" if cells is None else "brute")
        index.fit(rows[candidates])
        steps = len(group) * len(candidates) * (rows.shape[1] + 8) // _WORK_PER_STEP + 1
        for part in np.array_split(group, min(steps, len(group))):
            nearest[part] = candidates[index.kneighbors(queries[part], return_distance=False)]
            done += len(part)
            if progress:
                progress(done, len(queries))
    return nearest


def _by_cell(queries: Any, rows: Any, count: int, centres: Any) -> Iterator[tuple[Any, Any]]:
    """Groups of queries, each with the rows to compare them with."""
    index = library("neighbors").NearestNeighbors(algorithm="brute").fit(centres)
    near = index.kneighbors(rows, min(_CELLS_PER_ROW, len(centres)), return_distance=False)
    home = index.kneighbors(queries, 1, return_distance=False)
    for cell in np.unique(home[:, 0]):
        # The cell's own rows come first, so that the cut drops the farthest.
        candidates = np.flatnonzero(cell == near.T)[: EXACT_UP_TO // 2] % len(rows)
        group = np.flatnonzero(home[:, 0] == cell)
        yield group, candidates if len(candidates) >= count else np.arange(len(rows))


def library(module: str) -> Any:
    return require(f"sklearn.{module}", "a nearest-neighbour graph")


def check_size(rows: int) -> None:
    if rows > MAX_ROWS:
        raise ValueError(
            f"the table has {rows} rows, but the nearest-neighbour search takes at most "
            f"{MAX_ROWS}; give an edge list"
        )
