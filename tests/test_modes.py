"""The private torch functions that choose between raw pointers and the registered ops."""

import pytest
import torch
from helpers import jit_trace
from torch.autograd import forward_ad
from torch.utils.flop_counter import FlopCounterMode

from gcn_ext._graph.modes import in_autocast, is_eager, is_learned


class Subclass(torch.Tensor):
    pass


def test_ordinary_tensors_are_eager():
    x = torch.ones(2)
    assert is_eager(x, None, torch.nn.Parameter(x))
    assert not is_learned(x)
    assert is_learned(torch.nn.Parameter(x))
    with torch.no_grad():
        assert not is_learned(torch.nn.Parameter(x))


def test_autocast_is_seen():
    assert not in_autocast()
    with torch.autocast("cpu"):
        assert in_autocast()


def test_other_tensors_are_not():
    assert not is_eager(torch.ones(2).as_subclass(Subclass))
    assert not is_eager(torch.ones(2, device="meta"))


def inside(context):
    def run(function, x):
        with context():
            function(x)

    return run


def batched_gradient(function, x):
    y = x.requires_grad_() * 2
    y.register_hook(function)
    torch.autograd.grad(y, x, torch.eye(2), is_grads_batched=True)


CONTEXTS = {
    "functorch": lambda function, x: torch.func.vmap(lambda y: function(x) + y)(x),
    "forward AD": inside(forward_ad.dual_level),
    "dispatch mode": inside(lambda: FlopCounterMode(display=False)),
    "jit.trace": lambda function, x: jit_trace(function, x, check_trace=False),
    "dynamo": lambda function, x: torch.compile(function, backend="eager", fullgraph=True)(x),
    "batched gradient": batched_gradient,
}


@pytest.mark.parametrize("context", CONTEXTS)
def test_contexts_that_watch_or_transform(context):
    seen = []

    def function(x):
        seen.append(is_eager(x))
        return x + 1

    CONTEXTS[context](function, torch.ones(2))
    assert seen == [False]


@pytest.mark.skipif(not torch.version.cuda, reason="needs a CUDA build of torch")
def test_private_cuda_functions_exist():
    for name in (
        "getCurrentRawStream",
        "exchangeDevice",
        "maybeExchangeDevice",
        "isCurrentStreamCapturing",
    ):
        assert callable(getattr(torch._C, f"_cuda_{name}"))
