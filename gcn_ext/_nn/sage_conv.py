"""SAGEConv."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from .. import _C
from .._graph.features import Features
from .._graph.graph import Graph
from .._graph.modes import in_autocast, is_eager
from .._graph.topology import Topology
from .._ops.adjacency import Adjacency, GraphLike, graph_function
from .._ops.linear import MIN_ROWS, add_to_first_rows, are_alike, linear
from .._ops.propagate import pass_messages, propagate
from .._ops.rule import Rule
from .._ops.zero_rows import fork, is_worth_forking
from .inputs import Size, adjacency_for, bipartite_size, node_pair
from .linear import make_linear
from .options import Propagating
from .protocols import NodeFeatures, SageLayer
from .transform import Affine, affine_of, applied, transform

_ADDS_PER_GATHER = 16  # a number from a neighbour's row costs about so many of a product's steps
_NARROWING = 4  # from this ratio of inputs to outputs on, a pass over the output hardly counts
_WORTH_TRIMMING = 1 << 16  # numbers, which take as long to write as a second graph takes to make


class SAGEConv(Propagating):
    """mean(x of neighbours) Wᵀ + b + x Bᵀ, with the arguments, state_dict and numbers of PyG's."""

    aggregations = ("add", "sum", "mean", "max", "min")

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        aggr: str = "mean",
        normalize: bool = False,
        root_weight: bool = True,
        project: bool = False,
        bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(aggr, **kwargs)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.normalize, self.root_weight, self.project = normalize, root_weight, project
        source, target = (in_channels,) * 2 if isinstance(in_channels, int) else in_channels
        if project:
            if source <= 0:
                raise ValueError(f"in_channels is {in_channels}, but project=True needs its value")
            self.lin = make_linear(source, source, bias=True)
        self.lin_l = make_linear(source, out_channels, bias=bias)
        if root_weight:
            self.lin_r = make_linear(target, out_channels, bias=False)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for lin in self.children():
            lin.reset_parameters()  # type: ignore[operator]

    def forward(self, x: NodeFeatures, edge_index: GraphLike, size: Size = None) -> Tensor:
        """`x` is one tensor, or (x_source, x_target) for a bipartite graph of shape `size`."""
        return sage_forward(self, x, edge_index, size, self._reduction())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels}, aggr={self.aggr})"


class _Neighbours(NamedTuple):
    """lin_l of a layer's aggregate: `rows`, and zeros for any later targets, plus `bias`."""

    rows: Tensor
    bias: Tensor | None = None

    def completed(self, targets: int) -> Tensor:
        rows, bias = self
        if missing := targets - rows.shape[-2]:
            rows = nn.functional.pad(rows, (0, 0, 0, missing))
        return rows if bias is None else rows.add_(bias)


@graph_function
def sage_forward(
    layer: SageLayer,
    x: NodeFeatures | Features,
    graph: GraphLike,
    size: Size,
    reduce: str,
    edge_weight: Tensor | None = None,
    relu: bool = False,
) -> Tensor:
    """Only a layer with a root weight can have the `relu`."""
    first, root = node_pair(x, layer.node_dim)
    adjacency = adjacency_for(first, graph, edge_weight, bipartite_size(first, root, graph, size))
    root = root if layer.root_weight else None
    out = _narrowed(layer, adjacency, first, reduce, relu) if root is first else None
    if out is None:
        out = _in_two_parts(layer, adjacency, first, root, reduce, relu)
    if layer.normalize:
        out = torch.nn.functional.normalize(out, dim=-1)
    return out if layer.node_dim == -2 else out.movedim(-2, layer.node_dim).contiguous()


def _in_two_parts(
    layer: SageLayer,
    adjacency: Adjacency,
    x: Features,
    root: Features | None,
    reduce: str,
    relu: bool,
) -> Tensor:
    if isinstance(x, Tensor) and root is x and _may_fork(layer, x):
        root, x = fork(x)
    found, targets = _neighbours(layer, adjacency, x, root, reduce)
    if root is None:
        return found.completed(targets)
    if affine := affine_of(layer.lin_r, root):
        return _with_roots([found], [affine], root, relu)
    out = found.completed(targets) + applied(layer.lin_r, None, root)
    return out.relu() if relu else out


def _narrowed(
    layer: SageLayer, adjacency: Adjacency, x: Features, reduce: str, relu: bool
) -> Tensor | None:
    """Where `x` is much wider than the output, one product applies both weights, if it can.

    Then `x` is read once, and gets one gradient of its size and not two.
    """
    if reduce not in ("sum", "mean") or layer.project or not isinstance(x, Tensor):
        return None
    rule = Rule(mean=reduce == "mean", reverse=layer.flow == "target_to_source")
    if not (_is_large_on_cpu(adjacency, rule, x) and adjacency.num_targets == x.shape[0]):
        return None
    sent = affine_of(layer.lin_l, x)
    if not (sent and _NARROWING * sent.weight.shape[0] <= x.shape[1] and _is_plain(sent, x)):
        return None
    own = affine_of(layer.lin_r, x)
    if not (
        own and own.bias is None and own.weight.shape == sent.weight.shape and are_alike(x, *own)
    ):
        return None
    adjacency, is_product_first = _cheapest(adjacency, sent)
    if not (is_product_first and _C.cpu.is_finite(sent.weight)):
        return None
    outputs = sent.weight.shape[0]
    bias = None if sent.bias is None else nn.functional.pad(sent.bias, (outputs, 0))
    messages, roots = linear(x, torch.cat([sent.weight, own.weight]), bias).split(outputs, 1)
    out = add_to_first_rows(roots, propagate(adjacency, rule, messages))
    return out.relu_() if relu else out


class SageCall(NamedTuple):
    """A call of a layer whose output is only lin_l(aggregate) + lin_r(root), for a sum of such."""

    layer: SageLayer
    sources: Tensor
    graph: Graph | Tensor
    reduce: str
    root_affine: Affine


def sage_sum(calls: Sequence[SageCall], root: Tensor, relu: bool) -> Tensor:
    """relu?(the sum of the outputs). The layers have the same targets, with the features `root`."""
    forked = root
    if any(call.sources is root for call in calls) and is_worth_forking(root):
        forked, as_sources = fork(root)
        calls = [c._replace(sources=as_sources) if c.sources is root else c for c in calls]
    found = []
    for layer, x, graph, reduce, _ in calls:
        adjacency = adjacency_for(x, graph, None, (x.shape[0], root.shape[0]))
        found.append(_neighbours(layer, adjacency, x, root, reduce)[0])
    return _with_roots(found, [call.root_affine for call in calls], forked, relu)


def _with_roots(
    found: list[_Neighbours], affines: list[Affine], root: Features, relu: bool
) -> Tensor:
    """The root weights are summed first, so that one product writes the whole result."""
    if len(found) > 1:
        found = sorted(found, key=lambda part: part.rows.shape[0])
    rows = found[0].rows
    for longer in found[1:]:
        rows = add_to_first_rows(longer.rows, rows)
    biases = [bias for _, bias in (*found, *affines) if bias is not None]
    weights = [affine.weight for affine in affines]
    bias = sum(biases[1:], biases[0]) if biases else None
    return linear(root, sum(weights[1:], weights[0]), bias, relu, rows)


def _may_fork(layer: SageLayer, x: Tensor) -> bool:
    if not is_worth_forking(x):
        return False
    # A lazy module must not draw its weights before its turn.
    return not any(map(is_lazy, layer.lin_r.parameters())) and bool(affine_of(layer.lin_r, x))


def _neighbours(
    layer: SageLayer, adjacency: Adjacency, x: Features, root: Features | None, reduce: str
) -> tuple[_Neighbours, int]:
    """Also gives the number of targets, which must be that of the rows of `root`."""
    reverse = layer.flow == "target_to_source"
    targets = adjacency.num_sources if reverse else adjacency.num_targets
    sent = transform(layer.lin, x).relu() if layer.project else x
    if reduce in ("sum", "mean"):
        found = _summed(adjacency, Rule(mean=reduce == "mean", reverse=reverse), sent, layer.lin_l)
    else:
        dense = sent if isinstance(sent, Tensor) else sent.to_torch().to_dense()
        out = pass_messages(adjacency, dense, reduce, None, None, reverse, adjacency.from_matrix)
        found = _Neighbours(transform(layer.lin_l, out))
    if root is not None and root.shape[-2] != targets:
        raise ValueError(
            f"x has {root.shape[-2]} target rows, but the graph has {targets} targets; "
            "for a bipartite graph, pass (x_source, x_target)"
        )
    return found, targets


def _summed(adjacency: Adjacency, rule: Rule, x: Features, lin: nn.Module) -> _Neighbours:
    """lin(M x), in the order that takes less work."""
    affine = affine_of(lin, x)
    if affine is None:
        is_product_first = False
    elif not (isinstance(x, Tensor) and x.shape[-1] == affine.weight.shape[1]):
        is_product_first = True
    elif not (_is_large_on_cpu(adjacency, rule, x) and _is_plain(affine, x)):
        is_product_first = affine.weight.shape[1] > affine.weight.shape[0]
    elif _C.cpu.is_finite(affine.weight):
        adjacency, is_product_first = _cheapest(adjacency, affine)
        if is_product_first:
            return _Neighbours(propagate(adjacency, rule, linear(x, affine.weight)), affine.bias)
        return _Neighbours(linear(propagate(adjacency, rule, x), affine.weight), affine.bias)
    else:  # such a weight makes NaN even of the targets that have no edges
        is_product_first = False
    if affine and is_product_first:
        return _Neighbours(propagate(adjacency, rule, linear(x, affine.weight), affine.bias))
    dense = x if isinstance(x, Tensor) else x.to_torch().to_dense()
    return _Neighbours(applied(lin, affine, propagate(adjacency, rule, dense)))


def _is_large_on_cpu(adjacency: Adjacency, rule: Rule, x: Tensor) -> bool:
    """Whether the call's edges may be read, and are worth a look."""
    edges = adjacency.edges
    if not (type(adjacency) is Adjacency and isinstance(edges, Topology)):
        return False
    if rule.reverse or x.dim() != 2 or not is_eager(x, adjacency.weight):
        return False
    is_large = max(edges.num_sources, edges.num_targets) >= MIN_ROWS
    return is_large and not (edges.backend.asynchronous or in_autocast())


def _is_plain(affine: Affine, x: Tensor) -> bool:
    """Whether the CPU's kernels can read it, and it fits `x`."""
    fits = affine.weight.shape[1] == x.shape[1] and affine.weight.numel() > 0
    return fits and is_eager(*affine) and are_alike(x, *affine)


def _cheapest(adjacency: Adjacency, affine: Affine) -> tuple[Adjacency, bool]:
    """The graph to aggregate on, and whether the product should come before that.

    In a sampled batch only the first nodes have in-edges, and the graph then leaves out the rest.
    """
    edges, (outputs, inputs) = adjacency.edges, affine.weight.shape
    assert isinstance(edges, Topology)
    if (edges.num_targets - edges.targets_in_use()) * max(inputs, outputs) >= _WORTH_TRIMMING:
        adjacency = Adjacency(edges.trimmed(), adjacency.weight, adjacency.from_matrix)
    more_rows = adjacency.num_targets - adjacency.num_sources
    more_gathers = edges.index.shape[1] * (inputs - outputs)
    return adjacency, more_rows * inputs * outputs + _ADDS_PER_GATHER * more_gathers > 0
