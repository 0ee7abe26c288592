"""What the text of one cell means."""

import re
import unicodedata
from decimal import Decimal

_NUMBER = re.compile(r"[-+−]?(\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
# Leading zeros make a name (a postcode). 1e+05 is how R writes 100000, but 1e5 may be a hash.
_PLAIN = re.compile(r"[-+]?(0|[1-9][0-9]{0,99})(\.[0-9]*)?(e\+[0-9][0-9]?)?", re.IGNORECASE)
THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")  # or a decimal comma


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def whole(cell: str) -> int | None:
    """The exact value of 12, 12.0 or 1.2e+01, and None for anything else."""
    if not _PLAIN.fullmatch(cell):
        return None
    if cell.isdigit():
        return int(cell)
    value = Decimal(cell)
    return int(value) if value == int(value) else None


def tidy(cell: str) -> str:
    """Without the differences that a reader cannot see."""
    return unicodedata.normalize("NFC", cell.strip().replace("\xa0", " "))


def folded(cell: str) -> str:
    """Without the differences that are usually slips. A lone letter keeps its case."""
    if len(cell) < 2:
        return cell
    return " ".join(unicodedata.normalize("NFKC", cell).casefold().split()).removesuffix(".")


def key(name: str) -> str:
    """A column's name without case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", tidy(name).casefold())
