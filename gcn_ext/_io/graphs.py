"""Opens a graph in any of the formats."""

import operator
from pathlib import Path

import torch

from .._graph.graph import Graph
from . import edge_list, files, matrix_market, npz
from .edge_columns import Options
from .records import Edges
from .symmetry import symmetrized


def load_graph(
    path: str | Path,
    *,
    symmetrize: bool = False,
    header: bool | None = None,
    weight: str | int | bool | None = None,
) -> Graph:
    """Reads an .npz archive, a Matrix Market file or an edge list, gzipped or not.

    In a matrix, rows are targets. The nodes of an edge list are numbered in the order of their
    ids, which `graph.node_ids` holds; reading one needs pandas, from the `cli` extra.

    Args:
        symmetrize: Keeps each linked pair once in each direction, and each loop once. Repeats of an
            edge add their weights; where the two directions differ, the larger weight holds. By
            default the edges are kept as stored.
        header: Whether an edge list's first row names its columns. By default this is worked out.
        weight: An edge list's column of weights, by name or by number from 0. By default it is the
            one called weight or, without a header, the third. In any format, False drops the
            weights and True insists on them.
    """
    if header is not None and not isinstance(header, bool):
        raise TypeError(f"header is {header!r}; it must be True, False or None")
    if weight is not None and not isinstance(weight, (str, int)):
        weight = operator.index(weight)
    return read_graph(path, Options(header, weight), symmetrize)


def read_graph(path: str | Path, options: Options, symmetrize: bool) -> Graph:
    with files.naming(path):
        edges = _read(path, options)
        edges = symmetrized(edges) if symmetrize else edges
        values = None if edges.weight is None else torch.from_numpy(edges.weight)
        graph = Graph.from_edge_index(torch.from_numpy(edges.ends), edges.num_nodes, values)
    graph._from_matrix, graph._node_ids = edges.from_matrix, edges.node_ids
    return graph


def has_suffix(path: str | Path, suffix: str) -> bool:
    return str(path).lower().removesuffix(".gz").endswith(suffix)


def with_weight_option(edges: Edges, options: Options) -> Edges:
    """For the formats that have no columns."""
    if not isinstance(options.weight, bool | None):
        raise ValueError(f"only an edge list has a column to choose with {options.weight_hint}")
    if options.weight and edges.weight is None:
        raise ValueError("the file has no weights")
    return edges._replace(weight=None) if options.weight is False else edges


def _read(path: str | Path, options: Options) -> Edges:
    data = files.read(path)
    if files.is_zip(data) or has_suffix(path, ".npz"):
        return with_weight_option(npz.read_edges(npz.Archive(data)), options)
    data = files.as_text(data)
    # Without its banner, an .mtx would pass for an edge list with one edge too many.
    if matrix_market.is_matrix_market(data) or has_suffix(path, ".mtx"):
        return with_weight_option(matrix_market.read_edges(data), options)
    return edge_list.read_edges(data, options)
