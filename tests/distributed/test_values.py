"""Every rank also solves the whole problem alone, and compares its rows and all gradients."""

import copy
import itertools

import pytest
import torch
import torch.distributed as dist
from helpers import awkward_edges, close, hub_edges, random_edges
from ranks import on_ranks
from split import NODES, layouts, owners, share
from torch.nn.functional import cross_entropy
from torch.nn.parallel import DistributedDataParallel

import gcn_ext
from gcn_ext import GCN, GATConv, GCNConv, SAGEConv, reference
from gcn_ext._nn.gcn import PROPAGATIONS
from gcn_ext._ops.rule import NORMALIZATIONS, SELF_LOOPS
from gcn_ext.distributed import DistributedGraph, mean_loss

sizes = pytest.mark.parametrize("size", [1, 2, 3, 4])


def compare(rank, size, layout, weights, ours, theirs, parameters=(), sparse=False):
    edges = awkward_edges(NODES)
    mine = share(edges.shape[1], rank, size, layout)
    x = torch.randn(NODES, 5, dtype=torch.float64).relu().requires_grad_(not sparse)
    weight = torch.rand(edges.shape[1], dtype=torch.float64) + 0.1 if weights else None
    learned = weights in ("learned", "learned, stored")
    my_weight = weight[mine].clone().requires_grad_(learned) if weights else None
    stored = weights in ("stored", "learned, stored")
    part = DistributedGraph.from_local_edges(
        edges[:, mine], NODES, my_weight if stored else None, owners(size, layout)
    )
    assert (part.num_nodes, part.num_edges) == (NODES, edges.shape[1])
    count = torch.zeros(NODES).index_add_(0, part.nodes, torch.ones(len(part.nodes)))
    dist.all_reduce(count)
    assert count.eq(1).all()

    my_x = x.detach()[part.nodes].requires_grad_(not sparse)
    expected = theirs(x, edges, weight.requires_grad_(learned) if weights else None)
    seed = torch.randn_like(expected)
    wanted = [*parameters, *[x] * (not sparse), *[weight] * learned]
    found = [*parameters, *[my_x] * (not sparse), *[my_weight] * learned]
    exact = torch.autograd.grad(expected, wanted, seed, materialize_grads=True)
    for _ in range(2):  # the second call finds the normalisation cached
        out = ours(my_x.to_sparse_csr() if sparse else my_x, part, None if stored else my_weight)
        close(out, expected[part.nodes])
        grads = torch.autograd.grad(out, found, seed[part.nodes], materialize_grads=True)
        for leaf, grad, right in zip(wanted, grads, exact, strict=True):
            if leaf is x or leaf is weight:
                close(grad, right[part.nodes if leaf is x else mine])
            else:
                dist.all_reduce(grad := grad.contiguous())
                close(grad, right)


def rules(rank, size, layout):
    bias = torch.randn(5, dtype=torch.float64, requires_grad=True)
    for normalization, loops, weights in itertools.product(
        NORMALIZATIONS, SELF_LOOPS, [None, "stored", "learned"]
    ):
        options = {"normalization": normalization, "self_loops": loops, "loop_weight": 1.5}
        options |= {"bias": bias, "activation": "relu"}

        def run(module, options=options):
            return lambda x, graph, weight: module.gcn_aggregate(graph, x, weight, **options)

        compare(rank, size, layout, weights, run(gcn_ext), run(reference), [bias])


@layouts
def test_every_rule_matches_the_dense_reference(size, layout):
    on_ranks(size, rules, layout)


def layers(rank, size, layout):
    convs = [
        GCNConv(5, 3),
        GCNConv(5, 8, improved=True, activation="relu"),
        GCNConv(5, 3, flow="target_to_source"),
        GCNConv(5, 8, aggr="mean"),
        GCNConv(5, 3, normalize=False),
        *(GCN(5, 7, 3, propagation=name, bias=True).eval() for name in PROPAGATIONS),
    ]
    for conv, weights in itertools.product(convs, ["stored", "passed", "learned, stored"]):
        parameters = list(conv.double().parameters())
        compare(rank, size, layout, weights, conv, conv, parameters, sparse=weights == "passed")
    for conv in (SAGEConv(5, 3), SAGEConv(5, 8, project=True, normalize=True, aggr="sum")):
        parameters = list(conv.double().parameters())
        for sparse in (False, True):
            compare(rank, size, layout, None, conv, conv, parameters, sparse)


@layouts
def test_layers_match_one_process(size, layout):
    on_ranks(size, layers, layout)


def training(rank, size):
    edges, x, y = hub_edges(900, [700]), torch.randn(900, 6), torch.randint(3, (900,))
    labelled = torch.arange(900) % 900 >= 600  # none of them on rank 0 of several
    alone = GCN(6, 8, 3, dropout=0, bias=True)
    together = DistributedDataParallel(copy.deepcopy(alone))
    part = DistributedGraph.from_local_edges(edges[:, rank::size], 900)
    assert size == 1 or rank > 0 or not labelled[part.nodes].any()
    optimisers = [torch.optim.SGD(model.parameters(), 0.5) for model in (alone, together)]
    for _ in range(3):
        losses = cross_entropy(together(x[part.nodes], part), y[part.nodes], reduction="none")
        loss = mean_loss(losses[labelled[part.nodes]])
        expected = cross_entropy(alone(x, edges)[labelled], y[labelled])
        close(loss, expected)
        (loss + expected).backward()
        for ours, theirs in zip(together.parameters(), alone.parameters(), strict=True):
            close(ours.grad, theirs.grad)
        for optimiser in optimisers:
            optimiser.step()
            optimiser.zero_grad()


@sizes
def test_training_with_uneven_labels(size):
    on_ranks(size, training)


def traffic(rank, size):
    edges = random_edges(400, 300)
    owner = torch.arange(400) % size
    part = DistributedGraph.from_local_edges(edges[:, rank::size], 400, owner=owner)
    pairs = {(s, int(owner[t])) for s, t in edges.T.tolist() if owner[s] != owner[t]}
    exports = sum(owner[s] == rank for s, _ in pairs)
    imports = sum(to == rank for _, to in pairs)
    held = int((owner[edges[1]] == rank).sum())
    assert part.traffic()[rank] == (len(part.nodes), held, exports, imports, 0)
    for conv, width in [
        (GCNConv(3, 50), 3),
        (GCNConv(50, 3), 3),
        (SAGEConv(5, 3, aggr="max"), 5),
        (GATConv(9, 3, heads=2), 2 * 3 + 2),
    ]:
        x = torch.randn(len(part.nodes), conv.in_channels, requires_grad=True)
        conv(x, part)
        before = part.traffic()[rank].bytes_sent
        out = conv(x, part)
        assert part.traffic()[rank].bytes_sent - before == exports * width * 4
        out.sum().backward()
        assert part.traffic()[rank].bytes_sent - before == (exports + imports) * width * 4


def test_only_boundary_rows_travel_at_the_narrower_width():
    on_ranks(3, traffic)


def balance(rank, size):
    # All the edges end in the first tenth of the nodes.
    edges = random_edges((100_000, 10_000), 3_200_000)
    part = DistributedGraph.from_local_edges(edges[:, rank::size], 100_000)
    assert part.nodes.diff().eq(1).all()
    return len(part.nodes), int(torch.isin(edges[1], part.nodes).sum())


def test_ranges_balance_edges_and_rows():
    costs = [32 * rows + edges for rows, edges in on_ranks(4, balance)]
    assert max(costs) < 1.01 * min(costs)


def subgroup(rank, size):
    edges, x, group = awkward_edges(), torch.randn(23, 4), dist.new_group([1, 2])
    if rank:
        part = DistributedGraph.from_local_edges(edges[:, rank - 1 :: 2], 23, group=group)
        out = gcn_ext.spmm(part, x[part.nodes], reduce="mean")
        close(out, reference.spmm(edges, x, reduce="mean")[part.nodes])
        assert mean_loss(torch.full([rank], float(rank)), group) == pytest.approx(5 / 3)


def test_a_subgroup():
    on_ranks(3, subgroup)


def half_hub(rank, size):
    edges = torch.stack([torch.arange(4000), torch.zeros(4000, dtype=torch.int64)])
    part = DistributedGraph.from_local_edges(edges[:, rank::2], 4000, owner=edges[0] % 2)
    out = gcn_ext.spmm(part, torch.full((2000, 1), 40 - 80 * rank, dtype=torch.float16))
    assert out.dtype == torch.float16
    assert not out.any()


def test_partial_sums_are_not_rounded():
    on_ranks(2, half_hub)


def own_weights(rank, size):
    edges, x, weight = awkward_edges(), torch.randn(NODES, 3), torch.rand(96, requires_grad=True)
    with torch.inference_mode():
        part = DistributedGraph.from_local_edges(edges[:, rank::size], NODES)
    loss = mean_loss(gcn_ext.gcn_aggregate(part, x[part.nodes], weight[rank::size]).square())
    expected = reference.gcn_aggregate(edges, x, weight).square().mean()
    ours, theirs = (torch.autograd.grad(value, weight)[0][rank::size] for value in (loss, expected))
    close(ours, theirs)


def test_a_ranks_own_weights_get_one_process_s_gradient():
    on_ranks(3, own_weights)
