"""Why PyG must run a call itself, whatever its message is, and how that call is prepared."""

from typing import Any, NoReturn

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.nn import MessagePassing

from .._graph.graph import Graph
from .._graph.modes import for_another_runtime
from .._graph.sparse import is_sparse
from .._ops.adjacency import GraphLike, GraphPart, graph_function
from .._stock import CALL
from ._internals import SkippedInPyg

Args = tuple[Any, ...]
_KINDS = {"sum": "Sum", "mean": "Mean", "max": "Max", "min": "Min"}
REDUCTIONS = {getattr(pyg, f"{kind}Aggregation"): reduce for reduce, kind in _KINDS.items()}
AGGREGATIONS = {kind: SkippedInPyg(kind.__name__, **CALL) for kind in REDUCTIONS}


def reduction_of(layer: MessagePassing) -> str:
    return REDUCTIONS[type(layer.aggr_module)]


def why_messages(layer: MessagePassing) -> str | None:
    if layer.explain or layer.decomposed_layers != 1:
        return "explain mode and decomposed_layers need its messages"
    return None


def why_not_reduction(layer: MessagePassing) -> str | None:
    aggregation = layer.aggr_module
    if type(aggregation) not in AGGREGATIONS:
        return f"its aggregation is {layer.aggr!r}, not a sum, mean, max or min"
    reason = AGGREGATIONS[type(aggregation)].check(aggregation)[0]
    return reason and f"its aggregation must run: {reason}"


def why_pyg_for(layer: MessagePassing, graph: Any, is_bipartite: bool = False) -> str | None:
    """What depends on the graph."""
    if not isinstance(graph, (Tensor, Graph, GraphPart)):  # torch_sparse's, or a tracer's proxy
        return f"its graph is a {type(graph).__name__}"
    if graph.device.type not in ("cpu", "cuda"):
        return f"it runs on {graph.device.type}"
    if for_another_runtime():
        return "it is being traced for another runtime"
    # PyG has its own idea of the sizes. Those two are of its EdgeIndex.
    if layer.flow == "target_to_source" and (
        is_bipartite or getattr(graph, "num_rows", 0) != getattr(graph, "num_cols", 0)
    ):
        return "its flow is reversed on a bipartite graph"
    return None


def arguments_for_pyg(
    layer: MessagePassing, names: list[str], args: Args, kwargs: dict[str, Any], why: str | None
) -> tuple[Args, dict[str, Any]]:
    """For a forward that has these parameters. One that is called `graph` may well want ours."""
    if not any(map(_is_foreign, (*args, *kwargs.values()))):
        return args, kwargs
    given = dict(zip(names, args, strict=False)) | kwargs
    changed: dict[str, Any] = {}
    for name, value in given.items():
        is_edges = "edge_index" in name if isinstance(value, Tensor) else name != "graph"
        if is_edges and _is_foreign(value):
            changed[name], weight = _for_pyg(layer, value, given.get("edge_weight"), why)
            if isinstance(value, Graph) and "edge_weight" in names:
                changed["edge_weight"] = weight
            elif isinstance(value, Graph) and weight is not None:
                raise TypeError(
                    f"this Graph has weights, but {type(layer).__name__} takes no edge_weight; "
                    "pass graph.edge_index"
                )
    args = tuple(changed.pop(names[i], v) if i < len(names) else v for i, v in enumerate(args))
    return args, kwargs | changed


def edges_for_pyg(
    layer: MessagePassing, args: Args, named: dict[str, Any]
) -> tuple[Args, dict[str, Any]]:
    """For a method that takes the graph first, and no weights."""
    if args and _is_foreign(args[0]):
        return (_for_pyg(layer, args[0], None, None)[0], *args[1:]), named
    if _is_foreign(named.get("edge_index")):
        return args, named | {"edge_index": _for_pyg(layer, named["edge_index"], None, None)[0]}
    return args, named


def _is_foreign(value: object) -> bool:
    """Our graphs, and int32 edges, by which a scatter has a wrong gradient in torch 2.13."""
    if isinstance(value, Tensor):
        return value.dtype == torch.int32 and not is_sparse(value) and value.shape[:-1] == (2,)
    return isinstance(value, (Graph, GraphPart))


def _for_pyg(
    layer: MessagePassing, graph: GraphLike, edge_weight: Tensor | None, why: str | None
) -> tuple[Tensor, Tensor | None]:
    """A Graph goes back to the form that it was built from."""
    if isinstance(graph, Tensor):
        return graph.long(), edge_weight
    if isinstance(graph, GraphPart):
        _refuse(layer, graph, why)
    weight = graph.edge_weight if edge_weight is None else edge_weight
    if not graph._from_matrix:
        return graph.edge_index, weight
    shape = graph._edges.num_targets, graph._edges.num_sources
    matrix = torch.sparse_coo_tensor(graph.edge_index.flip(0), weight, shape)  # type: ignore[arg-type]
    return matrix.coalesce().to_sparse_csr(), None


@graph_function
def _refuse(layer: MessagePassing, graph: GraphPart, why: str | None) -> NoReturn:
    advice = "use a GCN, SAGE, GIN or attention layer without hooks"
    raise TypeError(
        f"this call of {type(layer).__name__} needs PyG's own code{f' ({why})' if why else ''}, "
        f"which takes no {type(graph).__name__}; "
        f"{'pass its edge_index' if hasattr(graph, 'edge_index') else advice}"
    )
