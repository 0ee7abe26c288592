"""Times gcn_ext.scatter against PyG's scatter and softmax, forward and backward.

python benchmarks/scatter.py               a million edges, into a tenth as many groups
python benchmarks/scatter.py --cpu-time    on a machine that is busy

PyG gets a dim_size, and for a softmax over a sorted index the faster of `index` and `ptr`.
"""

import argparse
import statistics
from collections.abc import Callable, Sequence

import torch
from layer_race import Clock, add_clock, clock_for
from torch import Tensor
from torch_geometric import utils

from gcn_ext import scatter

MOST_ROUNDS, SECONDS = 5, 2  # for each line
Function = Callable[[Tensor], Tensor]


def entrants(name: str, index: Tensor, groups: int, is_sorted: bool) -> list[Function]:
    """Ours, and then each of PyG's forms."""
    if name != "softmax":
        return [
            lambda src: scatter.scatter(src, index, 0, dim_size=groups, reduce=name),
            lambda src: utils.scatter(src, index, 0, groups, name),
        ]
    ptr = utils.cumsum(index.bincount(minlength=groups))
    return [
        lambda src: scatter.scatter_softmax(src, index, 0, groups),
        lambda src: utils.softmax(src, index, num_nodes=groups),
        *[lambda src: utils.softmax(src, ptr=ptr)] * is_sorted,
    ]


def check(found: list[Tensor], expected: list[Tensor]) -> None:
    """The gradient of tied maxima goes to one or is shared, so a few entries may differ."""
    for a, b in zip(found, expected, strict=True):
        if int(a.sub_(b).abs_().le_(1e-4).count_nonzero()) < (1 - 1e-6) * a.numel():
            raise SystemExit("WRONG: gcn_ext's result differs from PyG's")


def step(function: Function, src: Tensor, grad: Tensor) -> list[Tensor]:
    out = function(src)
    return [out.detach(), *torch.autograd.grad(out, src, grad[: len(out)])]


def one_round(functions: list[Function], src: Tensor, grad: Tensor, clock: Clock) -> list[float]:
    """The seconds of PyG's best form, and ours. Each round is checked."""
    times, results = [], []
    for function in functions:
        start = clock()
        results.append(step(function, src, grad))
        times.append(clock() - start)
    check(*results[:2])
    return [min(times[1:]), times[0]]


def main(words: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--reductions", nargs="+", default=["sum", "mean", "max", "softmax"])
    parser.add_argument("--widths", nargs="+", type=int, default=[16, 128])
    parser.add_argument("--edges", type=int, default=1_000_000)
    parser.add_argument("--sorted", action="store_true", help="sort the index")
    parser.add_argument("--fresh", action="store_true", help="a new index in each call")
    add_clock(parser)
    options = parser.parse_args(words)
    clock, groups, ratios = clock_for(options), options.edges // 10, []
    torch.manual_seed(0)

    def draw() -> Tensor:
        index = torch.randint(groups, (options.edges,))
        return index.sort().values if options.sorted else index

    index = draw()
    scatter.scatter(torch.ones(options.edges), index, dim_size=groups)  # which sorts the index
    print(f"{'':8}{'width':>6}{'PyG, ms':>10}{'ours, ms':>10}{'ratio':>8}{'spread':>8}")
    for width in options.widths:
        src, grad = (torch.rand(options.edges, width).sub_(0.5) for _ in range(2))
        # A virtual machine can be slow to give memory for the first time, whoever asks for it.
        for _ in range(2):
            one_round(entrants("sum", index, groups, False), src.requires_grad_(), grad, clock)
        for name in options.reductions:
            rounds: list[list[float]] = []
            while len(rounds) < MOST_ROUNDS and sum(map(sum, rounds)) < SECONDS:
                index = draw() if options.fresh else index
                functions = entrants(name, index, groups, options.sorted)
                rounds.append(one_round(functions, src.requires_grad_(), grad, clock))
            each = [theirs / mine for theirs, mine in rounds]
            ratios.append(statistics.median(each))
            theirs, mine = (1e3 * statistics.median(side) for side in zip(*rounds, strict=True))
            spread = f"{(max(each) - min(each)) / ratios[-1]:.0%}" if len(each) > 1 else "-"
            print(f"{name:8}{width:6}{theirs:10.1f}{mine:10.1f}{ratios[-1]:7.2f}×{spread:>8}")
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}×, worst {min(ratios):.2f}×")


if __name__ == "__main__":
    main()
