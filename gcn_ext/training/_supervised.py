"""Training from the labels of a few nodes."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from .._graph.graph import Graph
from .._ops.functional import spmm
from ._loop import Fanout, History, NodeOutputs, Progress, evaluating, optimise, require_at_least
from ._sampling import node_ids
from ._stopping import PAPER_EPOCHS, Validation, stopping_rule


def fit(
    model: nn.Module,
    x: Tensor,
    graph: Graph,
    y: Tensor,
    train: Tensor,
    val: Tensor | None = None,
    *,
    epochs: int | None = None,
    lr: float = 0.01,
    weight_decay: float = 5e-4,
    stopping: str = "best",
    patience: int | None = None,
    class_weights: Tensor | None = None,
    laplacian: float = 0.0,
    batch_size: int | None = None,
    fanout: Fanout = 10,
    progress: Progress | None = None,
) -> History:
    """Trains `model(x, graph)` by cross-entropy, with the paper's optimiser.

    Args:
        train, val: node ids or masks.
        epochs: at most. The default is 1000, or 200 with the paper's stopping or without `val`.
        weight_decay: on the first layer's weights alone.
        stopping: "best" keeps the weights that do best on `val`, and stops after `patience` epochs
            without a gain. "paper" keeps the last, and stops when the validation loss exceeds the
            mean of the `patience` before.
        patience: 0 never stops early. The default is 10 for "paper". For "best" it is as many
            epochs as take 100 steps, and at least 10.
        class_weights: how much a node of each class counts in the training and validation losses.
        laplacian: the weight of trace(Fᵀ (D - A) F) per edge, for class probabilities F.
        batch_size: trains on sampled batches of this many nodes, and not on the whole graph.
        fanout: in a batch, the most neighbours of a node, or a list of that by hop; None for all.
        progress: called with (epochs done, epochs).
    """
    outputs = NodeOutputs(model, x, graph, batch_size, fanout)
    require_at_least(0, laplacian=laplacian, patience=patience or 0)
    if laplacian and batch_size is not None:
        raise ValueError("the Laplacian regulariser needs the whole graph; give no batch_size")
    train = _labelled("train", train, y, graph)
    val = train[:0] if val is None else _labelled("val", val, y, graph)
    if not len(train):
        raise ValueError("there are no labelled nodes to train on")
    weights = None if class_weights is None else _with_mean_one(class_weights, y, train)

    def loss(logits: Tensor, nodes: Tensor) -> Tensor:
        return _loss(logits, y[nodes], weights)

    def losses() -> Iterator[Tensor]:
        if laplacian:
            logits = model(x, graph)
            yield loss(logits[train], train) + laplacian * roughness(graph, logits.softmax(1))
        else:
            for nodes in outputs.batches(train, shuffle=True):
                yield loss(outputs(nodes), nodes)

    def validate() -> Validation:
        logits = torch.cat([outputs(nodes) for nodes in outputs.batches(val, shuffle=False)])
        return validation(logits, y[val], weights)

    steps = len(outputs.batches(train, shuffle=False))
    rule = stopping_rule(stopping, epochs, patience, steps)
    if epochs is None and not len(val):
        rule.epochs = PAPER_EPOCHS
    return optimise(
        model,
        losses,
        validate if len(val) else None,
        rule,
        lr=lr,
        weight_decay=weight_decay,
        progress=progress,
    )


def accuracy(model: nn.Module, x: Tensor, graph: Graph, y: Tensor, nodes: Tensor) -> float:
    """The share of `nodes` that the model gets right on the whole graph; NaN if there are none."""
    outputs, nodes = NodeOutputs(model, x, graph, None, None), _labelled("nodes", nodes, y, graph)
    with evaluating(model):
        return float((outputs(nodes).argmax(1) == y[nodes]).double().mean())


def validation(logits: Tensor, y: Tensor, class_weights: Tensor | None) -> Validation:
    hits = (logits.argmax(1) == y).double()
    loss = _loss(logits, y, class_weights)
    weights = torch.ones_like(hits) if class_weights is None else class_weights[y.long()].double()
    shares = weights / weights.sum()
    return Validation(*map(float, (loss, hits.mean(), hits @ shares, 1 / (shares @ shares))))


def roughness(graph: Graph, f: Tensor) -> Tensor:
    """½ Σ A_ij ‖f_i - f_j‖² per edge, which for an undirected graph is trace(Fᵀ (D - A) F)."""
    squares = f.square().sum(1, keepdim=True)
    sums = spmm(graph, torch.cat([f, squares, torch.ones_like(squares)], 1))
    both_ends = sums[:, -2].sum() + (squares * sums[:, -1:]).sum()
    return (both_ends / 2 - (f * sums[:, :-2]).sum()) / max(graph.num_edges, 1)


def _with_mean_one(class_weights: Tensor, y: Tensor, train: Tensor) -> Tensor:
    weights = torch.as_tensor(class_weights, dtype=torch.float64, device=y.device)
    fits = weights.dim() == 1 and len(weights) > y[train].max()
    if not fits or not ((weights > 0) & weights.isfinite()).all():
        raise ValueError("class_weights must hold one finite number above 0 for each class")
    return weights / weights[y[train].long()].mean()


def _loss(logits: Tensor, y: Tensor, weights: Tensor | None) -> Tensor:
    # On a GPU, cross_entropy would fail an assertion, after which the process cannot use CUDA.
    if y.max() >= logits.shape[1]:
        raise ValueError(
            f"y holds class {int(y.max())}, but the model has {logits.shape[1]} outputs"
        )
    if weights is None:
        return cross_entropy(logits, y.long())
    if len(weights) != logits.shape[1]:
        raise ValueError(f"there are {len(weights)} class_weights for {logits.shape[1]} outputs")
    # cross_entropy's mean divides by the batch's total weight, which would cancel the class weights
    # in a small batch.
    return cross_entropy(logits, y.long(), weights.to(logits.dtype), reduction="sum") / len(y)


def _labelled(name: str, nodes: Tensor, y: Tensor, graph: Graph) -> Tensor:
    if y.shape != (graph.num_nodes,) or y.is_floating_point() or y.device != graph.device:
        raise ValueError(
            f"y is {y.dtype} of shape {list(y.shape)} on {y.device}; it must hold one integer for "
            f"each of the {graph.num_nodes} nodes, on {graph.device}"
        )
    nodes = node_ids(name, nodes, graph)
    if len(unlabelled := nodes[y[nodes] < 0]):
        raise ValueError(f"{name} holds node {int(unlabelled[0])}, which has no label")
    return nodes
