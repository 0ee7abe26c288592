"""Makes the norms and the pooling of an accelerated model see the nodes of every rank.

The function mode of `accelerate` shows us each torch call. Batch norm is one such call. PyG's norms
and pooling run as they are written, with their sums and maxima over the nodes taken over all ranks.
Any other call of theirs that could mix rows is refused.
"""

import sys
import weakref
import zlib
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor

from .._accelerate.watch import ACROSS_RANKS, Watch, is_checkpointed, watching
from . import _reductions as across
from ._shard import Shard

_PACKAGES = tuple(f"torch_geometric.nn.{name}" for name in ("norm", "pool", "aggr", "glob"))
# The torch functions that never combine rows, by their names without underscores around them.
_ROW_BY_ROW = """
    abs add bool clamp clone contiguous detach dim div dropout empty_like eq exp expand expand_as
    float full get getitem gt index_select int is_floating_point item layer_norm leaky_relu len
    linear log lt masked_fill mul ne neg new_full new_ones new_zeros numel ones pow radd rdiv relu
    reshape rmul rsub rtruediv set_grad_enabled sigmoid size sqrt squeeze sub t tanh to truediv
    unsqueeze view zeros zeros_like
""".split()  # noqa: SIM905
_ALONG_A_DIMENSION = "sum", "mean", "std", "var", "max", "norm", "normalize", "softmax", "cat"
_shards: list["weakref.ref[Shard]"] = []


def follow(shard: Shard) -> None:
    """From now on, and while the shard lives, accelerated models look out for its rows."""

    def forget(reference: "weakref.ref[Shard]") -> None:
        _shards.remove(reference)
        ACROSS_RANKS.pop()

    if shard.ranks.size > 1:
        _shards.append(weakref.ref(shard, forget))
        ACROSS_RANKS.append(_intercept)


def _intercept(mode: Watch, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    name = getattr(func, "__name__", "").strip("_")
    if name in _ROW_BY_ROW or not dist.is_initialized():
        return NotImplemented
    if func is F.batch_norm and not kwargs["training"]:
        return NotImplemented
    caller = "batch norm" if func is F.batch_norm else _caller_in_pyg()
    if caller is None or (shard := _shard_of(mode, (*args, *kwargs.values()))) is None:
        return NotImplemented
    call = _Call(mode, shard, caller, name)
    method: Callable[..., Any] = getattr(call, f"on_{name}", call.refuse)
    if name in _ALONG_A_DIMENSION:
        method = call.along_a_dimension
    with shard.ranks.within(caller), shard.ranks.together():
        return method(*args, **kwargs)


def _caller_in_pyg() -> str | None:
    """The norm or pooling of PyG's that is making the call."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code is not watching.__code__:
        if (name := frame.f_globals.get("__name__", "")).startswith(_PACKAGES):
            return str(name)
        frame = frame.f_back
    return None


def _shard_of(mode: Watch, values: tuple[Any, ...]) -> Shard | None:
    """That of the graph which the model has been given, or else one with as many nodes as rows."""
    if (shard := getattr(mode.part, "_shard", None)) is not None:
        return shard if shard.ranks.size > 1 else None
    rows = {n for v in values if isinstance(v, Tensor) and v.dim() > 1 for n in v.shape[:-1]}
    rows |= {len(v) for v in values[:3:2] if isinstance(v, Tensor) and v.dim() == 1}
    shards = (reference() for reference in reversed(_shards))
    return next((s for s in shards if s is not None and len(s.nodes) in rows), None)


class _Call:
    """Its methods have the signatures of torch's functions, and may give NotImplemented."""

    def __init__(self, mode: Watch, shard: Shard, caller: str, name: str) -> None:
        self.mode, self.shard, self.caller, self.name = mode, shard, caller, name
        self.ledger = shard.ledger

    def refuse(self, *args: object, **kwargs: object) -> Any:
        raise TypeError(
            f"{self.caller} calls {self.name}() in a way that would see only this rank's rows of "
            "the DistributedGraph; use batch norm, layer norm or a global sum, mean or max of "
            "all the nodes"
        )

    def is_spread(self, x: Tensor, dim: int, may_be_a_subset: bool = False) -> bool:
        """Whether each rank has its own rows, and not a copy of the same ones, as after pooling."""
        ranks = self.shard.ranks
        ranks.agree(f"{self.name}()")
        are_nodes = all(ranks.gather(x.shape[dim] == len(self.shard.nodes)))
        if not are_nodes:
            data = x.detach().cpu().contiguous().flatten().view(torch.uint8).numpy()
            if len(set(ranks.gather(zlib.crc32(data.data)))) == 1:
                return False
            if not may_be_a_subset:
                self.refuse()
        # The second run knows only what a module's own arguments tell it.
        if not self.mode.may_replace() or (not are_nodes and is_checkpointed()):
            raise TypeError(
                f"{self.caller} is inside a checkpoint, whose second run would see only this "
                "rank's rows; checkpoint a module of the accelerated model, on all its nodes"
            )
        return True

    def on_batch_norm(
        self,
        input: Tensor,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        training: bool = False,
        momentum: float = 0.1,
        eps: float = 1e-5,
    ) -> Any:
        if not training or not self.is_spread(input, 0, may_be_a_subset=True):
            return NotImplemented
        running = running_mean, running_var
        return across.batch_norm(self.ledger, input, running, weight, bias, momentum, eps)

    def on_instance_norm(self, input: Tensor, use_input_stats: bool, **options: Any) -> Any:
        """PyG passes the whole graph as one instance, of [1, channels, nodes]."""
        if input.dim() != 3 or len(input) != 1:
            self.refuse()
        out = self.on_batch_norm(input[0].t(), training=use_input_stats, **options)
        return out if out is NotImplemented else out.t().unsqueeze(0)

    def on_scatter_add(self, out: Tensor, dim: int, index: Tensor, src: Tensor) -> Any:
        if not self.is_spread(src, dim):
            return NotImplemented
        return out.copy_(across.scattered_sum(self.ledger, out, dim, index, src))

    def on_scatter_reduce(
        self, out: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, include_self: bool
    ) -> Any:
        if not self.is_spread(src, dim):
            return NotImplemented
        if include_self or reduce not in ("amax", "amin"):
            self.refuse()
        sign = 1 if reduce == "amax" else -1
        found = across.scattered_maximum(self.ledger, sign * out, dim, index, sign * src)
        return out.copy_(sign * found)

    def along_a_dimension(self, x: Any, *args: Any, **options: Any) -> Any:
        place = 1 if self.name in ("norm", "normalize") else 0  # these take an exponent first
        dim = args[place] if len(args) > place else options.get("dim")
        first = x[0] if self.name == "cat" else x
        if not first.dim() or not isinstance(dim, int | None):
            return NotImplemented if not first.dim() else self.refuse()
        dims = list(range(first.dim())) if dim is None else [dim % first.dim()]
        # PyG's norms have their nodes first, and its pooling just before the features.
        is_norm = ".norm" in self.caller
        rows = [d for d in dims if d == 0 or (d == first.dim() - 2 and not is_norm)]
        if not rows or not self.is_spread(first, rows[-1]):
            return NotImplemented
        return self.reduced(first, dims, dim is None, args, options)

    def reduced(
        self, x: Tensor, dims: list[int], is_whole: bool, args: Any, options: dict[str, Any]
    ) -> Any:
        def shaped(out: Tensor) -> Tensor:
            return out if options.get("keepdim") else out.squeeze(dims)

        if len(args) > 1 or options.keys() - {"dim", "keepdim", "unbiased"}:
            self.refuse()
        if self.name in ("sum", "mean"):
            out = (across.summed if self.name == "sum" else across.mean)(self.ledger, x, dims)
        elif self.name in ("std", "var"):
            out = across.variance(self.ledger, x, dims, options.get("unbiased", True))
            out = out.sqrt() if self.name == "std" else out
        elif self.name == "max" and len(dims) == 1:
            out, winner = across.first_maximum(self.ledger, x, dims[0], self.shard.nodes)
            if not is_whole:
                return torch.return_types.max((shaped(out).to(x.dtype), shaped(winner)))
        else:
            self.refuse()
        return shaped(out).to(x.dtype)
