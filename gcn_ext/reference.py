"""The same ops on dense matrices, in plain torch, to check the kernels against.

It shares no code with them, and takes O(N²) memory or, where each edge has its own message,
O(N × E). `a[i, j]` is the weight of the edge from
source `j` to target `i`. Every function is differentiable by torch's own autograd.
"""

import torch
from torch import Tensor

__all__ = [
    "adjacency",
    "attention",
    "edge_softmax",
    "gcn_aggregate",
    "relu_spmm",
    "sddmm",
    "spmm",
    "statistic",
]


def adjacency(
    edge_index: Tensor,
    num_nodes: int | tuple[int, int],
    edge_weight: Tensor | None = None,
    dtype: torch.dtype = torch.float64,
) -> Tensor:
    """The [targets, sources] matrix of an edge list. Duplicate edges add up."""
    sources, targets = (num_nodes, num_nodes) if isinstance(num_nodes, int) else num_nodes
    if (edge_index < 0).any():
        raise IndexError("edge_index holds a negative id")
    a = torch.zeros(targets, sources, dtype=dtype, device=edge_index.device)
    weight = a.new_ones(edge_index.shape[1]) if edge_weight is None else edge_weight.to(dtype)
    return a.index_put((edge_index[1].long(), edge_index[0].long()), weight.flatten(), True)


def gather(x: Tensor, index: Tensor) -> Tensor:
    """x[index], as a product with a matrix that has a single one in each row."""
    return torch.nn.functional.one_hot(index.long(), len(x)).to(x.dtype) @ x


def spmm(
    edge_index: Tensor,
    x: Tensor,
    edge_weight: Tensor | None = None,
    reduce: str = "sum",
    *,
    heads: int | None = None,
    num_targets: int | None = None,
) -> Tensor:
    """See `gcn_ext.spmm`. A is square by default."""
    shape = (x.shape[-2], x.shape[-2] if num_targets is None else num_targets)
    if heads is not None or reduce in ("max", "min"):
        return _reduced(edge_index, x[..., edge_index[0].long(), :], edge_weight, reduce, shape[1])
    out = adjacency(edge_index, shape, edge_weight, x.dtype) @ x
    if reduce == "sum":
        return out
    if reduce == "mean":
        return out / adjacency(edge_index, shape, None, x.dtype).sum(1, keepdim=True).clamp(min=1)
    raise ValueError(f"reduce is {reduce!r}; use 'sum', 'mean', 'max' or 'min'")


def relu_spmm(
    edge_index: Tensor,
    x: Tensor,
    edge_attr: Tensor,
    edge_weight: Tensor | None = None,
    reduce: str = "sum",
    *,
    num_targets: int | None = None,
) -> Tensor:
    """See `gcn_ext.relu_spmm`."""
    messages = (x[edge_index[0].long()] + edge_attr).relu()
    return _reduced(
        edge_index, messages, edge_weight, reduce, len(x) if num_targets is None else num_targets
    )


def statistic(
    messages: Tensor, index: Tensor, groups: int, name: str, temperature: Tensor | float = 1.0
) -> Tensor:
    """One of PyG's aggregations of the rows of `messages`, into the groups that `index` names.

    `name` is "sum", "mean", "min", "max", "var", "std", or "softmax" with its `temperature`.
    """
    edge_index = index.expand(2, -1)
    if name == "softmax":
        weights = edge_softmax(edge_index, messages * temperature, groups)
        return _reduced(edge_index, weights * messages, None, "sum", groups)
    if name not in ("var", "std"):
        return _reduced(edge_index, messages, None, name, groups)
    distances = messages - statistic(messages, index, groups, "mean")[index.long()]
    variance = statistic(distances.square(), index, groups, "mean")
    return variance if name == "var" else _power(variance * (variance > 1e-5), 0.5)


def gcn_aggregate(
    edge_index: Tensor,
    x: Tensor,
    edge_weight: Tensor | None = None,
    *,
    bias: Tensor | None = None,
    activation: str | None = None,
    normalization: str = "symmetric",
    self_loops: str = "add",
    loop_weight: float = 1.0,
) -> Tensor:
    """See `gcn_ext.gcn_aggregate`."""
    nodes = x.shape[-2]
    a = adjacency(edge_index, nodes, edge_weight, x.dtype)
    eye = torch.eye(nodes, dtype=x.dtype, device=x.device)

    if self_loops == "add":
        a = a + loop_weight * eye
    elif self_loops == "missing":
        loops = list(a.new_full((nodes,), loop_weight))
        for edge, (source, target) in enumerate(edge_index.t().tolist()):
            if source == target:
                weight = a.new_ones(()) if edge_weight is None else edge_weight.flatten()[edge]
                loops[source] = weight.to(a.dtype)
        a = a * (1 - eye) + torch.diag(torch.stack(loops)) if loops else a
    elif self_loops not in ("outside", "none"):
        raise ValueError(f"self_loops is {self_loops!r}")

    degree = a.sum(1)
    if normalization == "symmetric":
        a = _power(degree, -0.5)[:, None] * a * _power(degree, -0.5)[None, :]
    elif normalization == "row":
        a = _power(degree, -1.0)[:, None] * a
    elif normalization != "none":
        raise ValueError(f"normalization is {normalization!r}")
    if self_loops == "outside":
        a = a + loop_weight * eye

    out = a @ x if bias is None else a @ x + bias
    if activation not in (None, "relu"):
        raise ValueError(f"activation is {activation!r}")
    return out.relu() if activation else out


def sddmm(edge_index: Tensor, a: Tensor, b: Tensor, *, heads: int | None = None) -> Tensor:
    """<a[target], b[source]> for every edge, or for every edge and head."""
    if heads is not None:
        parts = zip(a.tensor_split(heads, 1), b.tensor_split(heads, 1), strict=True)
        return torch.stack([sddmm(edge_index, *pair) for pair in parts], 1)
    return (a @ b.mT)[..., edge_index[1].long(), edge_index[0].long()]


def edge_softmax(edge_index: Tensor, scores: Tensor, num_nodes: int | tuple[int, int]) -> Tensor:
    """See `gcn_ext.edge_softmax`."""
    ends = _ends_in(edge_index, num_nodes if isinstance(num_nodes, int) else num_nodes[1])
    ends = ends[ends.any(1)]
    ends = ends if scores.dim() == 1 else ends.unsqueeze(2)
    return scores.where(ends, -torch.inf).softmax(1).sum(0)


def attention(
    edge_index: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    heads: int = 1,
    *,
    score: str = "dot",
    edge_attr: Tensor | None = None,
    att: Tensor | None = None,
    negative_slope: float = 0.2,
    return_weights: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """See `gcn_ext.attention`. It has no dropout."""
    source, target = edge_index.long()
    q, k, v = query[target], key[source], value[source]
    if edge_attr is not None:
        k, v = k + edge_attr, v + edge_attr if score == "dot" else v
    if score == "dot":
        terms = q * k / (value.shape[1] // heads) ** 0.5
    elif score == ("gat" if att is None else "gatv2"):
        terms = torch.nn.functional.leaky_relu(q + k, negative_slope)
        terms = terms if att is None else terms * att.flatten()
    else:
        raise ValueError(f"score is {score!r}; use 'dot', 'gat', or 'gatv2' with att")
    weights = edge_softmax(edge_index, terms.unflatten(1, (heads, -1)).sum(2), len(query))
    out = _reduced(edge_index, v, weights, "sum", len(query))
    return (out, weights) if return_weights else out


def _ends_in(edge_index: Tensor, targets: int) -> Tensor:
    """[targets, E], true where the edge ends in the target."""
    return torch.arange(targets, device=edge_index.device).unsqueeze(1) == edge_index[1]


def _reduced(
    edge_index: Tensor, messages: Tensor, weight: Tensor | None, reduce: str, targets: int
) -> Tensor:
    """`messages` are [..., E, features], and `weight` [E] or [E, heads]."""
    if weight is not None:
        weight = weight.unsqueeze(1) if weight.dim() == 1 else weight
        messages = messages * weight.repeat_interleave(messages.shape[-1] // weight.shape[1], 1).to(
            messages.dtype
        )
    ends = _ends_in(edge_index, targets)
    if reduce in ("sum", "mean"):
        matrix = ends.to(messages.dtype)
        return (
            matrix / matrix.sum(1, True).clamp(min=1) if reduce == "mean" else matrix
        ) @ messages
    if reduce not in ("max", "min"):
        raise ValueError(f"reduce is {reduce!r}; use 'sum', 'mean', 'max' or 'min'")
    rows = []
    for own in ends:
        mine = messages[..., own, :] * (1 if reduce == "max" else -1)
        # In PyG, an extreme of exactly 0 also shares its gradient with the 0 that it starts from.
        start = mine.new_zeros((*mine.shape[:-2], 1, mine.shape[-1]))
        start = start.masked_fill(mine.amax(-2, True) != 0, -torch.inf) if own.any() else start
        rows.append(torch.cat([mine, start], -2).amax(-2) * (1 if reduce == "max" else -1))
    return torch.stack(rows, -2) if rows else messages[..., :0, :]


def _power(degree: Tensor, exponent: float) -> Tensor:
    zero = degree == 0
    return degree.masked_fill(zero, 1).pow(exponent).masked_fill(zero, 0)
