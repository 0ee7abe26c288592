"""What train and predict share: the flags that name data, and the files that they write."""

import argparse
import csv
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._output import replacing
from ..training import Dataset, TrainedModel

_COLUMNS = "id_column", "label_column", "split_column", "ignore", "edge_header", "weight_column"
# A spreadsheet would run such a cell as a formula, unless it is a plain number.
_FORMULA = re.compile(r"(?![+-]\d+(\.\d+)?\Z)[=+\-@\t\r]")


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
    add = parser.add_argument_group("writing").add_argument
    add("--predictions", metavar="CSV", help="each node's id, class and probability")
    add("--embeddings", metavar="CSV", help="each node's id and embedding")


def add_edge_arguments(add: Callable[..., Any]) -> None:
    either = argparse.BooleanOptionalAction
    add("--symmetrize", action=either, help="treat the edges as undirected")
    add("--edge-header", action=either, help="whether the edge list's first row names its columns")
    add("--weight-column", type=_column, metavar="NAME", help="or its number from 0, or none")


def _column(text: str) -> str | int | bool:
    return False if text.lower() == "none" else int(text) if text.isdecimal() else text


def reading_options(arguments: argparse.Namespace) -> dict[str, Any]:
    options = {name: getattr(arguments, name) for name in _COLUMNS}
    return (
        options if arguments.symmetrize is None else options | {"symmetrize": arguments.symmetrize}
    )


def score(model: TrainedModel, data: Dataset, nodes: Tensor) -> float | None:
    """In percent. Classes are matched by name, because each file numbers its own."""
    if not model.classes or not len(nodes):
        return None
    number = {name.casefold(): label for label, name in enumerate(model.classes)}
    number |= {name: label for label, name in enumerate(model.classes)}
    labels = [number.get(name, number.get(name.casefold(), -1)) for name in data.classes]
    truth = torch.tensor(labels, device=nodes.device)[data.y[nodes]]
    return 100 * float((model.predict(data)[nodes].argmax(1) == truth).double().mean())


def write_files(arguments: argparse.Namespace, model: TrainedModel, data: Dataset) -> None:
    if arguments.embeddings:
        z = model.embed(data).cpu().numpy()
        header = ["id", *(f"dim_{column}" for column in range(z.shape[1]))]
        rows = ([_text(name), *row] for name, row in zip(data.ids, z, strict=True))
        _write(arguments.embeddings, header, rows)
    if arguments.predictions:
        _write(arguments.predictions, *predictions(model, data))


def predictions(model: TrainedModel, data: Dataset) -> tuple[list[str], Iterable[Sequence[Any]]]:
    probability, label = model.predict(data).cpu().max(1)
    names = np.array([_text(name) for name in model.classes], dtype=object)[label.numpy()]
    rounded = (f"{p:.4f}" for p in probability.tolist())
    return ["id", "prediction", "probability"], zip(
        map(_text, data.ids), names, rounded, strict=True
    )


def _write(path: str, header: list[str], rows: Iterable[Sequence[Any]]) -> None:
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        write_csv(file, header, rows)


def write_csv(file: Any, header: list[str], rows: Iterable[Sequence[Any]]) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(header)
    writer.writerows(rows)


def _text(value: object) -> str:
    return f"'{value}" if _FORMULA.match(str(value)) else str(value)
