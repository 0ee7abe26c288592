"""What the readers return."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

Indices = NDArray[np.int64]
Split = tuple[Indices, Indices, Indices]


class Edges(NamedTuple):
    ends: NDArray[Any]  # [2, E], with the sources in row 0
    weight: NDArray[Any] | None
    num_nodes: tuple[int, int]  # (sources, targets)
    from_matrix: bool = False
    node_ids: NDArray[Any] | None = None


@dataclass
class NodeData:
    ids: NDArray[Any]  # text for a table, otherwise 0..N-1
    features: Any  # unscaled float32: SciPy CSR, a dense array, or None
    feature_names: list[str] | None  # for tables
    edge_index: Tensor | None  # int64 [2, E]; None for a node table alone
    edge_weight: Tensor | None  # float32
    labels: Indices  # -1 where unlabelled
    classes: list[str]  # the names of labels 0..C-1
    split: Split | None  # the labelled nodes of train, val and test; any may be empty


class Nodes(NamedTuple):
    ids: NDArray[Any]
    features: Any
    labels: Indices
    classes: list[str]
    split: Split | None = None
    feature_names: list[str] | None = None
