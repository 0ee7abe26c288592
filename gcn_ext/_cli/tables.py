"""Writes a table as CSV, Parquet or xlsx. Users' text stays text in each."""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from .._extras import require
from .._output import replacing
from .._words import shown
from .reading import say

# A spreadsheet would run such a cell as a formula, unless it is a plain number or only signs.
_FORMULA = re.compile(r"(?!([+-]\d*\.?\d+|[+-]+)\Z)[=+\-@\t\r]")
# XML cannot hold these characters, and Excel would read _x0041_ as A.
_NOT_IN_XLSX = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_x[0-9A-Fa-f]{4}_")
_XLSX_ROWS, _XLSX_COLUMNS, _XLSX_CHARACTERS = 2**20, 2**14, 2**15 - 1


class Column(NamedTuple):
    name: str
    values: Any
    style: str | None = None  # how CSV shows a number, with "" for all its digits; None for text


def check(paths: Sequence[str | None], rows: int = 0) -> None:
    """Refuses, before any long work, a format that lacks its library or cannot hold the rows."""
    for path in filter(None, paths):
        if _suffix(path) == ".parquet":
            require("pyarrow", "writing Parquet", "parquet")
        elif _suffix(path) == ".xlsx":
            require("openpyxl", "writing a workbook", "xlsx")
            if rows >= _XLSX_ROWS:
                limit = f"a sheet holds {_XLSX_ROWS - 1} rows, not {rows}"
                raise ValueError(f"cannot write {path}: {limit}; use .parquet or .csv")


def write(path: str, columns: list[Column], content: str) -> None:
    with replacing(path) as draft:
        if _suffix(path) == ".parquet":
            arrow = require("pyarrow", "writing Parquet", "parquet")
            table = arrow.table({name: values for name, values, _ in columns})
            require("pyarrow.parquet", "writing Parquet", "parquet").write_table(table, draft)
        elif _suffix(path) == ".xlsx":
            _write_xlsx(draft, columns, content)
        else:
            with draft.open("w", encoding="utf-8", newline="") as file:
                write_csv(file, columns, content)


def _suffix(path: str) -> str:
    return Path(path).suffix.lower()


def _write_xlsx(path: Path, columns: list[Column], content: str) -> None:
    openpyxl, fix = require("openpyxl", "writing a workbook", "xlsx"), "use .parquet or .csv"
    header = [column.name for column in columns]
    if len(header) > _XLSX_COLUMNS:
        raise ValueError(f"cannot write {path.name}: a sheet holds {_XLSX_COLUMNS} columns; {fix}")
    for text in chain(header, *(column.values for column in columns if column.style is None)):
        if len(text) > _XLSX_CHARACTERS or _NOT_IN_XLSX.search(text):
            raise ValueError(f"cannot write {path.name}: no cell can hold {shown(text)}; {fix}")
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet(content)

    def as_text(text: str) -> Any:
        cell = openpyxl.cell.WriteOnlyCell(sheet, text)
        cell.data_type, cell.number_format = "s", "@"  # not a formula, also once it is edited
        return cell

    sheet.append([*map(as_text, header)])
    cells = [map(as_text if style is None else float, values) for _, values, style in columns]
    for row in zip(*cells, strict=True):
        sheet.append(row)
    book.save(path)


def write_csv(file: Any, columns: list[Column], content: str) -> None:
    """The cells are quoted here, because the csv module would not quote a semicolon or a tab."""
    texts = [(not i, values) for i, (_, values, style) in enumerate(columns) if style is None]
    changed = [text for first, values in texts for text in values if _as_text(text, first) != text]
    if changed:
        say(
            f"{len(changed)} cells of the {content}, like {shown(changed[0])}, got an apostrophe "
            "so that a spreadsheet does not run them; remove it before you join on them, or write "
            ".parquet or .xlsx"
        )
    header = [_safe_cell(column.name, starts_line=False) for column in columns]
    rows = zip(*(_cells(column, not i) for i, column in enumerate(columns)), strict=True)
    file.writelines(",".join(cells) + "\n" for cells in chain([header], rows))


def _cells(column: Column, starts_line: bool) -> Iterable[str]:
    if column.style is not None:
        return map(f"{{:{column.style}}}".format if column.style else str, column.values)
    return map(_safe_cell if starts_line else cache(lambda c: _safe_cell(c, False)), column.values)


def _as_text(text: str, starts_line: bool) -> str:
    """What stays text in a spreadsheet, also in one that splits at semicolons or tabs."""
    text = f"'{text}" if _FORMULA.match(text) else text
    # Such a spreadsheet honours only the quotes of a line's first cell.
    return text if starts_line else re.sub(r'(?<=[;\t\r\n])(?=[ "]*[=+\-@])', "'", text)


def _safe_cell(value: object, starts_line: bool = True) -> str:
    text = _as_text(str(value), starts_line)
    return '"' + text.replace('"', '""') + '"' if re.search(r'[,;\t"\r\n]', text) else text
