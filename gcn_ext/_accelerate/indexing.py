"""The gathers and scatters of torch's that run on our kernels inside the mode.

Each function here has the signature of the one that it replaces, and gives None to decline.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from .._graph.modes import in_autocast, in_dynamo, is_eager
from .._native.tensors import FLOATS
from .edges.calls import is_whole
from .edges.gradients import gathered
from .edges.stand_in import StandIn
from .edges.steps import Gather
from .edges.tape import tape_of
from .watch import Watch, replace

# From so many numbers on, our kernels save more than checking and sorting the index costs. On a GPU
# that check is a wait.
LEAST = {"cpu": 1 << 16, "cuda": 1 << 22}
_PLAIN = Tensor, nn.Parameter
_REDUCTIONS = {"sum": "sum", "mean": "mean", "amax": "max", "amin": "min"}


def plain_index(index: object) -> Tensor | None:
    index = index.as_tensor() if hasattr(index, "as_tensor") else index  # PyG's Index
    if type(index) is not Tensor or index.dtype not in (torch.int32, torch.int64):
        return None
    return index if index.dim() and index.numel() and _is_dense(index) else None


def can_gather(x: Tensor, index: Tensor) -> bool:
    return x.dtype in FLOATS and x.device == index.device and _is_dense(x) and x.numel() > 0


def _is_dense(x: Tensor) -> bool:
    return x.layout == torch.strided and not x.is_nested and is_eager(x)


def _is_large(x: Tensor, numbers: int) -> bool:
    return numbers >= LEAST.get(x.device.type, numbers + 1)


def _gather(mode: Watch, x: Any, dim: Any, index: Any) -> Tensor | None:
    if type(x) not in _PLAIN or type(dim) is not int or (index := plain_index(index)) is None:
        return None
    if not (x.dim() > 1 and -x.dim() <= dim < x.dim() and can_gather(x, index)):
        return None
    dim %= x.dim()
    length, nodes = index.numel(), x.shape[dim]
    if dim == x.dim() - 1 or x.stride(-1) != 1 or not _is_large(x, x.numel() // nodes * length):
        return None
    # A few rows out of many are a look-up, whose gradient alone has the size of the table.
    if length * (8 if x.requires_grad else 1) < nodes or in_autocast() or not mode.may_wait():
        return None
    tape = tape_of(mode)
    if (ends := tape.graphs.checked_ends(index.reshape(-1), nodes)) is None:
        return None
    out = gathered(tape, x, Gather(ends, dim))
    return out if index.dim() == 1 else out.unflatten(dim, index.shape)


def _index_select(mode: Watch, input: Any, dim: Any = None, index: Any = None) -> Tensor | None:
    return _gather(mode, input, dim, index) if getattr(index, "ndim", 0) == 1 else None


def _getitem(mode: Watch, x: Any, key: Any) -> Tensor | None:
    first, *rest = key if type(key) is tuple else (key,)
    is_right = len(rest) < x.dim() and sum(part is ... for part in rest) < 2
    return _gather(mode, x, 0, first) if is_right and all(map(is_whole, rest)) else None


def _has_tensor_key(mode: Watch, args: Any) -> bool:
    key = args[1][0] if type(args[1]) is tuple and args[1] else args[1]
    return not in_dynamo() and isinstance(key, Tensor)


def _scatter(
    mode: Watch, in_place: bool, out: Any, dim: Any, index: Any, src: Any, reduce: str
) -> Tensor | None:
    """`index` has one dimension."""
    if type(out) is not Tensor or type(src) not in (*_PLAIN, StandIn) or type(dim) is not int:
        return None
    if not (1 < out.dim() == src.dim() and -out.dim() <= dim < out.dim() - 1 and dim != -1):
        return None
    dim %= out.dim()
    shape = *out.shape[:dim], index.shape[0], *out.shape[dim + 1 :]
    if (src.shape, src.dtype, src.device) != (shape, out.dtype, out.device):
        return None
    if type(src) is not StandIn and not (_is_large(src, src.numel()) and _is_dense(src)):
        return None
    if not can_gather(out, index) or in_autocast() or not mode.may_wait():
        return None
    # torch counts what was there as a tie, so only zeros are sure to give our gradient.
    if reduce != "sum" and (out.requires_grad or out.any()):
        return None
    tape = tape_of(mode)
    if (targets := tape.graphs.checked_ends(index, out.shape[dim])) is None:
        return None
    reduced = tape.reduced(src, targets, dim, reduce)
    return out.add_(reduced) if in_place else out + reduced


def _index_add(
    in_place: bool, mode: Watch, input: Any, dim: Any, index: Any, source: Any, *, alpha: Any = 1
) -> Tensor | None:
    index = plain_index(index)
    if index is None or index.dim() != 1 or type(alpha) is not int or alpha != 1:
        return None
    return _scatter(mode, in_place, input, dim, index, source, "sum")


def _scatter_reduce(
    in_place: bool,
    mode: Watch,
    input: Any,
    dim: Any,
    index: Any,
    src: Any,
    reduce: str = "sum",
    *,
    include_self: bool | None = None,
) -> Tensor | None:
    """scatter_add has neither of the last two arguments."""
    index, is_added = plain_index(index), include_self is not False
    if index is None or reduce not in _REDUCTIONS or is_added != (reduce == "sum"):
        return None
    if type(dim) is not int or not -index.dim() <= dim < index.dim():
        return None
    if index.dtype != torch.int64 or index.shape != getattr(src, "shape", None):
        return None
    others = [d for d in range(index.dim()) if d != dim % index.dim()]
    if any(index.stride(d) and index.shape[d] > 1 for d in others):  # it must be an expanded vector
        return None
    vector = index[tuple(0 if d in others else slice(None) for d in range(index.dim()))]
    return _scatter(mode, in_place, input, dim, vector, src, _REDUCTIONS[reduce])


replace("gather", _getitem, [Tensor.__getitem__], _has_tensor_key)
replace("gather", _index_select, [torch.index_select, Tensor.index_select])
for _name, _run in (
    ("index_add", _index_add),
    ("scatter_add", _scatter_reduce),
    ("scatter_reduce", _scatter_reduce),
):
    _functions = [getattr(torch, _name), getattr(Tensor, _name)]
    replace("scatter", partial(_run, False), _functions, takes_stand_ins=True, is_pure=True)
    replace("scatter", partial(_run, True), [getattr(Tensor, f"{_name}_")], takes_stand_ins=True)
