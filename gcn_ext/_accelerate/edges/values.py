"""Computes the value of a stand-in's steps, or its aggregate, with our ops."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._graph.modes import is_learned
from ..._ops.adjacency import Adjacency
from ..._ops.gather_sum import Gathered, gather_sum, triple_dots
from ..._ops.heads import head_sums
from ..._ops.linear import linear, transposed
from ..._ops.propagate import pass_messages
from ..._ops.rowwise import Chain, activation
from .graphs import Graphs
from .steps import PRODUCTS, SUMS, Ends, Gather, Step, aten, concatenate
from .terms import NoKernel, Reader

# A product of so few columns costs each edge no more than fetching its result from a node would.
NARROW = 16
# Below this many numbers in x_j, torch computes a score sooner than its steps can be read.
WIDE = 1 << 16
_SIGNS = {aten.add.Tensor: 1, aten.sub.Tensor: -1}
_RELU = activation("relu")


class Summand(NamedTuple):
    """sign · rows[node], for each edge."""

    rows: Tensor  # [nodes, features]
    ends: Ends
    origin: int  # the same for the same rows
    sign: float = 1


class Block(NamedTuple):
    """Some adjacent columns of a matrix with a row for each edge."""

    width: int
    summands: list[Summand]  # empty if they must be formed for each edge
    whole: Any = None  # their step or tensor


class Evaluation:
    """It runs where autograd sees it. An argument `x` is a step or an ordinary tensor."""

    def __init__(
        self, graphs: Graphs, chained: Callable[..., Tensor], known: dict[Step, Tensor]
    ) -> None:
        self.graphs, self._chained = graphs, chained
        self.has_saved = False  # whether some work for each edge was done for each node instead
        self.miss: str | None = None  # why an aggregation needed each edge's message
        self._values = known

    def formed(self) -> dict[Step, Tensor]:
        """The values of arithmetic on gathered rows, without those that only gather or view."""
        return {
            step: value
            for step, value in self._values.items()
            if step.gather and step.func is not step.gather and step.func is not aten.view.default
        }

    def value(self, x: Any) -> Any:
        if type(x) is not Step:
            return x
        if x not in self._values:
            out = self._compute(x).contiguous()
            self._values[x] = out if out.shape == x.shape else out.view(x.shape)
        return self._values[x]

    def reduced(self, x: Any, targets: Ends, dim: int, reduce: str) -> Tensor:
        """The sum, mean, max or min along `dim` for each target, or 0 for one without edges."""
        shape = *x.shape[:dim], targets.num_nodes, *x.shape[dim + 1 :]
        if type(x) is Step and x.gather and x.gather.dim == dim and not is_hidden(x):
            try:
                total = Reader(self, x).aggregate(x, targets, reduce)
                self.has_saved = True
                return total
            except NoKernel as reason:
                self.miss = str(reason)
        is_linear = reduce in ("sum", "mean") and targets.length > targets.num_nodes
        if type(x) is Step and dim == 0 and is_linear:
            inner = x.unviewed()
            if (product := product_of(inner)) and product[1].shape[0] == math.prod(shape[1:]):
                return self._behind_the_sum(*product, targets, reduce).view(shape)
            if (
                inner.func is torch.bmm
                and (out := self._filtered(inner, targets, reduce)) is not None
            ):
                return out.view(shape)
        rows = self.value(x).reshape(*shape[:dim], targets.length, -1)
        out = pass_messages(Adjacency(self.graphs.groups(targets), None, False), rows, reduce)
        return out.view(shape)

    def _compute(self, step: Step) -> Tensor:
        func, args = step.func, step.args
        if (found := self._only(step)) and isinstance(func, Gather):
            return gather_sum(self._gathered(found))
        if func is aten.relu.default:
            inner = args[0].unviewed()
            if product := product_of(inner):
                return self._product(*product, relu=True)
            if inner.func in _SIGNS and (out := self._sum(inner, relu=True)) is not None:
                return out
        if chained := chain_of(step):
            chain, x, vectors = chained
            return self._chained(chain, self.value(x), *vectors)
        if (func in SUMS or func in PRODUCTS) and (out := self._score(step)) is not None:
            return out
        if product := product_of(step):
            return self._product(*product)
        if func in _SIGNS and (out := self._sum(step)) is not None:
            return out
        if func in SUMS and len(args[0].shape) == 3 and list(args[1]) in ([1], [-2]):
            rows, columns, width = args[0].shape
            if rows * columns in self.graphs.lengths and width:  # a table of neighbours
                table = self.graphs.table(rows, columns, _device_of(step))
                reduce = "sum" if func is aten.sum.dim_IntList else "mean"
                return self.reduced(args[0].viewed((rows * columns, width)), table, 0, reduce)
        return func(*map(self.value, args))

    def _only(self, x: Any) -> Summand | None:
        """For a plain gather of whole rows, in any shape."""
        step = x.unviewed() if type(x) is Step else None
        if step is None or not isinstance(step.func, Gather) or step.func.dim:
            return None
        (rows,) = step.args
        return Summand(rows.reshape(rows.shape[0], -1), step.func.ends, id(rows))

    def _gathered(self, summand: Summand, sign: int = 1) -> Gathered:
        rows = summand.rows if sign == 1 else -summand.rows
        return Gathered(self.graphs.groups(summand.ends), rows)

    def _sum(self, step: Step, relu: bool = False) -> Tensor | None:
        """One or two gathers and at most one other term, added in the order of the program."""
        (a, b), sign = step.args, _SIGNS[step.func]
        if not _are_alike(step, a, b):
            return None
        if sign == 1 and self._only(a) is None and not self._pair(a):
            a, b = b, a
        terms = self._pair(step)
        if not terms and sign == 1:
            terms = self._pair(a) or ([self._gathered(only)] if (only := self._only(a)) else [])
        elif terms:
            b = None
        if not terms:
            return None
        addend = None if b is None else self.value(b).reshape(-1, terms[0].rows.shape[1])
        return gather_sum(*terms, addend=addend, relu=relu)

    def _pair(self, x: Any) -> list[Gathered]:
        """For the sum or the difference of two gathers."""
        if type(x) is not Step or x.func not in _SIGNS or not _are_alike(x, *x.args):
            return []
        a, b = map(self._only, x.args)
        if not (a and b and a.ends.length == b.ends.length):
            return []
        return [self._gathered(a), self._gathered(b, _SIGNS[x.func])]

    def _score(self, step: Step) -> Tensor | None:
        """A number for each edge and head comes from the nodes' rows."""
        wide = next((arg for arg in step.args if type(arg) is Step), None)
        if not (wide and wide.gather) or wide.shape.numel() < WIDE or is_hidden(wide):
            return None
        if wide.shape[-1] < 2 or step.shape not in (wide.shape[:-1], (*wide.shape[:-1], 1)):
            return None
        if any(2 * ends.length < ends.num_nodes for ends in wide.ends):
            return None  # these few rows take less memory than keeping all the nodes' would
        factors = list(map(self._only, _factors(wide))) if step.func is aten.sum.dim_IntList else []
        triple = [each for each in factors if each and each.rows.shape[1] == wide.shape[-1]]
        try:
            if len(factors) == len(triple) == 3 and step.args[1][0] in (-1, len(wide.shape) - 1):
                out = triple_dots(*map(self._gathered, triple)).to(step.dtype)
            else:
                out = Reader(self, step).score(step)
        except NoKernel:
            return None
        self.has_saved = True
        return out

    def _product(self, x: Any, weight: Tensor, bias: Tensor | None, relu: bool = False) -> Tensor:
        """The columns that come from the nodes' rows are multiplied on the nodes."""
        blocks = _without_bare_differences(self._blocks(x)) if type(x) is Step else []
        if not any(block.summands for block in blocks):
            return linear(self.value(x), weight, bias, relu)
        self.has_saved = True
        parts = list(zip(blocks, weight.split([block.width for block in blocks], 1), strict=True))
        by_node: dict[tuple[Ends, int], tuple[Tensor, Any]] = {}
        for block, part in parts:
            for rows, ends, origin, sign in block.summands:
                earlier = by_node.get((ends, origin))
                scaled = part if sign == 1 else part * sign
                by_node[ends, origin] = rows, earlier[1] + scaled if earlier else scaled
        terms = []
        for (ends, _), (rows, part) in by_node.items():
            rows = self.graphs.used_rows(rows, ends) if is_learned(part) else rows
            terms.append(Gathered(self.graphs.groups(ends), linear(rows, part, bias)))
            bias = None
        out = None
        if others := [(self.value(b.whole), part) for b, part in parts if not b.summands]:
            inputs, weights = zip(*others, strict=True)
            rows = _joined([each.reshape(-1, each.shape[-1]) for each in inputs])
            out = linear(rows, _joined(list(weights)))
        return gather_sum(*terms, addend=out, relu=relu, in_place=out is not None)

    def _blocks(self, x: Any) -> list[Block]:
        width = x.shape[-1]
        if type(x) is not Step:
            return [Block(width, [], x)]
        if x.func is aten.view.default and x.args[0].shape[-1:] == (width,):
            return self._blocks(x.args[0])
        if x.func is concatenate:
            return [block for part in x.args for block in self._blocks(part)]
        # x[edge_index.T].reshape(-1, 2 * F) has the rows of two ends side by side.
        inner = x.args[0] if x.func is aten.relu.default else x
        only = self._only(inner)
        count = width // only.rows.shape[1] if only and width % only.rows.shape[1] == 0 else 1
        if only and count > 1:
            rows, index = only.rows if inner is x else only.rows.relu(), only.ends.nodes.get()
            columns = index.view(-1, count).unbind(1)
            found = [[Summand(rows, self.graphs.ends(c, len(rows)), id(rows))] for c in columns]
        else:
            found = [self._summands(x, width)]
        is_worth = all(
            s.rows.shape[1] > NARROW and s.ends.length > s.ends.num_nodes for b in found for s in b
        )
        if is_worth and found[0]:
            return [Block(width // count, summands, x) for summands in found]
        return [Block(width, [], x)]

    def _summands(self, x: Any, width: int) -> list[Summand]:
        if type(x) is not Step or x.shape[-1:] != (width,):
            return []
        func, args = x.func, x.args
        if only := self._only(x):
            return [only] if only.rows.shape[1] == width else []
        if func in (aten.view.default, aten.clone.default):
            return self._summands(args[0], width)
        if func in _SIGNS and _are_alike(x, *args):
            a, b = (self._summands(arg, width) for arg in args)
            return a + _scaled(b, _SIGNS[func]) if a and b else []
        if func is aten.neg.default:
            return _scaled(self._summands(args[0], width), -1)
        if func in (aten.mul.Tensor, aten.div.Tensor) and type(args[1]) in (int, float) and args[1]:
            factor = args[1] if func is aten.mul.Tensor else 1 / args[1]
            return _scaled(self._summands(args[0], width), factor)
        if func is aten.relu.default and (only := self._only(args[0])):
            rows = only.rows.relu()
            return [Summand(rows, only.ends, id(rows))] if rows.shape[1] == width else []
        return []

    def _behind_the_sum(
        self, x: Any, weight: Tensor, bias: Tensor | None, targets: Ends, reduce: str
    ) -> Tensor:
        shape = targets.length, weight.shape[1]
        rows = x.viewed(shape) if type(x) is Step else x.reshape(shape)
        out = linear(self.reduced(rows, targets, 0, reduce), weight)
        self.has_saved = True
        if bias is None:
            return out
        counts = self.graphs.degrees(targets)  # the bias counts once for each edge
        return out.addr((counts > 0 if reduce == "mean" else counts).to(out.dtype), bias)

    def _filtered(self, step: Step, targets: Ends, reduce: str) -> Tensor | None:
        """x_j times a matrix that a linear layer makes from each edge's h, as in NNConv.

        That is Σ h[k] · (x_j W[k]), whose products are on the nodes.
        """
        source, product = self._only(step.args[0]), product_of(step.args[1].unviewed())
        count, inputs, outputs = step.args[1].shape
        if not (source and product) or source.ends.length != count or count != targets.length:
            return None
        h, weight, bias = product
        nodes = max(source.ends.num_nodes, targets.num_nodes)
        if len(weight) != inputs * outputs or nodes * weight.shape[1] > count * inputs:
            return None
        h = self.value(h).reshape(count, -1)
        if bias is not None:
            h, weight = _joined([h, h.new_ones(count, 1)]), _joined([weight, bias.unsqueeze(1)])
        matrices = weight.reshape(inputs, outputs, -1).permute(2, 1, 0).flatten(0, 1)
        rows = linear(self.graphs.used_rows(source.rows, source.ends), matrices)
        sums = head_sums(self.graphs.between(source.ends, targets), h, rows)
        out = sums.view(targets.num_nodes, -1, outputs).sum(1)
        self.has_saved = True
        if reduce == "mean":
            out = out / self.graphs.degrees(targets).clamp(min=1).unsqueeze(1)
        return out


def product_of(step: Step) -> tuple[Any, Tensor, Tensor | None] | None:
    """The input, the weight and the bias of a linear layer."""
    if step.func is linear:
        return step.args
    if step.func not in PRODUCTS:
        return None
    *bias, x, matrix = step.args
    if any(type(arg) is Step for arg in (*bias, matrix)) or not matrix.numel():
        return None
    if matrix.dim() == 1:
        return x, matrix.unsqueeze(0), None
    weight = transposed(matrix) if matrix.is_contiguous() else matrix.t()
    return x, weight, bias[0] if bias else None


def chain_of(step: Step) -> tuple[Chain, Any, tuple[Any, ...]] | None:
    """The last few steps as one pass, with its input and its vectors."""
    step = step.unviewed()
    last = _RELU if step.func is aten.relu.default else step.func
    if type(last) is not Chain:
        return None
    x, *vectors = step.args
    earlier = chain_of(x) if type(x) is Step else None
    if earlier and (both := earlier[0].then(last)):
        return both, *earlier[1:]
    return last, x, tuple(vectors)


def is_hidden(step: Step) -> bool:
    """Whether these are a hidden layer's values, which differ for each edge and must be formed."""
    step = step.unviewed()
    return step.func is aten.relu.default and len(step.ends) > 1


def _without_bare_differences(blocks: list[Block]) -> list[Block]:
    """Taken apart, x_j - x_i would lose the digits that the two share.

    Beside a term in one of them, as in EdgeConv, the product loses those digits anyway.
    """
    bare = {
        (s.ends, s.origin) for block in blocks for s in block.summands if len(block.summands) == 1
    }

    def is_safe(summands: list[Summand]) -> bool:
        has_both_signs = len({s.sign > 0 for s in summands}) > 1
        return not has_both_signs or any((s.ends, s.origin) in bare for s in summands)

    return [block if is_safe(block.summands) else block._replace(summands=[]) for block in blocks]


def _factors(x: Any) -> list[Any]:
    if type(x) is Step and x.func is aten.mul.Tensor and _are_alike(x, *x.args):
        return [factor for arg in x.args for factor in _factors(arg)]
    return [x]


def _are_alike(step: Step, *args: Any) -> bool:
    """Whether no argument is broadcast or converted."""
    return all(
        (getattr(arg, "shape", None), getattr(arg, "dtype", None)) == (step.shape, step.dtype)
        for arg in args
    )


def _scaled(summands: list[Summand], factor: float) -> list[Summand]:
    return [summand._replace(sign=summand.sign * factor) for summand in summands]


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, 1)


def _device_of(step: Step) -> torch.device:
    first = next(arg for arg in step.args if isinstance(arg, (Step, Tensor)))
    return _device_of(first) if isinstance(first, Step) else first.device
