"""gcn_ext.scatter, against a loop over the groups and, where it is installed, torch_scatter."""

import inspect
import itertools
from types import SimpleNamespace

import pytest
import torch
from helpers import close
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.autograd import gradcheck, gradgradcheck

from gcn_ext import scatter as ours

REDUCING = ["sum", "mean", "max", "min", "std", "logsumexp"]
NAMES = [*REDUCING, "softmax", "log_softmax"]


def of_one_group(name, values, start, unbiased=True):
    """`start` is the entry of `out`, or None."""
    total = 0 if start is None else start
    if name in ("sum", "add", "mean"):
        total, size = total + values.sum(), max(len(values), 1) if name == "mean" else 1
        return total / size if values.is_floating_point() else total // size
    if name == "mul":
        return values.prod() * (1 if start is None else start)
    if name == "std":
        squares = (values - values.sum() / max(len(values), 1)).square().sum()
        return ((total + squares) / (max(len(values) - unbiased, 1) + 1e-6)).sqrt()
    if name == "logsumexp":
        terms = values if start is None else torch.cat([values, start.view(1)])
        return terms.logsumexp(0) if len(values) else values.sum()
    return getattr(values, name)(0)


def by_loops(name):
    def function(src, index, dim=-1, out=None, dim_size=None, **options):
        index = (
            index.view(-1, *[1] * (src.dim() - 1 - dim % src.dim()))
            if index.dim() == 1
            else (index.view(*index.shape, *[1] * (src.dim() - index.dim())))
        )
        src, index = src.movedim(dim, -1), index.expand_as(src).movedim(dim, -1)
        count = max(index.flatten().tolist(), default=-1) + 1 if dim_size is None else dim_size
        count = count if out is None else out.shape[dim]
        shape = (*src.shape[:-1], src.shape[-1] if "softmax" in name else count)
        result, places = src.new_zeros(shape), torch.full(shape, src.shape[-1])
        for *line, group in itertools.product(*map(range, src.shape[:-1]), range(count)):
            own = (index[tuple(line)] == group).nonzero().flatten()
            values, at = src[tuple(line)][own], (*line, own if "softmax" in name else group)
            start = None if out is None else out.movedim(dim, -1)[at].clone()
            if name not in ("max", "min"):
                result[at] = of_one_group(name, values, start, **options)
                continue
            sign, result[at] = 1 if name == "max" else -1, 0 if start is None else start
            if len(own) and (start is None or (sign * values).max() > sign * start):
                first = (sign * values).argmax()
                result[at], places[at] = values[first], own[first]
        result, places = result.movedim(-1, dim), places.movedim(-1, dim)
        if out is not None and name != "std":
            result = out.copy_(result)
        return (result, places) if name in ("max", "min") else result

    return function


def segments_by_loops(src, indptr, out=None, reduce="sum"):
    dim = indptr.dim() - 1
    indptr = indptr.expand(*src.shape[:dim], -1)
    result = src.new_zeros(*src.shape[:dim], indptr.shape[-1] - 1, *src.shape[dim + 1 :])
    for *line, i in itertools.product(*map(range, result.shape[: dim + 1])):
        first, last = indptr[tuple(line)][i : i + 2]
        if len(part := src[tuple(line)][first:last]):
            value = getattr(part, "sum" if reduce == "mean" else reduce)(0)
            rounding = None if src.is_floating_point() else "trunc"
            value = value.div(len(part), rounding_mode=rounding) if reduce == "mean" else value
            result[(*line, i)] = value[0] if reduce in ("min", "max") else value
    return result if out is None else out.copy_(result)


@pytest.fixture(params=["loops", "torch_scatter"])
def oracle(request):
    if request.param == "torch_scatter":
        return pytest.importorskip("torch_scatter")
    functions = {f"scatter_{name}": by_loops(name) for name in [*NAMES, "add", "mul"]}
    return SimpleNamespace(segment_csr=segments_by_loops, **functions)


def compare(function, expected, device, src, index, out=None, with_gradient=True, **options):
    results = []
    for call, place in [(function, device), (expected, "cpu")]:
        leaf = src.to(place, copy=True).requires_grad_(src.is_floating_point() and with_gradient)
        given = {} if out is None else {"out": out.to(place, copy=True)}
        found = call(leaf, index.to(place), **given, **options)
        found = list(found) if isinstance(found, tuple) else [found]
        if given:
            found.append(torch.tensor(found[0].data_ptr() == given["out"].data_ptr()))
        if leaf.requires_grad:
            loss = found[0].sin().sum() + 0 * leaf.sum()
            found += torch.autograd.grad(loss, leaf)
        results.append(found)
    for a, b in zip(*results, strict=True):
        assert a.dtype == b.dtype
        torch.testing.assert_close(a.cpu(), b, rtol=1e-9, atol=1e-9, equal_nan=True)


@st.composite
def problems(draw):
    """(src, index, dim), with every way in which an index may be broadcast."""
    shape = draw(st.lists(st.integers(1, 3), min_size=1, max_size=3))
    dim = draw(st.integers(-len(shape), len(shape) - 1))
    shape[dim] = draw(st.integers(1, 7))
    torch.manual_seed(draw(st.integers(0, 999)))
    sizes = [n if d == dim % len(shape) or draw(st.booleans()) else 1 for d, n in enumerate(shape)]
    index = torch.randint(3, sizes)
    index = draw(
        st.sampled_from(
            [
                torch.randint(3, (shape[dim],)),
                index.expand(shape),
                index.expand(shape).contiguous(),
                torch.randint(3, shape[: max(dim % len(shape) + 1, 2)]),
            ]
        )
    )
    return torch.randint(-3, 4, shape[::-1]).permute(*range(len(shape))[::-1]) / 2, index, dim


@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=15)
@given(problem=problems(), size=st.sampled_from([None, "dim_size", "out"]), other=st.booleans())
def test_values_and_gradients(real_device, oracle, name, problem, size, other):
    (src, index, dim), options = problem, {"dim_size": 4} if size else {}
    src = (2 * src).long() if other and name in REDUCING[:4] else src.double()
    if name == "std":
        options["unbiased"] = other
    if size == "out" and name in REDUCING:
        shape = list(src.shape)
        shape[dim] = options.pop("dim_size")
        options["out"] = torch.randint(1, 3, shape).to(src.dtype)
    # A deviation of 0 has no gradient, and torch_scatter's logsumexp has none with `out`.
    options["with_gradient"] = name != ("logsumexp" if size == "out" else "std")
    functions = [getattr(module, f"scatter_{name}") for module in (ours, oracle)]
    compare(*functions, real_device, src, index, dim=dim, **options)


@pytest.mark.parametrize("reduce", ["sum", "add", "mean", "max", "min", "mul"])
def test_scatter_names_the_others(device, oracle, reduce):
    def expected(*arguments, **options):
        found = getattr(oracle, f"scatter_{reduce}")(*arguments, **options)
        return found[0] if isinstance(found, tuple) else found

    def function(*arguments, **options):
        return ours.scatter(*arguments, **options, reduce=reduce)

    src, index = torch.randn(2, 9).double(), torch.randint(3, (9,))
    compare(function, expected, device, src, index, dim_size=4)
    compare(function, expected, device, src, index, out=torch.randn(2, 4).double())
    compare(function, expected, device, src[:, :0], index[:0], with_gradient=False)


@pytest.mark.parametrize("reduce", ["sum", "mean", "max", "min"])
@pytest.mark.parametrize("dtype", [torch.float64, torch.int64])
def test_segment_csr(device, oracle, reduce, dtype):
    src = torch.randint(-3, 4, (2, 6, 3)).to(dtype)
    for indptr in ([0, 0, 2], [[0, 2, 2, 6]], [[1, 3, 4], [0, 0, 6]]):
        # Outside the ranges, torch_scatter's gradient may be memory that it never wrote.
        with_gradient = len(indptr) != 2 or oracle.segment_csr is segments_by_loops
        arguments = src, torch.tensor(indptr), None, with_gradient
        compare(ours.segment_csr, oracle.segment_csr, device, *arguments, reduce=reduce)
    arguments = src[0], torch.tensor([0, 4, 4, 6]), src[1, :3]
    compare(ours.segment_csr, oracle.segment_csr, device, *arguments, reduce=reduce)


def test_the_signatures_are_those_of_torch_scatter():
    theirs = pytest.importorskip("torch_scatter")
    for name in ours.__all__:
        a, b = (inspect.signature(getattr(module, name)).parameters for module in (ours, theirs))
        assert [(p.name, p.default) for p in a.values()] == [
            (p.name, p.default) for p in b.values()
        ]


@pytest.mark.parametrize("package", ["gcn_ext.scatter", "torch_scatter"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_values_that_are_not_finite(package, dtype):
    module, lowest, inf = pytest.importorskip(package), torch.finfo(dtype).min, torch.inf
    src = torch.tensor([torch.nan, 1, -inf, -inf, lowest, inf, -inf, 2], dtype=dtype)
    index = torch.tensor([0, 0, 1, 1, 2, 3, 4, 4])
    best, places = module.scatter_max(src, index, dim_size=6)
    assert (best.tolist(), places.tolist()) == ([1, 0, 0, inf, 2, 0], [1, 8, 8, 5, 7, 8])
    assert module.scatter_min(-src, index)[0].tolist() == [-1, 0, 0, -inf, -2]
    totals = module.scatter_logsumexp(src, index, dim_size=6)
    assert totals[[0, 1, 2, 4, 5]].tolist() == [1, 0, lowest, 2, 0]
    ranges = module.segment_csr(src, torch.tensor([0, 2, 4, 4]), reduce="max")
    assert ranges.clamp(min=lowest).tolist() == [1, lowest, 0]


@pytest.mark.parametrize("name", NAMES)
def test_every_derivative_and_the_compiler(name):
    index, src = torch.tensor([1, 0, 1, 0, 0]), torch.randn(5, 2).double().requires_grad_()

    def function(src):
        out = getattr(ours, f"scatter_{name}")(src, index, 0, dim_size=2)
        return out[0] if isinstance(out, tuple) else out

    assert gradcheck(function, src, check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(function, src, fast_mode=True)
    close(torch.vmap(function)(torch.stack([src, -src]))[1], function(-src))
    torch.compiler.reset()
    close(torch.compile(function, backend="eager", fullgraph=True)(src), function(src))


@pytest.mark.parametrize("name", ["sum", "mean", "max", "softmax"])
def test_the_input_and_the_result_may_be_edited_before_backward(name):
    def function(src):
        out = getattr(ours, f"scatter_{name}")(src, index, 0)
        return out[0] if isinstance(out, tuple) else out

    leaf, index = torch.randn(6, 2, requires_grad=True), torch.tensor([0, 1, 1, 0, 2, 2])
    expected = torch.autograd.grad(function(leaf).sin().sum(), leaf)
    out = function(src := leaf * 1).sin_()
    src.zero_(), index.zero_()
    assert torch.autograd.grad(out.sum(), leaf)[0].equal(expected[0])


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"index": torch.tensor([0, 1, 5]), "dim_size": 5}, IndexError, "holds 5"),
        ({"index": torch.tensor([0, -1, 1])}, IndexError, "holds -1"),
        ({"index": torch.tensor([[0, 1, 2], [0, 0, 0]]), "dim_size": 2}, IndexError, "holds 2"),
        ({"index": torch.tensor([0, 1])}, ValueError, "does not fit"),
        ({"index": torch.zeros(3)}, TypeError, "int64"),
        ({"dim": 2}, IndexError, "dim is 2"),
        ({"dim_size": -1}, ValueError, "negative"),
        ({"reduce": "median"}, ValueError, "median"),
        ({"out": torch.zeros(1, 3)}, ValueError, "out is"),
    ],
)
def test_bad_input(options, error, words):
    with pytest.raises(error, match=words):
        ours.scatter(torch.ones(2, 3), **{"index": torch.tensor([0, 1, 1])} | options)


@pytest.mark.parametrize("indptr", [[0, 2, 1], [-1, 2], [0, 4]])
def test_bad_pointers(indptr):
    with pytest.raises(ValueError, match="between 0 and 3"):
        ours.segment_csr(torch.ones(3), torch.tensor(indptr))
