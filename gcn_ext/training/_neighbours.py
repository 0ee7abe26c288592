"""The graph of a table that has no edges."""

from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from .._extras import require

# The search compares all pairs of rows.
MAX_ROWS = 500_000


def among(rows: Any, count: int) -> Tensor:
    """Joins each row to its `count` nearest, in both directions."""
    _check(len(rows))
    links = sp.csr_matrix((len(rows), len(rows)))
    if count := min(count, len(rows) - 1):
        links = _search().kneighbors_graph(rows, count)
    return torch.from_numpy(np.stack((links + links.T).nonzero()))


def beside(new: Any, rows: Any, edges: Tensor, count: int) -> Tensor:
    """The edges of `new` followed by `rows`, which have `edges` among themselves.

    A new row only listens, so its result does not depend on the other new ones. One that equals a
    known row hears what that row hears.
    """
    _check(len(new))
    search = _search().NearestNeighbors(n_neighbors=min(count, len(rows))).fit(rows)
    nearest = search.kneighbors(new, return_distance=False)
    is_known = (rows[nearest[:, 0]] == new).all(1)
    twins, others = is_known.nonzero()[0], (~is_known).nonzero()[0]
    ones = np.ones(edges.shape[1])
    heard = sp.csr_matrix((ones, edges.flip(0).numpy()), shape=(len(rows),) * 2)
    place, source = heard[nearest[twins, 0]].nonzero()
    source = np.concatenate([source, nearest[others].ravel()]) + len(new)
    target = np.concatenate([twins[place], others.repeat(nearest.shape[1])])
    return torch.cat([torch.from_numpy(np.stack([source, target])), edges + len(new)], 1)


def _search() -> Any:
    return require("sklearn.neighbors", "a nearest-neighbour graph")


def _check(rows: int) -> None:
    if rows > MAX_ROWS:
        raise ValueError(
            f"the table has {rows} rows, but the nearest-neighbour search takes at most "
            f"{MAX_ROWS}; give an edge list"
        )
