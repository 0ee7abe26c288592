"""accelerate(model, dropout=True)"""

import copy
import pickle
import threading

import pytest
import torch
import torch.nn.functional as F
from helpers import awkward_edges, close
from torch.nn.functional import dropout as imported_dropout
from torch.utils.checkpoint import checkpoint
from torch_geometric import nn

import gcn_ext
from gcn_ext.pyg import accelerate, restore


def helper(x):
    return imported_dropout(x, 0.25)


class Net(torch.nn.Module):
    def __init__(self, inplace=False):
        super().__init__()
        self.conv, self.drop = nn.GCNConv(4, 4), torch.nn.Dropout(0.3, inplace)

    def forward(self, x: torch.Tensor, edge_index: torch.Tensor) -> torch.Tensor:
        x = self.conv(F.dropout(x, p=0.5, training=self.training), edge_index)
        return helper(self.drop(x))


class Calls(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.inner = function, Net()

    def forward(self, *inputs):
        return self.function(self.inner, *inputs)


@pytest.fixture
def inputs():
    return torch.randn(23, 4, requires_grad=True), awkward_edges()


def seeded(model, *inputs):
    torch.manual_seed(3)
    return model(*inputs)


@pytest.mark.parametrize("inplace", [False, True])
def test_every_dropout_in_the_model_moves(inputs, inplace, runs):
    model = Net(inplace)
    stock, keys = seeded(model, *inputs), list(model.state_dict())
    close(seeded(accelerate(model), *inputs), stock)
    assert "dropout" not in runs

    def by_hand(x, edges):
        x = model.conv(gcn_ext.dropout(x), edges)
        return gcn_ext.dropout(gcn_ext.dropout(x, 0.3), 0.25)

    accelerate(accelerate(model, dropout=True), dropout=True)
    for form in (model, model.forward, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert torch.equal(seeded(form, *inputs), seeded(by_hand, *inputs))
    assert list(model.state_dict()) == keys
    runs.clear()
    model.eval()(*inputs)
    assert runs.count("dropout") == 1  # the helper's, which ignores the mode

    assert restore(model.train()) is model
    assert [type(m) for m in model.modules()] == [type(m) for m in Net().modules()]
    assert torch.equal(seeded(model, *inputs), stock)


def test_nothing_outside_the_model_is_touched(inputs, runs):
    def in_another_thread(*_):
        thread = threading.Thread(target=helper, args=inputs[:1])
        thread.start()
        thread.join()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        accelerate(Calls(in_another_thread), dropout=True)(*inputs)
    Net()(*inputs)
    assert "dropout" not in runs
    assert not torch.overrides.has_torch_function(inputs)


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("part", ["module", "function", "model"])
def test_checkpointing_finds_the_same_masks(inputs, part, reentrant):
    def function(inner, x, edges):
        run = inner if part == "module" else lambda x, edges: inner(helper(x), edges)
        return checkpoint(run, x, edges, use_reentrant=reentrant)

    model = accelerate(Calls(function), dropout=True)
    out = checkpoint(model, *inputs, use_reentrant=reentrant) if part == "model" else model(*inputs)
    out.sum().backward()
    # The model is linear in x, so this holds only if both passes drop the same elements.
    close((inputs[0].grad * inputs[0]).sum(), out.sum())


def test_compiled_and_scripted_models(inputs, runs):
    model = accelerate(Net(), dropout=True)
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    close(seeded(compiled, *inputs), seeded(model, *inputs))
    assert runs.count("dropout") == 6
    torch.compiler.reset()
    assert torch.jit.script(model)(*inputs).shape == (23, 4)


@pytest.mark.parametrize(("first", "expected"), [(False, 3), (True, 1)])
def test_heterogeneous_models(inputs, runs, first, expected):
    """to_hetero writes a new forward, so one made afterwards keeps only the nn.Dropout layers."""
    kinds = ["a"], [("a", "to", "a")]
    hetero = nn.to_hetero(accelerate(Net(), dropout=True) if first else Net(), kinds)
    (hetero if first else accelerate(hetero, dropout=True))(
        {"a": inputs[0]}, {kinds[1][0]: inputs[1]}
    )
    assert runs.count("dropout") == expected
