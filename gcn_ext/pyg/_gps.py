"""What `accelerate` does to GPSConv: its attention runs on the nodes, which are never padded."""

from typing import Any

import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch import Tensor, nn

from .._accelerate.attention import most_places, self_attention
from .._accelerate.classes import Change, Method, Wrapper, has_change
from .._accelerate.dropout import OwnDropout
from .._accelerate.plan import STOCK, WHOLE, Plan, record_of
from .._graph.cache import grouped_by
from .._graph.modes import in_autocast, is_eager, without_own_mode
from .._graph.topology import Topology
from .._ops.linear import are_alike
from .._stock import CALL, Skipped
from ._internals import SkippedInPyg

SKIPPED = SkippedInPyg("GPSConv", methods=["forward"])
_PAIRS_PER_ROW = 128  # take about the memory that torch needs for a padded node of 64 channels


class _SkippedAttention(Skipped):
    ignored = ("has_torch_function",)  # which torch exports under another name than its own


_ATTENTION = _SkippedAttention(
    CALL["methods"],
    also=[*CALL["also"], (F, "linear"), (F, "scaled_dot_product_attention")],
    hooks=CALL["hooks"],
)


class Unpadded(Change):
    @staticmethod
    def fits(module: Any, stock: Any, is_outermost: bool) -> bool:
        return isinstance(module, pyg.GPSConv) and stock.forward is pyg.GPSConv.forward

    @staticmethod
    def wrappers(stock: Any) -> dict[str, Wrapper]:
        return {"forward": _planned}


def _planned(inner: Method) -> Method:
    def forward(
        layer: pyg.GPSConv, /, x: Tensor, edge_index: Any, batch: Any = None, **named: Any
    ) -> Any:
        plan = without_own_mode(_plan, layer, x, batch)
        record_of(layer).plans[""] = [plan._replace(how=None)]
        if plan.way == STOCK:
            return inner(layer, x, edge_index, batch, **named)

        def normed(norm: Any, h: Tensor) -> Tensor:
            if norm is None:
                return h
            return norm(h, batch=batch) if layer.norm_with_batch else norm(h)

        def branch(h: Tensor, norm: Any) -> Tensor:
            return normed(norm, F.dropout(h, layer.dropout, layer.training) + x)

        local = (
            None if layer.conv is None else branch(layer.conv(x, edge_index, **named), layer.norm1)
        )
        out = branch(without_own_mode(_attend, layer.attn, x, plan.how), layer.norm2)
        out = out if local is None else local + out
        return normed(layer.norm3, out + layer.mlp(out))

    return forward


def _weights(attention: nn.MultiheadAttention) -> tuple[Any, ...]:
    out = attention.out_proj  # which torch does not call either
    return attention.in_proj_weight, attention.in_proj_bias, out.weight, out.bias


def _rate(attention: nn.MultiheadAttention) -> float:
    return attention.dropout if attention.training else 0.0


def _attend(attention: nn.MultiheadAttention, x: Tensor, edges: Topology) -> Tensor:
    return self_attention(edges, x, _weights(attention), attention.num_heads, _rate(attention))


def _plan(layer: pyg.GPSConv, x: Any, batch: Any) -> Plan:
    if reason := _why_not(layer, x, batch):
        return Plan(STOCK, reason)
    try:
        by_graph = grouped_by(batch, max(int(batch[-1]), 0) + 1)
    except (IndexError, ValueError):
        by_graph = None
    if by_graph is None or by_graph.csr(False).order is not None:
        return Plan(STOCK, "its batch vector is not sorted")
    record_of(layer).graphs = by_graph  # for the next layer
    starts = by_graph.csr(False).rowptr.long()
    sizes = starts.diff()
    pairs, places, p = int(sizes.dot(sizes)), int(sizes.max()), _rate(layer.attn)
    padded_rows = len(sizes) * places
    # One large graph among small ones makes torch pad them all.
    if pairs > len(batch) * most_places(p) and 4 * pairs > padded_rows * places:
        return Plan(STOCK, "its graphs are so large that torch's dense attention is faster")
    # We keep an edge for each pair. Without dropout, torch keeps only the padded rows.
    if not p and pairs > padded_rows * _PAIRS_PER_ROW:
        return Plan(STOCK, "a graph is so large that torch's dense attention needs less memory")
    return Plan(WHOLE, None, by_graph.derive("complete", lambda: _complete(batch, starts, pairs)))


def _why_not(layer: pyg.GPSConv, x: Any, batch: Any) -> str | None:
    if not (isinstance(x, Tensor) and isinstance(batch, Tensor)):
        return "it was given no batch vector"
    if not is_eager(x, batch) or in_autocast():
        return "it is being traced or transformed, or runs under autocast"
    attention = layer.attn
    if type(attention) is not nn.MultiheadAttention:
        return f"its attention is a {type(attention).__name__}"
    if reason := SKIPPED.check(layer)[0] or _ATTENTION.check(attention)[0]:
        return reason
    weights, p = _weights(attention), _rate(attention)
    has_more_keys = attention.add_zero_attn or attention.bias_k is not None
    if has_more_keys or weights[0] is None or not attention.batch_first:
        return "its attention has other keys or another layout"
    if p and not (0 < p < 1 and has_change(layer, OwnDropout)):
        return "its attention's dropout moves only with dropout=True"
    if not (is_eager(*weights) and are_alike(x, *weights) and batch.is_cpu):
        return "its attention moves only in float32 and float64 on the CPU"
    is_vector = batch.dtype == torch.int64 and batch.dim() == 1 and batch.numel()
    if not (is_vector and x.shape == (batch.numel(), attention.embed_dim)):
        return "its features are not a row for each entry of the batch vector"
    return None


def _complete(batch: Tensor, starts: Tensor, pairs: int) -> Topology:
    """An edge to each node from every node of its graph."""
    degrees = starts.diff()[batch]
    targets = torch.repeat_interleave(degrees, output_size=pairs)
    shifts = degrees.cumsum(0) - degrees - starts[batch]  # from an edge's place to its source
    sources = torch.arange(pairs, device=batch.device) - shifts.index_select(0, targets)
    return Topology.of(sources, targets, len(batch), len(batch))
