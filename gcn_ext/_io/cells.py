"""What the text of one cell means."""

import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal

_NUMBER = re.compile(r"[-+−]?(\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
# A number with leading zeros is a name, such as a postcode. R writes 100000 as 1e+05, so that
# form counts as a number, but 1e5 does not, because it may be a hash.
_PLAIN = re.compile(r"[-+]?(0|[1-9][0-9]{0,99})(\.[0-9]*)?(e\+[0-9][0-9]?)?", re.IGNORECASE)
# In 1,234 or 1.234, the mark may start a fraction or separate the thousands.
AMBIGUOUS_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")
GROUPED_NUMBER = re.compile(r"[-−]?[1-9]\d{0,2}([,. '])\d{3}(\1\d{3})*((?!\1)[.,]\d+)?")
MISSING = {"", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "\\N", "?"}


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def whole_number(cell: str) -> int | None:
    """The exact value of 12, 12.0 or 1.2e+01, and None for anything else."""
    if not _PLAIN.fullmatch(cell):
        return None
    value = Decimal(cell)
    return int(value) if value == int(value) else None


def are_counted(cells: list[str]) -> bool:
    """Whether they are 0, 1, 2 and so on, as pandas calls columns without names."""
    return len(cells) > 1 and cells == [str(i) for i in range(len(cells))]


def has_decimal(mark: str, cells: Iterable[str]) -> bool:
    """Whether any cell, such as 0,5 or 12,75 kg, proves that `mark` is the decimal mark."""
    ones, fraction = f"[^{mark}a-zA-Z]*", rf"[{mark}](\d\d?|\d{{4,}})"
    pattern = re.compile(rf"(\W*0[{mark}]\d+|{ones}\d({fraction}|\d{{3}}[{mark}]\d+))\W*( \w+)?")
    return any(pattern.fullmatch(cell) for cell in cells if mark in cell)


def ungrouped(cells: list[str], points: bool) -> list[str]:
    """Without thousands separators. 1,234 has one only among decimal `points`."""
    points = points or has_decimal(".", cells) or any(cell.count(",") > 1 for cell in cells)
    points = points and not has_decimal(",", cells)
    return [
        cell.replace(found[1], "")
        if (found := GROUPED_NUMBER.fullmatch(cell))
        and (not AMBIGUOUS_NUMBER.fullmatch(cell) or (points and found[1] == ","))
        else cell
        for cell in cells
    ]


def tidy(cell: str) -> str:
    """Removes invisible differences: outer spaces, no-break spaces and Unicode composition."""
    return unicodedata.normalize("NFC", cell.strip().replace("\xa0", " "))


def folded(cell: str) -> str:
    """Removes likely typing slips: case, spacing and a final full stop. A lone letter stays."""
    if len(cell) < 2:
        return cell
    return " ".join(unicodedata.normalize("NFKC", cell).casefold().split()).removesuffix(".")


def name_key(name: str) -> str:
    """A column's name without case, spaces, punctuation or a graph database's type."""
    return re.sub(r"(?<=.):(int|long|float|double|string)$|[\W_]", "", tidy(name).casefold())
