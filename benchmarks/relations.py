"""Times RGCNConv, forward and backward, against the faster of PyG's two classes.

python benchmarks/relations.py             with 24 to 500 relations
python benchmarks/relations.py --scaling   our own time and memory at 1M and 10M edges
"""

import argparse
import copy
import statistics
from collections.abc import Sequence
from typing import Any

import torch
from layer_race import Clock, Step, add_clock, best_times, check, clock_for, step_of
from programs.data import links, popular
from torch_geometric.nn import FastRGCNConv, RGCNConv

from gcn_ext import accelerate
from gcn_ext.bench._meters import peak_memory

CPU = torch.device("cpu")
# Relations, width, nodes and edges.
CASES = [
    (24, 16, 10_000, 200_000),
    (24, 64, 10_000, 80_000),
    (90, 16, 7000, 60_000),
    (200, 100, 4000, 30_000),
    (500, 32, 10_000, 100_000),
]


def problem(relations: int, width: int, nodes: int, edges: int) -> dict[str, Any]:
    return {
        "x": torch.randn(nodes, width, requires_grad=True),
        "edge_index": links(nodes, nodes, edges),
        "edge_type": popular(relations, edges),
    }


def on_new_graphs(layer: RGCNConv, given: dict[str, Any]) -> Step:
    """As with sampled batches, nothing that an earlier step has prepared fits."""
    step = step_of(layer, **given)

    def edited() -> list[torch.Tensor]:
        given["edge_index"][0, 0] = (given["edge_index"][0, 0] + 1) % len(given["x"])
        return step()

    return edited


def race(relations: int, width: int, nodes: int, edges: int, clock: Clock) -> float:
    given = problem(relations, width, nodes, edges)
    stock, fast = (kind(width, width, relations) for kind in (RGCNConv, FastRGCNConv))
    fast.load_state_dict(stock.state_dict())
    ours = accelerate(copy.deepcopy(stock))
    steps = [step_of(layer, **given) for layer in (ours, stock, fast)]
    peaks = [peak_memory(step, CPU) for step in steps]  # ours includes preparing the graph
    check("RGCNConv", steps[0](), steps[1]())
    mine, *theirs = best_times(steps, 5, clock)
    (anew,) = best_times([on_new_graphs(ours, given)], 3, clock)
    print(
        f"{relations:>9} {width:>5} {nodes:>7,} {edges:>8,}",
        *(f"{1e3 * seconds:>8.1f}" for seconds in (*theirs, mine)),
        *(f"{min(theirs) / seconds:>8.1f}×" for seconds in (mine, anew)),
        f"{min(peaks[1:]) / 1e6:>8,.0f} {peaks[0] / 1e6:>8,.0f}",
        flush=True,
    )
    return min(theirs) / mine


def scaling(sizes: Sequence[int], clock: Clock) -> None:
    print("200 relations, width 32, 10 edges a node. All figures are for each edge.")
    print("     edges  first step, ns  later steps, ns  peak bytes")
    for edges in sizes:
        layer, given = accelerate(RGCNConv(32, 32, 200)), problem(200, 32, edges // 10, edges)
        peak = peak_memory(step := step_of(layer, **given), CPU)
        (later,), (first,) = (
            best_times([s], 2, clock) for s in (step, on_new_graphs(layer, given))
        )
        print(
            f"{edges:>10,} {1e9 * first / edges:>15.0f} {1e9 * later / edges:>16.0f}",
            f"{peak / edges:>11.0f}",
        )


def main(words: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--scaling", action="store_true")
    add_clock(parser)
    options = parser.parse_args(words)
    clock = clock_for(options)
    torch.manual_seed(0)
    if options.scaling:
        return scaling([10**6, 10**7], clock)
    print(
        "relations width   nodes    edges RGCN, ms Fast, ms ours, ms     ratio new graph",
        "PyG, MB".rjust(8),
        "ours, MB",
    )
    ratios = [race(*case, clock) for case in CASES]
    print(f"geometric mean {statistics.geometric_mean(ratios):.1f}×, worst {min(ratios):.1f}×")


if __name__ == "__main__":
    main()
