"""Decides whether an edge list has a header, and which columns hold the ends and the weight."""

import re
import warnings

from .._words import listed
from .cells import is_number, name_key, whole_number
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
# A date, a time, a piece of networkx's attribute dictionary, or an empty cell.
_NON_ID_CELL = re.compile(
    r"(\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|\d\d?:\d\d)([ T:].*)?|\{'.*|[^{]*\}|\{\}|"
)
# A year, a date without separators, or a Unix time from seconds to nanoseconds.
_TIME = re.compile(r"(19|20)\d\d([01]\d[0-3]\d(\d{6})?)?|([6-9]|1\d)\d{8}(\d{3}){0,3}(\.\d*)?")


def start(table: Table, options: Options) -> bool:
    """Sets the table's header and first row, and says whether that choice is certain.

    A first row of unknown words is taken for an edge between names, but it may be a header.
    """
    chosen = options.weight, options.source, options.target
    given = {name_key(name) for name in chosen if isinstance(name, str)}
    if options.header is False:
        table.start(0, None)
    elif not table.start_below(lambda row: is_named(row) + len(given & {*map(name_key, row)})):
        first = _below_titles(table)
        table.start(first, None)
        numeric, below = any(map(is_number, table.sample[0])), table.sample[1:]
        counts = [sum(is_number(row[i]) for row in below) for i in range(table.width)]
        # Words above a column of numbers are a header.
        if not options.header and (numeric or 2 * max(counts) <= len(below)):
            return numeric or not below
        table.start(first + 1, table.first)
    return True


def is_named(names: list[str]) -> bool:
    """Whether a row names a source and a target. One that also has a number is taken for data."""
    return bool(_named_ends(names)) and not any(map(is_number, names))


def named_weight(table: Table, options: Options) -> int | None:
    if not isinstance(options.weight, bool | None):
        return table.find(options.weight, options.hint("weight"))
    found = (
        i
        for word in _WEIGHT_NAMES
        for i, name in enumerate(table.names)
        if _name_matches(word, name)
    )
    return None if options.weight is False else next(found, None)


def ends(table: Table, options: Options, weight: int | None, known: set[str]) -> list[int]:
    """The columns of the source and the target. `known` holds the node table's ids, if any."""
    hint, free = options.hint("ends"), [i for i in range(table.width) if i != weight]
    given = [
        end if end is None else table.find(end, hint) for end in (options.source, options.target)
    ]
    chosen = [column for column in (*given, weight) if column is not None]
    if table.width < 2:
        split = f"lines were split at {table.separator!r}"
        raise ValueError(f"line {table.top.line} has one cell, but an edge has two ends; {split}")
    if len(free) < 2 or len(set(chosen)) < len(chosen):
        raise ValueError("the source, the target and the weight must each have their own column")
    kinds = "".join(_id_kind(table, column, known) for column in free) if free[2:] else "tt"
    candidates = [column for column, kind in zip(free, kinds, strict=True) if kind != "x"]
    certain = (
        _ends_by_name(table, candidates) if table.names else _ends_by_position(table, free, kinds)
    )
    if not set(chosen) <= {*certain, weight}:
        certain = candidates if table.names or given[1] is None else free[:1]
    rest = [column for column in certain if column not in chosen]
    if None in given and len(rest) != given.count(None):
        if len(candidates) > 3 + bool(table.names):
            hint += ". Transpose a saved edge_index; a matrix needs the same nodes on both axes"
        names = listed([table.name(i) for i in free if table.name(i)])
        raise ValueError(f"any two of {names} may be the edges' ends; choose with {hint}")
    return [rest.pop(0) if column is None else column for column in given]


def implied_weight(
    table: Table, options: Options, ends: list[int], ends_are_certain: bool
) -> int | None:
    """The column of weights, if any, in a file where no column has a usual name for them.

    An unused column of numbers gets a warning, or an error if the ends were a guess too.
    """
    column, skip = max(ends) + 1, options.hint("no weight")
    if options.weight and column >= table.width:
        raise ValueError("the file has no column of weights after the source and target")
    if options.weight is not None:
        return column if options.weight else None
    if any(cell.startswith("{'") for row in table.sample for cell in row[column:][:1]):
        fix = f"save the graph with write_weighted_edgelist, or skip them with {skip}"
        raise ValueError(f"column {column + 1} holds networkx's attribute dictionaries; {fix}")
    names = [*map(table.name, range(table.width))]
    unused = [
        i
        for i, n in enumerate(names)
        if i not in ends and not _name_matches(f"{_NON_WEIGHT_NAMES}|.*id", n)
    ]
    # One number is enough, so that a column of weights with many bad cells is reported.
    possible = [
        i
        for i in unused
        if any(is_number(c) or _name_matches("nan|inf", c) for c in table.values(i))
    ]
    # A header in a comment names columns loosely, so its "cost" or "sign" may be the weight.
    if column in possible and (not table.header or table.header.line in dict(table.comments)):
        if all(map(_TIME.fullmatch, table.values(column))):
            fix = f"pass {skip} or, for weights, name the column with {options.hint('weight')}"
            raise ValueError(f"column {column + 1} looks like times or dates; {fix}")
        return column
    if possible:
        columns = listed([repr(names[i]) for i in possible])
        message = f"{columns} may hold weights, but none are used"
        message += f"; name them with {options.hint('weight')}, or pass {skip}"
        if table.names and not ends_are_certain:
            raise ValueError(message)
        warnings.warn(message, stacklevel=6)
    return None


def _name_matches(pattern: str, name: str) -> bool:
    without_unit = re.sub(r"[(\[].*", "", name)
    return re.fullmatch(pattern, name_key(without_unit)) is not None


def _subject(words: str, name: str) -> str | None:
    """The rest of a name that has one of `words`, or None if it has none.

    That is "account" for from_account, and "" for FromNodeId, whose other words say nothing.
    """
    name = name_key(re.sub(r"[(\[].*|.*:(?=(START|END)_ID)", "", name))
    found = re.fullmatch(rf"(?:{words})([a-z]*)|([a-z]*?)(?:{words})(?:id|name)?", name)
    return re.sub("node|vertex|idx?|name|index", "", found[1] or found[2] or "") if found else None


def _named_ends(names: list[str]) -> list[tuple[str, int, int, int]]:
    """The pairs of columns whose names could be an edge's ends, the likeliest first.

    Each is (their common subject, how many of the two names are vague, source, target).
    """
    sources = [(_subject(_SOURCE, name), i) for i, name in enumerate(names)]
    targets = [(_subject(_TARGET, name), j) for j, name in enumerate(names)]
    vague = [_name_matches("start|end|from|to|id[12]", name) for name in names]
    pairs = [(s, i, j) for s, i in sources if s is not None for t, j in targets if s == t]
    return sorted((subject, vague[i] + vague[j], i, j) for subject, i, j in pairs if i != j)


def _id_kind(table: Table, column: int, known: set[str]) -> str:
    """The ids that a column may hold: "n" for whole numbers, "t" for text, or "x" for none."""
    cells, name = [row[column] for row in table.sample], table.name(column)
    # A first column called id numbers the edges, unless the next refers to it, as in id,parent.
    own = not column and _name_matches("id", name) and not table.values(0) & table.values(1)
    if (
        own
        or _name_matches(_NON_ID_NAMES, name)
        or 2 * sum(map(bool, map(_NON_ID_CELL.fullmatch, cells))) > len(cells)
    ):
        return "x"
    if table.names and known:
        return "t" if 2 * sum(cell in known for cell in cells) >= len(cells) else "x"
    if 2 * len(numbers := [*filter(is_number, cells)]) <= len(cells):
        return "t"
    return "n" if all(cell.isdigit() or whole_number(cell) is not None for cell in numbers) else "x"


def _ends_by_name(table: Table, candidates: list[int]) -> list[int]:
    """The ends among the columns that can hold ids, or [] if the header leaves any doubt."""
    pairs = [p for p in _named_ends(table.names) if not p[0] or set(p[2:]) <= set(candidates)]
    for subject, vague, i, j in pairs[:1]:
        # Start and end, or from and to, may also be the limits of a period. And from_city may be
        # an attribute of an edge whose ends are other columns.
        spans = ((whole_number(row[i]), whole_number(row[j]) or 2**63) for row in table.sample)
        period = i not in candidates or all(
            first is not None and first <= last for first, last in spans
        )
        late = min(i, j) > 1 and (subject or _name_matches("start", table.names[i]))
        doubtful = late or ((vague or subject) and period) or (subject and pairs[1:])
        return [] if doubtful and len(set(candidates) - {i, j}) > 1 else [i, j]
    if len(candidates) == 3 and not _name_matches(".*id", table.names[candidates[0]]):
        first, second, third = map(table.values, candidates)
        if first & second and not (first | second) & third:  # only two columns share their ids
            candidates = candidates[:2]
    if len(candidates) != 2:
        return []
    backwards = (
        _subject(_TARGET, table.names[candidates[0]]),
        _subject(_SOURCE, table.names[candidates[1]]),
    )
    return candidates[::-1] if "" in backwards else candidates


def _ends_by_position(table: Table, free: list[int], kinds: str) -> list[int]:
    """The first two columns, or [] if the file looks like a matrix or others could be the ends.

    `kinds` has the `_id_kind` of each of the `free` columns, which are all but the weight.
    """
    first, second, third = (table.values(i) for i in (free * 2)[:3])
    flat = len(table.sample) == 2 or first | second <= {"0", "1"}
    counts = {
        str((whole_number(table.sample[0][free[0]]) or 0) + i) for i in range(len(table.sample))
    }
    numbered = first == counts and len(first) > 2 and second & third and not first & second
    usual = re.fullmatch("nn[nx]*t?[nx]*|t[tn][nx]*|ntx*", kinds)
    return free[:2] if usual and not numbered and len(kinds.replace("x", "")) < 5 - flat else []


def _below_titles(table: Table) -> int:
    """The first row of the table. Lines that could be edges are never taken for titles."""
    head, comments = table.head, dict(table.comments)

    def is_apart(place: int) -> bool:  # by an empty line, not just by comments
        return any(n not in comments for n in range(head[place - 1].line + 1, head[place].line))

    # A first cell such as "1;2" counts too: it is a row of numbers with another separator.
    numeric = [bool(re.fullmatch(r"[-+]?\d[-+\d.,;\se]*", row.cells[0])) for row in head]
    count = numeric.index(True) if any(numeric) else 0
    if count and all(is_number(row.cells[0]) for row in head[count:]):
        # Only words stand above numeric ids. The last may be a header, or an edge from a name.
        last, width = head[count - 1], len(head[count].cells)
        titles = count - (len(last.cells) == width)
        if titles < count and is_apart(count) and any(map(is_number, last.cells)):
            fix = "start it with # or remove the empty line below it"
            raise ValueError(f"line {last.line} may be a title or an edge; {fix}")
        if is_apart(titles) or all(len(row.cells) != width for row in head[:titles]):
            return titles
    # Among names, a title is a single cell with an empty line below.
    count = next((i for i, row in enumerate(head) if len(row.cells) > 1), 0)
    return count if is_apart(count) and not numeric[0] else 0
