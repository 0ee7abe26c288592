"""gcn_ext.pyg.DataLoader gives what PyG's gives."""

import inspect
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import Tensor
from torch.utils.data import IterableDataset, Subset, get_worker_info

pytest.importorskip("torch_geometric")
from torch_geometric import EdgeIndex, loader
from torch_geometric.data import Batch, Data, HeteroData, InMemoryDataset, TemporalData

from gcn_ext import _C
from gcn_ext._graph import cache
from gcn_ext.pyg import DataLoader, _internals


def assert_same(found, expected):
    """In type and order too, down to what `to_data_list` reads."""
    assert type(found) is type(expected)
    if isinstance(expected, (Data, HeteroData, TemporalData)):
        for a, b in zip(found.stores, expected.stores, strict=True):
            assert_same(*({**vars(store), "_parent": None} for store in (a, b)))
    elif isinstance(expected, dict):
        assert set(found) == set(expected)
        orders = [[key for key in each if str(key)[0] != "_"] for each in (found, expected)]
        assert orders[0] == orders[1]
        for key in expected:
            assert_same(found[key], expected[key])
    elif isinstance(expected, (list, tuple)):
        for a, b in zip(found, expected, strict=True):
            assert_same(a, b)
    elif isinstance(expected, Tensor):
        assert found.requires_grad == expected.requires_grad
        torch.testing.assert_close(found.data, expected.data, rtol=0, atol=0)
    else:
        assert np.array_equal(found, expected)


def epochs(kind, dataset, size=3, **options):
    torch.manual_seed(1)
    batches = kind(dataset, size, shuffle=True, **options)
    assert batches.dataset is dataset
    return [*batches, *batches, torch.rand(1)]


def compare(make, size=3, **options):
    """Each side gets its own dataset, since PyG's loader makes one keep its items."""
    datasets = [torch.manual_seed(0) and make() for _ in range(2)]
    found = epochs(DataLoader, datasets[0], size, **options)
    assert_same(found, epochs(loader.DataLoader, datasets[1], size, **options))
    return found[0]


def packed(graphs, transform=None):
    dataset = InMemoryDataset(transform=transform)
    dataset.data, dataset.slices = dataset.collate(graphs)
    return dataset


def ids(nodes, *shape):
    return torch.randint(max(nodes, 1), shape)


def molecule(nodes, kind=Data):
    edges = 2 * nodes
    return kind(torch.randn(nodes, 3), ids(nodes, 2, edges), torch.randn(edges, 2), torch.randn(1))


def molecules(kind=Data):
    return [molecule(nodes, kind) for nodes in (4, 1, 0, 7, 3, 5, 2)]


def typed(users):
    graph = HeteroData(label=torch.randn(1, 2), name=f"shop {users}")
    graph["user"].x, graph["item"].num_nodes = torch.randn(users, 2), users + 2
    graph["item"].rating = torch.rand(users + 2)
    buys = graph["user", "buys", "item"]
    buys.edge_index = torch.stack([ids(users, 2 * users), ids(users + 2, 2 * users)])
    buys.price = torch.rand(2 * users)
    graph["user", "knows", "user"].edge_index = ids(users, users, 2).t()
    return graph


def shops():
    return [typed(users) for users in (2, 5, 1, 3, 4)]


FORMS = pytest.mark.parametrize("form", [list, packed])
ATTRIBUTES = {
    "x": lambda n: torch.randn(n, 3),
    "pos": lambda n: torch.randn(3, n, dtype=torch.float64).t(),
    "feat": lambda n: torch.randn(n + 1, 2, 6).half()[:, :, ::2],
    "node_mask": lambda n: torch.rand(n) < 0.5,
    "num_nodes": lambda n: n,
    "edge_index": lambda n: ids(n, 2, 2 * n),
    "edge_label_index": lambda n: ids(n, n, 2).t(),
    "face": lambda n: ids(n, 3, n).int(),
    "far_index": lambda n: ids(n, 2) + 100,
    "root_index": lambda n: torch.tensor(n // 2),
    "float_index": lambda n: torch.rand(n),
    "cluster_batch": lambda n: ids(3, n + 1),
    "y": lambda n: torch.tensor(n / 2),
    "weight": lambda n: torch.ones(1, 1, dtype=torch.uint8).expand(n, 4),
    "nothing": lambda n: torch.empty(n, 0),
    "promoted": lambda n: torch.ones(n, dtype=torch.float32 if n % 2 else torch.int64),
    "negated": lambda n: torch.randn(n, dtype=torch.complex64).conj().imag,
    "conjugate": lambda n: torch.randn(n, dtype=torch.complex64).conj(),
    "learned": lambda n: torch.randn(n, requires_grad=True),
    "ptr": lambda n: torch.tensor([0, n]),
    "smiles": lambda n: "C" * n,
    "count": lambda n: n,
    "charge": lambda n: n / 3,
    "array": np.arange,
    "tags": lambda n: ["a", "b"],
    "views": lambda n: [torch.randn(n, 2), torch.randn(1)],
    "nested": lambda n: {"a": torch.randn(n), "b_index": ids(n, 2)},
}
NAMES = st.sampled_from(list(ATTRIBUTES))


@pytest.mark.filterwarnings("ignore:Unable to accurately infer")
@settings(max_examples=80)
@given(
    sizes=st.lists(st.integers(0, 5), min_size=1, max_size=6),
    counter=st.sampled_from(["x", "pos", "node_mask", "num_nodes"]),
    names=st.lists(NAMES, max_size=6),
    followed=st.lists(NAMES, max_size=2),
    excluded=st.lists(NAMES, max_size=2),
    form=st.sampled_from([list, packed]),
    size=st.integers(1, 4),
)
def test_any_attributes(sizes, counter, names, followed, excluded, form, size):
    def make():
        graphs = [Data() for _ in sizes]
        for graph, nodes in zip(graphs, sizes, strict=True):
            for name in (*names, counter):
                graph[name] = ATTRIBUTES[name](nodes)
        return form(graphs)

    compare(make, size, follow_batch=followed, exclude_keys=excluded)


@FORMS
@pytest.mark.parametrize("graphs", [molecules, shops])
@pytest.mark.parametrize("has_exchange", [True, False], ids=["new torch", "old torch"])
def test_plain_graphs_need_none_of_pygs_collation(form, graphs, has_exchange, monkeypatch):
    if not has_exchange:
        monkeypatch.setattr(Tensor, "__dlpack_c_exchange_api__", None, raising=False)
    monkeypatch.setattr(_internals, "collate_attribute", None)
    options = {"follow_batch": ["x", "price"], "exclude_keys": ["edge_attr"]}
    batch = compare(lambda: form(graphs()), **options)
    assert len(batch.to_data_list()) == 3
    dataset = form(graphs())
    monkeypatch.setattr(loader.dataloader, "Batch", None)
    list(DataLoader(dataset, 2))
    assert getattr(dataset, "_data_list", None) is None


@FORMS
def test_graphs_of_every_size_and_kind_of_tensor(form, threads):
    threads(2)
    compare(lambda: form([molecule(nodes) for nodes in (50_000, 3, 60_000)]))

    def special(nodes):
        index = EdgeIndex(ids(nodes, 2, 5), sparse_size=(nodes, nodes))
        return Data(torch.randn(nodes, 1), index, adj=torch.eye(nodes).to_sparse())

    compare(lambda: [special(nodes) for nodes in (2, 3, 4)])


class Pair(Data):
    def __inc__(self, key, value, *args, **kwargs):
        if key == "links":
            return torch.tensor([[self.num_nodes], [len(self.other)]])
        return len(self.other) if key == "other_index" else super().__inc__(key, value, *args)

    def __cat_dim__(self, key, value, *args, **kwargs):
        dims = {"links": 1, "signal": 1, "summary": None}
        return dims[key] if key in dims else super().__cat_dim__(key, value, *args)


class Named(Data):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.source = "made up"


@FORMS
def test_subclasses(form):
    def pairs():
        graphs = molecules(Pair)
        for others, graph in enumerate(graphs, 1):
            graph.other, graph.other_index = torch.randn(others, 2), ids(others, 2, 4)
            graph.links, graph.signal = ids(1, 2, 3), torch.randn(2, others, 3)
            graph.summary = torch.randn(4)
        return form(graphs)

    compare(pairs, follow_batch=["other"])
    compare(lambda: form(molecules(Named)))


class Counted(Data):
    def __inc__(self, key, value, *args, **kwargs):
        return len(value) if key == "place" else super().__inc__(key, value, *args)


@FORMS
@pytest.mark.parametrize("kind", [Data, Counted])
def test_odd_names_and_numbers(form, kind):
    def graphs():
        return form([g.update({3: torch.ones(2), "place": ids(9)}) for g in molecules(kind)])

    compare(graphs)
    compare(graphs, follow_batch="place", exclude_keys="edge_attr")  # PyG takes their letters


def test_a_dataset_of_one_graph_gives_its_whole_storage():
    def make():
        dataset = packed(molecules())
        dataset.slices = {name: cuts[[0, -1]] for name, cuts in dataset.slices.items()}
        dataset._data.added = torch.ones(3)
        return dataset

    compare(make)


class Stream(IterableDataset):
    def __iter__(self):
        return iter(molecules())


class Doubling(InMemoryDataset):
    def get(self, idx):
        return super().get(idx).apply(lambda x: 2 * x, "x")


def test_other_datasets():
    def jitter(graph):
        graph.x = graph.x + torch.rand(1)
        return graph

    def doubling():
        dataset = Doubling()
        dataset.data, dataset.slices = dataset.collate(molecules())
        return dataset

    events = TemporalData(src=ids(5, 4), dst=ids(5, 4), t=ids(9, 4))
    compare(lambda: packed(molecules(), jitter))
    compare(doubling)
    compare(lambda: packed(molecules()).shuffle()[1:][np.array([3, 0, 0, 2])])
    compare(lambda: Subset(Subset(packed(molecules()), torch.tensor([5, -1, 0, 3])), [2, 1, 0]))
    compare(lambda: [(graph, {"again": graph}, 1.5) for graph in molecules()])
    compare(lambda: [Batch.from_data_list(molecules()) for _ in range(4)])
    compare(lambda: [*molecules(), *molecules(Pair)])
    compare(lambda: [events] * 4)
    assert_same(
        *(
            torch.manual_seed(0) and list(kind(Stream(), 2))
            for kind in (DataLoader, loader.DataLoader)
        )
    )


@FORMS
def test_later_edits_are_seen(form):
    dataset = form(molecules())
    batches = DataLoader(dataset, 7)
    next(iter(batches))

    def check():
        assert_same(next(iter(batches)), next(iter(loader.DataLoader(dataset, 7))))

    if form is packed:
        dataset._data.y = torch.arange(7.0)
        dataset[3].x.add_(1)  # the dataset now keeps this graph, and with it these edges
        dataset._data.edge_attr = torch.zeros_like(dataset._data.edge_attr)
        assert next(iter(batches)).edge_attr.count_nonzero() == 2 * 14
        check()
        dataset.transform = lambda graph: graph.update({"x": graph.x[:, :1]})
    else:
        dataset[0].x.numpy()[:] = 5
        dataset[1] = molecule(9)
        for graph in dataset:
            graph.extra = torch.randn(2)
    check()


def test_a_patch_of_pygs_collation_runs(monkeypatch):
    batches = DataLoader(packed(molecules()), 7)
    next(iter(batches))
    with monkeypatch.context() as patch:
        patch.setattr(Data, "__inc__", lambda *args: 0)
        assert next(iter(batches)).edge_index.max() < 7
    monkeypatch.setattr(Batch, "from_data_list", lambda graphs, **options: len(graphs))
    assert next(iter(batches)) == 7
    batches.collate_fn = tuple
    assert type(next(iter(batches))) is tuple


def _wants_its_dataset(given):
    assert isinstance(get_worker_info().dataset, InMemoryDataset)
    return given


@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
def test_a_transform_in_a_worker_finds_its_dataset():
    compare(lambda: packed(molecules(), _wants_its_dataset), num_workers=1)


@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
@pytest.mark.parametrize(
    "options", [{"persistent_workers": True}, {"worker_init_fn": _wants_its_dataset}]
)
def test_workers(options, monkeypatch):
    batch = compare(lambda: packed(molecules()), 4, num_workers=1, **options)
    monkeypatch.setattr(_C.cpu, "compress", None)
    cache.edges_of(batch.edge_index, batch.num_nodes, batch.num_nodes).csr(True)


@FORMS
def test_each_graph_arrives_prepared(form, monkeypatch):
    batch, shop = (next(iter(DataLoader(form(each()), 4))) for each in (molecules, shops))
    for name in ("survey", "compress"):
        monkeypatch.setattr(_C.cpu, name, None)
    buys = shop["buys"]
    for index, sizes in ((batch.edge_index, batch.size()), (buys.edge_index, buys.size())):
        graph = cache.edges_of(index, *sizes)
        assert (graph.csr(True).rows, graph.csr(False).rows) == sizes


def test_it_stands_in_for_pygs():
    def parameters(kind):
        return [(p.name, p.default) for p in inspect.signature(kind).parameters.values()]

    assert parameters(DataLoader) == parameters(loader.DataLoader)
    batches = DataLoader(molecules(), batch_sampler=[[1, 0], torch.tensor([6])], collate_fn=None)
    assert isinstance(batches, loader.DataLoader)
    assert len(batches) == len(iter(batches)) == 2
    assert_same(list(pickle.loads(pickle.dumps(batches))), list(batches))


@pytest.mark.parametrize(
    ("name", "value", "error", "words"),
    [
        ("y", None, KeyError, "graph 3 lacks 'y', which graph . has"),
        ("x", torch.ones(7, 4), ValueError, r"(?=.*graph 3 has (\S+ ){1,3}shape \[7, 4\]).*'x'"),
        ("y", torch.tensor(1.0), ValueError, r"(?=.*graph 3 has (\S+ ){1,3}shape \[\]).*'y'"),
        ("edge_attr", 0.5, ValueError, "graph 3 has ('edge_attr'|it) as a float"),
        ("edge_index", torch.tensor([[0], [7]]), IndexError, "graph 3 has node 7 in 'edge_index'"),
        ("edge_index", torch.tensor([[-1], [0]]).int(), IndexError, "graph 3 has node -1"),
    ],
)
@pytest.mark.parametrize("kind", [Data, Pair])
@pytest.mark.parametrize("order", [[5, 3, 0], [3, 5, 0]])
def test_bad_input_names_the_graph_and_the_attribute(name, value, error, words, kind, order):
    graphs = molecules(kind)
    graphs[3][name] = value
    with pytest.raises(error, match=words):
        list(DataLoader(graphs, batch_sampler=[order]))
    assert next(iter(DataLoader(graphs, 7, exclude_keys=[name]))).num_graphs == 7


@FORMS
def test_bad_input_with_types(form):
    graphs = shops()
    graphs[4]["buys"].edge_index[0, 0] = 4  # an item's id, but not a user's
    with pytest.raises(IndexError, match=r"graph 2 has node 4 in 'edge_index' in \('user', 'buys'"):
        list(DataLoader(form(graphs)[2:], 2))
    del graphs[1]["knows"]
    with pytest.raises(KeyError, match=r"graph 1 lacks 'edge_index' in \('user', 'knows'"):
        list(DataLoader(graphs, 2))


def test_cuts_beyond_the_storage_are_not_followed():
    dataset = packed(molecules())
    dataset._data.edge_attr = dataset._data.edge_attr[:5]
    with pytest.raises(RuntimeError, match="exceeds"):
        list(DataLoader(dataset, 7))
