"""Reads the edges in delimited text."""

import re
import warnings

import numpy as np

from .._words import listed, shown
from . import edge_columns, layout, text_matrix
from .cells import folded, tidy, whole_number
from .records import Array, Edges, Options
from .symmetry import symmetrized
from .table import Table

_LEADING_ZERO = re.compile(rb"0(?<![\w.:/+-]0)\d")
# Comments at the end of a row. A # after a name may be part of that name, so there it starts a
# comment only in a file whose cells are separated by spaces.
_COMMENT_AFTER_NUMBERS = re.compile(rb"(?m)^([-+\d.,; \t]*\d)[ \t]+[#%].*")
_COMMENT_AFTER_NAMES = re.compile(rb'[ \t][#%][ \t][^"\n]*(?=\n)')


def read_edges(text: bytes, options: Options, known: Array | None = None) -> Edges:
    """Numbers the nodes in the order of their ids or, if given, of the `known` ids."""
    table, names = Table(text), set() if known is None else set(map(str, known))
    if b"#" in table.text or b"%" in table.text:
        table.text = _COMMENT_AFTER_NUMBERS.sub(rb"\1", table.text)
        if table.separator == " ":
            table.text = _COMMENT_AFTER_NAMES.sub(b"", table.text)
        table.head = layout.head(table.text, table.separator)
    header_is_certain = edge_columns.start(table, options)
    konect = re.match(rb"\s*% *(sym|asym|bip)\s", text)
    weight = edge_columns.named_weight(table, options)
    named = konect or weight is not None or edge_columns.is_named(table.names)
    if matrix := text_matrix.read_edges(table, options, looks_like_list=bool(named)):
        return matrix if known is None else _renumbered_as_table(known, matrix, table, [], options)
    if (
        names
        and options.header is None
        and not named
        and not (header_is_certain and not table.header)
    ):
        edge_columns.start(table, options._replace(header=names.isdisjoint(table.top.cells[:2])))
    ends = edge_columns.ends(table, options, weight, names)
    if weight is None:
        ends_are_certain = bool(names) or options.names_an_end or edge_columns.is_named(table.names)
        weight = edge_columns.implied_weight(table, options, ends, ends_are_certain)

    index, ids = _read_ends(table, ends, only=ends if options.weight is False else None)
    if 0 not in ends or table.sample[0][0].isdigit():  # else "Total" may name a node
        table.flag_sums()
    if ids.dtype == object:
        _check_names(table, ends, index, ids)
        if not names and (doubt := _suspicious_ids(ids)):
            warnings.warn(doubt, stacklevel=5)
        if options.header is None:
            _check_header(
                table, index, ids, header_is_certain or bool(names), options.hint("header")
            )
    fix, dtype = f"correct it, or pass {options.hint('no weight')}", np.float32 if names else float
    values = None if weight is None else table.finite(weight, dtype, fix)
    reading = f"source {table.name(ends[0])}, target {table.name(ends[1])}, "
    reading += "no weight" if weight is None else f"weight {table.name(weight)}"
    if unused := [table.name(i) for i in range(table.width) if i not in (*ends, weight)]:
        reading += f"; left out: {listed([name or 'row numbers' for name in unused])}"
    # KONECT and graph databases declare it when sources and targets are numbered separately.
    sides = re.findall(r":(?:START|END)_ID\((\w+)\)", "".join(map(table.name, ends)))
    sides = ["left", "right"] if konect and konect[1] == b"bip" else sides
    if len(set(sides)) == 2 and np.isin(*index).any():
        used, codes = np.unique(index + np.array([[0], [len(ids)]]), return_inverse=True)
        ids = np.array([f"{sides[i // len(ids)]}:{ids[i % len(ids)]}" for i in used], dtype=object)
        index, reading = codes.reshape(2, -1), f"{reading}; two sides, with ids like {ids[0]}"
    edges = Edges(index, values, (len(ids), len(ids)), False, ids, reading)
    edges = edges if known is None else _renumbered_as_table(known, edges, table, ends, options)
    table.check()
    if konect and konect[1] == b"sym":
        return symmetrized(edges)._replace(reading=f"{reading}; undirected, as line 1 says")
    return edges


def _read_ends(table: Table, ends: list[int], only: list[int] | None) -> tuple[Array, Array]:
    """The edges as [2, E] places in the sorted ids, and those ids."""
    if all(table.sample[0][end].isdigit() for end in ends) and not _LEADING_ZERO.search(table.text):
        table.parse([], only)
        if all(table.column(end).dtype == np.int64 for end in ends):
            codes, ids = table.pandas.factorize(np.hstack([*map(table.column, ends)]), sort=True)
            return codes.reshape(2, -1), ids
        table.problems.clear()
    table.parse(ends, only)
    index, cells = table.pandas.factorize(np.hstack([*map(table.column, ends)]))
    values = np.array([*map(tidy, cells)], dtype=object)
    if all(whole_number(name) is not None for name in values):
        values = np.array([*map(whole_number, values)], dtype=object)
        fits = values.min() >= -(2**63) and values.max() < 2**63
        values = values.astype(np.int64) if fits else values.astype(str).astype(object)
    codes, ids = table.pandas.factorize(values, sort=True)
    return codes[index].reshape(2, -1), ids


def _check_names(table: Table, ends: list[int], index: Array, ids: Array) -> None:
    broken = np.array([not name or "\n" in name for name in ids])
    table.flag(ends, broken[index], "is not an id; give each edge two ends, and close each quote")
    # If ids start with a comment's mark, rows that start with such an id have been skipped.
    for mark, line in {c[0]: n for n, c in table.comments[::-1] if re.match(r".\w", c)}.items():
        bare = [name[:1] == mark and f'"{name}'.encode() not in table.text for name in ids]
        problem = f"starts like the comment in line {line}; quote such ids"
        table.flag(ends, np.array(bare)[index], problem)
    table.check()


def _suspicious_ids(ids: Array) -> str | None:
    """A warning about ids that look like slips. They may be right: hashes can differ by case."""
    seen: dict[str, str] = {}
    words = {name for name in ids if not (name.isascii() and name.isdigit())}
    if odd := words if 5 * len(words) < len(ids) else words & {"NULL", "\\N", "#N/A"}:
        return f"{listed(sorted(odd), 3)} may stand for a gap or a slip, but is read as a node"
    for name in ids:
        if (twin := seen.setdefault(folded(name), name)) != name:
            return f"the ids {shown(twin)} and {shown(name)} look alike, but are different nodes"
    return None


def _check_header(
    table: Table, index: Array, ids: Array, header_is_certain: bool, hint: str
) -> None:
    """Raises if the header occurs again as an edge, or if the first edge may be a header."""
    if (repeats := table.pandas.Index(ids, object).isin(table.names)[index].all(axis=0)).any():
        line, fix = table.row(int(repeats.argmax())).line, f"remove it or, for an edge, pass {hint}"
        raise ValueError(f"line {line} repeats the header in line {table.top.line}; {fix}")
    if not header_is_certain and not np.isin(index[:, 1:], index[:, 0]).any():
        raise ValueError(
            f"line {table.first.line}, {shown(' '.join(table.first.cells))}, may be a header or an "
            f"edge, since its names occur nowhere else; say whether there is a header with {hint}"
        )


def _renumbered_as_table(
    known: Array, edges: Edges, table: Table, ends: list[int], options: Options
) -> Edges:
    """Numbers the nodes as the node table does. 7 and 7.0 match, if nothing matches exactly."""
    if edges.node_ids is None:
        if edges.num_nodes[0] != len(known):
            raise ValueError(f"the matrix has {edges.num_nodes[0]} rows, the table {len(known)}")
        return edges._replace(reading=f"{edges.reading}, in the order of the table")
    names = [str(name) for name in edges.node_ids.tolist()]
    positions = table.pandas.Index(map(str, known), dtype=object).get_indexer(names)
    if (positions < 0).any():
        by_value = {whole_number(str(name)): place for place, name in enumerate(known)} | {None: -1}
        for code in np.flatnonzero(positions < 0):
            positions[code] = by_value.get(whole_number(names[code]), -1)
    index, weight = positions[edges.ends], edges.weight
    if not (kept := (index >= 0).all(axis=0)).all():
        unknown = listed([shown(names[code]) for code in np.flatnonzero(positions < 0)], 3)
        found = f"{(~kept).sum()} of {len(kept)} edges have an unknown node ({unknown})"
        if not options.skip_unknown or not kept.any():
            problem = f"{found}; add the nodes to the table, or check --id-column"
            problem += "; --drop-unknown-edges leaves such edges out" if kept.any() else ""
            table.flag(ends, index < 0, f"is not an id in the node table; {problem}")
            table.check()
            raise ValueError(problem)
        warnings.warn(f"{found}, which the table lacks; they are left out", stacklevel=2)
        index, weight = index[:, kept], None if weight is None else weight[kept]
    return edges._replace(ends=index, weight=weight, num_nodes=(len(known),) * 2, node_ids=known)
