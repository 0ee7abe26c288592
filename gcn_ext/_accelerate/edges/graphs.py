"""The indices that one call of a model has gathered or scattered by, and their graphs."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..._graph.cache import grouped_by, topology_between
from ..._graph.topology import Edges, Topology
from ..._graph.variants import flipped
from ..._torch import share_memory
from .operands import Operand
from .steps import Ends

_MOST_KEPT = 8


class _Latest(dict[Any, Any]):
    """Forgets its oldest entries, since one call may loop over many batches."""

    def __setitem__(self, key: Any, value: Any) -> None:
        if key not in self and len(self) == _MOST_KEPT:
            del self[next(iter(self))]
        super().__setitem__(key, value)


class Graphs:
    def __init__(self, operand: Callable[[Tensor], Operand]) -> None:
        self._operand = operand
        self._ends: dict[tuple[Any, ...], Ends] = _Latest()
        self._groups: dict[Ends, Topology] = _Latest()
        self._pairs: dict[tuple[Ends, Ends], Edges] = _Latest()
        self.lengths: set[int] = set()  # of all those indices

    def ends(self, index: Tensor, count: int) -> Ends:
        """The same object for each view of the same ids, which are checked on their first use."""
        key = index.data_ptr(), index.shape, index.stride(), index.dtype, count
        if key not in self._ends or self._ends[key].nodes.is_copy:
            self._ends[key] = Ends(self._operand(index), count)
            self.lengths.add(index.shape[0])
        return self._ends[key]

    def checked_ends(self, index: Tensor, count: int) -> Ends | None:
        """With a private copy of the ids. None if one is negative or too large."""
        try:
            groups = grouped_by(index, count)
        except (IndexError, ValueError):
            return None
        ends = self.ends(groups.index[1], count)
        self._groups[ends] = groups
        return ends

    def table(self, rows: int, columns: int, device: torch.device) -> Ends:
        """For the cells of a table, their rows."""
        key = rows, columns, device
        if key not in self._ends:
            index = torch.arange(rows, dtype=torch.int32, device=device)
            self._ends[key] = self.ends(index.unsqueeze(1).expand(-1, columns).flatten(), rows)
        return self._ends[key]

    def groups(self, ends: Ends) -> Topology:
        """The graph from each edge to this end of it."""
        if ends not in self._groups:
            self._groups[ends] = grouped_by(ends.nodes.get(), ends.num_nodes)
        return self._groups[ends]

    def between(self, sources: Ends, targets: Ends) -> Edges:
        if (sources, targets) not in self._pairs:
            source, target = sources.nodes.get(), targets.nodes.get()
            # The cache knows an edge_index by its first row.
            is_flipped = share_memory(source, target) and source.data_ptr() > target.data_ptr()
            self._pairs[sources, targets] = (
                flipped(self.between(targets, sources))
                if is_flipped or (targets, sources) in self._pairs
                else topology_between(source, target, sources.num_nodes, targets.num_nodes)
            )
        return self._pairs[sources, targets]

    def degrees(self, ends: Ends) -> Tensor:
        return self.groups(ends).borrow().csr(False).rowptr.diff()

    def used_rows(self, rows: Tensor, ends: Ends) -> Tensor:
        """A NaN in a node that no edge reads must not reach the gradient of a weight."""
        if rows.detach().sum().isfinite():
            return rows
        return rows.where(self.degrees(ends).unsqueeze(1) > 0, 0)

    def all(self) -> list[Edges]:
        return [*self._pairs.values(), *self._groups.values()]
