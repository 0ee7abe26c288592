"""Tells enzymes from other proteins with a GIN. It is a PyG program, but for the two marked lines.

python examples/proteins.py data                  PyG downloads PROTEINS into that folder
python examples/proteins.py tu_proteins.npz       or reads an archive that holds all the graphs

The data is from Borgwardt et al., 2005. A node is a helix, a sheet or a turn.
"""

import argparse
import copy
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.utils.data import random_split
from torch_geometric.data import Data
from torch_geometric.datasets import TUDataset
from torch_geometric.nn import GIN, MLP, global_add_pool

from gcn_ext.pyg import DataLoader, accelerate  # 1: the loader comes from here


def read_archive(path: str) -> list[Data]:
    """Graph g has the nodes from graph_ptr[g] to graph_ptr[g + 1], and the class graph_y[g]."""
    with np.load(path) as stored:
        parts = stored["x_data"], stored["x_indices"], stored["x_indptr"]
        x = torch.from_numpy(csr_array(parts, shape=tuple(stored["x_shape"])).toarray())
        edges = torch.from_numpy(stored["edge_index"]).long()
        starts = stored["graph_ptr"].tolist()
        classes = torch.from_numpy(stored["graph_y"]).unique(return_inverse=True)[1]
    edges = edges[:, edges[0].argsort(stable=True)]
    own_edges = edges.tensor_split(torch.searchsorted(edges[0], torch.tensor(starts[1:-1])), dim=1)
    return [
        Data(x[start:end], index - start, y=y)
        for (start, end), index, y in zip(
            pairwise(starts), own_edges, classes.split(1), strict=True
        )
    ]


class Classifier(nn.Module):
    def __init__(self, features: int) -> None:
        super().__init__()
        self.gin = GIN(features, 32, num_layers=3, norm="batch_norm", jk="cat")
        self.head = MLP([32, 32, 2], dropout=0.5)

    def forward(self, batch: Data) -> Tensor:
        return self.head(global_add_pool(self.gin(batch.x, batch.edge_index), batch.batch))


@torch.no_grad()
def accuracy(model: nn.Module, loader: Iterable[Data], device: str) -> float:
    model.eval()
    right = [model(batch.to(device)).argmax(1) == batch.y for batch in loader]
    return 100 * float(torch.cat(right).float().mean())


def main(path: str, epochs: int, device: str) -> None:
    torch.manual_seed(0)
    graphs: Any = read_archive(path) if path.endswith(".npz") else TUDataset(path, "PROTEINS")
    train, validation, test = random_split(graphs, [0.6, 0.2, 0.2])
    batches = DataLoader(train, batch_size=64, shuffle=True)

    model = Classifier(graphs[0].num_features).to(device)
    accelerate(model, dropout=True)  # 2: the layers run on gcn_ext's kernels
    optimiser = torch.optim.Adam(model.parameters(), lr=0.005)

    best, best_state = 0.0, model.state_dict()
    for epoch in range(1, epochs + 1):
        model.train()
        for batch in batches:
            optimiser.zero_grad()
            cross_entropy(model(batch.to(device)), batch.y).backward()
            optimiser.step()
        score = accuracy(model, DataLoader(validation, batch_size=256), device)
        print(f"epoch {epoch}: validation accuracy {score:.1f}%")
        if score > best:
            best, best_state = score, copy.deepcopy(model.state_dict())

    model.load_state_dict(best_state)
    print(f"test accuracy: {accuracy(model, DataLoader(test, batch_size=256), device):.1f}%")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", help="an archive, or the folder that holds PROTEINS/, or will")
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--device", default="cpu")
    main(**vars(parser.parse_args()))
