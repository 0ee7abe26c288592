"""What a replacement of a layer's whole forward states."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch_geometric.nn import MessagePassing

from ..._graph.graph import Graph
from ..._graph.modes import in_dynamo
from ..._graph.sparse import is_sparse
from ..._native import BACKENDS
from ..._native.tensors import FLOATS
from ..._nn.inputs import Size
from ..._nn.transform import affine_of
from .._handover import why_not_reduction, why_pyg_for


class Whole(NamedTuple):
    """It skips `owner.forward`, and all that calls except the layer's own modules.

    `run` and `why_not_call` have the signature of that forward.
    """

    owner: type
    run: Callable[..., Any]
    why_not_call: Callable[..., str | None]
    why_not_layer: Callable[[Any], str | None] = lambda layer: None
    hand_over: Callable[[Any], None] = lambda layer: None  # before PyG runs a call instead
    # A layer that takes more than a sum, mean, max or min judges that in `why_not_layer`.
    why_not_aggregation: Callable[[Any], str | None] = why_not_reduction


def why_not_inputs(layer: MessagePassing, x: object, graph: Any, size: Size = None) -> str | None:
    parts = x if isinstance(x, (tuple, list)) else (x,)
    if reason := why_pyg_for(layer, graph, parts is x or size is not None):
        return reason
    if is_sparse(graph) and (graph.dim() != 2 or layer.flow == "target_to_source"):
        return "its sparse matrix has more dimensions, or a reversed flow"
    for part in parts:
        if part is not None and not (isinstance(part, Tensor) and part.dtype in FLOATS):
            return "its features are not floats"
    return None


def is_called(module: nn.Module | None, x: object) -> bool:
    """Whether something may see a linear module's input, which must then be the same as in PyG."""
    return module is not None and isinstance(x, Tensor) and affine_of(module, x) is None


def is_matrix(x: object) -> bool:
    """Whether it is a dense matrix of floats."""
    is_dense = isinstance(x, Tensor) and x.layout == torch.strided and not x.is_nested
    return isinstance(x, Tensor) and is_dense and x.dim() == 2 and x.dtype in FLOATS


def has_row_for_each_edge(edge_attr: Any, graph: Any) -> bool:
    count = graph.num_edges if isinstance(graph, Graph) else graph.shape[-1]
    return is_matrix(edge_attr) and edge_attr.shape[0] == count


def why_not_plain_edges(graph: Any) -> str | None:
    if isinstance(graph, Graph):
        is_plain = graph._weight is None and not graph._from_matrix
    else:
        is_plain = isinstance(graph, Tensor) and not is_sparse(graph)
    return None if is_plain else "its graph is not a plain list of edges"


def why_not_edge_list(layer: MessagePassing, graph: Any, is_bipartite: bool) -> str | None:
    """For a layer whose edges have types, which only a plain list of edges can match."""
    if reason := why_pyg_for(layer, graph, is_bipartite) or why_not_plain_edges(graph):
        return reason
    backend = None if in_dynamo() else BACKENDS.get(graph.device.type)
    if backend and backend.is_capturing(graph.device):
        return "a CUDA graph cannot capture the check of its types"
    return None
