"""The functions of torch_scatter, with its signatures and results, and the same bits on every run.

Each reduces the entries of `src` along `dim` into the groups that `index` names. A vector of
indices runs along `dim`. Any other index has the first dimensions of `src`, or 1 for any of them.
There are `dim_size` groups, or as many as `out` has, or else the largest index plus one.
"""

import inspect
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor

from ._graph.modes import in_dynamo, is_eager, own_mode, without_own_mode
from ._native.tensors import FLOATS, sum_type
from ._ops.ends import at_edges, product_at_targets, sum_at_nodes
from ._ops.grouping import Grouping
from ._ops.softmax import softmax
from ._ops.statistics import Wanted, in_degrees, summarise
from ._ops.winners import winners

__all__ = [
    "scatter",
    "scatter_add",
    "scatter_log_softmax",
    "scatter_logsumexp",
    "scatter_max",
    "scatter_mean",
    "scatter_min",
    "scatter_softmax",
    "scatter_std",
    "scatter_sum",
    "segment_csr",
]

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def _unwatched(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Runs a function outside the function mode of `accelerate`."""
    names = list(inspect.signature(function).parameters)

    def call(*args: Any, **kwargs: Any) -> _Result:
        if not in_dynamo() and (mode := own_mode()) and mode.tape:
            named = dict(zip(names, args, strict=False)) | kwargs
            if (out := named.get("out")) is not None:
                named["out"] = without_own_mode(partial(mode.tape.for_writing, out))
                return without_own_mode(function, **named)
        return without_own_mode(function, *args, **kwargs)

    # Dynamo counts recompilations by code object, so each function gets its own.
    call.__code__ = call.__code__.replace(co_name=function.__name__)
    return wraps(function)(call)


@_unwatched
def scatter(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """`reduce` is "sum" or "add", "mean", "min", "max" or "mul". An empty product is 1."""
    _check_reduce(reduce, "mul")
    groups, rows = _grouped(src, index, dim, out, dim_size)
    if reduce in ("min", "max"):
        return _extreme(groups, rows, reduce, out)[0]
    if reduce == "mul":
        product = groups.of_groups(product_at_targets(groups.edges, rows))
        return product if out is None else out.mul_(product)
    if reduce == "mean":
        total = _sum(groups, _widened(rows))
        total = total if out is None else total + groups.rows(out)
        mean = groups.of_groups(_divided(groups, total, "floor").to(src.dtype))
        return mean if out is None else out.copy_(mean)
    total = groups.of_groups(_sum(groups, rows))
    return total if out is None else out.add_(total)


def scatter_sum(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """Each group's sum, which is added to `out` if there is one."""
    return scatter(src, index, dim, out, dim_size, "sum")


scatter_add = scatter_sum


def scatter_mean(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """`scatter_sum`, over the size of each group that is not empty. Integers are rounded down."""
    return scatter(src, index, dim, out, dim_size, "mean")


@_unwatched
def scatter_max(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Each group's largest entry, and the first place along `dim` that holds it.

    That one entry gets the gradient. An entry must be above `out`, or else above the lowest finite
    number. Where none is, the place is `src.size(dim)` and the value is that of `out`, or 0.
    """
    return _with_places(*_grouped(src, index, dim, out, dim_size), "max", out)


@_unwatched
def scatter_min(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    """As `scatter_max`, for the smallest entry."""
    return _with_places(*_grouped(src, index, dim, out, dim_size), "min", out)


@_unwatched
def scatter_std(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    unbiased: bool = True,
) -> Tensor:
    """Each group's standard deviation. The divisor is at least 1, and has 1e-6 added.

    `out` is not the result: it gets the sum of squared distances added, before the division.
    """
    groups, rows = _grouped(_floats(src), index, dim, out, dim_size)
    sizes = in_degrees(groups.edges).to(sum_type(src.dtype))
    squares = summarise(groups.edges, Wanted(("var",)), _widened(rows)) * sizes
    if out is not None:
        squares = groups.rows(out.add_(groups.of_groups(squares)))
    divisors = (sizes - 1 if unbiased else sizes).clamp(min=1) + 1e-6
    return groups.of_groups((squares / divisors).sqrt().to(src.dtype))


@_unwatched
def scatter_softmax(
    src: Tensor, index: Tensor, dim: int = -1, dim_size: int | None = None
) -> Tensor:
    """The softmax within each group, in the shape of `src`. A group of -inf alone gets zeros."""
    groups, rows = _grouped(_floats(src), index, dim, None, dim_size)
    weights = softmax(groups.edges, rows)
    # Backward reads the weights, which the caller may well change in place.
    return groups.of_places(weights.to(src.dtype, copy=weights.requires_grad))


@_unwatched
def scatter_log_softmax(
    src: Tensor, index: Tensor, dim: int = -1, eps: float = 1e-12, dim_size: int | None = None
) -> Tensor:
    """The logarithm of `scatter_softmax`, with `eps` added to each sum of exponentials."""
    groups, rows = _grouped(_floats(src), index, dim, None, dim_size)
    gaps = _widened(rows) - at_edges(groups.edges, _peaks(groups, rows)[0], False)
    totals = sum_at_nodes(groups.edges, gaps.exp()) + eps
    return groups.of_places((gaps - at_edges(groups.edges, totals.log(), False)).to(src.dtype))


@_unwatched
def scatter_logsumexp(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    eps: float = 1e-12,
) -> Tensor:
    """log(Σ exp) of each group, with `out` as one more term. An empty group gets 0."""
    groups, rows = _grouped(_floats(src), index, dim, out, dim_size)
    peaks, is_empty = _peaks(groups, rows)
    gaps = _widened(rows) - at_edges(groups.edges, peaks, False)
    totals = sum_at_nodes(groups.edges, gaps.masked_fill(gaps.isnan(), -torch.inf).exp())
    if out is not None:
        totals = totals + (groups.rows(out) - peaks).masked_fill(is_empty, 0).exp()
    result = ((totals + eps).masked_fill(is_empty, 1).log() + peaks).to(src.dtype)
    result = groups.of_groups(result.nan_to_num(neginf=0.0))
    return result if out is None else out.copy_(result)


@_unwatched
def segment_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None, reduce: str = "sum"
) -> Tensor:
    """Reduces each range `indptr[..., i] : indptr[..., i + 1]`, along that last dimension.

    `reduce` is "sum" or "add", "mean", "min" or "max". An empty range gets 0. `out` is overwritten.
    """
    _check_reduce(reduce)
    _check_index("indptr", indptr, src)
    dim, count = indptr.dim() - 1, max(indptr.shape[-1] - 1, 0)
    length, indptr = src.shape[dim], indptr.long()
    if is_eager(indptr) and (
        (indptr < 0).any() | (indptr > length).any() | (indptr.diff() < 0).any()
    ):
        raise ValueError(f"indptr must never fall, and must stay between 0 and {length}")
    # Entries before the first range form group 0, and those after the last form one more.
    starts = indptr.new_zeros((*indptr.shape[:-1], length + 1))
    index = starts.scatter_add_(-1, indptr, torch.ones_like(indptr)).cumsum(-1)[..., :-1]
    groups, rows = _grouped(src, index, dim, None, count + 2)
    if reduce in ("min", "max"):
        result, found = _best(groups, rows, reduce, _limit(src.dtype, reduce))
        is_limit = (found == rows.shape[0]) & (in_degrees(groups.edges) > 0)
        result = result.masked_fill(is_limit, _limit(src.dtype, reduce))
    elif reduce == "mean":
        result = _divided(groups, _sum(groups, _widened(rows)), "trunc").to(src.dtype)
    else:
        result = _sum(groups, rows)
    result = groups.of_groups(result).narrow(dim, 1, count).contiguous()
    _check_out(out, result, result.shape)
    return result if out is None else out.copy_(result)


def _grouped(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, count: int | None
) -> tuple[Grouping, Tensor]:
    """The groups, and `src` as their rows."""
    _check_index("index", index, src)
    if not -src.dim() <= dim < src.dim():
        raise IndexError(f"dim is {dim}, but src has {src.dim()} dimensions")
    dim %= src.dim()
    shape = [1] * (dim if index.dim() == 1 else 0) + list(index.shape)
    shape += [1] * (src.dim() - len(shape))
    if any(size not in (1, wanted) for size, wanted in zip(shape, src.shape, strict=True)):
        raise ValueError(
            f"index has shape {list(index.shape)}, which does not fit src of shape "
            f"{list(src.shape)} along dim {dim}"
        )
    index = index.reshape(shape)
    # An index is often expanded or repeated over the features, which can then stay whole rows.
    for d in range(src.dim()):
        if d != dim and shape[d] > 1:
            first = index.narrow(d, 0, 1)
            if index.stride(d) == 0 or (is_eager(index) and index.equal(first.expand_as(index))):
                index = first
    if out is not None:
        count = out.shape[dim] if out.dim() == src.dim() else 0
        _check_out(out, src, (*src.shape[:dim], count, *src.shape[dim + 1 :]))
    elif count is None:
        count = max(int(index.max()) + 1, 0) if index.numel() else 0
    elif count < 0:
        raise ValueError(f"dim_size is {count}; it cannot be negative")
    groups = Grouping(src.shape, index, dim, count)
    return groups, groups.rows(src)


def _check_reduce(reduce: str, *more: str) -> None:
    if reduce not in (known := ("sum", "add", "mean", "min", "max", *more)):
        raise ValueError(f"reduce is {reduce!r}; use one of {', '.join(known)}")


def _check_index(name: str, index: Tensor, src: Tensor) -> None:
    if index.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"{name} has dtype {index.dtype}; it must be int32 or int64")
    if index.device != src.device:
        raise ValueError(f"{name} is on {index.device}, but src is on {src.device}")
    if index.dim() > src.dim() or (name == "indptr" and index.dim() == 0):
        raise ValueError(f"{name} has {index.dim()} dimensions, but src has {src.dim()}")


def _check_out(out: Tensor | None, like: Tensor, shape: tuple[int, ...]) -> None:
    if out is not None and (out.shape != shape or out.dtype != like.dtype):
        raise ValueError(
            f"out is {out.dtype} of shape {list(out.shape)}, but the result is {like.dtype} of "
            f"shape {list(shape)}"
        )


def _floats(src: Tensor) -> Tensor:
    if src.dtype not in FLOATS:
        raise ValueError(f"src has dtype {src.dtype}; this function needs floats")
    return src


def _widened(rows: Tensor) -> Tensor:
    return rows.to(sum_type(rows.dtype)) if rows.dtype in FLOATS else rows


def _sum(groups: Grouping, rows: Tensor) -> Tensor:
    if rows.dtype in FLOATS:
        return sum_at_nodes(groups.edges, rows)
    if rows.is_complex():
        return torch.complex(_sum(groups, rows.real), _sum(groups, rows.imag))
    # The order in which torch adds integers cannot change their sum.
    totals = rows.new_zeros((groups.edges.num_targets, rows.shape[1]))
    return totals.index_add_(0, groups.edges.index[1], rows)


def _divided(groups: Grouping, totals: Tensor, rounding: str) -> Tensor:
    is_whole = not (totals.is_floating_point() or totals.is_complex())
    sizes = in_degrees(groups.edges).clamp(min=1)
    return totals.div_(sizes, rounding_mode=rounding if is_whole else None)


def _limit(dtype: torch.dtype, reduce: str) -> float:
    """What an entry has to beat."""
    if dtype.is_complex or dtype == torch.bool:
        raise TypeError(f"src has dtype {dtype}, which has no {reduce}")
    limits = torch.finfo(dtype) if dtype.is_floating_point else torch.iinfo(dtype)
    return limits.max if reduce == "min" else limits.min


def _best(groups: Grouping, rows: Tensor, reduce: str, limit: float) -> tuple[Tensor, Tensor]:
    """As `winners`, which takes only floats."""
    if rows.dtype in FLOATS:
        return winners(groups.edges, rows, reduce == "min", -abs(limit))
    targets, none = groups.edges.index[1].long().unsqueeze(1).expand_as(rows), rows.shape[0]
    best = rows.new_full((groups.edges.num_targets, rows.shape[1]), limit)
    best.scatter_reduce_(0, targets, rows, f"a{reduce}")
    places = torch.arange(none, device=rows.device).unsqueeze(1)
    places = places.where((rows == best.gather(0, targets)) & (rows != limit), none)
    found = places.new_full(best.shape, none).scatter_reduce_(0, targets, places, "amin")
    return best.masked_fill_(found == none, 0), found


def _peaks(groups: Grouping, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Each group's largest entry, or 0 if there is none above -inf; and where that is so."""
    peaks, found = _best(groups, _widened(rows.detach()), "max", -torch.inf)
    return peaks, found == rows.shape[0]


def _extreme(
    groups: Grouping, rows: Tensor, reduce: str, out: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The values in their final shape, and the rows that gave them."""
    limit = _limit(rows.dtype, reduce)
    if out is None:
        best, found = _best(groups, rows, reduce, limit)
        return groups.of_groups(best), found
    best, found = _best(groups, rows, reduce, torch.inf if rows.dtype in FLOATS else limit)
    start, none = groups.rows(out.detach()), rows.shape[0]
    wins = (found != none) & (best < start if reduce == "min" else best > start)
    return out.copy_(groups.of_groups(best.where(wins, start))), found.where(wins, none)


def _with_places(
    groups: Grouping, rows: Tensor, reduce: str, out: Tensor | None
) -> tuple[Tensor, Tensor]:
    best, found = _extreme(groups, rows, reduce, out)
    places = found // groups.slices if groups.slices > 1 else found
    return best, groups.of_groups(places.to(torch.int64, copy=True))
