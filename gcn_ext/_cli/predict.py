"""apply a saved model to new data"""

import argparse
import sys

from .._native import usable_device
from .._output import check_outputs
from ..training import TrainedModel
from . import data as files


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a file from gcn-ext train --save")
    files.add_arguments(parser)
    parser.epilog = "Without --predictions or --embeddings, the predictions go to standard output."


def run(arguments: argparse.Namespace) -> None:
    inputs = [arguments.model, arguments.data, arguments.edges]
    check_outputs([arguments.predictions, arguments.embeddings], None, inputs)
    model = TrainedModel.load(arguments.model).to(usable_device(arguments.device))
    data = model.read(arguments.data, arguments.edges, **files.reading_options(arguments))
    files.write_files(arguments, model, data)
    if not arguments.predictions and not arguments.embeddings:
        files.write_csv(sys.stdout, *files.predictions(model, data))
    nodes, kind = (
        (data.test, "test") if len(data.test) else ((data.y >= 0).nonzero()[:, 0], "labelled")
    )
    if (score := files.score(model, data, nodes)) is not None:
        print(f"accuracy on the {len(nodes)} {kind} nodes: {score:.1f}%", file=sys.stderr)
