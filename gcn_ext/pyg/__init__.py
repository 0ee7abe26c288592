"""Our kernels inside PyG's own classes and tooling."""

try:
    import torch_geometric  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "gcn_ext.pyg needs PyG: pip install torch_geometric", name=error.name
    ) from error

from .._accelerate.model import CHANGES, accelerate, report, restore
from .._stored import modules  # noqa: F401  (it gives old pickles the names that they hold)
from ._aggregations import Summarised
from ._batches.loader import DataLoader
from ._converted import Converted
from ._gps import Unpadded
from ._hetero_linear import Grouped
from ._layers import GCNConv, SAGEConv
from ._loaders import LinkNeighborLoader, NeighborLoader
from ._points import DynamicEdgeConv, knn_graph, radius_graph
from ._sage_sums import Merged
from ._to_hetero import Rewritten

CHANGES.extend([Converted, Grouped, Summarised, Unpadded, Merged, Rewritten])

__all__ = [
    "DataLoader",
    "DynamicEdgeConv",
    "GCNConv",
    "LinkNeighborLoader",
    "NeighborLoader",
    "SAGEConv",
    "accelerate",
    "knn_graph",
    "radius_graph",
    "report",
    "restore",
]
