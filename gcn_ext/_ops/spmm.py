"""The product of a rule's matrix with features. Its derivatives are itself and edge_dots."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from .._graph.cache import topology_of
from .._graph.checks import checked_weight
from .._graph.modes import is_eager, is_learned
from .._graph.topology import Edges, Topology
from .._graph.weights import Derived, Values
from .._native.tensors import check_device, check_features, sum_type
from .dispatch import Gradients, Op, Tensors
from .heads import edge_dots
from .normalize import WholeRows, normalize, normalize_fixed
from .rule import PLAIN, Rule
from .zero_rows import relu_backward, sum_of_rows

if TYPE_CHECKING:
    from .._C import Matrix

# A model uses a few rules; a schedule for loop_weight could bring any number.
_MAX_KEPT = 32
_NOTHING: Tensors = (None,) * 4


class _Product(NamedTuple):
    transposed: bool
    relu: bool
    rule: Rule


def aggregate(
    edges: Edges,
    weight: Tensor | None,
    x: Tensor,
    rule: Rule = PLAIN,
    bias: Tensor | None = None,
    relu: bool = False,
    transposed: bool = False,
    diagonal: Tensor | None = None,
) -> Tensor:
    """relu?((M + diag(diagonal)) @ x + bias), where M is the rule's matrix or its transpose."""
    options = _Product(transposed, relu, rule)
    if weight is not None and not rule.is_plain() and is_eager(edges.index, weight, x, bias):
        edges = topology = topology_of(edges)
        fixed = None if is_learned(weight) else topology.weights.fixed(weight)
        if fixed is None:
            return _normalize_first(edges, (weight, x, diagonal, bias), options)
        weight = fixed
    return _AGGREGATE.apply(edges, (weight, x, diagonal, bias), options)


def _normalize_first(edges: Edges, tensors: Tensors, options: _Product) -> Tensor:
    """For weights that change. Autograd follows the normalisation, and backward reuses it."""
    (weight, x, _, bias), rule = tensors, options.rule
    rule.check(edges.num_sources, edges.num_targets)
    weight = checked_weight(weight, edges.index.shape[1], edges.index.device)
    values, diagonal, _ = normalize(rule, weight, sum_type(x.dtype), WholeRows(edges, rule.reverse))
    options = _Product(options.transposed, options.relu, Rule(reverse=rule.reverse))
    return _AGGREGATE.apply(edges, (values, x, diagonal, bias), options)


class _Aggregate(Op[Edges, _Product, Tensor]):
    """The weight and the diagonal have derivatives only under the plain rule."""

    name, options = "aggregate", _Product
    tensors = "Tensor? weight, Tensor x, Tensor? diagonal, Tensor? bias"

    def run(self, edges: Edges, tensors: Tensors, options: _Product) -> Tensor:
        weight, x, diagonal, bias = tensors
        matrix = matrix_of(topology_of(edges), weight, options.rule, options.transposed, x.dtype)
        return matrix.multiply(x, diagonal, bias, options.relu, None)

    def fake(self, edges: Edges, tensors: Tensors, options: _Product) -> Tensor:
        (weight, x, diagonal, bias), sizes = tensors, (edges.num_targets, edges.num_sources)
        rows, columns = sizes[::-1] if options.transposed != options.rule.reverse else sizes
        check_features("x", x, columns, edges.index.device)
        for name, tensor in (("edge_weight", weight), ("diagonal", diagonal), ("bias", bias)):
            if tensor is not None:
                check_device(name, tensor, edges.index.device)
        return x.new_empty((rows, x.shape[1]))

    def rewrite(self, edges: Edges, tensors: Tensors, options: _Product) -> Tensor | None:
        if tensors[2] is None and is_learned(tensors[0]) and not options.rule.is_plain():
            return _normalize_first(edges, tensors, options)
        return None

    def keep(self, tensors: Tensors, options: _Product, out: Tensor) -> Tensors:
        weight, x, diagonal, _ = tensors
        if weight is None and diagonal is None and not options.relu:
            return ()
        # x serves only the gradients of the matrix, and out only the ReLU's.
        learns = (weight is not None and weight.requires_grad) or (
            diagonal is not None and diagonal.requires_grad
        )
        return weight, x if learns else None, diagonal, out if options.relu else None

    def backward(
        self, edges: Edges, kept: Tensors, options: _Product, needs: Sequence[bool], grads: Tensors
    ) -> Gradients:
        (weight, x, diagonal, out), (grad,) = kept or _NOTHING, grads
        transposed, relu, rule = options
        if relu:
            grad = relu_backward(grad, out)
        d_weight = d_x = d_diagonal = d_bias = None
        if needs[0]:
            d_weight = edge_dots(edges, *((x, grad) if rule.reverse != transposed else (grad, x)))
        if needs[1]:
            back = _Product(not transposed, False, rule)
            d_x = self.apply(edges, (weight, grad, diagonal, None), back)
        if needs[2]:
            d_diagonal = (grad.to(sum_type(grad.dtype)) * x).sum(1)
        if needs[3]:
            d_bias = sum_of_rows(grad, sum_type(grad.dtype))
        return d_weight, d_x, d_diagonal, d_bias

    def jvp(
        self, edges: Edges, tensors: Tensors, options: _Product, out: Tensor, tangents: Tensors
    ) -> Tensor:
        (weight, x, diagonal, _), (d_weight, d_x, d_diagonal, d_bias) = tensors, tangents
        linear = options._replace(relu=False)
        change = self.apply(edges, (weight, d_x, diagonal, d_bias), linear)
        if d_weight is not None:
            change = change + self.apply(edges, (d_weight, x, None, None), linear)
        if d_diagonal is not None:
            change = change + (d_diagonal.unsqueeze(1) * x).to(x.dtype)
        return relu_backward(change, out) if options.relu else change

    def vmap(
        self, edges: Edges, tensors: Tensors, options: _Product, dims: Sequence[int | None]
    ) -> tuple[Tensor, int] | None:
        weight, x, diagonal, bias = tensors
        if dims[0] is not None or dims[1] is None or dims[2] is not None:
            return None
        # One matrix for the whole batch, which joins the features.
        x = x.movedim(dims[1], 1)
        if bias is not None:
            bias = (
                bias.expand(x.shape[1:]) if dims[3] is None else bias.movedim(dims[3], 0)
            ).flatten()
        out = self.apply(edges, (weight, x.flatten(1), diagonal, bias), options)
        return out.unflatten(1, x.shape[1:]), 1


_AGGREGATE = _Aggregate()


def matrix_of(
    topology: Topology,
    weight: Tensor | None,
    rule: Rule,
    transposed: bool,
    features: torch.dtype,
) -> "Matrix":
    """The prepared matrix of a Rule. It is kept if the weights are fixed."""
    key = rule, transposed, features is torch.float64
    derived = topology.weights.unweighted if weight is None else topology.weights.derived(weight)
    if derived and (kept := derived.matrices.get(key)):
        matrix, shared = kept
        if shared:
            shared.borrow()
        return matrix

    dtype, backend = sum_type(features), topology.backend
    by_source = rule.reverse != transposed
    if weight is not None and not derived:
        weight = checked_weight(weight, topology.index.shape[1], topology.device)
        if rule.is_plain():
            return backend.kernels.Matrix(topology.csr(by_source), dtype, weight, False, None)
        if not backend.asynchronous:
            return matrix_of(topology, topology.weights.fixed(weight), rule, transposed, dtype)
    value, diagonal, factors = values_of(topology, weight, rule, dtype, derived)
    is_kept = derived and len(derived.matrices) < _MAX_KEPT and backend.may_keep(topology.device)
    if is_kept and value is not None:
        value = topology.in_csr_order(value, by_source)
    matrix = backend.kernels.Matrix(topology.csr(by_source), dtype, value, bool(is_kept), diagonal)
    if factors:
        row, column, loops = factors
        first, second = (column, row) if transposed else (row, column)
        matrix.factor(first, second, loops)
    if derived and is_kept:
        derived.matrices[key] = matrix, backend.share([value, diagonal], topology.device)
    return matrix


def values_of(
    topology: Topology,
    weight: Tensor | None,
    rule: Rule,
    dtype: torch.dtype,
    derived: Derived | None,
) -> Values:
    """Without gradients. They are kept in `derived`, where they serve both directions."""
    backend, device = topology.backend, topology.device
    values, shared = derived.values.get((rule, dtype), (None, None)) if derived else (None, None)
    if shared:
        shared.borrow()
    if values:
        return values
    rule.check(topology.num_sources, topology.num_targets)
    may_keep = derived is not None and len(derived.values) < _MAX_KEPT and backend.may_keep(device)
    # On a GPU, only a Graph's own negative weights are worth a wait, and that once.
    must_check = bool(derived and may_keep and (derived.any_negative or rule.loop_weight < 0))
    values = None if backend.asynchronous else normalize_fixed(rule, weight, dtype, topology)
    if values is None:
        weight = None if weight is None else weight.detach()
        values = normalize(rule, weight, dtype, WholeRows(topology, rule.reverse, must_check))
    if derived and may_keep:
        derived.values[rule, dtype] = values, backend.share(values[:2], device)
    return values
