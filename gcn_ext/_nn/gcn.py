"""The model of Kipf and Welling."""

from itertools import pairwise

from torch import Tensor, nn

from .._graph.adjacency import Adjacency
from .._ops.inputs import GraphLike
from .gcn_conv import GCNConv
from .linear import Features, as_features


class GCN(nn.Module):
    """`num_layers` graph convolutions, with dropout before each and a ReLU between them.

    It returns logits. Sparse features stay sparse, through the dropout too.
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        out_channels: int,
        *,
        num_layers: int = 2,
        dropout: float = 0.5,
    ) -> None:
        super().__init__()
        if num_layers < 1:
            raise ValueError(f"num_layers is {num_layers}; it must be at least 1")
        if not 0 <= dropout <= 1:
            raise ValueError(f"dropout is {dropout}; it must be between 0 and 1")
        self.dropout = dropout
        widths = [in_channels, *[hidden_channels] * (num_layers - 1), out_channels]
        self.convs = nn.ModuleList(
            GCNConv(*pair, activation="relu" if depth < num_layers else None)
            for depth, pair in enumerate(pairwise(widths), 1)
        )

    def reset_parameters(self) -> None:
        for conv in self.convs:
            conv.reset_parameters()  # type: ignore[operator]

    def forward(
        self, x: Tensor, edge_index: GraphLike, edge_weight: Tensor | None = None
    ) -> Tensor:
        h = as_features(x)
        for conv in self.convs:
            h = conv(dropout(h, self.dropout, self.training), edge_index, edge_weight)
        return h  # type: ignore[return-value]


def dropout(x: Features, rate: float, training: bool) -> Features:
    if not training or rate == 0:
        return x
    if isinstance(x, Adjacency):
        return x.with_weight(nn.functional.dropout(x.weight, rate))  # type: ignore[arg-type]
    return nn.functional.dropout(x, rate)
