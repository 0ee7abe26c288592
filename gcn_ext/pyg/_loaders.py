"""PyG's neighbour loaders, with the native sampler in place of pyg-lib's or torch-sparse's."""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch_geometric import loader

from ._sampler import Sampler


class NeighborLoader(loader.NeighborLoader):  # type: ignore[misc]
    """`torch_geometric.loader.NeighborLoader`, without its need for pyg-lib or torch-sparse.

    `time_attr` is not supported. `is_sorted` has no effect, because the order is checked.
    """

    __module__ = "gcn_ext.pyg"

    def __init__(
        self,
        data: Any,
        num_neighbors: Any,
        input_nodes: Any = None,
        input_time: Tensor | None = None,
        replace: bool = False,
        subgraph_type: Any = "directional",
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        time_attr: str | None = None,
        weight_attr: str | None = None,
        transform: Callable[..., Any] | None = None,
        transform_sampler_output: Callable[..., Any] | None = None,
        is_sorted: bool = False,
        filter_per_worker: bool | None = None,
        neighbor_sampler: Any = None,
        directed: bool = True,
        **kwargs: Any,
    ) -> None:
        sampler = neighbor_sampler or Sampler(
            data, num_neighbors, replace, subgraph_type, disjoint, time_attr, weight_attr, directed
        )
        super().__init__(
            data,
            num_neighbors,
            input_nodes,
            input_time,
            time_attr=time_attr,
            transform=transform,
            transform_sampler_output=transform_sampler_output,
            filter_per_worker=filter_per_worker,
            neighbor_sampler=sampler,
            **kwargs,
        )
        if isinstance(sampler, Sampler):
            sampler.check_seeds("input_nodes", self.input_data.node, self.input_data.input_type)


class LinkNeighborLoader(loader.LinkNeighborLoader):  # type: ignore[misc]
    """`torch_geometric.loader.LinkNeighborLoader`, without its need for pyg-lib or torch-sparse.

    `time_attr` is not supported. `is_sorted` has no effect, because the order is checked.
    """

    __module__ = "gcn_ext.pyg"

    def __init__(
        self,
        data: Any,
        num_neighbors: Any,
        edge_label_index: Any = None,
        edge_label: Tensor | None = None,
        edge_label_time: Tensor | None = None,
        replace: bool = False,
        subgraph_type: Any = "directional",
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        neg_sampling: Any = None,
        neg_sampling_ratio: float | None = None,
        time_attr: str | None = None,
        weight_attr: str | None = None,
        transform: Callable[..., Any] | None = None,
        transform_sampler_output: Callable[..., Any] | None = None,
        is_sorted: bool = False,
        filter_per_worker: bool | None = None,
        neighbor_sampler: Any = None,
        directed: bool = True,
        **kwargs: Any,
    ) -> None:
        sampler = neighbor_sampler or Sampler(
            data, num_neighbors, replace, subgraph_type, disjoint, time_attr, weight_attr, directed
        )
        super().__init__(
            data,
            num_neighbors,
            edge_label_index,
            edge_label,
            edge_label_time,
            neg_sampling=neg_sampling,
            neg_sampling_ratio=neg_sampling_ratio,
            time_attr=time_attr,
            transform=transform,
            transform_sampler_output=transform_sampler_output,
            filter_per_worker=filter_per_worker,
            neighbor_sampler=sampler,
            **kwargs,
        )
        if isinstance(sampler, Sampler):
            source, _, target = self.input_data.input_type or (None,) * 3
            sampler.check_seeds("edge_label_index[0]", self.input_data.row, source)
            sampler.check_seeds("edge_label_index[1]", self.input_data.col, target)
