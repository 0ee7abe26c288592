"""Runs nn.MultiheadAttention over a padded batch of small graphs on the attention kernel.

That is how graph transformers let each node see its whole graph. Here every place gets an edge from
each real node of its graph, so the padding is never a key, and the weights need no tensor.
"""

from collections.abc import Sequence
from types import BuiltinFunctionType
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .._graph.cache import grouped_by
from .._graph.modes import in_autocast, is_eager
from .._graph.topology import Edges, Topology
from .._ops.attention import Score, attend
from .._ops.dropout import keep_mask
from .._ops.linear import MIN_ROWS, are_alike, linear
from .plan import record_of
from .watch import Watch, replace


def most_places(p: float) -> int:
    """In graphs of more nodes, torch's dense products are faster than a walk over the edges.

    With dropout at the rate `p`, torch has no fused kernel.
    """
    return 96 if p else 48


def self_attention(edges: Edges, x: Tensor, weights: Sequence[Any], heads: int, p: float) -> Tensor:
    """`weights` are the weight and the bias before the attention, and then those after it."""
    query, key, value = linear(x, *weights[:2]).chunk(3, dim=1)
    keep = keep_mask(value, edges.index.shape[1], heads, p, False) if p else None
    out, _ = attend(edges, Score("dot", heads, query, key), value, keep, p, False)
    return linear(out, *weights[2:])


def _attention(
    mode: Watch,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None,
    static_k: Tensor | None = None,
    static_v: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> Any:
    """It has the signature of F.multi_head_attention_forward, and gives None to decline."""
    p, mask = dropout_p if training else 0.0, key_padding_mask
    weights = in_proj_weight, in_proj_bias, out_proj_weight, out_proj_bias
    if (
        not (query is key is value and query.dim() == 3)
        or mask is None
        or in_proj_weight is None
        or any((add_zero_attn, need_weights, use_separate_proj_weight, is_causal))
        or any(unusual is not None for unusual in (bias_k, bias_v, attn_mask, static_k, static_v))
        or (p and not (0 < p < 1 and mode.moves_dropout()))  # or the masks must be torch's
        or not (is_eager(query, mask, *weights) and are_alike(query, *weights))
        or in_autocast()
        or any(
            type(f) is not BuiltinFunctionType for f in (F.linear, F.scaled_dot_product_attention)
        )
    ):
        return None
    places, graphs, width = query.shape
    if (
        places > most_places(p)
        or places * graphs < MIN_ROWS
        or width != embed_dim_to_check
        or not 0 < num_heads <= width
        or width % num_heads
        or in_proj_weight.shape != (3 * width, width)
        or mask.shape != (graphs, places)
        or (is_real := _real_places(mask)) is None
    ):
        return None

    # Each layer of a model gets an equal mask, and finds the same edges again.
    found = record_of(mode.module).graphs = grouped_by(is_real.flatten().int(), 2)
    edges = found.derive(("within graphs", graphs), lambda: _within_graphs(is_real))
    rows = query.transpose(0, 1).flatten(0, 1)  # each graph's together, which suits the cache
    out = self_attention(edges, rows, weights, num_heads, p).unflatten(0, (graphs, places))
    return out.transpose(0, 1).contiguous(), None


def _real_places(mask: Tensor) -> Tensor | None:
    """None unless the mask only marks padding, and leaves each graph a node."""
    if not mask.is_cpu or mask.layout != torch.strided or mask.requires_grad:
        return None
    is_real = mask == 0
    if mask.dtype != torch.bool and not (
        mask.is_floating_point() and (is_real | mask.isneginf()).all()
    ):
        return None
    return is_real if is_real.any(1).all() else None


def _within_graphs(is_real: Tensor) -> Topology:
    places, rows = is_real.shape[1], is_real.numel()
    pairs = is_real.repeat_interleave(places, dim=0).nonzero()
    targets, place = pairs.int().unbind(1)
    return Topology.of(targets - targets % places + place, targets, rows, rows)


replace("attention", _attention, [F.multi_head_attention_forward])
