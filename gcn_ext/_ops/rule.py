"""Propagation rules, and the factors into which each one turns a graph."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

NORMALIZATIONS = ("symmetric", "row", "none")
SELF_LOOPS = ("add", "missing", "outside", "none")


class Rule(NamedTuple):
    normalization: str = "none"
    self_loops: str = "none"
    loop_weight: float = 1.0
    mean: bool = False  # divide each row by its number of entries, as PyG's aggr="mean" does
    reverse: bool = False  # flip every edge first

    def is_plain(self) -> bool:
        """Whether the matrix is the weights as they stand."""
        return self.normalization == "none" and self.self_loops == "none" and not self.mean

    def check(self, num_sources: int, num_targets: int) -> None:
        if self.normalization not in NORMALIZATIONS:
            raise ValueError(
                f"normalization is {self.normalization!r}; use one of {NORMALIZATIONS}"
            )
        if self.self_loops not in SELF_LOOPS:
            raise ValueError(f"self_loops is {self.self_loops!r}; use one of {SELF_LOOPS}")
        square_only = self.normalization == "symmetric" or self.self_loops != "none"
        if square_only and num_sources != num_targets:
            raise ValueError(
                f"the graph has {num_sources} sources and {num_targets} targets, but symmetric "
                "normalisation and self loops need a square one; use normalization='row' or "
                "'none' with self_loops='none', or normalize=False in a layer"
            )


class Counts(NamedTuple):
    entries: Tensor  # in each row
    loops: Tensor | None  # these two as in topology.Loops
    keep: Tensor | None


class Factors(NamedTuple):
    """diag(row_scale) · weight · diag(col_scale) + diag(diagonal). None stands for no factor."""

    weight: Tensor | None  # in the caller's order
    row_scale: Tensor | None
    col_scale: Tensor | None
    diagonal: Tensor | None


def needs_loops(rule: Rule) -> bool:
    return rule.self_loops == "missing" or (rule.mean and rule.self_loops == "add")


def factors(
    rule: Rule,
    weight: Tensor | None,
    dtype: torch.dtype,
    counts: Counts,
    row_sums: Callable[[Tensor], Tensor],
    has_root: Callable[[Tensor], Tensor],
) -> Factors:
    """Differentiable in `weight` if `row_sums` is. `has_root` gives degree != 0, or raises."""
    entries = counts.entries.to(dtype)
    if weight is not None:
        weight = weight.to(dtype)
    loop = None if rule.self_loops == "none" else torch.full_like(entries, rule.loop_weight)
    if rule.self_loops == "missing":
        if counts.loops is not None and loop is not None:
            loop = loop.masked_fill(counts.loops > 0, 0)
        if counts.keep is not None:
            weight = counts.keep.to(dtype) if weight is None else weight.where(counts.keep, 0)

    inside = loop if rule.self_loops in ("add", "missing") else None
    row_scale = col_scale = None
    if rule.normalization != "none":
        degree = entries if weight is None else row_sums(weight)
        if inside is not None:
            degree = degree + inside
        symmetric = rule.normalization == "symmetric"
        power = Tensor.rsqrt if symmetric else Tensor.reciprocal
        if weight is None and inside is not None and rule.loop_weight >= 1:
            row_scale = power(degree)  # no degree is below 1
        else:
            connected = has_root(degree) if symmetric else degree != 0
            # Masked before the power too, which keeps the gradient finite at a degree of 0.
            row_scale = power(degree.where(connected, 1)) * connected
        col_scale = row_scale if symmetric else None
    if rule.mean:
        if inside is not None:  # a node's loops count as one entry
            entries = entries + 1 if counts.loops is None else entries + 1 - counts.loops
        share = entries.clamp(min=1).reciprocal()
        row_scale = share if row_scale is None else row_scale * share
    if inside is not None:
        loop = times(times(inside, row_scale), col_scale)
    return Factors(weight, row_scale, col_scale, loop)


def times(a: Tensor | None, b: Tensor | None) -> Tensor | None:
    return b if a is None else a if b is None else a * b


def check_degrees(degree: Tensor, ids: Tensor | None = None) -> None:
    negative = degree < 0
    if negative.any():
        place = negative.nonzero()[0]
        node = int(place[-1] if ids is None else ids[place[-1]])
        raise ValueError(
            f"edge_weight gives node {node} a degree of {float(degree[tuple(place)]):g}, "
            "and symmetric normalisation takes its square root; use weights whose sums are not "
            "negative, or another normalisation"
        )
