"""Opens a graph in any of the formats."""

import operator
from pathlib import Path
from typing import Any

import torch

from .._graph.graph import Graph
from . import edge_list, files, matrix_market, networks, npz, sheets
from .records import Array, Edges, Options
from .symmetry import symmetrized


def load_graph(
    path: str | Path,
    *,
    symmetrize: bool = False,
    header: bool | None = None,
    weight: str | int | bool | None = None,
    source: str | int | None = None,
    target: str | int | None = None,
    bipartite: bool | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    exact_ids: bool = False,
) -> Graph:
    """Reads an edge list, a matrix or a graph file, in any of the formats of docs/files.md.

    The nodes are numbered in the order of their ids, which `graph.node_ids` holds.

    Args:
        symmetrize: Keeps each linked pair once in each direction, and each loop once. Repeats of an
            edge add their weights; where the two directions differ, the larger weight holds. By
            default the edges are kept as stored.
        header: Whether an edge list's first row names its columns. By default this is worked out.
        weight: An edge list's column of weights, by name or by number from 0. By default it is the
            one called weight or, without a header, the third. In any format, False drops the
            weights and True insists on them.
        source, target: An edge list's columns of ends, likewise; in a matrix, "rows" or "columns".
        bipartite: Whether the sources and the targets are numbered separately, as users and films.
        sheet: The name of a workbook's sheet.
        encoding: That of a text file, if it is not UTF-8.
        exact_ids: Takes ids that look like slips, such as NULL or Ann beside ann, for nodes.
    """
    if header is not None and not isinstance(header, bool):
        raise TypeError(f"header is {header!r}; it must be True, False or None")
    if isinstance(source, bool) or isinstance(target, bool):
        raise TypeError("source and target take a column's name or number, not True or False")
    given: Any = weight, source, target
    given = [c if isinstance(c, str | int | None) else operator.index(c) for c in given]
    given += [bipartite, sheet, encoding, exact_ids]
    return read_graph(path, Options(header, *given), symmetrize)[0]


def read_graph(path: str | Path, options: Options, symmetrize: bool) -> tuple[Graph, str]:
    """Also says how the file was read."""
    with files.errors_naming(path):
        edges = read_edges(path, options)
        edges = symmetrized(edges) if symmetrize else edges
        values = None if edges.weight is None else torch.from_numpy(edges.weight)
        graph = Graph.from_edge_index(torch.from_numpy(edges.ends), edges.num_nodes, values)
    graph._from_matrix, graph._node_ids = edges.from_matrix, edges.node_ids
    return graph, edges.reading


def read_edges(path: str | Path, options: Options, known: Array | None = None) -> Edges:
    """`known` are the ids of a node table, which then number the nodes."""
    kind, data = files.opened(path, options)
    if kind in sheets.KINDS:
        return edge_list.read_edges(sheets.opened(kind, data, options, "edges"), options, known)
    if kind in networks.NAMES:
        return edge_list.matched(networks.read(kind, data, options)[0], known, options)
    edges = npz.read(data, False)[1] if kind == "npz" else matrix_market.read_edges(data)
    return edge_list.matched(options.applied(edges), known, options)
