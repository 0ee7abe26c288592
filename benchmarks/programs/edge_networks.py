"""Programs that run a network, or a long formula, on every edge."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset
from torch_geometric.data import Data
from torch_geometric.nn import (
    MLP,
    BatchNorm,
    DeepGCNLayer,
    EdgeConv,
    GENConv,
    GINEConv,
    MessagePassing,
    PNAConv,
    global_add_pool,
    global_max_pool,
    global_mean_pool,
)
from torch_geometric.utils import degree, scatter

from .data import ATOM_COLUMNS, BOND_COLUMNS, Source, labelled, links, undirected
from .program import Program, Side, shuffled
from .small_graphs import regress


def _segment_sum(values: Tensor, index: Tensor, segments: int) -> Tensor:
    out = values.new_zeros(segments, values.shape[1])
    return out.scatter_add_(0, index.unsqueeze(-1).expand(-1, values.shape[1]), values)


class EquivariantLayer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.edge_net = nn.Sequential(
            nn.Linear(2 * width + 1, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU()
        )
        self.position_net = nn.Sequential(
            nn.Linear(width, width), nn.SiLU(), nn.Linear(width, 1, bias=False)
        )
        self.node_net = nn.Sequential(
            nn.Linear(2 * width, width), nn.SiLU(), nn.Linear(width, width)
        )

    def forward(self, h: Tensor, pos: Tensor, edges: Tensor) -> tuple[Tensor, Tensor]:
        row, col = edges
        offset = pos[row] - pos[col]
        distance = (offset**2).sum(dim=1, keepdim=True)
        message = self.edge_net(torch.cat([h[row], h[col], distance], dim=1))
        shift = _segment_sum(offset * self.position_net(message), row, len(h))
        pos = pos + shift / _segment_sum(torch.ones_like(offset), row, len(h)).clamp(min=1)
        received = _segment_sum(message, row, len(h))
        return h + self.node_net(torch.cat([h, received], dim=1)), pos


class EGNN(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed, self.head = nn.Linear(15, 128), nn.Linear(128, 1)
        self.layers = nn.ModuleList(EquivariantLayer(128) for _ in range(4))

    def forward(self, h: Tensor, pos: Tensor, edges: Tensor) -> tuple[Tensor, Tensor]:
        h = self.embed(h)
        for layer in self.layers:
            h, pos = layer(h, pos, edges)
        return self.head(h), pos


def egnn(source: Source, side: Side) -> Program:
    graphs, nodes = source.size(48, 3), 18
    dataset = TensorDataset(*(source.normal(8 * graphs, nodes, width) for width in (15, 3, 4)))
    batches, model = shuffled(DataLoader, dataset, batch_size=graphs), EGNN()
    full = (1 - torch.eye(nodes)).nonzero().t()

    def forward() -> tuple[Tensor, Tensor]:
        h, pos, y = (tensor.flatten(0, 1) for tensor in next(batches))
        edges = torch.cat([full + nodes * graph for graph in range(graphs)], dim=1)
        out = torch.cat(model(h, pos, edges), dim=1)
        return out, F.mse_loss(out, y)

    return Program(model, forward)


class CrystalLayer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(2 * width + 41, 2 * width)
        self.edge_norm, self.node_norm = nn.BatchNorm1d(2 * width), nn.BatchNorm1d(width)

    def forward(self, x: Tensor, bonds: Tensor, neighbours: Tensor) -> Tensor:
        (n, m), width = neighbours.shape, x.shape[1]
        z = torch.cat([x.unsqueeze(1).expand(n, m, width), x[neighbours, :], bonds], dim=2)
        z = self.edge_norm(self.linear(z).view(-1, 2 * width)).view(n, m, 2 * width)
        gate, core = z.chunk(2, dim=2)
        received = torch.sum(torch.sigmoid(gate) * F.softplus(core), dim=1)
        return F.softplus(x + self.node_norm(received))


class CGCNN(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Linear(92, 64)
        self.layers = nn.ModuleList(CrystalLayer(64) for _ in range(3))
        self.head = nn.Sequential(nn.Linear(64, 128), nn.Softplus(), nn.Linear(128, 1))

    def forward(self, x: Tensor, bonds: Tensor, neighbours: Tensor, crystal: Tensor) -> Tensor:
        x = self.embed(x)
        for layer in self.layers:
            x = layer(x, bonds, neighbours)
        atoms = crystal.bincount()
        total = x.new_zeros(len(atoms), x.shape[1]).index_add_(0, crystal, x)
        return self.head(total / atoms.unsqueeze(1)).flatten()


def cgcnn(source: Source, side: Side) -> Program:
    crystals, atoms = source.size(64, 3), 40
    count = 4 * crystals
    dataset = TensorDataset(
        source.normal(count, atoms, 92),
        source.normal(count, atoms, 12, 41),
        torch.randint(atoms, (count, atoms, 12)),
        source.normal(count),
    )
    batches, model = shuffled(DataLoader, dataset, batch_size=crystals), CGCNN()

    def forward() -> tuple[Tensor, Tensor]:
        x, bonds, neighbours, y = next(batches)
        crystal = torch.arange(crystals).repeat_interleave(atoms)
        neighbours = neighbours.flatten(0, 1) + atoms * crystal.unsqueeze(1)
        out = model(x.flatten(0, 1), bonds.flatten(0, 1), neighbours, crystal)
        return out, F.mse_loss(out, y)

    return Program(model, forward)


def dgcnn(source: Source, side: Side) -> Program:
    class DGCNN(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.conv1 = EdgeConv(MLP([6, 64, 64, 64]), aggr="max")
            self.conv2 = EdgeConv(MLP([128, 128], plain_last=False), aggr="max")
            self.linear = nn.Linear(64 + 128, 1024)
            self.head = MLP([1024, 512, 256, 10], dropout=source.rate(0.5), norm=None)

        def forward(self, pos: Tensor, batch: Tensor) -> Tensor:
            x1 = self.conv1(pos, side.knn_graph(pos, 20, batch, loop=True))
            x2 = self.conv2(x1, side.knn_graph(x1, 20, batch, loop=True))
            return self.head(global_max_pool(self.linear(torch.cat([x1, x2], dim=1)), batch))

    points = source.size(1024, 32)
    clouds = [Data(pos=source.normal(points, 3), y=torch.randint(10, (1,))) for _ in range(32)]
    batches, model = shuffled(side.DataLoader, clouds, batch_size=4), DGCNN()

    def forward() -> tuple[Tensor, Tensor]:
        batch = next(batches)
        out = model(batch.pos, batch.batch)
        return out, F.cross_entropy(out, batch.y)

    return Program(model, forward)


class EdgeClassifier(nn.Module):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()

        def network(inputs: int) -> nn.Module:
            return nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width))

        self.embed_nodes, self.embed_edges = nn.Linear(4, width), nn.Linear(8, width)
        self.convs = nn.ModuleList(GINEConv(network(width), edge_dim=width) for _ in range(2))
        self.norms = nn.ModuleList(BatchNorm(width) for _ in range(2))
        self.updates = nn.ModuleList(network(3 * width) for _ in range(2))
        self.head = nn.Sequential(
            *(nn.Linear(3 * width, 50), nn.ReLU(), nn.Dropout(dropout)),
            *(nn.Linear(50, 25), nn.ReLU(), nn.Dropout(dropout)),
            nn.Linear(25, 2),
        )

    def forward(self, x: Tensor, edge_index: Tensor, e: Tensor) -> Tensor:
        src, dst = edge_index
        x, e = self.embed_nodes(x), self.embed_edges(e)
        for conv, norm, update in zip(self.convs, self.norms, self.updates, strict=True):
            x = (x + F.relu(norm(conv(x, edge_index, e)))) / 2
            e = e + update(torch.cat([x[src], x[dst], e], dim=-1)) / 2
        ends = x[edge_index.T].reshape(-1, 2 * x.shape[1]).relu()
        return self.head(torch.cat([ends, e], dim=1))


def gine_edges(source: Source, side: Side) -> Program:
    nodes, edges = source.size(30_000, 400), source.size(100_000, 1300)
    x, edge_index, e = source.normal(nodes, 4), links(nodes, nodes, edges), source.normal(edges, 8)
    y, mask = torch.randint(2, (edges,)), labelled(edges, source.size(8192, 100))
    model = EdgeClassifier(66, source.rate(0.1))

    def forward() -> tuple[Tensor, Tensor]:
        out = model(x, edge_index, e)
        return out, F.cross_entropy(out[mask], y[mask])

    return Program(model, forward)


class DeeperGCN(nn.Module):
    def __init__(self, dropout: float) -> None:
        super().__init__()
        self.embed_nodes, self.embed_edges = nn.Linear(8, 64), nn.Linear(8, 64)
        convs = [GENConv(64, 64, aggr="softmax", learn_t=True, norm="layer") for _ in range(4)]
        self.first = convs[0]
        self.blocks = nn.ModuleList(
            DeepGCNLayer(conv, nn.LayerNorm(64), nn.ReLU(inplace=True), "res+", dropout)
            for conv in convs[1:]
        )
        self.head = nn.Sequential(
            nn.LayerNorm(64), nn.ReLU(inplace=True), nn.Dropout(dropout), nn.Linear(64, 112)
        )

    def forward(self, x: Tensor, edge_index: Tensor, e: Tensor) -> Tensor:
        e = self.embed_edges(e)
        x = self.first(self.embed_nodes(x), edge_index, e)
        for block in self.blocks:
            x = block(x, edge_index, e)
        return self.head(x)


def genconv(source: Source, side: Side) -> Program:
    nodes = source.size(6000, 200)
    edge_index = undirected(nodes, source.size(49_000, 1600))
    x, e = source.normal(nodes, 8), source.normal(edge_index.shape[1], 8)
    y, mask = source.words(nodes, 112, share=0.1), labelled(nodes, nodes * 2 // 3)
    model = DeeperGCN(source.rate(0.1))

    def forward() -> tuple[Tensor, Tensor]:
        out = model(x, edge_index, e)
        return out, F.binary_cross_entropy_with_logits(out[mask], y[mask])

    return Program(model, forward)


class GatedLayer(MessagePassing):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.own, self.value, self.edge, self.target, self.source = (
            nn.Linear(width, width) for _ in range(5)
        )
        self.node_norm, self.edge_norm = nn.BatchNorm1d(width), nn.BatchNorm1d(width)
        self.dropout = dropout

    def forward(self, x: Tensor, edge_index: Tensor, e: Tensor) -> tuple[Tensor, Tensor]:
        received = self.propagate(
            edge_index, v=self.value(x), t=self.target(x), s=self.source(x), c=self.edge(e)
        )
        new_x = F.relu(self.node_norm(self.own(x) + received))
        new_e = F.relu(self.edge_norm(self.scores))
        del self.scores
        new_x = F.dropout(new_x, self.dropout, training=self.training)
        new_e = F.dropout(new_e, self.dropout, training=self.training)
        return x + new_x, e + new_e

    def message(self, t_i: Tensor, s_j: Tensor, c: Tensor) -> Tensor:
        self.scores = t_i + s_j + c
        return torch.sigmoid(self.scores)

    def aggregate(self, gate: Tensor, index: Tensor, v_j: Tensor, dim_size: int) -> Tensor:
        total = scatter(gate * v_j, index, 0, dim_size, reduce="sum")
        return total / (scatter(gate, index, 0, dim_size, reduce="sum") + 1e-6)


class GatedGCN(nn.Module):
    def __init__(self, dropout: float) -> None:
        super().__init__()
        self.atoms = nn.Embedding(ATOM_COLUMNS[0], 96)
        self.bonds = nn.Embedding(BOND_COLUMNS[0], 96)
        self.layers = nn.ModuleList(GatedLayer(96, dropout) for _ in range(5))
        self.head = nn.Linear(96, 1)

    def forward(self, batch: Data) -> Tensor:
        x, e = self.atoms(batch.x[:, 0]), self.bonds(batch.edge_attr[:, 0])
        for layer in self.layers:
            x, e = layer(x, batch.edge_index, e)
        return self.head(global_mean_pool(x, batch.batch))


def gated(source: Source, side: Side) -> Program:
    size = source.size(128, 12)
    return regress(GatedGCN(source.rate(0.1)), source.molecules(8 * size), size, side)


class PNA(nn.Module):
    def __init__(self, degrees: Tensor) -> None:
        super().__init__()
        self.atoms = nn.Embedding(ATOM_COLUMNS[0], 75)
        self.bonds = nn.Embedding(BOND_COLUMNS[0], 50)
        aggregators = ["mean", "min", "max", "std"]
        scalers = ["identity", "amplification", "attenuation"]
        self.convs = nn.ModuleList(
            PNAConv(75, 75, aggregators, scalers, degrees, edge_dim=50, towers=5) for _ in range(4)
        )
        self.norms = nn.ModuleList(BatchNorm(75) for _ in range(4))
        self.head = MLP([75, 50, 25, 1], norm=None)

    def forward(self, batch: Data) -> Tensor:
        x, e = self.atoms(batch.x[:, 0]), self.bonds(batch.edge_attr[:, 0])
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = F.relu(norm(conv(x, batch.edge_index, e)))
        return self.head(global_add_pool(x, batch.batch))


def pna(source: Source, side: Side) -> Program:
    size = source.size(128, 6)
    molecules = source.molecules(8 * size)
    degrees = torch.cat([degree(m.edge_index[1], m.num_nodes, torch.long) for m in molecules])
    return regress(PNA(degrees.bincount()), molecules, size, side)


PROGRAMS = {
    "egnn": egnn,
    "cgcnn": cgcnn,
    "dgcnn": dgcnn,
    "gine-edges": gine_edges,
    "genconv": genconv,
    "gated": gated,
    "pna": pna,
}
