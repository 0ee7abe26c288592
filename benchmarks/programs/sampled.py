"""Programs that train on sampled neighbourhoods. PyG's loader needs an add-on, so both use ours."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.data import HeteroData
from torch_geometric.nn import MLP, HeteroConv, LayerNorm, Linear, SAGEConv, to_hetero
from torch_geometric.typing import EdgeType

from gcn_ext.pyg import NeighborLoader

from .data import Source, links, popular
from .program import Program, Side, shuffled


class SAGE(nn.Module):
    def __init__(self, widths: list[int], dropout: float) -> None:
        super().__init__()
        self.convs = nn.ModuleList(SAGEConv(*pair) for pair in pairwise(widths))
        self.dropout = dropout

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        for conv in self.convs[:-1]:
            x = conv(x, edge_index).relu()
            if self.dropout:
                x = F.dropout(x, p=self.dropout, training=self.training)
        return self.convs[-1](x, edge_index)


def _sage(source: Source, widths: list[int], fanouts: list[int], dropout: float) -> Program:
    data = source.graph("soc_slashdot0902")
    data.x = source.normal(data.num_nodes, widths[0])
    data.y = torch.randint(widths[-1], (data.num_nodes,))
    batches = shuffled(NeighborLoader, data, fanouts, batch_size=source.size(1024, 16))
    model = SAGE(widths, source.rate(dropout))

    def forward() -> tuple[Tensor, Tensor]:
        batch = next(batches)
        out = model(batch.x, batch.edge_index)
        return out, F.cross_entropy(out[: batch.batch_size], batch.y[: batch.batch_size])

    return Program(model, forward)


def sage_wide(source: Source, side: Side) -> Program:
    return _sage(source, [602, 256, 41], [25, 10], dropout=0)


def sage_deep(source: Source, side: Side) -> Program:
    return _sage(source, [100, 256, 256, 47], [10, 10, 10], dropout=0.5)


class ForOneType(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.conv2 = SAGEConv((128, 128), 64), SAGEConv((64, 64), 64)
        self.head = Linear(64, 349)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        x = self.conv1(x, edge_index).relu()
        x = self.conv2(x, edge_index).relu()
        return self.head(x)


def sage_hetero(source: Source, side: Side) -> Program:
    data, shrink = HeteroData(), source.size(1, 200)
    nodes = {"paper": 146_000, "author": 224_000, "institution": 2000, "field": 12_000}
    for name, count in nodes.items():
        data[name].x = source.normal(count // shrink, 128)
    data["paper"].y = torch.randint(349, (data["paper"].num_nodes,))
    for start, relation, end, count in [
        ("paper", "cites", "paper", 1_050_000),
        ("author", "writes", "paper", 1_350_000),
        ("author", "works_at", "institution", 200_000),
        ("paper", "is_about", "field", 1_400_000),
    ]:
        edges = links(data[start].num_nodes, data[end].num_nodes, count // shrink)
        if start == end:
            data[start, relation, end].edge_index = torch.cat([edges, edges.flip(0)], dim=1)
        else:
            data[start, relation, end].edge_index = edges
            data[end, f"rev_{relation}", start].edge_index = edges.flip(0)
    seeds = source.size(1024, 16)
    batches = shuffled(NeighborLoader, data, [10, 10], input_nodes="paper", batch_size=seeds)
    model = to_hetero(ForOneType(), data.metadata(), aggr="sum")

    def forward() -> tuple[Tensor, Tensor]:
        batch = next(batches)
        out = model(batch.x_dict, batch.edge_index_dict)["paper"]
        return out, F.cross_entropy(out[:seeds], batch["paper"].y[:seeds])

    return Program(model, forward)


class OverTables(nn.Module):
    def __init__(self, columns: dict[str, int], relations: list[EdgeType]) -> None:
        super().__init__()
        self.encoders = nn.ModuleDict({name: nn.Linear(n, 128) for name, n in columns.items()})
        self.convs = nn.ModuleList(
            HeteroConv({relation: SAGEConv((128, 128), 128) for relation in relations}, aggr="sum")
            for _ in range(2)
        )
        self.norms = nn.ModuleList(
            nn.ModuleDict({name: LayerNorm(128, mode="node") for name in columns}) for _ in range(2)
        )
        self.head = MLP([128, 1])

    def forward(self, batch: HeteroData) -> Tensor:
        x_dict = {name: self.encoders[name](x) for name, x in batch.x_dict.items()}
        for conv, norms in zip(self.convs, self.norms, strict=True):
            x_dict = conv(x_dict, batch.edge_index_dict)
            x_dict = {name: norms[name](x).relu() for name, x in x_dict.items()}
        return self.head(x_dict["user"][: batch["user"].batch_size]).flatten()


def sage_tables(source: Source, side: Side) -> Program:
    data, shrink = HeteroData(), source.size(1, 100)
    users, items, purchases = 50_000 // shrink, 10_000 // shrink, 400_000 // shrink
    columns = {"user": 16, "item": 32, "purchase": 8}
    for (name, width), rows in zip(columns.items(), (users, items, purchases), strict=True):
        data[name].x = source.normal(rows, width)
    data["user"].y = torch.randint(2, (users,)).to(source.dtype)
    for table, rows in (("user", users), ("item", items)):
        keys = torch.stack([torch.arange(purchases), popular(rows, purchases)])
        data["purchase", "refers_to", table].edge_index = keys
        data[table, "appears_in", "purchase"].edge_index = keys.flip(0)
    options = {"input_nodes": "user", "disjoint": True, "batch_size": source.size(512, 64)}
    batches = shuffled(NeighborLoader, data, [128, 64], **options)
    model = OverTables(columns, data.edge_types)

    def forward() -> tuple[Tensor, Tensor]:
        batch = next(batches)
        out = model(batch)
        return out, F.binary_cross_entropy_with_logits(out, batch["user"].y[: len(out)])

    return Program(model, forward)


PROGRAMS = {
    "sage-wide": sage_wide,
    "sage-deep": sage_deep,
    "sage-hetero": sage_hetero,
    "sage-tables": sage_tables,
}
