"""What train and predict share: the flags that name data, and the tables that they write."""

import argparse
from collections.abc import Callable
from typing import Any

from .._io.datasets import EDGE_OPTIONS
from .._io.records import Options
from ..training import Dataset, TrainedModel
from . import tables

_NODE_OPTIONS = (
    "id_column",
    "label_column",
    "split_column",
    "ignore",
    "header",
    "sheet",
    "day_first",
    "drop_unknown_edges",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    kinds = "a node table, a graph file, or a Planetoid or OGB folder (default: the karate club)"
    parser.add_argument("data", nargs="?", metavar="DATA", help=kinds)
    parser.add_argument(
        "edges", nargs="?", metavar="EDGES", help="the node table's edge list or graph"
    )
    parser.add_argument("--device", default="cpu", help="cpu, cuda or cuda:N")
    add = parser.add_argument_group("reading").add_argument
    add_edge_arguments(add)
    for name in ("id", "label", "split"):
        add(f"--{name}-column", metavar="NAME", help="or its number from 0")
    add("--header", action=argparse.BooleanOptionalAction, help="whether the node table has one")
    add("--sheet", metavar="NAME", help="the node table's, in a workbook")
    add(
        "--ignore",
        action="append",
        default=[],
        metavar="NAME",
        help="a column, or its number; repeatable",
    )
    add("--day-first", action=argparse.BooleanOptionalAction, help="01/02/2024 is 1 February")
    add("--drop-unknown-edges", action="store_true", help="those to nodes that the table lacks")
    add = parser.add_argument_group("writing").add_argument
    add("--predictions", metavar="FILE", help="id, class and probability; CSV, .parquet or .xlsx")
    add("--probabilities", action="store_true", help="add each class's probability to predictions")
    add("--embeddings", metavar="FILE", help="each node's id and embedding, likewise")


def add_edge_arguments(add: Callable[..., Any]) -> None:
    either = argparse.BooleanOptionalAction
    add("--symmetrize", action=either, help="treat the edges as undirected")
    add("--edge-header", action=either, help="whether the edge list's first row names its columns")
    for end in ("source", "target"):
        text = f"the edges' {end}s; or a number from 0 or, in a matrix, rows or columns"
        add(f"--{end}-column", type=_column, metavar="NAME", help=text)
    add("--weight-column", type=_weight, metavar="NAME", help="or its number from 0, or none")
    add("--bipartite", action=either, help="whether sources and targets are numbered separately")
    add("--exact-ids", action="store_true", help="ids that look like slips are nodes of their own")
    add("--edge-sheet", metavar="NAME", help="the edge list's, in a workbook")
    add("--encoding", metavar="NAME", help="of the text files, such as cp1252 (default: UTF-8)")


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
        columns = [tables.Column(f"dim_{i}", values, "") for i, values in enumerate(z.T)]
        tables.write(arguments.embeddings, [_ids(data), *columns], "embeddings")
    if arguments.predictions:
        columns = predictions(model, data, arguments.probabilities)
        tables.write(arguments.predictions, columns, "predictions")


def predictions(model: TrainedModel, data: Dataset, each_class: bool) -> list[tables.Column]:
    label, probabilities = (part.cpu() for part in model._answer(data))
    columns = [
        _ids(data),
        tables.Column("prediction", [model.classes[i] for i in label.tolist()]),
        tables.Column("probability", probabilities.gather(1, label[:, None])[:, 0].numpy(), ".4f"),
    ]
    if each_class:
        pairs = zip(model.classes, probabilities.T.numpy(), strict=True)
        columns += [tables.Column(f"probability_{name}", values, ".6f") for name, values in pairs]
    return columns


def _ids(data: Dataset) -> tables.Column:
    return tables.Column("id", [*map(str, data.ids)])
