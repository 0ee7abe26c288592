"""The collectives, and the agreement that turns one rank's error into every rank's."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.autograd import Function

from .._graph.modes import is_learned

_SHARED_ERRORS = {kind.__name__: kind for kind in (ValueError, TypeError, IndexError)}


class Ranks:
    def __init__(self, group: dist.ProcessGroup | None) -> None:
        if not dist.is_available() or not dist.is_initialized():
            raise RuntimeError("call torch.distributed.init_process_group first, on every rank")
        self.group, self.rank, self.size = group, dist.get_rank(group), dist.get_world_size(group)
        if self.rank < 0:
            raise ValueError("this process is not in the group")
        # NCCL moves only CUDA tensors.
        self.device = torch.device("cuda" if dist.get_backend(group) == "nccl" else "cpu")
        self.bytes_sent = 0

    def gather(self, value: Any) -> list[Any]:
        values = [None] * self.size
        dist.all_gather_object(values, value, self.group)
        return values

    def total(self, values: Tensor) -> Tensor:
        dist.all_reduce(values, group=self.group)
        return values

    def agree(self, claim: str, error: Exception | None = None) -> None:
        """Raises on every rank if any has an error, or if their claims differ."""
        digest = zlib.crc32(claim.encode())
        flags = torch.tensor([error is not None, digest, -digest], device=self.device)
        dist.all_reduce(flags, dist.ReduceOp.MAX, self.group)
        failed, highest, lowest = flags.tolist()
        if not failed and highest == -lowest:
            return
        reports = self.gather((claim, error and (type(error).__name__, str(error))))
        error = error or _disagreement(reports)
        error.__dict__["_on_every_rank"] = True
        raise error

    @contextmanager
    def together(self) -> Iterator[None]:
        """For a block that may fail on some ranks only. Its collectives must follow an `agree`."""
        try:
            yield
        except Exception as error:
            if hasattr(error, "_on_every_rank"):
                raise
            self.agree("", error)
        self.agree("no further step")

    def route(self, counts: Tensor) -> "Route":
        """The route that sends counts[r] rows to each rank r."""
        received = torch.empty_like(counts)
        dist.all_to_all_single(received, counts, group=self.group)
        return Route(self, counts.tolist(), received.tolist())


def describe(name: str, tensor: Tensor | None) -> str:
    """For a claim."""
    if tensor is None:
        return f"no {name}"
    return f"{name} of {tensor.dtype} with{'' if is_learned(tensor) else 'out'} a gradient"


def _disagreement(reports: list[Any]) -> Exception:
    for rank, (_, failure) in enumerate(reports):
        if failure:
            return _SHARED_ERRORS.get(failure[0], RuntimeError)(f"on rank {rank}: {failure[1]}")
    rank = next(rank for rank, report in enumerate(reports) if report != reports[0])
    return ValueError(
        f"the ranks must make the same call, but rank 0 has {reports[0][0]}, "
        f"and rank {rank} has {reports[rank][0]}"
    )


class Route:
    """An all-to-all exchange of rows, which leave and arrive in the order of the ranks."""

    def __init__(self, ranks: Ranks, sent: list[int], received: list[int]) -> None:
        self.ranks, self.sent, self.received = ranks, sent, received

    def back(self) -> "Route":
        return Route(self.ranks, self.received, self.sent)

    def start(self, rows: Tensor) -> tuple[Tensor, Any]:
        """The rows that will have arrived, and the work to wait for."""
        ranks, rows = self.ranks, rows.contiguous()
        out = rows.new_empty((sum(self.received), *rows.shape[1:]))
        if len(rows):
            ranks.bytes_sent += rows[0].nbytes * (len(rows) - self.sent[ranks.rank])
        sizes = self.received, self.sent
        return out, dist.all_to_all_single(out, rows, *sizes, ranks.group, async_op=True)

    def __call__(self, rows: Tensor) -> Tensor:
        return _Send.apply(rows, self)


class _Send(Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, route: Route) -> Tensor:
        ctx.route = route
        out, work = route.start(rows.detach())
        work.wait()
        return out.detach()  # the work may hold on to `out`, and must not hold the graph with it

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return ctx.route.back()(grad), None
