"""GPSConv gives PyG's numbers without padding its batch."""

import copy
from contextlib import suppress

import pytest
import torch

pytest.importorskip("torch_geometric")
from torch_geometric import nn
from torch_geometric.nn.conv import gps_conv

from gcn_ext import accelerate, report

SIZES = [5, 1, 0, 12, 7]


def compare(stock, sizes=SIZES, edit=lambda layer: None, reorder=lambda batch: batch):
    """Gives what `report` says of the layer."""
    batch = reorder(torch.repeat_interleave(torch.tensor(sizes)))
    nodes = sum(sizes)
    x, edges = torch.randn(nodes, 8).double().requires_grad_(), torch.randint(nodes, (2, 60))
    named = {"edge_weight": torch.rand(60).double()}
    ours = accelerate(copy.deepcopy(stock.double()))

    def results(layer):
        edit(layer)
        torch.manual_seed(3)
        out = layer(x, edges, batch=batch, **named)
        grads = torch.autograd.grad(out.sin().sum(), [x, *layer.parameters()], allow_unused=True)
        return out, grads, list(layer.buffers())

    torch.testing.assert_close(results(ours), results(stock))
    return report(ours)[""]


def layer(conv=True, **options):
    return nn.GPSConv(8, nn.GCNConv(8, 8) if conv else None, heads=2, **options)


@pytest.mark.parametrize(
    "options",
    [{}, {"conv": False, "norm": None}, {"norm": "layer_norm"}, {"attn_kwargs": {"bias": False}}],
)
@pytest.mark.parametrize("sizes", [SIZES, [150] + [3] * 9])
def test_options(options, sizes, runs):
    assert compare(layer(**options), sizes) == "accelerated"
    assert "attention" in runs


def test_dropout():
    """Unless asked otherwise, it draws torch's masks."""
    assert compare(layer(conv=True, dropout=0.3, norm=None).eval()) == "accelerated"
    stock = layer(conv=False, attn_kwargs={"dropout": 0.5})
    assert "dropout=True" in compare(stock)
    assert compare(stock.eval()) == "accelerated"
    ours = accelerate(layer(conv=False, norm=None, attn_kwargs={"dropout": 0.5}), dropout=True)
    x, batch = torch.randn(20, 8), torch.arange(20) // 7
    assert not torch.equal(ours(x, None, batch), ours(x, None, batch))
    assert report(ours)[""] == "accelerated"


def test_what_stays_with_pyg(monkeypatch):
    def hook(layer):
        layer.attn.register_forward_hook(lambda module, args, out: (2 * out[0], None))

    assert "hooks" in compare(layer(), edit=hook)
    assert "no batch" in compare(layer(), reorder=lambda batch: None)
    ours = accelerate(layer(conv=False))
    with suppress(RuntimeError, IndexError):  # which some releases of PyG raise
        ours(torch.randn(4, 8), None, torch.tensor([0, 1, 0, 1]))
    assert "not sorted" in report(ours)[""]
    assert "large" in compare(layer(), [70, 70])
    assert "memory" in compare(layer(), [700] + [2] * 4)
    assert "other keys" in compare(layer(attn_kwargs={"add_bias_kv": True}))
    assert "Performer" in compare(layer(attn_type="performer", attn_kwargs={"dropout": 0.0}))
    dense = gps_conv.to_dense_batch
    monkeypatch.setattr(gps_conv, "to_dense_batch", lambda x, batch: dense(2 * x, batch))
    assert "replaced" in compare(layer())
