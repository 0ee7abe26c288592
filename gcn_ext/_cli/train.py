"""train a model, and report its test accuracy"""

import argparse
import statistics
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from .._graph.graph import Graph
from .._native import backend_for, usable_device
from .._nn.gcn import GCN, PROPAGATIONS
from .._output import check_outputs
from ..training import Dataset, History, TrainedModel, fit, fit_unsupervised, load_dataset
from ..training._features import SCALINGS
from ..training._spectrum import is_undirected, lambda_max
from . import data as files
from .picture import draw
from .progress import progress_bar

# The two baselines are the rule "none", with the graph in the loss.
_MODELS = (*PROPAGATIONS, "laplacian", "lookup")
_LAPLACIAN = 1.0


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
    add("--dropout", type=float, default=0.5, help="default: 0.5")
    add = parser.add_argument_group("training").add_argument
    add("--unsupervised", action="store_true", help="learn from random walks, then fit a probe")
    add("--epochs", type=_count, default=200, help="at most (default: 200)")
    add("--lr", type=float, default=0.01, help="default: 0.01")
    add("--weight-decay", type=float, help="on the first layer (default: 5e-4; 0 if unsupervised)")
    add("--patience", type=int, default=10, help="the early stop's window; 0 for none (default: 10)")
    add("--batch-size", type=_count, help="train on sampled batches of this many nodes")
    add("--fanout", type=_fanout, default=10, help="neighbours in a batch: 10 (default), 25,10 or all")
    add("--runs", type=_count, default=1, help="the files come from the first (default: 1)")
    add("--seed", type=int, default=0, help="of the split and the first run (default: 0)")
    add = parser.add_argument_group("more writing").add_argument
    add("--save", metavar="FILE", help="the model, for gcn-ext predict")
    add("--plot", metavar="FILE", help="the learning curves and the embedding, as .png, .svg or .pdf")


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)


def _fanout(text: str) -> Any:
    counts = [None if word.lower() == "all" else _count(word) for word in text.replace(",", " ").split()]
    return counts[0] if len(counts) == 1 else counts


def run(arguments: argparse.Namespace) -> None:
    _check(arguments)
    device = usable_device(arguments.device)
    seen, whole = (data.to(device) for data in _load(arguments))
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


def _report(report: Callable[[int, int, str], None], turn: int, runs: int, done: int, total: int) -> None:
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
            raise ValueError("a lookup table has no row for a node that it never saw; drop --inductive")
    if arguments.model == "laplacian" and arguments.unsupervised:
        raise ValueError("the laplacian model needs labels; drop --unsupervised")


def _load(arguments: argparse.Namespace) -> tuple[Dataset, Dataset]:
    """What training sees, and all the data."""
    options = files.reading_options(arguments)
    options |= {"neighbors": arguments.neighbors, "scaling": arguments.scaling}
    return load_pair(arguments.data, arguments.edges, arguments.seed, arguments.inductive, **options)
