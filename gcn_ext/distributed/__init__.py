"""Full-graph training across the ranks of torch.distributed."""

from ._graph import DistributedGraph
from ._loss import mean_loss

__all__ = ["DistributedGraph", "mean_loss"]
