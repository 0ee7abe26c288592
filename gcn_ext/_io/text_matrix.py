"""Reads an adjacency matrix from a table."""

import re
from itertools import islice

import numpy as np

from .cells import is_number, name_key, whole_number
from .records import Edges, Options
from .table import Table


def read_edges(table: Table, options: Options, looks_like_list: bool) -> Edges | None:
    """The matrix's edges, or None if the table is an edge list.

    If its header `looks_like_list`, it is a matrix only with the same names on both axes.
    """
    given = [end for end in (options.source, options.target) if end is not None]
    if not set(given) <= {"rows", "columns"} or not isinstance(options.weight, bool | None):
        return None
    top, size = table.top, len(list(islice(table.rows(), table.width + 2)))
    # If the names above the columns are numbers, they have been taken for one more row of data.
    above = not is_number(top.cells[0]) or size == table.width + 1 or table.header is not None
    rows = table.sample[above and not table.header :]
    size -= len(table.sample) - len(rows)
    first, is_square = {row[0] for row in rows}, len(top.cells) == size > 1
    keys = {_key(name): name for name in top.cells[-size:]}
    same = above and size > 1 and len(rows[0]) == size + 1 and {*map(_key, first)} <= {*keys}
    words = not any(map(is_number, first))
    beside = same or (above and (not top.cells[0] or (bool(given) and (words or not is_square))))
    cells = {cell for row in rows for cell in row[beside:] if cell or not beside}
    numeric = sum(map(is_number, cells)) > (len(cells) / 2 if beside else len(cells) - 1)
    if not (rows and numeric and (beside or is_square)):
        return None
    if not (same or given) and (looks_like_list or not _is_matrix(rows, above, beside, options)):
        return None

    width = max(map(len, rows)) - beside
    names = top.cells[-width:] if above else []
    if above:
        header = top._replace(cells=[""] * beside + names)
        table.start(table.head.index(table.first) + (not table.header), header)
    table.parse([0] * beside)
    # A pivot table has names on both axes, and leaves a cell empty for no edge.
    fix, empty = "a matrix has 0 for no edge", 0 if beside else np.nan
    matrix = np.column_stack([table.finite(beside + i, float, fix, empty) for i in range(width)])
    table.flag_sums()
    table.check()
    ends, axes = np.stack(matrix.nonzero()), [names, names]
    weight, ids, apart = matrix[ends[0], ends[1]], None, False
    if beside:
        axes[0] = table.texts(table.column(0))
        if same and len(keys) == size:
            axes[0] = [keys.get(_key(name), name) for name in axes[0]]
        shared = set(axes[0]) & set(names)
        if options.two_kinds(["row", "column"], shared, False if same else None):
            axes = [[f"row:{name}" for name in axes[0]], [f"column:{name}" for name in names]]
        apart = set(axes[0]).isdisjoint(axes[1])
    if any(len(set(axis) - {""}) < len(axis) for axis in axes):
        raise ValueError("the matrix must name each node once above and, if at all, once beside it")
    if above:
        codes, ids = table.pandas.factorize(np.array(axes[0] + axes[1], object))
        ends = codes[ends + np.array([[0], [len(axes[0])]])]
    if not (given or apart):
        order, back = np.lexsort(ends), np.lexsort(ends[::-1])
        if (ends[:, order] != ends[::-1, back]).any() or (weight[order] != weight[back]).any():
            fix = f"say which are the sources with {options.hint('axis')}"
            raise ValueError(f"the matrix's rows and columns differ; {fix}")
    by_rows = options.source == "rows" or options.target == "columns" or (apart and not given)
    reading = f"an adjacency matrix whose rows are the {'sources' if by_rows else 'targets'}"
    count, weight = width if ids is None else len(ids), None if options.weight is False else weight
    return Edges(ends if by_rows else ends[[1, 0]], weight, (count, count), True, ids, reading)


def _key(name: str) -> str:
    """R writes Ann Lee above a column as Ann.Lee, and 1 as X1."""
    return re.sub(r"^x(?=\d)", "", name_key(name))


def _is_matrix(rows: list[list[str]], above: bool, beside: bool, options: Options) -> bool:
    """Whether a block of numbers is a matrix and not a short edge list. It raises if in doubt."""
    size, values = len(rows), {whole_number(c) for row in rows for c in row[beside:] if c}
    if beside:  # pandas saves an edge list like this too, but with numbers beside the rows
        words = not any(is_number(row[0]) for row in rows)
        certain, possible = words and values <= {0, 1}, words or values <= {0, 1}
    else:
        typical = values == {0, 1} or all(whole_number(r[i]) == 0 for i, r in enumerate(rows))
        no_ends = any(whole_number(c) is None and not c.isdigit() for r in rows for c in r[:2])
        certain = size > 2 and (no_ends or size > 9 or (typical and size > 3))
        possible = size > 2 and (typical or (size > 3 and not above))
    if possible and not certain:
        raise ValueError(
            f"this may be an adjacency matrix or an edge list; for a matrix, pass "
            f"{options.hint('axis')}, and for a list, its columns as {options.hint('ends')}"
        )
    return certain
