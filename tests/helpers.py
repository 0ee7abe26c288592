"""Graphs and comparisons that the tests share."""

import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch

from gcn_ext import _native
from gcn_ext._ops import gather_sum, linear
from gcn_ext._ops.dispatch import Op

ROOT = Path(__file__).resolve().parent.parent
TOLERANCE = {torch.float64: 1e-11, torch.float32: 3e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}


def random_edges(nodes, count, device=None):
    """Directed and unsorted, with duplicates and self loops wherever chance puts them."""
    sources, targets = (nodes, nodes) if isinstance(nodes, int) else nodes
    return torch.stack([torch.randint(sources, (count,)), torch.randint(targets, (count,))]).to(
        device
    )


def awkward_edges(nodes=23, count=90, device=None):
    """Has duplicate edges, single and repeated loops, and an isolated last node."""
    edges = random_edges(nodes - 1, count)
    extra = torch.tensor([[0, 1, 1, 1, 2, 2], [0, 1, 1, 1, 3, 3]])
    return torch.cat([edges, extra], 1)[:, torch.randperm(count + 6)].to(device)


def hub_edges(nodes, hubs, device=None):
    """Node i has hubs[i] more in-edges, and node -1 - i as many more out-edges."""
    parts = [random_edges(nodes, nodes)]
    for i, count in enumerate(hubs):
        others = torch.randint(nodes, (count,))
        parts.append(torch.stack([others, torch.full_like(others, i)]))
        parts.append(torch.stack([torch.full_like(others, nodes - 1 - i), others]))
    edges = torch.cat(parts, 1)
    return edges[:, torch.randperm(edges.shape[1])].to(device)


def close(actual, expected, dtype=None, least=1e-3):
    """Equal to the precision of `dtype`, relative to the largest expected value, or to `least`."""
    assert actual.shape == expected.shape
    tolerance = TOLERANCE[dtype or actual.dtype]
    actual, expected = actual.detach().double().cpu(), expected.detach().double().cpu()
    scale = max(float(expected.abs().max()), least) if expected.numel() else 1.0
    torch.testing.assert_close(actual, expected, rtol=0, atol=tolerance * scale)


def same_function(ours, theirs, *inputs, cancels=False):
    """Values and gradients agree. `theirs` gets float64 copies on the CPU; None passes through.

    Where a gradient is a sum whose terms `cancels`, errors are relative to the largest gradient.
    """
    mine = [t if t is None else t.detach().requires_grad_() for t in inputs]
    exact = [t if t is None else t.detach().double().cpu().requires_grad_() for t in inputs]
    actual, expected = ours(*mine), theirs(*exact)
    close(actual, expected)
    seed = torch.randn(actual.shape).to(actual)
    actual.backward(seed)
    if expected.requires_grad:
        expected.backward(seed.double().cpu())
    grads = [b.grad for b in exact if cancels and b is not None and b.grad is not None]
    least = max([1e-3, *(float(grad.abs().max()) for grad in grads if grad.numel())])
    for a, b in zip(mine, exact, strict=True):
        if a is not None:
            assert a.grad.dtype == a.dtype
            close(a.grad, torch.zeros_like(b) if b.grad is None else b.grad, actual.dtype, least)


def on_blas(is_preferred):
    """Chooses what multiplies dense rows, which otherwise depends on the processor."""
    return mock.patch.object(linear, "prefers_blas", mock.Mock(return_value=is_preferred))


def reads_are_free(device):
    """False on a GPU and its emulation, which skip the checks that would make a call wait."""
    return not _native.backend_for(device).asynchronous


def torch_ops(action):
    """The names of the ops that `action` calls, each with those of the ops inside it."""

    def names(event):
        return [
            event.name.removeprefix("aten::"),
            *(n for e in event.cpu_children for n in names(e)),
        ]

    def outermost(events):
        for event in events:
            if event.name.startswith("aten::"):
                yield names(event)
            else:
                yield from outermost(event.cpu_children)

    with torch.autograd.profiler.profile() as profile:
        action()
    return list(outermost(e for e in profile.function_events if e.cpu_parent is None))


_READS = {"_local_scalar_dense", "nonzero", "equal", "bincount", "repeat_interleave"}
_READS |= {"masked_select", "_unique2", "unique_dim"}


def waits(action):
    """How often `action` would wait for a GPU. On the CPU, tolist() runs no op."""
    read, tolist = [], torch.Tensor.tolist
    with mock.patch.object(torch.Tensor, "tolist", lambda x: read.append(1) or tolist(x)):
        ops = torch_ops(action)
    return len(read) + sum(bool(_READS & set(op)) for op in ops)


def jit_trace(*arguments, **options):
    if not hasattr(torch.jit, "trace"):
        pytest.skip("torch 2.16 removed torch.jit.trace")
    return torch.jit.trace(*arguments, **options)


def run_python(*arguments, **options):
    result = subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, **options
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def note_runs(monkeypatch, found):
    """Has each op add its name to `found` when its kernel runs."""
    modules = [module for name, module in sys.modules.items() if name.startswith("gcn_ext._ops.")]
    for op in {value for m in modules for value in vars(m).values() if issubclass(type(value), Op)}:
        monkeypatch.setattr(
            op, "run", lambda *given, op=op, run=op.run: found.append(op.name) or run(*given)
        )
    run = gather_sum._run
    monkeypatch.setattr(
        gather_sum, "_run", lambda *given: found.append("gather_sum") or run(*given)
    )
