"""Sampled batches and random walks."""

import io
import pickle

import pytest
import torch
from helpers import awkward_edges, close, hub_edges, random_edges
from hypothesis import given
from hypothesis import strategies as st

from gcn_ext import _C, GCN, GCNConv, Graph, gcn_aggregate, reference, spmm
from gcn_ext._graph.sampling import relation_of, sample
from gcn_ext._nn.gcn import PROPAGATIONS
from gcn_ext.bench._meters import peak_memory
from gcn_ext.training import NeighborSampler, random_walks


@pytest.mark.parametrize("rule", PROPAGATIONS)
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("sparse", [False, True])
def test_without_sampling_a_batch_equals_the_whole_graph(real_device, rule, weighted, sparse):
    edges = awkward_edges(150, 280, real_device)
    weight = torch.rand(286, device=real_device) if weighted else None
    graph, x = Graph.from_edge_index(edges, 150, weight), torch.randn(150, 5, device=real_device)
    model = GCN(5, 6, 3, propagation=rule, bias=True).to(real_device).eval()
    seeds = torch.tensor([149, 3, 1, 40], device=real_device)
    batch = NeighborSampler(graph, [None] * model.hops).sample(seeds)
    assert len(batch.nodes) < 150
    part = model(batch.select(x.to_sparse_csr() if sparse else x), batch)[:4]
    whole = model(x, graph)[seeds]
    close(part, whole)
    gradients = (
        torch.autograd.grad(out.square().sum(), model.parameters()) for out in (part, whole)
    )
    for ours, theirs in zip(*gradients, strict=True):
        close(ours, theirs)


@given(nodes=st.integers(1, 30), count=st.integers(0, 200), fanout=st.integers(1, 6))
def test_a_seed_keeps_that_many_different_edges_of_its_own(real_device, nodes, count, fanout):
    torch.manual_seed(count)
    edges = random_edges(nodes, count, real_device)
    edges = edges.unique(dim=1) if count else edges
    a, seeds = reference.adjacency(edges, nodes).float(), torch.randperm(nodes)[:5].to(real_device)
    batch = NeighborSampler(Graph.from_edge_index(edges, nodes), [fanout]).sample(seeds)
    rows = spmm(batch, batch.select(torch.eye(nodes, device=real_device)))[: len(seeds)]
    assert torch.equal(batch.nodes[: len(seeds)], seeds)
    assert not rows[a[seeds] == 0].any()
    assert torch.equal((rows > 0).sum(1), a[seeds].sum(1).clamp(max=fanout).long())
    close(rows.sum(1), a[seeds].sum(1))


def test_a_sampled_aggregate_is_unbiased():
    edges, x, seeds = hub_edges(40, [30, 12]), torch.eye(40), torch.arange(3)
    weight = torch.rand(edges.shape[1])
    sampler = NeighborSampler(Graph.from_edge_index(edges, 40, weight), [4])
    batches = (sampler.sample(seeds) for _ in range(1000))
    samples = torch.stack([gcn_aggregate(batch, batch.select(x))[:3] for batch in batches])
    error = samples.mean(0) - reference.gcn_aggregate(edges, x, weight)[:3]
    assert (error.abs() <= 4.5 * samples.std(0) / 1000**0.5 + 1e-5).all()


def test_a_steps_memory_does_not_depend_on_the_graph():
    def peak(nodes):
        graph = Graph.from_edge_index(hub_edges(nodes, [nodes] * 3), nodes)
        sampler, model, x = NeighborSampler(graph, [5, 5]), GCN(8, 8, 2), torch.randn(nodes, 8)

        def step():
            batch = sampler.sample(torch.arange(64))
            model(batch.select(x), batch).sum().backward()

        return peak_memory(step, x.device)

    assert peak(200_000) < 1.5 * peak(2000)


@pytest.mark.parametrize(
    ("seeds", "error", "message"),
    [
        ([0, 1, 1], ValueError, "node 1 twice"),
        ([5], IndexError, "holds 5"),
        ([0.5], ValueError, "node ids"),
    ],
)
def test_bad_seeds(seeds, error, message):
    with pytest.raises(error, match=message):
        NeighborSampler(Graph.from_edge_index(random_edges(5, 9), 5), [2]).sample(seeds)


@pytest.mark.parametrize(
    ("fanouts", "error", "message"),
    [
        ([2, 0], ValueError, r"\[1\] is 0"),
        ([-1], ValueError, "None for all"),
        ([1.5], TypeError, "is 1.5"),
        (3, TypeError, "a list"),
    ],
)
def test_bad_fanouts(fanouts, error, message):
    with pytest.raises(error, match=message):
        NeighborSampler(Graph.from_edge_index(random_edges(5, 9), 5), fanouts)


def test_a_batch_has_edges_and_selects_labels(real_device):
    edges, y = random_edges(90, 400, real_device), torch.arange(90, device=real_device) * 2
    sampler = NeighborSampler(Graph.from_edge_index(edges, 90), [None])
    batch = sampler.sample(torch.tensor([7, 3]))
    wanted = edges[:, (edges[1] == 7) | (edges[1] == 3)]
    assert sorted(batch.nodes[batch.edge_index].t().tolist()) == sorted(wanted.t().tolist())
    assert torch.equal(batch.select(y), batch.nodes * 2)
    assert batch.select(torch.ones(90, 2, 3)).shape == (len(batch.nodes), 2, 3)
    assert sampler.sample([]).edge_index.shape == (2, 0)
    with pytest.raises(ValueError, match="each of the 90 nodes"):
        batch.select(y[1:])


@pytest.mark.parametrize("weighted", [False, True])
def test_a_pickled_batch_is_small_and_keeps_every_rule(weighted):
    edges = awkward_edges(20_000, 60_000)
    graph = Graph.from_edge_index(edges, 20_000, torch.rand(60_006) if weighted else None)
    sampler = pickle.loads(pickle.dumps(NeighborSampler(graph, [None, None])))
    seeds, x, file = torch.arange(4), torch.randn(20_000, 3), io.BytesIO()
    torch.save(sampler.sample(seeds), file)
    assert file.tell() < 10_000
    batch = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    models = [GCN(3, 4, 2, propagation=rule).eval() for rule in PROPAGATIONS if rule != "chebyshev"]
    for model in [*models, GCNConv(3, 2), GCNConv(3, 2, improved=weighted, aggr="mean")]:
        close(model(batch.select(x), batch)[:4], model(x, graph)[:4])
    with pytest.raises(ValueError, match="format version 2"):
        batch.__setstate__({"version": 2})


@given(
    st.sampled_from(["rowptr", "col"]),
    st.integers(0, 6),
    st.sampled_from([-(2**31), -1, 41, 2**31 - 1]),
    st.booleans(),
)
def test_the_native_sampler_checks_each_index(array, place, value, induced):
    relation = relation_of(random_edges(6, 40), [6], 0, 0)
    getattr(relation, array)[place] = value
    with pytest.raises(IndexError, match="out of range"):
        sample(
            [6], [relation], [[0 if induced else -1]], [(0, torch.arange(6))], 1, induced=induced
        )
    if array == "rowptr":
        with pytest.raises(IndexError, match="out of range"):
            _C.cpu.cumulate(relation.rowptr, relation.col, torch.ones(40))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"node_counts": [7]}, "rowptr has shape"),
        ({"node_counts": [-1]}, "node count is -1"),
        ({"seeds": [(1, torch.arange(2))]}, "no node type 1"),
        ({"seeds": [(0, torch.tensor([2**32]))]}, "seed is node 4294967296"),
        ({"hops": 2}, "one fanout"),
        ({"fanouts": []}, "out of range"),
        ({"source_type": -1}, "no node type -1"),
        ({"order": torch.arange(3)}, "one length"),
        ({"weight": torch.ones(40), "cumulative": torch.ones(3)}, "cumulative has shape"),
    ],
)
def test_the_native_sampler_checks_each_size(change, message):
    relation = relation_of(random_edges(6, 40), [6], 0, 0)
    given = {"node_counts": [6], "fanouts": [[2]], "seeds": [(0, torch.arange(2))], "hops": 1}
    if set(change) <= set(given):
        given |= change
    else:
        relation = relation._replace(**change)
    with pytest.raises((IndexError, ValueError), match=message):
        sample(relations=[relation], **given)


@pytest.mark.parametrize("weighted", [False, True])
def test_a_walks_steps_follow_the_weights(real_device, weighted):
    edges = awkward_edges(8, 20, real_device)
    weight = torch.rand(26, device=real_device) * (edges[1] != 2) if weighted else None
    a = reference.adjacency(edges, 8, weight).double()
    a += (a.sum(1) == 0).diag()  # a walk with nowhere to go stays
    starts = torch.arange(8, device=real_device).repeat(4000)
    walks = random_walks(Graph.from_edge_index(edges, 8, weight), starts, 3)
    assert torch.equal(walks[:, 0], starts)
    steps = torch.stack([walks[:, 1:].flatten(), walks[:, :-1].flatten()])
    seen = reference.adjacency(steps, 8).double()
    assert not seen[a == 0].any()
    assert (seen / seen.sum(1, True) - a / a.sum(1, True)).abs().max() < 0.03


def test_walks_need_weights_that_are_chances():
    graph = Graph.from_edge_index(torch.tensor([[0], [1]]), 2, torch.tensor([-1.0]))
    with pytest.raises(ValueError, match="not negative"):
        random_walks(graph, torch.tensor([0]), 2)
