"""A user's files, made ready for training."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .._graph.graph import Graph
from .._io.datasets import load_nodes
from .._io.records import NodeData
from .._memory import require_memory
from .._stored.tables import link_new_rows
from . import _neighbours
from ._centres import centres_of, with_neighbours
from ._columns import ColumnReader
from ._features import Recipe, as_tensor
from ._loop import Progress, require_at_least

EDGE_COLUMNS = "weight_column", "source_column", "target_column", "bipartite"
_BYTES_PER_ID = 250  # a node without features costs a name, a dict entry and a matrix row


@dataclass(frozen=True)
class Dataset:
    """Made by `load_dataset` and `TrainedModel.read`.

    Where a model reads a table without edges, the neighbours that it gives the rows follow the
    nodes of `ids` in `x`, `graph` and `y`.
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
    """Reads the karate club (None), a folder, a graph with node data, or a table and its edges.

    Args:
        neighbors: for a table without edges, how many nearest rows each one is joined to.
        scaling: "rows" makes each row sum to 1, and "standard" each column's mean 0 and deviation
            1. "auto" takes "rows" for counts of words and "standard" for measurements.
        seed: for the split, if the data has none.
        without_test: leaves out the test nodes and their edges, for an inductive experiment.
        columns: id_column, label_column, split_column, ignore, categorical, header, sheet,
            day_first, encoding, edge_header, edge_sheet, source_column, target_column,
            weight_column, bipartite and drop_unknown_edges, as the command's flags.
    """
    require_at_least(1, neighbors=neighbors)
    data = with_split(read(path, edges, symmetrize=symmetrize, **columns), seed)
    if without_test:
        data = without_test_nodes(data)
    return prepared(data, Recipe.fitted(data, scaling, neighbors, symmetrize), columns)


def read(
    path: Any,
    edges: Any,
    categorical: Sequence[str | int] = (),
    day_first: bool | None = None,
    recipe: Recipe | None = None,
    **options: Any,
) -> NodeData:
    """With the `recipe` of a model, the features are read as they were for its training."""
    if recipe is None or recipe.encoding:
        options["read"] = ColumnReader(categorical, day_first, recipe.encoding if recipe else None)
    data = load_nodes(path, edges, **options)
    if not len(data.ids):
        raise ValueError(f"{path} has no nodes")
    if data.features is None and recipe is None:
        _check_identity(data)
    return data


def _check_identity(data: NodeData) -> None:
    """Without features, each id costs a row of weights, whether or not a node has it."""
    nodes, fix = len(data.ids), "if the ids have gaps, renumber the nodes from 0"
    if nodes > 5_000_000 and data.edge_index is not None and nodes > 10 * data.edge_index.numel():
        raise ValueError(
            f"{nodes} nodes without features would fill memory, though few have an edge; {fix}"
        )
    require_memory(_BYTES_PER_ID * nodes, f"{nodes} nodes without features", fix)


def prepared(
    data: NodeData, recipe: Recipe, columns: dict[str, Any], progress: Progress | None = None
) -> Dataset:
    """Scales the features and, for a table without edges, joins each row to its nearest.

    `columns` are the options that `data` was read with. `progress` follows the search for rows.
    """
    features, edges, y = recipe.features(data), data.edge_index, torch.tensor(data.labels)
    named = {key: columns[key] for key in EDGE_COLUMNS if columns.get(key) is not None}
    named |= {f"{role}_column": name for role, name in data.roles.items() if name}
    recipe = replace(recipe, columns=named, weighted=data.edge_weight is not None)
    if edges is None:
        if recipe.scaling == "identity":
            raise ValueError("the table has no features to find neighbours by; give an edge list")
        if recipe.centres is not None:
            features, edges = with_neighbours(features, recipe.centres)
        elif recipe.rows is not None and recipe.edges is not None:
            known, search = recipe.rows.numpy(), (recipe.neighbors, recipe.cells, progress)
            edges = link_new_rows(features, known, recipe.edges, *search)
            features = np.concatenate([features, known])
        else:
            cells = _neighbours.cells_of(features)
            edges = _neighbours.link_rows(features, recipe.neighbors, cells, progress)
            recipe = replace(recipe, centres=centres_of(features, edges))
        y = torch.nn.functional.pad(y, (0, len(features) - len(y)), value=-1)
    no_nodes = np.zeros(0, np.int64)
    train, val, test = (
        torch.tensor(part, dtype=torch.int64) for part in data.split or [no_nodes] * 3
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
