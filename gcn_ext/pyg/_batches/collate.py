"""Makes the Batch that PyG's `Batch.from_data_list` would.

Native code joins the dense tensors on the CPU. Whatever it declines goes, one attribute at a time,
to PyG's own code, which is also where bad input is explained.
"""

from collections.abc import Collection
from functools import cache
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.data.storage import N_KEYS, NodeStorage

from ... import _C
from .. import _internals
from .graphs import Column, Columns, Graphs, StoreKey, attribute, store_of

Joined = tuple[Any, Any, Any]  # the value, where each graph's part starts, and what was added to it
# PyG shifts whatever has "index" in its name, but only these are sure to name nodes.
_NODE_IDS = "edge_index", "edge_label_index", "face"
_RULES = "__inc__", "__cat_dim__", "num_nodes"


def collate(graphs: Graphs, followed: Collection[str]) -> Any:
    batch, collation = _empty_batch(graphs.kind), _Collation(graphs)
    cuts: dict[Any, Any] = {}
    shifts: dict[Any, Any] = {}
    for key, columns in graphs.columns.items():
        store = store_of(batch, key)
        found, values = collation.join_store(key, columns), {}
        for name, column in columns.items():
            if column and name == "num_nodes":
                _internals.set_node_counts(store, column.values)
                values[name] = sum(column.values)
            elif name in found:
                values[name], cut, shift = found[name]
                (cuts if key is None else cuts.setdefault(key, {}))[name] = cut
                (shifts if key is None else shifts.setdefault(key, {}))[name] = shift
                if name in followed and (owners := collation.owners(cut))[0] is not None:
                    values[f"{name}_batch"], values[f"{name}_ptr"] = owners
        if collation.has_nodes(key):
            values["batch"], values["ptr"] = collation.owners(collation.first_nodes(key))
        _internals.fill_store(store, values)
    _internals.finish_batch(batch, graphs.count, cuts, shifts)
    return batch


def _empty_batch(kind: type) -> Any:
    """PyG's metaclass is slow, and looks for arguments that these two classes do not need."""
    if kind in (Data, HeteroData):
        return type.__call__(_batch_class(kind))
    return Batch(_base_cls=kind)


@cache
def _batch_class(kind: type) -> type:
    return type(Batch(_base_cls=kind))


class _Collation:
    def __init__(self, graphs: Graphs) -> None:
        self.graphs, kind = graphs, graphs.kind
        base = Data if issubclass(kind, Data) else HeteroData
        self.is_typed = base is HeteroData
        self.has_own_rules = kind is not base and any(
            getattr(kind, name) is not getattr(base, name) for name in _RULES
        )
        self.device: torch.device | None = None  # of the latest attribute that was on a GPU
        self._with_rows: dict[StoreKey, dict[str, Tensor]] = {}  # where they start
        self._first_nodes: dict[StoreKey, Tensor] = {}

    def join_store(self, key: StoreKey, columns: Columns) -> dict[str, Joined]:
        """Node ids come last, since the other attributes tell how many nodes each graph has."""
        found, with_rows = {}, self._with_rows.setdefault(key, {})
        later = []
        for name, column in columns.items():
            if column is None or name in ("num_nodes", "ptr"):
                continue
            if self.has_own_rules:
                found[name] = self._by_own_rules(key, name, column) or self._by_pyg(key, name)
            elif "batch" in str(name):
                found[name] = self._by_pyg(key, name)
            elif self._holds_ids(key, name):
                later.append((name, column))
            elif joined := _C.cpu.concatenate(*column, 0, (), False):
                found[name], with_rows[name] = joined, joined[1]
            else:
                found[name] = _texts(column) or self._by_pyg(key, name)
        for name, column in later:
            found[name] = self._ids(key, name, column) or self._by_pyg(key, name)
        return found

    def _holds_ids(self, key: StoreKey, name: str) -> bool:
        if self.is_typed:
            return isinstance(key, tuple) and "index" in str(name)
        return "index" in str(name) or name == "face"

    def _ends(self, key: StoreKey) -> tuple[StoreKey, ...]:
        """The stores whose nodes a store's ids name."""
        return (key[0], key[2]) if isinstance(key, tuple) else (key,)

    def _ids(self, key: StoreKey, name: str, column: Column) -> Joined | None:
        ends = self._ends(key)
        if not all(map(self.has_nodes, ends)):
            return None
        found = _C.cpu.concatenate(
            *column, -1, tuple(map(self.first_nodes, ends)), name in _NODE_IDS
        )
        return (*found[:2], found[2].unsqueeze(2)) if found and self.is_typed else found

    def has_nodes(self, key: StoreKey) -> bool:
        """PyG's property reads only the names."""
        if self.is_typed and not isinstance(key, str):
            return False
        columns = self.graphs.columns.get(key, {})
        return "x" in columns or bool(NodeStorage.can_infer_num_nodes.fget(columns))

    def _by_own_rules(self, key: StoreKey, name: str, column: Column) -> Joined | None:
        """For a subclass, which is asked about each graph as PyG would ask it."""
        values, items, stores = column.values, self.graphs.items, self.graphs.stores(key)
        first = values[0]
        # PyG shows the subclass a number as a vector, and any name as a string.
        is_plain = type(first) is Tensor and first.layout == torch.strided and first.dim()
        if not (is_plain and isinstance(name, str)):
            return None
        dim = items[0].__cat_dim__(name, first, stores[0])
        if type(dim) is not int:
            return None
        steps = [
            item.__inc__(name, *rest) for item, *rest in zip(items, values, stores, strict=True)
        ]
        if set(map(type, steps)) != {int} or min(steps) < 0:
            return None
        if not any(steps):
            return _C.cpu.concatenate(*column, dim, (), False)
        starts = _starts(steps)
        return _C.cpu.concatenate(*column, dim, (starts,), name in _NODE_IDS)

    def first_nodes(self, key: StoreKey) -> Tensor:
        """Of each graph, and then the number of all."""
        if key not in self._first_nodes:
            found = None if self.has_own_rules else self._first_nodes_at_hand(key)
            if found is None:
                found = _starts([store.num_nodes or 0 for store in self.graphs.stores(key)])
            self._first_nodes[key] = found
        return self._first_nodes[key]

    def _first_nodes_at_hand(self, key: StoreKey) -> Tensor | None:
        """PyG counts the rows of whichever of certain attributes a graph was given first."""
        columns = self.graphs.columns[key]
        if "num_nodes" in columns:
            return _starts(given.values) if (given := columns["num_nodes"]) else None
        found = None
        for name in N_KEYS.intersection(columns) or [name for name in columns if "node" in name]:
            if name not in self._with_rows[key]:
                return None
            cuts = self._with_rows[key][name]
            if found is not None and not torch.equal(found, cuts):
                return None
            found = cuts
        return found

    def owners(self, cuts: Any) -> tuple[Any, Any]:
        """A `batch` vector and its `ptr`."""
        if self.device is None and type(cuts) is Tensor and cuts.dim() == 1:
            return _C.cpu.owners(cuts)
        return _internals.batch_and_ptr(cuts, self.device)

    def _by_pyg(self, key: StoreKey, name: str) -> Joined:
        stores = self.graphs.stores(key)
        values = [store[name] for store in stores]
        try:
            found = _internals.collate_attribute(name, values, self.graphs.items, stores)
        except Exception:
            self._check_shapes(key, name, values)
            raise
        if isinstance(found[0], Tensor) and found[0].is_cuda:
            self.device = found[0].device
        if name in _NODE_IDS:
            self._check_ids(key, name, values)
        return found

    def _check_shapes(self, key: StoreKey, name: str, values: list[Any]) -> None:
        graphs, first = self.graphs, values[0]
        dim = graphs.items[0].__cat_dim__(str(name), first, graphs.stores(key)[0])

        def fixed(value: Any) -> object:
            """What must be the same in every graph."""
            if not isinstance(value, Tensor):
                return isinstance(value, (int, float)) or type(value)
            free = dim % max(value.dim(), 1) if isinstance(dim, int) else None
            return [None if d == free else size for d, size in enumerate(value.shape)]

        def described(value: Any) -> str:
            is_tensor = isinstance(value, Tensor)
            return f"of shape {list(value.shape)}" if is_tensor else f"as a {type(value).__name__}"

        for place, value in enumerate(values):
            if fixed(value) != fixed(first):
                free = f"only dimension {dim} may differ" if dim is not None else "they must agree"
                raise ValueError(
                    f"{graphs.name(place)} has {attribute(key, name)} {described(value)}, but "
                    f"{graphs.name(0)} has it {described(first)}; {free}. Make them alike, or "
                    f"pass exclude_keys=[{name!r}]"
                ) from None

    def _check_ids(self, key: StoreKey, name: str, values: list[Any]) -> None:
        """A graph's ids must lie below what the next graph's are shifted by. A GPU would wait."""
        graphs = self.graphs
        for place, (item, store) in enumerate(zip(graphs.items, graphs.stores(key), strict=True)):
            ids = values[place]
            if not (isinstance(ids, Tensor) and ids.is_cpu and ids.layout == torch.strided):
                continue
            step = torch.as_tensor(item.__inc__(name, ids, store))
            if not (step.any() or (self._holds_ids(key, name) and not self.has_own_rules)):
                continue
            ids = ids.as_tensor() if hasattr(ids, "as_tensor") else ids  # PyG's EdgeIndex
            ids, limits = torch.broadcast_tensors(ids, step)
            if (outside := (ids < 0) | (ids >= limits)).any():
                raise IndexError(
                    f"{graphs.name(place)} has node {ids[outside][0]} in {attribute(key, name)}, "
                    f"but only {limits[outside][0]} nodes; ids count from 0 within each graph. "
                    "If the count is wrong, set the graph's num_nodes"
                )


def _starts(counts: list[Any]) -> Tensor:
    return torch.tensor(list(accumulate(counts, initial=0)), dtype=torch.int64)


def _texts(column: Column) -> Joined | None:
    """Strings stay a list, as in PyG. This spares a packed dataset the making of its items."""
    values, packed, cuts = column
    if type(packed) is list and isinstance(cuts, Tensor):
        values = [packed[value] if type(value) is int else value for value in values]
    return (values, torch.arange(len(values) + 1), None) if type(values[0]) is str else None
