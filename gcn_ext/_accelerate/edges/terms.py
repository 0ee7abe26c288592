"""Reads a stand-in's steps as a sum of the messages that our ops pass, and runs those."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._graph.modes import is_learned
from ..._native.tensors import sum_type
from ..._ops.adjacency import Adjacency
from ..._ops.gather_sum import Gathered, gather_sum
from ..._ops.heads import head_dots
from ..._ops.linear import linear
from ..._ops.propagate import pass_messages
from .steps import PRODUCTS, SUMS, Ends, Gather, Step, aten, concatenate

# Beyond two to this power, the derivative of a reciprocal leaves the range of float32.
_WIDEST_DIVISOR = 60


class NoKernel(Exception):
    """Its text follows the words "its message"."""


class Term(NamedTuple):
    """weight · rows[node], or weight · relu(rows[node] + edge), with the features flattened."""

    rows: Tensor  # [..., nodes, F]
    ends: Ends
    weight: Tensor | None = None  # [E, heads], for that many equal parts of F
    edge: Tensor | None = None  # [E, F]
    relu: bool = False  # whether the sum with `edge` has had its ReLU yet

    @property
    def is_bare(self) -> bool:
        return self.weight is None and self.edge is None


class Reader:
    """For messages of shape [*batch, E, ...]. It runs where autograd sees it."""

    def __init__(self, evaluation: Any, step: Step) -> None:
        self.graphs, self.value = evaluation.graphs, evaluation.value
        self.dim, self.count = step.gather.dim, step.gather.ends.length
        self.batch = step.shape[: self.dim]
        self.start = torch.Size([*self.batch, self.count])

    def aggregate(self, step: Step, targets: Ends, reduce: str) -> Tensor:
        """What PyG's aggregation makes of the step's value."""
        if targets.length != self.count:
            raise NoKernel("mixes the rows of different edges")
        features, is_sum = self.features(step), reduce in ("sum", "mean")
        inner = _unwrapped(step)
        if is_sum and inner.func in SUMS:  # of weighted heads, perhaps
            self.features(inner)
            out = inner.func(self.aggregate(inner.args[0], targets, reduce), *inner.args[1:])
        else:
            terms = self.terms(step)
            if len(terms) > 1 and not is_sum:
                raise NoKernel(f"adds several terms before a {reduce}")
            if any(term.ends == targets for term in terms):
                raise NoKernel("reads more than the neighbours' features")
            if any(term.edge is not None and not term.relu for term in terms):
                raise NoKernel("adds edge features without a ReLU")
            first, *rest = (self.passed(term, targets, reduce) for term in terms)
            out = sum(rest, first)
        return out.reshape(*self.batch, targets.num_nodes, *features)

    def passed(self, term: Term, targets: Ends, reduce: str) -> Tensor:
        adjacency = Adjacency(self.graphs.between(term.ends, targets), None, False)
        return pass_messages(adjacency, term.rows, reduce, term.weight, term.edge)

    def score(self, step: Step) -> Tensor:
        """The value of a step with few numbers for each edge, without its wide operands."""
        if self.batch:
            raise NoKernel("has a batch dimension")
        inner, heads = _unwrapped(step), math.prod(self.features(step))
        if inner.func is aten.sum.dim_IntList and (pair := self.dot_product(inner)):
            a, b = (term.rows.to(inner.args[0].dtype) for term in pair)
            edges = self.graphs.between(pair[1].ends, pair[0].ends)
            return head_dots(edges, a, b, heads).to(step.dtype).view(step.shape)
        terms = self.terms(step)
        if not all(term.is_bare for term in terms):
            raise NoKernel("has a weighted score")
        first, *rest = (gather_sum(Gathered(self.graphs.groups(t.ends), t.rows)) for t in terms)
        return sum(rest, first).to(step.dtype).view(step.shape)

    def dot_product(self, total: Step) -> list[Term] | None:
        """For (a_i * b_j).sum(-1), the terms of a and b."""
        product = _unwrapped(total.args[0])
        dims = [dim % len(total.args[0].shape) for dim in total.args[1]]
        if product.func is not aten.mul.Tensor or dims != [len(total.args[0].shape) - 1]:
            return None
        if not all(type(arg) is Step and arg.shape == product.shape for arg in product.args):
            return None
        terms = [term for arg in product.args for term in self.terms(arg)]
        return terms if len(terms) == 2 and all(term.is_bare for term in terms) else None

    def features(self, step: Step) -> torch.Size:
        if step.shape[: len(self.start)] != self.start:
            raise NoKernel("mixes the rows of different edges")
        return step.shape[len(self.start) :]

    def terms(self, step: Step) -> list[Term]:
        func, args = step.func, step.args
        if isinstance(func, Gather):
            self.features(step)
            if (func.dim, func.ends.length) != (self.dim, self.count):
                raise NoKernel("mixes the rows of different edges")
            return [Term(_flat(args[0], len(self.start)), func.ends)]
        if func in (aten.view.default, aten.clone.default):
            return self.terms(args[0])
        if func is aten.neg.default:
            return [_scaled(term, -1) for term in self.terms(args[0])]
        if func is aten.relu.default:
            return self.rectified(self.terms(args[0]))
        if func in PRODUCTS:
            return self.transformed(step)
        if func in SUMS:
            return self.summed(step)
        if func is concatenate:
            return self.joined(step)
        return (
            self.added(step)
            if func in (aten.add.Tensor, aten.sub.Tensor)
            else self.multiplied(step)
        )

    def spread(self, operand: Step, step: Step) -> list[Term]:
        """The operand's terms, in the shape and type of the result of an elementwise step."""
        own, features = self.features(operand), self.features(step)
        if len(own) != len(features):
            raise NoKernel("mixes the rows of different edges")
        terms = self.terms(operand)
        if own != features:
            _need_whole_rows(terms, "repeats")
            terms = [
                t._replace(
                    rows=self.by_node(t, own)
                    .expand(*t.rows.shape[:-1], *features)
                    .flatten(len(self.start))
                )
                for t in terms
            ]
        return [
            t._replace(
                rows=t.rows.to(step.dtype), edge=None if t.edge is None else t.edge.to(step.dtype)
            )
            for t in terms
        ]

    def by_node(self, term: Term, features: torch.Size) -> Tensor:
        return term.rows.reshape(*term.rows.shape[:-1], *features)

    def used_rows(self, term: Term, factor: Tensor) -> Tensor:
        return self.graphs.used_rows(term.rows, term.ends) if is_learned(factor) else term.rows

    def aligned(self, operand: Any, step: Step) -> tuple[Tensor, bool]:
        """As [E or 1, *features or 1], and whether it differs between edges."""
        device = step.gather.ends.nodes.tensor.device
        tensor = (
            self.value(operand)
            if type(operand) is Step
            else torch.as_tensor(
                operand,
                dtype=None if isinstance(operand, Tensor) else sum_type(step.dtype),
                device=device,
            )
        )
        if not tensor.requires_grad and 0 in tensor.stride():  # undoes expand()
            tensor = tensor[tuple(slice(None if stride else 1) for stride in tensor.stride())]
        sizes = (1,) * (len(step.shape) - tensor.dim()) + tuple(tensor.shape)
        if any(size != 1 for size in sizes[: len(self.batch)]):
            raise NoKernel("has a factor that differs along the batch")
        tensor = tensor.reshape(sizes[len(self.batch) :])
        return tensor, tensor.shape[0] != 1

    def multiplied(self, step: Step) -> list[Term]:
        a, b = step.args
        if step.func is aten.div.Tensor:
            if type(a) is not Step or (type(b) is Step and b.shape == a.shape):
                raise NoKernel("divides by node features")
        elif type(a) is not Step or (type(b) is Step and b.shape.numel() > a.shape.numel()):
            a, b = b, a
        if type(b) is Step and b.shape == a.shape and math.prod(self.features(a)) > 1:
            raise NoKernel("multiplies node features by each other")
        terms, features = self.spread(a, step), self.features(step)
        if isinstance(b, (int, float)) and b and step.func is aten.div.Tensor:
            return [_scaled(term, 1 / b) for term in terms]
        if isinstance(b, (int, float)) and step.func is aten.mul.Tensor:
            return [_scaled(term, b) for term in terms]
        factor, per_edge = self.aligned(b, step)
        factor = factor.to(sum_type(step.dtype))
        if step.func is aten.div.Tensor:
            if not (factor.detach().abs().log2().abs() < _WIDEST_DIVISOR).all():
                raise NoKernel("divides by a number that is very small, very large or zero")
            factor = factor.reciprocal()
        if not per_edge and all(term.edge is None for term in terms):
            row = factor.expand(1, *features).reshape(-1)
            return [
                term._replace(rows=(self.used_rows(term, row) * row).to(step.dtype))
                for term in terms
            ]
        last = max((dim for dim in range(1, factor.dim()) if factor.shape[dim] != 1), default=0)
        heads = features[:last]
        if math.prod(heads) > 1 and self.batch:
            raise NoKernel("has both heads and a batch dimension")
        if math.prod(heads) != factor.numel() // factor.shape[0] and last == len(features):
            raise NoKernel("has a factor for each edge that the heads share")
        weight = factor.expand(self.count, *heads, *factor.shape[last + 1 :]).reshape(
            self.count, -1
        )
        if any(term.edge is not None and not term.relu for term in terms):
            raise NoKernel("adds edge features without a ReLU")
        return [term._replace(weight=_times(term.weight, weight)) for term in terms]

    def added(self, step: Step) -> list[Term]:
        signs = zip(step.args, (1, 1 if step.func is aten.add.Tensor else -1), strict=True)
        terms, others = [], []
        for operand, sign in signs:
            if type(operand) is Step:
                terms += [_scaled(term, sign) for term in self.spread(operand, step)]
            else:
                tensor, per_edge = self.aligned(operand, step)
                others.append(
                    (tensor.to(step.dtype) if sign == 1 else -tensor.to(step.dtype), per_edge)
                )
        for tensor, per_edge in others:
            flat = tensor.expand(-1, *self.features(step)).reshape(tensor.shape[0], -1)
            if not per_edge:
                return self.with_row(terms, flat[0])
            term, *more = terms
            if more or not term.is_bare or self.batch:
                raise NoKernel("adds edge features to more than the neighbours' features")
            return [term._replace(edge=flat)]
        # Taken apart, x_j - x_i would lose every digit that the two have in common.
        if len({term.ends for term in terms}) > 1:
            raise NoKernel("adds or subtracts both nodes' features")
        return _merged(terms)

    def with_row(self, terms: list[Term], row: Tensor) -> list[Term]:
        """Adds the same features to every message."""
        for place, term in enumerate(terms):
            if term.is_bare:
                return [*terms[:place], term._replace(rows=term.rows + row), *terms[place + 1 :]]
        ends = terms[0].ends
        return [*terms, Term(row.expand(*self.batch, ends.num_nodes, -1), ends)]

    def rectified(self, terms: list[Term]) -> list[Term]:
        term, *more = terms
        if more or term.weight is not None:
            raise NoKernel("takes the ReLU of a product or of several terms")
        return [
            term._replace(rows=term.rows.relu()) if term.edge is None else term._replace(relu=True)
        ]

    def transformed(self, step: Step) -> list[Term]:
        """A linear map of each edge's row is that of each node's."""
        *bias, rows, matrix = step.args
        if any(type(arg) is Step for arg in (*bias, matrix)) or self.batch:
            raise NoKernel("multiplies node features by each other")
        terms, inputs = self.terms(rows), matrix.shape[0]
        _need_whole_rows(terms, "transforms")
        if not inputs or any(
            t.rows.shape[1] % inputs or t.rows.shape[0] > self.count for t in terms
        ):
            raise NoKernel("transforms fewer edges than there are nodes")
        weight = matrix.t() if matrix.dim() == 2 else matrix.unsqueeze(0)
        terms = [
            t._replace(
                rows=linear(self.used_rows(t, weight).reshape(-1, inputs), weight).view(
                    t.rows.shape[0], -1
                )
            )
            for t in terms
        ]
        return (
            self.with_row(terms, bias[0].repeat(terms[0].rows.shape[1] // weight.shape[0]))
            if bias
            else terms
        )

    def summed(self, step: Step) -> list[Term]:
        operand, dims = step.args[:2]
        features, terms = self.features(operand), self.terms(operand)
        if any(dim % len(operand.shape) < len(self.start) for dim in dims):
            raise NoKernel("mixes the rows of different edges")
        _need_whole_rows(terms, "sums")
        return [
            t._replace(rows=_flat(step.func(self.by_node(t, features), dims), len(self.start)))
            for t in terms
        ]

    def joined(self, step: Step) -> list[Term]:
        """Each part is padded with zeros to the whole width."""
        found, before = [], 0
        if any(type(part) is not Step for part in step.args):
            raise NoKernel("joins the neighbours' features to others")
        for part in step.args:
            features, terms = self.features(part), self.terms(part)
            if not features:
                raise NoKernel("mixes the rows of different edges")
            _need_whole_rows(terms, "joins")
            padding = before, step.shape[-1] - before - features[-1]
            padded = [torch.nn.functional.pad(self.by_node(t, features), padding) for t in terms]
            found += [
                t._replace(rows=_flat(rows, len(self.start)))
                for t, rows in zip(terms, padded, strict=True)
            ]
            before += features[-1]
        return _merged(found)


def _unwrapped(step: Step) -> Step:
    return (
        _unwrapped(step.args[0]) if step.func in (aten.view.default, aten.clone.default) else step
    )


def _flat(x: Tensor, first_feature: int) -> Tensor:
    return x.unsqueeze(-1) if x.dim() == first_feature else x.flatten(first_feature)


def _need_whole_rows(terms: list[Term], verb: str) -> None:
    if any(t.edge is not None or (t.weight is not None and t.weight.shape[1] > 1) for t in terms):
        raise NoKernel(f"{verb} features that already differ for each edge")


def _scaled(term: Term, number: float) -> Term:
    if number == 1:
        return term
    if term.weight is not None:
        return term._replace(weight=term.weight * number)
    if term.edge is None:
        return term._replace(rows=term.rows * number)
    if not term.relu:
        raise NoKernel("adds edge features without a ReLU")
    return term._replace(
        weight=term.edge.new_full((term.edge.shape[0], 1), number, dtype=sum_type(term.edge.dtype))
    )


def _times(a: Tensor | None, b: Tensor) -> Tensor:
    if a is None:
        return b
    few, many = (a, b) if a.shape[1] <= b.shape[1] else (b, a)
    if many.shape[1] % few.shape[1]:
        raise NoKernel("splits its features into heads in two ways")
    return (many.unflatten(1, (few.shape[1], -1)) * few.unsqueeze(2)).flatten(1)


def _merged(terms: list[Term]) -> list[Term]:
    """Bare terms of the same nodes are added before they are gathered."""
    found = [term for term in terms if not term.is_bare]
    for ends in dict.fromkeys(term.ends for term in terms):
        if rows := [term.rows for term in terms if term.is_bare and term.ends == ends]:
            found.append(Term(sum(rows[1:], rows[0]), ends))
    return found
