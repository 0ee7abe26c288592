"""Learns edge weights from edge features, through the GCN's normalisation.

In this generated graph, half of the edges join nodes of one class and the rest are noise. Only an
edge's features hint at which it is.
"""

import torch
from torch import Tensor, nn

from gcn_ext import GCN, Graph
from gcn_ext.training import accuracy, fit

NODES, CLASSES, EDGES = 2000, 4, 12_000


class EdgeWeightedGCN(nn.Module):
    def __init__(self, gcn: GCN, edge_features: Tensor) -> None:
        super().__init__()
        self.gcn, self.edge_features = gcn, edge_features
        self.weigh = nn.Sequential(nn.Linear(edge_features.shape[1], 1), nn.Sigmoid())

    def forward(self, x: Tensor, graph: Graph) -> Tensor:
        return self.gcn(x, graph, self.weigh(self.edge_features))


torch.manual_seed(0)
y = torch.arange(NODES) % CLASSES
x = torch.randn(NODES, 16) + 0.7 * torch.eye(CLASSES, 16)[y]
source, target = torch.randint(NODES, (2, EDGES))
genuine = torch.rand(EDGES) < 0.5
target = (target - y[target] + y[source]).where(genuine, target)
graph = Graph.from_edge_index(torch.stack([source, target]), NODES)
edge_features = torch.randn(EDGES, 4) + 2.0 * genuine.unsqueeze(1)
train, test = torch.arange(NODES).split([400, NODES - 400])

models = {
    "equal weights": GCN(16, 16, CLASSES, dropout=0),
    "learned weights": EdgeWeightedGCN(GCN(16, 16, CLASSES, dropout=0), edge_features),
}
for name, model in models.items():
    fit(model, x, graph, y, train, lr=0.02, weight_decay=0.01)
    print(f"{name}: {accuracy(model, x, graph, y, test):.1%}")
