"""Forms a row for each edge from the rows of its ends, for plain eager calls."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import Function

from .._graph.topology import Topology
from .._torch import light_apply
from .ends import sum_at_nodes
from .heads import head_dots, head_sums
from .zero_rows import relu_backward


class Gathered(NamedTuple):
    """For each of the edges, the row of its target. `grouped_by` makes such edges from an index."""

    edges: Topology
    rows: Tensor


def gather_sum(
    *terms: Gathered, addend: Tensor | None = None, relu: bool = False, in_place: bool = False
) -> Tensor:
    """relu?(the terms + addend). `in_place`, it overwrites the addend, which nothing may need."""
    if len(terms) > 2:
        addend = gather_sum(*terms[2:], addend=addend, in_place=in_place)
        in_place = True
    edges, rows = terms[1] if len(terms) > 1 else (None, None)
    return _apply(addend, terms[0].rows, rows, (terms[0].edges, edges, relu, in_place))


def triple_dots(a: Gathered, b: Gathered, c: Gathered) -> Tensor:
    """The sum of a · b · c for each edge, as [E, 1] in the type of sums. It keeps no edge's row."""
    return _apply_dots(a.rows, b.rows, c.rows, (a.edges, b.edges, c.edges))


def _run(a: Gathered, b: Gathered | None, *options: object) -> Tensor:
    second = (b.edges.borrow().edge_list, b.rows) if b else (None, None)
    return a.edges.backend.kernels.gather_sum(a.edges.borrow().edge_list, a.rows, *second, *options)


class _GatherSum(Function):
    @staticmethod
    def forward(ctx: Any, addend: Tensor | None, a: Tensor, b: Any, call: Any) -> Tensor:
        of_a, of_b, relu, in_place = ctx.call = call
        out = _run(Gathered(of_a, a), of_b and Gathered(of_b, b), False, addend, relu, in_place)
        if in_place:
            ctx.mark_dirty(out)
        if relu:
            ctx.save_for_backward(out)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        (of_a, of_b, relu, _), needs = ctx.call, ctx.needs_input_grad
        grad = relu_backward(grad, *ctx.saved_tensors) if relu else grad.contiguous()
        d_a = sum_at_nodes(of_a, grad) if needs[1] else None
        return grad if needs[0] else None, d_a, sum_at_nodes(of_b, grad) if needs[2] else None, None


def _product(a: Gathered, b: Gathered) -> Tensor:
    if torch.is_grad_enabled():
        return gather_sum(a) * gather_sum(b)
    return _run(a, b, True, None, False, False)


class _TripleDots(Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, c: Tensor, edges: tuple[Topology, ...]) -> Tensor:
        ctx.edges = edges
        ctx.save_for_backward(a, b, c)
        return head_dots(edges[0], a, _product(Gathered(edges[1], b), Gathered(edges[2], c)), 1)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        terms = list(map(Gathered, ctx.edges, ctx.saved_tensors))
        return *(
            head_sums(terms[i].edges, grad, _product(terms[i - 1], terms[i - 2])) if need else None
            for i, need in enumerate(ctx.needs_input_grad[:3])
        ), None


_apply, _apply_dots = light_apply(_GatherSum), light_apply(_TripleDots)
