"""A propagate that calls `message` once, on stand-ins, and runs our ops if they fit its result."""

from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch_geometric.nn import MessagePassing

from .._graph import cache as graphs
from .._graph.modes import is_eager
from .._graph.sparse import entries_of, is_sparse
from .._native.tensors import FLOATS
from .._ops.adjacency import Adjacency
from ._dropout import unwatched
from ._handover import reduction_of
from ._report import hold, note_try, record, why_not_try
from ._stand_in import Gather, Notes, StandIn, Step
from ._terms import NoKernel, Reader

# Below this many numbers in x_j, torch computes a score sooner than its steps can be read.
WIDE = 1 << 16
_WRITES = {"__setitem__", "__set__", "numpy", "__array__"}
_WRITES |= {
    f"__i{name}__"
    for name in (
        "add",
        "sub",
        "mul",
        "truediv",
        "div",
        "floordiv",
        "mod",
        "pow",
        "and",
        "or",
        "xor",
    )
}
_SCORES = {"sum", "linear", "matmul", "__matmul__", "mm", "mv"}


def why_not_deferred(layer: Any, graph: Tensor, named: dict[str, Any]) -> str | None:
    if not is_eager():
        return "it is being compiled, exported or transformed"
    if is_sparse(graph):
        if layer.fuse:
            return "its message_and_aggregate() is more than a product"
        is_plain = graph.layout == torch.sparse_csr or (
            graph.layout == torch.sparse_coo and graph.is_coalesced()
        )
        if (
            not is_plain
            or graph.dim() != 2
            or "adj_t" in layer.inspector.get_flat_param_names(["message", "update"])
        ):
            return "it needs its sparse matrix as it is"
    elif graph.dtype not in (torch.int32, torch.int64):
        return f"its edge_index is {graph.dtype}"
    elif (
        layer.fuse and layer.SUPPORTS_FUSED_EDGE_INDEX and getattr(graph, "is_sorted_by_col", False)
    ):
        return "its message_and_aggregate() is more than a product"
    # PyG's two forms of propagate differ here.
    pairs = [
        value for value in named.values() if isinstance(value, (tuple, list)) and len(value) == 2
    ]
    if layer.flow == "target_to_source" and any(a is not b for a, b in pairs):
        return "its flow is reversed on a bipartite graph"
    return why_not_try(layer)


@torch._disable_dynamo  # which would compile the frames below a graph break
def propagate_deferred(layer: Any, graph: Tensor, named: dict[str, Any]) -> Any:
    """Follows MessagePassing.propagate, for a call without hooks."""
    call = _Call(layer)
    try:
        found = unwatched(call.collect, graph, named)
        given = {
            step: layer.inspector.collect_param_data(step, found)
            for step in ("message", "aggregate", "update")
        }
        del found  # or x_j would seem to outlive the call
        with call:
            message = layer.message(**given.pop("message"))
        is_kept = call.notes.held() > 1  # beside `message`
        out = unwatched(call.aggregate, message, is_kept)
        if out is None:
            real = message.real_tensor(None) if type(message) is StandIn else message
            out = layer.aggregate(real, **given["aggregate"])
        del message
    finally:
        call.notes.settle(None)
    return layer.update(out, **given["update"])


class _Call(TorchFunctionMode):
    """While `message` runs, this sees what stand-ins cannot: writes to their operands."""

    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.layer, self.notes = layer, Notes()
        self.flow, self.node_dim = layer.flow, layer.node_dim
        self.batch: torch.Size | None = None
        self._reader: Reader | None = None
        self.has_scored = False

    # PyG's _collect takes this object for the layer.

    _set_size = MessagePassing._set_size

    def collect(self, graph: Tensor, named: dict[str, Any]) -> dict[str, Any]:
        size, self.edge_index = self.layer._check_input(graph, named.pop("size", None)), graph
        if is_sparse(graph):  # PyG's own reading of it would count as a change to the matrix
            edges, values = entries_of(graph, "edge_index")
            self.edge_index = edges.index.long()
            name = next(
                (
                    n
                    for n in ("edge_weight", "edge_attr", "edge_type")
                    if n in self.layer._user_args
                ),
                "edge_attr",
            )
            if name != "edge_attr" and named.get(name) is None:
                named[name] = values
        found = MessagePassing._collect(self, self.layer._user_args, self.edge_index, size, named)
        self.sizes = found["size_j"], found["size_i"]
        self.knows_sources = size[self.flow == "target_to_source"] is not None
        self.ends = found["edge_index_j"], found["edge_index_i"]
        for name, value in found.items():
            if isinstance(value, partial) and name.endswith(("_i", "_j")):
                found[name] = value(name.endswith("_j"))
        return found

    def _lift(self, x: Tensor, edge_index: Tensor, dim: int) -> Any:
        return partial(self.stand_in, x)

    def stand_in(self, x: Tensor, of_source: bool) -> Tensor:
        index, dim = self.ends[not of_source], self.node_dim % x.dim()
        plain = x.dtype in FLOATS and not is_sparse(x) and x.device == index.device
        if not (plain and x.numel() and index.numel() and is_eager(x)):
            self.notes.cause = "features that are empty, sparse, traced or not floating point"
            return self.layer._index_select(x, index)
        self.batch = x.shape[:dim] if self.batch is None else self.batch
        index = index.as_tensor() if hasattr(index, "as_tensor") else index
        return self.notes.gather(Gather(x, index, of_source, self.layer._index_select), dim)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        writes, scores, is_foreign = _kind_of(func)
        if writes or kwargs:
            self.before_write(
                args[:1] if writes or kwargs.get("inplace") else (), kwargs.get("out")
            )
        if is_foreign:  # another library's kernel may read the memory itself
            args = [a.real_tensor(func) if type(a) is StandIn else a for a in args]
        out = func(*args, **kwargs)
        return unwatched(self.score, args, out) if scores and type(out) is StandIn else out

    def before_write(self, *groups: Any) -> None:
        for target in groups:
            if isinstance(target, (tuple, list)):
                self.before_write(*target)
            elif (
                isinstance(target, Tensor)
                and type(target) is not StandIn
                and self.notes.relies_on(target)
            ):
                self.notes.settle("a change in place to a tensor that it has used")

    def reader(self) -> Reader:
        if self._reader is None:
            if not self.knows_sources:
                raise NoKernel("reads more than the neighbours' features")
            is_reversed = self.flow == "target_to_source"
            edges = graphs.edges_of(
                self.edge_index, *(self.sizes[::-1] if is_reversed else self.sizes)
            )
            hold(self.layer, edges)
            adjacency = Adjacency(edges, None, False)
            assert self.batch is not None
            self._reader = Reader(adjacency.reversed() if is_reversed else adjacency, self.batch)
        return self._reader

    def score(self, args: Any, out: StandIn) -> Tensor:
        """A number for each edge and head is computed from the nodes' rows, at once."""
        wide, step = args[0] if args else None, out.step()
        if step is None or type(wide) is not StandIn or wide.numel() < WIDE or self.batch:
            return out
        if wide.shape[-1] < 2 or out.shape not in (wide.shape[:-1], (*wide.shape[:-1], 1)):
            return out
        try:
            with torch._C._DisableAutocast():
                score = self.reader().score(step).clone()
        except NoKernel:
            return out
        self.has_scored = True
        return score

    def aggregate(self, message: Any, is_kept: bool) -> Tensor | None:
        out, miss = None, None
        try:
            step = self.step_of(message, is_kept)
            self.notes.check()
            with torch._C._DisableAutocast():
                out = self.reader().aggregate(step, reduction_of(self.layer))
        except NoKernel as reason:
            miss = f"its message {reason}"
        record(self.layer, miss)
        if self.has_scored:
            record(self.layer, None)
        note_try(self.layer, None if self.has_scored else miss)
        return out

    def step_of(self, message: Any, is_kept: bool) -> Step:
        step = message.step() if type(message) is StandIn else None
        if step is None or message.memory.notes is not self.notes:
            cause = getattr(
                getattr(self.notes.cause, "overloadpacket", None), "__name__", self.notes.cause
            )
            raise NoKernel(
                f"needs each edge's features, for {cause}"
                if cause
                else "is not made from the neighbours' features"
            )
        # Somebody may ask for a gradient with respect to such a tensor.
        if is_kept:
            raise NoKernel("is kept for later, whole or in part")
        if self.node_dim % message.dim() != len(self.batch or ()):
            raise NoKernel("moves the dimension of the edges")
        return step


@cache
def _kind_of_name(name: str, namespace: str) -> tuple[bool, bool, bool]:
    writes = name in _WRITES or (name.endswith("_") and not name.endswith("__"))
    return writes, name in _SCORES, namespace not in ("", "aten")


def _kind_of(func: Any) -> tuple[bool, bool, bool]:
    """Whether it writes to its first argument, may give a score, and is a registered extension."""
    packet = getattr(func, "overloadpacket", func)
    namespace = getattr(packet, "_qualified_op_name", "").partition("::")[0]
    return _kind_of_name(getattr(packet, "__name__", ""), namespace)
