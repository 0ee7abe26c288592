"""Reads Matrix Market files with SciPy, and refuses what it would read wrongly."""

import io
import re

import numpy as np

from .._words import shown
from . import arrays
from .files import line_at, parsing
from .records import Edges

_REAL = rb"-?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"


def read_edges(text: bytes) -> Edges:
    from scipy.io import mminfo, mmread
    from scipy.sparse import coo_matrix

    # SciPy is stricter than people are about the banner, comments among entries, and plus signs.
    text = re.sub(rb"\+(?<=\s\+)", b"", text.lstrip())
    banner, _, body = text.partition(b"\n")
    banner = re.sub(rb"^%+ ?matrixmarket", b"%%MatrixMarket", banner.lower())
    # It would cut the fraction off a value that is declared an integer.
    text = re.sub(rb"\S*integer", b"real", banner) + b"\n" + re.sub(rb"%.*", b"", body)
    with parsing("the Matrix Market header"):
        rows, columns, entries, layout, field, symmetry = mminfo(io.BytesIO(text))
    arrays.check_fits(max(rows, columns), 0)
    mirror = {"general": 0, "skew-symmetric": -1}.get(symmetry, 1)
    if field == "complex" or (mirror and rows != columns):
        found = f"the matrix is {field} {symmetry}, of {rows} × {columns}"
        raise ValueError(f"{found}; weights must be real, and a symmetric matrix square")
    if layout == "array" and mirror:
        entries = rows * (rows + mirror) // 2
    _check_entries(text, entries, layout == "coordinate", field != "pattern")
    with parsing("the Matrix Market entries"):  # an empty array would crash SciPy
        matrix = coo_matrix(mmread(io.BytesIO(text)) if entries else (rows, columns))
    row, col = matrix.row.astype(np.int64), matrix.col
    if mirror and layout == "coordinate":  # SciPy lists the mirror images after the entries
        keys = row * rows + col
        twice = np.isin(keys[:entries], keys[entries:]) | (row == col)[:entries] & (mirror < 0)
        for at in np.flatnonzero(twice & (matrix.data[:entries] != 0))[:1]:
            found = f"the entry {row[at] + 1} {col[at] + 1} is outside the one triangle"
            raise ValueError(f"{found} that a {symmetry} file stores; write general in the banner")
    weight = None if field == "pattern" and mirror >= 0 else arrays.reals("entries", matrix.data)
    return Edges(np.stack([col, row]), weight, (columns, rows), from_matrix=True)


def _check_entries(text: bytes, promised: int, has_indices: bool, has_values: bool) -> None:
    """SciPy stops at a strange character, so 0,5 would be 0, and allocates what is promised."""
    start = next(re.finditer(rb"\n\s*\S.*", text)).end()  # of the line below the sizes
    entry = rb"[ \t]+".join([rb"\d+"] * 2 * has_indices + [_REAL] * has_values)
    if bad := re.compile(rb"\n(?![ \t]*(?:" + entry + rb"[ \t]*)?\n)(.+)").search(text, start):
        wanted = " and ".join(["two indices"] * has_indices + ["a number like 0.5"] * has_values)
        found = shown(bad[1].decode("latin-1"))
        raise ValueError(f"line {line_at(text, bad.start(1))} is {found}; it must hold {wanted}")
    count = text.count(b"\n", start) - 1 - len(re.findall(rb"\n[ \t]*(?=\n)", text[start:]))
    if count != promised:
        raise ValueError(f"line {line_at(text, start)} promises {promised} entries, not {count}")
