"""Opens the data that the command trains on and predicts for."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from .._extras import require
from . import arrays, edge_list, files, node_table, npz, planetoid
from .records import Edges, NodeData, Options
from .symmetry import symmetrized

EDGE_OPTIONS = "edge_header", "weight_column", "source_column", "target_column"


def load_nodes(
    path: str | Path | None, edges: Any = None, symmetrize: bool = False, **choices: Any
) -> NodeData:
    """Reads the karate club (None), a Planetoid folder, an .npz, or a node table and its edges.

    `choices` are the `EDGE_OPTIONS`, `drop_unknown_edges`, and the fields of `Columns`.
    """
    chosen = [choices.pop(name, None) for name in EDGE_OPTIONS]
    skip_unknown = choices.pop("drop_unknown_edges", False)
    options = Options(*chosen)._replace(flags=True, skip_unknown=skip_unknown)
    columns, links = node_table.Columns(**choices), None
    if path is None:
        nodes, links = _karate_club()
    elif Path(path).expanduser().is_dir():
        nodes, links = planetoid.read(Path(path).expanduser())
    else:
        with files.errors_naming(path):
            data = files.read(path)
            if files.is_archive(path, data):
                nodes, links = npz.read(npz.Archive(data))
            else:
                nodes = node_table.read_nodes(files.as_text(data), columns, edges is not None)

    with files.errors_naming(edges or path or "the karate club"):
        if links is not None:
            if edges is not None or any((*columns.roles, columns.ignore)):
                raise ValueError("an edge list and column options go only with a node table")
            links = options.applied(links)
        elif edges is not None:
            links = edge_list.read_edges(files.as_text(files.read(edges)), options, nodes.ids)
        elif options.names_an_end:
            raise ValueError(f"{options.hint('ends')} need an edge list; see also --label-column")
        if links is not None:
            links = symmetrized(links) if symmetrize else links
            nodes.edge_index = torch.from_numpy(np.ascontiguousarray(links.ends, dtype=np.int64))
            nodes.edge_reading = links.reading
            if links.weight is not None:
                weight = arrays.reals("edge_weight", links.weight, dtype=np.float32)
                nodes.edge_weight = torch.from_numpy(weight)
    if nodes.split is not None:  # a node without a label can be neither learned from nor scored
        train, val, test = (part[nodes.labels[part] >= 0] for part in nodes.split)
        nodes.split = train, val, test
    return nodes


def _karate_club() -> tuple[NodeData, Edges]:
    club = require("networkx", "the karate club graph").karate_club_graph()
    classes, labels = np.unique([club.nodes[i]["club"] for i in club], return_inverse=True)
    nodes = NodeData(np.arange(len(club)), None, labels.astype(np.int64), classes.tolist())
    return nodes, symmetrized(Edges(np.array(list(club.edges)).T, None, (len(club), len(club))))
