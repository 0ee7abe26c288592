"""The layers of PyG's whose whole forward is ours, with one file for each family."""

from functools import cache

import torch_geometric.nn as pyg

from ..._nn.transform import LinearKind, add_linear
from ..._stock import CALL, Skipped, is_override
from .._internals import STEP_HOOKS, SkippedInPyg, initialise_linear
from .attention import GAT, GATV2, TRANSFORMER
from .gcn import GCN, SAGE
from .gen import GEN
from .gin import GIN, GINE
from .hgt import HGT
from .pna import PNA
from .rgcn import FAST_RGCN, RGCN
from .whole import Whole

WHOLES = {
    whole.owner: whole
    for whole in (GCN, SAGE, GIN, GINE, GAT, GATV2, TRANSFORMER, RGCN, FAST_RGCN, HGT, GEN, PNA)
}
LINEAR = SkippedInPyg("Linear", **CALL)
add_linear(pyg.Linear, LinearKind(LINEAR, initialise_linear))


@cache
def whole_of(kind: type) -> tuple[Whole, Skipped] | None:
    """For a class that inherits the forward of one of them. What is skipped starts from its own."""
    owner = next(base for base in kind.__mro__ if "forward" in vars(base))
    if is_override(owner.forward):  # type: ignore[attr-defined]
        return whole_of(owner.__bases__[0])
    if owner not in WHOLES:
        return None
    return WHOLES[owner], SkippedInPyg(owner.__name__, also=[(kind, "forward")], hooks=STEP_HOOKS)
