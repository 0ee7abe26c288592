"""After accelerate, a model's own products, norms and activations still act as torch's do."""

import copy

import pytest
import torch
import torch.nn.functional as F
from helpers import close, torch_ops
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.utils.checkpoint import checkpoint

from gcn_ext import accelerate, report, restore
from gcn_ext._accelerate.dense import LEAST

ROWS, WIDTH = 400, 40


@pytest.fixture(autouse=True)
def _at_any_size(monkeypatch):
    for kind in LEAST:
        monkeypatch.setitem(LEAST, kind, 1)


def hooked(m, h):
    h = m.linear(h)
    if h.requires_grad:
        h.register_hook(lambda grad: grad if grad is None else 2 * grad)
    return h


def input_edited_later(m, h):
    out = (h := h * 2).tanh()
    return out + h.add_(1)


def in_three_dimensions(m, h):
    return F.silu(m.layer(m.linear(h.reshape(4, -1, WIDTH)))).mul_(2).flatten(0, 1)


MOVED = {
    "linear()": [lambda m, h: m.linear(h), lambda m, h: h @ m.matrix, hooked],
    "batch_norm()": [lambda m, h: m.batch(h), lambda m, h: m.bare(h), lambda m, h: m.untracked(h)],
    "layer_norm()": [lambda m, h: m.layer(h), lambda m, h: F.layer_norm(h, [WIDTH]).relu_()],
    "relu()": [lambda m, h: F.relu(h), lambda m, h: h + h.relu(), lambda m, h: nn.ReLU()(h)],
    "tanh()": [lambda m, h: F.tanh(h), input_edited_later],
    "sigmoid()": [lambda m, h: torch.sigmoid(h)],
    "leaky_relu()": [lambda m, h: F.leaky_relu(h, 0.2)],
    "elu()": [lambda m, h: F.elu(h, alpha=0.7)],
    "gelu()": [lambda m, h: nn.GELU()(h)],
    "softplus()": [lambda m, h: nn.Softplus()(h)],
    "silu()": [in_three_dimensions],
}
LEFT = [
    lambda m, h: F.relu(h + 0, inplace=True),
    lambda m, h: F.gelu(h, approximate="tanh"),
    lambda m, h: F.softplus(h, 2),
    lambda m, h: torch.matmul(h, x2=m.matrix) + F.linear(x=h, weight=m.matrix),
    lambda m, h: F.layer_norm(h, h.shape),
    lambda m, h: h.t().contiguous().t().relu().contiguous(),
    lambda m, h: m.batch(h.reshape(-1, WIDTH, WIDTH)).reshape(h.shape),
    lambda m, h: h + m.batch(h[:3].t().contiguous().t()).sum(),
    lambda m, h: h + torch.tanh(h.detach(), out=torch.empty_like(h)),
    lambda m, h: checkpoint(lambda h: m.layer(h).relu(), h, use_reentrant=False),
]
STEPS = [step for steps in MOVED.values() for step in steps] + LEFT


class Model(nn.Module):
    def __init__(self, *steps):
        super().__init__()
        self.steps, self.linear, self.layer = steps, nn.Linear(WIDTH, WIDTH), nn.LayerNorm(WIDTH)
        self.batch, self.bare = nn.BatchNorm1d(WIDTH), nn.BatchNorm1d(WIDTH, 0.1, None, False)
        self.untracked = nn.BatchNorm1d(WIDTH, track_running_stats=False)
        self.matrix = nn.Parameter(torch.zeros(WIDTH, WIDTH))
        for parameter in self.parameters():
            parameter.data += torch.randn_like(parameter) / 6

    def forward(self, h):
        for step in self.steps:
            h = step(self, h)
        return h


def results(model, x, labelled, twice):
    inputs, out = [x, *model.parameters()], model(x)
    found = torch.autograd.grad(
        out[:labelled].sin().sum(), inputs, create_graph=twice, materialize_grads=True
    )
    if twice:
        found = torch.autograd.grad(found[0].square().sum(), inputs, materialize_grads=True)
    return [out, torch.cat([grad.flatten() for grad in found]), *model.buffers()]


@settings(max_examples=150)
@given(
    steps=st.lists(st.sampled_from(STEPS), min_size=1, max_size=6),
    labelled=st.sampled_from([20, ROWS]),
    twice=st.booleans(),
)
def test_generated_models(steps, labelled, twice):
    torch.manual_seed(0)
    stock, x = Model(*steps).double(), torch.randn(ROWS, WIDTH).double().requires_grad_()
    ours = accelerate(copy.deepcopy(stock))
    for training in (True, True, False):
        both = [results(model.train(training), x, labelled, twice) for model in (ours, stock)]
        for found, right in zip(*both, strict=True):
            close(found.double(), right.double(), least=0.1)


@pytest.mark.parametrize("entry", MOVED)
def test_what_has_moved_is_reported_and_restored(entry):
    x, op = torch.randn(ROWS, WIDTH), entry.removesuffix("()")
    for step in MOVED[entry]:
        model = accelerate(Model(step))

        def torchs(model=model):
            return {names[0] for names in torch_ops(lambda: model(x))} & {op, "matmul"}

        assert not torchs()
        # Once gcn_ext.distributed is imported, a norm has its entry under its own name.
        assert [said for key, said in report(model).items() if key.endswith(entry)] == [
            "accelerated"
        ]
        restore(model)
        assert torchs()


def test_a_product_with_part_of_a_parameter_moves(runs):
    stock = Model(lambda m, h: h[:, :7] @ m.matrix[3:10, 2:]).double()
    x = torch.randn(ROWS, WIDTH).double().requires_grad_()
    both = [results(model, x, ROWS, False) for model in (accelerate(copy.deepcopy(stock)), stock)]
    torch.testing.assert_close(*both)
    assert "linear" in runs


@pytest.mark.parametrize("share", [1, 0.02])
def test_gradients_are_tensors_of_their_own_in_the_parameters_layout(share):
    model = Model(lambda m, h: m.batch(m.layer(m.wide(h) + h @ m.tall)))
    model.wide, model.tall = nn.Linear(200, WIDTH), nn.Parameter(torch.randn(200, WIDTH))
    out = accelerate(model)((torch.rand(ROWS, 200) < share) * torch.randn(ROWS, 200))
    parameters = [model.tall, *model.wide.parameters()]
    parameters += [*model.layer.parameters(), *model.batch.parameters()]
    grads = torch.autograd.grad(out.sin().sum(), parameters)
    assert len({grad.untyped_storage().data_ptr() for grad in grads}) == len(grads)
    for grad, parameter in zip(grads, parameters, strict=True):
        assert grad.add_(parameter).stride() == parameter.stride()


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
def test_a_nested_tensor_stays_with_torch():
    stock = Model(lambda m, h: m.layer(m.linear(h)).relu())
    x = torch.nested.nested_tensor([torch.randn(ROWS, WIDTH), torch.randn(9, WIDTH)])
    close(*(torch.cat(model(x).unbind()) for model in (accelerate(copy.deepcopy(stock)), stock)))


def test_under_autocast_and_inference_mode():
    stock = Model(*STEPS[:6], lambda m, h: m.layer(h.float()).relu())
    ours, x = accelerate(copy.deepcopy(stock)), torch.randn(ROWS, WIDTH)
    for context in (torch.autocast("cpu"), torch.inference_mode()):
        with context:
            close(ours(x), stock(x))


@pytest.mark.parametrize("name", ["relu", "batch_norm", "layer_norm"])
def test_a_patch_under_torchs_python_function_runs(monkeypatch, name):
    original, seen = getattr(torch, name), []
    monkeypatch.setattr(torch, name, lambda *given: seen.append(name) or original(*given))
    accelerate(Model(MOVED[f"{name}()"][0]))(torch.randn(ROWS, WIDTH))
    assert seen == [name]


@pytest.mark.parametrize(
    "step",
    [
        lambda m, h: m.batch(h[:1]),
        lambda m, h: m.batch(h[:, :9].contiguous()),
        lambda m, h: m.layer(h.double()),
        lambda m, h: F.batch_norm(h, None, None),
        lambda m, h: h[:, :9] @ m.matrix,
    ],
)
def test_what_torch_refuses_is_refused_in_its_words(step):
    stock, x = Model(step), torch.randn(ROWS, WIDTH)
    with pytest.raises((RuntimeError, ValueError)) as right:
        stock(x)
    with pytest.raises(right.type) as found:
        accelerate(stock)(x)
    assert str(found.value) == str(right.value)
