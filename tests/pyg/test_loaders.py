"""NeighborLoader and LinkNeighborLoader, and through them the native sampler."""

import importlib
import inspect
import itertools
import math
import pickle
import re
import runpy
import shutil
from collections import Counter

import pytest
import torch
from helpers import ROOT, awkward_edges, close, hub_edges, random_edges
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

pytest.importorskip("torch_geometric")

import torch_geometric as pyg
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import GraphConv, GraphSAGE, HeteroConv
from torch_geometric.sampler.base import NumNeighbors
from torch_geometric.utils import k_hop_subgraph, subgraph, to_undirected

from gcn_ext import _C
from gcn_ext.pyg import LinkNeighborLoader, NeighborLoader, _gather, accelerate

CITES, WRITES, NAMES = (
    ("paper", "cites", "paper"),
    ("author", "writes", "paper"),
    ("paper", "names", "author"),
)


def graph(nodes=60, count=200, edges=None):
    edges = awkward_edges(nodes, count) if edges is None else edges
    weight = torch.rand(edges.shape[1])
    return Data(torch.randn(nodes, 4), edges, y=torch.arange(nodes), edge_weight=weight)


def papers():
    data = HeteroData()
    data["paper"].x, data["author"].x = torch.randn(70, 4), torch.randn(45, 4)
    data["venue"].num_nodes = 3
    for kind in CITES, WRITES, NAMES:
        sizes = data[kind[0]].num_nodes, data[kind[2]].num_nodes
        data[kind].edge_index, data[kind].edge_weight = random_edges(sizes, 130), torch.rand(130)
    return data


def one_batch(data, fanouts, seeds, **options):
    count = len(seeds[1] if isinstance(seeds, tuple) else seeds)
    (batch,) = NeighborLoader(data, fanouts, seeds, batch_size=count, **options)
    return batch


def whole_edges(edge_index, sources, targets=None):
    return torch.stack(
        [sources[edge_index[0]], (sources if targets is None else targets)[edge_index[1]]]
    )


def by_the_book(edges, seeds, hops, disjoint):
    """Breadth-first search: the (tree, node) pairs, and the (source, target, id) of each edge."""
    nodes, found, done = [(i * disjoint, seed) for i, seed in enumerate(seeds)], [], 0
    for _ in range(hops):
        frontier, done = list(enumerate(nodes))[done:], len(nodes)
        for (place, (tree, node)), (e, (source, target)) in itertools.product(
            frontier, enumerate(edges)
        ):
            if target == node:
                nodes += [] if (tree, source) in nodes else [(tree, source)]
                found.append([nodes.index((tree, source)), place, e])
    return nodes, found


@pytest.mark.parametrize("ours", [NeighborLoader, LinkNeighborLoader])
def test_the_arguments_are_pygs(ours):
    def arguments(loader):
        return [(p.name, p.default) for p in inspect.signature(loader).parameters.values()]

    theirs = getattr(pyg.loader, ours.__name__)
    assert issubclass(ours, theirs)
    assert arguments(ours) == arguments(theirs)


# Places come from an array, from a hash table that gives way to one, or from a hash table.
@given(
    st.sampled_from([12, 4000, 20_000]),
    st.integers(0, 60),
    st.lists(st.integers(0, 11), min_size=1, max_size=40),
    st.integers(0, 3),
    st.booleans(),
)
def test_a_full_fanout_is_a_breadth_first_search(nodes, count, seeds, hops, disjoint):
    torch.manual_seed(count)
    names = torch.randperm(nodes)[:12]
    edges, seeds = names[random_edges(12, count)], names[seeds]
    batch = one_batch(
        Data(edge_index=edges, num_nodes=nodes), [-1] * hops, seeds, disjoint=disjoint
    )
    expected, found = by_the_book(edges.t().tolist(), seeds.tolist(), hops, disjoint)
    assert batch.n_id.tolist() == [node for _, node in expected]
    assert torch.cat([batch.edge_index, batch.e_id[None]]).t().tolist() == found
    assert (
        batch.batch.tolist() == [tree for tree, _ in expected] if disjoint else batch.batch is None
    )


@given(
    st.integers(0, 900),
    st.lists(st.sampled_from([-1, 0, 1, 3, 40]), min_size=1, max_size=3),
    st.booleans(),
    st.booleans(),
    st.booleans(),
)
def test_each_node_keeps_that_many_of_its_own_edges(count, fanouts, replace, disjoint, weighted):
    torch.manual_seed(count)
    data, seeds = graph(50, edges=hub_edges(50, [count, count // 9])), torch.tensor([1, 0, 49])
    data.edge_weight **= 30
    options = {
        "replace": replace,
        "disjoint": disjoint,
        "weight_attr": "edge_weight" if weighted else None,
    }
    batch = one_batch(data, fanouts, seeds, **options)
    assert torch.equal(whole_edges(batch.edge_index, batch.n_id), data.edge_index[:, batch.e_id])
    assert torch.equal(batch.edge_weight, data.edge_weight[batch.e_id])
    assert torch.equal(batch.x, data.x[batch.n_id])
    assert torch.equal(batch.n_id[:3], seeds)

    source, target = batch.edge_index
    tree = batch.batch if disjoint else torch.zeros_like(batch.n_id)
    assert torch.equal(tree[source], tree[target])
    assert len((tree * 50 + batch.n_id).unique()) == batch.num_nodes
    assert replace or len((target * data.num_edges + batch.e_id).unique()) == batch.num_edges
    degrees = data.edge_index[1].bincount(minlength=50)[batch.n_id].split(batch.num_sampled_nodes)
    expected = [
        d if n < 0 else (d > 0) * n if replace else d.clamp(max=n)
        for d, n in zip(degrees, [*fanouts, 0], strict=True)
    ]
    assert torch.equal(target, torch.repeat_interleave(torch.cat(expected)))
    assert batch.num_sampled_edges == [int(counts.sum()) for counts in expected[:-1]]


def draws(weights, fanout, times=6000, **options):
    """Each row is what one seed drew. All of them have the same neighbours."""
    edges = torch.cartesian_prod(torch.arange(len(weights)), torch.arange(2)).t()
    edges = edges[:, torch.randperm(edges.shape[1])]
    data = Data(
        edge_index=edges,
        num_nodes=len(weights),
        w=torch.tensor(weights, dtype=torch.float64)[edges[0]],
    )
    batch = one_batch(data, [fanout], torch.arange(times) % 2, **options)
    return batch.n_id[batch.edge_index[0]].view(times, fanout)


def assert_chances(found, chances):
    counts, possible = Counter(found), {key: p for key, p in chances.items() if p > 1e-9}
    assert set(counts) <= set(possible)
    expected = [len(found) * p / sum(possible.values()) for p in possible.values()]
    assert chisquare([counts[key] for key in possible], expected).pvalue > 1e-4


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("weights", [None, [1, 2, 0, 4, 8], [1, 3, 40, 2, 1], [1, 1e30, 2, 3, 0]])
def test_each_set_of_neighbours_is_as_likely_as_its_weights_say(weights, replace):
    attribute, weights = weights and "w", weights or [1] * 6
    chances = Counter()
    for drawn in itertools.product(range(len(weights)), repeat=3):
        left, chance = list(weights), 1.0
        for node in drawn:
            chance *= left[node] / sum(left)
            left[node] *= replace
        chances[tuple(sorted(drawn))] += chance
    rows = draws(weights, 3, replace=replace, weight_attr=attribute).sort().values
    found = list(map(tuple, rows.tolist()))
    # The test needs several expected of each, so the rarest count as one.
    rare = {key for key, chance in chances.items() if 1e-9 < chance < 2e-3}
    chances["rare"] = sum(chances.pop(key) for key in rare)
    if len([p for p in chances.values() if p > 1e-9]) == 1:
        assert set(found) == {chances.most_common(1)[0][0]}
    else:
        assert_chances(["rare" if key in rare else key for key in found], chances)


@pytest.mark.parametrize("heavy", [None, 1, 1e30])
def test_a_large_fanout_is_as_fair(heavy):
    rows = draws([heavy or 1] + [1] * 99, 40, 1000, weight_attr=heavy and "w")
    assert (rows.sort().values.diff() > 0).all()
    counts = rows.flatten().bincount()
    assert heavy != 1e30 or counts[0] == 1000
    assert (counts[1:] - counts[1:].double().mean()).abs().max() < 4.5 * math.sqrt(1000 * 0.4 * 0.6)


def test_edges_of_weight_zero_only_fill_up():
    rows = draws([0, 0, 5, 0], 2, weight_attr="w")
    assert (rows[:, 0] == 2).all()
    assert_chances(rows[:, 1].tolist(), {0: 1, 1: 1, 3: 1})
    assert_chances(draws([0, 0], 1, weight_attr="w", replace=True)[:, 0].tolist(), {0: 1, 1: 1})


@pytest.mark.parametrize(
    "options", [{}, {"replace": True}, {"weight_attr": "edge_weight"}, {"disjoint": True}]
)
def test_a_batch_depends_on_the_seed_and_not_on_the_threads(threads, options):
    loader = NeighborLoader(graph(8000, 100_000), [9, 2], **options)

    def sample(seed, count):
        threads(count)
        torch.manual_seed(seed)
        batch = loader(torch.arange(6000))
        return torch.cat([batch.n_id, batch.e_id, *batch.edge_index]).tolist()

    assert sample(0, 1) == sample(0, 2) == sample(0, 5) != sample(1, 1)


def test_workers_have_their_own_streams():
    data, seeds = graph(edges=hub_edges(60, [500])), torch.zeros(4, dtype=torch.int64)
    loader = NeighborLoader(data, [20], seeds, num_workers=2)

    def epoch():
        return [tuple(batch.e_id.tolist()) for batch in loader]

    torch.manual_seed(3)
    first, second = epoch(), epoch()
    assert len({*first, *second}) == 8
    torch.manual_seed(3)
    assert epoch() == first


def test_a_sampler_can_be_sent_to_a_spawned_worker():
    data = graph()
    loader = NeighborLoader(data, [-1], weight_attr="edge_weight")
    before = loader([0, 1]).e_id
    for tensor in loader.node_sampler.relations[0]:
        if isinstance(tensor, torch.Tensor):
            tensor.share_memory_()
    for twin in loader, pickle.loads(pickle.dumps(loader)):
        assert torch.equal(twin([0, 1]).e_id, before)


@pytest.mark.parametrize(
    "options", [{}, {"disjoint": True}, {"subgraph_type": "induced"}, {"replace": True}]
)
def test_with_full_fanouts_the_seeds_get_the_whole_graphs_outputs(options):
    data, model = graph(200, 420), GraphSAGE(4, 8, 3)
    expected = model(data.x, data.edge_index)
    accelerate(model)
    mask = torch.rand(200) < 0.1
    for batch in NeighborLoader(data, [-1] * 3, mask, batch_size=8, shuffle=True, **options):
        seeds = batch.n_id[: batch.batch_size]
        assert mask[seeds].all()
        assert torch.equal(batch.input_id, seeds)
        assert len(batch.n_id.unique()) < 200
        counts = batch.get("num_sampled_nodes"), batch.get("num_sampled_edges")
        trimmed = model(batch.x, batch.edge_index, None, None, None, None, *counts)
        close(trimmed[: len(seeds)], expected[seeds])
        close(model(batch.x, batch.edge_index)[: len(seeds)], expected[seeds])


@pytest.mark.parametrize(
    ("workers", "kind"),
    [(0, "directional"), (1, "directional"), (0, "induced"), (0, "bidirectional")],
)
def test_the_layers_do_not_sort_a_batch_again(monkeypatch, workers, kind):
    (batch,) = NeighborLoader(
        graph(200, 900), [4, 3, 2], range(9), batch_size=9, num_workers=workers, subgraph_type=kind
    )
    was_sorted, compress = [], _C.cpu.compress
    monkeypatch.setattr(
        _C.cpu, "compress", lambda *given: was_sorted.append(given[-1]) or compress(*given)
    )
    counts = batch.get("num_sampled_nodes"), batch.get("num_sampled_edges")
    accelerate(GraphSAGE(4, 8, 3))(batch.x, batch.edge_index, None, None, None, None, *counts)
    assert was_sorted == [True] * (3 if kind == "directional" else 1)


def test_an_induced_batch_has_every_edge_between_its_nodes():
    data, seeds = graph(), torch.tensor([5, 1, 30])
    batch = one_batch(data, [2, 2], seeds, subgraph_type="induced")
    kept = subgraph(batch.n_id, data.edge_index, num_nodes=60, return_edge_mask=True)[2]
    assert batch.e_id.sort().values.tolist() == kept.nonzero().flatten().tolist()
    assert torch.equal(whole_edges(batch.edge_index, batch.n_id), data.edge_index[:, batch.e_id])

    with pytest.warns(UserWarning, match="deprecated"):
        trees = one_batch(data, [-1, -1], seeds, directed=False, disjoint=True)
    for tree, seed in enumerate(seeds.tolist()):
        kept = k_hop_subgraph(seed, 2, data.edge_index, num_nodes=60)[3]
        own = (trees.batch[trees.edge_index] == tree).all(0)
        assert trees.e_id[own].sort().values.tolist() == kept.nonzero().flatten().tolist()


def test_a_bidirectional_batch_has_each_edge_both_ways():
    data = graph()
    one_way, both = (
        one_batch(data, [-1], [3, 4], subgraph_type=kind)
        for kind in ("directional", "bidirectional")
    )
    assert sorted(both.edge_index.t().tolist()) == to_undirected(one_way.edge_index).t().tolist()


@pytest.mark.parametrize("disjoint", [False, True])
def test_a_heterogeneous_batch_gives_the_whole_graphs_outputs(disjoint):
    data = papers()
    layers = [HeteroConv({kind: GraphConv(4, 4) for kind in data.edge_types}) for _ in range(2)]

    def model(given):
        x = given.x_dict
        for layer in layers:
            x = layer(x, given.edge_index_dict, given.edge_weight_dict)
        return x["author"]

    batch = one_batch(data, [-1, -1], ("author", [7, 2, 40]), disjoint=disjoint)
    assert isinstance(batch, HeteroData)
    assert (batch["author"].batch_size, batch["author"].input_id.tolist()) == (3, [0, 1, 2])
    assert (batch["venue"].num_nodes, batch["venue"].num_sampled_nodes) == (0, [0, 0, 0])
    close(model(batch)[:3], model(data)[[7, 2, 40]])


@pytest.mark.parametrize(
    "fanouts",
    [{CITES: [2, 0], WRITES: [1, 1], NAMES: [1, 1]}, NumNeighbors({CITES: [2, 0]}, [1, 1])],
)
def test_each_edge_type_has_its_own_fanouts_and_weights(fanouts):
    data = papers()
    data[WRITES].w = (torch.arange(130) % 2).float()
    batch = one_batch(data, fanouts, ("paper", torch.arange(30)), weight_attr="w")
    for kind, most in (CITES, 2), (WRITES, 1), (NAMES, 1):
        edges, ends = batch[kind], (batch[kind[0]].n_id, batch[kind[2]].n_id)
        assert torch.equal(
            whole_edges(edges.edge_index, *ends), data[kind].edge_index[:, edges.e_id]
        )
        assert edges.edge_index[1].bincount().max() == most
        assert sum(edges.num_sampled_edges) == edges.num_edges
    assert batch[CITES].num_sampled_edges[1] == batch[NAMES].num_sampled_edges[0] == 0
    weightless = data[WRITES].edge_index[1, batch[WRITES].e_id[batch[WRITES].w == 0]]
    assert not torch.isin(weightless, data[WRITES].edge_index[1, 1::2]).any()


@pytest.mark.parametrize("kind", [None, CITES, WRITES])
@pytest.mark.parametrize("disjoint", [False, True])
@pytest.mark.parametrize("negatives", [None, "binary", "triplet"])
def test_a_link_batch_holds_its_links_and_their_neighbours(kind, disjoint, negatives):
    data = papers() if kind else graph()
    links = (data[kind] if kind else data).edge_index[:, :24]
    loader = LinkNeighborLoader(
        data,
        [-1],
        (kind, links) if kind else links,
        disjoint=disjoint,
        batch_size=12,
        shuffle=True,
        neg_sampling=negatives and {"mode": negatives, "amount": 2},
    )
    assert len(loader) == 2
    for batch in loader:
        edges, sources, targets = (
            (batch[key] for key in (kind, kind[0], kind[2])) if kind else [batch] * 3
        )
        if negatives == "triplet":
            assert targets.dst_neg_index.shape == (12, 2)
            ends = torch.stack([sources.src_index, targets.dst_pos_index])
        else:
            assert not negatives or edges.edge_label.tolist() == [1] * 12 + [0] * 24
            ends = edges.edge_label_index[:, :12]
        assert torch.equal(whole_edges(ends, sources.n_id, targets.n_id), links[:, edges.input_id])
        assert torch.isin(edges.input_id, edges.e_id).all()
        if disjoint:
            assert (
                sources.batch[ends[0]].tolist() == targets.batch[ends[1]].tolist() == [*range(12)]
            )


def test_graphs_without_edges():
    batch = one_batch(Data(num_nodes=9), [3], [4, 2])
    assert (batch.n_id.tolist(), batch.num_sampled_nodes) == ([4, 2], [2, 0])
    links = ("paper", "paper"), torch.tensor([[1], [5]])
    (batch,) = LinkNeighborLoader(HeteroData(paper={"num_nodes": 9}), [], links)
    assert batch["paper"].n_id.tolist() == [1, 5]


def test_the_hooks_and_types_of_pygs_loaders():
    data, seen = graph(edges=awkward_edges(60).int()), []
    loader = NeighborLoader(
        data,
        [0],
        transform=lambda batch: [batch],
        filter_per_worker=False,
        transform_sampler_output=lambda out: seen.append(len(out.edge)) or out,
    )
    loader.node_sampler.num_neighbors = [1]
    (batch,) = loader([1])
    assert (seen, batch.edge_index.dtype, repr(loader)) == ([1], torch.int32, "NeighborLoader()")


def changed(data, **attributes):
    return data.update(attributes)


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda d: NeighborLoader(d, [2], [3, 60]), IndexError, "input_nodes holds 60"),
        (lambda d: NeighborLoader(d, [2], [-1]), IndexError, "input_nodes holds -1"),
        (lambda d: NeighborLoader(d, [2], d.x[0]), ValueError, "input_nodes is torch.float32"),
        (
            lambda d: NeighborLoader(papers(), [2], ("author", [45])),
            IndexError,
            "'author', holds 45",
        ),
        (lambda d: NeighborLoader(papers(), [2], ("book", [0])), ValueError, "no node type 'book'"),
        (
            lambda d: LinkNeighborLoader(d, [2], torch.tensor([[0], [77]])),
            IndexError,
            r"index\[1\] holds 77",
        ),
        (lambda d: NeighborLoader(d, [2, -2]), ValueError, r"num_neighbors\[1\] is -2"),
        (lambda d: NeighborLoader(d, [2.5]), TypeError, r"num_neighbors\[0\] is 2.5"),
        (lambda d: NeighborLoader(d, [None]), TypeError, "or -1 for all"),
        (lambda d: NeighborLoader(d, 5), TypeError, "num_neighbors is 5; it must be a list"),
        (
            lambda d: NeighborLoader(papers(), {CITES: [-3]}, "paper"),
            ValueError,
            r"cites.*\[0\] is -3",
        ),
        (lambda d: NeighborLoader(papers(), {CITES: [3]}, "paper"), ValueError, "Missing.*writes"),
        (lambda d: NeighborLoader(d, [10**12], replace=True)([1]), ValueError, "smaller fanouts"),
        (lambda d: NeighborLoader(changed(d, x=d.x[:9]), [2]), IndexError, "there are 9 nodes"),
        (lambda d: NeighborLoader(d, [2], weight_attr="w"), ValueError, "no edges have"),
        (lambda d: NeighborLoader(d, [2], weight_attr="y"), ValueError, r"'y' cannot.*\[60\]"),
        (
            lambda d: NeighborLoader(changed(d, w=-d.edge_weight), [2], weight_attr="w"),
            ValueError,
            "edge 0 a weight of -",
        ),
        (
            lambda d: NeighborLoader(changed(d, w=d.edge_weight / 0), [2], weight_attr="w"),
            ValueError,
            "weight of inf",
        ),
        (
            lambda d: NeighborLoader(
                changed(d, w=d.edge_weight.double() + 1e308), [2], weight_attr="w"
            ),
            ValueError,
            "overflow",
        ),
        (lambda d: NeighborLoader(d, [2], subgraph_type="all"), ValueError, "'all' is not"),
        (lambda d: NeighborLoader(d.edge_index, [2]), TypeError, "data is a Tensor"),
        (lambda d: NeighborLoader(d, [2], input_time=d.y), ValueError, "'input_time' is set"),
        (lambda d: NeighborLoader((d, d), [2]), NotImplementedError, "FeatureStore"),
        (lambda d: NeighborLoader(changed(d, adj=d.x), [2]), ValueError, "edge_index or adj_t"),
    ],
)
def test_bad_input(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake(graph())


def test_the_benchmark_computes_the_models_outputs(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    data, model = graph(200, 900), GraphSAGE(4, 8, 3)
    batch = one_batch(data, [3, 3, 3], [0, 1, 2])
    expected = model(batch.x, batch.edge_index)[:3]
    close(importlib.import_module("sampling").seed_outputs(accelerate(model), batch), expected)


def test_the_example_learns(data, tmp_path, capsys):
    shutil.copytree(
        data / "planetoid/Cora/raw", tmp_path / "Cora/raw", copy_function=shutil.copyfile
    )
    runpy.run_path(str(ROOT / "examples/mini_batches.py"))["main"](str(tmp_path), 2, 0, "cpu")
    assert float(re.search(r"test accuracy: ([\d.]+)", capsys.readouterr().out)[1]) > 80


@pytest.mark.parametrize("is_typed", [False, True])
def test_large_features_are_gathered_like_small_ones(monkeypatch, is_typed):
    data, advised = papers() if is_typed else graph(), []
    store = data["paper"] if is_typed else data
    store.codes = torch.randint(9, (store.num_nodes, 2, 3), dtype=torch.int16)
    store.learned, store.table = torch.randn(store.num_nodes, 3).requires_grad_(), torch.ones(7, 7)
    loader = NeighborLoader(data, [-1], "paper" if is_typed else None, transform=type(data).to_dict)
    expected = loader([5, 1, 8])
    monkeypatch.setattr(_gather, "_LARGE_BYTES", 1)
    monkeypatch.setattr(_C.cpu, "prefer_huge_pages", advised.append)
    torch.testing.assert_close(loader([5, 1, 8]), expected, rtol=0, atol=0)
    assert len(advised) == 2 + is_typed
