"""The kernel that forms each edge's row from the rows of its ends, against the dense reference."""

import pytest
import torch
from helpers import same_function
from hypothesis import given, settings
from hypothesis import strategies as st

from gcn_ext import reference
from gcn_ext._graph.cache import grouped_by
from gcn_ext._native.tensors import FLOATS
from gcn_ext._ops.gather_sum import Gathered, gather_sum, triple_dots

pytestmark = pytest.mark.sanitized


def ends_and_rows(terms, edges, width, dtype, device):
    counts = torch.randint(1, 30, (terms,)).tolist()
    indices = [torch.randint(count, (edges,)) for count in counts]
    groups = [grouped_by(i.to(device), n) for i, n in zip(indices, counts, strict=True)]
    # Quarters add up exactly in every type, so that rounding moves no sum across the ReLU's corner.
    rows = [(torch.randint(-8, 9, (n, width)) / 4).to(device, dtype) for n in (*counts, edges)]
    return indices, groups, rows


@settings(max_examples=20)
@given(
    terms=st.integers(1, 4),
    edges=st.integers(1, 90),
    width=st.integers(1, 70) | st.just(264),
    dtype=st.sampled_from(FLOATS),
    addend=st.sampled_from([None, "read", "overwritten"]),
    relu=st.booleans(),
)
def test_sums(kernel_device, terms, edges, width, dtype, addend, relu):
    torch.manual_seed(edges)
    indices, groups, rows = ends_and_rows(terms, edges, width, dtype, kernel_device)

    def ours(more, *rows):
        more = more.clone() if addend == "overwritten" else more
        options = {"addend": more, "relu": relu, "in_place": addend == "overwritten"}
        return gather_sum(*map(Gathered, groups, rows), **options)

    def theirs(more, *rows):
        out = sum(map(reference.gather, rows, indices), 0 if more is None else more)
        return out.relu() if relu else out

    same_function(ours, theirs, rows[-1] if addend else None, *rows[:-1], cancels=True)


@pytest.mark.parametrize("width", [1, 8, 37])
def test_triple_dots(kernel_device, width):
    indices, groups, rows = ends_and_rows(3, 50, width, torch.float32, kernel_device)
    same_function(
        lambda *rows: triple_dots(*map(Gathered, groups, rows)),
        lambda *rows: torch.stack([*map(reference.gather, rows, indices)]).prod(0).sum(1, True),
        *rows[:3],
    )


def test_second_derivatives():
    _, groups, _ = ends_and_rows(3, 7, 2, torch.float64, "cpu")
    rows = [torch.randn(g.num_targets, 2, dtype=torch.float64, requires_grad=True) for g in groups]
    for function in (triple_dots, lambda *terms: gather_sum(*terms, relu=True).sin()):
        assert torch.autograd.gradgradcheck(
            lambda *rows, f=function: f(*map(Gathered, groups, rows)), rows, fast_mode=True
        )
