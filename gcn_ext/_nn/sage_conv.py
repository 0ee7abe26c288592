"""SAGEConv."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from .._graph.features import Features
from .._graph.modes import is_eager
from .._graph.topology import Topology
from .._ops.adjacency import Adjacency, GraphLike, graph_function
from .._ops.linear import linear, takes_kernel
from .._ops.propagate import pass_messages, propagate
from .._ops.rule import Rule
from .._ops.zero_rows import fork, is_worth_forking
from .inputs import Size, adjacency_for, bipartite_size, node_pair
from .linear import make_linear
from .options import Propagating
from .protocols import NodeFeatures, SageLayer
from .transform import Affine, add_transformed, affine_of, applied, transform

_ADDS_PER_GATHER = 16  # a number from a neighbour's row costs about so many of a product's steps
_CALLS = 1 << 24  # the steps that take as long as a second graph and a few more calls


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

    reverse = layer.flow == "target_to_source"
    if isinstance(first, Tensor) and root is first and _may_fork(layer, first):
        root, first = fork(first)
    sent = transform(layer.lin, first).relu() if layer.project else first
    if reduce in ("sum", "mean"):
        out = _neighbours(
            adjacency, Rule(mean=reduce == "mean", reverse=reverse), sent, layer.lin_l
        )
    else:
        dense = sent if isinstance(sent, Tensor) else sent.to_torch().to_dense()
        out = pass_messages(adjacency, dense, reduce, None, None, reverse, adjacency.from_matrix)
        out = transform(layer.lin_l, out)

    if layer.root_weight and root is not None:
        if root.shape[-2] != out.shape[-2]:
            raise ValueError(
                f"x has {root.shape[-2]} target rows, but the graph has {out.shape[-2]} targets; "
                "for a bipartite graph, pass (x_source, x_target)"
            )
        out = add_transformed(out, layer.lin_r, root, relu)
    if layer.normalize:
        out = torch.nn.functional.normalize(out, dim=-1)
    return out if layer.node_dim == -2 else out.movedim(-2, layer.node_dim).contiguous()


def _may_fork(layer: SageLayer, x: Tensor) -> bool:
    if not (layer.root_weight and is_worth_forking(x)):
        return False
    # A lazy module must not draw its weights before its turn.
    return not any(map(is_lazy, layer.lin_r.parameters())) and bool(affine_of(layer.lin_r, x))


def _neighbours(adjacency: Adjacency, rule: Rule, x: Features, lin: nn.Module) -> Tensor:
    """lin(M x), in the order that takes less work."""
    affine = affine_of(lin, x)
    if affine and isinstance(x, Tensor) and (edges := _trimmed(adjacency, rule, x, affine)):
        few = propagate(Adjacency(edges, adjacency.weight, adjacency.from_matrix), rule, x)
        out = linear(few, affine.weight, affine.bias)
        rest = out.new_zeros(()) if affine.bias is None else affine.bias
        return torch.cat([out, rest.expand(adjacency.num_targets - len(out), out.shape[1])])
    if affine and not (
        isinstance(x, Tensor) and x.shape[-1] == affine.weight.shape[1] <= affine.weight.shape[0]
    ):
        return propagate(adjacency, rule, linear(x, affine.weight), affine.bias)
    dense = x if isinstance(x, Tensor) else x.to_torch().to_dense()
    return applied(lin, affine, propagate(adjacency, rule, dense))


def _trimmed(adjacency: Adjacency, rule: Rule, x: Tensor, affine: Affine) -> Topology | None:
    """In a sampled batch only the first nodes have in-edges, and the rest need no product."""
    if not (is_eager(x, adjacency.weight) and takes_kernel(x, affine.weight, affine.bias, None)):
        return None
    edges, (outputs, inputs) = adjacency.edges, affine.weight.shape
    is_plain = type(adjacency) is Adjacency and not rule.reverse and x.shape[1:] == (inputs,)
    if not (is_plain and isinstance(edges, Topology) and not edges.backend.asynchronous):
        return None
    in_use = edges.targets_in_use()
    spared = (len(x) if inputs > outputs else edges.num_targets) - in_use
    # Where the product narrows, the aggregate is wider before it than after.
    more = _ADDS_PER_GATHER * edges.index.shape[1] * max(inputs - outputs, 0) + _CALLS
    return edges.trimmed() if in_use and spared * inputs * outputs > more else None
