"""A mean over nodes that are spread unevenly over the ranks."""

import torch
import torch.distributed as dist
from torch import Tensor

from .._torch import uncompiled
from ._averaging import Averaging
from ._ranks import Ranks


@uncompiled
def mean_loss(losses: Tensor, group: dist.ProcessGroup | None = None) -> Tensor:
    """The mean of every rank's `losses`, of which a rank may have none. Collective.

    Parameters in DistributedDataParallel get one process's gradient, and so do a rank's own
    tensors, such as its features and edge weights.
    """
    ranks = Ranks(group)
    with ranks.within("mean_loss"):
        with ranks.together("its losses"):
            if not isinstance(losses, Tensor) or not losses.dim() or not losses.is_floating_point():
                raise ValueError(
                    'losses must hold one float for each node, as from reduction="none"'
                )
            own = losses.sum(dtype=torch.float64)
            computed = own.requires_grad and not losses.is_leaf
            facts = own.new_tensor([losses.numel(), own.requires_grad, computed])
            mine = torch.cat([own.detach().view(1), facts]).cpu()
        total, count, any_learn, any_computed = ranks.total(mine).tolist()
    if count == 0:
        raise ValueError("no rank has any losses, so there is no mean")

    averaging = Averaging(own.grad_fn, ranks.size) if own.grad_fn and ranks.size > 1 else None
    if any_learn:
        # If this rank's losses do not come from the model, its backward pass would never reach
        # the exchanges in which the other ranks wait.
        cut_off = not own.requires_grad or (any_computed and not computed and not losses.numel())
        own.requires_grad_().register_hook(lambda _: _start_backward(ranks, cut_off, averaging))
    factor = averaging.factor if averaging else 1
    return ((total + factor * (own - own.detach())) / count).to(losses.dtype)


def _start_backward(ranks: Ranks, cut_off: bool, averaging: Averaging | None) -> None:
    """Checks that all ranks run backward, before DistributedDataParallel starts a collective."""
    claim = f"create_graph={torch.is_grad_enabled()}"
    with ranks.within("the backward pass of mean_loss"), ranks.together(claim):
        if cut_off:
            raise ValueError(
                "the losses given to mean_loss do not come from the model, so this rank cannot "
                "join the backward pass. Without labelled nodes, pass the model's own empty "
                'losses, as from cross_entropy(logits[labelled], y[labelled], reduction="none")'
            )
    if averaging:
        averaging.start_backward()
