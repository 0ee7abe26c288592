"""PyG's aggregation modules, before and after accelerate."""

import copy
import pickle

import pytest
import torch
from helpers import awkward_edges, close
from pyg_helpers import converted, not_emulated, on_every_device, same_step
from test_skipped_code import HOOKS, changed, places_of
from torch_geometric import nn

from gcn_ext import report, restore

pytestmark = on_every_device

SIX = ["std", "max", "sum", "var", "min", "mean"]
SCALERS = ["identity", "amplification", "attenuation", "linear", "inverse_linear"]
MODULES = {
    "var": nn.VarAggregation,
    "std": nn.StdAggregation,
    "softmax": nn.SoftmaxAggregation,
    "softmax, negative": lambda: nn.SoftmaxAggregation(-2),
    "softmax, semi_grad": lambda: nn.SoftmaxAggregation(0.3, semi_grad=True),
    "softmax, learned": lambda: nn.SoftmaxAggregation(0.5, learn=True),
    "several": lambda: nn.MultiAggregation(SIX),
    "with softmax": lambda: nn.MultiAggregation(["max", nn.SoftmaxAggregation(learn=True)]),
    "one of several": lambda: nn.MultiAggregation(["min"], mode="sum"),
    "logsumexp of several": lambda: nn.MultiAggregation(SIX, mode="logsumexp"),
    "projected": lambda: nn.MultiAggregation(
        SIX, mode="proj", mode_kwargs={"in_channels": 4, "out_channels": 3}
    ),
    "scaled": lambda: nn.DegreeScalerAggregation(SIX, SCALERS, torch.tensor([1, 2, 3]), True),
}


def problem(shape=(30, 4), dim=-2):
    """With ties, zeros, a spread below PyG's floor, a group of one and an empty group."""
    index = torch.cat([torch.randint(5, (shape[dim] - 3,)), torch.tensor([5, 5, 7])])
    x = torch.randint(-2, 3, shape).double() / 2
    x.select(dim, -2).copy_(x.select(dim, -3) + 0.004 * torch.randint(3, x.select(dim, 0).shape))
    return x.requires_grad_(), index


@pytest.mark.parametrize("name", MODULES)
@pytest.mark.parametrize(("shape", "dim"), [((30, 4), -2), ((30, 3, 4), 0), ((2, 30, 4), -2)])
def test_values_and_gradients(name, shape, dim, runs):
    ours, theirs = converted(MODULES[name]().double())
    same_step(ours, theirs, *problem(shape, dim), dim=dim)
    assert runs == ["summarise", "summarise_backward"]
    assert report(ours) == {"aggr" if name == "scaled" else "": "accelerated"}


@pytest.mark.parametrize("name", ["std", "softmax, learned"])
def test_other_ways_to_call(name, runs):
    ours, theirs = converted(MODULES[name]().double())
    x, index = problem()
    same_step(ours, theirs, x)
    same_step(ours, theirs, x[:, 0], index, dim=0, dim_size=11)
    same_step(ours, theirs, x.t(), index, dim=1)
    same_step(ours, theirs, x[:0], index[:0], dim_size=2)
    same_step(ours, theirs, x, torch.arange(30) // 10, torch.tensor([0, 10, 20, 30]))
    assert runs.count("summarise") == 5
    with pytest.raises(ValueError, match="invalid 'dim_size'"):
        ours(x, index, dim_size=7)


def test_a_temperature_for_each_channel(runs):
    module = nn.SoftmaxAggregation(learn=True, channels=4).double()
    module.t.data = torch.tensor([-1.5, 0, 0.2, 30]).double()
    ours, theirs = converted(module)
    same_step(ours, theirs, *problem())
    assert "summarise" in runs
    with pytest.raises(ValueError, match="two-dimensional"):
        ours(*problem((2, 30, 4)))


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: nn.VarAggregation(semi_grad=True), "semi_grad"),
        (lambda: nn.StdAggregation(semi_grad=True), "semi_grad"),
        (lambda: nn.MultiAggregation(["std", "mul"]), "MulAggregation has no kernel"),
        (lambda: nn.MultiAggregation(["softmax", nn.SoftmaxAggregation(2)]), "repeated"),
    ],
)
def test_what_stays_with_pyg_says_why(make, words):
    ours, theirs = converted(make())
    same_step(ours, theirs, *problem())
    assert words in report(ours)[""]


def test_pointers_alone_stay_with_pyg():
    ours, theirs = converted(nn.MultiAggregation(["max", "std"]))
    same_step(ours, theirs, problem()[0], ptr=torch.tensor([0, 9, 9, 30]))
    assert "ptr" in report(ours)[""]


@not_emulated
def test_patches_and_hooks_give_pygs_result():
    module, arguments = nn.MultiAggregation(["max", "std", "softmax"]), problem()
    ours, theirs = converted(module)
    for owner, attribute in places_of(theirs, arguments):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(owner, attribute, changed(vars(owner)[attribute]))
            print(owner, attribute)
            same_step(ours, theirs, *arguments)
    for path, part in module.named_modules():
        if isinstance(part, nn.Aggregation):
            pair = converted(copy.deepcopy(module))
            for model in pair:
                model.get_submodule(path).register_forward_pre_hook(HOOKS["forward_pre_hook"])
            same_step(*pair, *arguments)


@not_emulated
def test_inside_a_layer_stored_compiled_and_restored(runs):
    ours, theirs = converted(nn.SAGEConv(4, 3, aggr=["mean", "std", "softmax"]).double())
    ours, arguments = (
        pickle.loads(pickle.dumps(ours)),
        (torch.randn(23, 4).double(), awkward_edges()),
    )
    same_step(ours, theirs, *arguments)
    assert report(ours)["aggr_module"] == "accelerated"
    runs.clear()
    close(torch.compile(ours, backend="eager", fullgraph=True)(*arguments), theirs(*arguments))
    assert "summarise" in runs
    assert type(restore(ours).aggr_module) is type(theirs.aggr_module)
