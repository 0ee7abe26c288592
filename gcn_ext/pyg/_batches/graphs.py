"""The graphs of one batch, read attribute by attribute from wherever they are kept."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from operator import index
from typing import Any, NamedTuple

from torch import Tensor
from torch_geometric.data import Data, HeteroData

from ... import _C
from .. import _internals

StoreKey = str | tuple[str, str, str] | None  # a node type, an edge type, or the graph itself


class Column(NamedTuple):
    """One attribute of every graph. Beside `packed`, an int names a part that `cuts` marks."""

    values: list[Any]
    packed: Any = None
    cuts: Tensor | None = None


Columns = dict[str, Column | None]  # None for an attribute that is excluded


class Graphs:
    """`numbers` are their places in the loader's dataset, if those are known."""

    def __init__(
        self,
        kind: Any,
        count: int,
        numbers: Sequence[Any] | None,
        load: Callable[[], list[Any]],
    ) -> None:
        self.kind, self.count, self._numbers, self._load = kind, count, numbers, load
        self.columns: dict[StoreKey, Columns] = {}

    @cached_property
    def items(self) -> list[Any]:
        """As PyG's objects, which take a packed dataset far longer to make than a whole batch."""
        return self._load()

    def stores(self, key: StoreKey) -> list[Any]:
        return [store_of(item, key) for item in self.items]

    def name(self, place: int) -> str:
        if self._numbers is None:
            return f"graph {place} of the batch"
        number = self._numbers[place]
        return f"graph {number.tolist() if isinstance(number, Tensor) else number}"


def store_of(graph: Any, key: StoreKey) -> Any:
    if key is None:
        return graph.stores[0]
    return graph.get_node_store(key) if isinstance(key, str) else graph.get_edge_store(*key)


def attribute(key: StoreKey, name: str) -> str:
    """For a message."""
    return repr(name) if key is None else f"{name!r} in {key!r}"


def from_items(
    items: list[Any], numbers: Sequence[Any] | None, excluded: Collection[str]
) -> Graphs:
    """For objects of one subclass of Data or HeteroData."""
    graphs = Graphs(type(items[0]), len(items), numbers, lambda: items)
    if isinstance(items[0], Data):
        stores: dict[StoreKey, list[Mapping[str, Any]]] = {None: _internals.attributes_of(items)}
    else:
        by_key = [_internals.attributes_by_store(item) for item in items]
        keys = dict.fromkeys(key for each in by_key for key in each)
        stores = {key: [each.get(key, {}) for each in by_key] for key in keys}
    for key, rows in stores.items():
        try:
            columns: Columns = {
                name: None if name in excluded else Column(_C.cpu.pluck(rows, name))
                for name in rows[0]
            }
        except KeyError:
            _check_names(graphs, key, rows, excluded)
            raise
        if None in columns.values() or sum(map(len, rows)) != len(columns) * len(rows):
            _check_names(graphs, key, rows, excluded)
        if key is None or key in by_key[0]:
            graphs.columns[key] = columns
    return graphs


def _check_names(
    graphs: Graphs, key: StoreKey, rows: list[Mapping[str, Any]], excluded: Collection[str]
) -> None:
    """PyG would silently drop an attribute that only a batch's first graph lacks."""
    names = rows[0].keys()
    for place, row in enumerate(rows):
        if row.keys() == names:
            continue
        for name in sorted((row.keys() ^ names).difference(excluded), key=str):
            lacks, has = (0, place) if name in row else (place, 0)
            raise KeyError(
                f"{graphs.name(lacks)} lacks {attribute(key, name)}, which {graphs.name(has)} "
                f"has; give it to every graph, or pass exclude_keys=[{name!r}]"
            )


def from_storage(
    dataset: Any, places: Sequence[Any], numbers: Sequence[Any], excluded: Collection[str]
) -> Graphs | None:
    """Reads an InMemoryDataset's own tensors. None if its items may differ from those."""
    data, cuts, made = _internals.storage_of(dataset)
    if type(data) not in (Data, HeteroData) or not cuts or "num_nodes" in cuts:
        return None
    stored = dataset.indices()
    rows = list(map(index, map(stored.__getitem__, places)))
    if not any(rows) and dataset.len() == 1:  # it then gives its storage, whatever the cuts say
        return None
    # Once the dataset has made a graph, it gives that one, whatever happens to its storage.
    kept = [] if made is None else [(i, made[r]) for i, r in enumerate(rows) if made[r] is not None]
    if len(kept) == len(rows):
        items = [item for _, item in kept]
        is_alike = set(map(type, items)) == {type(data)}
        return from_items(items, numbers, excluded) if is_alike else None
    if any(type(item) is not type(data) for _, item in kept):
        return None

    graphs = Graphs(type(data), len(rows), numbers, lambda: [dataset.get(row) for row in rows])
    for key, attributes, counts in _internals.packed_stores(data):
        own_cuts = cuts if key is None else cuts.get(key, {})
        found = {
            name: Column(rows.copy() if kept else rows, attributes[name], cut)
            for name, cut in own_cuts.items()
            if name in attributes
        }
        if counts is not None:
            found["num_nodes"] = Column([counts[row] for row in rows])
        graphs.columns[key] = dict(found)
    for place, item in kept:
        stores = _internals.attributes_by_store(item)
        if list(stores) != list(graphs.columns):
            return None
        for own, columns in zip(stores.values(), graphs.columns.values(), strict=True):
            if list(own) != list(columns):
                return None
            for value, column in zip(own.values(), columns.values(), strict=True):
                assert column is not None
                if type(value) is int and column.packed is not None:
                    return None
                column.values[place] = value
    for columns in graphs.columns.values() if excluded else ():
        columns.update(dict.fromkeys(columns.keys() & excluded))
    return graphs
