"""The CPU's dense kernels, against torch in float64."""

from functools import partial, reduce

import pytest
import torch
import torch.nn.functional as F
from helpers import close, on_blas, same_function
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from gcn_ext import _C
from gcn_ext._graph.features import sparsified
from gcn_ext._ops import rowwise
from gcn_ext._ops.linear import linear, takes_kernel

every_isa = pytest.mark.parametrize("kernel_device", _C.cpu.supported_isas(), indirect=True)
floats = st.sampled_from([torch.float32, torch.float64])
ACTIVATIONS = {n: getattr(F, n) for n in ("relu", "tanh", "sigmoid", "silu", "gelu", "softplus")}
ACTIVATIONS |= {"leaky_relu": lambda x: F.leaky_relu(x, 0.3), "elu": lambda x: F.elu(x, 0.3)}
FUNCTIONS = *ACTIVATIONS, "batch_norm", "batch_norm in eval mode", "layer_norm"


def activated(name, x):
    return rowwise.activation(name, 0.3)(x)


def batch_norm(x, *rest):
    chain, vectors = rowwise.batch_norm(x, *rest)
    return chain(x, *vectors)


def layer_norm(x, weight, bias, eps):
    chain, vectors = rowwise.layer_norm(x, weight, bias, eps)
    return chain(x, *vectors)


@every_isa
@given(
    rows=st.integers(256, 1300),
    inner=st.integers(1, 140) | st.just(801),
    width=st.integers(1, 140),
    dtype=floats,
    bias=st.booleans(),
    stride=st.sampled_from([1, 2]),
    blas=st.booleans(),
)
def test_product(kernel_device, rows, inner, width, dtype, bias, stride, blas):
    torch.manual_seed(rows)
    x = torch.randn(rows, stride * inner + 3, dtype=dtype)[:, 3::stride]
    weight, addend = torch.randn(width, inner, dtype=dtype), torch.randn(rows, width, dtype=dtype)
    bias = torch.randn(width, dtype=dtype) if bias else None
    assert takes_kernel(x, weight, bias, addend)
    with on_blas(blas):
        same_function(
            lambda x, w, b, more: linear(x, w, b, addend=more),
            lambda x, w, b, more: F.linear(x, w, b) + more,
            *(x, weight, bias, addend),
            cancels=True,
        )
        close(linear(x, weight, bias, True), F.linear(x, weight, bias).relu())


def test_product_twice_differentiated():
    shapes = (256, 3), (2, 3), (2,)
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    for check in (torch.autograd.gradcheck, torch.autograd.gradgradcheck):
        assert check(lambda *given: linear(*given, True), inputs, fast_mode=True)


@every_isa
def test_the_same_bits_at_any_thread_count(kernel_device, threads):
    given, runs = [torch.randn(shape) for shape in ([20_011, 37], [37], [37], [21, 37])], []
    for count in (1, 2, 3, 7):
        threads(count)
        x, stretch, shift, weight = inputs = [t.clone().requires_grad_() for t in given]
        h = activated("silu", batch_norm(x, None, stretch, shift, None, 1e-5))
        out = linear(layer_norm(h, stretch, shift, 1e-5), weight)
        runs.append([out, *torch.autograd.grad(out, inputs, out)])
    assert all(all(map(torch.equal, run, runs[0])) for run in runs)


def both(name):
    """Ours and torch's, as functions of x and of a norm's weight and bias."""
    if name == "layer_norm":
        ours = partial(layer_norm, eps=0.1)
        return ours, lambda x, *r: F.layer_norm(x, x.shape[1:], *r, 0.1)
    if name in ACTIVATIONS:
        return lambda x, *_: activated(name, x), lambda x, *_: ACTIVATIONS[name](x)
    training = name == "batch_norm"

    def running(x):
        return x.new_full(x.shape[1:], 0.5), x.new_full(x.shape[1:], 3)

    return (
        lambda x, *r: batch_norm(x, running(x), *r, 0.1 if training else None, 0.1),
        lambda x, *r: F.batch_norm(x, *running(x), *r, training, eps=0.1),
    )


def inputs_for(name, rows, width, affine, dtype):
    has_vectors = affine and name not in ACTIVATIONS
    vectors = torch.randn(2, width, dtype=dtype).unbind() if has_vectors else (None, None)
    return torch.randn(rows, width, dtype=dtype), *vectors


@every_isa
@pytest.mark.parametrize("name", FUNCTIONS)
@settings(max_examples=12)
@given(
    rows=st.integers(30, 1500),
    width=st.integers(3, 140),
    affine=st.booleans(),
    dtype=floats,
    labelled=st.sampled_from([1, 0.1]),
)
def test_norms_and_activations(kernel_device, name, rows, width, affine, dtype, labelled):
    torch.manual_seed(rows)
    (ours, theirs), mask = both(name), torch.rand(rows, 1) < labelled
    same_function(
        lambda *given: ours(*given) * mask,
        lambda *given: theirs(*given) * mask,
        *inputs_for(name, rows, width, affine, dtype),
    )


@every_isa
@settings(max_examples=100)
@given(
    norm=st.sampled_from([None, "batch", "columns", "rows"]),
    name=st.sampled_from([None, "relu", *ACTIVATIONS]),
    rate=st.sampled_from([0, 0.3, 1]),
    rows=st.integers(30, 400),
    width=st.integers(3, 140) | st.just(2100),
    labelled=st.sampled_from([1, 0.1]),
    dtype=floats,
)
def test_a_chain_has_the_bits_of_its_stages(
    kernel_device, norm, name, rate, rows, width, labelled, dtype
):
    torch.manual_seed(rows)
    whole = torch.randn(rows, width + 5 * (norm is None), dtype=dtype)
    x, *affine = leaves = [t.requires_grad_() for t in (whole, *torch.randn(2, width, dtype=dtype))]
    x, stages, vectors = x[:, :width], [], ()
    if norm:
        running = (torch.zeros(width, dtype=dtype), torch.ones(width, dtype=dtype))
        chain, vectors = (
            rowwise.layer_norm(x, *affine, 0.1)
            if norm == "rows"
            else rowwise.batch_norm(x, running, *affine, 0.1 if norm == "batch" else None, 0.1)
        )
        stages.append(chain)
    stages += [rowwise.activation(name, 0.3)] if name else []
    stages += [rowwise.Chain(rate=rate, key=rows)] if rate else []
    fused = reduce(lambda a, b: a and a.then(b), stages[1:], stages[0]) if stages else None
    assume(fused and len(stages) > 1)
    apart = reduce(lambda h, stage: stage(h), stages[1:], stages[0](x, *vectors))
    seed, found = torch.randn_like(apart) * (torch.rand(rows, 1) < labelled), fused(x, *vectors)
    assert torch.equal(found, apart)
    for create_graph in (False, True):
        options = {"retain_graph": True, "create_graph": create_graph, "materialize_grads": True}
        both = [torch.autograd.grad(y, leaves, seed, **options) for y in (found, apart)]
        for a, b in zip(*both, strict=True):
            close(a, b, least=1)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_norms_and_activations_twice_differentiated(name):
    given, results = inputs_for(name, 9, 3, True, torch.float64), []
    inputs = [t.requires_grad_() for t in given if t is not None]
    for function in both(name):
        first = torch.autograd.grad(function(*given).sin().sum(), inputs, create_graph=True)
        second = torch.autograd.grad(sum(g.square().sum() for g in first), inputs)
        results.append([*first, *second])
    torch.testing.assert_close(*results)


@every_isa
@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_activations_at_extremes(kernel_device, activation, dtype):
    sizes = torch.tensor(
        [0, 1e-30, 1e-8, 1e-3, 0.5, 3, 10, 19.9, 20.1, 80, 100, 800, 1e30, torch.nan]
    )
    x = torch.cat([sizes, -sizes]).to(dtype).view(-1, 1).repeat(1, 3).requires_grad_()
    found = activated(activation, x)
    expected = ACTIVATIONS[activation](x.double()).to(dtype)
    tolerance = 16 * torch.finfo(dtype).eps
    torch.testing.assert_close(
        found,
        expected,
        rtol=tolerance,
        atol=tolerance * 1e-3 if activation != "gelu" else tolerance,
        equal_nan=True,
    )
    slopes = (torch.autograd.grad(y.sum(), x)[0][x.isfinite()] for y in (found, expected))
    torch.testing.assert_close(*slopes, rtol=tolerance, atol=tolerance)


@every_isa
def test_a_large_mean_costs_the_variance_no_digits(kernel_device):
    x = 1e4 + torch.randn(5000, 19)
    for found, expected in zip(
        _C.cpu.moments(x), torch.var_mean(x.double(), 0, correction=0)[::-1], strict=True
    ):
        close(found, expected)


@every_isa
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_an_input_that_is_mostly_zeros_follows_every_edit(kernel_device, dtype, runs):
    x, weight = (torch.rand(300, 203) < 0.02).to(dtype), torch.randn(7, 203, dtype=dtype)
    for edit in (lambda: None, lambda: x.data.mul_(2), lambda: x.numpy().__setitem__((5, 202), 3)):
        edit()
        same_function(lambda w: linear(x, w), lambda w: F.linear(x.double(), w), weight)
    assert set(runs) == {"aggregate"}
    x[7, 7] = torch.nan
    assert linear(x, weight).isnan().any(1).nonzero().tolist() == [[7]]
    x[100:] = 1
    assert sparsified(x) is None
