"""Reads the edges in a table, and matches a graph's nodes to those of a node table."""

import re
import warnings
from collections.abc import Callable

import numpy as np

from .._words import listed, shown
from . import edge_columns, layout, text_matrix
from .cells import folded, is_number, whole_number
from .records import Array, Edges, Options
from .symmetry import mirrored, symmetrized
from .table import Table

_LEADING_ZERO = re.compile(rb"0(?<![\w.:/+-]0)\d")
# Comments at the end of a row. A # after a name may be part of that name, so there it starts a
# comment only in a file whose cells are separated by spaces.
_COMMENT_AFTER_NUMBERS = re.compile(rb"(?m)^([-+\d.,; \t]*\d)[ \t]+[#%].*")
_COMMENT_AFTER_NAMES = re.compile(rb'[ \t][#%][ \t][^"\n]*(?=\n)')
# How KONECT and SNAP say, in the first line, what kind of graph follows.
_DECLARED = re.compile(r"% *(sym|asym|bip)\b|# *(Undirected) graph\b")
# Excel shortens long numbers to 1.23457E+17, and a float holds only 16 digits.
_ROUNDED = re.compile(r"\d[.,]\d{1,5}E\+1[1-5]|\d([.,]\d+)?[eE]\+(1[6-9]|[2-9]\d)")
_GAPS = {"NULL", "NaN", "\\N", "#N/A", "#REF!", "#VALUE!", "#NAME?"}
_IS_UNDIRECTED = {"directed": False, "undirected": True, "mutual": True, "": False}


def read_edges(table: Table, options: Options, known: Array | None = None) -> Edges:
    """Numbers the nodes in the order of their ids or, if given, of the `known` ids."""
    names = set() if known is None else set(map(str, known))
    if b"#" in table.text or b"%" in table.text:
        table.text = _COMMENT_AFTER_NUMBERS.sub(rb"\1", table.text)
        if table.separator == " ":
            table.text = _COMMENT_AFTER_NAMES.sub(b"", table.text)
        table.head = layout.head(table.text, table.separator)
    header_is_certain = edge_columns.start(table, options)
    found = _DECLARED.match(table.comments[0][1]) if table.comments else None
    kind = found[1] or "sym" if found else ""
    weight = edge_columns.named_weight(table, options)
    ends_are_named = edge_columns.is_named(table.names)
    named = bool(kind) or weight is not None or ends_are_named
    if not options.names_an_end:
        edge_columns.refuse_adjacency_list(table)
    if matrix := text_matrix.read_edges(table, options, looks_like_list=named):
        return matched(matrix, known, options)
    if names and options.header is None and not named and (table.header or not header_is_certain):
        edge_columns.start(table, options._replace(header=names.isdisjoint(table.top.cells[:2])))
    ends = edge_columns.ends(table, options, weight, names)
    if weight is None:
        certain = bool(names) or options.names_an_end or ends_are_named
        weight = edge_columns.implied_weight(table, options, ends, certain)

    used = ends if weight is None else [*ends, weight]
    # Without a header, a row may end in further cells if the options show that none is needed.
    is_ragged = options.weight is False or None not in (options.source, options.target)
    index, ids = _read_ends(table, ends, used if is_ragged and not table.header else None, options)
    if options.header is None and not table.header:
        _check_sizes(table, index, options)
    # Among names, "Total" may be a node.
    if 0 not in ends or is_number(table.sample[0][0]) or "" in ids[index[:, -1]].tolist():
        table.flag_sums()
    fix = "correct it, or remove a row of units or sums"
    values = None if weight is None else table.finite(weight, np.float32 if names else float, fix)
    if ids.dtype == object:
        _check_names(table, ends, index, ids)
        if options.header is None:
            _check_header(table, index, ids, header_is_certain or bool(names), options)
        if not names and not options.exact_ids and (doubt := _suspicious_ids(ids)):
            raise ValueError(f"{doubt}; correct the file, or pass {options.hint('exact ids')}")
    reading = f"source {table.name(ends[0])}, target {table.name(ends[1])}, "
    reading += "no weight" if weight is None else f"weight {table.name(weight)}"
    both_ways, types = _undirected_rows(table)
    used, reading = used + types, reading + f"; {np.sum(both_ways)} undirected rows" * len(types)
    if unused := [table.name(i) or "row numbers" for i in range(table.width) if i not in used]:
        reading += f"; left out: {listed(unused)}"
    edges = Edges(index, values, (len(ids), len(ids)), False, ids, reading)
    edges = mirrored(_with_sides(edges, table, ends, options, kind == "bip"), both_ways)

    def flag(unknown: Array, problem: str) -> None:
        table.flag(ends, unknown[:, : len(table)], f"is not an id in the node table; {problem}")
        table.check()

    edges = matched(edges, known, options, flag)
    if kind == "sym":
        return symmetrized(edges)._replace(reading=f"{reading}; undirected, as the file says")
    return edges


def _read_ends(
    table: Table, ends: list[int], only: list[int] | None, options: Options
) -> tuple[Array, Array]:
    """The edges as [2, E] places in the sorted ids, and those ids."""
    if all(table.sample[0][end].isdigit() for end in ends) and not _LEADING_ZERO.search(table.text):
        table.parse([], only)
        if all(table.column(end).dtype.kind == "i" for end in ends):
            values = np.stack([*map(table.column, ends)])
            if values.min() >= 0 and values.max() < 4 * values.size:  # a lookup beats hashing
                used = np.zeros(int(values.max()) + 1, bool)
                used[values] = True
                return (used.cumsum(dtype=np.int32) - 1)[values], np.flatnonzero(used)
            codes, ids = table.pandas.factorize(values.ravel(), sort=True)
            return codes.reshape(2, -1), ids.astype(np.int64)
        table.problems.clear()
    table.parse(ends, only)
    (sources, first), (targets, second) = map(table.distinct, ends)
    values = np.array(first + second, dtype=object)
    if not options.exact_ids and (rounded := next(filter(_ROUNDED.fullmatch, values), None)):
        fix = f"export the ids again as text, or pass {options.hint('exact ids')}"
        raise ValueError(f"the id {shown(rounded)} may be rounded, which merges nodes; {fix}")
    if all(whole_number(name) is not None for name in values):
        values = np.array([*map(whole_number, values)], dtype=object)
        fits = values.min() >= -(2**63) and values.max() < 2**63
        values = values.astype(np.int64) if fits else values.astype(str).astype(object)
    codes, ids = table.pandas.factorize(values, sort=True)
    return codes[np.stack([sources, targets + len(first)])], ids


def _undirected_rows(table: Table) -> tuple[Array | bool, list[int]]:
    """Gephi gives each row a type. Also returns that column, if there is one."""
    for column in [i for i, n in enumerate(table.names) if edge_columns.matches("(edge)?type", n)]:
        codes, types = table.distinct(column)
        if {"directed", "undirected"} & {*map(folded, types)}:
            found = np.array([_IS_UNDIRECTED.get(folded(cell), -1) for cell in types])[codes]
            table.flag(column, found < 0, "is neither Directed nor Undirected")
            return found > 0, [column]
    return False, []


def _with_sides(
    edges: Edges, table: Table, ends: list[int], options: Options, is_bipartite: bool
) -> Edges:
    """Keeps user 1 and film 1 apart, where the sources and the targets are numbered separately."""
    table.check()
    ids, names = np.asarray(edges.node_ids), [table.names[i] for i in ends] if table.names else []
    declared = re.findall(r":(?:START|END)_ID\((\w+)\)", "".join(names))
    said: bool | None = is_bipartite or len(set(declared)) == 2
    if not said and not declared and not edge_columns.are_one_kind(names):
        said = None
    sides = declared if len(declared) == 2 else names or ["left", "right"]
    if said is False and not options.bipartite:
        return edges
    used = np.zeros((2, len(ids)), bool)
    used[0, edges.ends[0]] = used[1, edges.ends[1]] = True
    if not options.two_kinds(sides, ids[used.all(0)].tolist(), said):
        return edges
    ids = np.array([f"{s}:{n}" for s, u in zip(sides, used, strict=True) for n in ids[u]], object)
    index = np.take_along_axis(used.cumsum().reshape(2, -1) - 1, edges.ends, axis=1)
    reading = f"{edges.reading}; two kinds of node, with ids like {ids[0]}"
    return Edges(index, edges.weight, (len(ids), len(ids)), False, ids, reading)


def _check_names(table: Table, ends: list[int], index: Array, ids: Array) -> None:
    words = np.array([not is_number(name) for name in ids])[index]
    if table.header and words[:, 0].all() and len(table) > 1 and not words[:, 1:].any():
        table.flag(ends[0], words[0], "stands above numbers; remove this row of units or notes")
    broken = np.array([not name or "\n" in name for name in ids])
    table.flag(ends, broken[index], "is not an id; give each edge two ends, and close each quote")
    # If ids start with a comment's mark, rows that start with such an id have been skipped.
    for mark, line in {c[0]: n for n, c in table.comments[::-1] if re.match(r".\w", c)}.items():
        bare = [name[:1] == mark and f'"{name}'.encode() not in table.text for name in ids]
        table.flag(ends, np.array(bare)[index], f"starts like the comment in line {line}; quote it")
    table.check()


def _suspicious_ids(ids: Array) -> str | None:
    """Describes ids that look like slips. They may be right: hashes can differ by case."""
    seen: dict[str, str] = {}
    words = {name for name in ids if not (name.isascii() and name.isdigit())}
    if odd := words if 5 * len(words) < len(ids) else words & _GAPS:
        return f"{listed(sorted(odd), 3)} may stand for a gap or a slip"
    for name in ids:
        if (twin := seen.setdefault(folded(name), name)) != name:
            return f"the ids {shown(twin)} and {shown(name)} may be one node or two"
    return None


def _check_sizes(table: Table, index: Array, options: Options) -> None:
    """Many programs write the numbers of nodes and edges first. Among few edges it is chance."""
    nodes, edges = table.sample[0][:2]
    may_count = len(table) > 10 and edges == str(len(table) - 1) and nodes.isdecimal()
    if may_count and int(nodes) >= len(np.unique(index[:, 1:])):
        fix = f"start it with # or, for an edge, pass {options.hint('no header')}"
        raise ValueError(f"line {table.first.line} may count the nodes and the edges; {fix}")


def _check_header(table: Table, index: Array, ids: Array, certain: bool, options: Options) -> None:
    """Raises if the header occurs again as an edge, or if the first edge may be a header."""
    hint = options.hint("header")
    repeats = table.pandas.Index(ids, object).isin(table.names)[index].all(axis=0)
    if table.text and repeats.any():
        line, fix = table.row(int(repeats.argmax())).line, f"remove it or, for an edge, pass {hint}"
        raise ValueError(f"line {line} repeats the header in line {table.top.line}; {fix}")
    if not certain and not np.isin(index[:, 1:], index[:, 0]).any():
        raise ValueError(
            f"line {table.first.line}, {shown(' '.join(table.first.cells))}, may be a header or an "
            f"edge, since its names occur nowhere else; say whether there is a header with {hint}"
        )


def matched(
    edges: Edges,
    known: Array | None,
    options: Options,
    flag: Callable[[Array, str], None] = lambda unknown, problem: None,
) -> Edges:
    """Numbers the nodes as the node table does. 7 and 7.0 match, if nothing matches exactly."""
    if known is None:
        return edges
    if edges.node_ids is None:
        numbers = np.array([whole_number(str(name)) for name in known])
        if edges.num_nodes != (len(known),) * 2:
            raise ValueError(f"the matrix has {edges.num_nodes[1]} rows, the table {len(known)}")
        if None not in numbers and np.ptp(numbers) < len(known) and (np.diff(numbers) < 0).any():
            raise ValueError("the matrix may follow the table's rows or its ids; sort the table")
        return edges._replace(reading=f"{edges.reading or 'a matrix'}, in the order of the table")
    names = [str(name) for name in edges.node_ids.tolist()]
    places = {str(name): place for place, name in enumerate(known)}
    positions = np.array([places.get(name, -1) for name in names], np.int64)
    if (positions < 0).any():
        by_value = {whole_number(name): place for name, place in places.items()} | {None: -1}
        for code in np.flatnonzero(positions < 0):
            positions[code] = by_value.get(whole_number(names[code]), -1)
    index, weight = positions[edges.ends], edges.weight
    if not (kept := (index >= 0).all(axis=0)).all():
        unknown = listed([shown(names[code]) for code in np.flatnonzero(positions < 0)], 3)
        found = f"{(~kept).sum()} of {kept.size} edges have an unknown node ({unknown})"
        if not options.skip_unknown or not kept.any():
            problem = f"{found}; add the nodes to the table, or check --id-column and --header"
            problem += "; --drop-unknown-edges leaves such edges out" if kept.any() else ""
            flag(index < 0, problem)
            raise ValueError(problem)
        warnings.warn(f"{found}, which the table lacks; they are left out", stacklevel=2)
        index, weight = index[:, kept], None if weight is None else weight[kept]
    return edges._replace(ends=index, weight=weight, num_nodes=(len(known),) * 2, node_ids=known)
