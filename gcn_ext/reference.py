"""The same ops on dense matrices, in plain torch, to check the kernels against.

It shares no code with them, and takes O(N²) memory. `a[i, j]` is the weight of the edge from
source `j` to target `i`. Every function is differentiable by torch's own autograd.
"""

import torch
from torch import Tensor

__all__ = ["adjacency", "gcn_aggregate", "sddmm", "spmm"]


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


def spmm(
    edge_index: Tensor,
    x: Tensor,
    edge_weight: Tensor | None = None,
    reduce: str = "sum",
    *,
    num_targets: int | None = None,
) -> Tensor:
    """A @ x, or with each row divided by its number of edges. A is square by default."""
    shape = (x.shape[-2], x.shape[-2] if num_targets is None else num_targets)
    out = adjacency(edge_index, shape, edge_weight, x.dtype) @ x
    if reduce == "sum":
        return out
    if reduce == "mean":
        return out / adjacency(edge_index, shape, None, x.dtype).sum(1, keepdim=True).clamp(min=1)
    raise ValueError(f"reduce is {reduce!r}; use 'sum' or 'mean'")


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


def sddmm(edge_index: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """<a[target], b[source]> for every edge."""
    return (a @ b.mT)[..., edge_index[1].long(), edge_index[0].long()]


def _power(degree: Tensor, exponent: float) -> Tensor:
    zero = degree == 0
    return degree.masked_fill(zero, 1).pow(exponent).masked_fill(zero, 0)
