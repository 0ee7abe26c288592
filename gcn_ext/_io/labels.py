"""Reads the label and split columns of a node table."""

import re
import warnings
from collections import Counter
from decimal import Decimal

import numpy as np

from .._words import listed
from .cells import MISSING, name_key
from .records import Indices, Split
from .spellings import canonical, is_value, kept_apart, value_of
from .table import Table

# The spellings of train, val and test, and of being in none of them.
_SPLIT_NAMES = "train(ing)?", "val(id|idation)?|dev", "test(ing)?", "|na|nan|null|none|unlabell?ed"
_CODE = re.compile(r"(?!(TRUE|FALSE|YES|NO|NULL)$)[A-Z]{2,5}")


def read_labels(table: Table, column: int) -> tuple[Indices, list[str]]:
    """Each row's label, and the classes' names. Numeric classes come first, by value."""
    codes, cells = table.distinct(column)
    # R writes a missing label as NA. Beside empty cells, or codes such as EU, it may be a class.
    if "NA" in cells and any(not c or (c != "NA" and _CODE.fullmatch(c)) for c in cells):
        problem = "may be a class or a missing label; empty it, or give the class a longer name"
        table.flag(column, codes == cells.index("NA"), problem)
    counts = np.bincount(codes)
    apart = kept_apart(cells, counts * [cell not in MISSING for cell in cells])
    names: dict[str, str] = {}
    spellings: dict[str, str] = {}
    # A class is named by its commonest spelling.
    for code in np.argsort(-counts, kind="stable"):
        if (cell := cells[code]) not in MISSING:
            same, written = value_of(cell, apart), " ".join(cell.split())
            is_whole = is_value(cell) and not cell.isdigit() and "." not in same
            names[cell] = spellings.setdefault(same, same if is_whole else written)
    notes = [f"{cell!r} as no label" for cell in cells if cell and cell in MISSING]
    uses = Counter(names.values())
    notes += [f"{c!r} as {name!r}" for c, name in names.items() if c != name and uses[name] > 1]
    if notes:
        message = f"column {table.names[column]!r}: read {listed(notes)}; rename a class to keep it"
        warnings.warn(message, stacklevel=2)
    order = sorted(spellings, key=_rank)
    number = {spellings[name]: label for label, name in enumerate(order)}
    labels = np.array([number[names[cell]] if cell in names else -1 for cell in cells], np.int64)
    return labels[codes], list(number)


def _rank(name: str) -> tuple[int, Decimal | str, str]:
    same = canonical(name)
    return (0, Decimal(same), name) if is_value(same) else (1, same, name)


def read_split(table: Table, column: int) -> Split | None:
    codes, cells = table.distinct(column)
    found = [
        next((i for i, p in enumerate(_SPLIT_NAMES) if re.fullmatch(p, name_key(c))), 4)
        for c in cells
    ]
    parts = np.array(found)[codes]
    problem = "is not train, val, test or empty; correct it, or use --ignore on the column"
    table.flag(column, parts == 4, problem)
    train, val, test = (np.flatnonzero(parts == part) for part in range(3))
    return (train, val, test) if (parts < 3).any() else None
