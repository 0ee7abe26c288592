"""Training programs as people write them with torch and PyG, in five kinds.

They are a yardstick: to keep figures comparable, do not edit one to suit the library.
"""

import random
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch_geometric.loader import DataLoader

from gcn_ext import pyg

from . import edge_networks, sampled, small_graphs, typed, whole_graph
from .data import Source
from .program import Side, knn_graph

KINDS = {
    "whole-graph": whole_graph.PROGRAMS,
    "sampled": sampled.PROGRAMS,
    "edge-networks": edge_networks.PROGRAMS,
    "small-graphs": small_graphs.PROGRAMS,
    "typed": typed.PROGRAMS,
}
PROGRAMS = {name: program for kind in KINDS.values() for name, program in kind.items()}

PYG = Side(lambda model: model, DataLoader, knn_graph)
OURS = Side(partial(pyg.accelerate, dropout=True), pyg.DataLoader, pyg.knn_graph)


class Run:
    """One program on one side, ready to train. Both sides start from the same data and weights."""

    def __init__(self, name: str, source: Source, side: Side) -> None:
        _seed()
        model, self.forward = PROGRAMS[name](source, side)
        self.model = side.accelerate(model.to(source.dtype))
        self.optimizer = torch.optim.Adam(self.model.parameters(), lr=1e-3)

    def step(self) -> float:
        self.optimizer.zero_grad()
        loss = self.forward()[1]
        loss.backward()
        self.optimizer.step()
        return loss.item()


def differences(name: str, small: bool, side: Side = OURS) -> dict[str, float]:
    """How far the output, the loss, each gradient and each buffer are from PyG's, in float64."""
    source = Source(small, torch.float64, dropout=False)
    expected, found = (_results(Run(name, source, each)) for each in (PYG, side))
    # A bias before a batch norm has a gradient of pure rounding, so no scale is taken below this.
    floor = 1e-4 * max(float(t.abs().max()) for key, t in expected.items() if key.endswith("grad"))

    def difference(key: str) -> float:
        if key not in found or key not in expected or found[key].shape != expected[key].shape:
            return float("inf")
        scale = max(float(expected[key].abs().max()), floor)
        return float((found[key] - expected[key]).abs().nan_to_num(torch.inf).max()) / scale

    return {key: difference(key) for key in expected | found}


def _results(run: Run) -> dict[str, Tensor]:
    _seed()
    output, loss = run.forward()
    loss.backward()
    results = {"output": output, "loss": loss, **dict(run.model.named_buffers())}
    results |= {f"{key}.grad": parameter.grad for key, parameter in run.model.named_parameters()}
    return {key: t.detach().double() for key, t in results.items() if t is not None and t.numel()}


def _seed() -> None:
    """PyG draws negative edges from Python's or NumPy's generator, depending on its release."""
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)
