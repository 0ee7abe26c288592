"""After accelerate, nn.MultiheadAttention over padded graphs still gives torch's numbers."""

import copy
import inspect

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from gcn_ext import accelerate, report
from gcn_ext._accelerate import attention

GRAPHS, PLACES, WIDTH = 30, 9, 12


class Model(nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.attention = nn.MultiheadAttention(WIDTH, 3, **options).double()
        for parameter in self.parameters():
            nn.init.normal_(parameter, std=0.3)

    def forward(self, x, mask, memory=None, **options):
        x = x if self.attention.batch_first else x.transpose(0, 1)
        memory, options = x if memory is None else memory, {"need_weights": False} | options
        return self.attention(x, memory, memory, mask, **options)[0]


def inputs():
    mask = torch.rand(GRAPHS, PLACES) < 0.4
    mask[:, 2] = False
    return torch.randn(GRAPHS, PLACES, WIDTH, dtype=torch.float64, requires_grad=True), mask


def compare(stock, ours, x, *args, **options):
    """Gives whether the call has moved. The padding's own rows count too."""

    def results(model):
        torch.manual_seed(3)
        out = model(x, *args, **options)
        return out, out.stride(), torch.autograd.grad(out.sin().sum(), [x, *model.parameters()])

    torch.testing.assert_close(results(ours), results(stock))
    return report(ours).get("attention()") == "accelerated"


@pytest.mark.parametrize("options", [{"batch_first": True}, {"bias": False}])
def test_values_and_gradients(options, runs):
    stock, (x, mask) = Model(**options), inputs()
    ours = accelerate(copy.deepcopy(stock))
    assert compare(stock, ours, x, mask)
    mask[4] = torch.arange(PLACES) > 0  # an edit in place is seen
    assert compare(stock, ours, x, mask)
    assert runs.count("attention") == 2


def test_second_derivatives():
    stock, (x, mask) = Model(batch_first=True), inputs()

    def second(model):
        with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
            (grad,) = torch.autograd.grad(model(x, mask).sin().sum(), x, create_graph=True)
        return torch.autograd.grad(grad.square().sum(), x)

    torch.testing.assert_close(second(accelerate(copy.deepcopy(stock))), second(stock))


LEFT = {
    "torch's masks": ({"dropout": 0.5}, lambda mask: {"mask": mask}),
    "added key": ({"add_bias_kv": True}, lambda mask: {"mask": mask}),
    "added zeros": ({"add_zero_attn": True}, lambda mask: {"mask": mask}),
    "no padding": ({}, lambda mask: {"mask": None}),
    "scores": ({}, lambda mask: {"mask": mask.double()}),
    "empty graph": ({}, lambda mask: {"mask": mask.index_fill(0, torch.tensor(1), True)}),
    "weights": ({}, lambda mask: {"mask": mask, "need_weights": True}),
    "pairs": (
        {},
        lambda mask: {"mask": mask, "attn_mask": torch.eye(PLACES).roll(5, 1).triu() > 0},
    ),
    "memory": ({}, lambda mask: {"mask": mask, "memory": inputs()[0]}),
}


@pytest.mark.parametrize("case", LEFT)
def test_other_calls_stay_with_torch(case):
    stock, (x, mask) = Model(batch_first=True, **LEFT[case][0]), inputs()
    assert not compare(stock, accelerate(copy.deepcopy(stock)), x, **LEFT[case][1](mask))


def test_a_patch_of_torchs_attention_runs(monkeypatch):
    monkeypatch.setattr(F, "scaled_dot_product_attention", lambda q, k, v, *rest: q + k + v)
    stock = Model(batch_first=True)
    assert not compare(stock, accelerate(copy.deepcopy(stock)), *inputs())


def test_dropout_drops_single_weights_and_scales_the_rest():
    """With equal scores and values of 1, each head's output counts the weights that were kept."""
    model, (x, mask) = accelerate(Model(batch_first=True, dropout=0.25), dropout=True), inputs()
    layer = model.attention
    with torch.no_grad():
        layer.in_proj_weight.zero_(), layer.in_proj_bias.fill_(1)
        layer.out_proj.weight.copy_(torch.eye(WIDTH)), layer.out_proj.bias.zero_()
        nodes = (~mask).sum(1)[:, None, None]
        kept = model(x, mask) * nodes * 0.75
    assert report(model)["attention()"] == "accelerated"
    torch.testing.assert_close(kept, kept.round())
    assert abs(kept.sum() / nodes.expand_as(kept).sum() - 0.75) < 0.03
    assert not torch.equal(kept[..., 0], kept[..., -1])
    torch.testing.assert_close(model.eval()(x, mask), torch.ones_like(x))


def test_the_signature_is_torchs():
    ours, torchs = (
        [(p.name, p.default) for p in inspect.signature(function).parameters.values()]
        for function in (attention._attention, F.multi_head_attention_forward)
    )
    assert ours[1:] == torchs
