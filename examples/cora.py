"""Trains the two-layer GCN of Kipf and Welling on Cora, in a plain PyTorch loop.

python examples/cora.py data/Cora

PyG downloads that folder: torch_geometric.datasets.Planetoid("data", "Cora").
"""

import argparse
import statistics

import torch
from torch.nn.functional import cross_entropy

import gcn_ext
from gcn_ext.training import Dataset, load_dataset


def train(data: Dataset, seed: int) -> float:
    """The test accuracy in percent."""
    torch.manual_seed(seed)
    model = gcn_ext.GCN(data.x.shape[1], 16, len(data.classes)).to(data.graph.device)
    first, second = (conv.parameters() for conv in model.convs)
    optimiser = torch.optim.Adam(first, lr=0.01, weight_decay=5e-4)
    optimiser.add_param_group({"params": second, "weight_decay": 0})
    for _ in range(200):
        optimiser.zero_grad()
        cross_entropy(model(data.x, data.graph)[data.train], data.y[data.train]).backward()
        optimiser.step()
    with torch.no_grad():
        predicted = model.eval()(data.x, data.graph).argmax(1)
    return 100 * float((predicted == data.y)[data.test].double().mean())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="a Planetoid folder")
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    try:
        cora = load_dataset(arguments.folder).to(arguments.device)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    scores = [train(cora, seed) for seed in range(arguments.runs)]
    print(f"test accuracy: {statistics.mean(scores):.1f}% ± {statistics.pstdev(scores):.1f}")
