"""A graph whose edges each have a relation, in the forms that the products over relations read.

The edges that share a relation and a target are a pair. There are never more pairs than edges, so
nothing here has the size of the nodes times the relations.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from .._native import backend_for
from .._native.tensors import check_device
from .cache import topology_of
from .topology import Edges, Topology, check_readable, surveyed
from .weights import same_view

_TALLEST_TILE = 1024  # taller ones would leave a GPU too few products to run at once


class Walk(NamedTuple):
    """For the CPU's kernels, as in csrc/cpu/relations.h."""

    start: Tensor
    row: Tensor
    col: Tensor
    value: Tensor | None
    rowptr: Tensor
    columns: int

    def nbytes(self) -> int:
        return sum(part.nbytes for part in self if isinstance(part, Tensor))


class Weighted(NamedTuple):
    edges: Topology
    weight: Tensor | None  # fixed, so that the prepared matrices are kept

    def nbytes(self) -> int:
        return self.edges.nbytes()


class Tiles(NamedTuple):
    """A row for each pair. Each relation's are padded to whole tiles, for one batched product."""

    gather: Weighted  # from the sources to those rows
    scatter: Topology  # from those rows to the targets
    owners: Topology  # from each tile to its relation
    height: int

    def nbytes(self) -> int:
        return self.gather.nbytes() + self.scatter.nbytes() + self.owners.nbytes()

    def types(self) -> Tensor:
        """The relation of each edge of `scatter`."""
        tile = self.scatter.borrow().index[0] // self.height
        return self.owners.borrow().index[1].index_select(0, tile)


class Relations:
    """It holds a private copy of the types. The other forms are made on first use.

    `mean` says which edges of a target are averaged: "none", those of each "relation", or "all".
    """

    def __init__(
        self, edges: Edges, types: Tensor, count: int, mean: str, divisors: Tensor | None = None
    ) -> None:
        # Holding the Topology, which holds this, would leave both to the garbage collector.
        self._edges = Edges(edges.index, edges.num_sources, edges.num_targets)
        self._mean = mean
        try:
            self._store = Topology.of(_places(len(types), types), types, len(types), count)
        except IndexError:
            raise no_such_type("edge_type", types, count) from None
        self._places, self.types = self._store.index.unbind()
        if divisors is not None:
            self._store.derive("divisors", lambda: divisors)

    def nbytes(self) -> int:
        return self._store.nbytes()

    def has(self, types: Tensor) -> bool:
        if same_view(self.types, types):
            self._store.borrow()
            return True
        check_readable(types.device)
        return self._store.borrow().backend.same([types], [self.types])

    def walk(self, transposed: bool, dtype: torch.dtype) -> Walk:
        """Rows are targets or, if `transposed`, sources."""

        def make() -> Walk:
            order, start, rowptr = self._sorted(transposed)
            ends = self._edges.index.unbind()
            col, row = (ends[side != transposed].index_select(0, order) for side in (False, True))
            columns = self._edges.num_targets if transposed else self._edges.num_sources
            value = self._shares(dtype, order, None if transposed else order)
            return Walk(start, row, col, value, rowptr, columns)

        return self._store.derive(("walk", transposed, dtype), make)

    def tiles(self, dtype: torch.dtype) -> Tiles:
        return self._store.derive(("tiles", dtype), lambda: self._make_tiles(dtype))

    def table(self, dtype: torch.dtype) -> Weighted:
        """The same edges from a table that has a row for each relation and source."""

        def make() -> Weighted:
            (source, target), edges = self._edges.index.unbind(), self._edges
            rows = self._store.num_targets * edges.num_sources
            row = self.types.long() * edges.num_sources + source
            topology = Topology.of(row, target, rows, edges.num_targets)
            return _weighted(topology, self._shares(dtype, self._places))

        return self._store.derive(("table", dtype), make)

    def swapped(self) -> "Relations":
        """Each edge's source and relation trade roles, and its share of a mean stays."""

        def make() -> Relations:
            source, edges = self._edges.index[0], self._edges
            others = Edges(index, self._store.num_targets, edges.num_targets)
            return Relations(others, source, edges.num_sources, self._mean, self._divisors())

        index = self._store.derive(
            "swapped edges", lambda: torch.stack([self.types, self._edges.index[1]])
        )
        swapped = self._store.derive("swapped", make)
        swapped._store.borrow()
        return swapped

    def _sorted(self, transposed: bool) -> tuple[Tensor, Tensor, Tensor]:
        """The edges by relation and then by row, and the pointers of the relations and rows."""
        edges = self._edges
        rows = edges.num_sources if transposed else edges.num_targets
        order, rowptr = _sorted_by(edges.index[0 if transposed else 1], rows, self._places)
        order, start = _sorted_by(self.types.index_select(0, order), self._store.num_targets, order)
        return order, start, rowptr

    def _opens_a_pair(self, order: Tensor) -> Tensor:
        target, types = (ids.index_select(0, order) for ids in (self._edges.index[1], self.types))
        opens = torch.ones_like(order, dtype=torch.bool)
        opens[1:] = (target[1:] != target[:-1]) | (types[1:] != types[:-1])
        return opens

    def _divisors(self, by_pair: Tensor | None = None) -> Tensor | None:
        """How many edges each is averaged with. `by_pair` saves sorting them, if it is at hand."""

        def make() -> Tensor:
            if self._mean == "all":
                return _group_sizes(self._edges.index[1], self._edges.num_targets)
            order = self._sorted(False)[0] if by_pair is None else by_pair
            pair = self._opens_a_pair(order).cumsum(0, dtype=torch.int32)
            return torch.empty_like(pair).index_put_((order,), _group_sizes(pair, len(pair) + 1))

        return None if self._mean == "none" else self._store.derive("divisors", make)

    def _shares(
        self, dtype: torch.dtype, order: Tensor, by_pair: Tensor | None = None
    ) -> Tensor | None:
        divisors = self._divisors(by_pair)
        return None if divisors is None else divisors.index_select(0, order).to(dtype).reciprocal_()

    def _make_tiles(self, dtype: torch.dtype) -> Tiles:
        edges, count, order = self._edges, self._store.num_targets, self._sorted(False)[0]
        opens = self._opens_a_pair(order)
        firsts = order[opens]
        types = self.types.index_select(0, firsts)
        pairs = types.bincount(minlength=count)
        # Half the mean number of pairs adds at most half as many rows again as padding.
        height = len(firsts) // max(2 * int(pairs.count_nonzero()), 1)
        height = min(max(height, 1), _TALLEST_TILE)
        tiles = (pairs + height - 1) // height
        padding = tiles * height - pairs
        row = _places(len(firsts), order) + (padding.cumsum(0) - padding).index_select(0, types)
        owner = torch.repeat_interleave(tiles)
        rows = len(owner) * height
        source, target = edges.index[0].index_select(0, order), edges.index[1][firsts]
        gather = Topology.of(source, row[opens.cumsum(0) - 1], edges.num_sources, rows)
        return Tiles(
            _weighted(gather, self._shares(dtype, order, order)),
            Topology.of(row, target, rows, edges.num_targets),
            Topology.of(_places(len(owner), order), owner, len(owner), count),
            height,
        )


def relations_of(edges: Edges, types: Tensor, count: int, mean: str) -> Relations:
    """The graph keeps those of its latest types. As with its edges, a hit compares the values."""
    topology = topology_of(edges)
    check_types(topology, types)
    return topology.derive(
        ("relations", count, mean),
        lambda: Relations(topology, types, count, mean),
        lambda kept: kept.has(types),
    )


def check_types(edges: Edges, types: Tensor) -> None:
    if types.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"edge_type has dtype {types.dtype}; it must be int32 or int64")
    if types.shape != edges.index.shape[1:]:
        raise ValueError(
            f"edge_type has shape {list(types.shape)}, but there are {edges.index.shape[1]} "
            "edges; it must have one number for each"
        )
    check_device("edge_type", types, edges.index.device)


def no_such_type(name: str, types: Tensor, count: int) -> IndexError:
    place = int(((types < 0) | (types >= count)).nonzero()[0])
    return IndexError(
        f"{name}[{place}] is {int(types[place])}, but the layer has weights for {count} types, "
        "which count from 0"
    )


def _places(count: int, like: Tensor) -> Tensor:
    return torch.arange(count, dtype=torch.int32, device=like.device)


def _sorted_by(keys: Tensor, count: int, places: Tensor) -> tuple[Tensor, Tensor]:
    """`places` in the stable order of their keys, and where each key's begin."""
    survey = surveyed(places, keys, len(places), count)
    assert survey is not None
    csr = backend_for(keys.device).compress(survey, False)
    return csr.col, csr.rowptr


def _group_sizes(group: Tensor, count: int) -> Tensor:
    return (
        group.new_zeros(count).index_add_(0, group, torch.ones_like(group)).index_select(0, group)
    )


def _weighted(edges: Topology, weight: Tensor | None) -> Weighted:
    return Weighted(edges, None if weight is None else edges.weights.copy(weight))
