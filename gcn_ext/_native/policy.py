"""How the CUDA kernels are launched: the only numbers that a sweep needs to change."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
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
    """Only `chunk` changes the order of a sum, and with it the last bits."""

    vector: int  # elements per load: a power of two, at most 16 bytes
    lanes: int  # threads that share a row, up to 32; a tile is vector × lanes columns
    unroll: int  # gathers in flight per thread: 4 or 8
    chunk: int  # a longer row is split; may depend on `nonzeros` alone, as plans are made early
    shuffle: bool = False  # lanes load a run of entries together; needs lanes ≥ unroll
    early: bool = False  # prefetch the row's diagonal, its own features and the bias
    by_length: bool = False  # nearby rows of equal length share a warp
    stream: bool = False  # the output and shuffled entries are the first to leave the caches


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
    features = (problem.rows + problem.columns) * problem.width * problem.itemsize
    return Launch(
        vector,
        lanes,
        unroll,
        chunk=min(max(problem.nonzeros // 16384, 32), 2048),
        # Shuffles take more instructions and registers. They pay only where a warp's loads of
        # indices would touch several lines, and where rows are long enough to load a run ahead.
        shuffle=unroll == 8 and 8 <= lanes < 32,
        early=True,
        by_length=lanes < 32,
        # While everything fits in L2, the next op finds the output there.
        stream=features + 8 * problem.nonzeros > problem.l2_bytes,
    )


def _fits(problem: Problem, lanes: int) -> bool:
    return problem.columns * lanes * problem.alignment <= problem.l2_bytes // 2


Policy = Callable[[Problem], Launch]
active: Policy = choose  # a prepared matrix asks it once for each width and type


@contextmanager
def override(policy: Policy) -> Iterator[None]:
    global active
    previous, active = active, policy
    try:
        yield
    finally:
        active = previous
