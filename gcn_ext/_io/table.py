"""The one reader of delimited text, for edge lists and node tables."""

import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._extras import require
from . import layout
from .cells import THOUSANDS, key, tidy
from .files import shown
from .layout import Row

_TRUTH = {"true": "1", "false": "0"}


class Table:
    """The caller looks at `head`, says where the data `start`s, and then `parse`s it."""

    def __init__(self, text: bytes, purpose: str) -> None:
        self.pandas = require("pandas", purpose)
        self.text, self.comments = layout.without_comments(text)
        self.separator = layout.find_separator(self.text)
        self.head = layout.head(self.text, self.separator)
        if not self.head:
            raise ValueError("the file has no rows; lines that start with # or % are comments")

    def commented_header(self) -> Row | None:
        """The comment above the first row, if it has as many cells, as from numpy.savetxt."""
        above = [comment for comment in self.comments if comment[0] < self.head[0].line]
        if above:
            line, comment = above[-1]
            for row in layout.head(comment.lstrip("#% \t").encode(), self.separator):
                if len(row.cells) == max(len(cells) for _, cells in self.head):
                    return Row(line, row.cells)
        return None

    def is_apart(self, place: int) -> bool:
        """Whether there is an empty line, not just comments, right above `head[place]`."""
        between = range(self.head[place - 1].line + 1, self.head[place].line)
        return len(between) > sum(line in between for line, _ in self.comments)

    def start(self, place: int, header: Row | None) -> None:
        """The data starts at `head[place]`."""
        if place == len(self.head):
            raise ValueError(f"there are no rows below the header in line {self.head[-1].line}")
        self.header, self.first = header, self.head[place]
        self.names = header.cells if header else []
        self.width = len((header or self.first).cells)

    def parse(self, as_text: Sequence[int], only: Sequence[int] | None = None) -> None:
        """With `only`, rows may differ in length."""
        stream = io.BytesIO(self.text)
        for _ in range(self.first.line - 1):
            stream.readline()
        offset = stream.tell()
        # pandas measures the other rows against the first, and would trim that one.
        if only is None and len(self.first.cells) > self.width:
            raise self._ragged(self.first)
        try:
            self._frame = self._read(stream, as_text, only)
        except self.pandas.errors.ParserError:
            ends = rb"(?<![%s ])[%s ]+(?=\n)" % ((self.separator.encode(),) * 2)
            try:  # some rows may merely end in separators
                self._frame = self._read(
                    io.BytesIO(re.sub(ends, b"", self.text[offset:])), as_text, only
                )
            except self.pandas.errors.ParserError as error:
                raise self._malformed(str(error)) from None
        # A first row that ends in separators makes room for cells that belong to no column.
        for column in self._frame.columns[self._frame.columns >= self.width]:
            if any(self.distinct(column)[1]):
                raise self._malformed("a cell lies beyond the last column")

    def _read(self, stream: io.BytesIO, as_text: Sequence[int], only: Sequence[int] | None) -> Any:
        offset = stream.tell()
        options = {
            "sep": r"\s+" if self.separator == " " else self.separator,
            "header": None,
            "na_filter": False,  # NA and null are names
            "skipinitialspace": True,
            "low_memory": False,  # in chunks, it misses long rows and mixes a column's types
        }
        found = self.pandas.read_csv(stream, nrows=1, **options).shape[1]
        stream.seek(offset)
        return self.pandas.read_csv(
            stream,
            names=range(max(found, self.width)),
            usecols=only,
            dtype=dict.fromkeys(as_text, object),
            **options,
        )

    def __len__(self) -> int:
        return len(self._frame)

    def column(self, column: int) -> NDArray[Any]:
        return self._frame[column].to_numpy()

    def distinct(self, column: int) -> tuple[NDArray[Any], list[str]]:
        """(codes, values), where row `i` holds `values[codes[i]]`. Tidying may repeat a value."""
        codes, values = self.pandas.factorize(self._frame[column])
        return codes, [tidy(str(value)) for value in values.tolist()]

    def numbers(self, columns: Sequence[int], dtype: Any, fix: str) -> NDArray[Any]:
        """Finite values, as [rows, columns]."""
        result = np.empty((len(self), len(columns)), dtype=dtype)
        with_commas = False
        for place, column in enumerate(columns):
            values = self.column(column)
            if values.dtype.kind not in "biuf":
                codes, cells = self.distinct(column)
                with_commas |= self._has_decimal_commas(column, codes, cells)
                cells = [
                    _TRUTH.get(c.lower(), c).replace("−", "-").replace(",", ".") for c in cells
                ]
                values = self.pandas.to_numeric(np.array(cells, object), errors="coerce")[codes]
            with np.errstate(over="ignore"):
                result[:, place] = values
        finite = np.isfinite(result)
        if not finite.all():
            row, place = divmod(int(finite.argmin()), len(columns))
            raise self.error(row, columns[place], f"is not a finite number; {fix}")
        if with_commas and re.search(rb"\.\d{3}(?!\d)", self.text):
            self._check_no_points(columns)
        return result

    def _has_decimal_commas(self, column: int, codes: NDArray[Any], cells: list[str]) -> bool:
        found = [code for code, cell in enumerate(cells) if "," in cell]
        grouped = found and all(THOUSANDS.fullmatch(cells[code]) for code in found)
        if grouped and (self.separator != ";" or any("." in cell for cell in cells)):
            raise self.error(
                int((codes == found[0]).argmax()),
                column,
                "may hold a decimal comma or a thousands separator; write it without the comma",
            )
        return bool(found)

    def _check_no_points(self, columns: Sequence[int]) -> None:
        """Beside decimal commas, 1.234 may be a thousand times larger than it looks."""
        grouped = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")
        for row, (_, cells) in enumerate(self._rows()):
            for column in columns:
                if grouped.fullmatch(cells[column]):
                    problem = "has a point among decimal commas; remove thousands separators"
                    raise self.error(row, column, problem)

    def find(self, name: str, option: str) -> int:
        """The column called `name`: exactly, or else without regard to case and punctuation."""
        for same in (tidy, lambda text: tidy(text).casefold(), key):
            wanted = same(name)
            found = [i for i, other in enumerate(self.names) if same(other) == wanted]
            if len(found) == 1:
                return found[0]
        listed = ", ".join(self.names[:12]) + ", ..." * (len(self.names) > 12)
        columns = f"the columns are {listed}" if self.names else "the file has no header"
        raise ValueError(f"no single column is called {name!r} ({option}); {columns}")

    def row(self, row: int) -> Row:
        return next(islice(self._rows(), row, None))

    def error(self, row: int, column: int, problem: str) -> ValueError:
        line, cells = self.row(row)
        name = repr(self.names[column]) if self.names and self.names[column] else column + 1
        cell = shown(cells[column]) if any(cells[column : column + 1]) else "an empty cell"
        return ValueError(f"line {line}, column {name}: {cell} {problem}")

    def _rows(self) -> Iterator[Row]:
        return (
            row for row in layout.rows(self.text, self.separator) if row.line >= self.first.line
        )

    def _malformed(self, message: str) -> ValueError:
        for row in self._rows():
            if len(row.cells) > self.width and "EOF inside" not in message:
                return self._ragged(row)
        return ValueError(f"line {row.line} has an unclosed quote, or is malformed ({message})")

    def _ragged(self, row: Row) -> ValueError:
        return ValueError(
            f"line {row.line} has {len(row.cells)} cells, but line "
            f"{(self.header or self.first).line} has {self.width}; give each row the same "
            "columns, and put quotes around a cell that holds a separator"
        )
