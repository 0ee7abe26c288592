"""Sampling in time. The tests that compare with pyg-lib are skipped without it."""

from collections import Counter

import pytest
import torch
from helpers import hub_edges, random_edges
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

pytest.importorskip("torch_geometric")

import torch_geometric as pyg
from torch_geometric.data import Data, HeteroData

from gcn_ext.pyg import LinkNeighborLoader, NeighborLoader

SIZES = {"user": 7, "item": 5, "shop": 3}
BUYS = "user", "buys", "item"
KINDS = BUYS, ("item", "is_of", "user"), ("user", "knows", "user"), ("shop", "sells", "item")
# Neighbouring times near the second cannot be told apart in float64.
STARTS = st.sampled_from([-4, 2**62])


def timed(is_typed, on_nodes, count, start=0):
    """Many times are equal. Shops and their edges have none."""

    def times(number):
        return start + torch.randint(9, (number,))

    if not is_typed:
        data = Data(edge_index=random_edges(7, count + (count == 7)), num_nodes=7)
        return data.update({"time": times(7 if on_nodes else data.num_edges)})
    data = HeteroData()
    for name, size in SIZES.items():
        data[name].num_nodes = size
        if on_nodes and name != "shop":
            data[name].time = times(size)
    for kind in KINDS:
        data[kind].edge_index = random_edges((SIZES[kind[0]], SIZES[kind[2]]), count)
        if not on_nodes and kind[0] != "shop":
            data[kind].time = times(count)
    return data


def parts(data):
    """The stores of the nodes and of the edges, by type."""
    if isinstance(data, HeteroData):
        return dict(data.node_items()), dict(data.edge_items())
    return {"user": data}, {("user", "knows", "user"): data}


def edge_times(data, kind, on_nodes):
    nodes, edges = parts(data)
    if kind[0] == "shop":
        return None
    return nodes[kind[0]].time[edges[kind].edge_index[0]] if on_nodes else edges[kind].time


def of_users(data, seeds):
    return ("user", seeds) if isinstance(data, HeteroData) else seeds


def by_the_book(data, on_nodes, seeds, times, fanouts):
    """The (tree, node) pairs of each type, and the (source, target, id) of each type of edge."""
    stores, edges = parts(data)
    nodes, found = {name: [] for name in stores}, {kind: [] for kind in edges}
    nodes["user"], done = list(enumerate(seeds)), dict.fromkeys(stores, 0)
    for fanout in fanouts:
        new = {name: list(enumerate(nodes[name]))[done[name] :] for name in nodes}
        done = {name: len(nodes[name]) for name in nodes}
        for kind, store in edges.items():
            (source, target), when = store.edge_index.tolist(), edge_times(data, kind, on_nodes)
            for place, (tree, node) in new[kind[2]]:
                ids = [e for e in range(len(target)) if target[e] == node]
                if when is not None:
                    past = [e for e in ids if int(when[e]) <= times[tree]]
                    ids = sorted(past, key=when.tolist().__getitem__)
                    ids = ids if fanout < 0 else ids[max(len(ids) - fanout, 0) :]
                for e in ids:
                    known, pair = nodes[kind[0]], (tree, source[e])
                    known += [] if pair in known else [pair]
                    found[kind].append([known.index(pair), place, e])
    return nodes, found


def exact_options(data, fanouts):
    """Nothing is left to chance: edges without times are all kept."""
    strategy = "uniform" if set(fanouts) <= {-1} else "last"
    if isinstance(data, HeteroData):
        fanouts = {kind: [-1] * len(fanouts) if kind[0] == "shop" else fanouts for kind in KINDS}
    return {"num_neighbors": fanouts, "temporal_strategy": strategy, "time_attr": "time"}


@st.composite
def cases(draw):
    """The data, whether its times are on the nodes, six seeds' times, and some fanouts."""
    torch.manual_seed(draw(st.integers(0, 999)))
    on_nodes, start = draw(st.booleans()), draw(STARTS)
    data = timed(draw(st.booleans()), on_nodes, draw(st.sampled_from([40, 15, 1, 0])), start)
    fanouts = draw(st.lists(st.sampled_from([2, -1, 1, 5, 0]), min_size=1, max_size=3))
    return data, on_nodes, start + torch.randint(-1, 10, (6,)), fanouts


@given(cases(), st.booleans())
def test_the_latest_neighbours_are_those_of_a_plain_search(case, takes_own_times):
    (data, on_nodes, times, fanouts), seeds = case, torch.randint(7, (6,))
    input_time = None if on_nodes and takes_own_times else times
    times = parts(data)[0]["user"].time[seeds] if input_time is None else times
    options = exact_options(data, fanouts) | {"input_time": input_time, "batch_size": 6}
    (batch,) = NeighborLoader(data, input_nodes=of_users(data, seeds), **options)
    nodes, edges = by_the_book(data, on_nodes, seeds.tolist(), times.tolist(), fanouts)
    for name, store in parts(batch)[0].items():
        assert list(zip(store.batch.tolist(), store.n_id.tolist(), strict=True)) == nodes[name]
    for kind, store in parts(batch)[1].items():
        assert torch.cat([store.edge_index, store.e_id[None]]).t().tolist() == edges[kind]


def link_inputs(data, times):
    kind = BUYS if isinstance(data, HeteroData) else None
    links = random_edges((7, 5), len(times))
    return {"edge_label_index": (kind, links) if kind else links, "edge_label_time": times}


@given(cases(), st.booleans())
def test_a_batch_equals_pyg_libs(case, of_links):
    pytest.importorskip("pyg_lib")
    data, _, times, fanouts = case
    if isinstance(data, HeteroData):  # PyG sorts edges without times by an unstable sort
        data[KINDS[-1]].edge_index = torch.tensor([[0, 2, 2, 1], [4, 0, 3, 1]])
    nodes = {"input_nodes": of_users(data, torch.randint(7, (6,))), "input_time": times}
    options = exact_options(data, fanouts) | (link_inputs(data, times) if of_links else nodes)
    loader = LinkNeighborLoader if of_links else NeighborLoader
    (ours,) = loader(data, batch_size=6, **options)
    (theirs,) = getattr(pyg.loader, loader.__name__)(data, batch_size=6, **options)
    torch.testing.assert_close(ours.to_dict(), theirs.to_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("inputs", ["nodes", "links", "binary", "triplet"])
@given(
    cases(),
    st.sampled_from(["uniform", "weighted", "last"]),
    st.booleans(),
    st.sampled_from(["directional", "induced"]),
)
def test_no_batch_holds_anything_from_the_future(inputs, case, strategy, replace, subgraph_type):
    data, on_nodes, times, fanouts = case
    for store in data.edge_stores:
        store.edge_weight = torch.rand(store.num_edges).round()
    options = {
        "time_attr": "time",
        "temporal_strategy": "last" if strategy == "last" else "uniform",
        "weight_attr": "edge_weight" if strategy == "weighted" else None,
        "replace": replace,
        "subgraph_type": subgraph_type,
        "batch_size": 4,
        "shuffle": True,
    }
    if inputs == "nodes":
        seeds = of_users(data, torch.randint(7, (6,)))
        loader = NeighborLoader(data, fanouts, seeds, times, **options)
    else:
        options["neg_sampling"] = None if inputs == "links" else {"mode": inputs, "amount": 2}
        loader = LinkNeighborLoader(data, fanouts, **link_inputs(data, times), **options)
    for batch in loader:
        limits = times[next(store.input_id for store in batch.stores if "input_id" in store)]
        nodes, edges = parts(batch)
        for kind, store in edges.items():
            sources, targets, (source, target) = nodes[kind[0]], nodes[kind[2]], store.edge_index
            ends = torch.stack([sources.n_id[source], targets.n_id[target]])
            assert torch.equal(ends, parts(data)[1][kind].edge_index[:, store.e_id])
            assert torch.equal(sources.batch[source], targets.batch[target])
            if (when := edge_times(data, kind, on_nodes)) is not None:
                assert (when[store.e_id] <= limits[targets.batch[target]]).all()
        # Only a seed itself can be later than its time.
        for store in nodes.values():
            if on_nodes and "time" in store and "num_sampled_nodes" in store:
                assert (store.time <= limits[store.batch])[store.num_sampled_nodes[0] :].all()


@pytest.mark.parametrize(
    ("options", "chances"),
    [
        ({}, dict.fromkeys(range(6), 1)),
        ({"replace": True}, dict.fromkeys(range(6), 1)),
        ({"replace": True, "weight_attr": "edge_weight"}, {t: t + 1 for t in range(6)}),
        ({"replace": True, "temporal_strategy": "last"}, {3: 1, 4: 1, 5: 1}),
    ],
)
def test_the_past_is_drawn_fairly(options, chances):
    time = torch.randperm(10)
    edges = torch.stack([torch.arange(10), torch.zeros_like(time)])
    data = Data(edge_index=edges, num_nodes=11, time=time.int(), edge_weight=time + 1.0)
    seeds = torch.zeros(2000, dtype=torch.int32)
    loader = NeighborLoader(data, [3], seeds, seeds + 5, time_attr="time", **options)
    counts, total = Counter(loader(range(2000)).time.tolist()), sum(chances.values())
    assert counts.keys() == chances.keys()
    expected = [6000 * chance / total for chance in chances.values()]
    assert chisquare([counts[t] for t in chances], expected).pvalue > 1e-4


@pytest.mark.parametrize("count", [1, 3])
def test_many_long_rows_are_cut_at_the_right_time(threads, count):
    threads(count)
    edges = hub_edges(700, [30_000, 5000, 257])
    data = Data(edge_index=edges, num_nodes=700, time=torch.randint(500, (edges.shape[1],)))
    times = torch.randint(100, 500, (700,))
    batch = NeighborLoader(data, [-1], input_time=times, time_attr="time")(range(700))
    past = (data.time <= times[edges[1]]).nonzero().flatten()
    assert torch.equal(batch.e_id, past[(edges[1] * 500 + data.time)[past].argsort(stable=True)])


def test_an_induced_batch_has_every_past_edge_between_its_nodes():
    data = timed(False, False, 60)
    options = {"time_attr": "time", "temporal_strategy": "last", "subgraph_type": "induced"}
    batch = NeighborLoader(data, [3], [2], torch.tensor([5]), **options)([0])
    kept = torch.isin(data.edge_index, batch.n_id).all(0) & (data.time <= 5)
    assert sorted(batch.e_id.tolist()) == kept.nonzero().flatten().tolist()


def test_as_many_edges_as_nodes_have_their_times_under_an_edges_name():
    data = Data(edge_index=torch.tensor([[1, 0], [0, 1]]), edge_time=torch.tensor([9, 0]))
    data.num_nodes = 2
    loader = NeighborLoader(data, [-1], input_time=torch.tensor([5, 5]), time_attr="edge_time")
    assert loader([0, 1]).e_id.tolist() == [1]


def test_negative_links_join_nodes_that_exist_by_then():
    data = Data(edge_index=random_edges(50, 99), num_nodes=50, time=torch.arange(50))
    links, times = random_edges(9, 40), torch.randint(9, 30, (40,))
    options = {"edge_label_time": times, "time_attr": "time", "neg_sampling": "binary"}
    batch = LinkNeighborLoader(data, [2], links, **options)(range(40))
    assert (batch.time[batch.edge_label_index] <= batch.edge_label_time).all()
    assert batch.time[batch.edge_label_index].max() > 9


def nodes_of(data, inputs=None, input_time=None, **options):
    return NeighborLoader(data, [2], inputs, input_time, **{"time_attr": "time"} | options)


def with_time(time):
    return timed(False, True, 20).update({"time": time})


def typed_with(key, time, on_nodes):
    data = timed(True, on_nodes, 20)
    data[key].time = time
    return data


SEVEN, LINK = torch.arange(7), torch.tensor([[0], [1]])


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: nodes_of(with_time(SEVEN), time_attr="t"), ValueError, "no nodes or edges have"),
        (lambda: nodes_of(with_time(SEVEN / 2)), TypeError, "data.time has dtype torch.float32"),
        (lambda: nodes_of(with_time(SEVEN > 2)), TypeError, "dtype torch.bool"),
        (lambda: nodes_of(with_time(SEVEN.numpy())), TypeError, "data.time is a ndarray"),
        (lambda: nodes_of(with_time(SEVEN[:, None])), ValueError, r"shape \[7, 1\]"),
        (lambda: nodes_of(with_time(SEVEN[1:])), ValueError, "6 times.*7 nodes and 20 edges"),
        (lambda: nodes_of(with_time(SEVEN.where(SEVEN != 3, -(2**63)))), ValueError, r"\[3\].*NaT"),
        (lambda: nodes_of(timed(False, False, 20)), ValueError, "a time in input_time"),
        (lambda: nodes_of(timed(True, True, 20), "shop"), ValueError, "'shop'.*input_time"),
        (lambda: nodes_of(with_time(SEVEN), None, SEVEN / 2), TypeError, "input_time has dtype"),
        (lambda: nodes_of(with_time(SEVEN), [0], [3]), TypeError, "input_time is a list"),
        (lambda: nodes_of(with_time(SEVEN), SEVEN > 4, SEVEN), ValueError, "the 2 input nodes"),
        (lambda: nodes_of(typed_with(BUYS, SEVEN, True), "user"), ValueError, "both nodes and"),
        (lambda: nodes_of(typed_with("item", SEVEN, True), "user"), ValueError, "'item'.*5 nodes"),
        (lambda: nodes_of(typed_with(BUYS, SEVEN, False), "user"), ValueError, "buys.*20 edges"),
        (lambda: nodes_of(with_time(SEVEN), temporal_strategy="first"), ValueError, "or 'last'"),
        (
            lambda: nodes_of(
                with_time(SEVEN).update({"w": torch.ones(20)}),
                temporal_strategy="last",
                weight_attr="w",
            ),
            ValueError,
            "drop weight_attr",
        ),
        (
            lambda: LinkNeighborLoader(with_time(SEVEN), [2], time_attr="time"),
            ValueError,
            "'edge_label_time' is not set",
        ),
        (
            lambda: LinkNeighborLoader(with_time(SEVEN), [2], LINK, None, SEVEN, time_attr="time"),
            ValueError,
            "edge_label_time has shape",
        ),
    ],
)
def test_bad_times(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()
