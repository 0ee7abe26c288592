"""Several statistics of each node's messages, in one pass over them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .._graph.cache import topology_of
from .._graph.modes import is_eager
from .._graph.topology import Edges, Topology
from .._native.tensors import sum_type
from .dispatch import Gradients, Op, Tensors
from .ends import at_edges, extreme_at_targets, sum_at_nodes
from .fused import FusedOp, Outputs
from .softmax import softmax

# In the order of Statistic in csrc/statistics.h, which defines them.
STATISTICS = ("sum", "mean", "min", "max", "var", "std", "softmax")
_LEAST_STD = math.sqrt(1e-5)
_MESSAGES = "Tensor? x, Tensor? edge, Tensor? temperature"


class Wanted(NamedTuple):
    """Some of STATISTICS, each at most once."""

    names: tuple[str, ...]
    temperature: Tensor | float = 1.0  # of the softmax: one, or one for each feature
    fixed_weights: bool = False  # no gradient passes through the softmax itself


def summarise(
    edges: Edges,
    wanted: Wanted,
    edge: Tensor | None,
    x: Tensor | None = None,
    heads: int = 1,
    relu_plus: float | None = None,
) -> Tensor:
    """[targets, heads × statistics × channels], with PyG's rules for ties and for a small "std".

    A message is x[source] + edge[e], of which one may be None, or else its relu plus `relu_plus`.
    """
    given = [t for t in (x, edge) if t is not None]
    dtype, width = torch.promote_types(given[0].dtype, given[-1].dtype), given[0].shape[1]
    temperature, t = None, wanted.temperature
    if "softmax" in wanted.names:
        if isinstance(t, Tensor):
            dtype = torch.promote_types(dtype, t.dtype)
            temperature = t.to(sum_type(dtype)).expand(width)
        else:
            temperature = given[0].new_full((width,), t, dtype=sum_type(dtype))
    x, edge = (None if t is None else t.to(sum_type(dtype)) for t in (x, edge))
    options = _Summary(
        ",".join(wanted.names),
        heads if len(wanted.names) > 1 else 1,  # the layout is then the same, and rows are wider
        relu_plus is not None,
        float(relu_plus or 0),
        wanted.fixed_weights,
    )
    return _SUMMARISE.apply(edges, (x, edge, temperature), options)[0].to(dtype)


def in_degrees(edges: Edges) -> Tensor:
    """The number of each target's edges, as int32 [targets, 1]."""
    if isinstance(edges, Topology) and is_eager():
        return edges.borrow().csr(False).rowptr.diff().unsqueeze(1)
    ones = edges.index.new_ones((edges.index.shape[1], 1), dtype=torch.float64)
    return sum_at_nodes(edges, ones).int()


class _Summary(NamedTuple):
    statistics: str  # with commas between them
    heads: int
    relu: bool
    offset: float
    fixed_weights: bool

    def for_kernel(self) -> tuple[object, ...]:
        numbers = tuple(map(STATISTICS.index, self.statistics.split(",")))
        return numbers, self.heads, self.relu, self.offset


class _Backward(NamedTuple):
    summary: _Summary
    with_temperature: bool


class _Summarise(FusedOp[_Summary]):
    """Its second output is empty, because backward works everything out again."""

    name, tensors, options, returns = "summarise", _MESSAGES, _Summary, 2

    def run(self, edges: Edges, tensors: Tensors, options: _Summary) -> Outputs:
        topology = topology_of(edges)
        out = topology.backend.kernels.summarise(
            topology.csr(False), *tensors, *options.for_kernel()
        )
        return out, out.new_empty(0)

    def fake(self, edges: Edges, tensors: Tensors, options: _Summary) -> Outputs:
        rows, count = _either(tensors), len(options.statistics.split(","))
        return rows.new_empty((edges.num_targets, count * rows.shape[1])), rows.new_empty(0)

    def composed(self, edges: Edges, tensors: Tensors, options: _Summary) -> Outputs:
        x, messages, temperature = tensors
        if x is not None:
            gathered = at_edges(edges, x, True)
            messages = gathered if messages is None else gathered + messages
        messages = messages.relu() + options.offset if options.relu else messages
        counts = in_degrees(edges).clamp(min=1)

        def statistic(name: str) -> Tensor:
            if name in ("min", "max"):
                return extreme_at_targets(edges, messages, name, None)
            if name == "softmax":
                weights = softmax(edges, messages * temperature)
                weights = weights.detach() if options.fixed_weights else weights
                return sum_at_nodes(edges, weights * messages)
            if name in ("sum", "mean"):
                total = sum_at_nodes(edges, messages)
                return total if name == "sum" else total / counts
            distances = messages - at_edges(edges, statistic("mean"), False)
            variance = sum_at_nodes(edges, distances.square()) / counts
            if name == "var":
                return variance
            root = variance.clamp(min=_LEAST_STD**2 / 4).sqrt()
            return root.masked_fill(root <= _LEAST_STD, 0)

        shape = options.heads, messages.shape[1] // options.heads
        found = [statistic(name).unflatten(1, shape) for name in options.statistics.split(",")]
        return torch.cat(found, 2).flatten(1), messages.new_empty(0)

    def keep(self, tensors: Tensors, options: _Summary, out: Outputs) -> Tensors:
        return *tensors, None, None

    def gradients(
        self,
        edges: Edges,
        tensors: Tensors,
        options: _Summary,
        out: Outputs,
        needs: Sequence[bool],
        grads: Tensors,
    ) -> Gradients:
        d_edge, shares = _BACKWARD.apply(edges, (*tensors, grads[0]), _Backward(options, needs[2]))
        d_x = sum_at_nodes(edges, d_edge, True) if needs[0] else None
        return d_x, d_edge if needs[1] else None, shares.sum(0) if needs[2] else None


class _SummariseBackward(Op[Edges, _Backward, Outputs]):
    name, options, returns = "summarise_backward", _Backward, 2
    tensors = f"{_MESSAGES}, Tensor grad"

    def run(self, edges: Edges, tensors: Tensors, options: _Backward) -> Outputs:
        topology, summary = topology_of(edges), options.summary
        settings = *summary.for_kernel(), summary.fixed_weights, options.with_temperature
        return topology.backend.kernels.summarise_backward(topology.csr(False), *tensors, *settings)

    def fake(self, edges: Edges, tensors: Tensors, options: _Backward) -> Outputs:
        rows = _either(tensors)
        counts = edges.index.shape[1], edges.num_targets if options.with_temperature else 0
        return tuple(rows.new_empty((count, rows.shape[1])) for count in counts)


def _either(tensors: Tensors) -> Tensor:
    return tensors[1] if tensors[0] is None else tensors[0]


_SUMMARISE, _BACKWARD = _Summarise(), _SummariseBackward()
