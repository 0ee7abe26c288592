"""The loaders on a graph that is given as `adj_t`."""

import pytest
import torch
from helpers import close, random_edges

pytest.importorskip("torch_geometric")

from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import GraphConv
from torch_geometric.transforms import ToSparseTensor
from torch_geometric.utils import coalesce

from gcn_ext.pyg import LinkNeighborLoader, NeighborLoader, accelerate

RATES = "user", "rates", "film"


def graph():
    edges = coalesce(random_edges(30, 100), sort_by_row=False)
    count = edges.shape[1]
    data = Data(torch.randn(30, 4), edges, torch.randn(count, 2), edge_weight=torch.rand(count))
    return data.update({"time": torch.randint(9, (count,))})


def entries(matrix):
    """(source, target, value) of a CSR matrix."""
    target = torch.repeat_interleave(matrix.crow_indices().diff())
    return matrix.col_indices(), target, matrix.values()


@pytest.mark.parametrize("form", ["csr", "int32", "coo", "raw coo", "csc", "SparseTensor", "both"])
def test_the_seeds_get_the_whole_graphs_outputs(form):
    data, layer = graph(), GraphConv(4, 4)
    del data.edge_attr, data.time

    def model(x, *edges):
        return layer(layer(x, *edges), *edges)

    expected = model(data.x, data.edge_index, data.edge_weight)
    layout = torch.sparse_csr
    if form == "SparseTensor":
        pytest.importorskip("torch_sparse")
        layout = None
    data = ToSparseTensor(layout=layout, remove_edge_index=form != "both")(data)
    whole = data.adj_t
    if form == "int32":
        indices = whole.crow_indices().int(), whole.col_indices().int()
        data.adj_t = torch.sparse_csr_tensor(*indices, whole.values(), whole.shape)
    elif form == "raw coo":
        source, target, value = (part.flip(0) for part in entries(whole))
        data.adj_t = torch.sparse_coo_tensor(torch.stack([target, source]), value, whole.shape)
    elif form in ("coo", "csc"):
        data.adj_t = whole.to_sparse(layout=getattr(torch, f"sparse_{form}"))

    loader = NeighborLoader(data, [-1, -1], [7, 3, 20], batch_size=3)
    (batch,) = loader
    assert loader.data is data
    assert ("edge_index" in batch) == (form == "both")
    close(model(batch.x, batch.adj_t)[:3], expected[[7, 3, 20]])
    accelerate(layer)
    close(model(batch.x, batch.adj_t)[:3], expected[[7, 3, 20]])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"replace": True},
        {"subgraph_type": "induced"},
        {"time_attr": "time", "input_time": torch.arange(9)},
        {"num_workers": 1},
    ],
)
def test_the_batch_is_that_of_the_edge_list(options):
    data = graph()
    batches = []
    for form in data, ToSparseTensor(layout=torch.sparse_csr)(data):
        torch.manual_seed(0)
        batches += NeighborLoader(form, [3, 2], range(9), batch_size=9, **options)
    listed, batch = batches
    source, target, value = entries(batch.adj_t)
    order = (listed.edge_index[1] * 999 + listed.edge_index[0]).argsort(stable=True)
    assert batch.adj_t.shape == (listed.num_nodes, listed.num_nodes)
    assert torch.equal(torch.stack([source, target]), listed.edge_index[:, order])
    assert torch.equal(value, listed.edge_weight[order])
    for key in "e_id", "edge_attr", "time":
        assert torch.equal(batch[key], listed[key][order])
    assert torch.equal(batch.x, listed.x)


def test_the_links_of_a_typed_graph_come_from_its_matrix():
    data, seen = HeteroData(user={"num_nodes": 9}, film={"num_nodes": 6}), []
    links = data[RATES].edge_index = coalesce(random_edges((9, 6), 20), sort_by_row=False)
    data = ToSparseTensor(layout=torch.sparse_csr)(data)
    data["film", "is_rated", "user"].edge_index = links.flip(0)
    hooks = {
        "transform": lambda batch: (batch, batch[RATES].adj_t.shape),
        "transform_sampler_output": lambda out: seen.append(out) or out,
    }
    batch, shape = LinkNeighborLoader(data, [-1], RATES, **hooks)([0, 5])
    users, films = batch["user"].n_id, batch["film"].n_id
    assert (shape, len(seen)) == ((len(films), len(users)), 1)
    source, target, _ = entries(batch[RATES].adj_t)
    assert torch.equal(torch.stack([users[source], films[target]]), links[:, batch[RATES].e_id])
    source, target = batch[RATES].edge_label_index
    assert torch.equal(torch.stack([users[source], films[target]]), links[:, [0, 5]])


def test_a_matrix_alone_tells_the_number_of_nodes(recwarn):
    batch = NeighborLoader(Data(adj_t=torch.eye(5).triu(1).to_sparse_csr()), [2])([4, 0])
    assert (batch.num_nodes, batch.adj_t.shape) == (2, (2, 2))
    assert not [warning for warning in recwarn if "num_nodes" in str(warning.message)]


@pytest.mark.parametrize(
    ("attributes", "error", "message"),
    [
        ({"adj_t": torch.eye(3)}, TypeError, "adj_t is a torch.strided tensor"),
        ({"adj_t": torch.ones(2, 3).to_sparse()}, ValueError, r"shape \[2, 3\].*3 targets"),
        ({"edge_attr": torch.ones(4)}, ValueError, "3 entries, but edge_attr has 4"),
        (
            {"edge_index": torch.tensor([[2, 1, 0]] * 2), "edge_attr": torch.ones(3)},
            ValueError,
            "different orders",
        ),
    ],
)
def test_bad_matrices(attributes, error, message):
    data = Data(torch.ones(3, 1), adj_t=torch.eye(3).to_sparse_csr()).update(attributes)
    with pytest.raises(error, match=message):
        NeighborLoader(data, [2])
