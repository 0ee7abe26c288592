"""Reads edge lists."""

import re
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import edge_columns, layout
from .cells import folded, whole
from .edge_columns import Options
from .files import shown
from .records import Edges
from .table import Table

_LEADING_ZERO = re.compile(rb"0(?<![\w.:/+-]0)\d")
# After names, a # may be part of one, unless spaces separate the cells.
_AFTER_NUMBERS = re.compile(rb"(?m)^([-+\d.,; \t]*\d)[ \t]+[#%].*")
_AFTER_NAMES = re.compile(rb'[ \t][#%][ \t][^"\n]*(?=\n)')


def read_edges(text: bytes, options: Options, known: NDArray[Any] | None = None) -> Edges:
    """Numbers the nodes in the order of their ids or, if given, of the `known` ids."""
    table = Table(text, "reading an edge list")
    _drop_trailing_comments(table)
    sure = edge_columns.start(table, options.header)
    if known is not None and options.header is None:
        if not sure and set(table.first.cells[:2]).isdisjoint(known):
            edge_columns.start(table, True)
        elif edge_columns.is_guessed(table) and not set(table.names[:2]).isdisjoint(known):
            edge_columns.start(table, False)
        sure = True
    weight = edge_columns.chosen_weight(table, options)
    ends = edge_columns.ends(table, weight)
    if weight is None:
        weight = edge_columns.implied_weight(table, options, ends)

    index, ids = _read_ends(table, ends, only=ends if options.weight is False else None)
    if ids.dtype == object:
        _check_names(table, ends, index, ids)
        if options.header is None:
            _check_header(table, index, ids, sure, options.header_hint)
        if known is None:
            _warn_of_near_twins(ids)
    if known is not None:
        index, ids = _positions(table, ends, index, ids, known)[index], known
    values = None
    if weight is not None:
        fix = f"correct it, or skip the weights with {options.no_weight_hint}"
        values = table.numbers([weight], np.float64 if known is None else np.float32, fix)[:, 0]
    return Edges(index, values, (len(ids), len(ids)), node_ids=ids)


def _drop_trailing_comments(table: Table) -> None:
    if b"#" in table.text or b"%" in table.text:
        table.text = _AFTER_NUMBERS.sub(rb"\1", table.text)
        if table.separator == " ":
            table.text = _AFTER_NAMES.sub(b"", table.text)
        table.head = layout.head(table.text, table.separator)


def _read_ends(
    table: Table, ends: list[int], only: list[int] | None
) -> tuple[NDArray[Any], NDArray[Any]]:
    """(edge index, sorted ids)"""
    cells = table.first.cells
    plain = all(end < len(cells) and cells[end].isdigit() for end in ends)
    if plain and not _LEADING_ZERO.search(table.text):
        table.parse([], only)
        columns = [table.column(end) for end in ends]
        if all(column.dtype == np.int64 for column in columns):
            codes, ids = table.pandas.factorize(np.concatenate(columns), sort=True)
            return codes.reshape(2, -1), ids

    table.parse(ends, only)
    (sources, names), (targets, more) = map(table.distinct, ends)
    index = np.stack([sources, targets + len(names)])
    names += more
    numbers = [whole(name) for name in names]
    if None in numbers:
        values = np.array(names, dtype=object)
    else:
        try:
            values = np.array(numbers, dtype=np.int64)
        except OverflowError:
            values = np.array([str(number) for number in numbers], dtype=object)
    codes, ids = table.pandas.factorize(values, sort=True)
    return codes[index], ids


def _error(table: Table, ends: list[int], marked: NDArray[Any], problem: str) -> ValueError:
    """About the first cell that `marked`, [2, E], marks."""
    row, side = divmod(int(marked.T.argmax()), 2)
    return table.error(row, ends[side], problem)


def _check_names(table: Table, ends: list[int], index: NDArray[Any], ids: NDArray[Any]) -> None:
    # If ids start with a comment's mark, rows that start with such an id have been skipped.
    marks = {text[0]: line for line, text in table.comments[::-1] if re.match(r".\w", text)}
    for code, name in enumerate(ids):
        if not name:
            problem = "is not an id; each edge needs a source and a target"
        elif "\n" in name:
            problem = "runs over several lines; close the quote"
        elif name[0] in marks:
            problem = f"starts like the comment in line {marks[name[0]]}; quote ids that start so"
            if b'"' + name.encode() in table.text:
                continue
        else:
            continue
        raise _error(table, ends, index == code, problem)


def _warn_of_near_twins(ids: NDArray[Any]) -> None:
    """Not an error, since ids such as hashes do differ by case alone."""
    seen: dict[str, str] = {}
    for name in ids:
        if (twin := seen.setdefault(folded(name), name)) != name:
            message = f"the ids {shown(twin)} and {shown(name)} look alike, but are different nodes"
            warnings.warn(message, stacklevel=6)
            return


def _check_header(
    table: Table, index: NDArray[Any], ids: NDArray[Any], sure: bool, hint: str
) -> None:
    """A header's names are not nodes, and a first edge usually meets another."""
    if table.header:
        repeats = np.isin(ids, table.names)[index].all(axis=0)
        if repeats.any():
            raise ValueError(
                f"line {table.row(int(repeats.argmax())).line} repeats the header in line "
                f"{table.header.line}; remove it or, if it is an edge, pass {hint}"
            )
    elif not sure and not np.isin(index[:, 1:], index[:, 0]).any():
        raise ValueError(
            f"line {table.first.line}, {shown(' '.join(table.first.cells))}, may be a header or an "
            f"edge, since its names occur nowhere else; say whether there is a header with {hint}"
        )


def _positions(
    table: Table, ends: list[int], index: NDArray[Any], ids: NDArray[Any], known: NDArray[Any]
) -> NDArray[Any]:
    """Where each of `ids` is in `known`. 7 and 7.0 match, if nothing matches exactly."""
    names = [str(name) for name in ids.tolist()]
    positions = table.pandas.Index(known, dtype=object).get_indexer(names)
    if (positions < 0).any():
        by_value = {whole(name): place for place, name in enumerate(known)} | {None: -1}
        for code in np.flatnonzero(positions < 0):
            positions[code] = by_value.get(whole(names[code]), -1)
    if (positions < 0).any():
        raise _error(table, ends, (positions < 0)[index], "is not an id in the node table")
    return positions
