"""Gives new rows neighbours without the table that a model was trained on.

People share models, so one holds no row. It holds centres, each the mean of many rows. In training,
the mean of a row's neighbours lay between the row and the centres around it. A new row gets one
made-up neighbour at that place.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from ._neighbours import library

FEWEST_ROWS, _MOST_CENTRES = 20, 1000
_ROWS_PER_CENTRE, _CENTRES_PER_ROW = 2 * FEWEST_ROWS, 3


# The means as [centres, inputs]; for each input, how far the neighbours lay from the centres
# towards the row; and how many neighbours a row typically had. Saved models hold this.
Centres = tuple[Tensor, Tensor, int]


def centres_of(rows: Any, edges: Tensor) -> Centres:
    chosen = np.random.default_rng(0).permutation(len(rows))[: _MOST_CENTRES * _ROWS_PER_CENTRE]
    sample, means = rows[chosen], _cluster_means(rows[chosen])
    ones = np.ones(edges.shape[1], np.float32)
    sources = sp.csr_matrix((ones, edges.flip(0).numpy()), (len(rows),) * 2)[chosen]
    degrees = np.diff(sources.indptr)
    around = _around(sample, means)
    own = sample - around
    theirs = (sources @ rows) / np.maximum(degrees, 1, dtype=np.float32)[:, None] - around
    spread = np.einsum("ij,ij->j", own, own)
    shares = np.einsum("ij,ij->j", own, theirs) / np.where(spread > 0, spread, 1)
    return torch.from_numpy(means), torch.from_numpy(shares), int(np.median(degrees))


def with_neighbours(rows: Any, centres: Centres) -> tuple[Any, Tensor]:
    """The rows followed by their made-up neighbours, and the edges."""
    means, shares, degree = centres
    around = _around(rows, means.numpy())
    neighbours = around + shares.numpy() * (rows - around)
    # Some layers scale by degrees, so each edge is repeated, and a neighbour has as many to itself.
    own = torch.arange(len(rows))
    edges = torch.stack([own.repeat(2) + len(rows), torch.arange(2 * len(rows))])
    return np.concatenate([rows, neighbours]), edges.repeat_interleave(degree, 1)


def _cluster_means(rows: Any) -> Any:
    if len(rows) < FEWEST_ROWS:
        return np.zeros_like(rows[:1])
    options = {"init": "random", "n_init": 1, "max_iter": 5, "random_state": 0}
    k_means = library("cluster").MiniBatchKMeans(max(len(rows) // _ROWS_PER_CENTRE, 1), **options)
    # The rows of a small cluster move to the nearest large one, which only grows by that.
    is_large = np.bincount(k_means.fit(rows).labels_, minlength=k_means.n_clusters) >= FEWEST_ROWS
    members = _nearest_means(rows, k_means.cluster_centers_[is_large], 1).T.tocsr()
    sizes = np.diff(members.indptr)
    means = (members @ rows)[sizes >= FEWEST_ROWS] / sizes[sizes >= FEWEST_ROWS, None]
    return means.astype(np.float32)


def _around(rows: Any, means: Any) -> Any:
    count = min(_CENTRES_PER_ROW, len(means))
    return _nearest_means(rows, means, count) @ means / np.float32(count)


def _nearest_means(rows: Any, means: Any, count: int) -> Any:
    """A sparse [rows, means] matrix with `count` ones in each row."""
    search = library("neighbors").NearestNeighbors(n_neighbors=count, algorithm="brute")
    return search.fit(means).kneighbors_graph(rows).astype(np.float32)
