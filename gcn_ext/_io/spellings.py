"""Decides which cells of a column of classes or categories are spellings of one value."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from decimal import Decimal

from .cells import AMBIGUOUS_NUMBER, folded, is_number

_MOST_SLIPS, _ROWS_PER_SLIP = 2, 10


def canonical(cell: str) -> str:
    """The same text for all cells that look alike."""
    if not is_value(cell):
        return folded(cell)
    text = f"{Decimal(cell.replace(',', '.').replace('−', '-')):f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def is_value(cell: str) -> bool:
    """Whether a cell is compared as a number, so that 1 and 1.0 look alike."""
    named = re.search(r"e(?!\+0\d$)", cell, re.IGNORECASE)  # 1e5 is a name, 1.0e+00 is from NumPy
    return is_number(cell) and not named and not ("," in cell and AMBIGUOUS_NUMBER.fullmatch(cell))


def spelling(cell: str) -> str:
    """Without the differences that never mean anything: spacing and a final full stop."""
    return " ".join(cell.split()).removesuffix(".") if len(cell) > 1 else cell


def value_of(cell: str, apart: set[str]) -> str:
    """The name of a cell's value, given what `kept_apart` found in its column."""
    same = canonical(cell)
    return spelling(cell) if same in apart else same


def kept_apart(cells: Iterable[str], counts: Iterable[int]) -> set[str]:
    """The canonical texts that stand for several values, as "aa" does for AA, Aa and aa."""
    groups: dict[str, Counter[str]] = defaultdict(Counter)
    for cell, count in zip(cells, counts, strict=True):
        if count:
            groups[canonical(cell)][spelling(cell)] += count
    fractions = any("." in same and is_value(same) for same in groups)
    return {
        same
        for same, group in groups.items()
        if len(group) > 1 and _are_codes(same, group, fractions) and not _are_slips(group)
    }


def _are_codes(same: str, spellings: Iterable[str], fractions: bool) -> bool:
    """Whether letter case or a zero can carry meaning. In an ordinary word, case does not."""
    if is_value(same):  # 1.1 and 1.10 may be sections, and 1 and 01 branches
        return fractions or any(re.match(r"0\d", text) for text in spellings)
    unusual = [s for s in spellings if s not in (s.lower(), s.upper(), s.title(), s.capitalize())]
    letters = set(filter(str.isalpha, same))
    return len(unusual) > 1 or (len(letters) < 3 and same not in ("no", "off", "ok"))


def _are_slips(group: Counter[str]) -> bool:
    others = group.total() - max(group.values())
    return others <= _MOST_SLIPS and _ROWS_PER_SLIP * others <= group.total()
