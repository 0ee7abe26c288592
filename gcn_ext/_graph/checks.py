"""Checks of a graph's description that need no look at its values."""

import operator

import torch
from torch import Tensor

from .._native.tensors import check_device

MAX_INDEX = 2**31 - 2  # a rowptr has one more
_RENUMBER = "If the ids have gaps, renumber them with torch.unique(..., return_inverse=True)"
NodeCount = int | tuple[int, int]


def checked_edge_index(edge_index: Tensor) -> Tensor:
    """`edge_index` as a plain tensor."""
    if not isinstance(edge_index, Tensor) or edge_index.layout != torch.strided:
        kind = edge_index.layout if isinstance(edge_index, Tensor) else type(edge_index).__name__
        raise TypeError(
            f"edge_index is a {kind}; it must be a dense tensor of shape [2, E]. "
            "Use torch.as_tensor for an array, or Graph.from_sparse for a matrix"
        )
    if edge_index.dtype not in (torch.int32, torch.int64):
        raise TypeError(
            f"edge_index has dtype {edge_index.dtype}; it must be int32 or int64, "
            "as from edge_index.long()"
        )
    if edge_index.dim() != 2 or edge_index.shape[0] != 2:
        pairs = edge_index.dim() == 2 and edge_index.shape[1] == 2
        fix = "pass edge_index.t()" if pairs else "row 0 holds the sources and row 1 the targets"
        raise ValueError(f"edge_index has shape {list(edge_index.shape)}, not [2, E]; {fix}")
    if type(edge_index) is not Tensor and hasattr(edge_index, "as_tensor"):
        return edge_index.as_tensor()  # PyG's EdgeIndex
    return edge_index


def checked_weight(edge_weight: Tensor, count: int, device: torch.device) -> Tensor:
    """`edge_weight` as a vector with one number for each of `count` edges."""
    if not isinstance(edge_weight, Tensor):
        raise TypeError(f"edge_weight is a {type(edge_weight).__name__}; use torch.as_tensor on it")
    if edge_weight.is_complex() or edge_weight.layout != torch.strided:
        raise TypeError(
            f"edge_weight is {edge_weight.dtype}, {edge_weight.layout}; it must be real and dense"
        )
    weight = edge_weight.squeeze(1) if edge_weight.dim() == 2 else edge_weight
    if weight.dim() != 1 or weight.shape[0] != count:
        raise ValueError(
            f"edge_weight has shape {list(edge_weight.shape)}, but there are {count} edges; "
            f"it must be [{count}] or [{count}, 1]"
        )
    check_device("edge_weight", weight, device)
    return weight


def check_per_edge(name: str, values: Tensor, count: int, device: torch.device) -> None:
    if values.dim() == 0 or values.shape[0] != count:
        raise ValueError(
            f"{name} has shape {list(values.shape)}, but there are {count} edges; it must have "
            "one row for each"
        )
    check_device(name, values, device)


def node_counts(num_nodes: NodeCount) -> tuple[int, int]:
    """(sources, targets)"""
    pair = num_nodes if isinstance(num_nodes, (tuple, list)) else (num_nodes, num_nodes)
    try:
        sources, targets = (n if isinstance(n, torch.SymInt) else operator.index(n) for n in pair)
    except (TypeError, ValueError):
        raise TypeError(
            f"num_nodes is {num_nodes!r}; it must be an int, or (sources, targets)"
        ) from None
    if sources < 0 or targets < 0:
        raise ValueError(f"num_nodes is {num_nodes!r}; it cannot be negative")
    return sources, targets


def check_counts(nodes: int, edges: int) -> None:
    if nodes > MAX_INDEX:
        raise ValueError(f"the graph has {nodes} nodes; the limit is {MAX_INDEX}. {_RENUMBER}")
    if edges > MAX_INDEX:
        raise ValueError(f"the graph has {edges} edges; the limit is {MAX_INDEX}. Split it")


def check_size(nodes: int, edges: int, device: torch.device, memory: int) -> None:
    check_counts(nodes, edges)
    # Two CSRs, and the scales that a normalisation adds to them.
    needed = 16 * (nodes + edges)
    if needed > memory:
        raise ValueError(
            f"a graph of {nodes} nodes and {edges} edges needs {needed / 2**30:.1f} GiB, "
            f"but {device} has {memory / 2**30:.1f} GiB. {_RENUMBER}"
        )
