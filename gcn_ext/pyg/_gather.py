"""Turns a sample into a batch.

PyG's `filter_fn` does most of that. It is given a copy of the data without what it cannot gather,
and those attributes are then added to its batch.
"""

import copy
from collections.abc import Callable
from typing import Any

from torch_geometric.data import HeteroData

from ._matrices import entry_order, hide_matrix, sampled_matrix


def gather(loader: Any, sample: Any, pygs_filter: Callable[[Any, Any], Any]) -> Any:
    """What `pygs_filter(loader, sample)` is meant to return."""
    data = loader.data
    matrices = _matrices(data)
    if not matrices:
        return pygs_filter(loader, sample)
    if loader.transform_sampler_output:
        sample = loader.transform_sampler_output(sample)
    plain = copy.copy(loader)
    plain.data, plain.transform, plain.transform_sampler_output = copy.copy(data), None, None
    for edge_type in matrices:
        hide_matrix(_store(plain.data, edge_type))
        _sort_edges(sample, edge_type)

    batch = pygs_filter(plain, sample)

    for edge_type, matrix in matrices.items():
        store, ids = _store(batch, edge_type), _part(sample.edge, edge_type)
        source, _, target = edge_type or (None,) * 3
        shape = len(_part(sample.node, target)), len(_part(sample.node, source))
        store.adj_t = sampled_matrix(matrix, store.edge_index, ids, shape)
        if "edge_index" not in _store(data, edge_type):
            del store["edge_index"]
    return batch if loader.transform is None else loader.transform(batch)


def _matrices(data: Any) -> dict[Any, Any]:
    stores = data.edge_items() if isinstance(data, HeteroData) else [(None, data)]
    return {edge_type: store["adj_t"] for edge_type, store in stores if "adj_t" in store}


def _store(data: Any, key: Any) -> Any:
    """The attributes of one type of node or edge. The types of a `Data` are None."""
    return data.stores[0] if key is None else data[key]


def _part(field: Any, key: Any) -> Any:
    return field if key is None else field[key]


def _sort_edges(sample: Any, edge_type: Any) -> None:
    """Then `e_id` and the edges' attributes follow the entries of the batch's matrix."""
    order = entry_order(_part(sample.row, edge_type), _part(sample.col, edge_type))
    for name in "row", "col", "edge":
        field = getattr(sample, name)
        if edge_type is None:
            setattr(sample, name, field[order])
        else:
            field[edge_type] = field[edge_type][order]
