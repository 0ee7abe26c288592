"""Node features, dense or sparse."""

import torch
from torch import Tensor

from .topology import Edges


class SparseFeatures:
    """Each stored entry is an edge from its feature to its node."""

    def __init__(self, edges: Edges, values: Tensor) -> None:
        self.edges, self.values = edges, values
        self.shape = edges.num_targets, edges.num_sources

    def to_torch(self) -> Tensor:
        return torch.sparse_coo_tensor(self.edges.index.flip(0), self.values, self.shape)


Features = Tensor | SparseFeatures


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
