"""Races groups of single-threaded gloo ranks against one process with a plain Graph.

    torchrun --nproc-per-node 4 benchmarks/distributed.py GRAPH...

A step is the forward and backward pass of a two-layer GCN, with its gradients averaged. Groups of
1, 2, 4, ... ranks take turns, while the other ranks sleep. Every rank reads the whole file and
checks its rows against the plain result, but only its own part counts as its memory.
"""

import argparse
import random
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from gcn_ext import GCN, Graph, load_graph
from gcn_ext._info import describe
from gcn_ext.bench._meters import memory_curve, settle_allocator
from gcn_ext.distributed import DistributedGraph

WARM_UP = 3


class Entry(NamedTuple):
    step: Callable[[], Tensor]
    nodes: int
    build_bytes: int  # the peak until the first steps have filled the caches
    step_bytes: int  # the peak of a later step, with the graph, the features and their gradient
    sent_bytes: int


def enter(model: nn.Module, make_graph: Callable[[], Any], x: Tensor, expected: Tensor) -> Entry:
    held: dict[str, Any] = {}

    def step() -> Tensor:
        model.zero_grad()
        out = model(held["x"], held["graph"])
        out.backward(held["grad"])
        return out

    def prepare() -> None:
        graph = held["graph"] = make_graph()
        held["nodes"] = graph.nodes if isinstance(graph, DistributedGraph) else torch.arange(len(x))
        held["x"] = x[held["nodes"]]
        held["grad"] = torch.ones_like(held["x"])
        for _ in range(WARM_UP):
            step()

    def sent() -> int:
        return held["graph"]._ranks.bytes_sent if isinstance(held["graph"], DistributedGraph) else 0

    building = memory_curve(prepare)
    before = sent()
    peak = building[-1] + max(memory_curve(step))
    entry = Entry(step, len(held["nodes"]), max(building), peak, sent() - before)
    torch.testing.assert_close(step(), expected[held["nodes"]], rtol=1e-3, atol=1e-3)
    return entry


def race(path: Path, groups: dict[int, Any], width: int, rounds: int) -> list[str]:
    rank, graph = dist.get_rank(), load_graph(path)
    edges, weight, nodes = graph.edge_index, graph.edge_weight, graph.num_nodes
    if not isinstance(nodes, int):
        raise SystemExit(f"{path} is not a square graph")
    weight = None if weight is None else weight.float()

    def network() -> GCN:
        torch.manual_seed(0)
        return GCN(width, width, width, dropout=0)

    def part(size: int) -> DistributedGraph:
        mine = slice(graph.num_edges * rank // size, graph.num_edges * (rank + 1) // size)
        own = None if weight is None else weight[mine]
        return DistributedGraph.from_local_edges(edges[:, mine], nodes, own, group=groups[size])

    whole = partial(Graph.from_edge_index, edges, nodes, weight)
    x = torch.randn(nodes, width, generator=torch.Generator().manual_seed(0))
    expected = network()(x, whole()).detach()
    entries = {0: enter(network(), whole, x, expected)} if rank == 0 else {}
    for size, group in groups.items():
        if rank < size:
            model = DistributedDataParallel(network(), process_group=group)
            entries[size] = enter(model, partial(part, size), x, expected)

    times: dict[int, list[float]] = {size: [] for size in (0, *groups)}
    for turn in range(rounds):
        # A step's page faults depend on the one before it, so the order changes.
        for size, samples in random.Random(turn).sample([*times.items()], len(times)):
            dist.barrier()
            start = time.perf_counter()
            if size in entries:
                entries[size].step()
            samples.append(time.perf_counter() - start)

    reports: list[Any] = [None] * dist.get_world_size()
    mine = {size: (times[size], entry._replace(step=int)) for size, entry in entries.items()}  # type: ignore[arg-type]
    dist.all_gather_object(reports, mine)
    results = {size: [report[size] for report in reports if size in report] for size in times}
    single = min(statistics.median(results[size][0][0]) for size in (0, 1))
    return [row(path.stem, size, results[size], single, results[0][0][1]) for size in times]


def row(name: str, size: int, ranks: list[Any], single: float, plain: Entry) -> str:
    """A step lasts as long as its slowest rank. `single` is the faster lone process's time."""
    samples, entries = zip(*ranks, strict=True)
    low, median, high = statistics.quantiles(map(max, zip(*samples, strict=True)))

    def each(field: str, unit: float, digits: int = 0) -> str:
        return " ".join(f"{getattr(entry, field) / unit:.{digits}f}" for entry in entries)

    cells = [name, str(size or "plain Graph"), f"{median * 1e3:.1f} ± {(high - low) * 500:.1f}"]
    cells += [f"{single / median:.2f}×", each("nodes", 1e3)]
    cells += [each("build_bytes", 1e6), each("step_bytes", 1e6)]
    cells += [f"{max(entry.step_bytes for entry in entries) / plain.step_bytes:.0%}"]
    return f"| {' | '.join([*cells, each('sent_bytes', 1e6, 2)])} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("graphs", nargs="+", type=Path)
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=21)
    arguments = parser.parse_args()

    torch.set_num_threads(1)
    settle_allocator()
    dist.init_process_group("gloo")
    world = dist.get_world_size()
    sizes = sorted({world, *(1 << bit for bit in range(world.bit_length()))})
    groups = {size: dist.new_group(list(range(size))) for size in sizes}
    lines = [
        "| Graph | Ranks | Step, ms | Speed-up | Nodes, thousands | Set-up peak, MB "
        "| Step peak, MB | Largest share | Sent per step, MB |",
        "|---" * 9 + "|",
    ]
    for path in arguments.graphs:
        lines += race(path, groups, arguments.width, max(arguments.rounds, 2))
    if dist.get_rank() == 0:
        machine = describe()
        print(*lines, "", f"{machine['CPU']}; torch {machine['torch']}", sep="\n")
    time.sleep(0.1)  # torch 2.6 can deadlock if gloo's threads are still freeing tensors
    dist.destroy_process_group()
    groups.clear()
