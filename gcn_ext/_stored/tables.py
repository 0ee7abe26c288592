"""Saved models 1 and 2 hold the rows of a table without edges, and join new rows to those."""

from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from ..training._loop import Progress
from ..training._neighbours import Cells, check_size, nearest_rows


def link_new_rows(
    new: Any,
    rows: Any,
    edges: Tensor,
    count: int,
    cells: Cells | None,
    progress: Progress | None,
) -> Tensor:
    """The edges of `new` followed by `rows`, which have `edges` among themselves.

    A new row gets only in-edges, so its result does not depend on the other new ones. One that
    equals a known row gets the same sources as that row.
    """
    check_size(len(new))
    nearest = nearest_rows(new, rows, min(count, len(rows)), cells, progress)
    is_known = (rows[nearest[:, 0]] == new).all(1)
    twins, others = is_known.nonzero()[0], (~is_known).nonzero()[0]
    ones = np.ones(edges.shape[1])
    sources_of = sp.csr_matrix((ones, edges.flip(0).numpy()), shape=(len(rows),) * 2)
    place, source = sources_of[nearest[twins, 0]].nonzero()
    source = np.concatenate([source, nearest[others].ravel()]) + len(new)
    target = np.concatenate([twins[place], others.repeat(nearest.shape[1])])
    return torch.cat([torch.from_numpy(np.stack([source, target])), edges + len(new)], 1)
