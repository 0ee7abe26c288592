"""Ways to spread one small graph over the ranks."""

from functools import partial

import pytest
import torch
import torch.distributed as dist
from helpers import awkward_edges, close

import gcn_ext
from gcn_ext import reference
from gcn_ext.distributed import DistributedGraph

NODES, EDGES = 23, 96
layouts = pytest.mark.parametrize(
    ("size", "layout"), [(1, "ranges"), (2, "ranges"), (3, "scattered"), (4, "idle rank")]
)


def share(count, rank, size, layout):
    """A rank's slice of the edges. Rank order is edge order, so a node's last loop stays last."""
    if layout == "idle rank":
        return slice(0, count if rank == size - 1 else 0)
    return slice(count * rank**2 // size**2, count * (rank + 1) ** 2 // size**2)


def owners(size, layout):
    if layout == "ranges":
        return None
    if layout == "scattered":
        return torch.randint(size, (NODES,))
    # Rank 0 has only the isolated node, and of four ranks one has no node at all.
    owner = torch.randint(min(1, size - 1), min(size, 3), (NODES,))
    owner[-1] = 0
    return owner


def doubles(*shape):
    return torch.randn(shape, dtype=torch.float64)


class Split:
    """One graph, whole and spread over the ranks. A tensor is per node or edge by its length."""

    def __init__(self, rank, size, layout, weight=None):
        self.edges, self.mine = awkward_edges(NODES), share(EDGES, rank, size, layout)
        weight = None if weight is None else weight[self.mine]
        self.part = DistributedGraph.from_local_edges(
            self.edges[:, self.mine], NODES, weight, owners(size, layout)
        )

    def own(self, whole):
        return whole[{NODES: self.part.nodes, EDGES: self.mine}[len(whole)]]

    def compare(self, ours, theirs, *inputs, parameters=((), ())):
        """Compares values and gradients. `ours` and `theirs` take a graph and then the inputs."""
        whole = [t.detach().requires_grad_() for t in inputs]
        own = [self.own(t).detach().requires_grad_() for t in inputs]
        actual, expected = ours(self.part, *own), theirs(self.edges, *whole)
        if isinstance(actual, torch.Tensor):
            actual, expected = [actual], [expected]
        for found, right in zip(actual, expected, strict=True):
            close(found, self.own(right))
        seeds = [doubles(*right.shape) for right in expected]
        grad = partial(torch.autograd.grad, materialize_grads=True)
        grads = grad(actual, [*own, *parameters[0]], [self.own(seed) for seed in seeds])
        exact = grad(expected, [*whole, *parameters[1]], seeds)
        # A bias before a norm has no gradient, so all that is left of it is the others' rounding.
        least = max(1e-3, *(float(right.abs().max()) / 100 for right in exact if right.numel()))
        for place, (found, right) in enumerate(zip(grads, exact, strict=True)):
            if place >= len(inputs):
                dist.all_reduce(found := found.contiguous())
            close(found, self.own(right) if place < len(inputs) else right, least=least)

    def op(self, name, *inputs, **options):
        ours, theirs = (partial(getattr(m, name), **options) for m in (gcn_ext, reference))
        self.compare(ours, theirs, *inputs)

    def layer(self, ours, theirs, *inputs):
        def run(layer):
            return lambda graph, x, *rest: layer(x, graph, *rest)

        ours.double().load_state_dict(theirs.double().state_dict())
        names = dict(theirs.named_parameters())
        parameters = [ours.get_parameter(name) for name in names], names.values()
        self.compare(run(ours), run(theirs), *inputs, parameters=parameters)
