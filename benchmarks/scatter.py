"""Times gcn_ext.scatter against PyG's scatter and softmax, forward and backward.

python benchmarks/scatter.py               a million edges, into a tenth as many groups
python benchmarks/scatter.py --cpu-time    on a machine that is busy

PyG gets a dim_size, and for a softmax over a sorted index the faster of `index` and `ptr`.
"""

import argparse
import statistics
import time
from collections.abc import Callable

import torch
from torch import Tensor
from torch_geometric import utils

from gcn_ext import scatter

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


def check(functions: list[Function], src: Tensor, grad: Tensor) -> None:
    """The gradient of tied maxima goes to one or is shared, so a few entries may differ."""
    mine, theirs = (step(function, src, grad) for function in functions[:2])
    for a, b in zip(mine, theirs, strict=True):
        if int((a - b).abs_().gt_(1e-4).count_nonzero()) > 1e-6 * a.numel():
            raise SystemExit("gcn_ext's result differs from PyG's")


def step(function: Function, src: Tensor, grad: Tensor) -> tuple[Tensor, Tensor]:
    out = function(src)
    return out.detach(), torch.autograd.grad(out, src, grad[: len(out)])[0]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--reductions", nargs="+", default=["sum", "mean", "max", "softmax"])
    parser.add_argument("--widths", nargs="+", type=int, default=[16, 128])
    parser.add_argument("--edges", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--sorted", action="store_true", help="sort the index")
    parser.add_argument("--fresh", action="store_true", help="a new index in each call")
    parser.add_argument("--cpu-time", action="store_true", help="one thread, and CPU time")
    options = parser.parse_args()
    if options.cpu_time:
        torch.set_num_threads(1)
    clock = time.process_time if options.cpu_time else time.perf_counter
    torch.manual_seed(0)
    groups, ratios = options.edges // 10, []

    def draw() -> Tensor:
        index = torch.randint(groups, (options.edges,))
        return index.sort().values if options.sorted else index

    index = draw()
    print(f"{'':8}{'width':>6}{'PyG, ms':>10}{'ours, ms':>10}{'ratio':>8}{'spread':>8}")
    for width in options.widths:
        src, grad = (torch.randn(options.edges, width) for _ in range(2))
        for name in options.reductions:
            check(entrants(name, index, groups, options.sorted), src.requires_grad_(), grad)
            rounds = []
            for _ in range(options.rounds):
                index, times = draw() if options.fresh else index, []
                for function in entrants(name, index, groups, options.sorted):
                    start = clock()
                    step(function, src, grad)
                    times.append(clock() - start)
                rounds.append((min(times[1:]), times[0]))
            each = [theirs / mine for theirs, mine in rounds]
            ratios.append(statistics.median(each))
            theirs, mine = (1e3 * statistics.median(side) for side in zip(*rounds, strict=True))
            spread = (max(each) - min(each)) / ratios[-1]
            print(f"{name:8}{width:6}{theirs:10.1f}{mine:10.1f}{ratios[-1]:7.2f}×{spread:8.0%}")
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}×, worst {min(ratios):.2f}×")


if __name__ == "__main__":
    main()
