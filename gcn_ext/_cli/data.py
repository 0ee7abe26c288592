"""What train and predict share: the flags that name data, and the files that they write."""

import argparse
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import Any

from .._io.datasets import EDGE_OPTIONS
from .._io.records import Options
from .._output import replacing
from .._words import shown
from ..training import Dataset, TrainedModel
from .reading import say

_NODE_OPTIONS = (
    "id_column",
    "label_column",
    "split_column",
    "ignore",
    "day_first",
    "drop_unknown_edges",
)
# A spreadsheet would run such a cell as a formula, unless it is a plain number or only signs.
_FORMULA = re.compile(r"(?!([+-]\d*\.?\d+|[+-]+)\Z)[=+\-@\t\r]")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    kinds = "a Planetoid folder, an .npz or a node table (default: the karate club)"
    parser.add_argument("data", nargs="?", metavar="DATA", help=kinds)
    parser.add_argument("edges", nargs="?", metavar="EDGES", help="the node table's edge list")
    parser.add_argument("--device", default="cpu", help="cpu, cuda or cuda:N")
    add = parser.add_argument_group("reading").add_argument
    add_edge_arguments(add)
    for name in ("id", "label", "split"):
        add(f"--{name}-column", metavar="NAME", help="if it has none of the usual names")
    add("--ignore", action="append", default=[], metavar="NAME", help="a column; repeatable")
    add("--day-first", action=argparse.BooleanOptionalAction, help="01/02/2024 is 1 February")
    add("--drop-unknown-edges", action="store_true", help="those to nodes that the table lacks")
    add = parser.add_argument_group("writing").add_argument
    add("--predictions", metavar="CSV", help="each node's id, class and probability")
    add("--probabilities", action="store_true", help="add each class's probability to predictions")
    add("--embeddings", metavar="CSV", help="each node's id and embedding")


def add_edge_arguments(add: Callable[..., Any]) -> None:
    either = argparse.BooleanOptionalAction
    add("--symmetrize", action=either, help="treat the edges as undirected")
    add("--edge-header", action=either, help="whether the edge list's first row names its columns")
    for end in ("source", "target"):
        text = f"the edges' {end}s; or a number from 0 or, in a matrix, rows or columns"
        add(f"--{end}-column", type=_column, metavar="NAME", help=text)
    add("--weight-column", type=_weight, metavar="NAME", help="or its number from 0, or none")


def _column(text: str) -> str | int:
    return int(text) if text.isdecimal() else text


def _weight(text: str) -> str | int | bool:
    return False if text.lower() == "none" else _column(text)


def edge_options(arguments: argparse.Namespace) -> Options:
    return Options(*(getattr(arguments, name) for name in EDGE_OPTIONS))._replace(flags=True)


def reading_options(arguments: argparse.Namespace) -> dict[str, Any]:
    options = {name: getattr(arguments, name) for name in (*_NODE_OPTIONS, *EDGE_OPTIONS)}
    return (
        options if arguments.symmetrize is None else options | {"symmetrize": arguments.symmetrize}
    )


def write_files(arguments: argparse.Namespace, model: TrainedModel, data: Dataset) -> None:
    if arguments.embeddings:
        z = model.embed(data).cpu().numpy()
        header = ["id", *(f"dim_{column}" for column in range(z.shape[1]))]
        rows = ([_safe_cell(name), *map(str, row)] for name, row in zip(data.ids, z, strict=True))
        _say_changed_cells("embeddings", data.ids, [])
        _write(arguments.embeddings, header, rows)
    if arguments.predictions:
        _write(arguments.predictions, *predictions(model, data, arguments.probabilities))


def predictions(
    model: TrainedModel, data: Dataset, each_class: bool
) -> tuple[list[str], Iterable[Sequence[str]]]:
    label, probabilities = (part.cpu() for part in model._answer(data))
    stated = probabilities.gather(1, label[:, None])[:, 0]
    header = ["id", "prediction", "probability"]
    names = [_safe_cell(name, starts_line=False) for name in model.classes]
    columns = [
        map(_safe_cell, data.ids),
        map(names.__getitem__, label.tolist()),
        map("{:.4f}".format, stated.tolist()),
    ]
    _say_changed_cells("predictions", data.ids, [model.classes[i] for i in label.tolist()])
    if each_class:
        header += [_safe_cell(f"probability_{name}", starts_line=False) for name in model.classes]
        columns += [map("{:.6f}".format, column) for column in probabilities.T.numpy()]
    return header, zip(*columns, strict=True)


def _write(path: str, header: list[str], rows: Iterable[Sequence[str]]) -> None:
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        write_csv(file, header, rows)


def write_csv(file: Any, header: list[str], rows: Iterable[Sequence[str]]) -> None:
    """The cells come quoted, because the csv module would not quote a semicolon or a tab."""
    file.writelines(",".join(cells) + "\n" for cells in chain([header], rows))


def _say_changed_cells(output: str, ids: Iterable[object], classes: Iterable[str]) -> None:
    changed = [text for text in map(str, ids) if _as_text(text, True) != text]
    for name, count in Counter(classes).items():
        changed += [name] * count * (_as_text(name, False) != name)
    if changed:
        say(
            f"{len(changed)} cells of the {output}, like {shown(changed[0])}, got an apostrophe so "
            "that a spreadsheet does not run them; remove it before you join on them"
        )


def _as_text(text: str, starts_line: bool) -> str:
    """What stays text in a spreadsheet, also in one that splits at semicolons or tabs."""
    text = f"'{text}" if _FORMULA.match(text) else text
    # Such a spreadsheet honours only the quotes of a line's first cell.
    return text if starts_line else re.sub(r'(?<=[;\t\r\n])(?=[ "]*[=+\-@])', "'", text)


def _safe_cell(value: object, starts_line: bool = True) -> str:
    text = _as_text(str(value), starts_line)
    return '"' + text.replace('"', '""') + '"' if re.search(r'[,;\t"\r\n]', text) else text
