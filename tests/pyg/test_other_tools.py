"""accelerate breaks nothing that worked, and our plain layers refuse what they would ignore."""

import copy
import io

import onnx
import pytest
import torch
from helpers import awkward_edges, close, random_edges
from pyg_helpers import Two, converted, on_every_device, only_cpu, same_step
from torch.nn.utils import parametrize, prune
from torch_geometric import nn
from torch_geometric.explain import Explainer, GNNExplainer

import gcn_ext
from gcn_ext import Graph, reference
from gcn_ext.pyg import accelerate, report, restore

pytestmark = on_every_device


def coo():
    return reference.adjacency(awkward_edges(), 23).float().to_sparse_coo()


@pytest.mark.parametrize(
    "build",
    [
        lambda: nn.APPNP(K=2, alpha=0.1, dropout=0.5),
        lambda: Two(nn.GraphConv(4, 4), nn.GATConv(4, 3)),
        lambda: Two(nn.GraphConv(4, 4), nn.SGConv(4, 3)),
        lambda: Two(nn.GCNConv(4, 4, cached=True), nn.AGNNConv(add_self_loops=False)),
    ],
)
def test_backward_over_a_coo_matrix(build):
    same_step(*converted(build()), torch.randn(23, 4, requires_grad=True), coo())


def test_a_callers_matrix_keeps_its_version():
    matrix, x = coo(), torch.randn(23, 4)
    version = matrix._version
    for layer in (
        nn.GraphConv(4, 3),
        nn.GATConv(4, 3),
        nn.AGNNConv(add_self_loops=False),
        nn.GCNConv(4, 3, cached=True),
    ):
        accelerate(layer)(x, matrix)
    assert matrix._version == version


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [True, False])
@only_cpu
def test_onnx(dynamo, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    if dynamo:
        pytest.importorskip("onnxscript")
    stock = Two(
        Two(nn.GCNConv(4, 6), nn.SAGEConv(6, 6)), nn.GATConv(6, 3, heads=2, add_self_loops=False)
    ).eval()
    model, given = (
        accelerate(copy.deepcopy(stock), dropout=True),
        (torch.randn(23, 4), awkward_edges()),
    )
    path = str(tmp_path / "model.onnx")
    torch.onnx.export(model, given, path, input_names=["x", "edges"], dynamo=dynamo, verbose=False)
    assert {node.domain for node in onnx.load(path).graph.node} == {""}
    x, edges = torch.randn(23, 4), awkward_edges()
    (out,) = onnxruntime.InferenceSession(path).run(None, {"x": x.numpy(), "edges": edges.numpy()})
    close(torch.tensor(out), stock(x, edges))


@pytest.mark.parametrize("name", ["GCNConv", "SAGEConv", "GATConv"])
def test_a_plain_layer_refuses_what_it_would_ignore(name):
    kind, given = getattr(gcn_ext, name), (torch.randn(23, 4), awkward_edges())
    with pytest.raises(TypeError, match=r"to_hetero.*gcn_ext.pyg"):
        nn.to_hetero(
            Two(kind(4, 4), kind(4, 4)), (["a", "b"], [("a", "to", "b"), ("b", "to", "a")])
        )
    for step in (
        "message",
        "aggregate",
        "message_and_aggregate",
        "update",
        "propagate",
        "edge_update",
    ):
        with pytest.raises(TypeError, match=rf"own {step}\(\).*gcn_ext.pyg"):
            type("Own", (kind,), {step: lambda self: None})(4, 3)(*given)
        with pytest.raises(TypeError, match=f"would ignore {step}"):
            setattr(kind(4, 3), step, lambda: None)
    with pytest.raises(TypeError, match="would ignore explain"):
        kind(4, 3).explain = True


@pytest.mark.parametrize("kind", [gcn_ext.GCNConv, gcn_ext.SAGEConv, gcn_ext.GATConv])
def test_an_edge_mask_never_misses_a_plain_layer(kind):
    model, given = Two(kind(4, 4), nn.GATConv(4, 3)), (torch.randn(23, 4), awkward_edges())
    config = {"mode": "multiclass_classification", "task_level": "node", "return_type": "raw"}
    explainer = Explainer(model, GNNExplainer(epochs=2), "model", config, "object", "object")
    with pytest.raises(TypeError, match=r"explainer would leave its edges out.*gcn_ext.pyg"):
        explainer(*given, index=3)
    explainer = Explainer(model, GNNExplainer(epochs=2), "model", config, "object")
    assert explainer(*given, index=3).node_mask.any()


def test_plain_attention_refuses_edge_features_that_it_has_no_weights_for():
    with pytest.raises(ValueError, match="without edge_dim"):
        gcn_ext.GATConv(4, 3)(torch.randn(23, 4), awkward_edges(), torch.randn(96, 2))


def test_a_graphs_weights_are_used_or_refused():
    (ours, theirs), x, edges, weight = (
        converted(nn.SGConv(4, 3)),
        torch.randn(23, 4),
        awkward_edges(),
        torch.rand(96),
    )
    graph = Graph.from_edge_index(edges, 23, weight)
    close(ours(x, graph), theirs(x, edges, weight))
    close(ours(x, graph, None), theirs(x, edges, weight))
    close(ours(x, edge_index=graph, edge_weight=weight + 1), theirs(x, edges, weight + 1))
    matrix = reference.adjacency(edges, 23, weight).float().to_sparse_csr()
    close(ours(x, Graph.from_sparse(matrix)), theirs(x, matrix))
    with pytest.raises(TypeError, match=r"pass graph\.edge_index"):
        accelerate(nn.AGNNConv())(x, graph)


class Doubled(torch.nn.Module):
    def forward(self, weight):
        return 2 * weight


LAYERS = [
    lambda: nn.GCNConv(4, 3),
    lambda: nn.GATConv(4, 3),
    lambda: nn.GATv2Conv(4, 3),
    lambda: nn.ARMAConv(4, 3),
]


@pytest.mark.parametrize("build", LAYERS)
@pytest.mark.parametrize("first", [True, False])
def test_parametrize_and_prune(build, first):
    theirs, given = build(), (torch.randn(23, 4), awkward_edges())
    ours = accelerate(copy.deepcopy(theirs)) if first else copy.deepcopy(theirs)
    for layer in (ours, theirs):
        torch.nn.init.ones_(layer.bias)
        parametrize.register_parametrization(layer, "bias", Doubled())
        for linear in (m for m in layer.modules() if isinstance(m, nn.Linear)):
            prune.l1_unstructured(linear, "weight", 0.5)
    same_step(accelerate(ours), theirs, *given)
    assert report(ours)[""] == "accelerated"
    for layer in (ours, theirs):
        parametrize.remove_parametrizations(layer, "bias")
    same_step(ours, theirs, *given)
    assert type(restore(ours)) is type(theirs)


@pytest.mark.filterwarnings("ignore")
@only_cpu
def test_quantisation_summaries_and_checkpoints():
    torchinfo = pytest.importorskip("torchinfo")
    stock = Two(nn.GINConv(torch.nn.Sequential(torch.nn.Linear(4, 6))), nn.GATConv(6, 3))
    models, given = converted(stock), (torch.randn(23, 4), awkward_edges())
    close(*(torch.ao.quantization.quantize_dynamic(model)(*given) for model in models))
    assert (
        len({str(torchinfo.summary(model, input_data=given, verbose=0)) for model in models}) == 1
    )
    torch.save(models[0].state_dict(), file := io.BytesIO())
    stock.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))


@pytest.mark.parametrize(
    "build",
    [
        LAYERS[3],
        lambda: nn.AGNNConv(),
        lambda: nn.GINConv(torch.nn.Linear(4, 3)),
        lambda: nn.FeaStConv(4, 3),
    ],
)
def test_torchscript_and_explain_mode(build):
    (ours, theirs), given = converted(build()), (torch.randn(23, 4), random_edges(23, 50))
    close(torch.jit.script(copy.deepcopy(ours))(*given), theirs(*given))
    for layer in (ours, theirs):
        layer.explain, layer._edge_mask = True, torch.arange(50.0) / 25 - 1
        layer._loop_mask = given[1][0] != given[1][1]
    same_step(ours, theirs, *given)
    ours.explain = theirs.explain = False
    same_step(ours, theirs, *given)
    assert report(ours)[""] == "accelerated"


def test_restore_leaves_what_the_user_chose(runs):
    model = Two(gcn_ext.pyg.GCNConv(4, 6), nn.GAT(6, 4, 2, dropout=0.5))
    stock, given = copy.deepcopy(model), (torch.randn(23, 4), awkward_edges())
    accelerate(model, dropout=True)(*given)
    assert restore(model) is model
    assert [type(m) for m in model.modules()] == [type(m) for m in stock.modules()]
    runs.clear()
    same_step(model, stock, *given)
    assert runs.count("aggregate") == 2  # forward and backward
    assert report(model)["second.convs.0"] == "unchanged: accelerate() has not been called on it"
