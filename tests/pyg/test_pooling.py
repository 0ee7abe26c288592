"""Global pooling, and the way back from graphs to their nodes, after accelerate."""

import pytest
import torch
from helpers import torch_ops
from pyg_helpers import converted, on_every_device, only_cpu, same_step, step
from torch_geometric import nn

from gcn_ext import report

pytestmark = on_every_device


class WithVirtualNode(torch.nn.Module):
    def __init__(self, pool):
        super().__init__()
        self.pool = pool

    def forward(self, x, batch):
        return x + self.pool(x, batch, 41).tanh()[batch]


@pytest.mark.parametrize("pool", [nn.global_add_pool, nn.global_mean_pool, nn.global_max_pool])
@pytest.mark.parametrize("is_sorted", [True, False])
@only_cpu
def test_pooling_and_the_way_back(pool, is_sorted):
    ours, theirs = converted(WithVirtualNode(pool))
    x = torch.randn(1100, 64, dtype=torch.float64).round(decimals=1).requires_grad_()  # with ties
    batch = torch.randint(40, (1100,))  # the last graph is empty
    batch = batch.sort().values if is_sorted else batch
    same_step(ours, theirs, x, batch)
    assert report(ours) == {"scatter()": "accelerated", "gather()": "accelerated"}
    ops = {op[0] for op in torch_ops(lambda: step(ours, x, batch))}
    assert not ops & {"index", "_index_put_impl_", "scatter_reduce_", "gather"}
