"""Turns a sample into a batch.

PyG's `filter_fn` does most of that. It is given a copy of the data without what it cannot gather,
or would gather slowly, and those attributes are then added to its batch.
"""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import get_worker_info
from torch_geometric.data import HeteroData

from .. import _C
from ._matrices import entry_order, hide_matrix, sampled_matrix

# From this size on, malloc may fetch new memory for each batch. Its page faults take longer than
# the gather, unless the pages are huge.
_LARGE_BYTES = 8 << 20


def gather(loader: Any, sample: Any, pygs_filter: Callable[[Any, Any], Any]) -> Any:
    """What `pygs_filter(loader, sample)` is meant to return."""
    data = loader.data
    matrices = _matrices(data)
    if not matrices and (loader.transform_sampler_output or not _large_features(data, sample)):
        return pygs_filter(loader, sample)
    if loader.transform_sampler_output:
        sample = loader.transform_sampler_output(sample)
    features = _large_features(data, sample)
    plain = copy.copy(loader)
    plain.data, plain.transform, plain.transform_sampler_output = copy.copy(data), None, None
    for node_type, key, value in features:
        _store(plain.data, node_type)[key] = value[:, :0]
    for edge_type in matrices:
        hide_matrix(_store(plain.data, edge_type))
        _sort_edges(sample, edge_type)

    batch = pygs_filter(plain, sample)

    for node_type, key, value in features:
        nodes = _part(sample.node, node_type)
        out = value.new_empty((len(nodes), *value.shape[1:]))
        _C.cpu.prefer_huge_pages(out)
        _store(batch, node_type)[key] = torch.index_select(value, 0, nodes, out=out)
    for edge_type, matrix in matrices.items():
        store, ids = _store(batch, edge_type), _part(sample.edge, edge_type)
        source, _, target = edge_type or (None,) * 3
        shape = len(_part(sample.node, target)), len(_part(sample.node, source))
        store.adj_t = sampled_matrix(matrix, store.edge_index, ids, shape)
        if "edge_index" not in _store(data, edge_type):
            del store["edge_index"]
    return batch if loader.transform is None else loader.transform(batch)


def _large_features(data: Any, sample: Any) -> list[tuple[Any, str, Tensor]]:
    """Each with its type of node and its name. In a worker, PyG gathers into shared memory."""
    if get_worker_info() is not None:
        return []
    stores = data.node_items() if isinstance(data, HeteroData) else [(None, data.stores[0])]
    return [
        (node_type, key, value)
        for node_type, store in stores
        for key, value in store.items()
        if type(value) is Tensor and value.layout == torch.strided and value.dim() > 1
        if value.shape[1:].numel() * value.itemsize * _count(sample, node_type) >= _LARGE_BYTES
        if value.is_cpu and not value.requires_grad and store.is_node_attr(key)
        if data.__cat_dim__(key, value, store) == 0
    ]


def _count(sample: Any, node_type: Any) -> int:
    return len(sample.node if node_type is None else sample.node.get(node_type, ()))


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
