"""GCNConv and SAGEConv, with PyG as the oracle."""

import copy
import itertools
import pickle
import warnings

import pytest
import torch
import torch_geometric as pyg
from helpers import awkward_edges, close, hub_edges, random_edges
from torch.utils.checkpoint import checkpoint

import gcn_ext
import gcn_ext.pyg
from gcn_ext import GCN, Graph, reference

pytestmark = pytest.mark.filterwarnings("ignore:.*improved=True has no effect")


@pytest.fixture(params=[gcn_ext, gcn_ext.pyg], ids=["plain", "subclass"])
def pair(request, device):
    """Makes our layer and PyG's, with equal parameters. PyG's stays on the CPU."""

    def make(name, *arguments, **options):
        theirs = getattr(pyg.nn, name)(*arguments, **options).double()
        for parameter in theirs.parameters():
            torch.nn.init.normal_(parameter)
        ours = getattr(request.param, name)(*arguments, **options).double()
        ours.load_state_dict(theirs.state_dict())
        return ours.to(device), theirs

    return make


def agree(layers, *arguments, graph=None):
    """Compares the layers' outputs and gradients. `graph` replaces our second argument."""
    results = []
    for layer in layers:
        device = next(layer.parameters()).device
        leaves = []

        def prepare(value, device=device, leaves=leaves):
            if isinstance(value, tuple):
                return tuple(map(prepare, value))
            if not isinstance(value, torch.Tensor):
                return value
            moved = value.detach().to(device) if value.requires_grad else value.to(device)
            if value.requires_grad:
                leaves.append(moved.requires_grad_())
            return moved

        given = list(prepare(arguments))
        if graph is not None and layer is layers[0]:
            given[1] = graph.to(device)
        out = layer(*given)
        inputs = [*leaves, *(p for _, p in sorted(layer.named_parameters()))]
        gradients = torch.autograd.grad(out.sin().sum(), inputs, materialize_grads=True)
        results.append([out, *gradients])
    for ours, theirs in zip(*results, strict=True):
        assert ours.dtype == theirs.dtype
        close(ours, theirs)


def features(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def weights(edges):
    return torch.rand(edges.shape[1], dtype=torch.float64) + 0.1


def matrix(edges, shape, layout=torch.sparse_csr):
    return reference.adjacency(edges, shape, weights(edges)).to_sparse(layout=layout)


GCN_OPTIONS = [
    {"improved": improved, "flow": flow, "aggr": aggr, **loops}
    for improved, flow, aggr, loops in itertools.product(
        [False, True],
        ["source_to_target", "target_to_source"],
        ["add", "mean"],
        [{}, {"add_self_loops": False}, {"normalize": False}],
    )
] + [{"bias": False}, {"aggr": "sum", "cached": True}, {"decomposed_layers": 2}]


@pytest.mark.parametrize("width", [3, 8])
def test_gcn_under_every_option(pair, width):
    for options in GCN_OPTIONS:
        edges, x = awkward_edges(), features(23, 5)
        for weight in (None, weights(edges)):
            layers = pair("GCNConv", 5, width, **options)
            if weight is None and type(layers[0]) is gcn_ext.GCNConv:
                layers[0].improved = False  # PyG ignores it here, and we refuse it
            agree(layers, x, edges, weight)
            layers[1]._cached_edge_index = None
            agree(layers, x, edges, weight, graph=Graph.from_edge_index(edges, 23))
        # PyG's gradient is wrong for repeated loops.
        edges = edges.unique(dim=1)
        agree(pair("GCNConv", 5, width, **options), x, edges, weights(edges).requires_grad_())


@pytest.mark.parametrize("device", ["cpu"], indirect=True)
@pytest.mark.parametrize("name", ["GCNConv", "SAGEConv"])
@pytest.mark.parametrize("widths", [(16, 7), (7, 40), (70, 33)])
def test_a_graph_large_enough_for_every_fast_path(pair, runs, name, widths):
    # The narrower side is beyond the megabyte at which gathers are prefetched.
    nodes = (1 << 20) // (8 * min(widths)) + 100
    edges, x = hub_edges(nodes, [3000, 1025]).repeat(1, 2), features(nodes, widths[0])
    layers, graph = pair(name, *widths), Graph.from_edge_index(edges, nodes)
    for _ in range(5):
        layers[0](x, graph).sum().backward()
    agree(layers, x, edges, graph=graph)
    assert "linear" in runs
    matrices = graph._edges.weights.unweighted.matrices.values()
    assert [matrix.is_grouped for matrix, _ in matrices] == [min(widths) == 7] * 2


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_gcn_with_a_sparse_matrix(pair, layout):
    for options in GCN_OPTIONS:
        if options.get("flow") == "target_to_source" or "decomposed_layers" in options:
            continue  # PyG refuses these
        a, x = matrix(awkward_edges(), 23, layout), features(23, 5)
        agree(pair("GCNConv", 5, 4, **options), x, a)
        agree(pair("GCNConv", 5, 4, **options), x, a, graph=Graph.from_sparse(a))


def test_csc_and_batches_work_with_a_sparse_matrix(pair, device):
    ours, theirs = pair("GCNConv", 5, 4)
    a, x = matrix(awkward_edges(), 23), features(2, 23, 5)
    expected = torch.stack([theirs(one, a) for one in x])
    close(ours(x.to(device), a.to_sparse_csc().to(device)), expected)


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc])
def test_gradient_of_a_sparse_matrix(pair, device, layout):
    ours, _ = pair("GCNConv", 5, 4)
    a = matrix(awkward_edges(), 23, layout).to(device).requires_grad_()
    x = features(23, 5).to(device)
    (gradient,) = torch.autograd.grad(ours(x, a).sin().sum(), a)
    dense = a.detach().to_dense()
    edges = dense.nonzero().t().flip(0)
    weight = dense[edges[1], edges[0]].requires_grad_()
    reference.gcn_aggregate(edges, ours.lin(x), weight, bias=ours.bias).sin().sum().backward()
    close(gradient.to_dense()[edges[1], edges[0]], weight.grad)


def test_an_argument_that_pyg_ignores_is_refused_or_warned_of_once(pair, device):
    edges, x = awkward_edges(device=device), features(23, 5).to(device)
    a = matrix(edges.cpu(), 23).to(device)
    for options, arguments, message in [
        ({"improved": True}, (edges,), "edge_weight=torch.ones"),
        ({}, (a, x[:, 0]), "put it in the matrix"),
    ]:
        ours, _ = pair("GCNConv", 5, 4, **options)
        if type(ours) is gcn_ext.GCNConv:
            with pytest.raises(ValueError, match=message):
                ours(x, *arguments)
            continue
        with pytest.warns(UserWarning, match=message):
            out = ours(x, *arguments)
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            assert torch.equal(ours(x, arguments[0]), out)
            ours(x, *arguments)


@pytest.mark.parametrize("name", ["GCNConv", "SAGEConv"])
@pytest.mark.parametrize("width", [3, 8])
def test_shapes(pair, name, width):
    layers, edges = pair(name, 5, width), awkward_edges()
    agree(layers, features(2, 3, 23, 5), edges)
    agree(layers, features(5, 46).t()[::2], edges)
    agree(layers, features(23, 5), edges[:, :0])
    agree(layers, features(0, 5), edges[:, :0])
    agree(layers, features(23, 5), edges, graph=edges.int())
    agree(layers, features(23, 5), edges, graph=pyg.EdgeIndex(edges, sparse_size=(23, 23)))
    agree(pair(name, 5, width, node_dim=0), features(23, 5), edges)


def test_other_node_dims_and_column_weights(pair):
    edges = awkward_edges()
    agree(pair("SAGEConv", 5, 4, node_dim=0), features(23, 2, 5), edges)
    agree(pair("GCNConv", 5, 4, node_dim=1), features(2, 23, 5), edges)
    agree(pair("GCNConv", 5, 4, normalize=False), features(23, 5), edges, weights(edges)[:, None])


@pytest.mark.parametrize("name", ["GCNConv", "SAGEConv"])
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc])
def test_sparse_features(pair, device, name, layout):
    ours, theirs = pair(name, 5, 8)
    edges, x = awkward_edges(), features(23, 5).detach().relu()
    out = ours(x.to_sparse(layout=layout).to(device), edges.to(device))
    expected = theirs(x, edges)
    close(out, expected)
    (out.sin().sum().cpu() + expected.sin().sum()).backward()
    for key, parameter in theirs.named_parameters():
        close(ours.get_parameter(key).grad, parameter.grad)


@pytest.mark.parametrize("width", [3, 8])
def test_sage_under_every_option(pair, width):
    keys = ["normalize", "root_weight", "project", "bias"]
    for aggr, *flags in itertools.product(["mean", "sum"], *[[False, True]] * 4):
        options = dict(zip(keys, flags, strict=True), aggr=aggr)
        edges, x = awkward_edges(), features(23, 5)
        agree(pair("SAGEConv", 5, width, **options), x, edges)
        agree(pair("SAGEConv", 5, width, **options), x, matrix(edges, 23))
        agree(pair("SAGEConv", 5, width, flow="target_to_source", **options), x, edges)

        layers, edges, target = (
            pair("SAGEConv", (5, 6), width, **options),
            random_edges((23, 9), 40),
            features(9, 6),
        )
        agree(layers, (x, target), edges)
        agree(layers, (x, target), edges, (23, 9))
        agree(layers, (x, None), edges, (23, 9))
        agree(layers, (x, None), edges)
        agree(layers, (x, target), matrix(edges, (23, 9)))
        agree(layers, (x, target), edges, graph=Graph.from_edge_index(edges, (23, 9)))


@pytest.mark.parametrize("module", [gcn_ext, gcn_ext.pyg])
@pytest.mark.parametrize(
    ("name", "arguments", "options"),
    [
        ("GCNConv", (5, 4), {}),
        ("GCNConv", (-1, 4), {}),
        ("SAGEConv", (5, 4), {"project": True}),
        ("SAGEConv", ((-1, -1), 4), {}),
    ],
)
def test_equal_seeds_give_equal_weights(module, name, arguments, options):
    x, edges, states = torch.randn(23, 5), awkward_edges(), []
    for source in (module, pyg.nn):
        torch.manual_seed(1)
        layer = getattr(source, name)(*arguments, **options)
        layer(x, edges)
        first = copy.deepcopy(layer.state_dict())
        layer.reset_parameters()
        states.append((first, layer.state_dict(), torch.rand(1)))
    assert repr(layer) == repr(getattr(module, name)(*arguments, **options))
    torch.testing.assert_close(states[0], states[1], rtol=0, atol=0)
    assert list(states[0][0]) == list(states[1][0])


@pytest.mark.parametrize("name", ["GCNConv", "SAGEConv"])
def test_lazy_layers(name):
    x, edges = torch.randn(23, 5).relu(), awkward_edges()
    theirs, lazy = getattr(pyg.nn, name)(5, 4), getattr(gcn_ext, name)(-1, 4)
    lazy.load_state_dict(getattr(pyg.nn, name)(-1, 4).state_dict())
    for ours in (copy.deepcopy(lazy), pickle.loads(pickle.dumps(lazy)), lazy):
        ours.load_state_dict(theirs.state_dict())
        close(ours(x, edges), theirs(x, edges))
    ours = getattr(gcn_ext, name)(-1, 4)
    out = ours(x.to_sparse_csr(), edges)
    theirs.load_state_dict(ours.state_dict())
    close(out, theirs(x, edges))


@pytest.mark.parametrize(("name", "lin"), [("GCNConv", "lin"), ("SAGEConv", "lin_l")])
@pytest.mark.parametrize("width", [3, 8])
def test_hooks_on_the_linear_see_what_they_would_in_pyg(pair, name, lin, width):
    layers = pair(name, 5, width)
    for layer in layers:
        getattr(layer, lin).register_forward_hook(lambda module, inputs, out: out.tanh())
    agree(layers, features(23, 5), awkward_edges())


@pytest.mark.parametrize("name", ["GCNConv", "SAGEConv"])
@pytest.mark.parametrize("width", [3, 8])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast(pair, device, name, width, dtype):
    ours, theirs = (layer.float().to(device) for layer in pair(name, 5, width))
    edges, x = awkward_edges(device=device), torch.randn(23, 5, device=device)
    a = matrix(edges.cpu(), 23).float().to(device)
    with torch.autocast(device.type, dtype):
        out, expected, from_matrix = ours(x, edges), theirs(x, edges), ours(x, a)
    assert out.dtype == expected.dtype
    close(out, expected, dtype)
    close(from_matrix, theirs(x, a), dtype)
    (out.float().sum() + expected.float().sum()).backward()
    for key, parameter in theirs.named_parameters():
        close(ours.get_parameter(key).grad, parameter.grad, torch.bfloat16)


def test_wider_weights_widen_the_result(pair):
    edges = awkward_edges()
    layers = [layer.float() for layer in pair("GCNConv", 5, 8)]
    out = layers[0].cpu()(torch.ones(23, 5), edges, weights(edges))
    assert out.dtype == layers[1](torch.ones(23, 5), edges, weights(edges)).dtype == torch.float64


@pytest.mark.parametrize("depth", [1, 2, 4])
def test_gcn_model(device, depth):
    model = GCN(5, 6, 3, num_layers=depth, bias=True).to(device).eval()
    edges, x = awkward_edges(device=device), torch.randn(23, 5, device=device).relu()
    h = x
    for i, conv in enumerate(model.convs):
        h = h.relu() if i else h
        h = reference.gcn_aggregate(edges, conv.lin(h), bias=conv.bias, self_loops="missing")
    close(model(x, edges), h)
    close(model(x.to_sparse_csr(), edges), h)
    assert list(model.state_dict())[:2] == ["convs.0.bias", "convs.0.lin.weight"]


@pytest.mark.parametrize("sparse", [False, True])
def test_gcn_model_drops_inputs(sparse):
    model = GCN(1, 1, 1, num_layers=1, dropout=0.25)
    torch.nn.init.ones_(model.convs[0].lin.weight)
    x = torch.ones(20_000, 1)
    out = model(x.to_sparse() if sparse else x, torch.empty(2, 0, dtype=torch.long))
    assert out.unique().tolist() == pytest.approx([0, 4 / 3])
    assert (out == 0).float().mean().item() == pytest.approx(0.25, abs=0.015)


@pytest.mark.parametrize("source", [gcn_ext, gcn_ext.pyg])
@pytest.mark.parametrize("name", ["GCNConv", "SAGEConv"])
@pytest.mark.parametrize("width", [4, 16])
@pytest.mark.parametrize("loaded", [False, True])
def test_a_lazy_layers_first_step_under_checkpointing(source, name, width, loaded):
    x, edges = torch.randn(300, 8), random_edges(300, 900)
    ours, theirs = getattr(source, name)(-1, width), getattr(pyg.nn, name)(8, width)
    if loaded:
        ours.load_state_dict(theirs.state_dict())
    checkpoint(ours, x, edges, use_reentrant=False).sin().sum().backward()
    theirs.load_state_dict(ours.state_dict())
    theirs(x, edges).sin().sum().backward()
    for key, parameter in theirs.named_parameters():
        close(ours.get_parameter(key).grad, parameter.grad)


@pytest.mark.parametrize(("name", "lin"), [("GCNConv", "lin"), ("SAGEConv", "lin_l")])
def test_a_replaced_forward_and_global_hooks_are_run(pair, name, lin):
    layers = pair(name, 5, 8)
    with torch.nn.modules.module.register_module_forward_hook(
        lambda module, inputs, out: out.tanh() if "Linear" in type(module).__name__ else out
    ):
        agree(layers, features(23, 5), awkward_edges())
    for layer in layers:
        inner = getattr(layer, lin)
        inner.forward = lambda x, forward=inner.forward: forward(x).sin()
    agree(layers, features(23, 5), awkward_edges())
