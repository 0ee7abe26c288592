"""Files that users stored keep opening. Those in stored/ are never rewritten: add new ones."""

import numpy as np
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


@pytest.mark.parametrize(("model", "table"), [("1-edges", "nodes"), ("2-table", "accounts")])
def test_saved_models_give_their_predictions(model, table):
    loaded = TrainedModel.load(STORED / f"model-{model}.pt")
    edges = STORED / "links.csv" if "edges" in model else None
    expected = np.loadtxt(STORED / f"outputs-{model}.csv", delimiter=",")
    close(loaded.predict(loaded.read(STORED / f"{table}.csv", edges)), torch.tensor(expected))


def test_a_version_1_model_is_saved_again_as_it_was(tmp_path):
    TrainedModel.load(STORED / "model-1-supervised.pt").save(tmp_path / "m.pt")
    assert torch.load(tmp_path / "m.pt", weights_only=True)["version"] == 2
    model, expected = TrainedModel.load(tmp_path / "m.pt"), torch.load(STORED / "outputs-1.pt")
    close(model.predict(model.read(STORED / "nodes.csv")), expected["supervised"])
    (tmp_path / "gap.csv").write_text("id,a,b\nann,1,\n")
    with pytest.raises(ValueError, match="an empty cell"):  # it holds no value to fill a gap with
        model.read(tmp_path / "gap.csv")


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
