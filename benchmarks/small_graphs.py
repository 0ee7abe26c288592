"""Times the loader of small graphs, a call on a tiny graph, and the search for neighbours.

python benchmarks/small_graphs.py                 all three
python benchmarks/small_graphs.py million         the loader's time and memory at a million graphs
python benchmarks/small_graphs.py --cpu-time      on a machine that is busy

The search is raced against cdist with topk, and against PyG's own where its add-on is installed.
"""

import argparse
import copy
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import islice
from typing import Any

import psutil
import torch
import torch_geometric
from programs.data import Source
from programs.program import knn_graph as knn_by_cdist
from torch import Tensor
from torch_geometric.data import Data, InMemoryDataset
from torch_geometric.loader import DataLoader

from gcn_ext import pyg

ROUNDS = 7
Clock = Callable[[], float]


def race(name: str, peer: Callable[[], Any], ours: Callable[[], Any], clock: Clock) -> float:
    """Prints the median of the peer's time over ours. The two take turns."""

    def seconds(run: Callable[[], Any]) -> float:
        start = clock()
        run()
        return clock() - start

    rounds = [(seconds(peer), seconds(ours)) for _ in range(ROUNDS)]
    low, ratio, high = statistics.quantiles([a / b for a, b in rounds], method="inclusive")
    times = "".join(f"{1e3 * statistics.median(side):>11.2f}" for side in zip(*rounds, strict=True))
    print(f"{name:<50}{ratio:>7.2f}×{(high - low) / ratio:>8.0%}{times}", flush=True)
    return ratio


def packed(graphs: list[Data]) -> InMemoryDataset:
    dataset = InMemoryDataset()
    dataset.data, dataset.slices = dataset.collate(graphs)
    return dataset


def shuffled(loader: Any, dataset: Any, size: int) -> Any:
    return loader(dataset, size, shuffle=True, generator=torch.Generator().manual_seed(0))


def drain(batches: Iterable[Any]) -> None:
    for _ in batches:
        pass


def check_batches(expected: Iterable[Any], found: Iterable[Any]) -> None:
    for a, b in zip(expected, found, strict=True):
        torch.testing.assert_close(b.to_dict(), a.to_dict(), rtol=0, atol=0)


def loader(clock: Clock) -> None:
    """PyG's InMemoryDataset has made and kept its items by the time that it is timed."""
    molecules, ratios = Source().molecules(2048), []
    for name, make in (("list", list), ("InMemoryDataset", packed)):
        for size in (32, 128, 512):
            sides = [shuffled(kind, make(molecules), size) for kind in (DataLoader, pyg.DataLoader)]
            check_batches(*sides)
            epochs = (partial(drain, side) for side in sides)
            ratios.append(race(f"loader: {name}, {size} a batch", *epochs, clock))
    print(f"{'loader: geometric mean':<50}{statistics.geometric_mean(ratios):>7.2f}×")


def million(clock: Clock) -> None:
    """PyG's epoch is estimated from its first 100 batches, since it would take gigabytes."""
    few, process = packed(Source().molecules(1000)), psutil.Process()
    data, cuts = few.collate(list(few))
    dataset = InMemoryDataset()
    tiles = {key: torch.cat([value] * 1000, data.__cat_dim__(key, value)) for key, value in data}
    dataset.data = Data(**tiles)
    dataset.slices = {
        key: torch.cat([cut[:1], cut.diff().repeat(1000).cumsum(0)]) for key, cut in cuts.items()
    }
    print(f"{len(dataset):,} graphs in {sum(t.nbytes for t in tiles.values()) / 1e6:,.0f} MB")
    before, start = process.memory_info().rss, clock()
    ours = shuffled(pyg.DataLoader, dataset, 128)
    made = clock() - start
    most = max(process.memory_info().rss for place, _ in enumerate(ours) if place % 100 == 0)
    epoch = clock() - start - made
    print(f"ours: made in {1e3 * made:.2f} ms; an epoch takes {epoch:.1f} s, ", end="")
    print(f"and {(most - before) / 1e6:.0f} MB more memory, with torch's list of shuffled indices")
    start = clock()
    expected = list(islice(shuffled(DataLoader, copy.copy(dataset), 128), 100))
    print(f"PyG: a first epoch takes about {(clock() - start) * len(ours) / 100:.0f} s")
    check_batches(expected, islice(shuffled(pyg.DataLoader, dataset, 128), 100))


def call(clock: Clock) -> None:
    """Each of 200 calls, forward and backward, gets tensors that no call has seen."""
    stock, x = torch_geometric.nn.GCNConv(32, 32), torch.randn(20, 32, requires_grad=True)
    layers, grad = (stock, pyg.accelerate(copy.deepcopy(stock))), torch.randn(20, 32)
    edges, weights = torch.randint(20, (200, 2, 100)), torch.rand(200, 100)
    cases = {
        "equal edges": [(edges[0],)] * 200,
        "equal edges, other weights": [(edges[0], weight) for weight in weights],
        "other edges": [(index,) for index in edges],
        "other edges, other weights": list(zip(edges, weights, strict=True)),
    }

    def calls(layer: torch.nn.Module, graphs: Sequence[tuple[Tensor, ...]]) -> Any:
        inputs = [x, *layer.parameters()]
        for graph in graphs:
            out = layer(x, *(tensor.clone() for tensor in graph))
            grads = torch.autograd.grad(out, inputs, grad)
        return out, grads

    for name, graphs in cases.items():
        sides = [partial(calls, layer, graphs) for layer in layers]
        torch.testing.assert_close(sides[1](), sides[0](), rtol=1e-4, atol=1e-4)
        race(f"GCNConv on 20 nodes: {name}", *sides, clock)


def radius_by_cdist(x: Tensor, r: float, batch: Tensor, max_num_neighbors: int) -> Tensor:
    parts, start = [], 0
    for cloud in x.split(batch.bincount().tolist()):
        distances = torch.cdist(cloud, cloud).fill_diagonal_(torch.inf)
        near, ids = distances.topk(max_num_neighbors, largest=False)
        targets, places = (near < r).nonzero().unbind(1)
        parts.append(torch.stack([ids[targets, places], targets]) + start)
        start += len(cloud)
    return torch.cat(parts, dim=1)


def check_edges(expected: Tensor, found: Tensor) -> None:
    """Rounding may change which point is the last to be near enough."""
    a, b = (index[0] << 32 | index[1] for index in (expected, found))
    assert max(len(a), len(b)) - int(torch.isin(a, b).sum()) <= len(a) // 1000


def neighbours(clock: Clock) -> None:
    batch, nn = torch.arange(32).repeat_interleave(1024), torch_geometric.nn
    cube, features = torch.rand(len(batch), 3), torch.randn(len(batch), 64)
    cases = [
        ("knn_graph", "3 dimensions", knn_by_cdist, (cube, 20, batch), {}),
        ("knn_graph", "64 dimensions", knn_by_cdist, (features, 20, batch), {}),
        ("radius_graph", "r=0.15", radius_by_cdist, (cube, 0.15, batch), {"max_num_neighbors": 32}),
    ]
    for function, name, by_cdist, args, options in cases:
        peers = {"cdist": by_cdist}
        for add_on, flag in (("torch-cluster", "WITH_TORCH_CLUSTER"), ("pyg-lib", "WITH_KNN")):
            if getattr(torch_geometric.typing, flag, False):
                peers = {"cdist": by_cdist, add_on: getattr(nn, function)}
        ours = partial(getattr(pyg, function), *args, **options)
        for peer, run in peers.items():
            check_edges(run(*args, **options), ours())
            race(f"{function}, {name}: {peer}", partial(run, *args, **options), ours, clock)


def main(words: Sequence[str] | None = None) -> None:
    jobs = {job.__name__: job for job in (loader, call, neighbours, million)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("jobs", nargs="*", default=list(jobs)[:3], help=f"of {', '.join(jobs)}")
    parser.add_argument("--cpu-time", action="store_true", help="use one thread, and CPU time")
    options = parser.parse_args(words)
    if unknown := set(options.jobs) - set(jobs):
        parser.error(f"{unknown.pop()!r} is not one of {', '.join(jobs)}")
    if options.cpu_time:
        torch.set_num_threads(1)
    torch.manual_seed(0)
    # After freeing a block this large, glibc's malloc acts as in a process that has run a while.
    torch.empty(31 << 20, dtype=torch.uint8)
    print(f"{'':<50}{'ratio':>8}{'spread':>8}{'peer, ms':>11}{'ours, ms':>11}")
    for name in options.jobs:
        jobs[name](time.process_time if options.cpu_time else time.perf_counter)


if __name__ == "__main__":
    main()
