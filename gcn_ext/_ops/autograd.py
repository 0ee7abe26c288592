"""The two differentiable primitives. Each one's derivatives are calls of the two, to any order.

There are three ways in. Eager calls go straight to the kernels, under a light Function. Tracing
and tensor subclasses go through the registered ops. Function transforms, and the ops' own
autograd, go through Functions that also define jvp and vmap but cost 20 µs more.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from .._graph.adjacency import Adjacency, resolved
from .._graph.modes import in_dynamo, in_functorch, is_eager, is_learned
from .._native import sum_type
from . import kernels, library
from .rule import Counts, Rule, factors, needs_loops, times

relu_backward = torch.ops.aten.threshold_backward.default


def aggregate(
    adjacency: Adjacency,
    rule: Rule,
    x: Tensor,
    bias: Tensor | None = None,
    relu: bool = False,
    transposed: bool = False,
    diagonal: Tensor | None = None,
) -> Tensor:
    """relu?((M + diag(diagonal)) @ x + bias), where M is the rule's matrix or its transpose."""
    weight = adjacency.weight
    if not is_eager(x, weight, diagonal, bias, adjacency.edges):
        # In torch 2.6, dynamo cannot slice a named tuple.
        arguments = (*tuple(adjacency)[:4], x, diagonal, bias, transposed, relu, *rule)
        if in_dynamo():
            from . import dynamo

            return dynamo.aggregate(*arguments)
        return traced_aggregate(*arguments)

    if not rule.is_plain() and is_learned(weight):
        return _spelled_out(resolved(adjacency, False), rule, x, bias, relu, transposed)
    if wants_gradient(x, weight, diagonal, bias):
        adjacency = resolved(adjacency, remember=not rule.is_plain())
        if adjacency.constants is None and not rule.is_plain():
            # No matrix is kept for these weights, so backward would normalise them again.
            return _spelled_out(adjacency, rule, x, bias, relu, transposed)
        product = (adjacency, rule, transposed, relu)
        return _EagerAggregate.apply(adjacency.weight, x, diagonal, bias, product)
    return kernels.aggregate(adjacency, rule, transposed, x, diagonal, bias, relu)


def sddmm(adjacency: Adjacency, a: Tensor, b: Tensor) -> Tensor:
    """<a[target], b[source]> for every edge, in the type of sums."""
    if not is_eager(a, b, adjacency.edges):
        if in_dynamo():
            from . import dynamo

            return dynamo.sddmm(*tuple(adjacency)[:3], a, b)
        return traced_sddmm(*tuple(adjacency)[:3], a, b)
    if wants_gradient(a, b):
        return _EagerSddmm.apply(a, b, resolved(adjacency.with_weight(None), False))
    return kernels.sddmm(adjacency, a, b)


def traced_aggregate(*arguments: Any) -> Tensor:
    return (_differentiable_aggregate if in_functorch() else library.aggregate)(*arguments)


def traced_sddmm(*arguments: Any) -> Tensor:
    return (_Sddmm.apply if in_functorch() else library.sddmm)(*arguments)


def wants_gradient(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and _any_requires_grad(*tensors)


def _any_requires_grad(*tensors: Tensor | None) -> bool:
    for tensor in tensors:  # noqa: SIM110 (a generator is three times slower)
        if tensor is not None and tensor.requires_grad:
            return True
    return False


def _pairs(adjacency: Adjacency, by_source: bool, rows: Tensor, columns: Tensor) -> Tensor:
    """<rows[i], columns[j]> for every entry (i, j) of the matrix, or of its transpose."""
    return sddmm(adjacency, columns, rows) if by_source else sddmm(adjacency, rows, columns)


def _spelled_out(
    adjacency: Adjacency, rule: Rule, x: Tensor, bias: Tensor | None, relu: bool, transposed: bool
) -> Tensor:
    """Spells the rule out in differentiable steps over nodes and edges, then aggregates once."""
    rule.check(adjacency.num_sources, adjacency.num_targets)
    plain, dtype = Rule(reverse=rule.reverse), sum_type(x.dtype)
    columns = adjacency.num_targets if rule.reverse else adjacency.num_sources
    ones = torch.ones((columns, 1), dtype=dtype, device=adjacency.edges.device)
    if adjacency.topology is None:
        counts = Counts(*library.counts(*tuple(adjacency)[:3], rule.reverse))
    else:
        counts = kernels.counts(adjacency.topology, rule.reverse, needs_loops(rule))
    weight, row_scale, col_scale, diagonal = factors(
        rule,
        adjacency.weight,
        dtype,
        counts,
        lambda weight: aggregate(adjacency.with_weight(weight), plain, ones).squeeze(1),
        lambda degree: library.has_root(degree.detach()),
    )
    if row_scale is not None:
        # Unlike indexing, an SDDMM has a backward pass without atomics.
        right = ones if col_scale is None else col_scale.unsqueeze(1)
        weight = times(weight, _pairs(adjacency, rule.reverse, row_scale.unsqueeze(1), right))
    return aggregate(adjacency.with_weight(weight), plain, x, bias, relu, transposed, diagonal)


def _save_aggregate(ctx: Any, edges: Any, weight: Any, x: Any, diagonal: Any, out: Any) -> None:
    # x serves only the gradients of the matrix, and out only the ReLU's.
    x = x if _any_requires_grad(weight, diagonal) else None
    ctx.save_for_backward(edges, weight, x, diagonal, out if ctx.relu else None)


def _aggregate_gradients(
    ctx: Any, needs: tuple[bool, ...], adjacency: Adjacency, saved: tuple[Any, ...], grad: Tensor
) -> tuple[Tensor | None, ...]:
    """For (weight, x, diagonal, bias)."""
    x, diagonal, out = saved
    if ctx.relu:
        grad = relu_backward(grad, out, 0)
    rule, transposed, dtype = ctx.rule, ctx.transposed, sum_type(grad.dtype)
    return (
        _pairs(adjacency, rule.reverse != transposed, grad, x) if needs[0] else None,
        aggregate(adjacency, rule, grad, None, False, not transposed, diagonal)
        if needs[1]
        else None,
        (grad.to(dtype) * x).sum(1) if needs[2] else None,
        grad.sum(0, dtype=dtype) if needs[3] else None,
    )


def _sddmm_gradients(
    needs: tuple[bool, ...], adjacency: Adjacency, a: Tensor, b: Tensor, grad: Tensor
) -> tuple[Tensor | None, ...]:
    weighted = adjacency.with_weight(grad)
    return (
        aggregate(weighted, Rule(), b) if needs[0] else None,
        aggregate(weighted, Rule(), a, transposed=True) if needs[1] else None,
    )


class _EagerAggregate(Function):
    @staticmethod
    def forward(
        ctx: Any, weight: Any, x: Tensor, diagonal: Any, bias: Any, product: tuple[Any, ...]
    ) -> Tensor:
        adjacency, ctx.rule, ctx.transposed, ctx.relu = product
        out = kernels.aggregate(adjacency, ctx.rule, ctx.transposed, x, diagonal, bias, ctx.relu)
        if adjacency.constants is None:
            adjacency = adjacency.with_weight(None)
        else:
            weight = None
        ctx.adjacency = adjacency
        _save_aggregate(ctx, None, weight, x, diagonal, out)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        _, weight, *saved = ctx.saved_tensors
        adjacency = ctx.adjacency if weight is None else ctx.adjacency.with_weight(weight)
        return *_aggregate_gradients(ctx, ctx.needs_input_grad, adjacency, (*saved,), grad), None


class _EagerSddmm(Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, adjacency: Adjacency) -> Tensor:
        ctx.adjacency = adjacency
        ctx.save_for_backward(a, b)
        return kernels.sddmm(adjacency, a, b)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        a, b = ctx.saved_tensors
        return *_sddmm_gradients(ctx.needs_input_grad, ctx.adjacency, a, b, grad), None


class _Aggregate(Function):
    """Takes the op's arguments. The weight has a derivative only under the plain rule."""

    @staticmethod
    def forward(*arguments: Any) -> Tensor:
        with torch._C._AutoDispatchBelowAutograd():
            return library.aggregate(*arguments)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        edges, sources, targets, weight, x, diagonal, _, ctx.transposed, ctx.relu, *rule = inputs
        ctx.sizes, ctx.rule = (sources, targets), Rule._make(rule)
        _save_aggregate(ctx, edges, weight, x, diagonal, output)
        ctx.save_for_forward(edges, weight, x, diagonal, output)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        edges, weight, *saved = ctx.saved_tensors
        adjacency = Adjacency(edges, *ctx.sizes).with_weight(weight)
        gradients = _aggregate_gradients(ctx, ctx.needs_input_grad[3:], adjacency, (*saved,), grad)
        return None, None, None, *gradients, *(None,) * (2 + len(ctx.rule))

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Tensor:
        edges, weight, x, diagonal, out = ctx.saved_tensors
        d_weight, d_x, d_diagonal, d_bias = tangents[3:7]
        adjacency = Adjacency(edges, *ctx.sizes).with_weight(weight)
        rule, transposed = ctx.rule, ctx.transposed
        change = aggregate(adjacency, rule, d_x, d_bias, False, transposed, diagonal)
        if d_weight is not None:
            change = change + aggregate(
                adjacency.with_weight(d_weight), rule, x, transposed=transposed
            )
        if d_diagonal is not None:
            change = change + (d_diagonal.unsqueeze(1) * x).to(x.dtype)
        return relu_backward(change, out, 0) if ctx.relu else change

    @staticmethod
    def vmap(info: Any, dims: tuple[Any, ...], *arguments: Any) -> tuple[Tensor, int]:
        edges, sources, targets, weight, x, diagonal, bias, *options = arguments
        if any(dims[i] is not None for i in (0, 3, 5)) or dims[4] is None:
            return _one_by_one(traced_aggregate, info.batch_size, dims, arguments), 0
        # One matrix for the whole batch, which joins the features.
        x = x.movedim(dims[4], 1)
        if bias is not None:
            bias = bias.expand(x.shape[1:]) if dims[6] is None else bias.movedim(dims[6], 0)
            bias = bias.flatten()
        graph = edges, sources, targets, weight
        out = traced_aggregate(*graph, x.flatten(1), diagonal, bias, *options)
        return out.unflatten(1, x.shape[1:]), 1


class _Sddmm(Function):
    @staticmethod
    def forward(*arguments: Any) -> Tensor:
        with torch._C._AutoDispatchBelowAutograd():
            return library.sddmm(*arguments)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        edges, *ctx.sizes, a, b = inputs
        ctx.save_for_backward(edges, a, b)
        ctx.save_for_forward(edges, a, b)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        edges, a, b = ctx.saved_tensors
        adjacency = Adjacency(edges, *ctx.sizes)
        return None, None, None, *_sddmm_gradients(ctx.needs_input_grad[3:], adjacency, a, b, grad)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Tensor:
        edges, a, b = ctx.saved_tensors
        adjacency = Adjacency(edges, *ctx.sizes)
        return sddmm(adjacency, tangents[3], b) + sddmm(adjacency, a, tangents[4])

    @staticmethod
    def vmap(info: Any, dims: tuple[Any, ...], *arguments: Any) -> tuple[Tensor, int]:
        return _one_by_one(traced_sddmm, info.batch_size, dims, arguments), 0


def _one_by_one(op: Any, size: int, dims: tuple[Any, ...], arguments: tuple[Any, ...]) -> Tensor:
    pairs = list(zip(arguments, dims, strict=True))
    return torch.stack(
        [op(*(v if dim is None else v.select(dim, i) for v, dim in pairs)) for i in range(size)]
    )


def _differentiable_aggregate(*arguments: Any) -> Tensor:
    edges, sources, targets, weight, x, diagonal, bias, transposed, relu, *fields = arguments
    rule = Rule._make(fields)
    if diagonal is None and not rule.is_plain() and is_learned(weight):
        adjacency = Adjacency(edges, sources, targets, weight)
        return _spelled_out(adjacency, rule, x, bias, relu, transposed)
    return _Aggregate.apply(*arguments)


# torch.library.register_autograd would make torch.func.jvp return zeros without an error.
for _key in ("Autograd", "FuncTorchDynamicLayerFrontMode"):
    library.LIBRARY.impl("aggregate", _differentiable_aggregate, _key)
    library.LIBRARY.impl("sddmm", _Sddmm.apply, _key)
