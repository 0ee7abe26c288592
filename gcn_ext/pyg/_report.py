"""What each layer's latest call did. It is kept outside the layers, which stay as they were."""

import weakref
from typing import Any

from .._graph.modes import in_dynamo
from .._graph.topology import Edges

# For each propagate of the call: None if our kernels ran it, or else why they did not.
_outcomes: "weakref.WeakKeyDictionary[Any, dict[str | None, None]]" = weakref.WeakKeyDictionary()
_graphs: "weakref.WeakKeyDictionary[Any, Edges]" = weakref.WeakKeyDictionary()


def begin(layer: Any) -> None:
    if not in_dynamo():
        _outcomes[layer] = {}


def record(layer: Any, reason: str | None) -> None:
    if not in_dynamo():
        _outcomes.setdefault(layer, {})[reason] = None


def hold(layer: Any, edges: Edges) -> None:
    """Layers often make a new edge_index each call. The cache finds an equal one that is held."""
    if not in_dynamo():
        _graphs[layer] = edges


def forget(layer: Any) -> None:
    _outcomes.pop(layer, None)
    _graphs.pop(layer, None)


def latest(layer: Any) -> str | None:
    """None before the first call."""
    if layer not in _outcomes:
        return None
    reasons = "; ".join(filter(None, _outcomes[layer]))
    if None in _outcomes[layer]:
        return f"accelerated in part: {reasons}" if reasons else "accelerated"
    return f"unchanged: {reasons or 'its latest call did not reach propagate()'}"
