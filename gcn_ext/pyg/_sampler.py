"""The native sampler, in the form that PyG's NodeLoader and LinkLoader take."""

import warnings
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.sampler import BaseSampler, HeteroSamplerOutput, SamplerOutput
from torch_geometric.sampler.base import NumNeighbors, SubgraphType
from torch_geometric.sampler.neighbor_sampler import edge_sample, node_sample

from .._graph.sampling import ALL, Relation, check_nodes, checked_fanouts, relation_of, sample


class Sampler(BaseSampler):  # type: ignore[misc]
    """A `Data` is a graph whose one node type and one edge type are both None.

    Its edge ids are places in `edge_index`, so PyG needs no `edge_permutation`.
    """

    def __init__(
        self,
        data: Any,
        num_neighbors: Any,
        replace: bool,
        subgraph_type: Any,
        disjoint: bool,
        time_attr: str | None,
        weight_attr: str | None,
        directed: bool,
    ) -> None:
        if time_attr is not None:
            raise _left_out("temporal sampling (time_attr)")
        if isinstance(data, (tuple, list)):
            raise _left_out("sampling from a (FeatureStore, GraphStore) pair")
        if not isinstance(data, (Data, HeteroData)):
            raise TypeError(f"data is a {type(data).__name__}; it must be a Data or a HeteroData")
        if not directed:
            warnings.warn("directed=False is deprecated; use subgraph_type='induced'", stacklevel=3)
        self.subgraph_type = SubgraphType(subgraph_type if directed else "induced")
        self.replace, self.disjoint, self.keep_orig_edges = replace, disjoint, False

        self.is_hetero = isinstance(data, HeteroData)
        node_stores = dict(data.node_items()) if self.is_hetero else {None: data}
        edge_stores = dict(data.edge_items()) if self.is_hetero else {None: data}
        self.node_types, self.edge_types = list(node_stores), list(edge_stores)
        self.node_counts = [_count(name, store) for name, store in node_stores.items()]
        self.num_neighbors = num_neighbors
        if weight_attr is not None and not any(weight_attr in s for s in edge_stores.values()):
            raise ValueError(f"weight_attr is {weight_attr!r}, but no edges have that attribute")
        self.relations: list[Relation] = []
        self.index_dtypes: list[torch.dtype] = []
        for edge_type, store in edge_stores.items():
            self._add_relation(edge_type, store, weight_attr)

    def _add_relation(self, edge_type: Any, store: Any, weight_attr: str | None) -> None:
        if "adj_t" in store or "adj" in store:
            raise _left_out("sampling from adj_t or adj, in place of edge_index,")
        edge_index = getattr(store, "edge_index", None)
        edge_index = torch.empty((2, 0), dtype=torch.int64) if edge_index is None else edge_index
        source, _, target = edge_type or (None,) * 3
        types = self._number_of(source), self._number_of(target)
        try:
            relation = relation_of(edge_index, self.node_counts, *types)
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

    def sample_from_nodes(self, inputs: Any) -> Any:
        return self._finished(node_sample(inputs, self._sample))

    def sample_from_edges(self, inputs: Any, neg_sampling: Any = None) -> Any:
        counts = self._keyed(self.node_types, self.node_counts)
        return self._finished(
            edge_sample(inputs, self._sample, counts, self.disjoint, None, neg_sampling)
        )

    def _finished(self, out: Any) -> Any:
        if self.subgraph_type == SubgraphType.bidirectional:
            return out.to_bidirectional(keep_orig_edges=self.keep_orig_edges)
        return out

    def _sample(self, seed: Any, seed_time: Any = None) -> Any:
        if seed_time is not None:
            raise _left_out("temporal sampling")
        by_type = seed if isinstance(seed, dict) else {None: seed}
        seeds = [(self._number_of(name), nodes) for name, nodes in by_type.items()]
        induced = self.subgraph_type == SubgraphType.induced
        options = self.hops, bool(self.replace), bool(self.disjoint), induced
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
            batch=of_nodes("tree") if self.disjoint else None,
            # An induced subgraph's edges belong to no hop, so it cannot be trimmed.
            num_sampled_nodes=None if induced else of_nodes("per_hop"),
            num_sampled_edges=None if induced else of_edges([found.per_hop for found in edges]),
        )

    def _keyed(self, types: list[Any], values: list[Any]) -> Any:
        return dict(zip(types, values, strict=True)) if self.is_hetero else values[0]


def _count(node_type: str | None, store: Any) -> int:
    if (count := store.num_nodes) is None:
        owner = "data" if node_type is None else f"data[{node_type!r}]"
        raise ValueError(f"{owner} does not tell how many nodes it has; set {owner}.num_nodes")
    return int(count)


def _left_out(what: str) -> NotImplementedError:
    return NotImplementedError(
        f"{what} is not supported by gcn_ext's loaders; use PyG's own, with pyg-lib"
    )
