"""The programs' data: real graphs from GCN_EXT_DATA if it is set, and otherwise generated ones."""

import os
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_matrix
from torch import Tensor
from torch.nn.functional import one_hot
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

# The nodes and edges of each real graph, for generating one in its place.
SHAPES = {
    "cora": (2708, 10_556),
    "amazon_computers": (13_752, 491_722),
    "soc_slashdot0902": (82_168, 948_464),
}
# How many values each column of a molecule's atoms and bonds can take.
ATOM_COLUMNS = (119, 5, 12, 12, 10, 6, 6, 2, 2)
BOND_COLUMNS = (5, 6, 2)


@dataclass(frozen=True)
class Source:
    """A small source has fewer nodes and edges, always generated. The models' widths stay."""

    small: bool = False
    dtype: torch.dtype = torch.float32
    dropout: bool = True

    @property
    def folder(self) -> Path | None:
        data = os.environ.get("GCN_EXT_DATA")
        return Path(data, "graphs") if data and not self.small else None

    def size(self, full: int, small: int) -> int:
        return small if self.small else full

    def rate(self, dropout: float) -> float:
        return dropout if self.dropout else 0.0

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, dtype=self.dtype)

    def words(self, rows: int, columns: int, share: float) -> Tensor:
        """A dense tensor of ones and zeros, in which `share` of the entries are ones."""
        return torch.rand(rows, columns, dtype=self.dtype).lt_(share)

    def graph(self, name: str) -> Data:
        if self.folder:
            stored = self._stored(name)
            edge_index = torch.from_numpy(stored["edge_index"]).long()
            return Data(edge_index=edge_index, num_nodes=int(stored["num_nodes"]))
        nodes, edges = SHAPES[name]
        if self.small:
            nodes, edges = 600, 600 * min(edges // nodes, 8)
        return Data(edge_index=undirected(nodes, edges), num_nodes=nodes)

    def documents(self, name: str, words: int, share: float, classes: int) -> Data:
        """A graph whose nodes have a class and a bag of words."""
        data = self.graph(name)
        if self.folder:
            stored = self._stored(name)
            parts = stored["x_data"], stored["x_indices"], stored["x_indptr"]
            x = csr_matrix(parts, shape=tuple(stored["x_shape"])).toarray()
            data.x, data.y = torch.tensor(x, dtype=self.dtype), torch.tensor(stored["y"]).long()
        else:
            data.x = self.words(data.num_nodes, words, share)
            data.y = torch.randint(classes, (data.num_nodes,))
        return data

    def molecules(self, count: int) -> list[Data]:
        """Each has 15 to 35 atoms, integer columns for its atoms and bonds, and a number as `y`."""

        def columns(rows: int, limits: tuple[int, ...]) -> Tensor:
            return (torch.rand(rows, len(limits)) * torch.tensor(limits)).long()

        def molecule(atoms: int) -> Data:
            edge_index = _chain_with_rings(atoms, atoms // 7)
            bonds = columns(edge_index.shape[1] // 2, BOND_COLUMNS).repeat_interleave(2, dim=0)
            return Data(columns(atoms, ATOM_COLUMNS), edge_index, bonds, self.normal(1))

        return [molecule(atoms) for atoms in torch.randint(15, 36, (count,)).tolist()]

    def proteins(self) -> list[Data]:
        """Each has one of three types for each node, and one of two classes."""
        if self.folder:
            stored = self._stored("tu_proteins")
            edges = torch.from_numpy(stored["edge_index"]).long()
            graphs = [
                (end - start, edges[:, (edges[0] >= start) & (edges[0] < end)] - start)
                for start, end in pairwise(stored["graph_ptr"].tolist())
            ]
        else:
            sizes = torch.randint(8, 71, (self.size(1113, 32),)).tolist()
            graphs = [(nodes, _chain_with_rings(nodes, nodes * 7 // 8)) for nodes in sizes]
        return [
            Data(one_hot(torch.randint(3, (n,)), 3).to(self.dtype), edges, y=torch.randint(2, (1,)))
            for n, edges in graphs
        ]

    def _stored(self, name: str) -> dict[str, Any]:
        with np.load(f"{self.folder}/{name}.npz") as stored:
            return dict(stored)


def popular(choices: int, count: int) -> Tensor:
    """Draws `count` ids, a few of them far more often than the rest."""
    return torch.randperm(choices)[(torch.rand(count).square() * choices).long()]


def links(sources: int, targets: int, count: int) -> Tensor:
    return torch.stack([torch.randint(sources, (count,)), popular(targets, count)])


def undirected(nodes: int, edges: int) -> Tensor:
    return to_undirected(links(nodes, nodes, edges // 2), num_nodes=nodes)


def labelled(nodes: int, count: int) -> Tensor:
    """A mask of `count` random nodes."""
    return torch.randperm(nodes) < count


def _chain_with_rings(nodes: int, rings: int) -> Tensor:
    """The two directions of each edge are side by side, as chemistry toolkits give them."""
    later = torch.arange(1, nodes)
    earlier = (later - torch.randint(1, 3, (nodes - 1,))).clamp(min=0)
    starts = torch.randperm(nodes - 5)[:rings]
    pairs = torch.stack([torch.cat([earlier, starts]), torch.cat([later, starts + 5])])
    return torch.stack([pairs, pairs.flip(0)], dim=2).flatten(1)
