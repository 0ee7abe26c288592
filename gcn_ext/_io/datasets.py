"""Opens the data that the command trains on and predicts for."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from .._extras import require
from .._words import listed
from . import (
    arrays,
    files,
    graphs,
    matrix_market,
    networks,
    node_table,
    npz,
    ogb,
    planetoid,
    sheets,
)
from .node_table import Columns
from .records import Edges, NodeData, Options
from .symmetry import symmetrized

# The names under which training takes the first fields of `Options`.
EDGE_OPTIONS = ["edge_header", "weight_column", "source_column", "target_column", "bipartite"]
EDGE_OPTIONS += ["edge_sheet", "encoding", "exact_ids"]


def load_nodes(
    path: str | Path | None, edges: Any = None, symmetrize: bool = False, **choices: Any
) -> NodeData:
    """Reads the karate club (None), a folder, a graph with node data, or a table and its edges.

    `choices` are the `EDGE_OPTIONS`, `drop_unknown_edges`, `sheet`, the fields of `Columns`, and
    `trained`: the edge options of a model's training, which hold where the edges have columns.
    """
    given, trained = {n: choices.pop(n, None) for n in EDGE_OPTIONS}, choices.pop("trained", {})
    fixed = True, choices.pop("drop_unknown_edges", False)
    options = Options._make([*given.values(), *fixed])
    usual = Options._make([*(trained.get(n) if v is None else v for n, v in given.items()), *fixed])
    of_table = options._replace(sheet=choices.pop("sheet", None))
    with files.errors_naming(path or "the karate club"):
        nodes, links = _read(path, Columns(**choices), of_table, usual, edges is not None)
    with files.errors_naming(edges or path or "the karate club"):
        if edges is not None:
            links = graphs.read_edges(edges, usual, nodes.ids)
        elif links is None and options.names_an_end:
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


def _read(
    path: Any, columns: Columns, options: Options, usual: Options, has_edges: bool
) -> tuple[NodeData, Edges | None]:
    is_file = path is not None and not Path(path).expanduser().is_dir()
    kind, data = files.opened(path, options) if is_file else ("", b"")
    if kind in sheets.KINDS:
        table = sheets.opened(kind, data, options, "nodes")
        return node_table.read_nodes(table, columns, has_edges), None
    if kind in networks.NAMES and not has_edges:
        links, attributes = networks.read(kind, data, options._replace(weight=usual.weight))
        return _of_attributes(links.node_ids, attributes, columns), links
    if has_edges or columns.ignore or columns.roles != (None, None, None):
        raise ValueError("an edge list and column options go only with a node table")
    if is_file:
        archive, links = (
            npz.read(data, True) if kind == "npz" else ({}, matrix_market.read_edges(data))
        )
        nodes = npz.nodes_of(archive, links)
    else:
        nodes, links = _karate_club() if path is None else _folder(Path(path).expanduser())
    return nodes, options.applied(links)


def _of_attributes(ids: Any, attributes: list[dict[str, Any]], columns: Columns) -> NodeData:
    """Reads a graph's node attributes as a table. Lists and records are left out."""
    plain = [{k: v for k, v in a.items() if isinstance(v, str | int | float)} for a in attributes]
    frame = require("pandas", "reading node attributes").DataFrame(plain, dtype=object)
    chosen = {*columns.roles, *columns.trained_roles}
    for name in frame:  # most tools keep the text that they draw under "label" or "name"
        is_name = name.lower() in ("label", "name") and 2 * frame[name].nunique() > len(frame)
        if name.lower() == "id" or (is_name and name not in chosen):
            del frame[name]
    frame.insert(0, "id", ids)
    trained = columns.trained_roles[0]
    id_column = columns.id_column or (trained if trained in frame else 0)
    # Where an attribute names the nodes, the file's own numbers are no feature.
    ignore = [*columns.ignore, *["id"] * (id_column not in (0, "0", "id"))]
    columns = columns._replace(id_column=id_column, ignore=ignore)
    return node_table.read_nodes(sheets.FrameTable(frame.infer_objects()), columns, False)


def _folder(folder: Path) -> tuple[NodeData, Edges]:
    """PyG and OGB keep the files in <root>/<name>/raw."""
    readers = {planetoid.MARKER: planetoid.read} | dict.fromkeys(ogb.MARKERS, ogb.read)
    for depth in ("", "*/", "*/*/"):
        found = {
            p.parent: read for name, read in readers.items() for p in folder.glob(depth + name)
        }
        if len(found) > 1:
            raise ValueError(f"there are several data sets; name one of {listed(sorted(found))}")
        for raw, read in found.items():
            return read(raw)
    raise ValueError("this folder has no Planetoid or OGB files; name a file in it")


def _karate_club() -> tuple[NodeData, Edges]:
    club = require("networkx", "the karate club graph").karate_club_graph()
    classes, labels = np.unique([club.nodes[i]["club"] for i in club], return_inverse=True)
    nodes = NodeData(np.arange(len(club)), None, labels.astype(np.int64), classes.tolist())
    return nodes, symmetrized(Edges(np.array(list(club.edges)).T, None, (len(club), len(club))))
