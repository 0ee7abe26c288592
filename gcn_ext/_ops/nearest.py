"""Finds each query's nearest points within its own cloud, in whichever of three ways suits."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from .. import _C

# Measuring every pair is quicker than a tree up to this many points, times two for each dimension.
TREE_FROM = 2048
_CHUNK = 1 << 24  # numbers that the dense search, or the tree's answer, holds at a time
_FEW_DIMENSIONS = 8


def nearest(
    points: Tensor,
    queries: Tensor,
    clouds: Tensor,
    most: int,
    radius: float | None = None,
    skips_self: bool = False,
) -> Tensor:
    """The edges from up to `most` points to each query, by query and then nearest first.

    A row of `clouds` is (first point, end, first query, end). With a radius, only points nearer
    than that count. Without, NaN is as far as infinity, so that every query gets its share.
    """
    if not points.is_cpu:
        return densely(points, queries, clouds, most, radius, skips_self)
    bound, large = -1.0 if radius is None else radius, TREE_FROM << min(points.shape[1], 32)
    if points.shape[0] < large or int((clouds[:, 1] - clouds[:, 0]).max()) < large:
        return _C.cpu.nearest(points, queries, clouds, most, bound, skips_self)
    parts = []
    for row, (first, end, first_query, end_query) in enumerate(clouds.tolist()):
        x, y = points[first:end], queries[first_query:end_query]
        if end - first >= large and len(y) and x.isfinite().all() and y.isfinite().all():
            offsets = torch.tensor([[first], [first_query]], device="cpu")
            parts += [part + offsets for part in _by_tree(x, y, most, radius, skips_self)]
        else:
            own = clouds[row : row + 1]
            parts.append(_C.cpu.nearest(points, queries, own, most, bound, skips_self))
    return torch.cat(parts, dim=1)


def _by_tree(
    points: Tensor, queries: Tensor, most: int, radius: float | None, skips_self: bool
) -> Iterator[Tensor]:
    from scipy.spatial import KDTree  # which takes a while to import

    tree, y, workers = KDTree(points.numpy()), queries.numpy(), torch.get_num_threads()
    k = min(most + skips_self, len(points))
    if radius is not None and k > 64:  # a limit that is meant never to be reached
        k = min(k, int(tree.query_ball_point(y, radius, return_length=True, workers=workers).max()))
    k, bound = max(k, 1), math.inf if radius is None else radius
    step = max(_CHUNK // k, 1)
    for first in range(0, len(y), step):
        _, ids = tree.query(y[first : first + step], k, distance_upper_bound=bound, workers=workers)
        ids = ids.reshape(-1, k)
        own = np.arange(first, first + len(ids))[:, None]
        keep = ids < len(points)  # SciPy's mark for no neighbour
        if skips_self:
            keep &= ids != own
        keep &= keep.cumsum(axis=1) <= most  # among equal points, a query may not have found itself
        yield torch.from_numpy(np.stack([ids[keep], np.broadcast_to(own, ids.shape)[keep]]))


def densely(
    points: Tensor,
    queries: Tensor,
    clouds: Tensor,
    most: int,
    radius: float | None,
    skips_self: bool,
) -> Tensor:
    """With torch's ops, for a GPU. Clouds of about one size are padded and searched together."""
    groups: dict[tuple[int, int], list[list[int]]] = {}
    for cloud in clouds.tolist():
        sizes = cloud[1] - cloud[0], cloud[3] - cloud[2]
        if all(sizes):
            groups.setdefault((sizes[0].bit_length(), sizes[1].bit_length()), []).append(cloud)
    parts = [clouds.new_empty((2, 0), device=points.device)]
    for group in groups.values():
        parts += _search_padded(points, queries, group, most, radius, skips_self)
    edges = torch.cat(parts, dim=1)
    return edges[:, edges[1].argsort(stable=True)]


def _search_padded(
    points: Tensor,
    queries: Tensor,
    clouds: list[list[int]],
    most: int,
    radius: float | None,
    skips_self: bool,
) -> Iterator[Tensor]:
    table = torch.tensor(clouds, device=points.device)

    def padded(first: int) -> tuple[Tensor, Tensor]:
        """Each cloud's rows, with its first in place of those that it lacks; and which are real."""
        longest = max(cloud[first + 1] - cloud[first] for cloud in clouds)
        rows = table[:, first, None] + torch.arange(longest, device=table.device)
        is_real = rows < table[:, first + 1, None]
        return rows.where(is_real, rows[:, :1]), is_real

    (point_ids, is_point), (query_ids, is_query) = padded(0), padded(2)
    x, y, width = points[point_ids], queries[query_ids], points.shape[1]
    if width > _FEW_DIMENSIONS:
        # cdist multiplies matrices, which loses the digits that the points have in common.
        centre = x.nan_to_num(0, 0, 0).mean(1, keepdim=True)
        x, y = x - centre, y - centre
    step = max(_CHUNK // (point_ids.numel() * (1 if width > _FEW_DIMENSIONS else width + 1)), 1)
    for own, rows, is_real in zip(
        *(t.split(step, 1) for t in (query_ids, y, is_query)), strict=True
    ):
        if width > _FEW_DIMENSIONS:
            squares = torch.cdist(rows, x).square_()
        else:
            squares = (rows[:, :, None] - x[:, None]).square_().sum(3)
        # Infinity marks what is no candidate, so every real distance must be less.
        largest = torch.finfo(squares.dtype).max
        squares.nan_to_num_(largest, largest).masked_fill_(~is_point[:, None], math.inf)
        if skips_self:
            squares.masked_fill_(own[:, :, None] == point_ids[:, None], math.inf)
        found, places = squares.topk(min(most, x.shape[1]), largest=False)
        keep = (found < (math.inf if radius is None else min(radius**2, largest))) & is_real[
            ..., None
        ]
        yield torch.stack([places + table[:, :1, None], own[..., None].expand_as(places)])[:, keep]
