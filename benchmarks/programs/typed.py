"""Programs on whole graphs whose nodes or edges have types."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.data import HeteroData
from torch_geometric.nn import FastRGCNConv, HGTConv, Linear, RGCNConv
from torch_geometric.typing import EdgeType

from .data import Source, labelled, links, popular
from .program import Program, Side


class HGT(nn.Module):
    def __init__(self, data: HeteroData) -> None:
        super().__init__()
        self.inputs = nn.ModuleDict({k: Linear(x.shape[1], 64) for k, x in data.x_dict.items()})
        self.conv, self.head = HGTConv(64, 64, data.metadata(), heads=2), Linear(64, 4)

    def forward(self, x_dict: dict[str, Tensor], edges: dict[EdgeType, Tensor]) -> Tensor:
        x_dict = {name: self.inputs[name](x).relu_() for name, x in x_dict.items()}
        return self.head(self.conv(x_dict, edges)["author"])


def hgt(source: Source, side: Side) -> Program:
    data, shrink = HeteroData(), source.size(1, 50)
    authors, papers = 4057 // shrink, 14_328 // shrink
    data["author"].x = source.words(authors, 334, share=0.04)
    data["paper"].x = source.words(papers, 4231, share=0.002)
    data["term"].x = source.normal(7723 // shrink, 50)
    data["venue"].x = torch.ones(20, 1, dtype=source.dtype)
    for other, count in {"author": 19_645, "term": 85_810, "venue": 14_328}.items():
        edges = links(papers, data[other].num_nodes, count // shrink)
        data["paper", "to", other].edge_index = edges
        data[other, "to", "paper"].edge_index = edges.flip(0)
    y, mask, model = torch.randint(4, (authors,)), labelled(authors, authors // 10), HGT(data)

    def forward() -> tuple[Tensor, Tensor]:
        out = model(data.x_dict, data.edge_index_dict)
        return out, F.cross_entropy(out[mask], y[mask])

    return Program(model, forward)


def _facts(nodes: int, edges: int, relations: int) -> tuple[Tensor, Tensor]:
    """The edges and their types. The second half of each are the inverses of the first."""
    facts, types = links(nodes, nodes, edges // 2), popular(relations // 2, edges // 2)
    return torch.cat([facts, facts.flip(0)], dim=1), torch.cat([types, types + relations // 2])


class EntityClassifier(nn.Module):
    def __init__(self, conv: type[RGCNConv], nodes: int, relations: int) -> None:
        super().__init__()
        self.conv1 = conv(nodes, 16, relations, num_bases=30)
        self.conv2 = conv(16, 4, relations, num_bases=30)

    def forward(self, edge_index: Tensor, edge_type: Tensor) -> Tensor:
        x = F.relu(self.conv1(None, edge_index, edge_type))
        return F.log_softmax(self.conv2(x, edge_index, edge_type), dim=1)


def _classify_entities(conv: type[RGCNConv], source: Source) -> Program:
    nodes, relations = source.size(6900, 300), source.size(90, 12)
    edge_index, edge_type = _facts(nodes, source.size(54_000, 2400), relations)
    train, y = torch.randperm(nodes)[:140], torch.randint(4, (140,))
    model = EntityClassifier(conv, nodes, relations)

    def forward() -> tuple[Tensor, Tensor]:
        out = model(edge_index, edge_type)
        return out, F.nll_loss(out[train], y)

    return Program(model, forward)


def rgcn(source: Source, side: Side) -> Program:
    return _classify_entities(RGCNConv, source)


def fast_rgcn(source: Source, side: Side) -> Program:
    return _classify_entities(FastRGCNConv, source)


class FactScorer(nn.Module):
    def __init__(self, nodes: int, relations: int, dropout: float) -> None:
        super().__init__()
        self.nodes = nn.Parameter(nn.init.xavier_uniform_(torch.empty(nodes, 200)))
        self.relations = nn.Parameter(nn.init.xavier_uniform_(torch.empty(relations // 2, 200)))
        self.conv1, self.conv2 = (RGCNConv(200, 200, relations, num_blocks=5) for _ in range(2))
        self.dropout = dropout

    def encode(self, edge_index: Tensor, edge_type: Tensor) -> Tensor:
        x = self.conv1(self.nodes, edge_index, edge_type).relu_()
        x = F.dropout(x, p=self.dropout, training=self.training)
        return self.conv2(x, edge_index, edge_type)

    def decode(self, z: Tensor, pairs: Tensor, types: Tensor) -> Tensor:
        heads, tails = z.index_select(0, pairs[0]), z.index_select(0, pairs[1])
        return torch.sum(heads * self.relations[types] * tails, dim=1)


def rgcn_links(source: Source, side: Side) -> Program:
    nodes, edges = source.size(3000, 200), source.size(100_000, 2000)
    relations = source.size(100, 8)
    edge_index, edge_type = _facts(nodes, edges, relations)
    facts, types = edge_index[:, : edges // 2], edge_type[: edges // 2]
    model = FactScorer(nodes, relations, source.rate(0.2))

    def forward() -> tuple[Tensor, Tensor]:
        z = model.encode(edge_index, edge_type)
        false, count = facts.clone(), len(types)
        false[torch.randint(2, (count,)), torch.arange(count)] = torch.randint(nodes, (count,))
        out = torch.cat([model.decode(z, facts, types), model.decode(z, false, types)])
        y = torch.cat([out.new_ones(count), out.new_zeros(count)])
        penalty = z.pow(2).mean() + model.relations.pow(2).mean()
        return out, F.binary_cross_entropy_with_logits(out, y) + 1e-2 * penalty

    return Program(model, forward)


PROGRAMS = {"hgt": hgt, "rgcn": rgcn, "fast-rgcn": fast_rgcn, "rgcn-links": rgcn_links}
