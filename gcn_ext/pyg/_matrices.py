"""Graphs that are given as `adj_t`, a sparse matrix whose rows are the targets.

The sampler, and PyG's code that gathers a batch, see such a graph as a list of edges. An edge's id
is its place among the matrix's values.
"""

import copy
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data.storage import NodeStorage
from torch_geometric.typing import SparseTensor

from .._graph.sparse import LAYOUTS, coordinates
from .._torch import stored_indices, stored_values


def with_edge_lists(data: Any) -> Any:
    """`data`, or a shallow copy of it that has an `edge_index` in place of each `adj_t`."""
    if not any("adj_t" in store for store in data.edge_stores):
        return data
    listed = copy.copy(data)
    for store in listed.edge_stores:
        if "adj_t" in store:
            _list_edges(store)
    return listed


def _list_edges(store: Any) -> None:
    matrix, given = store["adj_t"], store.get("edge_index")
    edge_index = _edge_index_of(matrix)
    if (shape := (matrix.size(0), matrix.size(1))) != store.size()[::-1]:
        raise ValueError(
            f"adj_t has shape {list(shape)}, but there are {store.size(1)} targets and "
            f"{store.size(0)} sources; its rows must be the targets"
        )
    _replace_matrix(store, edge_index)
    for key in "edge_attr", "edge_weight", "edge_type":
        if key in store and len(store[key]) != edge_index.shape[1]:
            raise ValueError(
                f"adj_t has {edge_index.shape[1]} entries, but {key} has {len(store[key])}. "
                "ToSparseTensor merges repeated edges; keep edge_index if the graph has such"
            )
    attributes = [key for key in store.edge_attrs() if key != "edge_index"]
    if attributes and given is not None and not torch.equal(given.long(), edge_index.long()):
        raise ValueError(
            f"edge_index and adj_t list the edges in different orders, so {attributes[0]} could "
            "follow either; delete the one that it does not follow"
        )


def _edge_index_of(matrix: Any) -> Tensor:
    if isinstance(matrix, SparseTensor):
        target, source, _ = matrix.coo()
    elif not isinstance(matrix, Tensor) or matrix.layout not in LAYOUTS or matrix.sparse_dim() != 2:
        kind = f"{matrix.layout} tensor" if isinstance(matrix, Tensor) else type(matrix).__name__
        raise TypeError(f"adj_t is a {kind}; it must be a COO, CSR or CSC matrix or a SparseTensor")
    elif matrix.layout == torch.sparse_coo:
        target, source = stored_indices(matrix)
    else:
        source, target = coordinates(matrix, "adj_t")
    return torch.stack([source, target])


def _replace_matrix(store: Any, edge_index: Tensor) -> None:
    if isinstance(store, NodeStorage):  # in a Data, only the matrix may tell that number
        store.num_nodes = store.num_nodes
    del store["adj_t"]
    store.edge_index = edge_index


def hide_matrix(store: Any) -> None:
    """Replaces `adj_t` by an `edge_index` of the right shape that takes no memory."""
    matrix = store["adj_t"]
    if isinstance(matrix, SparseTensor):
        count, device = matrix.nnz(), matrix.device()
    else:
        count, device = len(_values(matrix)), matrix.device
    _replace_matrix(store, torch.zeros((), dtype=torch.int64, device=device).expand(2, count))


def entry_order(source: Tensor, target: Tensor) -> Tensor:
    """Sorts some edges as the entries of a matrix must be: by target, and then by source."""
    return (target.long() << 32 | source).argsort(stable=True)


def sampled_matrix(whole: Any, edge_index: Tensor, ids: Tensor, shape: tuple[int, int]) -> Any:
    """The entries `ids` of `whole`, at the places in `edge_index`, which are in `entry_order`."""
    source, target = edge_index.long()
    values: Any = _values(whole)
    values = None if values is None else values.index_select(0, ids.to(values.device))
    if isinstance(whole, SparseTensor):
        return SparseTensor(target, None, source, values, shape, is_sorted=True, trust_data=True)
    size = *shape, *values.shape[1:]
    if whole.layout == torch.sparse_coo:
        has_repeats = bool((edge_index.diff() == 0).all(0).any())
        return torch.sparse_coo_tensor(
            torch.stack([target, source]),
            values,
            size,
            device=whole.device,
            check_invariants=False,
            is_coalesced=not has_repeats,
        )
    rowptr = torch.searchsorted(target, torch.arange(shape[0] + 1, device=target.device))
    return torch.sparse_csr_tensor(
        rowptr, source, values, size, device=whole.device, check_invariants=False
    )


def _values(matrix: Any) -> Any:
    if isinstance(matrix, SparseTensor):
        return matrix.storage.value()
    is_raw = matrix.layout == torch.sparse_coo and not matrix.is_coalesced()
    return stored_values(matrix) if is_raw else matrix.values()
