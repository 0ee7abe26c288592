"""Which way a call takes, and what `report` says of it."""

import copy
import pickle

import pytest
import torch
import torch.nn.functional as F
from helpers import awkward_edges, close, run_python
from pyg_helpers import Two, converted, on_every_device, only_cpu, same_step, step
from torch.utils.checkpoint import checkpoint
from torch_geometric import nn

import gcn_ext.pyg
from gcn_ext import accelerate, report, restore
from gcn_ext._accelerate.plan import RECORDS, WHOLE, Plan

pytestmark = on_every_device


@pytest.fixture
def given():
    return torch.randn(23, 4, requires_grad=True), awkward_edges()


@pytest.mark.parametrize("name", ["GCNConv", "SAGEConv", "GATConv", "TransformerConv"])
def test_a_subclass_is_replaced_as_its_parent_is(name, given):
    ours, theirs = converted(type("Mine", (getattr(nn, name),), {})(4, 3))
    same_step(ours, theirs, *given)
    assert RECORDS[ours].plans == {"": [Plan(WHOLE)]}


def test_a_subclass_of_ours_may_call_its_parent(given, runs):
    class Doubled(gcn_ext.pyg.GCNConv):
        def forward(self, x, edge_index):
            return 2 * super().forward(x, edge_index)

    theirs, ours = nn.GCNConv(4, 3), Doubled(4, 3)
    ours.load_state_dict(theirs.state_dict())
    for layer in (ours, accelerate(copy.deepcopy(ours))):
        close(layer(*given), 2 * theirs(*given))
        assert RECORDS[layer].plans == {"": [Plan(WHOLE)]}


class Divides(nn.MessagePassing):
    def forward(self, x, edge_index, w):
        return self.propagate(edge_index, x=x, w=w)

    def message(self, x_j, w):
        return x_j / w.view(-1, 1)


@pytest.mark.parametrize(
    ("x", "w", "gradient"),
    [(1e-20, 1e-20, -1e20), (0, 1e-20, 0), (1e-39, 1e-39, None), (1e38, 1e25, -1e-12)],
)
def test_a_division_by_an_extreme_number(x, w, gradient):
    x, w = (
        torch.full(shape, float(v), requires_grad=True) for shape, v in [((2, 1), x), ((1,), w)]
    )
    ours, theirs = (step(layer, x, torch.tensor([[0], [1]]), w) for layer in converted(Divides()))
    torch.testing.assert_close(ours, theirs, atol=0, rtol=1e-6)
    if gradient is not None:
        (found,) = torch.autograd.grad(
            accelerate(Divides())(x, torch.tensor([[0], [1]]), w).sum(), w
        )
        assert found.item() == pytest.approx(gradient, rel=1e-6, abs=0)


@pytest.mark.parametrize(
    "build",
    [
        lambda: nn.GATConv(4, 3, aggr="mean"),
        lambda: nn.EdgeConv(torch.nn.Linear(8, 3)),
        lambda: nn.SAGEConv(4, 3, aggr="softmax"),
        lambda: nn.AGNNConv(),
    ],
)
def test_int32_edges_give_the_gradients_of_int64(build, given):
    (ours, theirs), (x, edges) = converted(build()), given
    for a, b in zip(step(ours, x, edges.int()), step(theirs, x, edges), strict=True):
        close(a, b, least=0.1)


@pytest.mark.parametrize("name", ["GATConv", "GATv2Conv", "TransformerConv"])
@pytest.mark.parametrize("flag", [None, False, True])
def test_attention_returns_what_this_release_of_pyg_does(name, flag, given):
    layers = converted(getattr(nn, name)(4, 3))
    assert len({type(layer(*given, return_attention_weights=flag)) for layer in layers}) == 1
    same_step(*layers, *given, return_attention_weights=flag)


SCRIPT_FIRST = """
import torch, gcn_ext.pyg
from torch_geometric import nn
layer, x, edges = gcn_ext.pyg.GCNConv(4, 3), torch.randn(5, 4), torch.randint(5, (2, 9))
layer.decomposed_layers = 2
layer.decomposed_layers = 1
torch.testing.assert_close(torch.jit.script(layer)(x, edges), layer(x, edges))
torch.jit.script(nn.GCNConv(4, 3))
for kind in (gcn_ext.pyg.GCNConv, nn.GCNConv):
    print({getattr(value, "__module__", None) for value in kind.propagate.__globals__.values()})
"""


@only_cpu
def test_pygs_generated_code_gets_none_of_our_names():
    ours, theirs = run_python("-c", SCRIPT_FIRST).splitlines()
    assert "gcn_ext" not in theirs
    assert "gcn_ext._" not in ours


@pytest.mark.parametrize("part", ["model", "layer", "public"])
def test_scripting_leaves_the_model_accelerated(part, given, runs):
    source = gcn_ext.pyg if part == "public" else nn
    model = Two(source.GCNConv(4, 6), Two(nn.TransformerConv(6, 6), nn.AGNNConv()))
    accelerate({"model": model, "layer": model.first, "public": model.second}[part], dropout=True)
    modules, expected = list(model.modules()), model(*given)
    runs.clear()
    model(*given)
    before = list(runs)
    close(torch.jit.script(model)(*given), expected)
    assert runs == before
    model(*given)
    assert (list(model.modules()), runs) == (modules, 2 * before)


@pytest.mark.parametrize("reentrant", [False, True])
def test_the_report_after_a_checkpoint(reentrant, given):
    model = accelerate(Two(Two(nn.GCNConv(4, 6), nn.AGNNConv()), nn.SGConv(6, 3)))
    checkpoint(model, *given, use_reentrant=reentrant).sum().backward()
    assert list(report(model).values()) == ["accelerated"] * 3


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.lin, self.drop, self.never = torch.nn.Linear(8, 8), *map(torch.nn.Dropout, (0.5, 0))

    def forward(self, x):
        return self.never(self.drop(F.dropout(self.lin(x), 0.2, self.training)))

    def decode(self, x):
        return self.lin(x)


@only_cpu
def test_the_report_covers_dropout_and_dense_work():
    model, not_asked = Net(), "unchanged: accelerate() has not been called with dropout=True"
    assert report(accelerate(model)) == {"dropout()": not_asked, "drop": not_asked}
    accelerate(model, dropout=True)(torch.randn(3, 8))
    assert report(model) == {"dropout()": "accelerated", "drop": "accelerated"}
    model.decode(torch.randn(1 << 20, 8))
    assert report(model)["linear()"] == "accelerated"
    model.to("meta")(torch.randn(3, 8, device="meta"))
    assert report(model)["drop"] == "unchanged: our dropout is for dense floats on the CPU"


def test_the_report_is_never_empty():
    model = torch.nn.Sequential(torch.nn.Tanh())
    assert report(model) == {"": "unchanged: accelerate() has not been called on it"}
    assert "no graph layer" in report(accelerate(model))[""]
    assert report(gcn_ext.GCN(4, 4, 2)) == {"convs.0": "accelerated", "convs.1": "accelerated"}


WITHOUT_PYG = """
import sys
sys.modules["torch_geometric"] = None
import pickle, torch, gcn_ext
model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Dropout())
model = pickle.loads(pickle.dumps(gcn_ext.accelerate(model, dropout=True)))
model(torch.randn(1 << 20, 8))
print(gcn_ext.report(model), type(gcn_ext.restore(model)) is torch.nn.Sequential)
"""


@only_cpu
def test_it_needs_no_pyg():
    assert run_python("-c", WITHOUT_PYG) == "{'linear()': 'accelerated', '1': 'accelerated'} True\n"
    assert (gcn_ext.pyg.accelerate, gcn_ext.pyg.report) == (accelerate, report)


def test_a_converted_class_makes_and_copies_modules(given):
    model = accelerate(Two(nn.GCNConv(4, 6), nn.AGNNConv()), dropout=True)
    twin = type(model)(type(model.first)(4, 6), type(model.second)())
    twin.load_state_dict(model.state_dict())
    for other in (twin, pickle.loads(pickle.dumps(twin)), copy.copy(twin)):
        close(other(*given), model(*given))
        assert report(other) == report(model)
    assert type(restore(twin).first) is nn.GCNConv
