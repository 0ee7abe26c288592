"""How the CUDA kernels are launched: the only numbers that a sweep needs to change."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import NamedTuple


class Problem(NamedTuple):
    nonzeros: int
    rows: int
    columns: int  # the rows of x
    width: int
    itemsize: int
    alignment: int  # in bytes, of every row of the features; a power of two up to 16
    l2_bytes: int


class Launch(NamedTuple):
    vector: int  # elements per load
    lanes: int  # threads that share a row; a tile is vector × lanes columns
    unroll: int  # gathers in flight per thread: 4 or 8
    chunk: int  # a longer row is split; may depend on `nonzeros` alone, as plans are made early


def choose(problem: Problem) -> Launch:
    vector = problem.alignment // problem.itemsize
    packs = -(-problem.width // vector)
    lanes = min(32, 1 << max(packs - 1, 0).bit_length())
    # Narrow the tile until all rows of it fit in half of L2, but keep to whole cache lines.
    # Where even that does not fit, narrow tiles would only read the indices more often.
    fitting = lanes
    while fitting * problem.alignment > 128 and not _fits(problem, fitting):
        fitting //= 2
    if _fits(problem, fitting):
        lanes = fitting
    unroll = 8 if problem.nonzeros > 8 * problem.rows else 4
    return Launch(vector, lanes, unroll, min(max(problem.nonzeros // 16384, 32), 2048))


def _fits(problem: Problem, lanes: int) -> bool:
    return problem.columns * lanes * problem.alignment <= problem.l2_bytes // 2


Policy = Callable[[Problem], Launch]
active: Policy = lru_cache(maxsize=1024)(choose)


@contextmanager
def override(policy: Policy) -> Iterator[None]:
    global active
    previous, active = active, policy
    try:
        yield
    finally:
        active = previous
