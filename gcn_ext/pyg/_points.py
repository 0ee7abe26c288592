"""PyG's graphs of neighbouring points, without its need for pyg-lib or torch-cluster."""

import operator
from collections.abc import Callable
from typing import Any

import torch
import torch_geometric.nn as pyg
from torch import Tensor

from .._graph.modes import without_autocast
from .._ops.nearest import nearest
from .._torch import uncompiled

# PyG writes a class's propagate from its source, and imports * from this module into that.
__all__: list[str] = []
_FLOWS = "source_to_target", "target_to_source"


def knn_graph(
    x: Tensor,
    k: int,
    batch: Tensor | None = None,
    loop: bool = False,
    flow: str = "source_to_target",
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """An edge to each point from the `k` nearest points of its own graph, nearest first.

    `num_workers` and `batch_size` have no effect: the search uses torch's threads.
    """
    k = _checked_count("k", k)
    return _directed(_search(x, x, batch, batch, k, None, not loop, cosine), flow)


def radius_graph(
    x: Tensor,
    r: float,
    batch: Tensor | None = None,
    loop: bool = False,
    max_num_neighbors: int = 32,
    flow: str = "source_to_target",
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """An edge to each point from those of its own graph that are nearer than `r`, nearest first.

    Where there are more than `max_num_neighbors`, the nearest are kept.
    """
    most = _checked_count("max_num_neighbors", max_num_neighbors)
    if not r >= 0:
        raise ValueError(f"r is {r}; it must be a distance, so not negative")
    return _directed(_search(x, x, batch, batch, most, float(r), not loop, False), flow)


class DynamicEdgeConv(pyg.DynamicEdgeConv):  # type: ignore[misc]
    """PyG's EdgeConv on the graph of each point's `k` nearest, which it finds in every call."""

    def __init__(
        self, nn: Callable[..., Any], k: int, aggr: str = "max", num_workers: int = 1, **kwargs: Any
    ) -> None:
        # The parent's own constructor raises without an add-on.
        pyg.MessagePassing.__init__(self, aggr=aggr, flow="source_to_target", **kwargs)
        self.nn, self.k, self.num_workers = nn, _checked_count("k", k), num_workers
        self.reset_parameters()

    def forward(self, x: Any, batch: Any = None) -> Tensor:
        """Each argument may be a pair, for the sources and the targets."""
        x = (x, x) if isinstance(x, Tensor) else x
        batch = batch if isinstance(batch, (tuple, list)) else (batch, batch)
        edge_index = _search(x[0], x[1], batch[0], batch[1], self.k, None, False, False)
        # propagate_type: (x: PairTensor)
        return self.propagate(edge_index, x=x)


def _directed(edge_index: Tensor, flow: str) -> Tensor:
    if flow not in _FLOWS:
        raise ValueError(f"flow is {flow!r}; use one of {_FLOWS}")
    return edge_index if flow == _FLOWS[0] else edge_index.flip(0)


def _checked_count(name: str, count: int) -> int:
    if not hasattr(count, "__index__") or count < 0:
        raise ValueError(f"{name} is {count!r}; it must be a whole number, and not negative")
    return operator.index(count)


@uncompiled  # the number of edges depends on the values
def _search(
    x: Tensor,
    y: Tensor,
    batch_x: Tensor | None,
    batch_y: Tensor | None,
    most: int,
    radius: float | None,
    skips_self: bool,
    cosine: bool,
) -> Tensor:
    with without_autocast():
        points = _as_points(x, cosine)
        queries = points if y is x else _as_points(y, cosine).to(points.dtype)
        if points.shape[1] != queries.shape[1]:
            raise ValueError(
                f"the sources have {points.shape[1]} coordinates but the targets have "
                f"{queries.shape[1]}; they must agree"
            )
        if batch_x is None and batch_y is None:
            clouds = torch.tensor([[0, len(points), 0, len(queries)]], device="cpu")
        else:
            sides = _graph_of_each(batch_x, points), _graph_of_each(batch_y, queries)
            graphs = sides[1].unique_consecutive()
            ends = [
                torch.searchsorted(s, graphs, right=end) for s in sides for end in (False, True)
            ]
            clouds = torch.stack(ends, dim=1)
        if not len(clouds):
            return points.new_empty((2, 0), dtype=torch.int64)
        return nearest(points, queries, clouds, min(most, len(points)), radius, skips_self)


def _as_points(x: Tensor, cosine: bool) -> Tensor:
    if not isinstance(x, Tensor) or x.layout != torch.strided or not x.is_floating_point():
        found = f"{x.dtype}, {x.layout}" if isinstance(x, Tensor) else f"a {type(x).__name__}"
        raise TypeError(f"x is {found}; it must be a dense tensor of floats")
    if x.dim() not in (1, 2) or not x.shape[1:].numel():
        raise ValueError(
            f"x has shape {list(x.shape)}; it must be [points, coordinates]. For several clouds, "
            "join their rows and pass batch"
        )
    x = x.detach() if x.dtype == torch.float64 else x.detach().float()
    x = x.unsqueeze(1) if x.dim() == 1 else x
    if not cosine:
        return x
    # Among vectors of one length, the nearest is that of the smallest angle. The first division
    # keeps the squares in range, and makes NaN of a vector of zeros, which has no angle.
    x = x / x.abs().amax(1, keepdim=True)
    return x / torch.linalg.vector_norm(x, dim=1, keepdim=True)


def _graph_of_each(batch: Tensor | None, points: Tensor) -> Tensor:
    if batch is None:
        return points.new_zeros(len(points), dtype=torch.int64)
    if not isinstance(batch, Tensor) or batch.is_floating_point():
        found = batch.dtype if isinstance(batch, Tensor) else type(batch).__name__
        raise TypeError(f"batch is {found}; it must be a tensor of integers")
    if batch.shape != points.shape[:1]:
        raise ValueError(
            f"batch has shape {list(batch.shape)}, but there are {len(points)} points; it must "
            "name the graph of each"
        )
    batch = batch.to(points.device, torch.int64).contiguous()
    if (falls := batch[1:] < batch[:-1]).any():
        raise ValueError(
            f"batch falls after point {int(falls.nonzero()[0])}; it must be sorted, so reorder "
            "the points by batch.argsort()"
        )
    return batch
