"""Trains on the karate club from two labels, then races torch.sparse on a power-law graph."""

import argparse

import torch

import gcn_ext
from gcn_ext import bench, training

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--device", default="cpu")
device = parser.parse_args().device

torch.manual_seed(0)
club = training.load_dataset().to(device)
leaders, members = torch.tensor([0, 33]), torch.arange(1, 33)
model = gcn_ext.GCN(club.x.shape[1], 16, len(club.classes)).to(device)
training.fit(model, club.x, club.graph, club.y, leaders)
right = round(32 * training.accuracy(model, club.x, club.graph, club.y, members))
print(f"Karate club: from its two leaders' labels, the GCN places {right} of 32 other members.\n")

graph = bench.generate("power-law", nodes=20_000)
print(f"Racing on a power-law graph of {graph.num_nodes:,} nodes and {graph.num_edges:,} edges.\n")
cases, peers = ["forward", "backward"], ["torch.sparse"]
results = bench.run(
    {"power-law": graph}, cases=cases, widths=[16, 64], peers=peers, device=device, seconds=0.1
)
for (case, peer), summary in results.summary().items():
    print(f"{case:9} {peer}  {summary.mean:.1f}× our time")
print('\nTo race on your own graph: pip install ".[cli]", then gcn-ext bench FILE')
