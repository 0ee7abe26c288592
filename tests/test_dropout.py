"""Dropout: its generator, its statistics, and its place in the rest of torch."""

import numpy as np
import pytest
import torch
from helpers import close
from torch.autograd import gradcheck, gradgradcheck
from torch.utils.checkpoint import checkpoint

from gcn_ext import _C, dropout
from gcn_ext.bench._meters import held_memory

every_isa = pytest.mark.parametrize("kernel_device", _C.cpu.supported_isas(), indirect=True)
FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]


def seeded(x, p=0.5):
    torch.manual_seed(7)
    return dropout(x, p)


def philox(counters, key):
    c = [counters.astype(np.uint64), *np.zeros((3, len(counters)), np.uint64)]
    k = [key & 0xFFFFFFFF, key >> 32]
    for _ in range(10):
        p0, p1 = c[0] * 0xD2511F53, c[2] * 0xCD9E8D57
        c = [p1 >> 32 ^ c[1] ^ k[0], p1 & 0xFFFFFFFF, p0 >> 32 ^ c[3] ^ k[1], p0 & 0xFFFFFFFF]
        k = [k[0] + 0x9E3779B9 & 0xFFFFFFFF, k[1] + 0xBB67AE85 & 0xFFFFFFFF]
    return np.stack(c, 1).astype(np.uint32)


@every_isa
@pytest.mark.parametrize("dtype", FLOATS)
def test_the_mask_is_philox_at_any_thread_count(kernel_device, threads, dtype):
    # The known answer that its authors publish.
    assert philox(np.zeros(1), 0).tolist() == [[0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]]
    key, count = 0x1234_5678_9ABC_DEF0, 100_003
    words = philox(np.arange(-(-count // 256) * 32), key)
    draws = words.view(np.uint16).reshape(-1, 32, 2, 4).transpose(0, 2, 1, 3).ravel()[:count]
    x = torch.randn(count).to(dtype)
    sums = torch.promote_types(dtype, torch.float32)
    expected = (x.to(sums) * (torch.from_numpy(draws >= 2**14).to(sums) * (4 / 3))).to(dtype)
    for number in (1, 2, 5):
        threads(number)
        assert torch.equal(torch.ops.gcn_ext.dropout(x, torch.tensor(key), 0.25), expected)


@pytest.mark.parametrize("p", [0.5, 0.1, 0.9, 1 / 3, 2**-18, 1 - 2**-18])
def test_rate_and_mean(real_device, p):
    out = torch.stack([dropout(torch.ones(1 << 22, device=real_device), p) for _ in range(4)])
    sigma = (p * (1 - p) / out.numel()) ** 0.5
    assert abs(int((out == 0).sum()) / out.numel() - p) < 4.5 * sigma
    assert abs(out.mean(dtype=torch.float64).item() - 1) < 4.5 * sigma / (1 - p)


@pytest.mark.parametrize("p", [0.5, 0.3])
def test_neighbours_rows_and_calls_are_independent(p):
    first, second = ((dropout(torch.ones(1 << 20), p) == 0).double() - p for _ in range(2))
    limit = 4.5 * p * (1 - p) / 2**10
    for lag in [*range(1, 18), 31, 32, 64, 100, 128, 255, 256, 257, 1433, 4096, 1 << 19]:
        assert abs((first * first.roll(lag)).mean()) < limit * (2**0.5 if lag == 1 << 19 else 1)
    for lag in (0, 1, 256):
        assert abs((first * second.roll(lag)).mean()) < limit
    for width in (16, 256):  # no column or row is favoured
        for sums in (first.view(-1, width).mean(0), first.view(-1, width).mean(1)):
            variance = p * (1 - p) * len(sums) / 2**20
            assert abs(sums.square().mean() / variance - 1) < 4.5 * (2 / len(sums)) ** 0.5


def test_it_follows_torchs_generator():
    x = torch.randn(40, 50)
    assert torch.equal(seeded(x), seeded(x))
    assert not torch.equal(seeded(x), dropout(x))
    assert torch.equal(seeded(x.t().contiguous().t()), seeded(x))


def test_the_ends_of_the_range():
    x = torch.tensor([1.0, float("nan")]).repeat(50)
    assert dropout(x, 0) is x
    assert dropout(x, training=False) is x
    torch.testing.assert_close(dropout(x, 1), x * 0, equal_nan=True)
    assert dropout(torch.ones(0, 3)).shape == (0, 3)
    assert dropout(torch.tensor(1.0)).item() in (0, 2)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: dropout(x, 1.5), ValueError, "p is 1.5"),
        (lambda x: dropout(x, float("nan")), ValueError, "p is nan"),
        (lambda x: dropout(x.long()), TypeError, "int64"),
        (lambda x: dropout(x.to_sparse()), TypeError, "dense"),
        (lambda x: dropout(x.numpy()), TypeError, "ndarray"),
        (lambda x: torch.ops.gcn_ext.dropout(x.long(), torch.tensor(1), 0.5), TypeError, "floats"),
        (lambda x: torch.ops.gcn_ext.dropout(x, torch.tensor(1), -1.0), ValueError, "p is -1"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call(torch.ones(3))


def test_backward_keeps_under_a_bit_for_each_element():
    x, kept = torch.randn(1 << 20, requires_grad=True), []
    assert held_memory(lambda: kept.append(dropout(x)), x.device) - x.nbytes < 100


def test_derivatives():
    x = torch.randn(5, 7, dtype=torch.float64, requires_grad=True)
    assert gradcheck(seeded, x, check_forward_ad=True, check_batched_grad=True)
    assert gradgradcheck(lambda x: seeded(x).square(), x, check_fwd_over_rev=True)
    close(torch.func.grad(lambda x: seeded(x).sum())(x), seeded(torch.ones_like(x)))
    checks = torch.library.opcheck(torch.ops.gcn_ext.dropout.default, (x, torch.tensor(3), 0.5))
    assert set(checks.values()) == {"SUCCESS"}
    dropout(x).relu_().sum().backward()


def test_vmap_follows_its_randomness():
    x = torch.ones(2, 200)
    assert torch.equal(*torch.vmap(dropout, randomness="same")(x))
    assert not torch.equal(*torch.vmap(dropout, randomness="different")(x))
    with pytest.raises(RuntimeError, match="randomness"):
        torch.vmap(dropout)(x)


class Squared(torch.nn.Module):
    def forward(self, x):
        return dropout(x).square()


WRAPPERS = {
    "checkpoint": lambda x: lambda x: checkpoint(Squared(), x, use_reentrant=False),
    "reentrant": lambda x: lambda x: checkpoint(Squared(), x, use_reentrant=True),
    "compile": lambda x: torch.compile(Squared(), fullgraph=True, backend="aot_eager"),
    "export": lambda x: torch.export.export(Squared(), (x,)).module(),
    "autocast": lambda x: torch.autocast("cpu")(Squared()),
}


@pytest.mark.parametrize("name", WRAPPERS)
def test_backward_finds_the_mask_of_each_forward(name):
    x, masks = torch.ones(300, requires_grad=True), []
    function = WRAPPERS[name](x)
    for _ in range(2):
        x.grad, out = None, function(x)
        out.sum().backward()
        assert torch.equal(x.grad, 2 * out)
        masks.append(out)
    assert not torch.equal(*masks)
