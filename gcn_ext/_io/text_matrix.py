"""Reads an adjacency matrix from delimited text."""

from itertools import islice

import numpy as np

from .cells import is_number, tidy, whole_number
from .records import Edges, Options
from .table import Table


def read_edges(table: Table, options: Options, looks_like_list: bool) -> Edges | None:
    """The matrix's edges, or None if the table is an edge list.

    If its header `looks_like_list`, it is a matrix only with names on both axes, or on request.
    """
    given = [end for end in (options.source, options.target) if end is not None]
    if not set(given) <= {"rows", "columns"} or not isinstance(options.weight, bool | None):
        return None
    top, size = table.top, len(list(islice(table.rows(), table.width + 2)))
    # If the names above the columns are numbers, they have been taken for one more row of data.
    named = not is_number(top.cells[0]) or size == table.width + 1
    rows = table.sample[named and not table.header :]
    size -= len(table.sample) - len(rows)
    names = top.cells[-size:] if named else []
    names_beside = (
        len(rows) > 1 and len(rows[0]) == size + 1 and {row[0] for row in rows} <= set(names)
    )
    cells = {cell for row in rows for cell in row[names_beside:] if cell or not names_beside}
    numeric = sum(map(is_number, cells)) > (len(cells) / 2 if names_beside else len(cells) - 1)
    if len(top.cells) - size not in (0, names_beside) or not numeric or size < 2:
        return None
    if not (names_beside or given or (not looks_like_list and _is_matrix(rows, named, options))):
        return None
    if named:
        header = top._replace(cells=[""] * names_beside + names)
        table.start(table.head.index(table.first) + (not table.header), header)
    table.parse([0] * names_beside)
    # A pivot table has names on both axes, and leaves a cell empty for no edge.
    fix, empty = "a matrix has 0 for no edge", 0 if names_beside else np.nan
    matrix = np.column_stack(
        [table.finite(names_beside + i, np.float64, fix, empty) for i in range(size)]
    )
    table.check()
    ids = [tidy(cell) for cell in table.column(0)] if names_beside else names
    if sorted(ids) != sorted(set(names)):
        raise ValueError("the matrix must name each node once above and, if at all, once beside it")
    matrix = matrix[:, table.pandas.Index(names).get_indexer(ids)] if names_beside else matrix
    by_rows = options.source == "rows" or options.target == "columns"
    reading = f"an adjacency matrix whose rows are the {'sources' if by_rows else 'targets'}"
    if not given and (matrix != matrix.T).any():
        fix = f"say which are the sources with {options.hint('axis')}"
        raise ValueError(f"the matrix's rows and columns differ; {fix}")
    ends, nodes = np.stack(matrix.nonzero()), np.array(ids, dtype=object) if named else None
    weight = None if options.weight is False else matrix[ends[0], ends[1]]
    return Edges(ends if by_rows else ends[[1, 0]], weight, (size, size), True, nodes, reading)


def _is_matrix(rows: list[list[str]], named: bool, options: Options) -> bool:
    """Whether a square of numbers is a matrix and not a short edge list. It raises if in doubt."""
    size, diagonal = len(rows), {row[i] for i, row in enumerate(rows)}
    values = [whole_number(cell) for cell in {cell for row in rows for cell in row}]
    typical = [*map(whole_number, diagonal)] == [0] or values in ([0, 1], [1, 0])
    no_ends = any(
        whole_number(cell) is None and not cell.isdigit() for row in rows for cell in row[:2]
    )
    certain = no_ends or size > 9 or (typical and size > 3)
    if size > 2 and not certain and (typical or (size > 3 and not named)):
        raise ValueError(
            f"this may be an adjacency matrix of {size} nodes or an edge list; for a matrix, pass "
            f"{options.hint('axis')}, and for a list, its columns as {options.hint('ends')}"
        )
    return size > 2 and certain
