"""Programs on batches of small graphs, and on one small graph over many steps of time."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset
from torch_geometric.data import Data
from torch_geometric.nn import (
    MLP,
    GCNConv,
    GINConv,
    GINEConv,
    GPSConv,
    MessagePassing,
    global_add_pool,
    global_mean_pool,
)
from torch_geometric.utils import scatter

from .data import ATOM_COLUMNS, BOND_COLUMNS, Source, undirected
from .program import Program, Side, shuffled

SENSORS = 207


def regress(model: nn.Module, molecules: list[Data], batch_size: int, side: Side) -> Program:
    batches = shuffled(side.DataLoader, molecules, batch_size=batch_size)

    def forward() -> tuple[Tensor, Tensor]:
        batch = next(batches)
        out = model(batch).flatten()
        return out, F.l1_loss(out, batch.y)

    return Program(model, forward)


class GIN(nn.Module):
    def __init__(self, dropout: float) -> None:
        super().__init__()
        self.convs = nn.ModuleList(GINConv(MLP([inputs, 32, 32])) for inputs in [3] + [32] * 4)
        self.head = MLP([32, 32, 2], norm=None, dropout=dropout)

    def forward(self, x: Tensor, edge_index: Tensor, batch: Tensor) -> Tensor:
        for conv in self.convs:
            x = conv(x, edge_index).relu()
        return self.head(global_add_pool(x, batch))


def gin(source: Source, side: Side) -> Program:
    batches = shuffled(side.DataLoader, source.proteins(), batch_size=source.size(128, 32))
    model = GIN(source.rate(0.5))

    def forward() -> tuple[Tensor, Tensor]:
        batch = next(batches)
        out = model(batch.x, batch.edge_index, batch.batch)
        return out, F.cross_entropy(out, batch.y)

    return Program(model, forward)


class ColumnEncoder(nn.Module):
    def __init__(self, columns: tuple[int, ...], width: int) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(values, width) for values in columns)

    def forward(self, x: Tensor) -> Tensor:
        return sum(table(x[:, i]) for i, table in enumerate(self.tables))


def _widen_and_narrow(width: int) -> list[nn.Module]:
    wide = 2 * width
    return [nn.Linear(width, wide), nn.BatchNorm1d(wide), nn.ReLU(), nn.Linear(wide, width)]


class BondGIN(MessagePassing):
    def __init__(self, width: int) -> None:
        super().__init__(aggr="add")
        self.network = nn.Sequential(*_widen_and_narrow(width))
        self.bonds, self.eps = ColumnEncoder(BOND_COLUMNS, width), nn.Parameter(torch.zeros(1))

    def forward(self, x: Tensor, edge_index: Tensor, edge_attr: Tensor) -> Tensor:
        received = self.propagate(edge_index, x=x, e=self.bonds(edge_attr))
        return self.network((1 + self.eps) * x + received)

    def message(self, x_j: Tensor, e: Tensor) -> Tensor:
        return F.relu(x_j + e)


class WithVirtualNode(nn.Module):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.atoms, self.virtual = ColumnEncoder(ATOM_COLUMNS, width), nn.Embedding(1, width)
        self.convs = nn.ModuleList(BondGIN(width) for _ in range(5))
        self.norms = nn.ModuleList(nn.BatchNorm1d(width) for _ in range(5))
        self.updates = nn.ModuleList(
            nn.Sequential(*_widen_and_narrow(width), nn.BatchNorm1d(width), nn.ReLU())
            for _ in range(4)
        )
        self.head, self.dropout = nn.Linear(width, 1), dropout

    def forward(self, data: Data) -> Tensor:
        x, batch = self.atoms(data.x), data.batch
        virtual = self.virtual(batch.new_zeros(data.num_graphs))
        for i, (conv, norm) in enumerate(zip(self.convs, self.norms, strict=True)):
            before = x + virtual[batch]
            x = norm(conv(before, data.edge_index, data.edge_attr))
            if i < len(self.updates):
                x = F.relu(x)
                virtual = self.updates[i](global_add_pool(before, batch) + virtual)
                virtual = F.dropout(virtual, self.dropout, training=self.training)
            x = F.dropout(x, self.dropout, training=self.training)
        return self.head(global_mean_pool(x, batch))


def gin_virtual(source: Source, side: Side) -> Program:
    size = source.size(32, 8)
    return regress(WithVirtualNode(300, source.rate(0.5)), source.molecules(8 * size), size, side)


class GPS(nn.Module):
    def __init__(self, dropout: float) -> None:
        super().__init__()

        def layer() -> nn.Module:
            local = GINEConv(nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64)))
            return GPSConv(64, local, heads=4, attn_kwargs={"dropout": dropout})

        self.atoms = nn.Embedding(ATOM_COLUMNS[0], 56)
        self.bonds = nn.Embedding(BOND_COLUMNS[0], 64)
        self.walks = nn.Sequential(nn.BatchNorm1d(20), nn.Linear(20, 8))
        self.convs = nn.ModuleList(layer() for _ in range(10))
        self.head = MLP([64, 32, 16, 1], norm=None)

    def forward(self, data: Data) -> Tensor:
        x = torch.cat([self.atoms(data.x[:, 0]), self.walks(data.pe)], dim=1)
        e = self.bonds(data.edge_attr[:, 0])
        for conv in self.convs:
            x = conv(x, data.edge_index, data.batch, edge_attr=e)
        return self.head(global_add_pool(x, data.batch))


def gps(source: Source, side: Side) -> Program:
    size = source.size(32, 8)
    molecules = source.molecules(8 * size)
    for molecule in molecules:
        molecule.pe = source.normal(molecule.num_nodes, 20)
    return regress(GPS(source.rate(0.5)), molecules, size, side)


class GCNCell(nn.Module):
    """A GRU in which each gate sees the input through a GCNConv."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.convs = nn.ModuleList(GCNConv(inputs, 32) for _ in range(3))
        self.update, self.reset, self.candidate = (nn.Linear(64, 32) for _ in range(3))

    def forward(self, x: Tensor, edge_index: Tensor, weight: Tensor, h: Tensor) -> Tensor:
        for_z, for_r, for_new = (conv(x, edge_index, weight) for conv in self.convs)
        z = torch.sigmoid(self.update(torch.cat([for_z, h], dim=-1)))
        r = torch.sigmoid(self.reset(torch.cat([for_r, h], dim=-1)))
        new = torch.tanh(self.candidate(torch.cat([for_new, h * r], dim=-1)))
        return z * h + (1 - z) * new


class Diffusion(MessagePassing):
    """Walks along the edges and against them, with a matrix for each direction and hop."""

    def __init__(self, inputs: int, hops: int = 3) -> None:
        super().__init__(aggr="add")
        self.weight = nn.Parameter(torch.randn(2, hops + 1, inputs, 32) / inputs)
        self.bias = nn.Parameter(torch.zeros(32))

    def forward(self, x: Tensor, edge_index: Tensor, weight: Tensor) -> Tensor:
        out = self.bias
        for direction, edges in enumerate([edge_index, edge_index.flip(0)]):
            norm = weight / scatter(weight, edges[0], dim_size=len(x))[edges[0]]
            walked = x
            for hop in range(self.weight.shape[1]):
                if hop > 0:
                    walked = self.propagate(edges, x=walked, norm=norm)
                out = out + torch.matmul(walked, self.weight[direction, hop])
        return out

    def message(self, x_j: Tensor, norm: Tensor) -> Tensor:
        return norm.view(-1, 1) * x_j


class DiffusionCell(nn.Module):
    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.update, self.reset, self.candidate = (Diffusion(inputs + 32) for _ in range(3))

    def forward(self, x: Tensor, edge_index: Tensor, weight: Tensor, h: Tensor) -> Tensor:
        both = torch.cat([x, h], dim=-1)
        z = torch.sigmoid(self.update(both, edge_index, weight))
        r = torch.sigmoid(self.reset(both, edge_index, weight))
        new = torch.tanh(self.candidate(torch.cat([x, h * r], dim=-1), edge_index, weight))
        return z * h + (1 - z) * new


class Forecaster(nn.Module):
    def __init__(self, cell: nn.Module) -> None:
        super().__init__()
        self.cell, self.head = cell, nn.Linear(32, 12)

    def forward(self, x: Tensor, edge_index: Tensor, weight: Tensor) -> Tensor:
        """`x` has the shape [..., nodes, features, steps]."""
        h = x.new_zeros(*x.shape[:-2], 32)
        for step in range(x.shape[-1]):
            h = self.cell(x[..., step], edge_index, weight, h)
        return self.head(F.relu(h))


def _traffic(source: Source, windows: int) -> tuple[Iterator[list[Tensor]], Tensor, Tensor]:
    """Batches of the sensors' past and future, and the weighted edges between the sensors."""
    edge_index = undirected(SENSORS, 1600)
    weight = torch.rand(edge_index.shape[1], dtype=source.dtype) + 0.1
    past = source.normal(8 * windows, SENSORS, 2, source.size(12, 3))
    dataset = TensorDataset(past, source.normal(8 * windows, SENSORS, 12))
    return shuffled(DataLoader, dataset, batch_size=windows), edge_index, weight


def gru_gcn(source: Source, side: Side) -> Program:
    batches, edge_index, weight = _traffic(source, windows=source.size(32, 6))
    model = Forecaster(GCNCell(2))

    def forward() -> tuple[Tensor, Tensor]:
        x, y = next(batches)
        out = model(x, edge_index, weight)
        return out, F.mse_loss(out, y)

    return Program(model, forward)


def gru_diffusion(source: Source, side: Side) -> Program:
    windows = source.size(16, 3)
    batches, edge_index, weight = _traffic(source, windows)
    model = Forecaster(DiffusionCell(2))

    def forward() -> tuple[Tensor, Tensor]:
        x, y = (tensor.flatten(0, 1) for tensor in next(batches))
        copies = torch.cat([edge_index + SENSORS * window for window in range(windows)], dim=1)
        out = model(x, copies, weight.repeat(windows))
        return out, F.l1_loss(out, y)

    return Program(model, forward)


class OneStepAhead(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.cell, self.head = GCNCell(4), nn.Linear(32, 1)

    def forward(self, snapshot: Data, h: Tensor) -> tuple[Tensor, Tensor]:
        h = self.cell(snapshot.x, snapshot.edge_index, snapshot.edge_attr, h)
        return self.head(F.relu(h)).flatten(), h


def gru_snapshots(source: Source, side: Side) -> Program:
    edges, weeks = undirected(20, 120).numpy(), source.size(103, 6)
    weights = torch.ones(edges.shape[1], dtype=source.dtype).numpy()
    cases, model = source.normal(20, weeks + 4).numpy(), OneStepAhead()

    def snapshots() -> Iterator[Data]:
        for week in range(weeks):
            arrays = cases[:, week : week + 4], edges, weights, cases[:, week + 4]
            yield Data(*(torch.tensor(array) for array in arrays))

    def forward() -> tuple[Tensor, Tensor]:
        h, loss = torch.zeros(20, 32, dtype=source.dtype), 0
        for snapshot in snapshots():
            out, h = model(snapshot, h)
            loss = loss + torch.mean((out - snapshot.y) ** 2)
        return out, loss / weeks

    return Program(model, forward)


PROGRAMS = {
    "gin": gin,
    "gin-virtual": gin_virtual,
    "gps": gps,
    "gru-gcn": gru_gcn,
    "gru-diffusion": gru_diffusion,
    "gru-snapshots": gru_snapshots,
}
