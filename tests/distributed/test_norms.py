"""Norms, pooling and gradients over several ranks, against one process."""

import copy
import warnings
from functools import partial

import pytest
import torch
import torch_geometric.nn as pyg
from helpers import close
from ranks import on_ranks
from split import EDGES, NODES, Split, doubles
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

import gcn_ext
from gcn_ext import accelerate
from gcn_ext.distributed import mean_loss

LAYOUTS = [(2, "ranges"), (3, "scattered"), (4, "idle rank")]
NORMS = {
    "batch_norm": {"momentum": None},
    "layer_norm": {},
    "graph_norm": {},
    "instance_norm": {"affine": True, "track_running_stats": True},
    "diff_group_norm": {"groups": 3},
}


class Model(nn.Module):
    """Our plain layer, and then `rest(self, h, batch)`."""

    def __init__(self, rest, *modules):
        super().__init__()
        self.conv, self.rest, self.parts = gcn_ext.GCNConv(5, 4), rest, nn.ModuleList(modules)

    def forward(self, x, graph, batch=None):
        return self.rest(self.parts, self.conv(x, graph).relu(), batch)


def matches(split, stock, batch=None):
    """Outputs, all gradients and the running statistics, in training and then in eval mode."""
    ours = accelerate(copy.deepcopy(stock.double()))
    parameters = list(ours.parameters()), list(stock.parameters())
    given = ({}, {}) if batch is None else ({"batch": split.own(batch)}, {"batch": batch})
    calls = [
        lambda graph, x, model=model, more=more: model(x, graph, **more)
        for model, more in zip((ours, stock), given, strict=True)
    ]
    for training in (True, False):
        ours.train(training), stock.train(training)
        split.compare(*calls, doubles(NODES, 5), parameters=parameters)
        for found, right in zip(ours.buffers(), stock.buffers(), strict=True):
            # PyG's InstanceNorm keeps its statistics with their autograd graph.
            close(found.detach_().double(), right.detach_().double())


def norms(rank, size, layout):
    split, batch = Split(rank, size, layout), torch.arange(NODES) % 3
    for name, options in NORMS.items():
        matches(split, pyg.GCN(5, 4, 3, 2, norm=name, norm_kwargs=options))
        matches(split, pyg.GraphSAGE(5, 4, 2, 2, norm=name, norm_kwargs=options), batch)
    for name in ("batch_norm", "layer_norm"):
        matches(split, pyg.GIN(5, 4, 2, 2, norm=name))
    for norm in (pyg.PairNorm(), pyg.PairNorm(2, True), pyg.GraphSizeNorm()):
        # On a rank without nodes, PairNorm counts no graphs, so the ranks disagree and raise.
        for graphs in (None,) if layout == "idle rank" else (None, batch):
            matches(split, Model(lambda parts, h, b: parts[0](h, b), norm), graphs)
    for norm in (nn.BatchNorm1d(4), nn.LayerNorm(4), pyg.MeanSubtractionNorm()):
        matches(split, Model(lambda parts, h, b: parts[0](h), norm))


@pytest.mark.parametrize(("size", "layout"), LAYOUTS)
def test_norms_see_the_whole_graph(size, layout):
    on_ranks(size, norms, layout)


def pooling(rank, size, layout):
    split, batch = Split(rank, size, layout), torch.arange(NODES) % 3
    for pool in (pyg.global_add_pool, pyg.global_mean_pool, pyg.global_max_pool):
        matches(split, Model(lambda _, h, b, pool=pool: h * pool(h, None)))
        matches(split, Model(lambda _, h, b, pool=pool: h * pool(h, b, 3)[b]), batch)
    for module in (pyg.MinAggregation(), pyg.AttentionalAggregation(nn.Linear(4, 1))):
        rest = lambda parts, h, b: h * parts[0](h, b, dim_size=3)[b]  # noqa: E731
        matches(split, Model(rest, module), batch)
    # Every rank has the same pooled rows, which a norm must not count once for each.
    rest = lambda parts, h, b: parts[0](pyg.global_add_pool(h, b, 3))[b]  # noqa: E731
    for norm in (nn.BatchNorm1d(4), pyg.GraphSizeNorm()):
        matches(split, Model(rest, norm), batch)


@pytest.mark.parametrize(("size", "layout"), LAYOUTS)
def test_pooling_sees_the_whole_graph(size, layout):
    on_ranks(size, pooling, layout)


def other_callers(rank, size):
    split = Split(rank, size, "scattered")
    for reentrant in (False, True):
        rest = partial(checkpoint, use_reentrant=reentrant)
        stock = Model(lambda parts, h, b, rest=rest: rest(parts[0], h), nn.BatchNorm1d(4)).double()
        ours, x = accelerate(copy.deepcopy(stock)), doubles(NODES, 5).requires_grad_()
        own = split.own(x).detach().requires_grad_()
        ours(own, split.part).sin().sum().backward()
        stock(x, split.edges).sin().sum().backward()
        close(own.grad, split.own(x.grad))
    h = doubles(NODES, 4)
    close(ours.parts[0](split.own(h)), split.own(stock.parts[0](h)))
    stock = Model(lambda _, h, b: h - pyg.global_mean_pool(h, None)).double()
    compiled = torch.compile(accelerate(copy.deepcopy(stock)), backend="eager")
    close(compiled(split.own(x), split.part), split.own(stock(x, split.edges)))


def test_a_norm_in_a_checkpoint_on_its_own_and_in_compiled_code():
    on_ranks(2, other_callers)


def refused(rank, size):
    split = Split(rank, size, "scattered")
    x, batch = split.own(torch.randn(NODES, 5)), split.own(torch.arange(NODES) % 3)
    mean = partial(pyg.global_mean_pool, batch=None)
    for model in (
        Model(lambda parts, h, b: parts[0](h, b), pyg.MedianAggregation()),
        Model(lambda parts, h, b: parts[0](h, b), pyg.HeteroBatchNorm(4, 3)),
        Model(lambda parts, h, b: mean(h[1:])),
        Model(lambda parts, h, b: checkpoint(mean, h, use_reentrant=False)),
    ):
        with pytest.raises(TypeError, match="only this rank's rows"):
            accelerate(model)(x, split.part, batch)


def test_what_would_see_one_rank_alone_raises_on_every_rank():
    on_ranks(3, refused)


def gradients(rank, size):
    split = Split(rank, size, "scattered")
    stock = gcn_ext.GCN(5, 4, 2, dropout=0).double(), nn.Linear(3, 1).double()
    wrapped = [DistributedDataParallel(copy.deepcopy(module)) for module in stock]
    whole = [doubles(NODES, 5), doubles(EDGES), doubles(EDGES, 3)]
    own = [nn.Parameter(split.own(t)) for t in whole]

    def step(modules, graph, mean, x, free, attributes):
        fixed = free.sigmoid()
        out = modules[0](x, graph, fixed * modules[1](attributes).squeeze(1).exp())
        (mean(out[:, 0].sin()) + mean(out[:, 1].square()) + fixed.square().sum()).backward()

    step(stock, split.edges, torch.mean, *(t.requires_grad_() for t in whole))
    with pytest.warns(UserWarning, match="do not divide"):
        step(wrapped, split.part, mean_loss, *own)
    for found, right in zip(own, whole, strict=True):
        close(found.grad, split.own(right.grad))
    for ours, theirs in zip(wrapped, stock, strict=True):
        for found, right in zip(ours.parameters(), theirs.parameters(), strict=True):
            close(found.grad, right.grad)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        mean_loss(wrapped[0](own[0].detach(), split.part)).backward()


def test_wrapped_and_own_tensors_get_one_process_s_gradients():
    on_ranks(3, gradients)
