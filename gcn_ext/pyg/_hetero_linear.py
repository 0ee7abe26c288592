"""What `accelerate` does to HeteroLinear: one product over all its types."""

from typing import Any

import torch
import torch_geometric.nn as pyg
from torch import Tensor

from .._accelerate.classes import Change, Method, Wrapper
from .._accelerate.plan import STOCK, WHOLE, Plan, record_of
from .._graph.cache import grouped_by
from .._graph.modes import for_another_runtime, is_eager, without_own_mode
from .._graph.relations import no_such_type
from .._graph.topology import Edges, Topology
from .._native import BACKENDS
from .._ops.relations import relation_product
from .._ops.spmm import aggregate
from ._convs.hgt import PARTS
from ._convs.whole import is_matrix
from ._internals import SkippedInPyg

SKIPPED = SkippedInPyg("HeteroLinear", methods=["forward"])


class Grouped(Change):
    @staticmethod
    def fits(module: Any, stock: Any, is_outermost: bool) -> bool:
        return isinstance(module, pyg.HeteroLinear) and stock.forward is pyg.HeteroLinear.forward

    @staticmethod
    def wrappers(stock: Any) -> dict[str, Wrapper]:
        return {"forward": _planned}

    @staticmethod
    def prepare(module: Any) -> None:
        SKIPPED.inspect(type(module))
        PARTS[pyg.HeteroLinear].inspect(type(module))

    @staticmethod
    def expected(module: Any, is_applied: bool) -> dict[str, Plan]:
        return {"": _plan(SKIPPED.check(module)[0])} if is_applied else {}


def _plan(reason: str | None) -> Plan:
    return Plan(STOCK if reason else WHOLE, reason)


def _planned(inner: Method) -> Method:
    def forward(module: pyg.HeteroLinear, /, x: Tensor, type_vec: Tensor) -> Any:
        reason = without_own_mode(_why_not, module, x, type_vec)
        record_of(module).plans[""] = [_plan(reason)]
        if reason:
            return inner(module, x, type_vec)
        return without_own_mode(_product, module, x, type_vec)

    return forward


def _why_not(module: pyg.HeteroLinear, x: Tensor, types: Tensor) -> str | None:
    if reason := SKIPPED.check(module)[0]:
        return reason
    if not (is_matrix(x) and isinstance(types, Tensor) and module.weight.numel()):
        return "its input is not a matrix of floats"
    if types.shape != x.shape[:1] or types.dtype not in (torch.int32, torch.int64):
        return "its type_vec is not an int32 or int64 for each row"
    if x.device.type not in BACKENDS or types.device != x.device:
        return f"it runs on {x.device}, with its types on {types.device}"
    if for_another_runtime():
        return "it is being traced for another runtime"
    if module.is_sorted and not (
        is_eager(types) and _by_type(module, types).csr(False).order is None
    ):
        return "it has is_sorted=True, which could not be confirmed"
    return None


def _by_type(module: pyg.HeteroLinear, types: Tensor) -> Topology:
    try:
        return grouped_by(types, module.num_types)
    except IndexError:
        raise no_such_type("type_vec", types, module.num_types) from None


def _product(module: pyg.HeteroLinear, x: Tensor, types: Tensor) -> Tensor:
    """Each row has one edge, of its type, to itself."""
    rows = x.shape[0]
    by_type: Edges
    if is_eager(types):
        by_type = found = _by_type(module, types)
        place = found.index[0]
        loops: Edges = found.derive("loops", lambda: Topology.of(place, place, rows, rows))
    else:
        place = torch.arange(rows, dtype=types.dtype, device=types.device)
        by_type = Edges(torch.stack([place, types]), rows, module.num_types)
        loops = Edges(torch.stack([place, place]), rows, rows)
    out = relation_product(loops, types, x, module.weight.unsqueeze(1), "none").to(x.dtype)
    if module.bias is None:
        return out
    return out + aggregate(by_type, None, module.bias, transposed=True).to(x.dtype)
