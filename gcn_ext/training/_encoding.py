"""Turns a table's numbers, dates and categories into a matrix.

An encoding is a list with a dict of plain values for each column. Saved models hold it:

    name, kind   "number", "date" or "category"
    fill, gaps   the median, which fills a gap; whether a further input marks the gaps
    low, high    the range in training, without its extremes; for a date, in seconds since 1970
    unit         a skewed number x becomes asinh(x / unit); otherwise None
    origin       of a number: subtracted after that, and before rounding to float32
    cycles       of a date: the periods in seconds whose sine and cosine are inputs
    day_first    whether it was written as 31/01/2024 or as 01/31/2024; None for neither
    era          where its years of two digits lie: "past", "present" or "future"
    values       of a category: those with an input of their own
    others       whether the remaining values share one more input
    apart        the canonical texts whose spellings are different values

Format 2 has no origin, era or apart, and its columns are read as they were then.
"""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._extras import require
from .._io.spellings import canonical
from .._memory import require_memory
from .._words import listed, shown

Column = dict[str, Any]
MAX_CATEGORIES = 200
_DAY = 86_400
_CYCLES = _DAY, 7 * _DAY, 365.2425 * _DAY
_MOST_SKEW = 2
_ROWS_PER_END = 20


def fitted(frame: Any, log_if_skewed: bool, centred: bool) -> list[Column]:
    return [{"name": name, **_fitted(frame[name], log_if_skewed, centred)} for name in frame]


def _fitted(cells: Any, log_if_skewed: bool, centred: bool) -> Column:
    if cells.dtype == "category":
        # Where there are many values, a model would only memorise those that few rows have.
        fewest = 5 if len(cells.cat.categories) > 20 else 2
        encoder = _one_hot(min_frequency=fewest, max_categories=MAX_CATEGORIES + 1)
        encoder.fit(cells.cat.codes.to_numpy()[:, None])
        rare = encoder.infrequent_categories_[0]
        kept = np.setdiff1d(encoder.categories_[0], [] if rare is None else rare)
        values = cells.cat.categories[kept].tolist()
        apart = sorted(cells.attrs["apart"][cells.name].intersection(map(canonical, values)))
        return {"kind": "category", "values": values, "others": rare is not None, "apart": apart}
    numbers = _numbers(cells)
    gaps = np.isnan(numbers)
    seen = np.zeros(1) if gaps.all() else numbers[~gaps]
    # The largest value is one person's, and may tell who. So each end is a mean of several.
    ordered, ends = np.sort(seen), int(np.clip(len(seen) // 10, 1, _ROWS_PER_END))
    low, fill, high = map(float, (ordered[:ends].mean(), np.median(seen), ordered[-ends:].mean()))
    column = {"fill": fill, "gaps": bool(gaps.any()), "low": low, "high": high, "unit": None}
    if cells.dtype.kind == "M":
        cycles = [cycle for cycle in _CYCLES if high - low > cycle and np.ptp(seen % cycle)]
        reading = {key: cells.attrs[key].get(cells.name) for key in ("day_first", "era")}
        return {"kind": "date", **column, "cycles": cycles, **reading}
    if log_if_skewed and abs(cells.skew()) > _MOST_SKEW and len(np.unique(seen)) > 2:
        column["unit"] = float(np.quantile(abs(seen[seen != 0]), 0.1))
    middle = float(np.arcsinh(fill / column["unit"])) if column["unit"] else fill
    return {"kind": "number", **column, "origin": middle if centred else 0.0}


def encoded(frame: Any, encoding: list[Column]) -> NDArray[np.float32]:
    """The model's inputs before scaling, as [rows, inputs]."""
    inputs = len(needs_scaling(encoding))
    require_memory(16 * len(frame) * inputs, f"{inputs} inputs", "leave out columns with --ignore")
    matrix, filled = np.empty((len(frame), inputs), np.float32), 0
    for column in encoding:
        block = np.column_stack(_blocks(frame[column["name"]], column))
        matrix[:, filled : filled + block.shape[1]] = block
        filled += block.shape[1]
    return matrix


def _blocks(cells: Any, column: Column) -> list[NDArray[Any]]:
    if column["kind"] == "category":
        names = cells.cat.categories.to_numpy(object)[:, None]
        rows = np.zeros((len(names), 0), np.float32)
        if column["values"]:
            encoder = _one_hot(categories=[column["values"]], handle_unknown="ignore")
            rows = encoder.fit_transform(names).astype(np.float32).toarray()
        own = rows[cells.cat.codes.to_numpy()]
        return [own, ~own.any(1)] if column["others"] else [own]
    numbers = _numbers(cells)
    gaps = np.isnan(numbers)
    if column["kind"] == "number" and "origin" not in column:
        numbers = numbers.astype(np.float32).astype(np.float64)
    numbers = np.where(gaps, column["fill"], numbers)
    angles = [2 * np.pi * (numbers % cycle) / cycle for cycle in column.get("cycles", ())]
    if column["kind"] == "date":  # new rows are often later than all that the model has seen
        numbers = (numbers.clip(column["low"], column["high"]) - column["low"]) / _DAY
    elif column["unit"]:
        numbers = np.arcsinh(numbers / column["unit"])
    waves = [wave(angle) * ~gaps for angle in angles for wave in (np.sin, np.cos)]
    return [numbers - column.get("origin", 0), *waves, *[gaps] * column["gaps"]]


def needs_scaling(encoding: list[Column]) -> list[bool]:
    """A flag for each input. Those without it already lie between -1 and 1."""
    marks: list[bool] = []
    for column in encoding:
        if column["kind"] == "category":
            marks += [False] * (len(column["values"]) + column["others"])
        else:
            marks += [True] + [False] * (2 * len(column.get("cycles", ())) + column["gaps"])
    return marks


def warn_of_unseen_cells(frame: Any, encoding: list[Column]) -> None:
    """Says what `encoded` does with cells of a kind that training did not have."""
    for column in encoding:
        cells, said = frame[column["name"]], []
        if column["kind"] == "category":
            if len(new := cells[~cells.isin(column["values"])]):
                names = listed([*map(shown, new.unique())], 3)
                kind, fate = (
                    ("new or rare", "a rare one")
                    if column["others"]
                    else ("new", "none of the known")
                )
                said.append(f"{len(new)} rows have a {kind} category ({names}), taken as {fate}")
        elif cells.isna().any() and not column["gaps"]:
            said.append(f"{cells.isna().sum()} gaps are filled with the median of training")
        if column["kind"] == "number":
            low, high = column["low"], column["high"]
            if ((cells < 2 * low - high) | (cells > 2 * high - low)).mean() > 0.5:
                said.append(f"most values are far outside {low:g} to {high:g}; check the unit")
        for sentence in said:
            warnings.warn(f"column {column['name']!r}: {sentence}", stacklevel=4)


def _numbers(cells: Any) -> NDArray[np.float64]:
    if cells.dtype.kind == "M":
        return (cells.to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    return cells.to_numpy(np.float64)


def _one_hot(**options: Any) -> Any:
    return require("sklearn.preprocessing", "a column of categories").OneHotEncoder(**options)
