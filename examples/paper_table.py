"""Reproduces the comparison of propagation rules in Kipf and Welling (ICLR 2017).

python examples/paper_table.py data/CiteSeer data/Cora
"""

import argparse
import statistics
import sys
from pathlib import Path
from typing import Any

import torch

from gcn_ext import GCN
from gcn_ext.training import Dataset, accuracy, fit, load_dataset

# Each rule's options, and its published accuracy on these.
NAMES = ("citeseer", "cora", "pubmed")
RULES: dict[str, tuple[dict[str, Any], tuple[float, float, float]]] = {
    "Renormalised": ({}, (70.3, 81.5, 79.0)),
    "Single parameter": ({"propagation": "single-parameter"}, (69.3, 79.2, 77.4)),
    "First-order model": ({"propagation": "first-order"}, (68.3, 80.0, 77.5)),
    "First-order term only": ({"propagation": "first-order-only"}, (68.7, 80.5, 77.8)),
    "Chebyshev, order 2": ({"propagation": "chebyshev", "order": 2}, (69.6, 81.2, 73.8)),
    "Chebyshev, order 3": ({"propagation": "chebyshev", "order": 3}, (69.8, 79.5, 74.4)),
    "No graph (MLP)": ({"propagation": "none"}, (46.5, 55.1, 71.4)),
}


def score(data: Dataset, options: dict[str, Any], seed: int, epochs: int) -> float:
    torch.manual_seed(seed)
    model = GCN(data.x.shape[1], 16, len(data.classes), **options).to(data.graph.device)
    fit(model, data.x, data.graph, data.y, data.train, data.val, epochs=epochs, stopping="paper")
    return 100 * accuracy(model, data.x, data.graph, data.y, data.test)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+", type=Path, help="Planetoid folders or .npz files")
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--epochs", type=int, default=200)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    try:
        sets = {path.stem: load_dataset(path).to(arguments.device) for path in arguments.data}
    except (OSError, ValueError) as error:
        parser.error(str(error))

    rows = [["Rule", *(cell for name in sets for cell in (name, "Published"))]]
    rows.append(["---"] * len(rows[0]))
    for rule, (options, figures) in RULES.items():
        rows.append([rule])
        for name, data in sets.items():
            print(f"{rule} on {name}", file=sys.stderr)
            scores = [
                score(data, options, seed, arguments.epochs) for seed in range(arguments.runs)
            ]
            rows[-1].append(f"{statistics.mean(scores):.1f} ± {statistics.pstdev(scores):.1f}")
            rows[-1].append(str(dict(zip(NAMES, figures, strict=True)).get(name.lower(), "")))
    print("\n".join(f"| {' | '.join(row)} |" for row in rows))
