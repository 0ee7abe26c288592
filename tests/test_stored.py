"""Files that users stored keep opening. Those in stored/ are never rewritten: add new ones."""

import pytest
import torch
from helpers import ROOT, close

from gcn_ext.bench import Results
from gcn_ext.training import TrainedModel

STORED = ROOT / "tests/stored"


@pytest.mark.parametrize("name", ["supervised", "unsupervised"])
def test_saved_model_version_1(name):
    model = TrainedModel.load(STORED / f"model-1-{name}.pt")
    expected = torch.load(STORED / "outputs-1.pt")[name]
    close(model.predict(model.read(STORED / "nodes.csv")), expected)
    assert model.classes == ["cat", "dog"]


def test_pickled_modules_and_graph():
    """Such pickles name private classes, which must stay importable under those names."""
    graph, x, modules = torch.load(STORED / "modules-1.pt", weights_only=False)
    outputs = torch.load(STORED / "outputs-1.pt")
    assert len(modules) == 13
    for name, module in modules.items():
        close(module(x, graph.edge_index if "pyg" in name else graph), outputs[name])


def test_benchmark_results_version_1():
    results = Results.load(STORED / "results-1.json")
    assert [m.contender for m in results.measurements] == ["gcn_ext", "SciPy"]
    assert list(results.summary()) == [("forward", "SciPy")]
