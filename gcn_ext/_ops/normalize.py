"""Turns a rule into a value for each edge and a diagonal, on any kind of graph."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from .. import _C
from .._graph.cache import topology_of
from .._graph.modes import is_eager
from .._graph.topology import Edges, Loops, Topology
from .._graph.weights import Values
from .._native import backend_for
from .dispatch import NoOptions, Op, Tensors
from .heads import edge_dots, head_sums
from .rule import NORMALIZATIONS, SELF_LOOPS, Rule


class Rows(Protocol):
    """What a rule has to ask about the rows of a matrix. The answers carry gradients."""

    def entries(self) -> Tensor:
        """Their number in each row."""

    def loops(self) -> Loops: ...

    def sums(self, weight: Tensor) -> Tensor:
        """Of each row's weights."""

    def products(self, of_row: Tensor, of_column: Tensor | None) -> Tensor:
        """For each edge, its row's number times its column's, or times 1."""

    def connected(self, degree: Tensor) -> Tensor:
        """degree != 0. Raises for a negative one, which has no square root."""


def normalize(rule: Rule, weight: Tensor | None, dtype: torch.dtype, rows: Rows) -> Values:
    """In `dtype`."""
    weight = None if weight is None else weight.to(dtype)
    if rule.is_plain():
        return Values(weight, None)
    entries = rows.entries().to(dtype)
    loop = None if rule.self_loops == "none" else torch.full_like(entries, rule.loop_weight)
    inside = rule.self_loops in ("add", "missing")
    counts_loops = rule.self_loops == "missing" or (rule.mean and inside)
    own_loops, keep = rows.loops() if counts_loops else (None, None)
    if rule.self_loops == "missing":
        if own_loops is not None and loop is not None:
            loop = loop.masked_fill(own_loops > 0, 0)
        if keep is not None:
            weight = keep.to(dtype) if weight is None else weight.where(keep, 0)

    row_scale = column_scale = None
    if rule.normalization != "none":
        degree = entries if weight is None else rows.sums(weight)
        if inside and loop is not None:
            degree = degree + loop
        symmetric = rule.normalization == "symmetric"
        power = Tensor.rsqrt if symmetric else Tensor.reciprocal
        if weight is None and inside and rule.loop_weight >= 1:
            row_scale = power(degree)  # no degree is below 1
        else:
            connected = rows.connected(degree) if symmetric else degree != 0
            # Masked before the power too, which keeps the gradient finite at a degree of 0.
            row_scale = power(degree.where(connected, 1)) * connected
        column_scale = row_scale if symmetric else None
    if rule.mean:
        if inside:  # a node's loops count as one entry
            entries = entries + 1 if own_loops is None else entries + 1 - own_loops
        row_scale = _times(row_scale, entries.clamp(min=1).reciprocal())
    if row_scale is None:
        return Values(weight, loop)
    has_factors = weight is None and rule.self_loops != "outside"
    return Values(
        _times(weight, rows.products(row_scale, column_scale)),
        _times(_times(loop, row_scale), column_scale) if inside else loop,
        (row_scale, column_scale, loop) if has_factors else None,
    )


def normalize_fixed(
    rule: Rule, weight: Tensor | None, dtype: torch.dtype, topology: Topology
) -> Values | None:
    """The same without gradients, in one call on the CPU.

    None if the rule scales nothing or a degree is negative, which `normalize` then explains.
    """
    if rule.normalization == "none" and not rule.mean:
        return None
    kinds = NORMALIZATIONS.index(rule.normalization), SELF_LOOPS.index(rule.self_loops)
    rows = topology.csr(rule.reverse)
    found = _C.cpu.normalize(rows, topology.edge_list, weight, dtype, *kinds, *rule[2:])
    return Values(*found) if found else None


def _times(a: Tensor | None, b: Tensor | None) -> Tensor | None:
    return b if a is None else a if b is None else a * b


def check_degrees(degree: Tensor, ids: Tensor | None = None) -> None:
    negative = degree < 0
    if negative.any():
        place = negative.nonzero()[0]
        node = int(place[-1] if ids is None else ids[place[-1]])
        raise ValueError(
            f"edge_weight gives node {node} a degree of {float(degree[tuple(place)]):g}, "
            "and symmetric normalisation takes its square root; use weights whose sums are not "
            "negative, or another normalisation"
        )


class WholeRows:
    """The Rows of a graph that this process holds whole.

    A GPU looks for negative degrees only if it `must_check`, because that makes the host wait.
    """

    def __init__(self, edges: Edges, reverse: bool, must_check: bool = False) -> None:
        self.edges, self.reverse, self.must_check = edges, reverse, must_check
        self.topology = edges.borrow() if isinstance(edges, Topology) and is_eager() else None
        self.counts = () if self.topology else _COUNTS.apply(edges, (), _Flow(reverse))

    def entries(self) -> Tensor:
        return self.topology.csr(self.reverse).rowptr.diff() if self.topology else self.counts[0]

    def loops(self) -> Loops:
        return self.topology.loops() if self.topology else Loops(*self.counts[1:])

    def sums(self, weight: Tensor) -> Tensor:
        sums = head_sums(self.edges, weight.unsqueeze(1), self._ones(weight), self.reverse)
        return sums.squeeze(1)

    def products(self, of_row: Tensor, of_column: Tensor | None) -> Tensor:
        # Unlike indexing, an SDDMM has a backward pass without atomics.
        rows = of_row.unsqueeze(1)
        columns = self._ones(of_row) if of_column is None else of_column.unsqueeze(1)
        return edge_dots(self.edges, *((columns, rows) if self.reverse else (rows, columns)))

    def connected(self, degree: Tensor) -> Tensor:
        if self.must_check:
            check_degrees(degree)
        return _CONNECTED.apply(None, (degree.detach(),), NoOptions())

    def _ones(self, like: Tensor) -> Tensor:
        columns = self.edges.num_targets if self.reverse else self.edges.num_sources
        return torch.ones((columns, 1), dtype=like.dtype, device=self.edges.index.device)


class _Flow(NamedTuple):
    reverse: bool


class _Counts(Op[Edges, _Flow, tuple[Tensor, ...]]):
    """Each row's entries, and the two fields of Loops."""

    name, tensors, options, returns = "counts", "", _Flow, 3

    def run(self, edges: Edges, tensors: Tensors, options: _Flow) -> tuple[Tensor, ...]:
        topology = topology_of(edges)
        entries, (loops, keep) = topology.csr(options.reverse).rowptr.diff(), topology.loops()
        # Copies, because compiled code may reuse an op's outputs as buffers.
        return (
            entries,
            torch.zeros_like(entries) if loops is None else loops.clone(),
            entries.new_ones(edges.index.shape[1], dtype=torch.bool)
            if keep is None
            else keep.clone(),
        )

    def fake(self, edges: Edges, tensors: Tensors, options: _Flow) -> tuple[Tensor, ...]:
        rows = edges.num_sources if options.reverse else edges.num_targets
        entries = edges.index.new_empty(rows, dtype=torch.int32)
        keep = entries.new_empty(edges.index.shape[1], dtype=torch.bool)
        return entries, torch.empty_like(entries), keep


class _Connected(Op[None, NoOptions, Tensor]):
    name, has_graph, tensors, options = "has_root", False, "Tensor degree", NoOptions

    def run(self, edges: None, tensors: Tensors, options: NoOptions) -> Tensor:
        if not backend_for(tensors[0].device).asynchronous:
            check_degrees(*tensors)
        return tensors[0] != 0

    def fake(self, edges: None, tensors: Tensors, options: NoOptions) -> Tensor:
        return tensors[0] != 0

    def vmap(
        self, edges: None, tensors: Tensors, options: NoOptions, dims: Sequence[int | None]
    ) -> tuple[Tensor, int]:
        return self.apply(None, (tensors[0].movedim(dims[0], 0),), options), 0


_COUNTS, _CONNECTED = _Counts(), _Connected()
