"""Full-graph training across the ranks of torch.distributed."""

# DistributedDataParallel imports this too. Imported after init_process_group, it would keep the
# group's threads alive past destroy_process_group, and they can abort a process that is exiting.
import torch.distributed.nn  # noqa: F401

from ._graph import DistributedGraph
from ._loss import mean_loss
from ._partition import partition

__all__ = ["DistributedGraph", "mean_loss", "partition"]
