"""Decides whether each feature of a table is a number, a date, a category, or of no use."""

import re
from collections.abc import Sequence
from datetime import date
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._io.cells import MISSING, is_number, ungrouped
from .._io.node_table import ID_NAME
from .._io.spellings import kept_apart, value_of
from .._io.table import Table
from ._encoding import Column

_GAPS = {cell.casefold() for cell in MISSING} | {"none", "nat", "<na>", "-", "."}
_FEW_VALUES = 10  # a column with no more values than this loses nothing as categories
_CODE_NAME = re.compile(r"^id$|(?<![a-z])(zip(.?code)?|post(al)?.?code)$", re.IGNORECASE)
_AMOUNT = re.compile(
    r"(?P<bracket>\()?(?P<sign>[-+−]?)(?P<before>[$€£¥]?) ?(?P<number>[-−]?\d[\d.,' ]*?)"
    r"(?P<after> ?[%$€£¥]| [A-Za-z]{1,3})?(?P<minus>(?(bracket)\)|-?))"
)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)(?=$|,? )")
_DATE = re.compile(
    r"(?P<day>(19|2\d|9\d)\d\d([-/.]\d\d?[-/.]\d\d?|-(0\d|1[0-2])$)|\d\d?[-/]\d\d?[-/](\d\d){1,2}"
    rf"|\d\d?\.\d\d?\.\d{{4}}|\d\d\.\d\d\.\d\d|\d\d?[ -]{_MONTH}[ -](\d\d){{1,2}}"
    rf"|{_MONTH} (\d\d?,? )?\d{{4}})((,? |T)(?P<time>\d\d?:\d\d.*))?",
    re.IGNORECASE,
)
_SHORT_YEAR = re.compile(
    rf"(?P<day>\d\d?([-/.]\d\d?[-/.]|[ -]{_MONTH}[ -]))(?P<year>\d\d)(?=$|,? |T)", re.IGNORECASE
)
_ERA_NAMES = {"past": r"birth|born|(?<![a-z])dob(?![a-z])", "future": "expir|matur|due|until"}
_FIX = "correct or empty it, or name the column with --categorical or --ignore"


class ColumnReader:
    """Gives a table's features as a pandas frame of floats, times and categories, with gaps."""

    def __init__(
        self, categorical: Sequence[str | int], day_first: bool | None, trained: list[Column] | None
    ) -> None:
        self.categorical, self.day_first = categorical, day_first
        self.trained = {column["name"]: column for column in trained or ()}
        self.orders = {name: column.get("day_first") for name, column in self.trained.items()}
        self.apart = {name: set(column.get("apart", ())) for name, column in self.trained.items()}
        self.eras = {name: column.get("era") for name, column in self.trained.items()}

    def __call__(self, table: Table, features: dict[str, int]) -> tuple[Any, dict[str, str]]:
        chosen = {table.find(name, "--categorical") for name in self.categorical}
        table.flag_short_rows(max(features.values()))
        values, left_out = {}, {}
        for name, column in features.items():
            kind = self.trained.get(name, {}).get("kind", "category" if column in chosen else None)
            found = self._read(table, name, column, kind)
            if kind is None and (reason := _reason_to_leave_out(table, found)):
                left_out[name] = reason
            else:
                values[name] = found
        frame = table.pandas.DataFrame(values)
        frame.attrs = {"day_first": self.orders, "apart": self.apart, "era": self.eras}
        return frame if values else None, left_out

    def _read(self, table: Table, name: str, column: int, kind: str | None) -> Any:
        parsed = table.column(column)
        if parsed.dtype.kind in "biuf":
            is_code = ID_NAME.search(name) or _CODE_NAME.search(name)
            if kind is None and is_code and not (parsed % 1 > 0).any():
                kind = "category"
            if kind in (None, "number"):
                return _finite(table, column, parsed, np.isnan(parsed))
        codes, cells = table.distinct(column)
        gaps = np.array([cell.casefold() in _GAPS for cell in cells])
        kind = kind or _kind(cells, np.bincount(codes), gaps)
        if kind == "number":
            numbers = table.numbers(column, codes, _without_units(cells, table.has_decimal_points))
            return _finite(table, column, numbers[codes], gaps[codes])
        if kind == "date":
            cells = self._with_centuries(table, name, column, codes, cells)
            dates = self._dates(table, name, column, codes, cells)
            table.flag(column, (np.isnat(dates) & ~gaps)[codes], f"is not a date; {_FIX}")
            return dates[codes]
        if name not in self.apart:
            self.apart[name] = kept_apart(cells, np.bincount(codes))
        values = np.array([value_of(cell, self.apart[name]) for cell in cells], object)
        places, names = table.pandas.factorize(values, sort=True)
        return table.pandas.Categorical.from_codes(places[codes], names)

    def _with_centuries(
        self, table: Table, name: str, column: int, codes: NDArray[Any], cells: list[str]
    ) -> list[str]:
        """Writes years of two digits in full. The column's name decides the doubtful ones."""
        named = (era for era, words in _ERA_NAMES.items() if re.search(words, name.lower()))
        era = self.eras.setdefault(name, next(named, "present"))
        found = [_SHORT_YEAR.match(cell) for cell in cells]
        if era == "present":
            doubtful = np.array([bool(m and "40" <= m["year"] <= "68") for m in found])
            fix = "write the years with four digits, or name the column with --ignore"
            table.flag(column, doubtful[codes], f"may be in the 1900s or the 2000s; {fix}")
        last = date.today().year if era == "past" else 2068  # as strptime does
        return [
            f"{m['day']}{last - (last - int(m['year'])) % 100}{cell[m.end() :]}" if m else cell
            for m, cell in zip(found, cells, strict=True)
        ]

    def _dates(
        self, table: Table, name: str, column: int, codes: NDArray[Any], cells: list[str]
    ) -> NDArray[Any]:
        """In UTC, with NaT where a cell is no date."""
        found = [_YEAR_LAST.match(cell) for cell in cells]
        if any(found):
            shown = {int(m[1]) > 12 for m in found if m and max(int(m[1]), int(m[3])) > 12}
            if self.day_first is not None:
                self.orders[name] = self.day_first
            elif shown:
                self.orders[name] = True in shown
            elif self.orders.get(name) is None:
                differ = np.array([bool(m and int(m[1]) != int(m[3])) for m in found])
                fix = "say which with --day-first or --no-day-first"
                table.flag(column, differ[codes], f"may start with the day or the month; {fix}")
        day_first = bool(self.orders.get(name))
        parts = [_DATE.fullmatch(cell) for cell in cells]
        days = np.array([m["day"] if m else "" for m in parts], object)
        # pandas would swap an impossible month with the day, and also swap them in 2024-01-02.
        days[[bool(m and int(m[3 if day_first else 1]) > 12) for m in found]] = ""
        swapped = np.array([bool(m) and day_first for m in found])
        starts = _times(table, np.where(swapped, "", days), False)
        starts[swapped] = _times(table, days[swapped], True)
        clock = [f"2000-01-01 {(m and m['time']) or '00:00'}" for m in parts]
        return starts + (
            _times(table, np.array(clock, object), False) - np.datetime64("2000-01-01")
        )


def _times(table: Table, texts: NDArray[Any], day_first: bool) -> NDArray[Any]:
    """pandas is slow on most spellings, but few days and times of day differ."""
    codes, distinct = table.pandas.factorize(texts)
    options = {"format": "mixed", "dayfirst": day_first, "utc": True, "errors": "coerce"}
    times = table.pandas.to_datetime(distinct, **options)
    return times.tz_localize(None).to_numpy("datetime64[s]")[codes]


def _kind(cells: list[str], counts: NDArray[Any], gaps: NDArray[Any]) -> str:
    """Chooses "number", "date" or "category", from a column's different cells and their counts."""
    filled = [cell for cell, gap in zip(cells, gaps, strict=True) if not gap]
    if 2 * sum(_DATE.fullmatch(cell) is not None for cell in filled) > len(filled):
        return "date"
    truth = "true", "false"
    words = np.array(
        [not is_number(c) and c.lower() not in truth for c in _without_units(filled)], bool
    )
    # A few values with a recurring word among them, as in 1, 2 and 3+, are categories.
    few = len(filled) <= _FEW_VALUES and words.any() and counts[~gaps][words].min() > 1
    # So are codes such as postcodes, although some of those have only digits.
    codes = words.sum() > max(_FEW_VALUES, len(filled) / 10)
    return "category" if few or codes or 2 * words.sum() > len(filled) else "number"


def _without_units(cells: list[str], points: bool = False) -> list[str]:
    """Without thousands separators and the column's one unit, as in $5. (5) and 5- become -5."""
    found = [_AMOUNT.fullmatch(cell) for cell in cells]
    units = {m["before"] + (m["after"] or "").strip() for m in found if m and m["number"] != "0"}
    # A bare number among dollars is in dollars, but 0.5 among percentages may be 50%.
    if len(units - {""} if units & {*"$€£¥"} else units) > 1:
        return cells
    points = points or any(re.search(r"[$£]\d", cell) for cell in cells)
    numbers = ungrouped([m["number"] if m else "" for m in found], points)
    return [
        ("-" if m["minus"] else m["sign"]) + number if m else cell
        for m, number, cell in zip(found, numbers, cells, strict=True)
    ]


def _finite(table: Table, column: int, values: NDArray[Any], gaps: NDArray[Any]) -> NDArray[Any]:
    """In float64, so that the encoding can centre them before it rounds them."""
    values = values.astype(np.float64)
    fits = abs(values) <= np.finfo(np.float32).max
    table.flag(column, ~fits & ~gaps, f"is not a finite number; {_FIX}")
    return values


def _reason_to_leave_out(table: Table, values: Any) -> str | None:
    if not isinstance(values, table.pandas.Categorical):
        return "empty" if np.isnan(values).all() else None
    counts = np.bincount(values.codes)
    if len(counts) == 1:
        return "one value"
    counts = counts[values.categories != ""]
    hardly_repeats = counts.max() == 1 or len(counts) > max(_FEW_VALUES, counts.sum() / 2)
    return "free text or ids" if hardly_repeats else None
