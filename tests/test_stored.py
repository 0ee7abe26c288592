"""Files that users stored keep opening. Those in stored/ are never rewritten: add new ones."""

import io
import pickle

import numpy as np
import pytest
import torch
from helpers import ROOT, close, run_python
from stored_helpers import batch_results

from gcn_ext.bench import Results
from gcn_ext.training import TrainedModel

STORED = ROOT / "tests/stored"


@pytest.mark.parametrize("name", ["supervised", "unsupervised"])
def test_saved_model_version_1(name):
    model = TrainedModel.load(STORED / f"model-1-{name}.pt")
    expected = torch.load(STORED / "outputs-1.pt")[name]
    close(model.predict(model.read(STORED / "nodes.csv")), expected)
    assert model.classes == ["cat", "dog"]


@pytest.mark.parametrize(
    ("model", "files"),
    [
        ("1-edges", "nodes links"),
        ("2-table", "accounts"),
        ("3-table", "accounts"),  # with centres
        ("3-edges", "members friends"),  # with a network for the structure
    ],
)
def test_saved_models_give_their_predictions(model, files):
    loaded = TrainedModel.load(STORED / f"model-{model}.pt")
    data = loaded.read(*(STORED / f"{name}.csv" for name in files.split()))
    expected = np.loadtxt(STORED / f"outputs-{model}.csv", delimiter=",")
    close(loaded.predict(data), torch.tensor(expected))


def test_a_version_1_model_is_saved_again_as_it_was(tmp_path):
    TrainedModel.load(STORED / "model-1-edges.pt").save(tmp_path / "m.pt")
    assert torch.load(tmp_path / "m.pt", weights_only=True)["version"] == 3
    model, links = TrainedModel.load(tmp_path / "m.pt"), STORED / "links.csv"
    expected = np.loadtxt(STORED / "outputs-1-edges.csv", delimiter=",")
    close(model.predict(model.read(STORED / "nodes.csv", links)), torch.tensor(expected))
    (tmp_path / "gap.csv").write_text("id,a,b\nann,1,\n")
    with pytest.raises(ValueError, match="an empty cell"):  # it holds no value to fill a gap with
        model.read(tmp_path / "gap.csv", links, drop_unknown_edges=True)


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


def test_pickled_benchmark_results():
    results, summary = pickle.loads((STORED / "results-f88811b.pkl").read_bytes())
    assert results == Results.load(STORED / "results-1.json")
    assert summary == results.summary()


@pytest.fixture(params=["f88811b.pt", "f88811b.pkl", "16ede45.pt", "16ede45.pkl"])
def sampled(request):
    """The stored batches and samplers, what their release computed on them, its x and its seeds.

    Their graphs are unweighted, weighted or from a matrix, with repeated self loops or none.
    """
    path, release = STORED / f"batches-{request.param}", request.param.partition(".")[0]
    if path.suffix == ".pkl":
        loaded = pickle.loads(path.read_bytes())
    else:  # the batches of f88811b name private classes, so weights_only never took them
        loaded = torch.load(path, weights_only=False)
    outputs = torch.load(STORED / f"outputs-batches-{release}.pt")
    return loaded, outputs[path.suffix], outputs["x"], outputs["seeds"]


def test_pickled_batches_give_their_results(sampled):
    loaded, expected, x, _ = sampled
    assert loaded["batches"].keys() == expected["batches"].keys()
    for name, batch in loaded["batches"].items():
        file = io.BytesIO()
        torch.save(batch, file)
        file.seek(0)
        for form in (batch, torch.load(file, weights_only=True)):
            assert torch.equal(form.nodes, expected["nodes"][name])
            close(batch_results(form, x), expected["batches"][name])


def test_pickled_samplers_keep_their_graph_and_fanouts(sampled):
    loaded, expected, x, seeds = sampled
    samplers = loaded["samplers"]
    targets = samplers.pop("two and one").sample(seeds).edge_index[1].bincount()
    assert (targets[: len(seeds)].max(), targets[len(seeds) :].max()) == (2, 1)
    for name, sampler in samplers.items():  # these keep every edge, so no draw is involved
        outputs = batch_results(sampler.sample(seeds), x)[:, 0, : len(seeds)]
        close(outputs, expected["samplers"][name])


def test_pickled_samplers_of_the_pyg_loaders():
    """Both have the edges 1→0, 2→1, 3→0, 0→4 and 4→1. The first two of those weigh nothing."""
    inputs = pytest.importorskip("torch_geometric.sampler").NodeSamplerInput
    samplers = pickle.loads((STORED / "pyg-samplers-16ede45.pkl").read_bytes())
    seeds = torch.tensor([1, 0])
    out = samplers["weighted"].sample_from_nodes(inputs(None, seeds))
    assert (out.node.tolist(), out.edge.tolist(), out.batch) == ([1, 0, 4, 3], [4, 2, 3], None)
    out = samplers["typed"].sample_from_nodes(inputs(None, seeds, input_type="b"))
    assert (out.node["a"].tolist(), out.batch["a"].tolist()) == ([2, 4, 1, 3], [0, 0, 1, 1])


def test_an_old_batch_needs_no_import_first():
    script = "import pickle, sys; print(*pickle.load(open(sys.argv[1], 'rb')))"
    assert run_python("-c", script, STORED / "batches-f88811b.pkl") == "batches samplers\n"


def exported(name):
    """torch 2.8 wrote these archives. A release of torch need not read those of another."""
    try:
        torch.export.load(STORED / "program-without-our-ops.pt2")
    except Exception as error:
        pytest.skip(f"torch {torch.__version__} cannot load an archive of torch 2.8: {error}")
    return torch.export.load(STORED / f"program-16ede45-{name}.pt2")


# They were exported with an edge_index as an input, and with a Graph or a Batch inside the model.
PROGRAMS = "edges", "graph", "batch"


@pytest.mark.parametrize("name", PROGRAMS)
def test_exported_programs_give_their_outputs_and_gradients(name):
    expected, program = torch.load(STORED / "outputs-programs-16ede45.pt"), exported(name).module()
    x, *others = expected["inputs"]
    torch.manual_seed(0)
    outputs = program(x.requires_grad_(), *others)
    gradient = torch.autograd.grad(sum(out.sin().sum() for out in outputs), x)
    for actual, wanted in zip((*outputs, *gradient), expected[name], strict=True):
        close(actual, wanted)


def test_the_exported_programs_hold_every_op_that_their_release_could_export():
    """Its other ops, `linear` and the backward ones, appear only under torch.compile."""
    on_graphs = "aggregate attention counts head_dots head_sums reduce sddmm softmax"
    wanted = {f"{op}.{form}" for op in on_graphs.split() for form in ("default", "known")}
    targets = {str(node.target) for name in PROGRAMS for node in exported(name).graph.nodes}
    assert targets >= {f"gcn_ext.{op}" for op in (*wanted, "dropout.default", "has_root.default")}
