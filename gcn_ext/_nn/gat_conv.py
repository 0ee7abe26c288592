"""GATConv."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from .._graph.features import Features
from .._graph.modes import in_autocast
from .._ops.adjacency import GraphLike, graph_function
from .._ops.attention import Score
from .._ops.linear import linear
from .attend import attend_as_pyg, edge_rows, finish, returned_weights
from .inputs import Size, adjacency_for, bipartite_size, node_pair
from .linear import make_linear
from .options import Propagating
from .protocols import GatLayer, NodeFeatures
from .transform import affine_of, applied, transform


class GATConv(Propagating):
    """Graph attention (Veličković et al.), with the arguments, state_dict and numbers of PyG's."""

    aggregations = ("add", "sum")
    att_src: Tensor
    att_dst: Tensor
    att_edge: Tensor  # or None, without edge features
    bias: Tensor | None

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        heads: int = 1,
        concat: bool = True,
        negative_slope: float = 0.2,
        dropout: float = 0.0,
        add_self_loops: bool = True,
        edge_dim: int | None = None,
        fill_value: float | Tensor | str = "mean",
        bias: bool = True,
        residual: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(kwargs.pop("aggr", "add"), node_dim=0, **kwargs)
        if heads < 1 or out_channels < 1:
            raise ValueError(
                f"heads is {heads} and out_channels {out_channels}; both must be at least 1"
            )
        self.in_channels, self.out_channels, self.heads = in_channels, out_channels, heads
        self.concat, self.negative_slope, self.dropout = concat, negative_slope, dropout
        self.add_self_loops, self.edge_dim, self.fill_value = add_self_loops, edge_dim, fill_value
        self.residual = residual

        def lin(inputs: int | None, outputs: int = heads * out_channels) -> Any:
            return None if inputs is None else make_linear(inputs, outputs, bias=False, glorot=True)

        def att() -> nn.Parameter:
            return nn.Parameter(torch.empty(1, heads, out_channels))

        # In PyG's order, so that an equal seed gives equal weights.
        shared = isinstance(in_channels, int)
        source, target = (in_channels,) * 2 if isinstance(in_channels, int) else in_channels
        self.lin = lin(source if shared else None)
        self.lin_src, self.lin_dst = (lin(None if shared else width) for width in (source, target))
        self.att_src, self.att_dst, self.lin_edge = att(), att(), lin(edge_dim)
        self.register_parameter("att_edge", None if edge_dim is None else att())
        width = out_channels * (heads if concat else 1)
        self.res = lin(target if residual else None, width)
        self.register_parameter("bias", nn.Parameter(torch.empty(width)) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for lin in (self.lin, self.lin_src, self.lin_dst, self.lin_edge, self.res):
            if lin is not None:
                lin.reset_parameters()
        bound = math.sqrt(6 / (self.heads + self.out_channels))
        for att in (self.att_src, self.att_dst, self.att_edge):
            if att is not None:
                nn.init.uniform_(att, -bound, bound)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(
        self,
        x: NodeFeatures,
        edge_index: GraphLike,
        edge_attr: Tensor | None = None,
        size: Size = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        """With `return_attention_weights`, gives (out, (edge_index with its loops, weights))."""
        self._reduction()
        if edge_attr is not None and self.lin_edge is None:
            raise ValueError("edge_attr has no effect on a layer without edge_dim; set it")
        return gat_forward(
            self,
            x,
            edge_index,
            edge_attr,
            size,
            bool(return_attention_weights),
            torch_masks=True,
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels}, heads={self.heads})"


@graph_function
def gat_forward(
    layer: GatLayer,
    x: NodeFeatures,
    graph: GraphLike,
    edge_attr: Tensor | None,
    size: Size,
    with_weights: bool,
    torch_masks: bool,
) -> Any:
    first, root = node_pair(x)
    adjacency = adjacency_for(first, graph, None, bipartite_size(first, root, graph, size))
    residual = None if root is None or layer.res is None else transform(layer.res, root)
    of_source = transform(layer.lin_src if layer.lin is None else layer.lin, first)
    if root is first and layer.lin is not None:
        key, query = _scores(of_source, torch.cat([layer.att_src, layer.att_dst])).chunk(2, 1)
    elif root is None:
        key = _scores(of_source, layer.att_src)
        query = key.new_zeros((adjacency.num_targets, layer.heads))
    else:
        of_target = transform(layer.lin_dst if layer.lin is None else layer.lin, root)
        key, query = _scores(of_source, layer.att_src), _scores(of_target, layer.att_dst)

    edge = None
    if edge_attr is not None and layer.lin_edge is not None:
        rows = edge_rows(adjacency, edge_attr, layer.fill_value, layer.add_self_loops)
        edge = _edge_scores(layer.lin_edge, layer.att_edge, rows)
    score = Score(
        "gat", layer.heads, query, key, edge, None, layer.negative_slope, layer.add_self_loops
    )
    value = of_source.to(torch.promote_types(of_source.dtype, layer.att_src.dtype))
    found = attend_as_pyg(layer, adjacency, score, value, torch_masks, with_weights)
    out = finish(layer, found.out, residual, layer.bias)
    return (out, returned_weights(graph, found)) if with_weights else out


def _scores(h: Tensor, att: Tensor) -> Tensor:
    """Each head's dot product with each of `att` [count, heads, channels], side by side."""
    if in_autocast():  # which would round a matrix product
        return (h.unflatten(1, (1, *att.shape[1:])) * att).sum(3).flatten(1)
    blocks = torch.eye(att.shape[1], dtype=att.dtype, device=att.device).unsqueeze(
        2
    ) * att.unsqueeze(1)
    return linear(h, blocks.flatten(2).flatten(0, 1))


def _edge_scores(lin: nn.Module, att: Tensor, rows: Features) -> Tensor:
    affine = affine_of(lin, rows)
    if in_autocast() or not affine or affine.bias is not None:
        return _scores(applied(lin, affine, rows), att)
    # Folding att into the weight spares a tensor of edges × features.
    return linear(rows, _scores(affine.weight.t(), att).t())
