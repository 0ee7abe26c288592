"""Graph convolution for PyTorch on fused CSR kernels."""

from importlib import import_module
from typing import Any

from . import reference, scatter
from ._accelerate.model import accelerate, report, restore
from ._graph.graph import Graph
from ._io.graphs import load_graph
from ._nn.gat_conv import GATConv
from ._nn.gcn import GCN
from ._nn.gcn_conv import GCNConv
from ._nn.sage_conv import SAGEConv
from ._ops.dropout import dropout
from ._ops.functional import attention, edge_softmax, gcn_aggregate, relu_spmm, sddmm, spmm
from ._stored import ops  # noqa: F401  (it registers what old exported programs call)
from ._version import __version__

__all__ = [
    "GCN",
    "GATConv",
    "GCNConv",
    "Graph",
    "SAGEConv",
    "__version__",
    "accelerate",
    "attention",
    "dropout",
    "edge_softmax",
    "gcn_aggregate",
    "load_graph",
    "reference",
    "relu_spmm",
    "report",
    "restore",
    "scatter",
    "sddmm",
    "spmm",
]


def __getattr__(name: str) -> Any:
    # These import SciPy, PyG and the like, which a plain layer should not wait for.
    if name in ("bench", "distributed", "pyg", "training"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
