"""What each layer's latest calls did. It is kept outside the layers, which stay as they were."""

import weakref
from typing import Any

import torch

from .._graph.modes import in_dynamo
from .._graph.topology import Edges

# For each propagate of the call: None if our kernels ran it, or else why they did not.
_outcomes: "weakref.WeakKeyDictionary[Any, dict[str | None, None]]" = weakref.WeakKeyDictionary()
# Trying stand-ins costs a small graph a tenth of its time. So once they have been of no use this
# many times in a row, only one call in RETRY tries them.
PATIENCE, RETRY = 8, 32
_misses: "weakref.WeakKeyDictionary[Any, tuple[int, str]]" = weakref.WeakKeyDictionary()
_graphs: "weakref.WeakKeyDictionary[Any, Edges]" = weakref.WeakKeyDictionary()


def begin(layer: Any) -> None:
    if not in_dynamo():
        _outcomes[layer] = {}


def record(layer: Any, reason: str | None) -> None:
    if not in_dynamo():
        _outcomes.setdefault(layer, {})[reason] = None


def note_try(layer: Any, miss: str | None) -> None:
    """`miss` is why stand-ins were of no use, or None."""
    count = _misses.pop(layer, (0, ""))[0]
    if miss:
        _misses[layer] = count + 1, miss


def why_not_try(layer: Any) -> str | None:
    count, miss = _misses.get(layer, (0, ""))
    # Checkpointing runs a call again during backward, and that must not take another way.
    is_due = count % RETRY == 0 and torch._C._current_graph_task_id() < 0
    if count < PATIENCE or is_due:
        return None
    note_try(layer, miss)
    return miss


def hold(layer: Any, edges: Edges) -> None:
    """Layers often make a new edge_index each call. The cache finds an equal one that is held."""
    if not in_dynamo():
        _graphs[layer] = edges


def forget(layer: Any) -> None:
    for table in (_outcomes, _misses, _graphs):
        table.pop(layer, None)


def latest(layer: Any) -> str | None:
    """None before the first call."""
    if layer not in _outcomes:
        return None
    reasons = "; ".join(filter(None, _outcomes[layer]))
    if None in _outcomes[layer]:
        return f"accelerated in part: {reasons}" if reasons else "accelerated"
    return f"unchanged: {reasons or 'its latest call did not reach propagate()'}"
