"""Times temporal sampling with 1,024 seeds and fanouts 15, 10.

python benchmarks/temporal.py GRAPH...   one batch with random times, beside pyg-lib if installed
python benchmarks/temporal.py --scale    time and memory on generated graphs of 1M and 10M edges
"""

import argparse
import importlib.util
import itertools
import statistics
import time
from pathlib import Path

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.sampler import NeighborSampler, NodeSamplerInput

from gcn_ext import load_graph
from gcn_ext.bench._meters import memory_curve, time_in_turn, warm_up_allocator
from gcn_ext.pyg import NeighborLoader

SEEDS, FANOUTS, SPAN = 1024, [15, 10], 10**9
CPU = torch.device("cpu")


def with_times(edge_index: Tensor, nodes: int, level: str) -> Data:
    count = nodes if level == "node" else edge_index.shape[1]
    return Data(edge_index=edge_index, num_nodes=nodes, time=torch.randint(SPAN, (count,)))


def some_inputs(data: Data) -> list[NodeSamplerInput]:
    """Seeds from the later half of the span, as in training after a warm-up period."""
    return [
        NodeSamplerInput(
            None, torch.randint(data.num_nodes, (SEEDS,)), torch.randint(SPAN // 2, SPAN, (SEEDS,))
        )
        for _ in range(8)
    ]


def our_sampler(data: Data, first: NodeSamplerInput, strategy: str):
    options = {"time_attr": "time", "temporal_strategy": strategy}
    return NeighborLoader(data, FANOUTS, first.node, first.time, **options).node_sampler


def in_turns(sample, inputs):
    turns = itertools.cycle(inputs)
    return lambda: sample(next(turns))


def pyg_lib_ops(peer: NeighborSampler):
    """The bare op with each type of index, without PyG's Python or the lookup of `e_id`."""
    from pyg_lib.sampler import neighbor_sample

    def op(dtype):
        csc = peer.colptr.to(dtype), peer.row.to(dtype)
        options = {"csc": True, "disjoint": True, "temporal_strategy": peer.temporal_strategy}
        options |= {"node_time": peer.node_time, "edge_time": peer.edge_time}
        return lambda seeds: neighbor_sample(
            *csc, seeds.node.to(dtype), FANOUTS, seed_time=seeds.time, **options
        )

    return [op(torch.int64), op(torch.int32)]


def check(data: Data, level: str, seeds: NodeSamplerInput, ours, peer) -> None:
    out = ours.sample_from_nodes(seeds)
    times = data.time[out.node[out.row] if level == "node" else out.edge]
    assert (times <= seeds.time[out.batch[out.col]]).all()
    if peer is not None:
        theirs = peer.sample_from_nodes(seeds)
        assert out.num_sampled_edges[0] == theirs.num_sampled_edges[0]
        if peer.temporal_strategy == "last":
            assert torch.equal(out.node, theirs.node)
            assert torch.equal(out.edge, peer.perm[theirs.edge])


def race(path: str, seconds: float) -> list[float]:
    graph, ratios = load_graph(path), []
    print(f"\n{Path(path).stem}, threads: {torch.get_num_threads()}")
    for level, strategy in itertools.product(("node", "edge"), ("uniform", "last")):
        data = with_times(graph.edge_index.long(), graph.num_nodes, level)
        inputs = some_inputs(data)
        ours, peer = our_sampler(data, inputs[0], strategy), None
        if importlib.util.find_spec("pyg_lib"):
            peer = NeighborSampler(data, FANOUTS, time_attr="time", temporal_strategy=strategy)
        check(data, level, inputs[0], ours, peer)
        samplers = [ours.sample_from_nodes, *(pyg_lib_ops(peer) if peer else [])]
        own, *others = time_in_turn([in_turns(s, inputs) for s in samplers], CPU, seconds)
        line = f"  {level} times, {strategy:7} {1e3 * own.seconds:6.2f} ms ± {own.spread:3.0%}"
        if others:
            wide, narrow = (timing.seconds / own.seconds for timing in others)
            ratios.append(min(wide, narrow))
            line += f"  {wide:4.1f}× pyg-lib with int64, {narrow:4.1f}× with int32"
        print(line)
    return ratios


def scale(edges: int, level: str, seconds: float) -> None:
    nodes = edges // 40
    data = with_times(torch.randint(nodes, (2, edges)), nodes, level)
    inputs, kept = some_inputs(data), []
    start = time.perf_counter()
    sampler = our_sampler(data, inputs[0], "uniform")
    taken = time.perf_counter() - start
    check(data, level, inputs[0], sampler, None)
    curve = memory_curve(lambda: kept.append(our_sampler(data, inputs[0], "uniform")))
    (batch,) = time_in_turn([in_turns(sampler.sample_from_nodes, inputs)], CPU, seconds)
    print(
        f"{edges:11,} edges, {level} times: making the loader {taken:5.2f} s, "
        f"{max(curve) / edges:.1f} bytes an edge at most and {curve[-1] / edges:.1f} kept; "
        f"a batch {1e3 * batch.seconds:.2f} ms"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("graphs", nargs="*", help="files that load_graph reads")
    parser.add_argument("--seconds", type=float, default=0.5, help="for each sampler")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--scale", action="store_true")
    arguments = parser.parse_args()
    if not arguments.graphs and not arguments.scale:
        parser.error("name some graphs, or pass --scale")
    torch.manual_seed(0)
    torch.set_num_threads(arguments.threads)
    warm_up_allocator()
    if arguments.scale:
        for level, edges in itertools.product(("node", "edge"), (1_000_000, 10_000_000)):
            scale(edges, level, arguments.seconds)
    if ratios := [ratio for path in arguments.graphs for ratio in race(path, arguments.seconds)]:
        mean = statistics.geometric_mean(ratios)
        print(f"\nagainst the faster form of pyg-lib: {mean:.1f}×, and {min(ratios):.1f}× at worst")
