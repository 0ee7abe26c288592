"""The graph cache shares equal graphs, is never stale, and frees what is no longer used."""

import gc
import threading

import pytest
import torch
from helpers import close, random_edges, same_function

from gcn_ext import GCN, GCNConv, gcn_aggregate, reference, spmm
from gcn_ext._graph import cache, topology
from gcn_ext.bench._meters import held_memory


@pytest.fixture
def builds(monkeypatch):
    """The sizes of the graphs that get built."""
    sizes, original = [], topology.Topology.__init__

    def counting(self, survey):
        sizes.append(survey.index.shape[1])
        original(self, survey)

    monkeypatch.setattr(topology.Topology, "__init__", counting)
    return sizes


def alive():
    return len(topology._by_address)


def test_layers_steps_and_equal_tensors_share_one_graph(device, builds):
    edges, x = random_edges(9, 31, device), torch.randn(9, 4, device=device)
    model = GCN(4, 4, 2, num_layers=3).to(device)
    for given in (edges, edges, edges.clone(), edges.int()):
        model(x, given).sum().backward()
        model(x, given, torch.rand(31, device=device, requires_grad=True)).sum().backward()
    assert builds == [31]


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc])
def test_sparse_matrices_are_built_once_and_never_stale(device, builds, layout):
    a = torch.eye(6, device=device).roll(1, 0).to_sparse(layout=layout)
    x = torch.randn(6, 4, device=device)
    spmm(a, x)
    a.values().data.mul_(3)
    close(spmm(a, x), a.to_dense() @ x)
    assert builds == [6]
    inner = {torch.sparse_csr: "col_indices", torch.sparse_csc: "row_indices"}
    (getattr(a, inner[layout])() if layout in inner else a.indices()[1]).data.fill_(2)
    close(spmm(a, x), a.to_dense() @ x)


def test_the_graph_is_freed_with_its_tensor(device):
    gc.collect()
    gc.disable()
    try:
        # A size of its own, or an equal graph that another test left alive would be shared.
        before, edges = alive(), random_edges(9, cache.TINY + 37, device)
        conv = GCNConv(4, 4, cached=True).to(device)
        conv(torch.randn(9, 4, device=device), edges).sum().backward()
        assert alive() == before + 1
        del edges
        assert alive() == before
    finally:
        gc.enable()


def test_a_tiny_graph_is_found_again_once_its_tensor_is_gone(builds):
    edges, x = random_edges(9, 139), torch.randn(9, 4)
    for step in range(6):
        given, weight = edges.roll(step // 3, 1), torch.rand(139)
        close(gcn_aggregate(given, x, weight), reference.gcn_aggregate(given, x, weight))
        del given
    assert builds == [139] * 2


WRITES = {
    "torch": lambda t, value: t.copy_(value),
    "view": lambda t, value: t[...].copy_(value),
    "set_": lambda t, value: t.set_(value),
    "data assigned": lambda t, value: setattr(t, "data", value),
    "data written": lambda t, value: t.data.copy_(value),
    "numpy": lambda t, value: t.numpy().__setitem__(..., value.numpy()),
}


@pytest.mark.parametrize("write", WRITES)
def test_edits_in_place(device, write):
    if write == "numpy" and device.type == "cuda":
        pytest.skip("a GPU tensor has no NumPy view")
    edges, x = random_edges(9, 30, device), torch.randn(9, 4, device=device)
    weight = torch.rand(30, device=device)
    gcn_aggregate(edges, x, weight)
    WRITES[write](weight, torch.rand(30, device=device))
    close(gcn_aggregate(edges, x, weight), reference.gcn_aggregate(edges, x, weight))
    WRITES[write](edges, random_edges(9, 30, device))
    close(gcn_aggregate(edges, x, weight), reference.gcn_aggregate(edges, x, weight))


@pytest.mark.parametrize(
    "form", [torch.clone, lambda e: e.t().contiguous().t(), lambda e: e[:, 3:]]
)
def test_a_seen_tensor_can_be_swapped(device, form):
    edges, other = (form(random_edges(9, 30, device)) for _ in range(2))
    x = torch.randn(9, 4, device=device)
    before = [spmm(given, x) for given in (edges, other)]
    torch.utils.swap_tensors(edges, other)
    assert torch.equal(spmm(edges, x), before[1])
    assert torch.equal(spmm(other, x), before[0])


def test_what_is_kept_for_idle_graphs_is_limited_by_bytes(device, builds, monkeypatch):
    monkeypatch.setattr(cache, "BUDGET", 200_000)
    monkeypatch.setattr(cache, "TINY", 0)
    conv, x = GCNConv(4, 4).to(device), torch.randn(50, 4, device=device)
    dataset = [random_edges(50, 1000, device) for _ in range(30)]
    gc.collect()
    before = alive()
    for edges in dataset:
        conv(x, edges).sum().backward()
    assert 2 <= alive() - before <= 6
    for end in range(900, 930):
        spmm(dataset[0][:, :end], x)
    assert alive() - before <= 9


@pytest.mark.parametrize("relations", [1, 3])
def test_graphs_that_every_step_uses_are_built_once(device, builds, relations, monkeypatch):
    monkeypatch.setattr(cache, "BUDGET", 10_000)
    fixed = [random_edges(50, 1000 + k, device) for k in range(relations)]
    x = torch.randn(50, 4, device=device, requires_grad=True)
    for _ in range(5):
        sum(spmm(e, x) for e in (*fixed, random_edges(50, 60, device))).sum().backward()
    assert sorted(builds) == [60] * 5 + [edges.shape[1] for edges in fixed]


def test_the_estimate_of_a_graphs_bytes_is_not_too_low():
    edges, x = random_edges(5000, 50_000), torch.randn(5000, 4, requires_grad=True)

    def steps():
        for _ in range(6):
            gcn_aggregate(edges, x, self_loops="missing").sum().backward()
        x.grad = None

    held = held_memory(steps, x.device)
    assert held <= cache.edges_of(edges, 5000, 5000).nbytes() <= 2 * held


def test_one_changed_index_anywhere_is_seen():
    edges, x = random_edges(50, 70_000), torch.randn(50, 2, dtype=torch.float64)
    for row, place in [(0, 0), (1, 4095), (0, 4096), (1, 35_000), (1, 69_999)]:
        spmm(edges, x)
        edges.numpy()[row, place] = (edges[row, place] + 1) % 50
        close(spmm(edges, x), reference.spmm(edges, x))
    edges.numpy()[0, 5] += 2**32
    with pytest.raises(IndexError):
        spmm(edges, x)


def test_weights_that_may_change_unseen_are_never_kept(device):
    edges, x = random_edges(9, 30, device), torch.randn(9, 4, device=device)
    trained = torch.rand(30, device=device, requires_grad=True)
    with torch.inference_mode():
        for weight in (trained, torch.rand(30, device=device)):
            gcn_aggregate(edges, x, weight)
            weight.data.copy_(torch.rand(30))
            close(gcn_aggregate(edges, x, weight), reference.gcn_aggregate(edges, x, weight))


def test_edit_of_an_inference_tensor(device):
    with torch.inference_mode():
        edges, x = random_edges(9, 30, device), torch.randn(9, 4, device=device)
        spmm(edges, x)
        edges.copy_(random_edges(9, 30))
        close(spmm(edges, x), reference.spmm(edges, x))


def test_edit_between_forward_and_backward(device):
    edges, weight = random_edges(9, 30), torch.rand(30)

    def ours(x):
        given = edges.to(device, copy=True), weight.to(device, copy=True)
        out = gcn_aggregate(given[0], x, given[1])
        given[0].zero_()
        return out

    x = torch.randn(9, 4, device=device)
    same_function(ours, lambda x: reference.gcn_aggregate(edges, x, weight), x)


def test_cached_layer_follows_what_it_is_passed(device):
    conv = GCNConv(4, 3, cached=True).to(device)
    edges = random_edges(9, 30, device)
    weights = torch.rand(2, 30, device=device)
    for nodes, given, weight in [
        (9, edges, None),
        (9, edges, weights[0]),
        (9, edges, weights[1]),
        (12, edges, None),
        (9, random_edges(9, 30, device), None),
    ]:
        for dtype in (torch.float32, torch.float64):
            x = torch.randn(nodes, 4, device=device, dtype=dtype)
            h = conv.to(dtype).lin(x)
            expected = reference.gcn_aggregate(given, h, weight, self_loops="missing")
            close(conv(x, given, weight), expected)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("width", [4, -1])
def test_training_after_a_first_call_without_gradients(device, mode, width):
    edges = torch.tensor([[0, 0, 1, 2], [0, 0, 2, 1]], device=device)
    x, weight = torch.randn(3, 4, device=device), torch.rand(4, device=device, requires_grad=True)
    conv = GCNConv(width, 3, cached=True).to(device)
    with mode():
        conv(x, edges, weight)
    conv(x, edges, weight).square().sum().backward()
    h = conv.lin(x)
    loss = reference.gcn_aggregate(edges, h, weight, self_loops="missing").square().sum()
    expected = torch.autograd.grad(loss, [weight, conv.lin.weight])
    close(weight.grad, expected[0])
    close(conv.lin.weight.grad, expected[1])


@pytest.mark.parametrize("kept", [False, True])
def test_memory_is_flat_over_many_batches(kept):
    conv, x, dataset = GCNConv(4, 4), torch.randn(20, 4), []
    gc.collect()
    before = alive()
    for step in range(10_000):
        edges = random_edges(20, 30 + step % 500)
        dataset += [edges] * kept
        conv(x, edges)
    limit = cache._CAPACITY if kept else cache._tiny.maxlen
    assert alive() - before <= limit
    assert len(cache._latest) - before <= limit
    assert len(cache._entries) <= cache._CAPACITY


def test_calls_from_several_threads(device):
    shared, x = random_edges(40, 300, device), torch.randn(40, 8, device=device)
    failures = []

    def work():
        try:
            for step in range(30):
                edges = shared if step % 2 else random_edges(40, 300, device)
                weight = torch.rand(300, device=device)
                same_function(
                    lambda x, e=edges, w=weight: gcn_aggregate(e, x, w),
                    lambda x, e=edges, w=weight: reference.gcn_aggregate(e.cpu(), x, w.cpu()),
                    x,
                )
        except Exception as error:
            failures.append(error)

    workers = [threading.Thread(target=work) for _ in range(4)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert failures == []
