"""PyG's neighbour loaders, with the native sampler in place of pyg-lib's or torch-sparse's."""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch_geometric import loader

from .._graph.sampling import checked_times
from ._gather import gather
from ._matrices import with_edge_lists
from ._sampler import Sampler


class NeighborLoader(loader.NeighborLoader):  # type: ignore[misc]
    """`torch_geometric.loader.NeighborLoader`, without its need for pyg-lib or torch-sparse.

    `is_sorted` has no effect, because the order is checked.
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
            data,
            num_neighbors,
            replace,
            subgraph_type,
            disjoint,
            temporal_strategy,
            time_attr,
            weight_attr,
            directed,
        )
        if input_time is not None:
            checked_times("input_time", input_time, None, "input nodes")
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
            inputs = self.input_data
            sampler.check_seeds("input_nodes", inputs.node, inputs.input_type)
            sampler.times_of_nodes(inputs)

    def filter_fn(self, out: Any) -> Any:
        return _gathered(self, self.node_sampler, out, loader.NeighborLoader.filter_fn)


class LinkNeighborLoader(loader.LinkNeighborLoader):  # type: ignore[misc]
    """`torch_geometric.loader.LinkNeighborLoader`, without its need for pyg-lib or torch-sparse.

    `is_sorted` has no effect, because the order is checked.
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
            data,
            num_neighbors,
            replace,
            subgraph_type,
            disjoint,
            temporal_strategy,
            time_attr,
            weight_attr,
            directed,
        )
        if edge_label_time is not None:
            checked_times("edge_label_time", edge_label_time, None, "input links")
        super().__init__(
            # Without edge_label_index, PyG takes the links from edge_index.
            with_edge_lists(data) if isinstance(sampler, Sampler) else data,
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
        self.data = data
        if isinstance(sampler, Sampler):
            source, _, target = self.input_data.input_type or (None,) * 3
            sampler.check_seeds("edge_label_index[0]", self.input_data.row, source)
            sampler.check_seeds("edge_label_index[1]", self.input_data.col, target)
            sampler.check_link_times(self.input_data)

    def filter_fn(self, out: Any) -> Any:
        return _gathered(self, self.link_sampler, out, loader.LinkNeighborLoader.filter_fn)


def _gathered(owner: Any, sampler: Any, out: Any, pygs_filter: Callable[[Any, Any], Any]) -> Any:
    """Another sampler may number its edges in another way, which only PyG's code knows."""
    if isinstance(sampler, Sampler):
        return gather(owner, out, pygs_filter)
    return pygs_filter(owner, out)
