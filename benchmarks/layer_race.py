"""Times the forward pass and every gradient of one layer, for the scripts beside this file."""

import argparse
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from gcn_ext.bench._meters import warm_up_allocator

Step = Callable[[], list[Tensor]]
Clock = Callable[[], float]


def add_clock(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--cpu-time", action="store_true", help="one thread, on a busy machine")


def clock_for(options: argparse.Namespace) -> Clock:
    warm_up_allocator()
    if options.cpu_time:
        torch.set_num_threads(1)
    print(f"threads: {torch.get_num_threads()}; CPU time: {options.cpu_time}")
    return time.process_time if options.cpu_time else time.perf_counter


def step_of(layer: nn.Module, **arguments: Any) -> Step:
    """It gives the outputs and then the gradients. No row of the outputs' own gradient is zero."""
    leaves = [t for t in tree_leaves(arguments) if isinstance(t, Tensor) and t.requires_grad]
    seeds: list[Tensor] = []

    def step() -> list[Tensor]:
        outs = [out for out in tree_leaves(layer(**arguments)) if out is not None]
        if not seeds:
            generator = torch.Generator().manual_seed(0)
            seeds.extend(torch.randn(out.shape, generator=generator) for out in outs)
        if not outs[0].requires_grad:
            return outs
        inputs = [*leaves, *layer.parameters()]
        return [*outs, *torch.autograd.grad(outs, inputs, seeds, materialize_grads=True)]

    return step


def check(name: str, found: Sequence[Tensor], expected: Sequence[Tensor]) -> None:
    """By norms, because rounding may flip a ReLU, which changes a few numbers by a lot."""
    floor = 1e-3 * max(float(t.detach().norm()) for t in expected)
    for a, b in zip(found, expected, strict=True):
        error = float((a - b).detach().norm()) / max(float(b.detach().norm()), floor)
        if not error < 5e-3:
            raise SystemExit(f"{name} is WRONG: a result differs from PyG's by {error:.1e}")


def best_times(steps: Sequence[Step], rounds: int, clock: Clock) -> list[float]:
    """The least seconds of each. They take turns, and one that is far the slowest stops early."""
    best = [float("inf")] * len(steps)
    for turn in range(rounds):
        for place, step in enumerate(steps):
            if turn == 0 or best[place] < 2 * sorted(best)[:2][-1]:
                start = clock()
                step()
                best[place] = min(best[place], clock() - start)
    return best
