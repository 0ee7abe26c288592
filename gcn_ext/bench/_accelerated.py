"""The cases that race one PyG layer after `accelerate` against itself before."""

import copy
from collections.abc import Callable
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn

from . import _peers
from ._peers import pyg
from ._race import Checked, Entrant, Race, Unavailable, ours
from ._workload import Workload, as_array


def _own(name: str, *arguments: int) -> nn.Module:
    return getattr(import_module("._own_layers", __package__), name)(*arguments)


def _network(inputs: int, hidden: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.SiLU(), nn.Linear(hidden, outputs))


_SCALERS = ["identity", "amplification", "attenuation"]
# Each takes PyG's `nn` and the width of the input.
LAYERS: dict[str, Callable[[Any, int], nn.Module]] = {
    "SGConv": lambda pyg, width: pyg.SGConv(width, width, K=2),
    "APPNP": lambda pyg, width: pyg.APPNP(K=10, alpha=0.1),
    "LGConv": lambda pyg, width: pyg.LGConv(),
    "TAGConv": lambda pyg, width: pyg.TAGConv(width, width),
    "ChebConv": lambda pyg, width: pyg.ChebConv(width, width, K=3),
    "GCN2Conv": lambda pyg, width: pyg.GCN2Conv(width, alpha=0.1),
    "GraphConv": lambda pyg, width: pyg.GraphConv(width, width),
    "GINConv": lambda pyg, width: pyg.GINConv(nn.Linear(width, width)),
    "GATConv": lambda pyg, width: pyg.GATConv(width, 8, heads=8),
    "GATConv-4x64": lambda pyg, width: pyg.GATConv(width, 64, heads=4),
    "GATv2Conv": lambda pyg, width: pyg.GATv2Conv(width, 8, heads=8),
    "TransformerConv": lambda pyg, width: pyg.TransformerConv(width, 8, heads=8),
    "SAGEConv-max": lambda pyg, width: pyg.SAGEConv(width, width, aggr="max"),
    "GINEConv": lambda pyg, width: pyg.GINEConv(nn.Linear(width, width)),
    # Under a max, float32 picks other winners than float64, and both sides would fail the check.
    "EdgeConv": lambda pyg, width: pyg.EdgeConv(_network(2 * width, width, width), "mean"),
    "CGConv": lambda pyg, width: pyg.CGConv(width, dim=width),
    "PointNetConv": lambda pyg, width: pyg.PointNetConv(
        _network(width + 3, width, width), aggr="mean"
    ),
    "NNConv": lambda pyg, width: pyg.NNConv(width, 8, _network(width, 16, 8 * width)),
    "GENConv": lambda pyg, width: pyg.GENConv(width, width, learn_t=True, norm="layer"),
    "PNAConv": lambda pyg, width: pyg.PNAConv(
        width, width, ["mean", "min", "max", "std"], _SCALERS, torch.ones(16), edge_dim=width
    ),
    "own-gcn": lambda pyg, width: _own("GCN", width),
    "own-gat": lambda pyg, width: _own("GAT", width),
    "own-edges": lambda pyg, width: _own("WithEdges", width),
    "own-other": lambda pyg, width: _own("Other"),
}
_WITH_EDGE_FEATURES = ("GINEConv", "CGConv", "NNConv", "GENConv", "PNAConv", "own-edges")


def accelerated(name: str, work: Workload, width: int) -> Race:
    """Times the forward pass and every gradient. The result is checked against PyG in float64."""
    if not isinstance(work.graph.num_nodes, int):
        raise Unavailable("skipped", "these layers need a square graph")
    _peers.require_messages_fit(work, 8 * width)
    stock, edges = LAYERS[name](pyg().nn, width).to(work.device, work.dtype), work.edge_index
    x = work.random(work.graph.num_nodes, width)
    per_edge = [work.random(edges.shape[1], width, seed=2)] if name in _WITH_EDGE_FEATURES else []

    def prepare(layer: nn.Module, dtype: torch.dtype = work.dtype) -> Checked:
        first, *rest = leaves = [t.to(dtype).detach().requires_grad_() for t in (x, *per_edge)]
        second = {"GCN2Conv": [x], "PointNetConv": [work.random(len(x), 3, seed=3)]}.get(name, [])
        arguments = first, *(t.to(dtype) for t in second), edges, *rest
        grads: list[Tensor] = []

        def step() -> tuple[Tensor, ...]:
            out = layer(*arguments)
            if not grads:
                grads.append(work.random(*out.shape, seed=1).to(dtype))
            return out, *torch.autograd.grad(out, [*leaves, *layer.parameters()], grads)

        def results() -> tuple[Tensor, Tensor]:
            # Rounding may flip the sign of a ReLU's input, which changes a whole row of the
            # gradient. So the check is on a sum over the rows.
            out, grad = step()[:2]
            return out, x.double().t() @ grad.double()

        return Checked(step, results)

    def mine() -> Checked:
        from ..pyg import accelerate

        return prepare(accelerate(copy.deepcopy(stock)))

    def expected() -> list[Any]:
        exact = prepare(copy.deepcopy(stock).double(), torch.float64)
        return [as_array(t) for t in exact.results()]

    return Race([ours(mine), Entrant("PyG", "", lambda: prepare(stock))], expected)
