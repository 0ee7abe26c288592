"""Trains GraphSAGE on sampled mini-batches. It is a PyG program, but for the two marked lines.

python examples/mini_batches.py data

PyG downloads Cora into that folder. Neither pyg-lib nor torch-sparse is needed.
"""

import argparse

import torch
from torch.nn.functional import cross_entropy
from torch_geometric.datasets import Planetoid
from torch_geometric.nn import GraphSAGE

from gcn_ext.pyg import NeighborLoader, accelerate  # 1: the loader comes from here


def main(root: str, epochs: int, workers: int, device: str) -> None:
    torch.manual_seed(0)
    dataset = Planetoid(root, "Cora", split="full")
    data = dataset[0]
    train_loader = NeighborLoader(
        data, [25, 10], data.train_mask, batch_size=128, shuffle=True, num_workers=workers
    )
    test_loader = NeighborLoader(data, [-1, -1], data.test_mask, batch_size=512)

    model = GraphSAGE(dataset.num_features, 64, 2, dataset.num_classes, dropout=0.5).to(device)
    accelerate(model)  # 2: the layers run on gcn_ext's kernels
    optimiser = torch.optim.Adam(model.parameters(), lr=0.01)

    for epoch in range(1, epochs + 1):
        model.train()
        total = 0.0
        for batch in train_loader:
            batch = batch.to(device)
            optimiser.zero_grad()
            # The seeds come first. The other nodes are there only to send them messages.
            out = model(batch.x, batch.edge_index)[: batch.batch_size]
            loss = cross_entropy(out, batch.y[: batch.batch_size])
            loss.backward()
            optimiser.step()
            total += loss.item()
        print(f"epoch {epoch}: loss {total / len(train_loader):.3f}")

    model.eval()
    right = 0
    with torch.no_grad():
        for batch in test_loader:
            batch = batch.to(device)
            predicted = model(batch.x, batch.edge_index).argmax(1)
            right += int((predicted == batch.y)[: batch.batch_size].sum())
    print(f"test accuracy: {100 * right / int(data.test_mask.sum()):.1f}%")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", help="the folder that holds Cora/, or will")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--device", default="cpu")
    main(**vars(parser.parse_args()))
