"""Opens the data that the command trains on and predicts for."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from .._extras import require
from . import arrays, edge_list, files, matrix_market, node_table, npz, planetoid
from .edge_columns import FLAGS, Options
from .graphs import has_suffix, with_weight_option
from .records import Edges, NodeData, Nodes
from .symmetry import symmetrized

__all__ = ["NodeData", "load_nodes"]


def load_nodes(
    path: str | Path | None,
    edges: str | Path | None = None,
    *,
    symmetrize: bool = False,
    id_column: str | None = None,
    label_column: str | None = None,
    split_column: str | None = None,
    ignore: Sequence[str] = (),
    feature_names: Sequence[str] | None = None,
    earlier: Sequence[str | None] = (None, None, None),
    edge_header: bool | None = None,
    weight_column: str | int | bool | None = None,
) -> NodeData:
    """Reads the karate club (None), a Planetoid folder, an .npz, or a node table and its edges.

    `feature_names` selects and orders the features of a table; other data has no names.
    `earlier` names the id, label and split columns to take if they are there.
    """
    options = Options(edge_header, weight_column, *FLAGS)
    columns = node_table.Columns(
        id_column, label_column, split_column, ignore, feature_names, earlier
    )
    links: Edges | None = None
    if path is None:
        nodes, links = _karate_club()
    elif Path(path).expanduser().is_dir():
        nodes, links = planetoid.read(Path(path).expanduser())
    else:
        with files.naming(path):
            nodes, links = _read_file(path, columns, needs_ids=edges is not None)

    if links is not None:
        with files.naming(path or "the karate club"):
            if edges is not None or any(columns[:4]):
                raise ValueError("an edge list and column options go only with a node table")
            links = with_weight_option(links, options)
    elif edges is not None:
        with files.naming(edges):
            data = files.read(edges)
            links = edge_list.read_edges(_table_text(data), options, nodes.ids)
    return _node_data(nodes, symmetrized(links) if links and symmetrize else links)


def _read_file(
    path: str | Path, columns: node_table.Columns, needs_ids: bool
) -> tuple[Nodes, Edges | None]:
    data = files.read(path)
    if not files.is_zip(data) and not has_suffix(path, ".npz"):
        return node_table.read_nodes(_table_text(data), columns, needs_ids), None
    archive = npz.Archive(data)
    links = npz.read_edges(archive)
    sources, targets = links.num_nodes
    if sources != targets:
        raise ValueError(f"the matrix is {targets} × {sources}; it must be square")
    if links.weight is not None:
        links = links._replace(weight=arrays.reals("edge_weight", links.weight, dtype=np.float32))
    return npz.read_nodes(archive, sources), links


def _table_text(data: bytes) -> bytes:
    text = files.as_text(data)
    if matrix_market.is_matrix_market(text):
        raise ValueError("this is a Matrix Market file; a node table or an edge list is needed")
    return text


def _karate_club() -> tuple[Nodes, Edges]:
    club = require("networkx", "the karate club graph").karate_club_graph()
    count = len(club)
    classes, labels = np.unique([club.nodes[i]["club"] for i in range(count)], return_inverse=True)
    nodes = Nodes(np.arange(count), None, labels.astype(np.int64), classes.tolist())
    return nodes, symmetrized(Edges(np.array(list(club.edges)).T, None, (count, count)))


def _node_data(nodes: Nodes, links: Edges | None) -> NodeData:
    split = nodes.split
    if split is not None:
        # A node without a label can be neither learned from nor scored.
        train, val, test = (part[nodes.labels[part] >= 0] for part in split)
        split = train, val, test
    index = weight = None
    if links is not None:
        index = torch.from_numpy(np.ascontiguousarray(links.ends, dtype=np.int64))
        weight = None if links.weight is None else torch.from_numpy(links.weight)
    return NodeData(
        nodes.ids,
        nodes.features,
        nodes.feature_names,
        index,
        weight,
        nodes.labels,
        nodes.classes,
        split,
    )
