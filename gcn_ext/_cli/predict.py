"""apply a saved model to new data"""

import argparse
import sys

from .._native import usable_device
from .._output import all_or_none, check_outputs
from ..training import Dataset, TrainedModel
from . import data as files
from . import reading, results, tables
from .progress import interruptible, progress_bar


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a file from gcn-ext train --save")
    files.add_arguments(parser)
    parser.epilog = "Without --predictions or --embeddings, the predictions go to standard output."


def run(arguments: argparse.Namespace) -> None:
    inputs = [arguments.model, arguments.data, arguments.edges]
    check_outputs([arguments.predictions, arguments.embeddings], None, inputs)
    tables.check([arguments.predictions, arguments.embeddings])
    model = TrainedModel.load(arguments.model).to(usable_device(arguments.device))
    with interruptible([arguments.data, arguments.edges]):
        raw = model._read_unscaled(
            arguments.data, arguments.edges, **files.reading_options(arguments)
        )
    tables.check([arguments.predictions, arguments.embeddings], len(raw.ids))
    reading.describe_files(arguments, raw, model._recipe)
    with progress_bar() as report:
        data = model._prepare(raw, lambda done, total: report(done, total, reading.SEARCHING))
    joined = len(data.y) > len(data.ids)
    edges = (
        "joined to what the model knows of its table" if joined else f"{data.graph.num_edges} edges"
    )
    reading.say(f"{len(data.ids)} nodes, {edges}; {len(model.classes)} classes")
    if model._structure and not model._logits(data)[1].any():
        reading.say(
            "this is another graph than in training, so the features decide without the ids"
        )
    _say_metrics(model, data)
    with all_or_none():
        files.write_files(arguments, model, data)
    if not arguments.predictions and not arguments.embeddings:
        columns = files.predictions(model, data, arguments.probabilities)
        tables.write_csv(sys.stdout, columns, "predictions")


def _say_metrics(model: TrainedModel, data: Dataset) -> None:
    nodes, kind = (
        (data.test, "test") if len(data.test) else ((data.y >= 0).nonzero()[:, 0], "labelled")
    )
    if not model.classes or not len(nodes):
        return
    truth = results.labels(model.classes, data, nodes)
    if unknown := int((truth < 0).sum()):
        reading.say(f"{unknown} of the {kind} nodes are of classes that the model does not know")
    if unknown < len(nodes):
        scores = results.measure(model, data, nodes, model.classes)
        columns = {"model": [scores], "commonest class": [results.commonest(truth, truth, model)]}
        reading.say(results.table(f"{len(nodes)} {kind} nodes", columns, model.classes, truth))
        reading.say(f"accuracy on the {len(nodes)} {kind} nodes: {100 * scores.accuracy:.1f}%")
