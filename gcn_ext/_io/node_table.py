"""Reads node tables: a header, then a row for each node."""

import re
import warnings
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .cells import is_number, key, whole
from .labels import read_labels, read_split
from .layout import find_header, rows
from .records import Nodes
from .table import Table

# The usual names. Those of a later group count only if no earlier one is there.
_USUAL = {
    "--id-column": [("id", "nodeid"), ("node", "vertex", "vertexid"), ("name", "nodename")],
    "--label-column": [("label", "labels", "class", "classlabel"), ("category", "target"), ("y",)],
    "--split-column": [("split",), ("set", "subset", "partition")],
}
_ROW_NUMBER = ("", "Unnamed: 0")  # as pandas and R save it
_RESET_INDEX = ("index", "level_0")  # as pandas names it
_MASK = re.compile(r"is(train|val|valid|test)|(train|val|valid|test)(mask|idx)")
_FEATURE_FIX = (
    "correct it or, if the column is no feature, name it with --ignore, --id-column or "
    "--label-column"
)


class Columns(NamedTuple):
    id: str | None
    label: str | None
    split: str | None
    ignore: Sequence[str]
    features: Sequence[str] | None
    # The id, label and split columns of a model's training data. A table need not have them.
    earlier: Sequence[str | None] = (None, None, None)


def read_nodes(text: bytes, columns: Columns, needs_ids: bool) -> Nodes:
    table = Table(text, "reading a node table")
    _start(table, columns)
    _check_comments(table)
    names = table.names
    keys = {key(name) for name in names}
    earlier = [name if name and key(name) in keys else None for name in columns.earlier]
    exact = {name: column for column, name in enumerate(names)}
    features = [
        exact[name] if name in exact else table.find(name, "a feature of the model")
        for name in columns.features or ()
    ]
    given = {
        flag: table.find(name, flag)
        for chosen in (earlier, columns[:3])
        for flag, name in zip(_USUAL, chosen, strict=True)
        if isinstance(name, str)
    }
    taken = {*features, *given.values(), *(table.find(name, "--ignore") for name in columns.ignore)}
    id_, label, split = (
        given[flag] if flag in given else _usual(names, flag, taken) for flag in _USUAL
    )
    first_is_free = 0 not in (*taken, label, split)
    if id_ is None and first_is_free and (names[0] in _ROW_NUMBER or _ends_in_id(names[0])):
        id_ = 0
    if id_ is None and needs_ids:
        raise ValueError("no column is called id; name the one the edges use with --id-column")

    roles = [column for column in (id_, label, split) if column is not None]
    table.parse(roles)
    if columns.features is None:
        features = [i for i in range(len(names)) if i not in taken and i not in roles]
        features = [i for i in features if _is_feature(table, i)]
        if id_ is None and features[:1] == [0] and len(table) > 20 and _could_be_ids(table, 0):
            warnings.warn(
                f"the column {names[0]!r} is taken as a feature, though it looks like ids; if it "
                "is, name it with --id-column",
                stacklevel=2,
            )
    ids = np.arange(len(table)) if id_ is None else _read_ids(table, id_)
    values = table.numbers(features, np.float32, _FEATURE_FIX) if features else None
    if label is None:
        labels, classes = np.full(len(table), -1, dtype=np.int64), list[str]()
    else:
        labels, classes = read_labels(table, label)
    parts = None if split is None else read_split(table, split)
    feature_names = [names[i] for i in features] if columns.features is None else columns.features
    return Nodes(ids, values, labels, classes, parts, list(feature_names))


def _start(table: Table, columns: Columns) -> None:
    known = {name for groups in _USUAL.values() for group in groups for name in group}
    known |= {
        key(name) for name in (*columns[:3], *columns.earlier, *(columns.features or ())) if name
    }
    head = table.head

    def score(cells: list[str]) -> int:
        return len(known.intersection(map(key, cells)))

    place = find_header(head, score)
    commented = table.commented_header()
    if place is None and commented and score(commented.cells):
        table.start(0, commented)
    else:
        if place is None:
            width = len(head[-1].cells)
            place = next(i for i, row in enumerate(head) if len(row.cells) >= width)
            numbers = [cell for cell in head[place].cells if is_number(cell)]
            counted = len(numbers) > 2 and numbers == [str(i) for i in range(len(numbers))]
            if numbers and not counted and not score(head[place].cells):
                raise ValueError(
                    f"line {head[place].line} holds numbers, but a node table starts with a "
                    "header that names its columns, such as id,label,f1,f2"
                )
        table.start(place + 1, head[place])
    for name, count in Counter(table.names).items():
        if name and count > 1:
            raise ValueError(f"the header has {count} columns called {name!r}; rename them")


def _check_comments(table: Table) -> None:
    """A row whose first cell starts like a comment must not vanish."""
    header = table.header.line if table.header else 0
    for line, text in table.comments:
        if line > header and table.separator != " " and re.match(r".[^\s#%]", text):
            cells = next(rows(text.encode(), table.separator)).cells
            if 1 < len(cells) <= table.width <= text.count(table.separator) + 1:
                raise ValueError(
                    f"line {line} may be a comment or a node; put its first cell in quotes or, "
                    f"for a comment, a space after the {text[0]}"
                )


def _usual(names: list[str], flag: str, taken: set[int]) -> int | None:
    keys = [key(name) for name in names]
    for group in _USUAL[flag]:
        found = [i for i, name in enumerate(keys) if name in group and i not in taken]
        if len(found) > 1:
            both = " and ".join(repr(names[i]) for i in found)
            raise ValueError(f"there are columns {both}; choose one with {flag}")
        if found and not (group == ("y",) and "x" in keys):  # a coordinate
            return found[0]
    return None


def _ends_in_id(name: str) -> bool:
    return re.search(r"[\W_](?i:id)$|[a-z]I[dD]$", name) is not None


def _is_feature(table: Table, column: int) -> bool:
    name = table.names[column]
    if _MASK.fullmatch(key(name)):
        raise ValueError(
            f"the column {name!r} looks like part of a split; give the split as one column, "
            "called split, of train, val and test, or skip this one with --ignore"
        )
    if name not in _ROW_NUMBER:
        return not (name in _RESET_INDEX and _could_be_ids(table, column))
    codes, cells = table.distinct(column)
    if column and any(cells):
        row = int(np.array([bool(cell) for cell in cells])[codes].argmax())
        raise table.error(row, column, "is in a column without a name; name it in the header")
    return False


def _could_be_ids(table: Table, column: int) -> bool:
    values = table.column(column)
    return values.dtype.kind == "i" and len(np.unique(values)) == len(values)


def _read_ids(table: Table, column: int) -> NDArray[Any]:
    codes, names = table.distinct(column)
    ids = np.array(names, dtype=object)[codes]
    numbers = [whole(name) for name in names]
    same = ids if None in numbers else np.array(numbers, dtype=object)[codes]
    for code, name in enumerate(names):
        if not name or "\n" in name:
            raise table.error(int((codes == code).argmax()), column, "is not an id")
    repeated = table.pandas.Index(same, dtype=object).duplicated()
    if repeated.any():
        row = int(repeated.argmax())
        first = table.row(int((same == same[row]).argmax())).line
        raise table.error(row, column, f"repeats the id in line {first}")
    if key(ids[-1]) in ("total", "totals", "grandtotal"):
        raise table.error(len(ids) - 1, column, "looks like a row of sums; remove or rename it")
    return ids
