"""The native sampler, in the form that PyG's NodeLoader and LinkLoader take."""

import warnings
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.sampler import BaseSampler, HeteroSamplerOutput, SamplerOutput
from torch_geometric.sampler.base import NumNeighbors, SubgraphType
from torch_geometric.sampler.neighbor_sampler import edge_sample, node_sample

from .._graph.sampling import (
    ALL,
    Relation,
    check_nodes,
    checked_fanouts,
    checked_times,
    relation_of,
    sample,
)
from ._matrices import with_edge_lists


class Sampler(BaseSampler):  # type: ignore[misc]
    """A `Data` is a graph whose one node type and one edge type are both None.

    Its edge ids are places in `edge_index`, so PyG needs no `edge_permutation`. For evaluation,
    PyG's Lightning modules set the attributes that are named like arguments on a shallow copy.
    """

    # These are also the values for a pickle from before temporal sampling.
    temporal_strategy = "uniform"
    timed_by: str | None = None  # the attribute that the edges were sorted by
    node_times: dict[Any, Tensor] | None = None  # by type, if the times are on the nodes

    def __init__(
        self,
        data: Any,
        num_neighbors: Any,
        replace: bool,
        subgraph_type: Any,
        disjoint: bool,
        temporal_strategy: str,
        time_attr: str | None,
        weight_attr: str | None,
        directed: bool,
    ) -> None:
        if isinstance(data, (tuple, list)):
            raise _left_out("sampling from a (FeatureStore, GraphStore) pair")
        if not isinstance(data, (Data, HeteroData)):
            raise TypeError(f"data is a {type(data).__name__}; it must be a Data or a HeteroData")
        if not directed:
            warnings.warn("directed=False is deprecated; use subgraph_type='induced'", stacklevel=3)
        self.subgraph_type = SubgraphType(subgraph_type if directed else "induced")
        self.replace, self.disjoint, self.keep_orig_edges = replace, disjoint, False

        self.temporal_strategy, self.timed_by = temporal_strategy, time_attr

        data = with_edge_lists(data)
        self.is_hetero = isinstance(data, HeteroData)
        node_stores = dict(data.node_items()) if self.is_hetero else {None: data}
        edge_stores = dict(data.edge_items()) if self.is_hetero else {None: data}
        self.node_types, self.edge_types = list(node_stores), list(edge_stores)
        self.node_counts = [_count(name, store) for name, store in node_stores.items()]
        self.num_neighbors = num_neighbors
        if weight_attr is not None and not any(weight_attr in s for s in edge_stores.values()):
            raise ValueError(f"weight_attr is {weight_attr!r}, but no edges have that attribute")
        if time_attr is not None and _is_on_nodes(data, time_attr):
            self.node_times = {
                name: checked_times(
                    f"{_owner(name)}.{time_attr}", store[time_attr], store.num_nodes, "nodes"
                ).clone()
                for name, store in node_stores.items()
                if time_attr in store
            }
        self.relations: list[Relation] = []
        self.index_dtypes: list[torch.dtype] = []
        for edge_type, store in edge_stores.items():
            self._add_relation(edge_type, store, weight_attr)
        self._takes_latest()

    def _add_relation(self, edge_type: Any, store: Any, weight_attr: str | None) -> None:
        if "adj" in store:
            raise ValueError("the loaders cannot cut a batch from adj; give edge_index or adj_t")
        edge_index = getattr(store, "edge_index", None)
        edge_index = torch.empty((2, 0), dtype=torch.int64) if edge_index is None else edge_index
        source, _, target = edge_type or (None,) * 3
        types = self._number_of(source), self._number_of(target)
        try:
            relation = relation_of(edge_index, self.node_counts, *types)
            if self.node_times is not None:
                if source in self.node_times:
                    relation = relation.timed(self.node_times[source], of_sources=True)
            elif (name := self.timed_by) is not None and name in store:
                time = checked_times(name, store[name], len(relation.col), "edges")
                relation = relation.timed(time, of_sources=False)
            if weight_attr is not None and weight_attr in store:
                relation = relation.weighted(repr(weight_attr), store[weight_attr])
        except (IndexError, TypeError, ValueError) as error:
            if edge_type is None:
                raise
            raise type(error)(f"in the edges {edge_type}: {error}") from None
        self.relations.append(relation)
        self.index_dtypes.append(edge_index.dtype)

    def _number_of(self, node_type: str | None) -> int:
        if node_type not in self.node_types:
            raise ValueError(f"there is no node type {node_type!r}; data has {self.node_types}")
        return self.node_types.index(node_type)

    @property
    def num_neighbors(self) -> Any:
        return self._num_neighbors

    @num_neighbors.setter
    def num_neighbors(self, given: Any) -> None:
        values, default = (
            (given.values, given.default) if isinstance(given, NumNeighbors) else (given, None)
        )

        def checked(fanouts: Any, name: str = "num_neighbors") -> list[int]:
            return checked_fanouts(name, fanouts, 0, ALL)

        if self.is_hetero and isinstance(values, dict):
            values = {key: checked(n, f"num_neighbors[{key!r}]") for key, n in values.items()}
        else:
            values = checked(values)
        numbers = NumNeighbors(values, None if default is None else checked(default))
        self.fanouts = (
            list(numbers.get_values(self.edge_types).values()) if self.is_hetero else [values]
        )
        self.hops = len(self.fanouts[0]) if self.fanouts else numbers.num_hops
        self._num_neighbors = numbers

    def check_seeds(self, name: str, nodes: Tensor, node_type: str | None) -> None:
        name = name if node_type is None else f"{name}, for {node_type!r},"
        check_nodes(name, nodes, self.node_counts[self._number_of(node_type)])

    def times_of_nodes(self, inputs: Any) -> Tensor | None:
        """The checked time of each input node, or None if the sampling is not temporal."""
        if inputs.time is not None:
            self._require_times("input_time")
            return checked_times("input_time", inputs.time, len(inputs.node), "input nodes")
        if self.timed_by is None:
            return None
        if self.node_times is None or inputs.input_type not in self.node_times:
            raise ValueError(
                f"the input nodes have no times, because {self.timed_by!r} is not an attribute of "
                f"the nodes of {_owner(inputs.input_type)}; give each a time in input_time"
            )
        return self.node_times[inputs.input_type][inputs.node.long()]

    def check_link_times(self, inputs: Any) -> None:
        if inputs.time is not None:
            self._require_times("edge_label_time")
            checked_times("edge_label_time", inputs.time, len(inputs.row), "input links")
        elif self.timed_by is not None:
            raise ValueError("time_attr is set, so each input link needs an edge_label_time")

    def _require_times(self, name: str) -> None:
        if self.timed_by is None:
            raise ValueError(f"{name} is set, but the sampler was made without time_attr")

    def _takes_latest(self) -> bool:
        if (strategy := self.temporal_strategy) not in ("uniform", "last"):
            raise ValueError(f"temporal_strategy is {strategy!r}; it must be 'uniform' or 'last'")
        if strategy == "last" and any(
            relation.time is not None and relation.weight is not None for relation in self.relations
        ):
            raise ValueError("temporal_strategy='last' goes by time alone; drop weight_attr")
        return strategy == "last"

    def _is_disjoint(self) -> bool:
        """Seeds with different times cannot share a neighbour."""
        return bool(self.disjoint) or self.timed_by is not None

    def sample_from_nodes(self, inputs: Any) -> Any:
        times = self.times_of_nodes(inputs)
        return self._finished(node_sample(inputs, lambda seed, _: self._sample(seed, times)))

    def sample_from_edges(self, inputs: Any, neg_sampling: Any = None) -> Any:
        self.check_link_times(inputs)
        counts, times = self._keyed(self.node_types, self.node_counts), self.node_times
        node_time = times if times is None or self.is_hetero else times[None]
        return self._finished(
            edge_sample(inputs, self._sample, counts, self._is_disjoint(), node_time, neg_sampling)
        )

    def _finished(self, out: Any) -> Any:
        if SubgraphType(self.subgraph_type) == SubgraphType.bidirectional:
            return out.to_bidirectional(keep_orig_edges=self.keep_orig_edges)
        return out

    def _sample(self, seed: Any, seed_time: Any) -> Any:
        by_type = seed if isinstance(seed, dict) else {None: seed}
        seeds = [(self._number_of(name), nodes) for name, nodes in by_type.items()]
        if isinstance(seed_time, dict):
            seed_time = torch.cat([seed_time[name] for name in by_type])
        induced = SubgraphType(self.subgraph_type) == SubgraphType.induced
        disjoint = self._is_disjoint()
        options = self.hops, bool(self.replace), disjoint, induced, seed_time, self._takes_latest()
        nodes, edges = sample(self.node_counts, self.relations, self.fanouts, seeds, *options)

        def of_nodes(field: str) -> Any:
            return self._keyed(self.node_types, [getattr(found, field) for found in nodes])

        def of_edges(values: list[Any]) -> Any:
            return self._keyed(self.edge_types, values)

        typed = list(zip(edges, self.index_dtypes, strict=True))
        return (HeteroSamplerOutput if self.is_hetero else SamplerOutput)(
            node=of_nodes("id"),
            row=of_edges([found.source.to(dtype) for found, dtype in typed]),
            col=of_edges([found.target.to(dtype) for found, dtype in typed]),
            edge=of_edges([found.id for found in edges]),
            batch=of_nodes("tree") if disjoint else None,
            # An induced subgraph's edges belong to no hop, so it cannot be trimmed.
            num_sampled_nodes=None if induced else of_nodes("per_hop"),
            num_sampled_edges=None if induced else of_edges([found.per_hop for found in edges]),
        )

    def _keyed(self, types: list[Any], values: list[Any]) -> Any:
        return dict(zip(types, values, strict=True)) if self.is_hetero else values[0]


def _is_on_nodes(data: Any, time_attr: str) -> bool:
    """Or else the times are on the edges."""
    on_nodes = any(time_attr in store for store in data.node_stores)
    on_edges = any(time_attr in store for store in data.edge_stores)
    if not on_nodes and not on_edges:
        raise ValueError(f"time_attr is {time_attr!r}, but no nodes or edges have that attribute")
    if isinstance(data, HeteroData):
        if on_nodes and on_edges:
            raise ValueError(
                f"both nodes and edges have the attribute {time_attr!r}; time_attr must name one "
                "that only nodes have, or only edges"
            )
        return on_nodes
    times = checked_times(f"data.{time_attr}", data[time_attr], None, "nodes or edges")
    if len(times) not in (data.num_nodes, data.num_edges):
        raise ValueError(
            f"data.{time_attr} holds {len(times)} times, but there are {data.num_nodes} nodes and "
            f"{data.num_edges} edges; it needs one for each node, or one for each edge"
        )
    return bool(data.is_node_attr(time_attr))


def _owner(node_type: str | None) -> str:
    return "data" if node_type is None else f"data[{node_type!r}]"


def _count(node_type: str | None, store: Any) -> int:
    if (count := store.num_nodes) is None:
        owner = _owner(node_type)
        raise ValueError(f"{owner} does not tell how many nodes it has; set {owner}.num_nodes")
    return int(count)


def _left_out(what: str) -> NotImplementedError:
    return NotImplementedError(
        f"{what} is not supported by gcn_ext's loaders; use PyG's own, with pyg-lib"
    )
