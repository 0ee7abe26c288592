"""Tells the user, on stderr, how the input was read."""

import argparse
import sys

from .._graph.graph import Graph
from .._io.records import NodeData
from .._words import listed
from ..training import TrainedModel
from ..training._centres import FEWEST_ROWS
from ..training._encoding import Column
from ..training._features import Recipe

SEARCHING = "rows joined to their nearest"
_MOST_NAMES = 40
_KINDS = {"number": "numbers", "date": "dates", "category": "categories"}


def say(text: str) -> None:
    print(text, file=sys.stderr)


def describe_graph(source: str, graph: Graph, reading: str) -> None:
    reading = reading or ("no weights" if graph.edge_weight is None else "weighted")
    say(f"{source}: {graph.num_nodes} nodes, {graph.num_edges} edges; {reading}")


def describe_files(arguments: argparse.Namespace, data: NodeData, recipe: Recipe) -> None:
    name, classes = arguments.data or "the karate club", listed([*map(repr, data.classes)], 8)
    if data.feature_names is None:
        features = "no" if data.features is None else data.features.shape[1]
        weights = "no weights" if data.edge_weight is None else "weighted edges"
        say(f"{name}: {features} features, {weights}, classes {classes or 'absent'}")
        return
    roles = [
        f"{role} {data.roles[role] or 'in the unnamed first column'}"
        if role in data.roles
        else f"no {role} column"
        for role in ("id", "label", "split")
    ]
    say(f"{name}: {len(data.ids)} rows; {', '.join(roles)}")
    encoding = recipe.encoding or [{"name": name, "kind": "number"} for name in data.feature_names]
    groups = {"classes": [classes] if classes else []}
    for kind, title in _KINDS.items():
        groups[title] = [_feature(column) for column in encoding if column["kind"] == kind]
    for title, names in groups.items():
        if names:
            say(f"  {title}: {listed(names, _MOST_NAMES)}")
    if data.left_out:
        names = [f"{name or 'the unnamed one'} ({why})" for name, why in data.left_out.items()]
        say(f"  left out: {', '.join(names)}")
    if data.edge_reading:
        say(f"{arguments.edges or name}: {data.edge_reading}")


def describe_saved(path: str, model: TrainedModel) -> None:
    """Says which of the user's text the file holds, since people share models."""
    recipe, held = model._recipe, ["the names of the columns and classes"]
    ids = recipe.names if recipe.scaling == "identity" else getattr(model._structure, "ids", None)
    if ids:
        held.append(f"the ids of {len(ids)} nodes, each with what was learned of its class")
    if named := [column["name"] for column in recipe.encoding or () if column.get("values")]:
        held.append(f"the category names in {listed(named, _MOST_NAMES)}")
    if recipe.centres:
        held.append(f"means of {FEWEST_ROWS} rows or more")
    say(f"{path} holds no row of features. It holds {'; '.join(held)}")


def _feature(column: Column) -> str:
    notes = {
        f"{len(column.get('values', ()))} values": column["kind"] == "category",
        "rarer ones pooled": column.get("others"),
        "log scale": column.get("unit"),
        "gaps filled": column.get("gaps"),
    }
    said = ", ".join(note for note, holds in notes.items() if holds)
    return f"{column['name']} ({said})" if said else column["name"]
