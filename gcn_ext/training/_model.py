"""A trained model with all that it needs to read new data, and its file format."""

import io
import pickle
import warnings
import zipfile
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from .._extras import require
from .._io.records import NodeData
from .._nn.gcn import GCN
from .._output import replacing
from ._calibration import Calibration, calibrated
from ._data import Dataset, prepared, read
from ._encoding import warn_of_unseen_cells
from ._features import Recipe
from ._loop import Progress, evaluating
from ._structure import Structure

_FORMAT, _VERSION = "gcn-ext model", 3
_NETWORK = (
    "in_channels",
    "hidden_channels",
    "out_channels",
    "num_layers",
    "dropout",
    "propagation",
    "order",
    "lambda_max",
)


class TrainedModel(nn.Module):
    """Classifies and embeds the nodes of any data with the features that `network` was trained on.

    With `unsupervised`, the network's outputs are embeddings. A logistic regression on those of
    `data.train` then classifies, if there are any. Pass the `class_weights` that a supervised
    network was trained with, or that this regression is to use: the model then calibrates itself.
    """

    __module__ = "gcn_ext.training"
    # Of the logits of the network alone, and of those that the structure has a part in.
    _calibrations: tuple[Calibration, ...] = ()

    def __init__(
        self,
        network: GCN,
        data: Dataset,
        *,
        unsupervised: bool = False,
        class_weights: Tensor | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(network, GCN):
            raise TypeError(f"network is a {type(network).__name__}; it must be a gcn_ext.GCN")
        if not unsupervised and network.out_channels != len(data.classes):
            raise ValueError(
                f"the network has {network.out_channels} outputs, but the data has "
                f"{len(data.classes)} classes; for an encoder, pass unsupervised=True"
            )
        self._set_parts(network, data._recipe, data.classes, unsupervised)
        if unsupervised:
            self._fit_probe(data, class_weights)
        if class_weights is not None:
            self.calibrate(data, class_weights)

    def _set_parts(
        self, network: GCN, recipe: Recipe, classes: list[str], unsupervised: bool
    ) -> None:
        self.network, self._recipe, self._unsupervised = network, recipe, unsupervised
        self.classes: list[str] = list(classes)
        self.probe: nn.Linear | None = None

    def _fit_probe(self, data: Dataset, class_weights: Tensor | None) -> None:
        seen, y = data.y[data.train].unique(return_inverse=True)
        self.classes = [data.classes[label] for label in seen.tolist()] if len(seen) > 1 else []
        if not self.classes:
            return
        z = self.embed(data)[data.train]
        regression = require("sklearn.linear_model", "a linear probe").LogisticRegression
        weights = None if class_weights is None else class_weights.cpu()[seen.cpu()].tolist()
        fitted = regression(max_iter=1000, class_weight=weights and dict(enumerate(weights)))
        fitted.fit(z.cpu().double().numpy(), y.cpu().numpy())
        self.probe = nn.Linear(z.shape[1], len(seen)).to(z).requires_grad_(False)
        # For two classes, scikit-learn gives only the second one's logit.
        for parameter, values in zip(
            self.probe.parameters(), (fitted.coef_, fitted.intercept_), strict=True
        ):
            parameter.zero_()[-len(values) :] = torch.from_numpy(values)

    def read(
        self, path: str | Path | None = None, edges: str | Path | None = None, **options: Any
    ) -> Dataset:
        """New data, read, scaled and joined as in training.

        `options` are `symmetrize` and the `columns` of `load_dataset`.
        """
        return self._prepare(self._read_unscaled(path, edges, **options))

    def _read_unscaled(self, path: Any, edges: Any, **options: Any) -> NodeData:
        recipe = self._recipe
        options.setdefault("symmetrize", recipe.symmetrize)
        options["trained"] = recipe.columns
        options["feature_names"] = [] if recipe.scaling == "identity" else recipe.names
        roles = "id", "label", "split"
        options["trained_roles"] = [recipe.columns.get(f"{role}_column") for role in roles]
        return read(path, edges, recipe=recipe, **options)

    def _prepare(self, raw: NodeData, progress: Progress | None = None) -> Dataset:
        recipe = self._recipe
        if recipe.encoding and raw.feature_names:
            warn_of_unseen_cells(raw.features, recipe.encoding)
        if raw.edge_index is None and not self.network.hops:
            raw = replace(raw, edge_index=torch.empty((2, 0), dtype=torch.int64))
        elif raw.edge_index is None and not recipe.links_rows:
            raise ValueError("the model was trained with edges; give an edge list beside the table")
        elif self.network.hops and recipe.weighted != (raw.edge_weight is not None):
            raise ValueError(
                "the model was trained with edge weights, but these edges have none; add them"
                if recipe.weighted
                else "the model was trained without edge weights, but these edges have some; "
                "leave them out with --weight-column none"
            )
        data = replace(prepared(raw, recipe, {}, progress), _recipe=recipe)
        if recipe.scaling == "identity":
            known = set(recipe.names or ())
            if new := [name for name in map(str, data.ids) if name not in known]:
                cause = f"the model knows nodes only by id, and {len(new)} are new, like {new[0]!r}"
                if not self.network.hops or len(new) == len(data.ids):
                    raise ValueError(f"{cause}; train on features to handle new nodes")
                warnings.warn(f"{cause}; their neighbours alone decide them", stacklevel=3)
        return data.to(next(self.parameters()).device)

    @property
    def _structure(self) -> Structure | None:
        return getattr(self, "structure", None)

    def embed(self, data: Dataset) -> Tensor:
        """[nodes, width]"""
        with evaluating(self):
            encoder = self.network if self._unsupervised else self.network.embed
            z = encoder(data.x, data.graph)[: len(data.ids)]
            if (structure := self._structure) is None:
                return z
            ids = structure.inputs(data.ids, data.graph)
            return torch.cat([z, structure.network.embed(ids, data.graph)], 1)

    def predict(self, data: Dataset) -> Tensor:
        """[nodes, classes] probabilities, in the order of `classes`."""
        return self._answer(data)[1]

    def classify(self, data: Dataset) -> Tensor:
        """Each node's place in `classes`. A rare class is named before it is the most probable."""
        return self._answer(data)[0]

    def calibrate(self, data: Dataset, class_weights: Tensor | None = None) -> None:
        """Makes the probabilities match the rates among `data.val`. It changes no node's class.

        `class_weights` are those of training.
        """
        if not self.classes:
            return
        places = [data.classes.index(name) for name in self.classes]
        labels = data.y.new_full((len(data.classes),), -1)
        labels[places] = torch.arange(len(places), device=labels.device)
        nodes = data.val[labels[data.y[data.val]] >= 0]
        weights = None if class_weights is None else torch.as_tensor(class_weights)[places]
        self._calibrations = tuple(
            calibrated(logits[nodes], labels[data.y[nodes]], weights)
            for logits in self._logits(data)[0]
        )

    def _answer(self, data: Dataset) -> tuple[Tensor, Tensor]:
        """The classes and the probabilities."""
        versions, version = self._logits(data)
        nodes = torch.arange(len(version), device=version.device)
        rules: Any = self._calibrations or [partial(torch.softmax, dim=1)] * len(versions)
        chances = torch.stack([rule(z) for rule, z in zip(rules, versions, strict=True)])
        return torch.stack(versions).argmax(2)[version, nodes], chances[version, nodes]

    def _logits(self, data: Dataset) -> tuple[list[Tensor], Tensor]:
        """Those of the network and, with a structure, of both; and which count for each node."""
        if not self.classes:
            raise ValueError(
                "the model was trained without two labelled classes; it can only embed"
            )
        with evaluating(self):
            outputs = self.network(data.x, data.graph)[: len(data.ids)]
            own = outputs if self.probe is None else self.probe(outputs)
            if (structure := self._structure) is None:
                return [own], own.new_zeros(len(own), dtype=torch.int64)
            by_place = structure.network(structure.inputs(data.ids, data.graph), data.graph)
            # That network has no bias, so it gives zeros to a node with no known node in reach.
            return [own, own.lerp(by_place, structure.share)], by_place.any(1).long()

    def save(self, path: str | Path) -> None:
        """Only tensors and plain values, so `torch.load(path, weights_only=True)` opens it."""
        structure = self._structure
        content = {
            "format": _FORMAT,
            "version": _VERSION,
            "network": _shape(self.network),
            "structure": structure
            and {
                "network": _shape(structure.network),
                **{key: getattr(structure, key) for key in ("ids", "share", "likeness")},
            },
            "calibrations": [calibration._asdict() for calibration in self._calibrations],
            "inputs": asdict(self._recipe.without_rows()),
            "classes": self.classes,
            "unsupervised": self._unsupervised,
            "state_dict": {key: value.cpu() for key, value in self.state_dict().items()},
        }
        buffer = io.BytesIO()  # on a full disk, torch.save would not name the cause
        torch.save(content, buffer)
        with replacing(path) as draft:
            draft.write_bytes(buffer.getvalue())  # getbuffer() can crash Python 3.12.1

    @staticmethod
    def load(path: str | Path) -> "TrainedModel":
        try:
            return _rebuilt(_content(path))
        except (ValueError, TypeError, KeyError, RuntimeError, zipfile.BadZipFile) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"cannot read {path} as a saved model: {cause}") from None


def _shape(network: GCN) -> dict[str, Any]:
    return {"bias": network.has_bias, **{key: getattr(network, key) for key in _NETWORK}}


def _content(path: str | Path) -> dict[str, Any]:
    # torch.load does not check the archive's checksums.
    with zipfile.ZipFile(path) as archive:
        if archive.testzip() is not None:
            raise ValueError("it is damaged")
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise ValueError("it holds pickled objects, which are never loaded") from None
    if not isinstance(content, dict) or content.get("format") != _FORMAT:
        raise ValueError("it was not written by gcn-ext train --save or TrainedModel.save")
    if content["version"] > _VERSION:
        raise ValueError(f"it has format version {content['version']}; upgrade gcn-ext")
    return content


def _rebuilt(content: dict[str, Any]) -> TrainedModel:
    model = TrainedModel.__new__(TrainedModel)
    nn.Module.__init__(model)
    with torch.device("meta"):  # draws no random numbers
        network = GCN(**content["network"])
        model._set_parts(
            network, Recipe(**content["inputs"]), content["classes"], content["unsupervised"]
        )
        if content["unsupervised"] and model.classes:
            model.probe = nn.Linear(network.out_channels, len(model.classes))
        if saved := content.get("structure"):
            model.structure = Structure(**saved | {"network": GCN(**saved["network"])})
    model._calibrations = tuple(Calibration(**saved) for saved in content.get("calibrations", ()))
    model.load_state_dict(content["state_dict"], assign=True)
    return model.eval()
