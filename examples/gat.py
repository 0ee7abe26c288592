"""Trains the GAT of Veličković et al. on Cora. The paper reports 83.0% ± 0.7.

python examples/gat.py data/Cora
"""

import argparse
import statistics

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, elu

import gcn_ext
from gcn_ext.training import Dataset, load_dataset

DROPOUT, PATIENCE = 0.6, 100


class GAT(nn.Module):
    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.first = gcn_ext.GATConv(features, 8, heads=8, dropout=DROPOUT)
        self.second = gcn_ext.GATConv(64, classes, dropout=DROPOUT)

    def forward(self, x: Tensor, graph: gcn_ext.Graph) -> Tensor:
        kept = gcn_ext.dropout(x.values(), DROPOUT, self.training)  # the features stay sparse
        x = torch.sparse_csr_tensor(
            x.crow_indices(), x.col_indices(), kept, x.shape, check_invariants=False
        )
        h = elu(self.first(x, graph))
        return self.second(gcn_ext.dropout(h, DROPOUT, self.training), graph)


def train(data: Dataset, seed: int, epochs: int) -> float:
    """The test accuracy in percent, at the epoch with the lowest validation loss."""
    torch.manual_seed(seed)
    x, model = data.x.to_sparse_csr(), GAT(data.x.shape[1], len(data.classes))
    optimiser = torch.optim.Adam(model.parameters(), lr=0.005, weight_decay=5e-4)
    lowest, best_epoch, accuracy = torch.inf, 0, 0.0
    for epoch in range(epochs):
        optimiser.zero_grad()
        cross_entropy(model.train()(x, data.graph)[data.train], data.y[data.train]).backward()
        optimiser.step()
        with torch.no_grad():
            logits = model.eval()(x, data.graph)
        loss = float(cross_entropy(logits[data.val], data.y[data.val]))
        if loss < lowest:
            lowest, best_epoch = loss, epoch
            accuracy = 100 * float((logits.argmax(1) == data.y)[data.test].double().mean())
        elif epoch - best_epoch >= PATIENCE:
            break
    return accuracy


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="a Planetoid folder")
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--epochs", type=int, default=1000, help="at most")
    arguments = parser.parse_args()
    try:
        cora = load_dataset(arguments.folder)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    scores = [train(cora, seed, arguments.epochs) for seed in range(arguments.runs)]
    print(f"test accuracy: {statistics.mean(scores):.1f}% ± {statistics.pstdev(scores):.1f}")
