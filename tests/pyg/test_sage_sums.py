"""HeteroConv and to_hetero, whose SAGEConv layers into one type of node share a product."""

import copy
import io

import pytest
import torch
from helpers import close, random_edges
from hypothesis import given, settings
from hypothesis import strategies as st

pytest.importorskip("torch_geometric")

import torch_geometric.nn as pyg
from pyg_helpers import converted, same_step, step
from torch.utils.checkpoint import checkpoint

from gcn_ext import accelerate, report, restore
from gcn_ext.pyg import _sage_sums

KINDS = [("a", "to", "a"), ("b", "to", "a"), ("a", "to", "b"), ("b", "likes", "a")]
METADATA = ["a", "b"], KINDS


@pytest.fixture
def sums(monkeypatch):
    """How many layers each merged sum had."""
    found, run = [], _sage_sums.sage_sum
    monkeypatch.setattr(
        _sage_sums, "sage_sum", lambda calls, *more: found.append(len(calls)) or run(calls, *more)
    )
    return found


def inputs(sizes=(9, 7), widths=(4, 4), targets=(9, 9, 9, 9)):
    """Only so many of the first nodes have edges of each kind."""
    size = dict(zip("ab", sizes, strict=True))
    x = {
        name: torch.randn(size[name], width, dtype=torch.float64, requires_grad=True)
        for name, width in zip("ab", widths, strict=True)
    }
    return x, {
        kind: random_edges((size[kind[0]], min(max(most, 1), size[kind[2]])), 3 * most)
        for kind, most in zip(KINDS, targets, strict=True)
    }


def hetero_conv(aggr="sum", last=None, inputs=4, outputs=4, **options):
    layers = {kind: pyg.SAGEConv(inputs, outputs, **options) for kind in KINDS}
    return pyg.HeteroConv(layers | ({KINDS[-1]: last} if last else {}), aggr).double()


class Model(torch.nn.Module):
    def __init__(self, last=None):
        super().__init__()
        self.first, self.second = pyg.SAGEConv(-1, 6), last or pyg.SAGEConv(6, 6)

    def forward(self, x: torch.Tensor, edge_index: torch.Tensor) -> torch.Tensor:
        x = self.first(x, edge_index).relu()
        out = self.second(x, edge_index)
        return torch.nn.functional.relu(out) + out + x


def to_hetero(aggr="sum", last=None):
    return pyg.to_hetero(Model(last), METADATA, aggr).double()


@settings(max_examples=12)
@given(
    sizes=st.sampled_from([(900, 700), (900, 5), (5, 700)]),
    outputs=st.sampled_from([10, 100]),
    targets=st.lists(st.sampled_from([30, 0, 300, 900]), min_size=4, max_size=4),
    aggr=st.sampled_from(["sum", "mean"]),
    options=st.sampled_from([{}, {"bias": False, "aggr": "sum"}, {"aggr": "max"}]),
)
def test_a_sampled_batch_gives_pygs_results(sizes, outputs, targets, aggr, options):
    torch.manual_seed(0)
    layers = {kind: pyg.SAGEConv(-1, outputs, **options) for kind in KINDS}
    models = converted(pyg.HeteroConv(layers, aggr).double())
    same_step(*models, *inputs(sizes, (90, 70), targets))


@pytest.mark.parametrize("build", [hetero_conv, to_hetero])
@pytest.mark.parametrize("aggr", ["sum", "mean"])
def test_the_layers_into_one_type_share_a_product(default_device, sums, build, aggr):
    ours, theirs = converted(build(aggr))
    same_step(ours, theirs, *inputs())
    assert sums == ([1, 3, 1, 3] if build is to_hetero else [3, 1])
    assert set(report(ours).values()) == {"accelerated"}


def test_only_the_given_edge_types_count_and_only_they_get_gradients(sums):
    (x, edges), models = inputs(), converted(hetero_conv())
    del edges[KINDS[0]]
    outputs = [model(x, edges) for model in models]
    assert (list(outputs[0]), sums) == (list(outputs[1]), [2, 1])
    for out in outputs:
        out["a"].sum().backward()
    ours, theirs = ([p.grad for p in model.parameters()] for model in models)
    torch.testing.assert_close(ours, theirs)
    assert len({grad.data_ptr() for grad in ours if grad is not None}) == 6


class Doubled(pyg.SAGEConv):
    def forward(self, x, edge_index):
        return 2 * super().forward(x, edge_index)


def hooked(name):
    layer = pyg.SAGEConv(4, 4)
    layer.get_submodule(name).register_forward_hook(lambda module, given, out: 2 * out)
    return layer


@pytest.mark.parametrize(
    "build",
    [
        lambda: hetero_conv("max"),
        lambda: hetero_conv("cat"),
        lambda: hetero_conv(normalize=True),
        lambda: hetero_conv(project=True),
        lambda: hetero_conv(last=pyg.SAGEConv(4, 4, root_weight=False)),
        lambda: hetero_conv(last=pyg.SAGEConv(4, 4, aggr="std")),
        lambda: hetero_conv(last=pyg.GraphConv(4, 4)),
        lambda: hetero_conv(last=Doubled(4, 4)),
        *(lambda name=name: hetero_conv(last=hooked(name)) for name in ("", "lin_l", "lin_r")),
    ],
)
def test_other_layers_are_called_one_by_one(sums, build):
    ours, theirs = build(), build()  # in PyG 2.6, a copy of a linear module loses its hooks
    ours.load_state_dict(theirs.state_dict())
    same_step(accelerate(ours), theirs, *inputs())
    assert not sums


def test_a_patch_of_hetero_conv_runs(monkeypatch):
    models = converted(hetero_conv())
    monkeypatch.setattr(pyg.conv.hetero_conv, "group", lambda outputs, aggr: outputs[0])
    same_step(*models, *inputs())


@pytest.mark.parametrize("build", [hetero_conv, to_hetero])
def test_second_derivatives_and_checkpoints(build):
    (x, edges), found = inputs((900, 700), targets=(30, 30, 30, 0)), []
    for model in converted(build()):
        torch.manual_seed(0)
        out = checkpoint(model, x, edges, use_reentrant=False)["a"]
        (grad,) = torch.autograd.grad(out.sin().sum(), x["a"], create_graph=True)
        found.append(torch.autograd.grad(grad.square().sum(), x["b"])[0])
    close(*found)


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda: to_hetero("max"), [1] * 8),
        (lambda: to_hetero(last=Doubled(6, 6)), [1, 3]),
        (lambda: to_hetero(last=pyg.GraphConv(6, 6)), [1, 3]),
        (lambda: pyg.to_hetero(pyg.GraphSAGE(4, 6, 2), METADATA).double(), [1, 3, 1, 3]),
    ],
)
def test_other_models_from_to_hetero(sums, build, expected):
    same_step(*converted(build()), *inputs())
    assert sums == expected


def test_a_model_from_to_hetero_keeps_its_code_through_copies_and_edits(sums):
    (ours, theirs), given = converted(to_hetero()), inputs()
    same_step(ours, theirs, *given)
    torch.save(ours, file := io.BytesIO())
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert ours.code == theirs.code
    for model in ours, copy.deepcopy(ours), copy.copy(ours), accelerate(loaded):
        sums.clear()
        same_step(model, theirs, *given)
        assert sums == [1, 3, 1, 3]

    before = step(ours, *given)[0]
    for model in ours, theirs:
        next(node for node in model.graph.nodes if node.target == "relu").target = "tanh"
        model.recompile()
    same_step(ours, theirs, *given)
    assert not torch.allclose(step(ours, *given)[0], before)
    sums.clear()
    same_step(restore(ours), theirs, *given)
    assert not sums


@pytest.mark.filterwarnings("ignore:Found function .dropout")
def test_the_functions_of_a_model_from_to_hetero_move_and_move_back():
    model = pyg.to_hetero(Dropping(), METADATA).double()
    code, given = model.code, inputs((1 << 14, 7))
    accelerate(model, dropout=True)(*given)
    assert report(model)["tanh()"] == report(model)["dropout()"] == "accelerated"
    assert restore(model).code == code


class Dropping(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = pyg.GraphConv(4, 64)

    def forward(self, x, edge_index):
        return torch.nn.functional.dropout(self.layer(x, edge_index).tanh(), 0.5)


def test_the_compiler_takes_a_whole_model_from_to_hetero():
    (ours, theirs), given = converted(to_hetero()), inputs()
    same_step(ours, theirs, *given)
    torch.compiler.reset()
    same_step(torch.compile(ours, backend="eager", fullgraph=True), theirs, *given)
