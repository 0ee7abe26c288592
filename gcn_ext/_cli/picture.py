"""Draws a run's learning curves, and its embedding in two dimensions."""

from typing import Any

import numpy as np

from .._extras import require
from .._output import figure
from ..training import Dataset, History, TrainedModel

_MAX_POINTS = 3000
_MAX_LEGEND = 20


def draw(path: str, model: TrainedModel, history: History, data: Dataset) -> None:
    with figure(path, (14 if history.val_loss else 10, 4.5)) as canvas:
        panels = canvas.subplots(1, 3 if history.val_loss else 2)
        epochs = range(1, len(history.loss) + 1)
        panels[0].plot(epochs, history.loss, label="training")
        if history.val_loss:
            panels[0].plot(epochs, history.val_loss, label="validation")
            panels[1].plot(epochs, history.val_accuracy, color="C1")
            panels[1].set(xlabel="epoch", ylabel="validation accuracy")
        panels[0].set(xlabel="epoch", ylabel="loss")
        panels[0].legend()
        _embedding(panels[-1], model, data)


def _embedding(axes: Any, model: TrainedModel, data: Dataset) -> None:
    shown = np.random.default_rng(0).permutation(len(data.ids))[:_MAX_POINTS]
    z, y = model.embed(data).cpu().numpy()[shown], data.y.cpu().numpy()[shown]
    title = "embedding"
    if z.shape[1] > 2 and len(z) > 3:
        tsne = require("sklearn.manifold", "a plot").TSNE
        z = tsne(perplexity=min(30, len(z) // 3), init="random", random_state=0).fit_transform(z)
        title = "embedding (t-SNE)"
    z, labels = np.pad(z, ((0, 0), (0, 1)))[:, :2], np.unique(y)
    size = 8 if len(z) > 300 else 30
    pairs = require("matplotlib", "a plot").colormaps["tab20"].colors
    palette = pairs[::2] + pairs[1::2]
    colors = [palette[label % len(palette)] if label >= 0 else "0.9" for label in labels]
    dots = [
        axes.scatter(*z[y == label].T, s=size, linewidths=0, color=color)
        for label, color in zip(labels, colors, strict=True)
    ]
    if len(labels) <= _MAX_LEGEND:
        names = [data.classes[label][:30] if label >= 0 else "unlabelled" for label in labels]
        axes.legend(dots, names, loc="upper left", bbox_to_anchor=(1, 1), fontsize="small")
    axes.set(title=title, xticks=[], yticks=[])
