"""Scores models on labelled nodes, and lays the scores out side by side."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from .._io.spellings import canonical
from ..training import Dataset, TrainedModel
from ..training._metrics import Scores, positive_class, scores


def labels(classes: list[str], data: Dataset, nodes: Tensor) -> NDArray[Any]:
    """The nodes' places in `classes`, or -1. They match by name, as each file numbers its own."""
    exact = {name: label for label, name in enumerate(classes)}
    # Where the data has both Co and CO, a class called Co is not CO too.
    alike = {
        canonical(name).casefold(): exact[name] for name in classes if name not in data.classes
    }
    found = [exact.get(name, alike.get(canonical(name).casefold(), -1)) for name in data.classes]
    return np.array(found)[data.y[nodes].cpu().numpy()]


def measure(model: TrainedModel, data: Dataset, nodes: Tensor, classes: list[str]) -> Scores:
    """The model's scores over `classes`, which are its own or some of them."""
    place = {name: column for column, name in enumerate(model.classes)}
    columns = [place[name] for name in classes]
    predicted, probabilities = (part[nodes].cpu().numpy() for part in model._answer(data))
    renumbered = np.full(len(model.classes), len(classes))
    renumbered[columns] = range(len(classes))
    return scores(labels(classes, data, nodes), renumbered[predicted], probabilities[:, columns])


def commonest(truth: NDArray[Any], seen: NDArray[Any], model: TrainedModel) -> Scores:
    """The scores of always answering with the class that is commonest in `seen`."""
    answers = np.full(len(truth), np.bincount(seen[seen >= 0]).argmax())
    return scores(truth, answers, answers[:, None] == np.arange(len(model.classes)))


def warn_of_one_class(model: TrainedModel, data: Dataset) -> None:
    """Looks at the test nodes, or at all if those are not of several classes."""
    predicted = model.classify(data)
    tested = len(data.y[data.test].unique()) > 1
    if len(found := (predicted[data.test] if tested else predicted).unique()) == 1:
        warnings.warn(
            f"the model predicts only one class, {model.classes[found[0]]!r}, for every "
            f"{'test node' if tested else 'node'}, so its accuracy means nothing; check the label "
            "column, --scaling and --class-weights",
            stacklevel=2,
        )


def table(
    title: str, columns: dict[str, list[Scores]], classes: list[str], truth: NDArray[Any]
) -> str:
    """Each column shows the mean of its runs."""
    rare = positive_class(truth, len(classes))
    rows = [("accuracy", ".1%"), ("macro-F1", ".3f"), ("ROC AUC", ".3f")]
    rows += [(f"average precision for {classes[rare or 0]!r}", ".3f")]
    counts = np.bincount(truth[truth >= 0], minlength=len(classes))
    rows += [(f"recall of {c!r} ({n} nodes)", ".1%") for c, n in zip(classes, counts, strict=True)]
    means = [np.mean([[*run[:-1], *run.recalls] for run in runs], 0) for runs in columns.values()]
    lines = [[title, *columns]] + [
        [name, *(format(value, style) for value in values)]
        for (name, style), values in zip(rows, np.transpose(means), strict=True)
        if not np.isnan(values[0])
    ]
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
        for name, *cells in lines
    )
