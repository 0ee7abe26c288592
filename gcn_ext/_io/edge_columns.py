"""Decides whether an edge list has a header, and which columns hold the ends and the weight."""

import re
from typing import NamedTuple

from .cells import is_number, key
from .layout import find_header
from .table import Table


def _end(words: str, number: int) -> re.Pattern[str]:
    return re.compile(
        rf"(node|id)?({words})(node)?(id|name|idx|index)?|(node|id|vertex)(id)?{number}"
    )


_SOURCE = _end("source|src|from|start|origin|sender", 1)
_TARGET = _end("target|tgt|trg|dst|dest|destination|to|end|receiver|recipient", 2)
_WEIGHTS = (re.compile(r"(edge|link)?(weights?|wt|w)"), re.compile(r"value|strength"))
_NUMERIC = re.compile(r"[-+]?\d[-+\d.,;\se]*")  # a number, or a row with another separator
_TIME = re.compile(r"time|date|year|ts$")
_ROW_NUMBER = re.compile(r"|id|index|edgeid|edge|row|unnamed0")

# The hints of Options, for the command.
FLAGS = "--edge-header or --no-edge-header", "--weight-column", "--weight-column none"


class Options(NamedTuple):
    """The caller's choices, and their spellings for messages."""

    header: bool | None
    weight: str | int | bool | None
    header_hint: str = "header=True or header=False"
    weight_hint: str = "weight="
    no_weight_hint: str = "weight=False"


def start(table: Table, header: bool | None) -> bool:
    """Sets the table's header and first row. False if only the ids can tell that it has none."""
    head = table.head
    if header is False:
        table.start(0, None)
        return True
    known = find_header(head, _score)
    if known is not None:
        table.start(known + 1, head[known])
        return True
    commented = table.commented_header()
    if commented and not header and _score(commented.cells):
        table.start(0, commented)
        return True

    first = _below_titles(table)
    cells, below = head[first].cells, [row.cells for row in head[first + 1 :]]
    numeric = any(map(is_number, cells))
    # Words above a column of numbers are a header.
    above_numbers = below and any(
        2 * sum(column < len(row) and is_number(row[column]) for row in below) > len(below)
        for column in range(len(cells))
    )
    if header or (above_numbers and not numeric):
        table.start(first + 1, head[first])
        return True
    table.start(first, None)
    return numeric or not below


def is_guessed(table: Table) -> bool:
    """Whether the header is one only because words stand above numbers."""
    return table.header is not None and not _score(table.names)


def ends(table: Table, weight: int | None) -> list[int]:
    """[source, target]"""
    if table.width < 2:
        raise ValueError(
            f"line {(table.header or table.first).line} has one cell, but an edge needs a source "
            "and a target, parted by a comma, a semicolon, a tab or spaces"
        )
    found = _ends(table.names, weight) if table.names else [i for i in range(3) if i != weight][:2]
    if max(found) >= table.width or weight in found:
        raise ValueError(
            f"column {(weight or 0) + 1} holds the weights, so two others must hold the source and "
            "the target"
        )
    return found


def chosen_weight(table: Table, options: Options) -> int | None:
    """The column that the caller or the header names."""
    weight = options.weight
    if weight is None or weight is True:
        return _weight_named(table.names)
    if weight is False:
        return None
    if isinstance(weight, str):
        return table.find(weight, options.weight_hint)
    if not 0 <= weight < table.width:
        raise ValueError(
            f"there is no column {weight} ({options.weight_hint}); "
            f"the columns count from 0 to {table.width - 1}"
        )
    return weight


def implied_weight(table: Table, options: Options, used: list[int]) -> int | None:
    """The column after the ends, where no header says what it is."""
    column = max(used) + 1
    cells = [
        "".join(row.cells[column : column + 1])
        for row in table.head
        if row.line >= table.first.line
    ]
    if options.weight is True:
        if column >= table.width:
            raise ValueError("the file has no column of weights after the source and target")
        return column
    if options.weight is False or column >= table.width:
        return None
    # A comment describes the columns loosely: "cost" or "sign" is no proof of no weight.
    header = None if table.header and table.header.line in dict(table.comments) else table.header
    if _score(table.names) and (header or _TIME.search(key(table.names[column]))):
        return None
    if any(cell.startswith("{") and cell != "{}" for cell in cells):
        raise ValueError(
            f"column {column + 1} holds networkx's attribute dictionaries; save the graph with "
            f"write_weighted_edgelist, or skip them with {options.no_weight_hint}"
        )
    # A column with only the odd number in it is a broken column of weights, and is reported.
    if not any(is_number(cell) or cell.lower().lstrip("-") in ("nan", "inf") for cell in cells):
        return None
    if header:
        raise ValueError(
            f"line {header.line}: column {table.names[column]!r} may hold weights; "
            f"name it with {options.weight_hint}, or skip it with {options.no_weight_hint}"
        )
    return column


def _below_titles(table: Table) -> int:
    """The first row of the table. Lines that could be edges are never taken for titles."""
    head = table.head
    count = next((i for i, row in enumerate(head) if _NUMERIC.fullmatch(row.cells[0])), len(head))
    if 0 < count < len(head) and all(is_number(row.cells[0]) for row in head[count:]):
        # Only words stand above numeric ids. The last may be a header, or an edge from a name.
        last, width = head[count - 1], len(head[count].cells)
        titles = count - (len(last.cells) == width)
        if titles < count and table.is_apart(count) and any(map(is_number, last.cells)):
            raise ValueError(
                f"line {last.line} may be a title or an edge; start it with # or remove the "
                "empty line below it"
            )
        if table.is_apart(titles) or all(len(row.cells) != width for row in head[:titles]):
            return titles
    # Among names, a title is a single cell with an empty line below.
    count = next((i for i, row in enumerate(head) if len(row.cells) > 1), 0)
    return count if table.is_apart(count) and not _NUMERIC.fullmatch(head[0].cells[0]) else 0


def _first(pattern: re.Pattern[str], names: list[str]) -> int | None:
    # Units are dropped, and source wins over start.
    keys = [key(re.sub(r"[(\[].*", "", name)) for name in names]
    found = [i for i, name in enumerate(keys) if pattern.fullmatch(name)]
    return min(found, key=lambda i: keys[i] in ("start", "end", "id1", "id2"), default=None)


def _weight_named(names: list[str]) -> int | None:
    return next((i for i in (_first(p, names) for p in _WEIGHTS) if i is not None), None)


def _score(names: list[str]) -> int:
    if _first(_SOURCE, names) is None or _first(_TARGET, names) is None:
        return 0
    if any(map(is_number, names)):  # an edge from a node called start to one called end
        return 0
    return 1 + (_weight_named(names) is not None)


def _ends(names: list[str], weight: int | None = None) -> list[int]:
    named = [_first(_SOURCE, names), _first(_TARGET, names)]
    free = [i for i in range(len(names) + 2) if i not in (*named, weight)]
    if len(names) > 2 + (weight is not None) and _ROW_NUMBER.fullmatch(key(names[0])):
        free = [i for i in free if i]
    return [free.pop(0) if column is None else column for column in named]
