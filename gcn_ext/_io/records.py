"""What the readers take and return."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

Array = NDArray[Any]
Indices = NDArray[np.int64]
Split = tuple[Indices, Indices, Indices]
# How a user makes each choice: in Python, and with the command's flags.
_HINTS = {
    "header": ("header=True or header=False", "--edge-header or --no-edge-header"),
    "no header": ("header=False", "--no-edge-header"),
    "ends": ("source= and target=", "--source-column and --target-column"),
    "weight": ("weight=", "--weight-column"),
    "no weight": ("weight=False", "--weight-column none"),
    "axis": ("source='rows' or source='columns'", "--source-column rows or columns"),
    "kinds": ("bipartite=True or bipartite=False", "--bipartite or --no-bipartite"),
    "exact ids": ("exact_ids=True", "--exact-ids"),
    "encoding": ("encoding=", "--encoding"),
    "edges sheet": ("sheet=", "--edge-sheet"),
    "nodes sheet": ("sheet=", "--sheet"),
}


class Edges(NamedTuple):
    ends: Array  # [2, E], with the sources in row 0
    weight: Array | None
    num_nodes: tuple[int, int]  # (sources, targets)
    from_matrix: bool = False
    node_ids: Array | None = None
    reading: str = ""  # for the user: how a text file was read


class Options(NamedTuple):
    """How to read a file of edges. None leaves a choice to the reader."""

    header: bool | None = None
    weight: str | int | bool | None = None
    source: str | int | None = None
    target: str | int | None = None
    bipartite: bool | None = None
    sheet: str | None = None
    encoding: str | None = None
    exact_ids: bool | None = None
    flags: bool = False  # whether messages name the command's flags
    skip_unknown: bool = False  # drops edges to nodes that the node table lacks

    @property
    def names_an_end(self) -> bool:
        return self.source is not None or self.target is not None

    def hint(self, choice: str) -> str:
        """The options that settle `choice`, for an error message."""
        return _HINTS[choice][self.flags]

    def two_kinds(self, sides: list[str], shared: Collection[Any], said: bool | None) -> bool:
        """Whether the ids that are `shared` by both ends are two nodes each. The file `said` so."""
        said = said if self.bipartite is None else self.bipartite
        # Numbers coincide by chance, but names do not.
        if said is None and shared and all(str(name).isdigit() for name in shared):
            both = " and ".join(f"{side} {min(shared)}" for side in sides)
            raise ValueError(f"{both} may be two nodes or one; say which with {self.hint('kinds')}")
        return bool(said and shared)

    def applied(self, edges: Edges) -> Edges:
        """Applies the options to a format without columns, where only `weight` can matter."""
        if not isinstance(self.weight, bool | None) or self.names_an_end or self.bipartite:
            raise ValueError("only an edge list has columns of ends and weights to choose from")
        if self.weight and edges.weight is None:
            raise ValueError("the file has no weights")
        return edges._replace(weight=None) if self.weight is False else edges


@dataclass
class NodeData:
    ids: Array  # text for a table, otherwise 0..N-1
    # Unscaled: an array of floats or SciPy CSR matrix, or for a table whatever `Columns.read` gave.
    features: Any  # None if there are none
    labels: Indices  # -1 where unlabelled
    classes: list[str]  # the names of labels 0..C-1
    split: Split | None = None  # the labelled nodes of train, val and test; any may be empty
    feature_names: list[str] | None = None  # for tables
    roles: dict[str, str] = field(default_factory=dict)  # a table's id, label and split columns
    left_out: dict[str, str] = field(default_factory=dict)  # its unused columns, with the reason
    edge_index: Tensor | None = None  # int64 [2, E]; None for a node table alone
    edge_weight: Tensor | None = None  # float32
    edge_reading: str = ""
