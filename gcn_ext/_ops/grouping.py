"""Reads a tensor and an index as rows for edges, so that a scatter can run on the graph ops."""

from math import prod

import torch
from torch import Tensor

from .._graph.cache import grouped_by
from .._graph.modes import is_eager
from .._graph.topology import Edges


def groups_of(index: Tensor, count: int) -> Edges:
    """`grouped_by`, for eager and for traced code."""
    if not is_eager(index):
        places = torch.arange(index.shape[0], dtype=index.dtype, device=index.device)
        return Edges(torch.stack([places, index]), index.shape[0], count)
    try:
        return grouped_by(index, count)
    except IndexError:
        raise out_of_range(index, count) from None


def out_of_range(index: Tensor, count: int) -> IndexError:
    bad = int(index.min()) if index.min() < 0 else int(index.max())
    return IndexError(f"index holds {bad}, but must be at least 0 and below dim_size, {count}")


class Grouping:
    """For `count` groups along `dim`. `index` has the dimensions of `shape`, or 1 for any of them.

    Where the index differs along other dimensions too, each of their slices has its own groups.
    The remaining dimensions become the columns.
    """

    def __init__(self, shape: torch.Size, index: Tensor, dim: int, count: int) -> None:
        others = [d for d in range(len(shape)) if d != dim]
        own = [d for d in others if index.shape[d] != 1]
        self._order = [dim, *own, *(d for d in others if d not in own)]
        self._rest = [shape[d] for d in self._order[1:]]
        self.slices, self.width = prod(self._rest[: len(own)]), prod(self._rest[len(own) :])
        self.length, self.count = shape[dim], count
        index = index.permute(self._order).reshape(index.shape[dim], self.slices)
        index = index.expand(self.length, self.slices)
        if own:
            if is_eager(index) and ((index < 0) | (index >= count)).any():
                raise out_of_range(index, count)
            index = index.long() * self.slices + torch.arange(self.slices, device=index.device)
        self.edges = groups_of(index.reshape(self.length * self.slices), count * self.slices)

    def rows(self, x: Tensor) -> Tensor:
        """For a tensor with an entry for each place, or for each group, along `dim`."""
        return x.permute(self._order).reshape(x.shape[self._order[0]] * self.slices, self.width)

    def of_groups(self, rows: Tensor) -> Tensor:
        """Undoes `rows`."""
        return self._shaped(rows, self.count)

    def of_places(self, rows: Tensor) -> Tensor:
        return self._shaped(rows, self.length)

    def _shaped(self, rows: Tensor, length: int) -> Tensor:
        if self._order == [0, 1] and self.slices == 1:  # a view would slow an edit in place
            return rows
        back = [self._order.index(d) for d in range(len(self._order))]
        return rows.reshape(length, *self._rest).permute(back).contiguous()
