"""The decision for each call, and the record of it that `report` prints."""

import weakref
from collections.abc import Iterable
from typing import Any, NamedTuple

from torch import nn

from .._graph.modes import in_dynamo
from .._torch import in_backward

# The ways to run a call. WHOLE replaces a layer's forward, PRODUCT its propagate, STAND_INS only
# its gathers and its aggregation, and KERNEL one torch function. STOCK replaces nothing.
WHOLE, PRODUCT, STAND_INS, KERNEL, STOCK = "whole", "product", "stand-ins", "kernel", "stock"


class Plan(NamedTuple):
    way: str
    reason: str | None = None  # why a faster way does not run
    how: Any = None  # what that way needs to know


class Record:
    """What is known of one module's calls. It is kept outside the module, which stays as it was."""

    def __init__(self) -> None:
        # The module's own calls are under "", and its calls of a function under that one's name.
        self.plans: dict[str, list[Plan]] = {}
        self.not_whole: str | None = None  # why the latest forward was not replaced
        self.small_calls = 0  # that stand-ins could only slow down
        # Layers often make a new edge_index in each call. The cache finds an equal one held here.
        self.graphs: object = None

    def add(self, plan: Plan) -> None:
        plans = self.plans.setdefault("", [])
        if plan not in plans:
            plans.append(plan)


RECORDS: "weakref.WeakKeyDictionary[nn.Module, Record]" = weakref.WeakKeyDictionary()


def record_of(module: nn.Module) -> Record:
    """Compiled code, and a checkpoint's second run during backward, get one that nobody reads."""
    if in_dynamo() or in_backward():
        return Record()
    return RECORDS.get(module) or RECORDS.setdefault(module, Record())


def describe(plans: Iterable[Plan]) -> str:
    reasons = "; ".join(dict.fromkeys(plan.reason for plan in plans if plan.reason))
    if all(plan.way == STOCK for plan in plans):
        return f"unchanged: {reasons}"
    return f"accelerated in part: {reasons}" if reasons else "accelerated"
