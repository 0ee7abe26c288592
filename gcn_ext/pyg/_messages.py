"""Runs PyG's own propagate, with stand-ins for x_j and x_i, and our ops for its aggregation."""

from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor
from torch_geometric.nn import MessagePassing

from .._accelerate.classes import Method
from .._accelerate.edges.gradients import gathered
from .._accelerate.edges.stand_in import StandIn
from .._accelerate.edges.steps import Gather
from .._accelerate.edges.tape import Tape, tape_of
from .._accelerate.indexing import can_gather, plain_index
from .._accelerate.plan import STAND_INS, STOCK, Plan, record_of
from .._accelerate.watch import watching
from .._graph.modes import in_dynamo, is_eager, own_mode, without_own_mode
from .._graph.sparse import is_sparse
from .._native.tensors import FLOATS
from .._torch import DIRECT_CALLS, WATCHING, saved_tensor_hooks, uncompiled, why_off
from .._torch import STAND_INS as FEATURE
from ._handover import reduction_of, why_not_reduction
from ._internals import GATHER, STEP_HOOKS, SkippedInPyg

# Stand-ins cost up to a millisecond, which is too much where x_j has fewer rows and numbers than
# SMALL. A layer's first calls take them all the same, so that a small trial gives a true report.
PATIENCE, SMALL = 8, (1 << 11, 1 << 16)
SKIPPED = SkippedInPyg("stand-ins", methods=(GATHER,), hooks=STEP_HOOKS)
AGGREGATE = SkippedInPyg("aggregate", methods=("aggregate",))


class _Call(NamedTuple):
    layer: MessagePassing
    tape: Tape


_running: ContextVar[_Call | None] = ContextVar("propagate", default=None)


def why_not(layer: MessagePassing, graph: Any, named: dict[str, Any]) -> str | None:
    """`graph` is None before any call."""
    is_fused = layer.SUPPORTS_FUSED_EDGE_INDEX and getattr(graph, "is_sorted_by_col", False)
    if layer.fuse and (is_fused or is_sparse(graph)):
        return "its message_and_aggregate() is more than a product"
    if why_off(DIRECT_CALLS) or not is_eager():
        return why_off(DIRECT_CALLS) or "it is being compiled, exported or transformed"
    if reason := why_off(FEATURE) or why_off(WATCHING) or SKIPPED.check(layer)[0]:
        return reason
    # The two runs of a checkpoint must take the same way.
    if graph is None or saved_tensor_hooks() or not _is_small(graph, named):
        return None
    record = record_of(layer)
    record.small_calls += 1
    return (
        "its graph is too small to gain from our kernels" if record.small_calls > PATIENCE else None
    )


def _is_small(graph: Tensor, named: dict[str, Any]) -> bool:
    if is_sparse(graph) or graph.shape[-1] >= SMALL[0]:
        return False
    parts = [p for value in named.values() for p in (value if type(value) is tuple else (value,))]
    widths = [p.numel() // max(p.shape[0], 1) for p in parts if isinstance(p, Tensor) and p.dim()]
    return graph.shape[-1] * max(widths, default=1) < SMALL[1]


@uncompiled  # dynamo would compile the frames below a graph break
def propagate(layer: MessagePassing, inner: Method, args: Any, named: dict[str, Any]) -> Any:
    def run() -> Any:
        tape, record = tape_of(own_mode()), record_of(layer)
        evaluations, savings, tape.cause, tape.miss = tape.evaluations, tape.savings, None, None
        token = _running.set(_Call(layer, tape))
        try:
            out = inner(layer, *args, **named)
        finally:
            _running.reset(token)
        if tape.savings > savings:
            record.add(Plan(STAND_INS, record.not_whole))
        else:
            way = STAND_INS if tape.evaluations > evaluations else STOCK
            record.add(Plan(way, record.not_whole or f"its message {tape.why_formed()}"))
        record.graphs = tape.graphs.all()
        return out

    return watching(layer, run)


def _tape_for(layer: MessagePassing) -> Tape | None:
    call = None if in_dynamo() else _running.get()
    return call.tape if call and call.layer is layer else None


def gather(inner: Method) -> Method:
    def gather(layer: MessagePassing, src: Tensor, index: Tensor) -> Tensor:
        if tape := _tape_for(layer):
            return without_own_mode(
                _gather, tape, src, index, layer.node_dim, partial(inner, layer)
            )
        return inner(layer, src, index)

    return gather


def _gather(tape: Tape, x: Tensor, given: Tensor, dim: int, select: Method) -> Tensor:
    index = plain_index(given)
    if index is None or index.dim() != 1 or not can_gather(x, index):
        tape.cause = "features that are empty, sparse, traced or not floating point"
        return select(x, given)
    return gathered(tape, x, Gather(tape.graphs.ends(index, x.shape[dim]), dim % x.dim(), select))


def aggregate(inner: Method) -> Method:
    def aggregate(layer: MessagePassing, /, *args: Any, **named: Any) -> Any:
        if tape := _tape_for(layer):
            # Bound beforehand, the messages stay stand-ins.
            out = without_own_mode(partial(_aggregate, layer, tape, args, named))
            if out is not None:
                return out
        return inner(layer, *args, **named)

    return aggregate


def _aggregate(
    layer: MessagePassing, tape: Tape, args: Any, named: dict[str, Any]
) -> Tensor | None:
    """None leaves it to the layer, whose own scatters the mode sees."""
    if reason := why_not_reduction(layer) or AGGREGATE.check(layer)[0]:
        tape.miss = f"is formed for each edge, as {reason}"
        return None
    given = dict(zip(("inputs", "index", "ptr", "dim_size"), args, strict=False)) | named
    x, index, count = given.get("inputs"), plain_index(given.get("index")), given.get("dim_size")
    if not (isinstance(x, Tensor) and x.dtype in FLOATS and x.numel() and isinstance(count, int)):
        return None
    if index is None or not (type(x) is StandIn or can_gather(x, index)):
        return None
    if not -x.dim() <= layer.node_dim < x.dim() or index.shape != (x.shape[layer.node_dim],):
        return None
    targets = tape.graphs.ends(index, count)
    return tape.reduced(x, targets, layer.node_dim % x.dim(), reduction_of(layer))
