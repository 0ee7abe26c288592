"""Decides whether an edge list has a header, and which columns hold the ends and the weight."""

import re
import warnings

from .._words import listed
from . import layout
from .cells import GROUPED_NUMBER, are_counted, is_number, name_key, whole_number
from .records import Options
from .table import Table

# The patterns of names match a column's `name_key`.
_SOURCE = "source|src|origin|sender|from|start|(?:node|id|vertex)1"
_TARGET = "target|tgt|trg|destination|dest|dst|receiver|recipient|to|end|(?:node|id|vertex)2"
# The second group counts only if no column matches the first.
_WEIGHT_NAMES = "(edge|link)?(weights?|wt|w)", "value|strength"
_NON_WEIGHT_NAMES = ".*(time(stamp)?|date|year|unixts)|ts|index|edge(id)?|row|unnamed0|"
_NON_ID_NAMES = (
    f"{_NON_WEIGHT_NAMES}|(edge|rel)?(type|label)|relation|rating|stars|score|amount|cost|count"
)
# Names that say how a node stands to another of its own kind.
_RELATIVE = "friend|follow|neighbo|parent|child|cit(ing|ed)|paye[re]|calle[re]|^(head|tail|row)$"
# A date, a time, a piece of networkx's attribute dictionary, or an empty cell.
_NON_ID_CELL = re.compile(
    r"(\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|\d\d?:\d\d)([ T:].*)?|\{'.*|[^{]*\}|\{\}|"
)
# A year, a date without separators, or a Unix time from seconds to nanoseconds.
_TIME = re.compile(r"(19|20)\d\d([01]\d([0-3]\d(\d{6})?)?)?|([6-9]|1\d)\d{8}(\d{3}){0,3}(\.\d*)?")
_ADJACENCY = "if each row lists a node and its neighbours, give the file the suffix .adjlist"


def start(table: Table, options: Options) -> bool:
    """Sets the table's header and first row, and says whether that choice is certain.

    A first row of unknown words is taken for an edge between names, but it may be a header.
    """
    chosen = options.weight, options.source, options.target
    given = {name_key(name) for name in chosen if isinstance(name, str)}
    if options.header is False:
        table.start(0, None)
    elif not table.start_below(lambda row: is_named(row) + len(given & {*map(name_key, row)})):
        first = layout.below_titles(table.head, dict(table.comments))
        table.start(first, None)
        numeric, below = any(map(is_number, table.sample[0])), table.sample[1:]
        counts = [sum(is_number(row[i]) for row in below) for i in range(len(table.first.cells))]
        # Words above a column of numbers are a header, and so is pandas' ",0,1".
        corner, *names = cells = table.first.cells
        is_header = options.header or (not corner and are_counted(names))
        if not is_header and (numeric or 2 * max(counts) <= len(below)):
            return (numeric and not are_counted(cells)) or not below
        table.start(first + 1, table.first)
    return True


def is_named(names: list[str]) -> bool:
    """Whether a row names a source and a target. One that also has a number is taken for data."""
    return bool(_named_ends(names)) and not any(map(is_number, names))


def weight_among(names: list[str]) -> str | None:
    return next((name for words in _WEIGHT_NAMES for name in names if matches(words, name)), None)


def named_weight(table: Table, options: Options) -> int | None:
    if not isinstance(options.weight, bool | None):
        return table.find(options.weight, options.hint("weight"))
    name = None if options.weight is False else weight_among(table.names)
    return None if name is None else table.find(name, options.hint("weight"))


def are_one_kind(names: list[str]) -> bool:
    """Whether the names of the two ends say so, as node_1,node_2 and user,friend do."""
    words = f"{_SOURCE}|{_TARGET}|node|vertex|idx?|name|index|col(umn)?|\\d"
    kinds = {
        re.sub(words, "", name_key(re.sub(r"\b\w\b|_\w\b|(?<=[a-z])[A-Z]$", "", n))) for n in names
    }
    return len(kinds) < 2 or any(re.search(_RELATIVE, name_key(name)) for name in names)


def ends(table: Table, options: Options, weight: int | None, known: set[str]) -> list[int]:
    """The columns of the source and the target. `known` holds the node table's ids, if any."""
    hint, free = options.hint("ends"), [i for i in range(table.width) if i != weight]
    given = [e if e is None else table.find(e, hint) for e in (options.source, options.target)]
    chosen = [column for column in (*given, weight) if column is not None]
    if len(table.top.cells) < 2:
        split = f"lines were split at {table.separator!r}"
        raise ValueError(f"line {table.top.line} has one cell, but an edge has two ends; {split}")
    if len(free) < 2 or len(set(chosen)) < len(chosen):
        raise ValueError("the source, the target and the weight must each have their own column")
    kinds = "".join(_id_kind(table, column, known) for column in free) if free[2:] else "tt"
    candidates = [column for column, kind in zip(free, kinds, strict=True) if kind != "x"]
    certain = _by_name(table, candidates) if table.names else _by_position(table, free, kinds)
    if not set(chosen) <= {*certain, weight}:
        certain = candidates if table.names or given[1] is None else free[:1]
    rest = [column for column in certain if column not in chosen]
    if None in given and len(rest) != given.count(None):
        names = listed([table.name(i) for i in free if table.name(i)])
        other = "" if table.names else f"{_ADJACENCY}; transpose a saved edge_index; "
        raise ValueError(
            f"any two of {names} may be the edges' ends: {other}for a matrix, pass "
            f"{options.hint('axis')}; and for one edge in each row, choose with {hint}"
        )
    return [rest.pop(0) if column is None else column for column in given]


def implied_weight(table: Table, options: Options, ends: list[int], certain: bool) -> int | None:
    """The column of weights, if any, in a file where no column has a usual name for them.

    An unused column of numbers gets a warning, or an error unless the ends are `certain`.
    """
    column, skip = max(ends) + 1, options.hint("no weight")
    if options.weight and column >= table.width:
        raise ValueError("the file has no column of weights after the source and target")
    if options.weight is not None:
        return column if options.weight else None
    if any(cell.startswith("{'") for row in table.sample for cell in row[column:][:1]):
        fix = f"save the graph with write_weighted_edgelist, or skip them with {skip}"
        raise ValueError(f"column {column + 1} holds networkx's attribute dictionaries; {fix}")
    unused = [
        i for i in range(table.width) if not matches(_NON_WEIGHT_NAMES + "|.*id", table.name(i))
    ]
    # One number is enough, so that a column of weights with many bad cells is reported.
    possible = [i for i in unused if i not in ends and any(map(_is_amount, table.values(i)))]
    # A header in a comment names columns loosely, so its "cost" or "sign" may be the weight.
    if not table.header or table.header.line in dict(table.comments):
        if column == 2 and column in possible:
            if _are_times(table.values(column)):
                fix = f"pass {skip} or, for weights, name the column with {options.hint('weight')}"
                raise ValueError(f"column 3 looks like times or dates; {fix}")
            return column
        # Whole numbers in other places are mostly more ids.
        possible, certain = [i for i in possible if _id_kind(table, i, set()) == "x"], False
    if possible:
        message = f"{listed([repr(table.name(i)) for i in possible])} may hold weights, but none "
        message += f"are used; name them with {options.hint('weight')}, or pass {skip}"
        if not certain:
            raise ValueError(message)
        warnings.warn(message, stacklevel=6)
    return None


def matches(pattern: str, name: str) -> bool:
    """A unit in brackets is no part of the name."""
    return re.fullmatch(pattern, name_key(re.sub(r"[(\[].*", "", name))) is not None


def _are_times(cells: set[str]) -> bool:
    """Most decide, since an unknown time is often 0. NumPy writes times as 1.7e+09."""
    texts = [str(whole_number(cell) or cell) for cell in cells if cell]
    return 2 * sum(map(bool, map(_TIME.fullmatch, texts))) > len(texts)


def _is_amount(cell: str) -> bool:
    cell = cell.strip("$€£% ")
    return is_number(cell) or cell in ("nan", "NaN", "inf") or bool(GROUPED_NUMBER.fullmatch(cell))


def _subject(words: str, name: str) -> str | None:
    """The rest of a name that has one of `words`: "account" for from_account, "" for FromNodeId."""
    name = name_key(re.sub(r"[(\[].*|.*:(?=(START|END)_ID)", "", name))
    found = re.fullmatch(rf"(?:{words})([a-z]*)|([a-z]*?)(?:{words})(?:id|name)?", name)
    return re.sub("node|vertex|idx?|name|index", "", found[1] or found[2] or "") if found else None


def _named_ends(names: list[str]) -> list[tuple[str, int, int, int]]:
    """(common subject, number of vague names, source, target) for each pair, likeliest first."""
    sources = [(_subject(_SOURCE, name), i) for i, name in enumerate(names)]
    targets = [(_subject(_TARGET, name), j) for j, name in enumerate(names)]
    vague = [matches("start|end|from|to|id[12]", name) for name in names]
    pairs = [(s, i, j) for s, i in sources if s is not None for t, j in targets if s == t]
    return sorted((subject, vague[i] + vague[j], i, j) for subject, i, j in pairs if i != j)


def _id_kind(table: Table, column: int, known: set[str]) -> str:
    """The ids that a column may hold: "n" for whole numbers, "t" for text, or "x" for none."""
    cells, name = [row[column] for row in table.sample], table.name(column)
    # A first column called id numbers the edges, unless the next refers to it, as in id,parent.
    own = not column and matches("id", name) and not table.values(0) & table.values(1)
    others = sum(map(bool, map(_NON_ID_CELL.fullmatch, cells)))
    if own or (matches(_NON_ID_NAMES, name) and (name or not column)) or 2 * others > len(cells):
        return "x"
    if table.names and known:
        return "t" if 2 * sum(cell in known for cell in cells) >= len(cells) else "x"
    numbers = [cell for cell in cells if _is_amount(cell)]
    if 2 * len(numbers) <= len(cells) - others:
        return "t"
    return "n" if all(cell.isdigit() or whole_number(cell) is not None for cell in numbers) else "x"


def _by_name(table: Table, candidates: list[int]) -> list[int]:
    """The ends among the columns that can hold ids, or [] if the header leaves any doubt."""
    pairs = [p for p in _named_ends(table.names) if not p[0] or set(p[2:]) <= set(candidates)]
    for subject, vague, i, j in pairs[:1]:
        # Beside two other columns of ids, start and end may limit a period, and from_city may be
        # an attribute of the edge.
        cells, is_start = table.values(i), matches("start", table.names[i])
        is_period = i not in candidates or _are_times(cells)
        is_period |= is_start and all(map(is_number, cells))
        is_attribute = min(i, j) > 1 and (subject or is_start or all(map(is_number, cells)))
        doubtful = (vague or subject) and (is_period or is_attribute or (subject and pairs[1:]))
        return [] if doubtful and len(set(candidates) - {i, j}) > 1 else [i, j]
    if len(candidates) != 2:
        return []
    names = [table.names[i] for i in candidates]
    return candidates[::-1] if "" in map(_subject, (_TARGET, _SOURCE), names) else candidates


def _by_position(table: Table, free: list[int], kinds: str) -> list[int]:
    """The first two columns, or [] if others could be the ends. `kinds` are the `free` ones'."""
    first, second, third = (table.values(i) for i in (free * 2)[:3])
    flat = len(table.sample) == 2 or first | second <= {"0", "1"}
    # A first column that counts the rows numbers the edges, or heads lists of neighbours.
    steps = {(whole_number(row[free[0]]) or 0) - i for i, row in enumerate(table.sample)}
    counts = len(steps) == 1 and len(first) > 2 and second & third
    numbered = counts and (not first & second or (free[3:] and first & table.values(free[3])))
    usual = re.fullmatch("nn[nx]*t?[nx]*|t[tn][nx]*|ntx*", kinds)
    return free[:2] if usual and not numbered and len(kinds.replace("x", "")) < 5 - flat else []


def refuse_adjacency_list(table: Table) -> None:
    """Its rows differ in length and hold one kind of id, or are like 1: 2 or 1,"2 3"."""
    rows = [row for row in table.head if row.line >= table.first.line]
    for line, cells in rows:
        if re.fullmatch(r"\d+:(\t.*)?|\d+\t\[?\d+([ ,;]+\d+)+\]?", "\t".join(cells)):
            raise ValueError(f"line {line} holds no two ids; {_ADJACENCY}")
    cells = [cell for row in rows for cell in row.cells if cell]
    words = not any(is_number(c) or _NON_ID_CELL.fullmatch(c) for c in cells)
    is_bare = not table.header and re.fullmatch(r"\S+", rows[0].cells[0])
    if is_bare and (words or all(map(str.isdigit, cells))):
        usual = next(row for row in rows if len(row.cells) == table.width)
        for line, odd in [row for row in rows if len(row.cells) != table.width][:1]:
            found = f"line {line} has {len(odd)} cells, but line {usual.line} has {table.width}"
            raise ValueError(f"{found}; fill in the missing end or weight or, {_ADJACENCY}")
