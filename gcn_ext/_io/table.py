"""The one reader of delimited text, for edge lists, matrices and node tables."""

import io
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import compress, islice
from statistics import multimode
from typing import Any

import numpy as np

from .._extras import require
from .._memory import require_memory
from .._words import listed, shown
from . import layout
from .cells import AMBIGUOUS_NUMBER, has_decimal, is_number, name_key, tidy, ungrouped
from .layout import Row
from .records import Array

_TRUTH = {"true": "1", "false": "0"}


class Table:
    """The caller looks at `head`, says where the data `start`s, and then `parse`s it.

    Faults are gathered in `problems` until `check`, so that one run reports them all.
    """

    unit = "line"

    def __init__(self, text: bytes, separator: str | None = None) -> None:
        self.pandas = require("pandas", "reading a node table or an edge list")
        self.text, self.comments = layout.without_comments(text)
        self.separator = separator or layout.find_separator(self.text)
        self.head = layout.head(self.text, self.separator)
        self.problems: list[str] = []
        if not self.head:
            raise ValueError("the file has no rows; lines that start with # or % are comments")

    def start_below(self, score: Callable[[list[str]], int]) -> bool:
        """Starts below the header, if there is one. `score` counts the known names in a row.

        The header may be the last comment above the data, which is how numpy.savetxt writes it.
        """
        if (place := layout.find_header(self.head, score)) is not None:
            self.start(place + 1, self.head[place])
            return True
        for line, comment in [c for c in self.comments if c[0] < self.head[0].line][-1:]:
            for _, names in layout.head(comment.lstrip("#% \t").encode(), self.separator):
                if score(names) and len(names) == max(len(row.cells) for row in self.head):
                    self.start(0, Row(line, names))
                    return True
        return False

    def start(self, place: int, header: Row | None) -> None:
        """The data starts at `head[place]`."""
        if place == len(self.head):
            raise ValueError(f"there are no rows below the header in line {self.head[-1].line}")
        self.header, self.first, self.top = header, self.head[place], header or self.head[place]
        self.names = header.cells if header else []
        usual = max(multimode(len(row.cells) for row in self.head[place:]))
        self.width = len(self.names) or max(usual, len(self.top.cells))  # it may lack a weight
        self.sample = [cells + [""] * (self.width - len(cells)) for _, cells in self.head[place:]]
        cells = [cell for row in self.sample for cell in row]
        self.has_decimal_points = points = has_decimal(".", cells)
        # Between semicolons, 1,234 is a fraction.
        ambiguous = filter(AMBIGUOUS_NUMBER.fullmatch, cells)
        commas = self.separator == ";" and any("," in cell for cell in ambiguous)
        self.has_decimal_commas = not points and (commas or has_decimal(",", cells))

    def parse(self, as_text: Sequence[int], only: Sequence[int] | None = None) -> None:
        """Reads all the rows. If `only` picks some columns, rows may differ in length."""
        needed = 3 * len(self.text) + 32 * self.width * self.text.count(b"\n")
        require_memory(needed, "parsing", "split the file")  # pandas crashes when it runs out
        is_old = self.pandas.__version__.startswith(("2.", "3.0."))  # it may miss the last digit
        stream = io.BytesIO(self.text)
        stream.seek(sum(map(len, islice(stream, self.first.line - 1))))
        try:
            self._frame = self.pandas.read_csv(
                stream,
                sep=r"\s+" if self.separator == " " else self.separator,
                # pandas measures the other rows against the first, which may end in separators.
                names=range(max(len(next(self.rows()).cells), self.width)),
                usecols=only,
                dtype=dict.fromkeys(as_text, object),
                decimal="," if self.has_decimal_commas else ".",
                keep_default_na=False,  # NA and null are names
                na_values={i: [""] for i in range(self.width) if i not in as_text},
                skipinitialspace=True,
                low_memory=False,  # in chunks, it misses long rows and mixes a column's types
                **{"float_precision": "round_trip"} if is_old else {},
            )
            if not any(any(self.distinct(i)[1]) for i in self._frame if i >= self.width):
                return
        except self.pandas.errors.ParserError as error:
            if only is not None or "EOF inside" in str(error):
                line = max(row.line for row in self.rows())
                raise ValueError(f"line {line} has an unclosed quote, or is malformed") from error
        self.flag_lengths([row for row in self.rows() if "".join(row.cells[self.width :]).strip()])
        self.parse(as_text, range(self.width))

    def __len__(self) -> int:
        return len(self._frame)

    def name(self, column: int) -> str:
        return self.names[column] if self.names else f"position {column}"

    def values(self, column: int) -> set[str]:
        """The different cells of a column in the first rows, before `parse`."""
        return {row[column] for row in self.sample}

    def column(self, column: int) -> Array:
        return self._frame[column].to_numpy()

    def distinct(self, column: int) -> tuple[Array, list[str]]:
        """(codes, values), where row `i` holds `values[codes[i]]`. Tidying may repeat a value."""
        codes, values = self.pandas.factorize(self._frame[column], use_na_sentinel=False)
        return codes, self.texts(values.to_numpy(object))

    def texts(self, values: Array) -> list[str]:
        gaps = self.pandas.isna(values)
        cells = (v.decode(errors="backslashreplace") if isinstance(v, bytes) else v for v in values)
        return ["" if gap else tidy(str(cell)) for cell, gap in zip(cells, gaps, strict=True)]

    def numbers(self, column: int, codes: Array, cells: list[str]) -> Array:
        """The values of a column's `distinct` cells, with NaN where one is no number."""
        cells = ungrouped(cells, self.has_decimal_points)
        doubt = ",", "may hold a decimal comma or a thousands separator"
        if self.has_decimal_commas or has_decimal(",", cells):
            doubt = ".", "has a point among decimal commas"
        marked = np.array(
            [doubt[0] in cell and bool(AMBIGUOUS_NUMBER.fullmatch(cell)) for cell in cells]
        )
        self.flag(column, marked[codes], f"{doubt[1]}; save numbers without thousands separators")
        cells = [_TRUTH.get(c.lower(), c).replace("−", "-").replace(",", ".") for c in cells]
        return np.array([float(cell) if is_number(cell) else np.nan for cell in cells])

    def finite(self, column: int, dtype: Any, fix: str, empty: float = np.nan) -> Array:
        values = self.column(column)
        if values.dtype.kind not in "biuf":
            codes, cells = self.distinct(column)
            values = self.numbers(column, codes, cells)[codes]
        with np.errstate(over="ignore"):
            values = np.where(self._frame[column].isna(), empty, values).astype(dtype)
        self.flag(column, ~np.isfinite(values), f"is not a finite number; {fix}")
        return values

    def find(self, name: str | int, option: str) -> int:
        """A column by position, by its exact name, or else without regard to case and spaces."""
        if isinstance(name, str) and name.isdecimal() and name not in self.names:
            name = int(name)
        if isinstance(name, int):
            if 0 <= name < self.width:
                return name
            raise ValueError(f"there is no column {name} ({option}); use 0 to {self.width - 1}")
        if self.names.count(name) == 1:
            return self.names.index(name)
        for same in (lambda text: tidy(text).casefold(), name_key):
            found = [i for i, other in enumerate(self.names) if same(other) == same(name)]
            if len(found) == 1:
                return found[0]
        columns = f"the columns are {listed(self.names)}" if self.names else "there is no header"
        raise ValueError(f"no single column is called {name!r} ({option}); {columns}")

    def rows(self) -> Iterator[Row]:
        return (r for r in layout.rows(self.text, self.separator) if r.line >= self.first.line)

    def row(self, row: int) -> Row:
        return next(islice(self.rows(), row, None)).tidied()

    def flag(self, columns: int | list[int], marked: Array, problem: str) -> None:
        """Notes a problem with the cells that are `marked`: [rows], or [columns, rows]."""
        for column, bad in zip(np.ravel(columns).tolist(), np.atleast_2d(marked), strict=False):
            found = [*map(Row.tidied, islice(compress(self.rows(), bad), min(bad.sum(), 6)))]
            for line, cells in found[:1]:
                name = repr(self.names[column]) if any(self.names[column:][:1]) else column + 1
                cell = shown(cells[column]) if any(cells[column:][:1]) else "an empty cell"
                text = f"{self.unit} {line}, column {name}: {cell} {problem}"
                self.problems.append(text + _further_lines(found[1:], bad.sum()))

    def flag_lengths(self, rows: list[Row]) -> None:
        for line, cells in rows[:1]:
            text = f"line {line} has {len(cells)} cells, but the table has {self.width} columns"
            text += "; give each row the same columns, and quote a cell that holds a separator"
            self.problems.append(text + _further_lines(rows[1:6], len(rows)))

    def flag_short_rows(self, column: int) -> None:
        """A row that ends before `column` may have lost a cell anywhere, and shifted the others."""
        if self.text and self._frame[column].isin(["", np.nan]).any():
            self.flag_lengths([row for row in self.rows() if len(row.cells) <= column])

    def flag_sums(self) -> None:
        """Notes a last row called Total, which spreadsheets add."""
        above, _, last = self.text.rstrip().rpartition(b"\n")
        if re.match(rb'(?i)[\s,;|"]*(grand )?totals?:?"?( *[,;|\t]| +[-\d]|$)', last):
            line = above.count(b"\n") + 2
            self.problems.append(f"line {line} looks like a row of sums; remove or rename it")

    def check(self) -> None:
        if self.problems:
            count = [f"{len(self.problems)} problems"] * (len(self.problems) > 1)
            raise ValueError("\n  ".join(count + self.problems))


def _further_lines(rows: list[Row], count: int) -> str:
    return f" ({count} in all; next in line {listed([r.line for r in rows])})" if rows else ""
