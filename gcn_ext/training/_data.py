"""A user's files, made ready for training."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .._graph.graph import Graph
from .._io.datasets import NodeData, load_nodes
from . import _neighbours
from ._features import Recipe, as_tensor
from ._loop import require_at_least

REMEMBERED = "id_column", "label_column", "split_column", "weight_column"


@dataclass(frozen=True)
class Dataset:
    """Made by `load_dataset` and `TrainedModel.read`.

    Where a model joins new rows to those that it was trained on, the latter follow the nodes of
    `ids` in `x`, `graph` and `y`.
    """

    __module__ = "gcn_ext.training"

    x: Tensor  # scaled, and CSR if it is mostly zeros
    graph: Graph
    y: Tensor  # -1 where there is no label
    train: Tensor
    val: Tensor
    test: Tensor
    ids: NDArray[Any]  # each node's id in the file
    classes: list[str]
    _recipe: Recipe = field(repr=False)

    def to(self, device: torch.device | str) -> "Dataset":
        names = "x", "graph", "y", "train", "val", "test"
        return replace(self, **{name: getattr(self, name).to(device) for name in names})


def load_dataset(
    path: str | Path | None = None,
    edges: str | Path | None = None,
    *,
    symmetrize: bool = False,
    neighbors: int = 10,
    scaling: str = "auto",
    seed: int = 0,
    without_test: bool = False,
    **columns: Any,
) -> Dataset:
    """Reads the karate club (None), a Planetoid folder, an .npz, or a node table and its edges.

    Args:
        neighbors: for a table without edges, how many nearest rows each one is joined to.
        scaling: "rows" makes each row sum to 1, and "standard" each column's mean 0 and deviation
            1. "auto" takes "rows" unless a feature is negative.
        seed: for the split, if the data has none.
        without_test: leaves out the test nodes and their edges, for an inductive experiment.
        columns: id_column, label_column, split_column, ignore, edge_header and weight_column.
    """
    require_at_least(1, neighbors=neighbors)
    data = with_split(read(path, edges, symmetrize, **columns), seed)
    if without_test:
        data = without_test_nodes(data)
    return prepared(data, Recipe.fitted(data, scaling, neighbors, symmetrize), columns)


def read(path: Any, edges: Any, symmetrize: bool = False, **columns: Any) -> NodeData:
    data = load_nodes(path, edges, symmetrize=symmetrize, **columns)
    if not len(data.ids):
        raise ValueError(f"{path} has no nodes")
    return data


def prepared(data: NodeData, recipe: Recipe, columns: dict[str, Any]) -> Dataset:
    """`columns` are the options that `data` was read with."""
    features, edges, y = recipe.features(data), data.edge_index, torch.tensor(data.labels)
    named = {key: columns[key] for key in REMEMBERED if columns.get(key) is not None}
    recipe = replace(recipe, columns=named, weighted=data.edge_weight is not None)
    if edges is None:
        if recipe.scaling == "identity":
            raise ValueError("the table has no features to find neighbours by; give an edge list")
        if recipe.rows is None or recipe.edges is None:
            edges = _neighbours.among(features, recipe.neighbors)
            recipe = replace(recipe, rows=torch.from_numpy(features), edges=edges)
        else:
            known = recipe.rows.numpy()
            edges = _neighbours.beside(features, known, recipe.edges, recipe.neighbors)
            features = np.concatenate([features, known])
            y = torch.nn.functional.pad(y, (0, len(known)), value=-1)
    nobody = np.zeros(0, np.int64)
    train, val, test = (
        torch.tensor(part, dtype=torch.int64) for part in data.split or [nobody] * 3
    )
    x, graph = as_tensor(features), Graph.from_edge_index(edges, len(y), data.edge_weight)
    return Dataset(x, graph, y, train, val, test, data.ids, data.classes, recipe)


def with_split(data: NodeData, seed: int) -> NodeData:
    return data if data.split else replace(data, split=_split(data.labels, seed))


def _split(labels: Any, seed: int) -> tuple[Any, Any, Any]:
    """60%, 20% and 20% of each class. Training gets its first node, and testing its second."""
    nodes = np.random.default_rng(seed).permutation((labels >= 0).nonzero()[0])
    nodes = nodes[labels[nodes].argsort(kind="stable")]
    turn = (np.arange(len(nodes)) - np.searchsorted(labels[nodes], labels[nodes])) % 5
    return np.sort(nodes[turn % 2 == 0]), np.sort(nodes[turn == 3]), np.sort(nodes[turn == 1])


def without_test_nodes(data: NodeData) -> NodeData:
    assert data.split is not None
    train, val, test = data.split
    kept = np.ones(len(data.ids), bool)
    kept[test] = False
    if not kept.any():
        raise ValueError("every node is a test node, so none is left to train on")
    new_id = kept.cumsum() - 1
    edges, weight = data.edge_index, data.edge_weight
    if edges is not None:
        inside = torch.from_numpy(kept)[edges].all(0)
        edges = torch.from_numpy(new_id)[edges[:, inside]]
        weight = None if weight is None else weight[inside]
    return replace(
        data,
        ids=data.ids[kept],
        features=None if data.features is None else data.features[kept],
        edge_index=edges,
        edge_weight=weight,
        labels=data.labels[kept],
        split=(new_id[train], new_id[val], test[:0]),
    )
