"""Decides whether an edge list has a header, and which columns hold the ends and the weight."""

import re
import warnings

from .._words import listed
from .cells import is_number, key, whole
from .records import Options
from .table import Table

_SOURCE = "source|src|origin|sender|from|start|(?:node|id|vertex)1"
_TARGET = "target|tgt|trg|destination|dest|dst|receiver|recipient|to|end|(?:node|id|vertex)2"
_WEIGHTS = "(edge|link)?(weights?|wt|w)", "value|strength"
_NO_WEIGHTS = ".*(time(stamp)?|date|year|unixts)|ts|index|edge(id)?|row|unnamed0|"
_NO_IDS = f"{_NO_WEIGHTS}|(edge|rel)?(type|label)|relation|rating|stars|score|amount|cost|count"
_NO_ID = re.compile(r"(\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|\d\d?:\d\d)([ T:].*)?|\{'.*|[^{]*\}|\{\}|")


def start(table: Table, options: Options) -> bool:
    """Sets the table's header and first row. False if only the ids can tell that it has none."""
    given = {key(name) for name in options[1:4] if isinstance(name, str)}
    if options.header is False:
        table.start(0, None)
    elif not table.start_below(lambda row: is_named(row) + len(given & {*map(key, row)})):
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
    """Whether a row is a header by its words. With a number, it is an edge from start to end."""
    return bool(_named_ends(names)) and not any(map(is_number, names))


def named_weight(table: Table, options: Options) -> int | None:
    if not isinstance(options.weight, bool | None):
        return table.find(options.weight, options.hint("weight"))
    found = (i for word in _WEIGHTS for i, name in enumerate(table.names) if _is(word, name))
    return None if options.weight is False else next(found, None)


def ends(table: Table, options: Options, weight: int | None, known: set[str]) -> list[int]:
    """[source, target]. `known` holds the ids of the node table, if there is one."""
    hint, free = options.hint("ends"), [i for i in range(table.width) if i != weight]
    given = [end if end is None else table.find(end, hint) for end in options[2:4]]
    chosen = [column for column in (*given, weight) if column is not None]
    if table.width < 2:
        split = f"lines were split at {table.separator!r}"
        raise ValueError(f"line {table.top.line} has one cell, but an edge has two ends; {split}")
    if len(free) < 2 or len(set(chosen)) < len(chosen):
        raise ValueError("the source, the target and the weight must each have their own column")
    kinds = "".join(_kind(table, column, known) for column in free) if free[2:] else "tt"
    able = [column for column, kind in zip(free, kinds, strict=True) if kind != "x"]
    certain = _by_name(table, able) if table.names else _by_place(table, free, kinds)
    if not set(chosen) <= {*certain, weight}:
        certain = able if table.names or given[1] is None else free[:1]
    rest = [column for column in certain if column not in chosen]
    if None in given and len(rest) != given.count(None):
        if len(able) > 3 + bool(table.names):
            hint += ". Transpose a saved edge_index; a matrix needs the same nodes on both axes"
        names = listed([table.name(i) for i in free if table.name(i)])
        raise ValueError(f"any two of {names} may be the edges' ends; choose with {hint}")
    return [rest.pop(0) if column is None else column for column in given]


def implied_weight(table: Table, options: Options, ends: list[int], settled: bool) -> int | None:
    """Where no name marks the weights. Unless the ends are `settled`, a doubt is an error."""
    column, skip = max(ends) + 1, options.hint("no weight")
    if options.weight and column >= table.width:
        raise ValueError("the file has no column of weights after the source and target")
    if options.weight is not None:
        return column if options.weight else None
    if any(cell.startswith("{'") for row in table.sample for cell in row[column:][:1]):
        fix = f"save the graph with write_weighted_edgelist, or skip them with {skip}"
        raise ValueError(f"column {column + 1} holds networkx's attribute dictionaries; {fix}")
    names = [*map(table.name, range(table.width))]
    unused = [i for i, n in enumerate(names) if i not in ends and not _is(f"{_NO_WEIGHTS}|.*id", n)]
    # A column with only the odd number in it is a broken column of weights, and is reported.
    maybe = [i for i in unused if any(is_number(c) or _is("nan|inf", c) for c in table.values(i))]
    # A comment describes the columns loosely: "cost" or "sign" is no proof of no weight.
    if column in maybe and (not table.header or table.header.line in dict(table.comments)):
        if all(re.fullmatch(r"1\d{9}(\d{3})?", cell) for cell in table.values(column)):
            warnings.warn(f"the weights look like timestamps; if so, pass {skip}", stacklevel=6)
        return column
    if maybe:
        message = f"{listed([repr(names[i]) for i in maybe])} may hold weights, but none are used"
        message += f"; name them with {options.hint('weight')}, or pass {skip}"
        if table.names and not settled:
            raise ValueError(message)
        warnings.warn(message, stacklevel=6)
    return None


def _is(pattern: str, name: str) -> bool:
    return re.fullmatch(pattern, key(re.sub(r"[(\[].*", "", name))) is not None  # without a unit


def _subject(words: str, name: str) -> str | None:
    """What else a name says that marks an end: "account" in from_account, and "" in FromNodeId."""
    name = key(re.sub(r"[(\[].*|.*:(?=(START|END)_ID)", "", name))
    found = re.fullmatch(rf"(?:{words})([a-z]*)|([a-z]*?)(?:{words})(?:id|name)?", name)
    return re.sub("node|vertex|idx?|name|index", "", found[1] or found[2] or "") if found else None


def _named_ends(names: list[str]) -> list[tuple[str, int, int, int]]:
    """Each (subject, count of vague names, source, target), the plainest first."""
    sources = [(_subject(_SOURCE, name), i) for i, name in enumerate(names)]
    targets = [(_subject(_TARGET, name), j) for j, name in enumerate(names)]
    weak = [_is("start|end|from|to|id[12]", name) for name in names]
    pairs = [(s, i, j) for s, i in sources if s is not None for t, j in targets if s == t]
    return sorted((subject, weak[i] + weak[j], i, j) for subject, i, j in pairs if i != j)


def _kind(table: Table, column: int, known: set[str]) -> str:
    """n for whole numbers, t for text, and x for what is hardly an id."""
    cells, name = [row[column] for row in table.sample], table.name(column)
    # The edge's own id, unless the next column refers to it, as in id,parent.
    own = not column and _is("id", name) and not table.values(0) & table.values(1)
    if own or _is(_NO_IDS, name) or 2 * sum(map(bool, map(_NO_ID.fullmatch, cells))) > len(cells):
        return "x"
    if table.names and known:
        return "t" if 2 * sum(cell in known for cell in cells) >= len(cells) else "x"
    if 2 * len(numbers := [*filter(is_number, cells)]) <= len(cells):
        return "t"
    return "n" if all(cell.isdigit() or whole(cell) is not None for cell in numbers) else "x"


def _by_name(table: Table, able: list[int]) -> list[int]:
    """The ends if the header leaves no doubt about them, given the columns `able` to hold ids."""
    pairs = [p for p in _named_ends(table.names) if not p[0] or set(p[2:]) <= set(able)]
    for subject, weak, i, j in pairs[:1]:
        # Start and end, or from and to, also bound periods; and from_city may describe an edge.
        spans = ((whole(row[i]), whole(row[j]) or 2**63) for row in table.sample)
        period = i not in able or all(first is not None and first <= last for first, last in spans)
        late = min(i, j) > 1 and (subject or _is("start", table.names[i]))
        doubtful = late or ((weak or subject) and period) or (subject and pairs[1:])
        return [] if doubtful and len(set(able) - {i, j}) > 1 else [i, j]
    if len(able) == 3 and not _is(".*id", table.names[able[0]]):
        first, second, third = map(table.values, able)
        able = able[:2] if first & second and not (first | second) & third else able
    if len(able) != 2:
        return []
    backwards = _subject(_TARGET, table.names[able[0]]), _subject(_SOURCE, table.names[able[1]])
    return able[::-1] if "" in backwards else able


def _by_place(table: Table, free: list[int], kinds: str) -> list[int]:
    """The first two columns, unless the file looks like a matrix or others could be the pair."""
    first, second, third = (table.values(i) for i in (free * 2)[:3])
    flat = len(table.sample) == 2 or first | second <= {"0", "1"}
    counts = {str((whole(table.sample[0][free[0]]) or 0) + i) for i in range(len(table.sample))}
    numbered = first == counts and len(first) > 2 and second & third and not first & second
    usual = re.fullmatch("nn[nx]*t?[nx]*|t[tn][nx]*|ntx*", kinds)
    return free[:2] if usual and not numbered and len(kinds.replace("x", "")) < 5 - flat else []


def _below_titles(table: Table) -> int:
    """The first row of the table. Lines that could be edges are never taken for titles."""
    head, comments = table.head, dict(table.comments)

    def is_apart(place: int) -> bool:  # by an empty line, not just by comments
        return any(n not in comments for n in range(head[place - 1].line + 1, head[place].line))

    # A number, or a row with another separator.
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
