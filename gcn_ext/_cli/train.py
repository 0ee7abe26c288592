"""train a model, and report its test accuracy"""

import argparse
import statistics
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from .._graph.graph import Graph
from .._io.records import NodeData
from .._native import usable_device
from .._nn.gcn import PROPAGATIONS
from .._output import all_or_none, check_outputs
from ..training import Dataset, TrainedModel, _data
from ..training._features import SCALINGS, Recipe
from ..training._loop import Progress
from ..training._metrics import Scores
from ..training._spectrum import is_undirected
from ..training._stopping import STOPPINGS
from . import data as files
from . import reading, results, tables
from .picture import draw
from .progress import interruptible, progress_bar
from .trainer import LAPLACIAN, Run, Trainer, check_memory, fill_defaults

# The last two are the rule "none", with the graph in the loss.
_MODELS = (*PROPAGATIONS, "laplacian", "lookup")
Stage = Callable[[str], Progress]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    files.add_arguments(parser)
    add = parser.add_argument_group("preparing").add_argument
    add("--neighbors", type=_count, default=10, help="of each row of a lone table (default: 10)")
    add("--scaling", choices=SCALINGS, default="auto", help="default: rows for counts of words")
    categories = "a column to read as categories, such as codes; repeatable"
    add("--categorical", action="append", default=[], metavar="NAME", help=categories)
    add("--inductive", action="store_true", help="hide the test nodes and their edges in training")
    add = parser.add_argument_group("model").add_argument
    add("--model", choices=_MODELS, help="default: the validation nodes choose")
    add("--order", type=_count, help="of the chebyshev model (default: 2)")
    add("--laplacian", type=float, help=f"the laplacian model's weight (default: {LAPLACIAN:g})")
    add("--layers", type=_count, default=2, help="default: 2")
    add("--hidden", type=_count, help="units (default: 16; 128 if unsupervised)")
    add("--bias", action=argparse.BooleanOptionalAction, help="default: only for measurements")
    add("--dropout", type=float, help="default: 0.5; 0 for measurements")
    add = parser.add_argument_group("training").add_argument
    add("--unsupervised", action="store_true", help="learn from random walks, then fit a probe")
    add(
        "--class-weights",
        choices=("auto", "balanced", "none"),
        default="auto",
        help="balanced makes each class count equally (default: where their sizes are uneven)",
    )
    add("--epochs", type=_count, help="at most (default: 1000; 200 if no validation decides)")
    add("--lr", type=float, default=0.01, help="default: 0.01")
    decay = "on the first layer (default: 5e-4; 0.01 for measurements; 0 if unsupervised)"
    add("--weight-decay", type=float, help=decay)
    rules = "keep the weights that validate best (default), or follow the paper's rule"
    add("--stopping", choices=STOPPINGS, default="best", help=rules)
    waiting = "epochs without a gain before it stops; 0 for no stop (default: 100; 10 for paper)"
    add("--patience", type=int, help=waiting)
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
    options = files.reading_options(arguments)
    with interruptible([arguments.data, arguments.edges]):
        raw = _data.read(arguments.data, arguments.edges, arguments.categorical, **options)
    tables.check([arguments.predictions, arguments.embeddings], len(raw.ids))
    with progress_bar() as report:

        def stage(name: str) -> Progress:
            return lambda done, total: report(done, total, name)

        is_open = not (arguments.model or arguments.unsupervised or arguments.stopping == "paper")
        seen, whole = _prepare(arguments, raw, device, stage(reading.SEARCHING))
        is_table = seen._recipe.links_rows
        trainer = Trainer(arguments, seen, whole if is_table else seen)
        _describe(
            whole, (seen if is_table else whole).graph, arguments, trainer.weights is not None
        )
        _check_labels(seen, arguments)
        first, alone = _first_run(
            trainer, is_open and len(seen.val) > 0, len(whole.test) > 0, stage
        )
        scores, table = [], None
        if first[0].classes and len(whole.test):
            scores.append(results.measure(first[0], whole, whole.test, first[0].classes))
            for turn in range(1, arguments.runs):
                model = _run(trainer, turn, stage)[0]
                scores.append(results.measure(model, whole, whole.test, model.classes))
            table = _comparison(seen, first[0], alone, whole, scores)

    if first[0].classes:
        results.warn_of_one_class(first[0], whole)
    try:
        with all_or_none():
            if arguments.save:
                first[0].save(arguments.save)
            files.write_files(arguments, first[0], whole)
            if arguments.plot:
                draw(arguments.plot, *first, whole)
        if arguments.save:
            reading.describe_saved(arguments.save, first[0])
    finally:  # the metrics come last, because a closed pipe must not cost the files
        _print_metrics(table, scores)


def _run(trainer: Trainer, turn: int, stage: Stage) -> Run:
    torch.manual_seed(trainer.arguments.seed + turn)
    return trainer.train(stage(f"epochs of run {turn + 1} of {trainer.arguments.runs}"))


def _first_run(
    trainer: Trainer, chooses: bool, is_tested: bool, stage: Stage
) -> tuple[Run, Run | None]:
    """That run and, where the choice or the test needs it, the baseline without the graph."""
    first = _run(trainer, 0, stage)
    has_features = trainer.data._recipe.scaling != "identity"
    if not (first[0].classes and has_features and (chooses or is_tested)):
        return first, None
    torch.manual_seed(trainer.arguments.seed)
    alone = trainer.without_graph(stage("epochs of the baseline without the graph"))
    if chooses:
        first, reasons = trainer.choose(first, alone, stage("epochs on the graph's structure"))
        for reason in reasons:
            reading.say(reason)
    return first, alone


def _print_metrics(table: str | None, scores: list[Scores]) -> None:
    if table is None:
        print("test accuracy: not measured, for want of labelled test or training nodes")
        return
    percent = [100 * run.accuracy for run in scores]
    spread = f" ± {statistics.stdev(percent):.1f} over {len(percent)} runs" if percent[1:] else ""
    print(f"{table}\ntest accuracy: {statistics.mean(percent):.1f}%{spread}")


def _comparison(
    seen: Dataset, model: TrainedModel, alone: Run | None, whole: Dataset, scores: list[Scores]
) -> str:
    truth = results.labels(model.classes, whole, whole.test)
    trained_on = results.labels(model.classes, seen, seen.train)
    columns = {"model": scores, "commonest class": [results.commonest(truth, trained_on, model)]}
    if alone is None:
        reading.say("without features, a model without the graph can only give the commonest class")
    else:
        columns["without the graph"] = [results.measure(alone[0], whole, whole.test, model.classes)]
    return results.table(f"{len(truth)} test nodes", columns, model.classes, truth)


def _check(arguments: argparse.Namespace) -> None:
    outputs = [arguments.predictions, arguments.embeddings, arguments.save]
    check_outputs(outputs, arguments.plot, [arguments.data, arguments.edges])
    tables.check(outputs[:2])
    for flag, model in (("order", "chebyshev"), ("laplacian", "laplacian")):
        if getattr(arguments, flag) is not None and arguments.model != model:
            raise ValueError(f"--{flag} goes only with --model {model}")
    if arguments.probabilities and not arguments.predictions:
        raise ValueError("--probabilities adds columns to --predictions; name that file too")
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


def _prepare(
    arguments: argparse.Namespace, raw: NodeData, device: torch.device, progress: Progress
) -> tuple[Dataset, Dataset]:
    """What training sees, and all the data."""
    options = files.reading_options(arguments)
    drawn, raw = raw.split is None, _data.with_split(raw, arguments.seed)
    if arguments.model == "lookup":  # one weight vector for each node, which is X = I
        if raw.edge_index is None:
            raise ValueError("a lookup table ignores features, so it needs an edge list")
        unused = dict.fromkeys(raw.feature_names or (), "--model lookup")
        names = raw.feature_names and []
        raw = replace(raw, features=None, feature_names=names, left_out=raw.left_out | unused)
    visible = _data.without_test_nodes(raw) if arguments.inductive else raw
    symmetrize = bool(arguments.symmetrize)
    recipe = Recipe.fitted(visible, arguments.scaling, arguments.neighbors, symmetrize)
    reading.describe_files(arguments, raw, recipe)
    if drawn:
        reading.say(f"the data has no split, so one is drawn with seed {arguments.seed}")
    if not len(raw.classes) and not arguments.unsupervised:
        raise ValueError("no node is labelled; name the --label-column, or use --unsupervised")
    fill_defaults(arguments, recipe)
    check_memory(arguments, raw, recipe.width, device)
    seen = _data.prepared(visible, recipe, options, progress).to(device)
    if seen._recipe.links_rows:  # so that the metrics and the outputs are those of the saved model
        return seen, _data.prepared(raw, seen._recipe, options).to(device)
    if not arguments.inductive:
        return seen, seen
    return seen, _data.prepared(raw, recipe, options, progress).to(device)


def _describe(data: Dataset, graph: Graph, arguments: argparse.Namespace, weighted: bool) -> None:
    kinds = {"rows": "features, each row scaled to sum to 1", "standard": "standardised features"}
    kind = (kinds | {"identity": "identity features"}).get(data._recipe.scaling, "features")
    joined = " between nearest rows" if data._recipe.links_rows else ""
    reading.say(
        f"{len(data.ids)} nodes, {graph.num_edges} edges{joined}, {data.x.shape[1]} "
        f"{kind}; {len(data.classes)} classes; {len(data.train)} training, {len(data.val)} "
        f"validation and {len(data.test)} test nodes"
    )
    if arguments.symmetrize is None and not is_undirected(graph):
        reading.say("the edges are directed; if they should not be, add --symmetrize")
    weights = "; class weights are on" * weighted
    reading.say(f"model {arguments.model}{weights}")


def _check_labels(data: Dataset, arguments: argparse.Namespace) -> None:
    if not len(data.train) and not arguments.unsupervised:
        raise ValueError("no node is labelled for training; add labels, or use --unsupervised")
    if arguments.predictions and arguments.unsupervised and len(data.y[data.train].unique()) < 2:
        raise ValueError("--predictions needs training nodes of two classes; ask for --embeddings")
    if len(data.classes) > max(20, int((data.y >= 0).sum()) / 2):
        warnings.warn(
            f"{len(data.classes)} classes leave most with a single node; the label must be a "
            "class, not an amount or an id, so check --label-column",
            stacklevel=2,
        )
