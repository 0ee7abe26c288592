"""The base of every op, and the choice among the three ways to its kernel.

An eager call runs the kernel directly, under a light Function if it needs a gradient: the
dispatcher would cost more than a small product. Tracing, tensor subclasses and function transforms
take the op's twin in torch.ops.gcn_ext. That takes a graph as its edge list and sizes, and finds or
validates it when it runs, so a compiled model needs no Python object and follows any graph.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar, get_type_hints

import torch
from torch import Tensor
from torch.autograd import Function

from .._graph.checks import checked_edge_index
from .._graph.modes import FUNCTION, KERNEL, in_dynamo, route
from .._graph.topology import Edges
from .._torch import below_autograd, light_apply

Tensors = tuple[Any, ...]  # each op unpacks these into the names of its `tensors`
Gradients = tuple[Tensor | None, ...]
On = TypeVar("On", Edges, None)  # None for an op without a graph
Options = TypeVar("Options", bound=tuple[Any, ...])  # a named tuple, which may hold others
Out = TypeVar("Out")
Count = int | torch.SymInt  # an option that may vary between the calls of a compiled model

_GRAPH = ["Tensor edges", "SymInt num_sources", "SymInt num_targets"]
_SCHEMA_TYPES = {bool: "bool", int: "int", float: "float", str: "str", Count: "SymInt"}
_LIBRARY = torch.library.Library("gcn_ext", "DEF")


class NoOptions(NamedTuple):
    pass


class Op(Generic[On, Options, Out]):
    """Its schema lists the graph, the tensors and the options. Exported programs hold the names."""

    name: ClassVar[str]
    has_graph: ClassVar[bool] = True
    tensors: ClassVar[str]  # as in a schema
    options: type[Options]
    returns: ClassVar[int] = 1  # tensors
    # Whether `backward` and `jvp` get zeros, not None, for what plays no part.
    materialises = True

    def run(self, edges: On, tensors: Tensors, options: Options) -> Out:
        """The kernel, on real tensors."""
        raise NotImplementedError

    def fake(self, edges: On, tensors: Tensors, options: Options) -> Out:
        """Outputs of the right shapes."""
        raise NotImplementedError

    def rewrite(self, edges: On, tensors: Tensors, options: Options) -> Out | None:
        """The result from other ops, for a traced call that `backward` and `jvp` cannot serve."""
        return None

    def keep(self, tensors: Tensors, options: Options, out: Out) -> Tensors:
        """What `backward` needs."""
        return tensors

    def backward(
        self, edges: On, kept: Tensors, options: Options, needs: Sequence[bool], grads: Tensors
    ) -> Gradients:
        """One for each of the op's tensors. It must call differentiable ops, or raise."""
        raise NotImplementedError(f"gcn_ext::{self.name} has no derivative")

    def jvp(
        self, edges: On, tensors: Tensors, options: Options, out: Out, tangents: Tensors
    ) -> Out:
        raise NotImplementedError(f"gcn_ext::{self.name} has no derivative")

    def vmap(
        self, edges: On, tensors: Tensors, options: Options, dims: Sequence[int | None]
    ) -> tuple[Out, int] | None:
        """The result for a batch on one graph, with its dimension; None to go one by one."""
        return None

    def __init__(self) -> None:
        self._light = _light_function(self)
        self._registered = _register(self, known=False)
        self._known = _register(self, known=True) if self.has_graph else self._registered

    def apply(self, edges: On, tensors: Tensors, options: Options) -> Out:
        if not in_dynamo():
            way = route(tensors if edges is None or edges.known else (edges.index, *tensors))
            if way == KERNEL:
                return self.run(edges, tensors, options)
            if way == FUNCTION:
                return self._light((edges, options), *tensors)
        if edges is None:
            return self._registered(*tensors, *_flat(options))
        op = self._known if edges.known else self._registered
        return op(edges.index, edges.num_sources, edges.num_targets, *tensors, *_flat(options))


def _flat(options: tuple[Any, ...]) -> list[Any]:
    return [x for value in options for x in (value if isinstance(value, tuple) else (value,))]


def _nested(kind: Any, values: Iterator[Any]) -> Any:
    """Undoes `_flat`."""
    if kind in _SCHEMA_TYPES:
        return next(values)
    return kind(*(_nested(inner, values) for inner in _fields(kind).values()))


_fields = cache(get_type_hints)


def _declared(kind: Any) -> Iterator[str]:
    for name, inner in _fields(kind).items():
        yield from (
            [f"{_SCHEMA_TYPES[inner]} {name}"] if inner in _SCHEMA_TYPES else _declared(inner)
        )


def _light_function(op: Op[Any, Any, Any]) -> Callable[..., Any]:
    def forward(ctx: Any, call: tuple[Edges | None, Any], *tensors: Tensor | None) -> Any:
        ctx.call = edges, options = call
        out = op.run(edges, tensors, options)
        if kept := op.keep(tensors, options, out):
            ctx.save_for_backward(*kept)
        if not op.materialises:
            ctx.set_materialize_grads(False)
        return out

    def backward(ctx: Any, *grads: Tensor) -> Gradients:
        (edges, options), needs = ctx.call, ctx.needs_input_grad[1:]
        return None, *op.backward(edges, ctx.saved_tensors, options, needs, grads)

    return light_apply(_function(op.name, forward, backward))


def _function(name: str, *methods: Callable[..., Any]) -> Any:
    """Profiles and graphs show a Function under its class's name."""
    return type(name, (Function,), {method.__name__: staticmethod(method) for method in methods})


class _Layout(NamedTuple):
    """Where the parts of a call stand among a registered op's arguments."""

    first: int  # of the tensors
    end: int
    known: bool
    options: Any

    def edges(self, arguments: Sequence[Any]) -> Edges | None:
        return Edges(arguments[0], arguments[1], arguments[2], self.known) if self.first else None

    def split(self, arguments: tuple[Any, ...]) -> tuple[Edges | None, Tensors, Any]:
        options = _nested(self.options, iter(arguments[self.end :]))
        return self.edges(arguments), arguments[self.first : self.end], options


def _register(op: Op[Any, Any, Any], known: bool) -> Callable[..., Any]:
    """Validating edges reads them on the host, which a CUDA graph cannot record.

    So an op has a second overload, `known`, for edges that come from a Graph.
    """
    name = f"{op.name}.known" if known else op.name
    graph, tensors = _GRAPH * op.has_graph, op.tensors.split(", ") if op.tensors else []
    inputs, outputs = [*graph, *tensors, *_declared(op.options)], ["Tensor"] * op.returns
    tags = [
        torch.Tag.pt2_compliant_tag,
        *[torch.Tag.cudagraph_unsafe] * (bool(graph) and not known),
    ]
    _LIBRARY.define(f"{name}({', '.join(inputs)}) -> ({', '.join(outputs)})", tags=tags)
    registered = getattr(getattr(torch.ops.gcn_ext, op.name), "known" if known else "default")
    layout = _Layout(len(graph), len(graph) + len(tensors), known, op.options)

    def kernel(*arguments: Any) -> Any:
        with torch.no_grad():
            return op.run(*layout.split(arguments))

    def fake(*arguments: Any) -> Any:
        if graph:
            checked_edge_index(arguments[0])
        return op.fake(*layout.split(arguments))

    def differentiable(*arguments: Any) -> Any:
        if route(arguments[layout.first : layout.end]) == KERNEL:  # as when compiled code runs
            return _below_autograd(registered, arguments)
        out = op.rewrite(*layout.split(arguments))
        return transformable(*arguments) if out is None else out

    transformable = _transformable_function(op, registered, layout)
    _LIBRARY.impl(name, kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(f"gcn_ext::{name}", fake, lib=_LIBRARY)
    # torch.library.register_autograd would make torch.func.jvp return zeros without an error.
    for key in ("Autograd", "FuncTorchDynamicLayerFrontMode"):
        _LIBRARY.impl(name, differentiable, key)
    return registered


def _below_autograd(registered: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    with below_autograd():
        return registered(*arguments)


def _transformable_function(
    op: Op[Any, Any, Any], registered: Callable[..., Any], layout: _Layout
) -> Callable[..., Any]:
    first, end = layout.first, layout.end

    def forward(*arguments: Any) -> Any:
        return _below_autograd(registered, arguments)

    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        edges, tensors, ctx.options = layout.split(inputs)
        index, ctx.sizes = edges and edges.index, inputs[1:first]
        outputs = output if isinstance(output, tuple) else (output,)
        ctx.save_for_backward(index, *op.keep(tensors, ctx.options, output))
        ctx.save_for_forward(index, *tensors, *outputs)
        ctx.set_materialize_grads(op.materialises)

    def backward(ctx: Any, *grads: Tensor) -> Gradients:
        index, *kept = ctx.saved_tensors
        edges, needs = layout.edges((index, *ctx.sizes)), ctx.needs_input_grad[first:end]
        found = op.backward(edges, tuple(kept), ctx.options, needs, grads)
        return *[None] * first, *found, *[None] * len(_flat(ctx.options))

    def jvp(ctx: Any, *tangents: Any) -> Any:
        index, *saved = ctx.saved_tensors
        tensors, outputs = tuple(saved[: end - first]), tuple(saved[end - first :])
        out = outputs if len(outputs) > 1 else outputs[0]
        edges = layout.edges((index, *ctx.sizes))
        return op.jvp(edges, tensors, ctx.options, out, tangents[first:end])

    def vmap(info: Any, dims: tuple[int | None, ...], *arguments: Any) -> tuple[Any, int]:
        if not first or dims[0] is None:
            found = op.vmap(*layout.split(arguments), dims[first:end])
            if found is not None:
                return found
        pairs = list(zip(arguments, dims, strict=True))
        each = [
            registered(*(value if dim is None else value.select(dim, i) for value, dim in pairs))
            for i in range(info.batch_size)
        ]
        if isinstance(each[0], Tensor):
            return torch.stack(each), 0
        return tuple(map(torch.stack, zip(*each, strict=True))), 0

    return _function(op.name, forward, setup_context, backward, jvp, vmap).apply
