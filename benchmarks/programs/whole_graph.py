"""Programs that pass over one whole graph in each step."""

from collections.abc import Callable
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.nn import GATConv, GCNConv, LGConv, SAGEConv
from torch_geometric.transforms import NormalizeFeatures, RandomLinkSplit
from torch_geometric.utils import negative_sampling, to_torch_csr_tensor, to_undirected

from .data import Source, labelled, links
from .program import Program, Side


def _cora(source: Source) -> Data:
    return NormalizeFeatures()(source.documents("cora", words=1433, share=0.013, classes=7))


def _classify(model: nn.Module, data: Data, labels: int) -> Program:
    mask = labelled(data.num_nodes, labels)

    def forward() -> tuple[Tensor, Tensor]:
        out = model(data.x, data.edge_index)
        return out, F.cross_entropy(out[mask], data.y[mask])

    return Program(model, forward)


class GCN(nn.Module):
    def __init__(self, dropout: float) -> None:
        super().__init__()
        self.conv1, self.conv2, self.dropout = GCNConv(1433, 16), GCNConv(16, 7), dropout

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        x = F.dropout(x, p=self.dropout, training=self.training)
        x = self.conv1(x, edge_index).relu()
        x = F.dropout(x, p=self.dropout, training=self.training)
        return self.conv2(x, edge_index)


def gcn(source: Source, side: Side) -> Program:
    return _classify(GCN(source.rate(0.5)), _cora(source), labels=140)


class GAT(nn.Module):
    def __init__(self, dropout: float) -> None:
        super().__init__()
        self.conv1 = GATConv(1433, 8, heads=8, dropout=dropout)
        self.conv2 = GATConv(64, 7, concat=False, dropout=dropout)
        self.dropout = dropout

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        x = F.dropout(x, p=self.dropout, training=self.training)
        x = F.elu(self.conv1(x, edge_index))
        x = F.dropout(x, p=self.dropout, training=self.training)
        return self.conv2(x, edge_index)


def gat(source: Source, side: Side) -> Program:
    return _classify(GAT(source.rate(0.6)), _cora(source), labels=140)


class WithLayerNorm(nn.Module):
    def __init__(self, conv: Callable[[int, int], nn.Module], layers: int, dropout: float) -> None:
        super().__init__()
        self.convs = nn.ModuleList(conv(*widths) for widths in pairwise([767] + [64] * layers))
        self.norms = nn.ModuleList(nn.LayerNorm(64) for _ in range(layers))
        self.head, self.dropout = nn.Linear(64, 10), dropout

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = F.relu(norm(conv(x, edge_index)))
            x = F.dropout(x, p=self.dropout, training=self.training)
        return self.head(x)


def _classify_products(model: nn.Module, source: Source) -> Program:
    data = source.documents("amazon_computers", words=767, share=0.35, classes=10)
    return _classify(model, data, labels=source.size(8000, 350))


def sage_norm(source: Source, side: Side) -> Program:
    return _classify_products(WithLayerNorm(SAGEConv, 4, source.rate(0.3)), source)


def gat_norm(source: Source, side: Side) -> Program:
    return _classify_products(WithLayerNorm(GATConv, 2, source.rate(0.5)), source)


class WithBatchNorm(nn.Module):
    def __init__(self, dropout: float) -> None:
        super().__init__()
        widths = pairwise([128, 256, 256, 40])
        self.convs = nn.ModuleList(GCNConv(*pair, cached=True) for pair in widths)
        self.norms = nn.ModuleList(nn.BatchNorm1d(256) for _ in range(2))
        self.dropout = dropout

    def forward(self, x: Tensor, adj_t: Tensor) -> Tensor:
        for i, norm in enumerate(self.norms):
            x = self.convs[i](x, adj_t)
            x = norm(x)
            x = F.relu(x)
            x = F.dropout(x, p=self.dropout, training=self.training)
        return self.convs[-1](x, adj_t).log_softmax(dim=-1)


def gcn_norm(source: Source, side: Side) -> Program:
    data = source.graph("soc_slashdot0902")
    nodes = data.num_nodes
    adj_t = to_torch_csr_tensor(to_undirected(data.edge_index), size=nodes).to(source.dtype)
    x, y = source.normal(nodes, 128), torch.randint(40, (nodes,))
    train = labelled(nodes, nodes // 2).nonzero().flatten()
    model = WithBatchNorm(source.rate(0.5))

    def forward() -> tuple[Tensor, Tensor]:
        out = model(x, adj_t)
        return out, F.nll_loss(out[train], y[train])

    return Program(model, forward)


class LinkPredictor(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.conv2 = GCNConv(1433, 128), GCNConv(128, 64)

    def encode(self, x: Tensor, edge_index: Tensor) -> Tensor:
        return self.conv2(self.conv1(x, edge_index).relu(), edge_index)

    def decode(self, z: Tensor, pairs: Tensor) -> Tensor:
        return (z[pairs[0]] * z[pairs[1]]).sum(dim=-1)


def gcn_links(source: Source, side: Side) -> Program:
    split = RandomLinkSplit(0.05, 0.1, is_undirected=True, add_negative_train_samples=False)
    data, model = split(_cora(source))[0], LinkPredictor()

    def forward() -> tuple[Tensor, Tensor]:
        z = model.encode(data.x, data.edge_index)
        positive = data.edge_label_index
        negative = negative_sampling(data.edge_index, data.num_nodes, positive.shape[1])
        out = model.decode(z, torch.cat([positive, negative], dim=1))
        y = torch.cat([out.new_ones(positive.shape[1]), out.new_zeros(negative.shape[1])])
        return out, F.binary_cross_entropy_with_logits(out, y)

    return Program(model, forward)


class LightGCN(nn.Module):
    def __init__(self, nodes: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(nodes, 64)
        nn.init.normal_(self.embedding.weight, std=0.1)
        self.convs = nn.ModuleList(LGConv() for _ in range(2))

    def forward(self, edge_index: Tensor) -> Tensor:
        x = out = self.embedding.weight
        for conv in self.convs:
            x = conv(x, edge_index)
            out = out + x
        return out / (len(self.convs) + 1)

    def score(self, z: Tensor, users: Tensor, items: Tensor) -> Tensor:
        return (z[users] * z[items]).sum(dim=-1)

    def penalty(self, nodes: Tensor) -> Tensor:
        return self.embedding.weight[nodes].pow(2).sum() / len(nodes)


def lightgcn(source: Source, side: Side) -> Program:
    users, items = source.size(13_000, 300), source.size(23_000, 500)
    bought = links(users, items, source.size(600_000, 4000)) + torch.tensor([[0], [users]])
    edge_index, model = to_undirected(bought), LightGCN(users + items)
    pairs = source.size(8192, 1024)

    def forward() -> tuple[Tensor, Tensor]:
        user, liked = bought[:, torch.randint(bought.shape[1], (pairs,))]
        other = torch.randint(users, users + items, (pairs,))
        z = model(edge_index)
        margin = model.score(z, user, liked) - model.score(z, user, other)
        penalty = model.penalty(torch.cat([user, liked, other]).unique())
        return margin, -F.logsigmoid(margin).mean() + 1e-4 * penalty

    return Program(model, forward)


PROGRAMS = {
    "gcn": gcn,
    "gat": gat,
    "sage-norm": sage_norm,
    "gat-norm": gat_norm,
    "gcn-norm": gcn_norm,
    "gcn-links": gcn_links,
    "lightgcn": lightgcn,
}
