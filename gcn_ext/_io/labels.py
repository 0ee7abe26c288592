"""Reads the label and split columns of a node table."""

import re
from decimal import Decimal

import numpy as np

from .cells import THOUSANDS, folded, is_number, key
from .records import Indices, Split
from .table import Table

_UNLABELLED = {"", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "?"}
_PARTS = {
    **dict.fromkeys(["train", "training"], 0),
    **dict.fromkeys(["val", "valid", "validation", "dev"], 1),
    **dict.fromkeys(["test", "testing"], 2),
    **dict.fromkeys(["", "na", "nan", "null", "none", "unlabeled", "unlabelled"], -1),
}


def read_labels(table: Table, column: int) -> tuple[Indices, list[str]]:
    """(labels, class names). Numbers come first, by value, and then names."""
    codes, cells = table.distinct(column)
    if "NA" in cells and "" in cells:
        raise table.error(
            int((codes == cells.index("NA")).argmax()),
            column,
            "may be a class or a missing label, since other cells are empty; empty or rename it",
        )
    meanings = [None if cell in _UNLABELLED else _meaning(cell) for cell in cells]
    spellings: dict[tuple[int, Decimal | str], str] = {}
    for code in np.argsort(-np.bincount(codes), kind="stable"):  # the commonest names the class
        if (meaning := meanings[code]) is not None:
            spellings.setdefault(meaning, _spelling(meaning[1], cells[code]))
    order = sorted(spellings)
    number = {meaning: label for label, meaning in enumerate(order)}
    labels = np.array([-1 if m is None else number[m] for m in meanings], dtype=np.int64)
    return labels[codes], [spellings[meaning] for meaning in order]


def read_split(table: Table, column: int) -> Split | None:
    codes, cells = table.distinct(column)
    for code, cell in enumerate(cells):
        if key(cell) not in _PARTS:
            problem = "is not train, val, test or empty; correct it, or use --ignore on the column"
            raise table.error(int((codes == code).argmax()), column, problem)
    parts = np.array([_PARTS[key(cell)] for cell in cells])[codes]
    train, val, test = (np.flatnonzero(parts == part) for part in range(3))
    return (train, val, test) if (parts >= 0).any() else None


def _meaning(cell: str) -> tuple[int, Decimal | str]:
    exponent = re.search(
        r"e(?!\+0\d$)", cell, re.IGNORECASE
    )  # 1e5 is a name, 1.0e+00 is from NumPy
    if is_number(cell) and not exponent and not THOUSANDS.fullmatch(cell):
        return 0, Decimal(cell.replace(",", ".").replace("−", "-"))
    return 1, folded(cell)


def _spelling(value: Decimal | str, cell: str) -> str:
    if isinstance(value, str):
        return " ".join(cell.split())
    return cell if cell.isdigit() or value != value.to_integral() else f"{value.to_integral():f}"
