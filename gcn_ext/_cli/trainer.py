"""Builds and trains the network that the flags of train describe."""

import argparse
from typing import Any

import torch
from torch import Tensor

from .._io.records import NodeData
from .._memory import require_memory
from .._nn.gcn import GCN
from ..training import Dataset, History, TrainedModel, fit, fit_unsupervised
from ..training._calibration import UNEVEN_RATIO
from ..training._features import Recipe, as_tensor, one_hot_ids
from ..training._loop import Progress, evaluating
from ..training._spectrum import lambda_max
from ..training._structure import Structure
from .choice import SHARES, Judge

Run = tuple[TrainedModel, History]
LAPLACIAN = 0.3
_PAPER = {
    "model": "renormalized",
    "hidden": 16,
    "bias": False,
    "dropout": 0.5,
    "weight_decay": 5e-4,
}
_UNSUPERVISED = _PAPER | {"hidden": 128, "weight_decay": 0.0}
# A row's own measurements must be neither averaged away nor dropped, and a threshold on them needs
# a bias. Weight decay takes over from dropout, against the noise of rare categories.
_MEASUREMENTS = _PAPER | {"model": "mean", "bias": True, "dropout": 0.0, "weight_decay": 0.01}
_LIBRARY_BYTES = 2**28  # for the libraries that are loaded during training
_MAX_HIDDEN = 1_000_000
_SMALLEST_CLASS = 5  # a smaller class, perhaps a typing slip, is weighted as one of this size


def fill_defaults(arguments: argparse.Namespace, recipe: Recipe) -> None:
    defaults = _MEASUREMENTS if recipe.measurements else _PAPER
    for name, value in (_UNSUPERVISED if arguments.unsupervised else defaults).items():
        if getattr(arguments, name) is None:
            setattr(arguments, name, value)


def check_memory(
    arguments: argparse.Namespace, data: NodeData, inputs: int, device: torch.device
) -> None:
    """Refuses a model whose weights, Adam's state, outputs, gradients and graph would not fit."""
    hidden, layers = arguments.hidden, arguments.layers
    outputs = hidden if arguments.unsupervised else len(data.classes)
    inner = 0 if arguments.model == "lookup" else layers - 1
    weights = (inputs + hidden * (inner - 1) + outputs) * hidden if inner else inputs * outputs
    copies = {"chebyshev": (arguments.order or 2) + 1, "mean": 2, "first-order": 2}
    needed = 16 * weights * copies.get(arguments.model, 1)
    # With batches, only the final prediction is as large as the graph.
    per_node = 8 * max(hidden, outputs) if arguments.batch_size else 16 * (hidden * inner + outputs)
    edges = 0 if data.edge_index is None else data.edge_index.shape[1]
    needed += len(data.ids) * (per_node + 100) + 40 * edges + _LIBRARY_BYTES
    what = f"{len(data.ids)} nodes with {inputs} inputs, {hidden} units and {outputs} outputs"
    require_memory(needed, what, "lower --hidden or --layers, or check the label column", device)
    if hidden > _MAX_HIDDEN:
        raise ValueError(f"--hidden is {hidden}; to spare memory, the limit is {_MAX_HIDDEN}")


def class_weights(choice: str, data: Dataset) -> Tensor | None:
    counts = data.y[data.train].bincount(minlength=len(data.classes))
    if choice == "none" or not len(data.train):
        return None
    counts = counts.clamp(min=1 if choice == "balanced" else _SMALLEST_CLASS)
    if choice == "auto" and counts.max() < UNEVEN_RATIO * counts.min():
        return None
    return len(data.train) / (len(counts) * counts)


class Trainer:
    """Trains on `data`. `judged` holds the same validation nodes as a saved model will see them."""

    def __init__(self, arguments: argparse.Namespace, data: Dataset, judged: Dataset) -> None:
        self.arguments, self.data = arguments, data
        self.weights = class_weights(arguments.class_weights, data)
        self.judge = Judge(judged, self.weights)
        self.shape = {"num_layers": arguments.layers, "dropout": arguments.dropout}
        self.shape |= {"bias": arguments.bias, "propagation": arguments.model}
        names = "epochs", "lr", "weight_decay", "batch_size", "fanout"
        self.options = {name: getattr(arguments, name) for name in names}
        if arguments.model == "chebyshev":
            self.shape |= {"order": arguments.order or 2, "lambda_max": lambda_max(data.graph)}
        elif arguments.model == "laplacian":
            self.shape["propagation"] = "none"
            weight = arguments.laplacian
            self.options["laplacian"] = LAPLACIAN if weight is None else weight
        elif arguments.model == "lookup":
            self.shape = {"num_layers": 1, "dropout": 0.0, "propagation": "none"}
        self.uses_edges = True
        self.structure_share = 0.0

    def train(self, progress: Progress) -> Run:
        data, hidden = self.data, self.arguments.hidden
        if self.arguments.unsupervised:
            network = GCN(data.x.shape[1], hidden, hidden, **self.shape).to(data.graph.device)
            history = fit_unsupervised(
                network, data.x, data.graph, progress=progress, **self.options
            )
            model = TrainedModel(network, data, unsupervised=True, class_weights=self.weights)
            return self._calibrated(model, history)
        if not self.uses_edges:
            model, history = self.without_graph(progress)
        else:
            network, history = self._fitted(data.x, self.shape, self.options, progress)
            model = TrainedModel(network, data)
        if self.structure_share:
            model.structure = self._structure(progress)[0]
        return self._calibrated(model, history)

    def without_graph(self, progress: Progress) -> Run:
        """The same layers and recipe, on each node's own features."""
        options = self.options | {"laplacian": 0.0, "fanout": None}
        shape = self.shape | {"propagation": "none"}
        network, history = self._fitted(self.data.x, shape, options, progress)
        return self._calibrated(TrainedModel(network, self.data), history)

    def choose(self, run: Run, alone: Run, progress: Progress) -> tuple[Run, list[str]]:
        """The best of `run`, of the one without the graph, and of either with the structure.

        Later runs follow the choice. The sentences say why it fell as it did.
        """
        judge, reasons = self.judge, []

        def compare(change: str, new: Tensor, old: Tensor) -> bool:
            if is_better := judge.prefers(new, old):
                scores = f"{judge.score(new):.1%} against {judge.score(old):.1%}"
                reasons.append(f"the model {change}, which validates better ({scores})")
            return is_better

        if compare("leaves out the edges", judge.logits(alone[0]), judge.logits(run[0])):
            self.uses_edges, run = False, alone
        own, arguments = judge.logits(run[0]), self.arguments
        is_whole = not (self.data._recipe.links_rows or arguments.inductive or arguments.batch_size)
        if is_whole and judge.can_be_beaten(own):
            structure, by_place = self._structure(progress)
            share = max(SHARES, key=lambda share: judge.score(own.lerp(by_place, share)))
            if compare(
                "also learns each node's place in the graph", own.lerp(by_place, share), own
            ):
                self.structure_share = structure.share = share
                model = TrainedModel(run[0].network, self.data)
                model.structure = structure
                run = self._calibrated(model, run[1])
        return run, reasons

    def _structure(self, progress: Progress) -> tuple[Structure, Tensor]:
        """What a graph without features would get, and its logits for the validation nodes."""
        data, ids = self.data, [str(name) for name in self.data.ids]
        known = one_hot_ids(data.ids, ids)
        x = as_tensor(known).to(data.graph.device)
        shape = {"num_layers": self.arguments.layers, "dropout": _PAPER["dropout"]}
        options = self.options | {"weight_decay": _PAPER["weight_decay"]}
        network = self._fitted(x, shape, options, progress)[0]
        structure = Structure(network, ids, self.structure_share, 0.0)
        structure.likeness = structure.likeness_in(known, data.graph)
        with evaluating(network):
            return structure, network(x, data.graph)[data.val]

    def _fitted(
        self, x: Tensor, shape: dict[str, Any], options: dict[str, Any], progress: Progress
    ) -> tuple[GCN, History]:
        data, arguments = self.data, self.arguments
        network = GCN(x.shape[1], arguments.hidden, len(data.classes), **shape)
        given = network.to(data.graph.device), x, data.graph, data.y, data.train, data.val
        options = options | {"stopping": arguments.stopping, "patience": arguments.patience}
        return network, fit(*given, class_weights=self.weights, progress=progress, **options)

    def _calibrated(self, model: TrainedModel, history: History) -> Run:
        model.calibrate(self.judge.data, self.weights)
        return model, history
