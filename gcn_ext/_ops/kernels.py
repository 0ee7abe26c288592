"""The ops on real tensors, without autograd."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._graph.adjacency import Adjacency, resolved, topology_of
from .._graph.topology import Loops, Topology
from .._native import Backend, Matrix, sum_type
from .rule import Counts, Factors, Rule, check_degrees, factors, needs_loops, times

# A model uses a few rules; a schedule for loop_weight could bring any number.
_MAX_MATRICES = 32


class _Kept(NamedTuple):
    matrix: Matrix
    transposed: bool
    factors: Factors  # which serve the other direction too
    shared: Any  # from Backend.share


def aggregate(
    adjacency: Adjacency,
    rule: Rule,
    transposed: bool,
    x: Tensor,
    diagonal: Tensor | None,
    bias: Tensor | None,
    relu: bool,
) -> Tensor:
    backend, matrix = matrix_for(adjacency, rule, transposed, x.dtype)
    if diagonal is not None:
        if not rule.is_plain():
            raise ValueError("a diagonal can only be added to the plain rule")
        matrix = Matrix(matrix.csr, matrix.dtype, matrix.value, None, diagonal)
    return backend.aggregate(matrix, x, bias, relu)


def matrix_for(
    adjacency: Adjacency, rule: Rule, transposed: bool, features: torch.dtype
) -> tuple[Backend, Matrix]:
    if adjacency.constants is None:
        adjacency = resolved(adjacency, remember=not rule.is_plain())
    topology, constants = topology_of(adjacency).borrow(), adjacency.constants
    backend, dtype = topology.backend, sum_type(features)
    if constants is None:
        with torch.no_grad():
            found = _factors(topology, adjacency, rule, dtype)
            return backend, _matrix(topology, found, rule.reverse, transposed, dtype)

    key = (topology.key, rule, dtype)
    kept = constants.kept.get((key, transposed)) or constants.kept.get((key, not transposed))
    if constants.shared:
        backend.borrow(constants.shared, topology.edges.device)
    if kept and kept.shared:
        backend.borrow(kept.shared, topology.edges.device)
    if kept and kept.transposed == transposed:
        return backend, kept.matrix

    found = kept.factors if kept else _factors(topology, adjacency, rule, dtype)
    matrix = _matrix(topology, found, rule.reverse, transposed, dtype)
    if len(constants.kept) < _MAX_MATRICES and not backend.is_capturing(matrix.device):
        shared = backend.share([matrix.value, *found], matrix.device, wait=False)
        constants.kept[key, transposed] = _Kept(matrix, transposed, found, shared)
    return backend, matrix


def sddmm(adjacency: Adjacency, a: Tensor, b: Tensor) -> Tensor:
    topology = topology_of(adjacency).borrow()
    sizes = topology.num_sources, topology.num_targets
    return topology.backend.sddmm(topology.edges, *sizes, a, b)


def counts(topology: Topology, reverse: bool, loops: bool) -> Counts:
    found = topology.loops() if loops else Loops(None, None)
    return Counts(topology.borrow().csr(reverse).rowptr.diff(), *found)


def has_root(degree: Tensor, check: bool) -> Tensor:
    if check:
        check_degrees(degree)
    return degree != 0


def _matrix(
    topology: Topology, found: Factors, reverse: bool, transposed: bool, dtype: torch.dtype
) -> Matrix:
    weight, row_scale, col_scale, diagonal = found
    if transposed:
        row_scale, col_scale = col_scale, row_scale
    by_source = reverse != transposed
    csr = topology.csr(by_source)
    # The column scale is folded into the values, which spares the kernel a second gather.
    value = times(
        None if weight is None else topology.in_csr_order(weight, by_source),
        None if col_scale is None else col_scale.index_select(0, csr.col),
    )
    return Matrix(csr, dtype, value, row_scale, diagonal)


def _factors(topology: Topology, adjacency: Adjacency, rule: Rule, dtype: torch.dtype) -> Factors:
    if rule.is_plain():
        return Factors(adjacency.weight, None, None, None)
    rule.check(topology.num_sources, topology.num_targets)
    backend, csr, constants = topology.backend, topology.csr(rule.reverse), adjacency.constants

    def row_sums(weight: Tensor) -> Tensor:
        matrix = Matrix(csr, dtype, topology.in_csr_order(weight, rule.reverse))
        return backend.aggregate(matrix, weight.new_ones((csr.columns, 1)), None, False).squeeze(1)

    # On a GPU, only a Graph's own negative weights are worth a wait, and that once.
    check = rule.loop_weight < 0 or (constants is not None and constants.any_negative)
    if backend.asynchronous:
        check = check and constants is not None and not backend.is_capturing(csr.col.device)
    else:
        check = check or adjacency.weight is not None
    found = counts(topology, rule.reverse, needs_loops(rule))
    return factors(rule, adjacency.weight, dtype, found, row_sums, lambda d: has_root(d, check))
