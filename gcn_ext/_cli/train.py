"""train a model, and report its test accuracy"""

import argparse
import statistics
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from .._native import backend_for, usable_device
from .._nn.gcn import GCN, PROPAGATIONS
from .._output import check_outputs
from ..training import Dataset, History, TrainedModel, _data, fit, fit_unsupervised
from ..training._features import SCALINGS, Recipe
from ..training._loop import Progress
from ..training._spectrum import is_undirected, lambda_max
from . import data as files
from .picture import draw
from .progress import progress_bar

# The two baselines are the rule "none", with the graph in the loss.
_MODELS = (*PROPAGATIONS, "laplacian", "lookup")
_LAPLACIAN = 0.3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    files.add_arguments(parser)
    add = parser.add_argument_group("preparing").add_argument
    add("--neighbors", type=_count, default=10, help="of each row of a lone table (default: 10)")
    add("--scaling", choices=SCALINGS, default="auto", help="default: rows, unless any is negative")
    add("--inductive", action="store_true", help="hide the test nodes and their edges in training")
    add = parser.add_argument_group("model").add_argument
    add("--model", choices=_MODELS, default="renormalized", help="default: renormalized")
    add("--order", type=_count, help="of the chebyshev model (default: 2)")
    add("--laplacian", type=float, help=f"the laplacian model's weight (default: {_LAPLACIAN:g})")
    add("--layers", type=_count, default=2, help="default: 2")
    add("--hidden", type=_count, help="units (default: 16; 128 if unsupervised)")
    add("--bias", action="store_true", help="in each layer; the paper's model has none")
    add("--dropout", type=float, default=0.5, help="default: 0.5")
    add = parser.add_argument_group("training").add_argument
    add("--unsupervised", action="store_true", help="learn from random walks, then fit a probe")
    add("--epochs", type=_count, default=200, help="at most (default: 200)")
    add("--lr", type=float, default=0.01, help="default: 0.01")
    add("--weight-decay", type=float, help="on the first layer (default: 5e-4; 0 if unsupervised)")
    add(
        "--patience", type=int, default=10, help="the early stop's window; 0 for none (default: 10)"
    )
    add("--batch-size", type=_count, help="train on sampled batches of this many nodes")
    add(
        "--fanout",
        type=_fanout,
        default=10,
        help="neighbours in a batch: 10 (default), 25,10 or all",
    )
    add("--runs", type=_count, default=1, help="the files come from the first (default: 1)")
    add("--seed", type=int, default=0, help="of the split and the first run (default: 0)")
    add = parser.add_argument_group("more writing").add_argument
    add("--save", metavar="FILE", help="the model, for gcn-ext predict")
    add(
        "--plot",
        metavar="FILE",
        help="the learning curves and the embedding, as .png, .svg or .pdf",
    )


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)


def _fanout(text: str) -> Any:
    counts = [
        None if word.lower() == "all" else _count(word) for word in text.replace(",", " ").split()
    ]
    return counts[0] if len(counts) == 1 else counts


def run(arguments: argparse.Namespace) -> None:
    _check(arguments)
    device = usable_device(arguments.device)
    seen, whole = _load(arguments)
    seen, whole = (seen.to(device),) * 2 if whole is seen else (seen.to(device), whole.to(device))
    _describe(whole, arguments)
    if arguments.predictions and arguments.unsupervised and len(seen.y[seen.train].unique()) < 2:
        raise ValueError("--predictions needs training nodes of two classes; ask for --embeddings")
    train = _trainer(arguments, seen)

    scores = []
    with progress_bar() as report:
        for turn in range(arguments.runs):
            torch.manual_seed(arguments.seed + turn)
            model, history = train(partial(_report, report, turn, arguments.runs))
            scores.append(files.score(model, whole, whole.test))
            if turn == 0:
                first = model, history

    if arguments.save:
        first[0].save(arguments.save)
    files.write_files(arguments, first[0], whole)
    if arguments.plot:
        draw(arguments.plot, *first, whole)
    measured = [score for score in scores if score is not None]
    if not measured:
        print("test accuracy: not measured, for want of labelled test or training nodes")
    elif len(measured) == 1:
        print(f"test accuracy: {measured[0]:.1f}%")
    else:
        mean, deviation = statistics.mean(measured), statistics.stdev(measured)
        print(f"test accuracy: {mean:.1f}% ± {deviation:.1f} over {len(measured)} runs")


def _report(
    report: Callable[[int, int, str], None], turn: int, runs: int, done: int, total: int
) -> None:
    report(done, total, f"epochs of run {turn + 1} of {runs}")


def _check(arguments: argparse.Namespace) -> None:
    outputs = [arguments.predictions, arguments.embeddings, arguments.save]
    check_outputs(outputs, arguments.plot, [arguments.data, arguments.edges])
    for flag, model in (("order", "chebyshev"), ("laplacian", "laplacian")):
        if getattr(arguments, flag) is not None and arguments.model != model:
            raise ValueError(f"--{flag} goes only with --model {model}")
    if not 0 <= arguments.seed < 2**32:
        raise ValueError(f"--seed is {arguments.seed}; it must be from 0 to {2**32 - 1}")
    if arguments.model == "lookup":
        arguments.unsupervised = True
        if arguments.inductive:
            raise ValueError(
                "a lookup table has no row for a node that it never saw; drop --inductive"
            )
    if arguments.model == "laplacian" and arguments.unsupervised:
        raise ValueError("the laplacian model needs labels; drop --unsupervised")


def _load(arguments: argparse.Namespace) -> tuple[Dataset, Dataset]:
    """What training sees, and all the data."""
    options = files.reading_options(arguments)
    raw = _data.read(arguments.data, arguments.edges, **options)
    if raw.split is None:
        print(f"the data has no split, so one is drawn with seed {arguments.seed}", file=sys.stderr)
    raw = _data.with_split(raw, arguments.seed)
    if arguments.model == "lookup":  # one weight vector for each node, which is X = I
        if raw.edge_index is None:
            raise ValueError("a lookup table ignores features, so it needs an edge list")
        raw = replace(raw, features=None)
    visible = _data.without_test_nodes(raw) if arguments.inductive else raw
    symmetrize = bool(arguments.symmetrize)
    recipe = Recipe.fitted(visible, arguments.scaling, arguments.neighbors, symmetrize)
    seen = _data.prepared(visible, recipe, options)
    return seen, _data.prepared(raw, recipe, options) if arguments.inductive else seen


def _describe(data: Dataset, arguments: argparse.Namespace) -> None:
    kinds = {"rows": "features, each row scaled to sum to 1", "standard": "standardised features"}
    kind = (kinds | {"identity": "identity features"}).get(data._recipe.scaling, "features")
    print(
        f"{data.graph.num_nodes} nodes, {data.graph.num_edges} edges, {data.x.shape[1]} {kind}; "
        f"{len(data.classes)} classes; {len(data.train)} training, {len(data.val)} validation "
        f"and {len(data.test)} test nodes",
        file=sys.stderr,
    )
    if arguments.symmetrize is None and not is_undirected(data.graph):
        print("the edges are directed; if they should not be, add --symmetrize", file=sys.stderr)
    if not len(data.train) and not arguments.unsupervised:
        raise ValueError("no node is labelled for training; add labels, or use --unsupervised")


def _trainer(
    arguments: argparse.Namespace, data: Dataset
) -> Callable[[Progress], tuple[TrainedModel, History]]:
    unsupervised, name = arguments.unsupervised, arguments.model
    hidden = arguments.hidden or (128 if unsupervised else 16)
    widths = data.x.shape[1], hidden, hidden if unsupervised else len(data.classes)
    shape = {"num_layers": arguments.layers, "dropout": arguments.dropout, "propagation": name}
    shape |= {"bias": arguments.bias}
    if name == "chebyshev":
        shape |= {"order": arguments.order or 2, "lambda_max": lambda_max(data.graph)}
    elif name == "laplacian":
        shape |= {"propagation": "none"}
    elif name == "lookup":
        shape = {"num_layers": 1, "dropout": 0.0, "propagation": "none"}
    _require_memory(widths, shape, data)

    options = {key: getattr(arguments, key) for key in ("epochs", "lr", "batch_size", "fanout")}
    if arguments.weight_decay is not None:
        options["weight_decay"] = arguments.weight_decay
    if name == "laplacian":
        options["laplacian"] = _LAPLACIAN if arguments.laplacian is None else arguments.laplacian

    def train(progress: Progress) -> tuple[TrainedModel, History]:
        network = GCN(*widths, **shape).to(data.graph.device)
        if unsupervised:
            history = fit_unsupervised(network, data.x, data.graph, progress=progress, **options)
        else:
            given = data.x, data.graph, data.y, data.train, data.val
            history = fit(
                network, *given, patience=arguments.patience, progress=progress, **options
            )
        return TrainedModel(network, data, unsupervised=unsupervised), history

    return train


def _require_memory(widths: tuple[int, int, int], shape: dict[str, Any], data: Dataset) -> None:
    """A lower bound: the weights with Adam's state, and one output with its gradient."""
    features, hidden, outputs = widths
    weights = (features + outputs + hidden * max(shape["num_layers"] - 2, 0)) * hidden
    needed = 16 * weights * shape.get("order", 1) + 8 * len(data.ids) * max(hidden, outputs)
    if needed > backend_for(data.graph.device).memory(data.graph.device):
        raise ValueError(
            f"{hidden} units and {outputs} outputs would take over {needed / 2**30:.0f} GiB, "
            "which memory cannot hold; lower --hidden or --layers, or check the label column"
        )
