"""The model of Kipf and Welling."""

from itertools import pairwise

from torch import Tensor, nn

from .._graph.features import Features, SparseFeatures
from .._ops.adjacency import GraphLike, graph_function
from .._ops.dropout import dropout
from . import propagation as rules
from .gcn_conv import GCNConv
from .inputs import as_features
from .sage_conv import SAGEConv, sage_forward

PROPAGATIONS = (
    "renormalized",
    "single-parameter",
    "first-order",
    "first-order-only",
    "chebyshev",
    "none",
    "mean",
)


class GCN(nn.Module):
    """`num_layers` graph convolutions, with dropout before each and a ReLU between them.

    It returns logits. Sparse features stay sparse, through the dropout too. With S for
    D^-1/2 A D^-1/2, `propagation` makes each layer one of these:

        renormalized      D̃^-1/2 (A + I) D̃^-1/2 X W, as GCNConv
        single-parameter  (I + S) X W
        first-order       X W0 + S X W1
        first-order-only  S X W
        chebyshev         Σ T_k(2 (I - S) / lambda_max - I) X W_k, for k up to `order`
        none              X W
        mean              mean(X of neighbours) W + X B, as SAGEConv

    As in the paper, the layers have no bias unless `bias` is set.
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        out_channels: int,
        *,
        num_layers: int = 2,
        dropout: float = 0.5,
        bias: bool = False,
        propagation: str = "renormalized",
        order: int = 2,
        lambda_max: float = 2.0,
    ) -> None:
        super().__init__()
        counts = {"num_layers": num_layers, "order": order}
        counts |= {"hidden_channels": hidden_channels, "out_channels": out_channels}
        for name, count in counts.items():
            if count < 1:
                raise ValueError(f"{name} is {count}; it must be at least 1")
        if not 0 <= dropout <= 1:
            raise ValueError(f"dropout is {dropout}; it must be between 0 and 1")
        if not lambda_max > 0:
            raise ValueError(f"lambda_max is {lambda_max}; it must be above 0")
        if propagation not in PROPAGATIONS:
            raise ValueError(f"propagation is {propagation!r}; use one of {PROPAGATIONS}")
        self.in_channels, self.hidden_channels = in_channels, hidden_channels
        self.out_channels, self.num_layers, self.dropout = out_channels, num_layers, dropout
        self.propagation, self.order, self.lambda_max = propagation, order, lambda_max
        self.has_bias = bias
        widths = [in_channels, *[hidden_channels] * (num_layers - 1), out_channels]
        self.convs = nn.ModuleList(
            self._layer(*pair, relu=depth < num_layers)
            for depth, pair in enumerate(pairwise(widths), 1)
        )

    def _layer(self, inputs: int, outputs: int, relu: bool) -> nn.Module:
        shape = inputs, outputs, self.has_bias, relu
        match self.propagation:
            case "renormalized":
                activation = "relu" if relu else None
                return GCNConv(inputs, outputs, bias=self.has_bias, activation=activation)
            case "single-parameter":
                return rules.RuleLayer(*shape, rules.NEIGHBOURS_AND_SELF)
            case "first-order":
                return rules.PolynomialLayer(*shape, order=1, scale=1, shift=0)
            case "first-order-only":
                return rules.RuleLayer(*shape, rules.NEIGHBOURS)
            case "chebyshev":
                half = self.lambda_max / 2
                return rules.PolynomialLayer(*shape, self.order, scale=-1 / half, shift=half - 1)
            case "none":
                return rules.DenseLayer(*shape)
        return MeanLayer(*shape)

    @property
    def hops(self) -> int:
        """How many edges away a node's output can see."""
        return self.num_layers * {"none": 0, "chebyshev": self.order}.get(self.propagation, 1)

    def reset_parameters(self) -> None:
        for conv in self.convs:
            conv.reset_parameters()  # type: ignore[operator]

    def forward(
        self, x: Tensor, edge_index: GraphLike, edge_weight: Tensor | None = None
    ) -> Tensor:
        return self._first_layers(
            self.num_layers, x, edge_index if self.hops else None, edge_weight
        )

    def embed(self, x: Tensor, edge_index: GraphLike, edge_weight: Tensor | None = None) -> Tensor:
        """The last hidden layer or, in a model without one, the output."""
        count = max(self.num_layers - 1, 1)
        return self._first_layers(count, x, edge_index if self.hops else None, edge_weight)

    @graph_function
    def _first_layers(
        self, count: int, x: Tensor, graph: GraphLike | None, weight: Tensor | None
    ) -> Tensor:
        h = as_features(x)
        for depth, conv in enumerate(self.convs):
            if depth < count:
                h = conv(_dropped(h, self.dropout, self.training), graph, weight)
        return h  # type: ignore[return-value]


class MeanLayer(SAGEConv):
    """SAGEConv with the other layers' arguments."""

    def __init__(self, in_channels: int, out_channels: int, bias: bool, relu: bool) -> None:
        super().__init__(in_channels, out_channels, bias=bias)
        self.relu = relu

    def forward(self, x: Features, graph: GraphLike, edge_weight: Tensor | None) -> Tensor:  # type: ignore[override]
        return sage_forward(self, x, graph, None, "mean", edge_weight, self.relu)


def _dropped(x: Features, rate: float, training: bool) -> Features:
    if isinstance(x, SparseFeatures):
        return SparseFeatures(x.edges, dropout(x.values, rate, training))
    return dropout(x, rate, training)
