"""Node features, dense or sparse."""

import torch
from torch import Tensor

from .. import _C
from .cache import find
from .topology import Edges, Topology

# A product with a matrix this wide or more is faster as a sparse one, if no more than one of this
# many elements is other than zero.
_LEAST_WIDTH, _RARITY = 64, 16


class SparseFeatures:
    """Each stored entry is an edge from its feature to its node."""

    def __init__(self, edges: Edges, values: Tensor) -> None:
        self.edges, self.values = edges, values
        self.shape = edges.num_targets, edges.num_sources

    def to_torch(self) -> Tensor:
        return torch.sparse_coo_tensor(self.edges.index.flip(0), self.values, self.shape)


Features = Tensor | SparseFeatures


def sparsified(x: Tensor) -> SparseFeatures | None:
    """For a plain CPU matrix of float32 or float64 that is mostly zeros and needs no gradient.

    It is read anew each time, so no edit is missed. What is kept is the order of its entries.
    """
    if x.requires_grad or x.shape[1] < _LEAST_WIDTH:
        return None
    found = _C.cpu.nonzeros(x, _RARITY) if not _C.cpu.has_zero_rows(x) else None
    if found is None:
        return None
    (column, row), (rows, columns) = found[0].unbind(), x.shape
    size = columns, rows, len(found[1]), x.device
    edges = find(x, size, lambda like: Topology.of(column, row, columns, rows, like))
    return SparseFeatures(edges, found[1])


def shape_of(name: str, x: object) -> torch.Size:
    """Of a tensor that can be read as [..., nodes, features]."""
    if not isinstance(x, Tensor):
        raise TypeError(f"{name} is a {type(x).__name__}; it must be a tensor")
    shape = x.shape
    if len(shape) < 2:
        raise ValueError(
            f"{name} has shape {list(shape)}; it must be [..., nodes, features]. "
            f"For a single feature, pass {name}.unsqueeze(-1)"
        )
    return shape
