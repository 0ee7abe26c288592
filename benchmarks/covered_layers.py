"""Times each class that docs/faster.md lists as covered, forward and backward, against plain PyG.

python benchmarks/covered_layers.py                  all of them, on amazon_computers
python benchmarks/covered_layers.py MFConv HANConv   some

Without GCN_EXT_DATA, a generated graph of the same size stands in. It fails if a class gains less
than 1.2×, since that one must then be made faster or be taken off the list.
"""

import argparse
import copy
import inspect
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
import torch_geometric.nn as pyg
from layer_race import add_clock, best_times, check, clock_for, step_of
from programs.data import Source
from torch import Tensor, nn

from gcn_ext import accelerate, report

LEAST_GAIN = 1.2
MANUAL = Path(__file__).parent.parent / "docs" / "faster.md"
RELATIONS, EDGE_WIDTH, KIND = 4, 4, ("node", "to", "node")


def covered() -> list[str]:
    return re.findall(r"`(\w+)`", MANUAL.read_text().split("<!-- covered -->")[1])


def required(function: Callable[..., Any]) -> list[str]:
    _, *parameters = inspect.signature(function).parameters.values()
    return [
        p.name for p in parameters if p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD
    ]


def build(name: str, width: int) -> nn.Module:
    """With the default of every option that has one."""
    settings = {
        **dict.fromkeys(["in_channels", "out_channels", "channels"], width),
        **dict.fromkeys(["K", "num_layers", "kernel_size"], 2),
        **dict.fromkeys(["edge_dim", "dim", "hidden_channels"], EDGE_WIDTH),
        "aggregators": ["mean", "min", "max", "std"],
        "scalers": ["identity", "amplification", "attenuation"],
        "deg": torch.ones(16),
        "alpha": 0.1,
        "first_aggr": True,
        "num_relations": RELATIONS,
        "metadata": (["node"], [KIND]),
        "nn": nn.Linear(width, width),
        **dict.fromkeys(["num_node_types", "num_edge_types"], RELATIONS),
        **dict.fromkeys(["edge_type_emb_dim", "edge_attr_emb_dim"], EDGE_WIDTH),
        "mlp_h": pyg.MLP([width, 3]),
        "mlp_f": pyg.MLP([width + 3, width]),
        "mlp_g": pyg.MLP([width, width]),
    }
    if name == "PointNetConv":  # whose network is an option
        return pyg.PointNetConv(pyg.MLP([width + 3, width, width]))
    if name == "EdgeConv":
        settings["nn"] = pyg.MLP([2 * width, width, width])
    if name == "NNConv":  # a matrix for each edge would not fit in memory at the full width
        settings |= {"out_channels": 8, "nn": pyg.MLP([EDGE_WIDTH, 16, 8 * width], norm=None)}
    kind = getattr(pyg, name)
    return kind(**{key: settings[key] for key in required(kind.__init__)})


def arguments(name: str, edges: Tensor, nodes: int, width: int) -> dict[str, Any]:
    x, count = torch.rand(nodes, width, requires_grad=True), edges.shape[1]
    known = {
        **dict.fromkeys(["x", "x_0", "y"], x),
        **dict.fromkeys(["edge_index", "hyperedge_index", "pos_edge_index"], edges),
        "neg_edge_index": edges.flip(0),
        "pos": torch.rand(nodes, 3),
        "node_type": torch.randint(RELATIONS, (nodes,)),
        "edge_type": torch.randint(RELATIONS, (count,)),
        "x_dict": {"node": x},
        "edge_index_dict": {KIND: edges},
    }
    given = {key: known[key] for key in required(getattr(pyg, name).forward)}
    if "RGCN" in name:
        given["edge_type"] = known["edge_type"]
    if name in ("GINEConv", "GMMConv", "HEATConv", "NNConv", "PDNConv"):
        given["edge_attr"] = torch.rand(count, width if name == "GINEConv" else EDGE_WIDTH)
    return given


def main(words: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", default=covered())
    parser.add_argument("--width", type=int, default=32)
    parser.add_argument("--small", action="store_true", help="a small generated graph, for tests")
    add_clock(parser)
    options = parser.parse_args(words)
    clock, source = clock_for(options), Source(options.small)
    torch.manual_seed(0)
    graph, slow = source.graph("amazon_computers"), []
    print(f"{graph.num_nodes:,} nodes, {graph.num_edges:,} edges, {source.folder or 'generated'}")
    print(f"{'class':<18} {'PyG, ms':>8} {'ours, ms':>8} {'ratio':>7}")
    for name in options.names:
        stock = build(name, options.width).eval()  # SuperGATConv draws edges while it trains
        ours = accelerate(copy.deepcopy(stock))
        given = arguments(name, graph.edge_index, graph.num_nodes, options.width)
        steps = [step_of(layer, **given) for layer in (ours, stock)]
        check(name, *(step() for step in steps))
        mine, theirs = best_times(steps, 3, clock)
        figures = f"{1e3 * theirs:>8.1f} {1e3 * mine:>8.1f} {theirs / mine:>6.1f}×"
        print(f"{name:<18} {figures}  {report(ours)['']}", flush=True)
        slow += [name] * (theirs < LEAST_GAIN * mine)
    print(f"Below {LEAST_GAIN}×: {', '.join(slow) or 'none'}")
    return 1 if slow else 0


if __name__ == "__main__":
    sys.exit(main())
