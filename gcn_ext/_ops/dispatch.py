"""The base of every op, and the choice among the three ways to its kernel.

An eager call runs the kernel directly, under a light Function if it needs a gradient: the
dispatcher would cost more than a small product. Tracing, tensor subclasses and function transforms
take the op's twin in torch.ops.gcn_ext. That takes a graph as its edge list and sizes, and finds or
validates it when it runs, so a compiled model needs no Python object and follows any graph.
"""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.autograd import Function

from .._graph.checks import checked_edge_index
from .._graph.modes import FUNCTION, KERNEL, in_dynamo, route
from .._graph.topology import Edges

# Each op unpacks these into the names and types of its schema.
Tensors = tuple[Any, ...]
Options = tuple[Any, ...]
Gradients = tuple[Tensor | None, ...]
On = TypeVar("On", Edges, None)  # None for an op without a graph
Out = TypeVar("Out")

GRAPH = "Tensor edges, SymInt num_sources, SymInt num_targets"
# The derivatives of some ops are calls of each other, so those look each other up here.
OPS: dict[str, "Op[Edges, Tensor]"] = {}
_LIBRARY = torch.library.Library("gcn_ext", "DEF")
relu_backward = torch.ops.aten.threshold_backward.default


class Op(Generic[On, Out]):
    """A schema lists GRAPH if the op has one, then its tensors, then its options."""

    schema: ClassVar[str]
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
        self.name = self.schema.partition("(")[0]
        self._light = _light_function(self)
        self._registered = _register(self, known=False)
        self._known = _register(self, known=True) if GRAPH in self.schema else None
        OPS[self.name] = self  # type: ignore[assignment]

    def apply(self, edges: On, tensors: Tensors, options: Options = ()) -> Out:
        if not in_dynamo():
            way = route(tensors if edges is None or edges.known else (edges.index, *tensors))
            if way == KERNEL:
                return self.run(edges, tensors, options)
            if way == FUNCTION:
                return self._light((edges, options), *tensors)
        if edges is None:
            return self._registered(*tensors, *options)
        op = self._known if edges.known and self._known else self._registered
        return op(edges.index, edges.num_sources, edges.num_targets, *tensors, *options)


def _light_function(op: Op[Any, Any]) -> Callable[..., Any]:
    def forward(ctx: Any, call: tuple[Edges | None, Options], *tensors: Tensor | None) -> Any:
        edges, options = call
        out = op.run(edges, tensors, options)
        ctx.call, ctx.to_save = call, op.keep(tensors, options, out) or None
        if not op.materialises:
            ctx.set_materialize_grads(False)
        return out

    def backward(ctx: Any, *grads: Tensor) -> Gradients:
        (edges, options), needs = ctx.call, ctx.needs_input_grad[1:]
        return None, *op.backward(edges, ctx.saved_tensors, options, needs, grads)

    # Both of torch's Python wrappers are passed by. They add only what function transforms need,
    # and those never come this way.
    function = _function(op.name, forward, backward)
    function._backward_cls.apply = backward
    return super(Function, function).apply


def _function(name: str, *methods: Callable[..., Any]) -> Any:
    """Profiles and graphs show a Function under its class's name."""
    return type(name, (Function,), {method.__name__: staticmethod(method) for method in methods})


class _Layout(NamedTuple):
    """Where the parts of a call stand among a registered op's arguments."""

    first: int  # of the tensors
    end: int
    known: bool

    def edges(self, arguments: Sequence[Any]) -> Edges | None:
        return Edges(arguments[0], arguments[1], arguments[2], self.known) if self.first else None

    def split(self, arguments: tuple[Any, ...]) -> tuple[Edges | None, Tensors, Options]:
        return self.edges(arguments), arguments[self.first : self.end], arguments[self.end :]


def _register(op: Op[Any, Any], known: bool) -> Callable[..., Any]:
    """Validating edges reads them on the host, which a CUDA graph cannot record.

    So an op has a second overload, `known`, for edges that come from a Graph.
    """
    name = f"{op.name}.known" if known else op.name
    tags = ["pt2_compliant_tag", *["cudagraph_unsafe"] * (GRAPH in op.schema and not known)]
    supported = [getattr(torch.Tag, tag) for tag in tags if hasattr(torch.Tag, tag)]
    _LIBRARY.define(name + op.schema.removeprefix(op.name), tags=supported)
    registered = getattr(getattr(torch.ops.gcn_ext, op.name), "known" if known else "default")
    declared = registered._schema.arguments
    first = 3 if GRAPH in op.schema else 0
    layout = _Layout(first, first + sum("Tensor" in str(a.type) for a in declared[first:]), known)
    defaults = tuple(argument.default_value for argument in declared)

    def whole(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        return arguments + defaults[len(arguments) :]  # the dispatcher leaves defaults out

    def kernel(*arguments: Any) -> Any:
        with torch.no_grad():
            return op.run(*layout.split(whole(arguments)))

    def fake(*arguments: Any) -> Any:
        if first:
            checked_edge_index(arguments[0])
        return op.fake(*layout.split(whole(arguments)))

    def differentiable(*arguments: Any) -> Any:
        arguments = whole(arguments)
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
    with torch._C._AutoDispatchBelowAutograd():
        return registered(*arguments)


def _transformable_function(
    op: Op[Any, Any], registered: Callable[..., Any], layout: _Layout
) -> Callable[..., Any]:
    first, end, _ = layout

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
        return *[None] * first, *found, *[None] * len(ctx.options)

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
