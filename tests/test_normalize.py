"""The kernel that normalises fixed weights gives what the differentiable ops give."""

import itertools

import pytest
import torch

from gcn_ext._graph.topology import Topology
from gcn_ext._ops.normalize import WholeRows, normalize, normalize_fixed
from gcn_ext._ops.rule import NORMALIZATIONS, SELF_LOOPS, Rule

FLAGS = False, True


@pytest.mark.parametrize("weighted", FLAGS)
@pytest.mark.parametrize(
    ("nodes", "edges", "dtype"),
    [
        (4, 0, torch.float32),
        (9, 12, torch.float64),
        (5, 70, torch.float64),
        (99, 33_000, torch.float32),
    ],
)
def test_every_rule(threads, nodes, edges, dtype, weighted):
    """The graphs have isolated nodes, repeated loops and weights of zero."""
    threads(2 if edges > 1000 else 1)
    topology = Topology.of(*torch.randint(nodes - 1, (2, edges)), nodes, nodes)
    weight = torch.randint(3, (edges,)) / 2 if weighted else None
    for options in itertools.product(NORMALIZATIONS, SELF_LOOPS, [0.0, 2.0], FLAGS, FLAGS):
        rule = Rule(*options)
        found = normalize_fixed(rule, weight, dtype, topology)
        if rule.normalization == "none" and not rule.mean:
            assert found is None
        else:
            torch.testing.assert_close(
                found, normalize(rule, weight, dtype, WholeRows(topology, rule.reverse))
            )
