"""gcn_ext.pyg inside PyG's own tooling, and accelerate."""

import copy
import pickle

import pytest
import torch
import torch_geometric as pyg
from helpers import awkward_edges, close, random_edges, run_python
from pyg_helpers import OnCpu, Two, not_emulated, on_every_device, same_step
from torch_geometric import nn
from torch_geometric.explain import Explainer, GNNExplainer

import gcn_ext.pyg
from gcn_ext import Graph, reference
from gcn_ext._graph import topology
from gcn_ext.pyg import accelerate, report

pytestmark = on_every_device

NAMES = ["GCNConv", "SAGEConv"]


def twins(build):
    """`build` with our layers and with PyG's, from one seed."""
    models = []
    for source in (gcn_ext.pyg, nn):
        torch.manual_seed(1)
        models.append(build(source))
    return models


def sequential(source, name):
    layer = getattr(source, name)
    steps = [(layer(4, 6), "x, e -> x"), torch.nn.ReLU(), (layer(6, 3), "x, e -> x")]
    return nn.Sequential("x, e", steps)


@pytest.mark.parametrize("name", NAMES)
def test_sequential_and_loader_batches(name, runs):
    ours, theirs = twins(lambda source: sequential(source, name))
    graphs = [pyg.data.Data(torch.randn(n, 4), random_edges(n, 20)) for n in range(5, 15)]
    for batch in pyg.loader.DataLoader(graphs, batch_size=4):
        same_step(ours, theirs, batch.x, batch.edge_index)
    assert "aggregate" in runs
    assert pyg.utils.get_num_hops(ours) == 2
    assert isinstance(ours[0], getattr(nn, name))


def test_heterogeneous_graphs(runs):
    x = {"a": torch.randn(7, 4), "b": torch.randn(9, 5)}
    edges = {
        ("a", "to", "b"): random_edges((7, 9), 30),
        ("b", "to", "a"): random_edges((9, 7), 30),
        ("a", "to", "a"): random_edges(7, 30),
    }

    def converted(source):
        model = Two(source.SAGEConv((-1, -1), 6), source.SAGEConv((-1, -1), 3))
        return nn.to_hetero(model, (list(x), list(edges)))

    def by_hand(source):
        kinds = [source.SAGEConv((4, 5), 3), source.SAGEConv((5, 4), 3), source.GCNConv(4, 3)]
        return nn.HeteroConv(dict(zip(edges, kinds, strict=True)))

    for build in (converted, by_hand):
        runs.clear()
        same_step(*twins(build), x, edges)
        same_step(accelerate(twins(build)[1]), twins(build)[1], x, edges)
        assert "aggregate" in runs


@pytest.mark.parametrize(
    "build",
    [
        lambda source: Two(source.GCNConv(4, 6), source.SAGEConv(6, 3)),
        lambda source: Two(nn.SGConv(4, 6), nn.GraphConv(6, 3)),
    ],
)
def test_explainer(build, runs):
    x, edges, masks = torch.randn(23, 4), awkward_edges(), []
    ours, theirs = twins(build)
    for model in (accelerate(ours), theirs):
        torch.manual_seed(3)
        config = {"mode": "multiclass_classification", "task_level": "node", "return_type": "raw"}
        explainer = Explainer(model, GNNExplainer(epochs=3), "model", config, "object", "object")
        masks.append(explainer(x, edges, index=3).edge_mask)
    close(*masks)
    runs.clear()
    ours(x, edges)
    assert runs.count("aggregate") >= 2


@pytest.mark.parametrize(
    "build",
    [
        lambda: Two(gcn_ext.pyg.GCNConv(4, 6, cached=True), gcn_ext.pyg.SAGEConv(6, 3)),
        lambda: accelerate(Two(nn.GCNConv(4, 6), nn.SGConv(6, 3))),
        lambda: sequential(gcn_ext.pyg, "GCNConv"),
        lambda: gcn_ext.pyg.GCNConv(4, 6),
    ],
)
def test_torchscript(build):
    model, x, edges = build(), torch.randn(23, 4), awkward_edges()
    expected = model(x, edges)
    model(x, awkward_edges())
    scripted = torch.jit.script(model)
    close(scripted(x, edges), expected)
    assert {p.data_ptr() for p in scripted.parameters()} == {
        p.data_ptr() for p in model.parameters()
    }


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("aggr", ["max", nn.SoftmaxAggregation(), nn.MeanAggregation()])
def test_any_aggregation(name, aggr):
    ours, theirs = twins(lambda source: getattr(source, name)(4, 3, aggr=aggr))
    x, edges = torch.randn(23, 4), awkward_edges()
    same_step(ours, theirs, x, edges)
    close(ours(x, Graph.from_edge_index(edges, 23)), theirs(x, edges))


@pytest.mark.parametrize("build", [lambda s: s.GCNConv(4, 3), lambda s: nn.GraphConv(4, 3)])
def test_message_hooks_still_run(build):
    ours, theirs = twins(build)
    for layer in (accelerate(ours), theirs):
        layer.register_message_forward_hook(lambda layer, inputs, out: out.tanh())
    same_step(ours, theirs, torch.randn(23, 4), awkward_edges())


def test_a_subclass_keeps_its_own_message():
    def build(source):
        class Squared(source.GCNConv):
            def message(self, x_j, edge_weight):
                return edge_weight.view(-1, 1) * x_j**2

        return Squared(4, 3)

    same_step(*twins(build), torch.randn(23, 4), awkward_edges())


def test_pygs_cache_is_filled_but_never_trusted():
    ours, theirs = twins(lambda source: source.GCNConv(4, 3, cached=True))
    x, edges = torch.randn(23, 4), awkward_edges()
    same_step(ours, theirs, x, edges)
    torch.testing.assert_close(ours._cached_edge_index, theirs._cached_edge_index)
    theirs._cached_edge_index, theirs.cached = None, False
    same_step(ours, theirs, x, awkward_edges())
    ours.register_message_forward_hook(lambda *_: None)
    same_step(ours, theirs, x, awkward_edges())


LAYERS = {
    "GCNConv": lambda **o: nn.GCNConv(4, 3, **o),
    "SAGEConv": lambda **o: nn.SAGEConv(4, 3, **o),
    "SGConv": lambda **o: nn.SGConv(4, 3, K=2, **o),
    "APPNP": lambda **o: nn.APPNP(K=3, alpha=0.1, dropout=0.2, **o),
    "LGConv": lambda **o: nn.LGConv(**o),
    "TAGConv": lambda **o: nn.TAGConv(4, 3, **o),
    "ChebConv": lambda **o: nn.ChebConv(4, 3, K=3, **o),
    "GCN2Conv": lambda **o: nn.GCN2Conv(4, alpha=0.1, theta=0.5, layer=1, **o),
    "GraphConv": lambda **o: nn.GraphConv(4, 3, **o),
    "GINConv": lambda **o: nn.GINConv(torch.nn.Linear(4, 3), train_eps=True, **o),
    "ARMAConv": lambda **o: nn.ARMAConv(4, 3, num_stacks=2, num_layers=2, **o),
    "SSGConv": lambda **o: nn.SSGConv(4, 3, alpha=0.1, **o),
    "MixHopConv": lambda **o: nn.MixHopConv(4, 3, **o),
    "GatedGraphConv": lambda **o: nn.GatedGraphConv(4, 2, **o),
}


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize(
    "options", [{}, {"aggr": "mean"}, {"aggr": "max"}, {"flow": "target_to_source"}]
)
def test_accelerate_keeps_values_and_gradients(device, name, options, runs):
    if (name, options) == ("GCN2Conv", {"aggr": "max"}):
        pytest.skip("PyG's own backward fails")
    # PyG has no max over a sparse matrix on a GPU, so it runs on the CPU. The two devices draw
    # different masks, so only the CPU has dropout.
    stock = LAYERS[name](**options).double().train(device.type == "cpu")
    ours, theirs = accelerate(copy.deepcopy(stock).to(device)), OnCpu(stock)
    assert report(ours)[""] == "accelerated"
    assert repr(ours) == repr(stock)
    edges = awkward_edges(device=device).unique(dim=1)
    x = torch.randn(23, 4, device=device, dtype=torch.float64, requires_grad=True)
    features = (x, x.detach().cos()) if name == "GCN2Conv" else (x,)
    same_step(ours, theirs, *features, edges)
    assert ("reduce" if options == {"aggr": "max"} else "aggregate") in runs
    same_step(ours, theirs, *features, pyg.EdgeIndex(edges.contiguous(), sparse_size=(23, 23)))
    weight = torch.rand(edges.shape[1]).to(x) + 0.1
    if name not in ("SAGEConv", "GINConv"):
        same_step(ours, theirs, *features, edges, weight.clone().requires_grad_())
    if name not in ("ChebConv", "ARMAConv") and "flow" not in options:
        same_step(ours, theirs, *features, reference.adjacency(edges, 23, weight).to_sparse_csr())


def test_accelerated_bipartite_layer():
    theirs = nn.GraphConv((4, 5), 3)
    ours, edges = accelerate(copy.deepcopy(theirs)), random_edges((7, 9), 30)
    same_step(ours, theirs, (torch.randn(7, 4), torch.randn(9, 5)), edges, torch.rand(30))
    same_step(ours, theirs, (torch.randn(7, 4), None), edges, size=(7, 9))


def test_a_new_edge_index_on_every_call_is_built_once(monkeypatch):
    layer, x, edges = accelerate(nn.SGConv(4, 3)), torch.randn(23, 4), awkward_edges()
    layer(x, edges)
    monkeypatch.setattr(topology.Topology, "__init__", lambda *_: pytest.fail("built again"))
    layer(x, edges).sum().backward()


class OwnAggregate(nn.LGConv):
    def aggregate(self, inputs, index):
        return pyg.utils.scatter(inputs.tanh(), index)


class OwnPropagate(nn.LGConv):
    def propagate(self, edge_index, size=None, **named):
        return named["x"]


def test_what_no_kernel_could_run_says_why():
    layers = {
        "softmax": nn.SAGEConv(4, 3, aggr="softmax"),
        "own_aggregate": OwnAggregate(),
        "own_propagate": OwnPropagate(),
    }
    model = torch.nn.ModuleDict(layers | {"sum": nn.LGConv(), "attention": nn.GATConv(4, 3)})
    assert report(model)["sum"] == "unchanged: accelerate() has not been called on it"
    assert accelerate(accelerate(model)) is model
    for layer in model.values():
        layer(torch.randn(23, 4), awkward_edges())
    said = report(model)
    assert said["softmax"].endswith(
        "part: its aggregation is 'softmax', not a sum, mean, max or min"
    )
    assert said["own_aggregate"].endswith("formed for each edge, as it has its own aggregate()")
    assert said["own_propagate"].startswith("unchanged: its message does not go")
    assert {said[name] for name in ("softmax.aggr_module", "sum", "attention")} == {"accelerated"}


def test_an_optimiser_made_before_goes_on_training():
    x, edges = torch.randn(23, 4), awkward_edges()
    models = twins(lambda _: Two(nn.GCNConv(4, 6), nn.TAGConv(6, 3)))
    optimisers = [torch.optim.SGD(model.parameters(), 0.1, momentum=0.9) for model in models]
    for step in range(4):
        if step == 2:
            accelerate(models[0])
        for model, optimiser in zip(models, optimisers, strict=True):
            optimiser.zero_grad()
            model(x, edges).square().mean().backward()
            optimiser.step()
    torch.testing.assert_close(models[0].state_dict(), models[1].state_dict())


@not_emulated
def test_accelerated_models_copy_pickle_and_compile(tmp_path):
    model = accelerate(Two(nn.GCNConv(4, 6), nn.GraphConv(6, 3)))
    x, edges = torch.randn(23, 4), awkward_edges()
    expected = model(x, edges)
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert set(report(other).values()) == {"accelerated"}
        assert torch.equal(other(x, edges), expected)
    close(torch.compile(model, fullgraph=True, backend="aot_eager")(x, edges), expected)
    torch.save((model.second, torch.ones(23, 6), edges), tmp_path / "layer.pt")
    script = (
        "import torch; m, x, e = torch.load('layer.pt', weights_only=False); print(m(x, e).shape)"
    )
    assert "[23, 3]" in run_python("-c", script, cwd=tmp_path)


def test_scripting_leaves_no_stale_cache_in_the_model():
    layer, x = gcn_ext.pyg.GCNConv(4, 3, cached=True), torch.randn(23, 4)
    model = nn.Sequential("x, edge_index", [(layer, "x, edge_index -> x")])
    torch.jit.script(model)
    for edges in (awkward_edges(), awkward_edges()):
        close(model(x, edges), layer(x, edges))


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("name", [*NAMES, "GraphConv"])
def test_a_traced_layer_follows_other_sizes(name):
    layer, x, edges = accelerate(getattr(nn, name)(4, 3)), torch.randn(23, 4), awkward_edges()
    close(torch.jit.trace(layer, (x, edges))(x[:9], edges % 9), layer(x[:9], edges % 9))


@pytest.mark.parametrize("name", ["SAGEConv", "GraphConv"])
def test_reversed_bipartite_calls_stay_pygs(name):
    stock = getattr(nn, name)(4, 3, flow="target_to_source")
    arguments = (torch.randn(9, 4), None), random_edges((7, 9), 40)
    ours = accelerate(copy.deepcopy(stock))
    close(ours(*arguments, size=(9, 7)), stock(*arguments, size=(9, 7)))
