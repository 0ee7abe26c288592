"""Reads node tables: a row for each node."""

import re
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .cells import are_counted, is_number, name_key, whole_number
from .edge_columns import is_named
from .labels import read_labels, read_split
from .layout import rows
from .records import Array, NodeData
from .table import Table

# A later group of names counts only if the table has none of an earlier one. In training, a first
# column such as customer_id is preferred to one called name.
_USUAL_NAMES = {
    "id": [("id", "nodeid"), ("node", "vertex", "vertexid"), ("name", "nodename")],
    "label": [("label", "labels", "class", "classlabel"), ("category", "target"), ("y",)],
    "split": [("split",), ("set", "subset", "partition")],
}
_ROW_NUMBER = ("", "Unnamed: 0")  # as pandas and R save it
_MASK = re.compile(r"is(train|val|valid|test)|(train|val|valid|test)(mask|idx)")
ID_NAME = re.compile(r"[\W_](?i:id)(\(\w+\))?$|[a-z]I[dD]$")


def read_numbers(table: Table, features: dict[str, int]) -> tuple[Any, dict[str, str]]:
    fix = "correct it or, if the column is no feature, name it with --ignore"
    return np.column_stack([table.finite(i, np.float32, fix) for i in features.values()]), {}


class Columns(NamedTuple):
    id_column: str | int | None = None
    label_column: str | int | None = None
    split_column: str | int | None = None
    ignore: Sequence[str | int] = ()
    header: bool | None = None
    feature_names: Sequence[str] | None = None  # selects and orders the features
    # The id, label and split columns of a model's training data. A table need not have them.
    trained_roles: Sequence[str | None] = (None, None, None)
    # Gives the features of the named columns, and the reason for each that it leaves out.
    read: Callable[[Table, dict[str, int]], tuple[Any, dict[str, str]]] = read_numbers

    @property
    def roles(self) -> tuple[str | int | None, ...]:
        return self.id_column, self.label_column, self.split_column


def read_nodes(table: Table, columns: Columns, needs_ids: bool) -> NodeData:
    _find_header(table, columns)
    names, keys = table.names, set(map(name_key, table.names))
    if absent := [name for name in columns.feature_names or () if name_key(name) not in keys]:
        table.problems.append(f"the model needs columns called {', '.join(map(repr, absent))}")
    features = {n: table.find(n, "feature") for n in columns.feature_names or () if n not in absent}
    trained_roles = [
        name if name and name_key(name) in keys else None for name in columns.trained_roles
    ]
    roles = {
        role: table.find(name, f"--{role}-column")
        for chosen in (trained_roles, columns.roles)
        for role, name in zip(_USUAL_NAMES, chosen, strict=True)
        if name is not None
    }
    unused = {table.find(name, "--ignore"): "--ignore" for name in columns.ignore}
    if not table.header and table.width == 2 and not features:  # a file of labels
        free = [i for i in (0, 1) if i not in {*roles.values(), *unused}]
        roles |= zip([role for role in ("id", "label") if role not in roles], free, strict=False)
    for role in ("label", "split", "id"):
        taken = {*features.values(), *roles.values(), *unused}
        if role not in roles and (column := _usual_column(table, role, taken, columns)) is not None:
            roles[role] = column
    if "label" in roles and columns.label_column is None and columns.feature_names is None:
        _check_usual_label(table, roles["label"], "id" in roles)
    if needs_ids and "id" not in roles:
        # A first column whose words all differ is a safe guess: if it is wrong, no edge will match.
        if 0 in taken or sum(not is_number(c) for c in table.values(0)) < max(len(table.sample), 3):
            table.problems.append("no column is called id; name the edges' one with --id-column")
        else:
            roles["id"] = 0

    table.parse(list(roles.values()))
    if not table.header and table.separator != " ":
        table.flag_short_rows(table.width - 1)
    for column, name in enumerate(names):
        if column in {*roles.values(), *unused} or name in features:
            continue
        if columns.feature_names is not None:
            unused[column] = "not in the model"
        elif _is_feature(table, column):
            features[name] = column
        elif name or not column:
            unused[column] = "row numbers"
    values, dropped = columns.read(table, features) if features else (None, {})
    ids = _read_ids(table, roles["id"]) if "id" in roles else np.arange(len(table))
    table.flag_sums()
    nodes = NodeData(ids, values, np.full(len(table), -1, dtype=np.int64), [])
    if "label" in roles:
        nodes.labels, nodes.classes = read_labels(table, roles["label"])
    nodes.split = read_split(table, roles["split"]) if "split" in roles else None
    table.check()
    nodes.feature_names = [name for name in features if name not in dropped]
    nodes.roles = {role: names[roles[role]] for role in _USUAL_NAMES if role in roles}
    nodes.left_out = {names[column]: reason for column, reason in unused.items()} | dropped
    return nodes


def _find_header(table: Table, columns: Columns) -> None:
    given = (*columns.roles, *columns.trained_roles, *(columns.feature_names or ()))
    known = {name for groups in _USUAL_NAMES.values() for group in groups for name in group}
    known |= {name_key(name) for name in given if isinstance(name, str) and not name.isdecimal()}
    # A model that was trained without a header knows its columns as "position 0" and so on.
    unnamed = columns.header is False or (columns.header is None and "position0" in known)
    if unnamed or not table.start_below(lambda row: len(known.intersection(map(name_key, row)))):
        head = table.head
        place = next(i for i, row in enumerate(head) if len(row.cells) >= len(head[-1].cells))
        table.start(place, None)
        if not unnamed and (columns.header or _starts_with_header(table, columns, known)):
            table.start(place + 1, head[place])
    table.names = [*map(table.name, range(table.width))]
    for name, count in Counter(table.names).items():
        if name and count > 1:
            table.problems.append(f"the header has {count} columns called {name!r}; rename them")
    # A node whose first cell starts with # or % would otherwise be skipped as a comment.
    for line, text in table.comments:
        if line > table.top.line and table.separator != " " and re.match(r".[^\s#%]", text):
            cells = next(rows(text.encode(), table.separator)).tidied().cells
            if 1 < len(cells) <= table.width <= text.count(table.separator) + 1:
                fix = f"put its first cell in quotes or, for a comment, a space after the {text[0]}"
                raise ValueError(f"line {line} may be a comment or a node; {fix}")


def _starts_with_header(table: Table, columns: Columns, known: set[str]) -> bool:
    """Decides about a first row that may have no known name. It raises if in doubt."""
    top, *below = table.sample
    numbers = [cell for cell in top if is_number(cell)]
    recurs = len(top) == 2 and any(row[1] == top[1] for row in below)  # as a label, unlike a name
    if not recurs and known.intersection(map(name_key, top)):
        return True
    if not recurs and (not numbers or are_counted(numbers)):
        over_numbers = [any(map(is_number, column)) for column in zip(*below, strict=True)]
        is_alike = over_numbers in ([False, False], [bool(numbers), False])
        if is_alike and top[0] and not ID_NAME.search(top[0]):
            fix = "say which with --header or --no-header"
            raise ValueError(f"line {table.first.line} may be a header or a node's label; {fix}")
        if len(numbers) != 2:
            return True
    is_labels = len(top) == 2 and all(whole_number(cell) is not None for cell in numbers)
    if not is_labels and not str(columns.label_column).isdecimal():
        fix = "add one, such as id,label,f1,f2, or pass --header or --no-header"
        raise ValueError(f"line {table.first.line} holds numbers, so it may be no header; {fix}")
    return False


def _usual_column(table: Table, role: str, taken: set[int], columns: Columns) -> int | None:
    names, keys = table.names, [name_key(name) for name in table.names]
    first = next((i for i, name in enumerate(names) if name not in _ROW_NUMBER), 0)
    first_is_id = role == "id" and first not in taken and ID_NAME.search(names[first])
    for group in _USUAL_NAMES[role][: 2 if first_is_id and columns.feature_names is None else 3]:
        found = [i for i, name in enumerate(keys) if name in group and i not in taken]
        if len(found) > 1:
            both = " and ".join(repr(names[i]) for i in found)
            raise ValueError(f"there are columns {both}; choose one with --{role}-column")
        if found and not (group == ("y",) and "x" in keys):  # beside x, y is a coordinate
            return found[0]
    return first if first_is_id else 0 if role == "id" and first and 0 not in taken else None


def _check_usual_label(table: Table, column: int, has_ids: bool) -> None:
    """An edge list has a column called target too, and Gephi's Label holds the nodes' names."""
    name, fix = table.names[column], "name the column of classes with --label-column"
    if name_key(name) == "target" and is_named(table.names) and not has_ids:
        raise ValueError(f"this looks like an edge list; give the node table before it, or {fix}")
    if len(table.values(column)) == len(table.sample) > 20:
        raise ValueError(f"the column {name!r} differs from row to row; {fix}, or --ignore it")


def _is_feature(table: Table, column: int) -> bool:
    name, values = table.names[column], table.column(column)
    if _MASK.fullmatch(name_key(name)):
        fix = "give the split as one column of train, val and test, or use --ignore on this one"
        table.problems.append(f"the column {name!r} looks like part of a split; {fix}")
    if column and not name:
        problem = "is in a column without a name; name it in the header"
        table.flag(column, ~table.pandas.isna(values), problem)
    numbered = values.dtype.kind == "i" and len(np.unique(values)) == len(values)
    if name in _ROW_NUMBER or (numbered and name in ("index", "level_0")):  # from reset_index
        return False
    if numbered and not column and len(table) > 20:
        message = f"the feature {name!r} looks like ids; if it is, name it with --id-column"
        warnings.warn(message, stacklevel=2)
    return True


def _read_ids(table: Table, column: int) -> Array:
    codes, names = table.distinct(column)
    ids = same = np.array(names, dtype=object)[codes]
    if all(whole_number(name) is not None for name in names):
        same = np.array([*map(whole_number, names)], dtype=object)[codes]
    broken = np.array([not name or "\n" in name for name in names])[codes]
    table.flag(column, broken, "is not an id")
    if (repeated := table.pandas.Index(same, dtype=object).duplicated() & ~broken).any():
        first = table.row(int((same == same[repeated.argmax()]).argmax())).line
        fix = "keep one row for each node, or pass --id-column, --ignore or --header"
        table.flag(column, repeated, f"repeats the id in line {first}; {fix}")
    return ids
