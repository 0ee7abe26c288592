"""The training loop that every model shares."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from .._graph.graph import Graph
from ._sampling import NeighborSampler, square_csr
from ._stopping import Stopping, Validation

Progress = Callable[[int, int], None]
Fanout = int | Sequence[int | None] | None


@dataclass
class History:
    """One value for each epoch that ran. Without validation nodes, those two lists are empty."""

    __module__ = "gcn_ext.training"

    loss: list[float] = field(default_factory=list)
    val_loss: list[float] = field(default_factory=list)
    val_accuracy: list[float] = field(default_factory=list)


class NodeOutputs:
    """A model's outputs for chosen nodes, from the whole graph or from a sampled batch."""

    def __init__(
        self, model: nn.Module, x: Tensor, graph: Graph, batch_size: int | None, fanout: Fanout
    ) -> None:
        square_csr(graph)
        self.model, self.x, self.graph, self.batch_size = model, x, graph, batch_size
        self.sampler = None
        if batch_size is not None:
            require_at_least(1, batch_size=batch_size)
            self.sampler = NeighborSampler(graph, _fanouts(model, fanout))
            self.x = x if x.layout == torch.strided else x.to_sparse_csr()

    def __call__(self, nodes: Tensor) -> Tensor:
        if self.sampler is None:
            return self.model(self.x, self.graph).index_select(0, nodes)
        seeds, place = nodes.unique(return_inverse=True)
        batch = self.sampler.sample(seeds)
        return self.model(batch.select(self.x), batch).index_select(0, place)

    def batches(self, nodes: Tensor, shuffle: bool) -> Sequence[Tensor]:
        if self.batch_size is None:
            return [nodes]
        order = torch.randperm(len(nodes), device=nodes.device) if shuffle else slice(None)
        return nodes[order].split(self.batch_size)


def _fanouts(model: nn.Module, fanout: Fanout) -> Sequence[int | None]:
    hops = getattr(model, "hops", None)
    if not isinstance(fanout, Sequence):
        if hops is None:
            raise ValueError("this model has no `hops`, so fanout must list one number for each")
        return [fanout] * hops
    if hops not in (None, len(fanout)):
        raise ValueError(f"fanout lists {len(fanout)} numbers, but the model sees {hops} hops")
    return fanout


def optimise(
    model: nn.Module,
    losses: Callable[[], Iterable[Tensor]],
    validate: Callable[[], Validation] | None,
    stopping: Stopping,
    *,
    lr: float,
    weight_decay: float,
    progress: Progress | None,
) -> History:
    """Takes a step of Adam on each of an epoch's `losses`. Leaves the model in eval mode."""
    require_at_least(0, epochs=stopping.epochs, lr=lr, weight_decay=weight_decay)
    first = _first_layer(model)
    rest = [p for p in model.parameters() if not any(p is q for q in first)]
    groups: Any = [{"params": first, "weight_decay": weight_decay}, {"params": rest}]
    optimiser, history = torch.optim.Adam(groups, lr=lr, fused=True), History()
    for epoch in range(stopping.epochs):
        model.train()
        values = []
        for loss in losses():
            optimiser.zero_grad()
            loss.backward()
            values.append(loss.item())
            if not math.isfinite(values[-1]):
                raise ValueError(
                    f"the loss is {values[-1]} in epoch {epoch + 1}; lower the learning rate, "
                    "or check the features and weights"
                )
            optimiser.step()
        history.loss.append(sum(values) / len(values))
        if progress:
            progress(epoch + 1, stopping.epochs)
        if validate:
            with evaluating(model):
                found = validate()
                if stopping.watches_weight_decay:
                    penalty = weight_decay / 2 * sum(float(p.square().sum()) for p in first)
                    found = found._replace(loss=found.loss + penalty)
            history.val_loss.append(found.loss)
            history.val_accuracy.append(found.accuracy)
            if stopping.is_done(model, found):
                break
    stopping.finish(model)
    optimiser.zero_grad()
    model.eval()
    return history


def _first_layer(model: nn.Module) -> list[nn.Parameter]:
    """The weights of the first child that has any, looking inside containers."""
    for child in model.children():
        if any(True for _ in child.parameters()):
            inside = isinstance(child, (nn.ModuleList, nn.Sequential, nn.ModuleDict))
            return _first_layer(child) if inside else _weights(child)
    return _weights(model)


def _weights(layer: nn.Module) -> list[nn.Parameter]:
    return [p for name, p in layer.named_parameters() if not name.endswith("bias")]


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    was_training = model.training
    try:
        with torch.no_grad():
            model.eval()
            yield
    finally:
        model.train(was_training)


def require_at_least(least: int, **values: float) -> None:
    for name, value in values.items():
        if not least <= value < math.inf:
            raise ValueError(f"{name} is {value}; it must be a number of at least {least}")
