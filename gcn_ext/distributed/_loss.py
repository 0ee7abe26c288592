"""A mean over nodes that are spread unevenly over the ranks."""

import torch
import torch.distributed as dist
from torch import Tensor

from ._ranks import Ranks


def mean_loss(losses: Tensor, group: dist.ProcessGroup | None = None) -> Tensor:
    """The mean of every rank's `losses`, of which a rank may have none. Collective.

    Its gradient is scaled by the number of ranks, because DistributedDataParallel divides by it.
    A tensor outside that wrapper, such as a rank's own edge weights, keeps the factor.
    """
    ranks = Ranks(group)
    with ranks.together():
        if not isinstance(losses, Tensor) or losses.dim() == 0 or not losses.is_floating_point():
            raise ValueError('losses must hold one float for each node, as from reduction="none"')
    own = losses.sum(dtype=torch.float64)
    total, count = ranks.total(torch.stack([own.detach(), own.new_tensor(losses.numel())]))
    if count == 0:
        raise ValueError("no rank has any losses, so there is no mean")
    return ((total + ranks.size * (own - own.detach())) / count).to(losses.dtype)
