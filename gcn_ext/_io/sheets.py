"""Opens a table from delimited text, a workbook or Parquet."""

import csv
import io
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any
from xml.parsers.expat import ExpatError

import numpy as np

from .._extras import require
from .._words import listed
from . import files
from .cells import name_key
from .layout import SAMPLE, Row
from .records import Options
from .table import Table

KINDS = "text", "xlsx", "parquet"
_MOST_ROWS, _MOST_CELLS = 2**20, 10**8  # of a sheet


def opened(kind: str, data: bytes, options: Options, content: str) -> Table:
    """`content` is "nodes" or "edges"."""
    if kind == "parquet":
        return FrameTable(_parquet(data, content))
    return Table(_sheet(data, options, content), ",") if kind == "xlsx" else Table(data)


class FrameTable(Table):
    """A table whose columns have names and types already."""

    unit = "row"

    def __init__(self, frame: Any) -> None:
        if frame.empty:
            raise ValueError("the table has no rows")
        self.pandas, self.text, self.separator = require("pandas", "reading a table"), b"", ","
        self.comments, self.problems = [], []
        self._frame = frame.set_axis(range(frame.shape[1]), axis=1)
        self.head = [Row(0, [*map(str, frame)]), *islice(self.rows(), SAMPLE)]
        super().start(1, self.head[0])

    def start_below(self, score: Callable[[list[str]], int]) -> bool:
        return True

    def start(self, place: int, header: Row | None) -> None:
        """The first row is never the header."""

    def parse(self, as_text: Sequence[int], only: Sequence[int] | None = None) -> None:
        """The columns are parsed."""

    def rows(self) -> Iterator[Row]:
        for first in range(0, len(self), SAMPLE):
            block = self._frame[first : first + SAMPLE].astype(object).to_numpy()
            yield from (Row(n, self.texts(cells)) for n, cells in enumerate(block, first + 1))


def _parquet(data: bytes, content: str) -> Any:
    parquet = require("pyarrow.parquet", "reading Parquet", "parquet")
    require("pandas", "reading Parquet", "parquet")
    with files.parsing("the Parquet file"):
        about = parquet.read_metadata(io.BytesIO(data))
        # The metadata of single chunks is not asked for: if it is damaged, pyarrow aborts.
        width = sum(max(8, column.length) for column in about.schema)
        groups = map(about.row_group, range(about.num_row_groups))
        size = sum(max(group.total_byte_size, width * group.num_rows) for group in groups)
        files.check_expansion(size, len(data))
        fields = about.schema.to_arrow_schema()
        flat = [field.name for field in fields if not field.type.num_fields]
        # As a dictionary, a text that is stored once is also held once.
        file = parquet.ParquetFile(io.BytesIO(data), read_dictionary=flat)
        try:
            table = file.read(flat)
        except OSError:  # text that is stored as differences cannot be read so, and is measured
            packed = [name for name in flat if _is_readable(file, name)]
            file = parquet.ParquetFile(io.BytesIO(data), read_dictionary=packed)
            for batch in file.iter_batches(1024, columns=[*{*flat} - {*packed}]):
                files.check_expansion(size := size + batch.nbytes, len(data))
            table = file.read(flat)
        frame = table.to_pandas(integer_object_nulls=True)
    if nested := [name for name in fields.names if name not in flat]:
        warnings.warn(f"{listed(nested)}: columns of lists or records are left out", stacklevel=2)
    # pandas keeps its index apart. It counts as it would in a CSV file, unless it numbers the rows.
    # Numbers out of order are ids, except in an edge list, where a filter has left them.
    index = frame.index
    are_ids = content == "nodes" or {*map(str, index[: frame.shape[1] + 1])} == {*map(str, frame)}
    is_moved = are_ids and not np.array_equal(index, np.arange(len(index)))
    if any(index.names) or index.dtype.kind != "i" or is_moved:
        return frame.reset_index(names=[n or "" for n in index.names], allow_duplicates=True)
    return frame


def _is_readable(file: Any, column: str) -> bool:
    with suppress(OSError):
        return file.read([column]) is not None
    return False


def _sheet(data: bytes, options: Options, content: str) -> bytes:
    """A worksheet as CSV, so that titles, empty rows and numbers as text get the same rules."""
    openpyxl = require("openpyxl", "reading a workbook", "xlsx")
    with files.parsing("the workbook"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # they are about styles and charts
        archive = files.checked_zip(data)
        if "[Content_Types].xml" not in archive.namelist():
            raise ValueError("it is a zip archive of another kind; unpack it, or save it as .xlsx")
        for part in archive.filelist:
            with suppress(ExpatError):  # it may be a picture
                files.check_xml(archive.open(part))
        book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # many writers state them wrongly
        found = [s for s in book.worksheets if options.sheet or s.sheet_state == "visible"]
        named = [s for s in found if name_key(s.title) == name_key(options.sheet or content)]
        # A sheet of notes has no two cells in a row.
        wide = [s for s in found if any(len(r) - r.count(None) > 1 for r in islice(s.values, 999))]
        if len(chosen := named if named or options.sheet else wide or found) != 1:
            titles, hint = listed([repr(s.title) for s in found]), options.hint(f"{content} sheet")
            raise ValueError(f"its sheets are {titles}; name one with {hint}")
        rows, width, size = [], 1, 0
        for row in chosen[0].values:
            rows.append(row)
            width, size = max(width, len(row)), size + sum(map(len, map(str, filter(None, row))))
            if len(rows) > _MOST_ROWS or len(rows) * width > _MOST_CELLS or size > files.MOST_BYTES:
                raise ValueError(f"the sheet exceeds the limit of {_MOST_CELLS} cells or 2 GiB")
    writer = csv.writer(text := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows([*row, *[""] * (width - len(row))] for row in rows)
    return text.getvalue().encode()
