"""Learns from three tables with times: which customers will buy again in the next 30 days?

python examples/purchases.py

Each row is a node, and each foreign key is an edge. A question is a customer and a day, and its
neighbourhood holds only the rows that existed on that day. The tables are generated: customers buy
at their own pace, and often leave after buying a faulty product.
"""

import argparse

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits
from torch_geometric.data import HeteroData
from torch_geometric.nn import HeteroConv, SAGEConv

from gcn_ext.pyg import NeighborLoader, accelerate

Table = dict[str, Tensor]
DAYS, HORIZON, WIDTH = 360, 30, 32


def generate(count: int) -> tuple[Table, Table, Table]:
    """Customers, products and purchases. Only a product's rating hints that it is faulty."""
    joined, launched = torch.randint(120, (count,)), torch.randint(-200, 200, (100,))
    is_faulty = torch.rand(100) < 0.08
    customers = {"time": joined, "age": 18 + 60 * torch.rand(count)}
    products = {"time": launched, "rating": 4 - 2 * is_faulty + 0.4 * torch.randn(100)}
    pace, has_left, rows = 0.03 + 0.07 * torch.rand(count), torch.zeros(count).bool(), []
    for day in range(DAYS):
        buyers = ((torch.rand(count) < pace) & (joined <= day) & ~has_left).nonzero().flatten()
        on_sale = (launched <= day).nonzero().flatten()
        bought = on_sale[torch.randint(len(on_sale), (len(buyers),))]
        has_left[buyers] = is_faulty[bought] & (torch.rand(len(buyers)) < 0.8)
        rows.append(torch.stack([torch.full_like(buyers, day), buyers, bought]))
    purchases = dict(zip(("time", "customer", "product"), torch.cat(rows, 1), strict=True))
    return (
        customers,
        products,
        purchases | {"quantity": 1.0 + torch.randint(3, purchases["time"].shape)},
    )


def as_graph(customers: Table, products: Table, purchases: Table) -> HeteroData:
    data = HeteroData()
    for name, table, column in [
        ("customer", customers, "age"),
        ("product", products, "rating"),
        ("purchase", purchases, "quantity"),
    ]:
        values = table[column]
        data[name].x, data[name].time = (
            ((values - values.mean()) / values.std())[:, None],
            table["time"],
        )
    for name in "customer", "product":
        keys = torch.stack([torch.arange(len(purchases[name])), purchases[name]])
        data["purchase", "refers_to", name].edge_index = keys
        data[name, "appears_in", "purchase"].edge_index = keys.flip(0)
    return data


def questions(data: HeteroData, purchases: Table, days: list[int]) -> tuple[NeighborLoader, Tensor]:
    """A loader that asks about every customer on each of the days, and the answers."""
    everyone, when = torch.arange(data["customer"].num_nodes), purchases["time"]
    buyers = [purchases["customer"][(day < when) & (when <= day + HORIZON)] for day in days]
    loader = NeighborLoader(
        data,
        [8, 1],
        input_nodes=("customer", everyone.repeat(len(days))),
        input_time=torch.tensor(days).repeat_interleave(len(everyone)),
        time_attr="time",
        temporal_strategy="last",
        batch_size=256,
        shuffle=True,
    )
    return loader, torch.cat([torch.isin(everyone, some) for some in buyers])


class Model(nn.Module):
    def __init__(self, data: HeteroData) -> None:
        super().__init__()
        self.encoders = nn.ModuleDict({name: nn.Linear(2, WIDTH) for name in data.node_types})
        self.convs = nn.ModuleList(
            HeteroConv({kind: SAGEConv(WIDTH, WIDTH) for kind in data.edge_types}) for _ in range(2)
        )
        self.head = nn.Linear(WIDTH, 1)

    def forward(self, batch: HeteroData) -> Tensor:
        today, x = batch["customer"].seed_time, {}
        for name, rows in batch.node_items():
            # `rows.batch` names the question that each row was sampled for.
            days_ago = today[rows.batch] - rows.time
            x[name] = self.encoders[name](torch.cat([rows.x, days_ago.log1p()[:, None] - 3], 1))
        for conv in self.convs:
            x = {name: out.relu() for name, out in conv(x, batch.edge_index_dict).items()}
        return self.head(x["customer"][: len(today)]).flatten()


def main(customers: int, epochs: int) -> None:
    torch.manual_seed(0)
    tables = generate(customers)
    data = as_graph(*tables)
    # The answers for training are all known by the day of the test.
    train_loader, train_answers = questions(data, tables[2], [120, 150, 180, 210])
    test_loader, test_answers = questions(data, tables[2], [240])

    model = accelerate(Model(data))
    optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
    for epoch in range(1, epochs + 1):
        total = 0.0
        for batch in train_loader:
            optimiser.zero_grad()
            answers = train_answers[batch["customer"].input_id]
            loss = binary_cross_entropy_with_logits(model(batch), answers.float())
            loss.backward()
            optimiser.step()
            total += loss.item()
        print(f"epoch {epoch}: loss {total / len(train_loader):.3f}")

    right = 0
    with torch.no_grad():
        for batch in test_loader:
            right += int(((model(batch) > 0) == test_answers[batch["customer"].input_id]).sum())
    share = float(test_answers.float().mean())
    print(f"always the commoner answer: {max(share, 1 - share):.1%}")
    print(f"test accuracy: {right / len(test_answers):.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--customers", type=int, default=3000)
    parser.add_argument("--epochs", type=int, default=5)
    main(**vars(parser.parse_args()))
