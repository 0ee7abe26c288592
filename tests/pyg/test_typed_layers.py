"""RGCNConv, FastRGCNConv, HGTConv and HeteroLinear, against PyG's own."""

import copy
import pickle
from types import SimpleNamespace

import pytest
import torch
import torch_geometric
from helpers import awkward_edges, close, random_edges
from pyg_helpers import converted, not_emulated, on_every_device, only_cpu, same_step
from test_skipped_code import changed, places_of
from torch_geometric import nn
from torch_geometric.nn.conv import rgcn_conv

from gcn_ext import Graph, accelerate, report, restore
from gcn_ext._graph import relations
from gcn_ext.bench._meters import peak_memory

pytestmark = on_every_device
both_classes = pytest.mark.parametrize("kind", [nn.RGCNConv, nn.FastRGCNConv])
WEIGHTS = {"full": {}, "bases": {"num_bases": 3}, "blocks": {"num_blocks": 2}}


def floats(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def randomised(layer):
    """PyG starts biases at zero and gates at one, which would hide mistakes."""
    for parameter in layer.double().parameters():
        if not torch.nn.parameter.is_lazy(parameter):
            torch.nn.init.normal_(parameter, std=0.5)
    return layer


def agree(layer, *arguments, entry="accelerated"):
    ours, theirs = converted(randomised(layer))
    ours.double()  # PyG 2.6 copies a lazy layer as float32
    same_step(ours, theirs, *arguments)
    assert entry in report(ours)[""]
    assert (report(ours)[""] == "accelerated") == (entry == "accelerated")
    return ours, theirs


def typed_edges():
    """The last of five relations has no edges."""
    return awkward_edges(), torch.randint(4, (96,))


@both_classes
@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"aggr": "add", "bias": False},
        {"root_weight": False, "flow": "target_to_source"},
    ],
    ids=str,
)
def test_options(kind, weights, options):
    agree(kind(4, 6, 5, **WEIGHTS[weights], **options), floats(23, 4), *typed_edges())


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("aggr", ["max", "min"])
def test_a_max_or_min_with_ties(weights, aggr):
    x = floats(23, 4).detach().round().requires_grad_()
    agree(nn.RGCNConv(4, 6, 5, aggr=aggr, **WEIGHTS[weights]), x, *typed_edges())


@both_classes
@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("count", [0, 50])
def test_bipartite(kind, weights, count):
    edges, types = random_edges((9, 14), count), torch.randint(5, (count,))
    ours, theirs = converted(randomised(kind((4, 2), 6, 5, **WEIGHTS[weights])))
    x = floats(9, 4), floats(14, 2)
    if count:
        same_step(ours, theirs, x, edges, types)
    else:
        close(ours(x, edges, types), x[1] @ theirs.root + theirs.bias)
    assert report(ours)[""] == "accelerated"


@both_classes
@pytest.mark.parametrize("weights", ["full", "bases"])
@pytest.mark.parametrize("nodes", ["none", "ids", "two kinds of ids", "reversed"])
def test_nodes_without_features(kind, weights, nodes):
    flow = "target_to_source" if nodes == "reversed" else "source_to_target"
    layer = kind(30, 6, 5, flow=flow, **WEIGHTS[weights])
    ids = torch.randint(-30, 30, (23,))
    x = {"none": None, "two kinds of ids": (None, ids)}.get(nodes, ids)
    agree(layer, x, *typed_edges())


def test_only_the_targets_have_features():
    agree(nn.FastRGCNConv((30, 4), 6, 5, num_bases=2), (None, floats(23, 4)), *typed_edges())


@both_classes
@not_emulated
def test_second_derivatives(kind):
    x, graph, found = floats(23, 4), typed_edges(), []
    for layer in converted(randomised(kind(4, 6, 5, num_bases=2))):
        inputs = [x, *layer.parameters()]
        grads = torch.autograd.grad(layer(x, *graph).sin().sum(), inputs, create_graph=True)
        found.append(torch.autograd.grad(sum(grad.square().sum() for grad in grads), inputs))
    for a, b in zip(*found, strict=True):
        close(a, b)


@pytest.mark.parametrize("features", [True, False])
@pytest.mark.parametrize("weights", ["full", "bases"])
def test_no_edit_is_missed_and_nothing_is_prepared_twice(features, weights, monkeypatch):
    x, (edges, types) = floats(23, 23) if features else None, typed_edges()
    ours, theirs = agree(nn.RGCNConv(23, 2, 5, **WEIGHTS[weights]), x, edges, types)
    for edited in (types, edges[0], edges[1]):
        edited.data[7] = (edited[7] + 1) % 5  # which leaves the tensor's version alone
        same_step(ours, theirs, x, edges, types)
    monkeypatch.setattr(relations, "_sorted_by", None)
    same_step(ours, theirs, x, edges, types.clone())


def test_backward_has_the_types_of_its_own_call():
    x, (edges, types) = floats(23, 4), typed_edges()
    ours, theirs = converted(randomised(nn.RGCNConv(4, 6, 5)))
    outs = [layer(x, edges, types) for layer in (ours, theirs)]
    types.data.fill_(4)
    ours(x, edges, types)
    close(*(torch.autograd.grad(out.sin().sum(), x)[0] for out in outs))


def test_inference_and_then_training():
    x, (edges, types) = floats(23, 4), typed_edges()
    ours, theirs = converted(randomised(nn.RGCNConv(4, 6, 5)))
    with torch.inference_mode():
        ours(x, edges, types.clone())
    same_step(ours, theirs, x, edges, types)


@both_classes
def test_bad_input(kind):
    layer, x, (edges, types) = accelerate(kind(4, 6, 5).double()), floats(23, 4), typed_edges()
    for wrong in (5, -1):
        with pytest.raises(IndexError, match=rf"edge_type\[3\] is {wrong}, but .* 5 types"):
            layer(x, edges, types.index_fill(0, torch.tensor(3), wrong))
    with pytest.raises(ValueError, match=r"edge_type has shape \[95\], but there are 96 edges"):
        layer(x, edges, types[1:])
    with pytest.raises(IndexError, match="there are 9 nodes"):
        layer(x[:9], edges, types)
    with pytest.raises(ValueError, match="x has 3 features, but the layer has in_channels=4"):
        layer(x[:, :3], edges, types)
    with pytest.raises(TypeError, match=r"x has dtype torch\.float32"):
        layer(x.float(), edges, types)
    with pytest.raises(ValueError, match="x has 23 sources and 23 targets, but the graph has 25"):
        layer(x, Graph.from_edge_index(edges, 25), types)


@both_classes
@pytest.mark.parametrize("precision", ["autocast", "bfloat16"])
@pytest.mark.parametrize("options", [{}, {"bias": False}, {"num_bases": 2}], ids=str)
@only_cpu
def test_low_precision(kind, precision, options):
    dtype = torch.bfloat16 if precision == "bfloat16" else torch.float32
    ours, theirs = converted(randomised(kind(23, 6, 5, **options)).to(dtype))
    graph = typed_edges()
    for x in (torch.randn(23, 23, dtype=dtype), None):
        with torch.autocast("cpu", enabled=precision == "autocast"):
            actual, expected = ours(x, *graph), theirs(x, *graph)
        actual.sum().backward()
        assert actual.dtype == expected.dtype
        close(actual, expected, torch.bfloat16)


@pytest.mark.parametrize("aggr", ["mean", "add"])
@not_emulated
def test_with_pyg_lib_pyg_takes_one_mean_over_all_relations(aggr, monkeypatch):
    def segment_matmul(x, pointers, weight):
        return torch.cat(
            [part @ w for part, w in zip(x.split(pointers.diff().tolist()), weight, strict=True)]
        )

    ops = SimpleNamespace(segment_matmul=segment_matmul)
    monkeypatch.setattr(rgcn_conv, "pyg_lib", SimpleNamespace(ops=ops))
    monkeypatch.setattr(torch_geometric.typing, "WITH_SEGMM", True)
    for choice in (True, None, False):
        monkeypatch.setattr(torch_geometric.backend, "use_segment_matmul", choice)
        agree(nn.RGCNConv(4, 6, 5, aggr=aggr), floats(23, 4), *typed_edges())


@only_cpu
def test_memory_does_not_follow_the_nodes_times_the_relations():
    nodes, count = 4000, 1000
    graph = random_edges(nodes, 5000), torch.randint(count, (5000,))
    for width, x in [(4, torch.randn(nodes, 4)), (nodes, None)]:
        layer = accelerate(nn.RGCNConv(width, 4, count, num_bases=2))
        peak = peak_memory(lambda: layer(x, *graph).sum().backward(), torch.device("cpu"))  # noqa: B023
        assert peak < nodes * count / 2


KINDS = [("a", "to", "b"), ("b", "to", "a"), ("a", "to", "a"), ("c", "to", "a"), ("c", "by", "b")]
METADATA, COUNTS = (["a", "b", "c"], KINDS), {"c": 5, "a": 11, "b": 7}


def typed_graph(widths=(6, 6, 6), kinds=KINDS):
    x = {name: floats(n, width) for (name, n), width in zip(COUNTS.items(), widths, strict=True)}
    return x, {kind: random_edges((COUNTS[kind[0]], COUNTS[kind[2]]), 20) for kind in kinds}


@pytest.mark.parametrize("heads", [1, 3])
@pytest.mark.parametrize("kinds", [KINDS, KINDS[1::2]], ids=["all", "some"])
@pytest.mark.parametrize("inputs", [6, -1, {"a": 6, "b": 2, "c": 9}], ids=str)
def test_hgt(heads, kinds, inputs, runs):
    graph = typed_graph((6, 6, 6) if inputs == 6 else (9, 6, 2), kinds)
    agree(nn.HGTConv(inputs, 6, METADATA, heads), *graph)
    assert runs.count("attention") == 1


@not_emulated
def test_hgt_gives_zeros_and_none_as_gradients_where_pyg_does():
    graph, layers = typed_graph(), converted(randomised(nn.HGTConv(6, 6, METADATA, 2)))
    graph[1][KINDS[0]] = random_edges(1, 0)
    keys = []
    for layer in layers:
        out = layer(*graph)
        out["a"].sum().backward()
        keys.append([list(out), [name for name, p in layer.named_parameters() if p.grad is None]])
    assert keys[0] == keys[1]


@not_emulated
def test_hgt_with_edge_types_in_another_order_stays_with_pyg():
    agree(
        nn.HGTConv(6, 6, METADATA), *typed_graph(kinds=KINDS[::-1]), entry="order of its metadata"
    )


@pytest.mark.parametrize(
    "name", ["kqv_lin", "kqv_lin.lins.a", "k_rel", "out_lin", "out_lin.lins.b"]
)
@not_emulated
def test_hgt_calls_a_module_that_has_a_hook(name):
    def hook(module, inputs, out):
        return {k: 2 * v for k, v in out.items()} if isinstance(out, dict) else 2 * out

    layers = converted(randomised(nn.HGTConv(6, 6, METADATA, 2)))
    for layer in layers:
        layer.get_submodule(name).register_forward_hook(hook)
    same_step(*layers, *typed_graph())


def test_hgt_sees_an_edit_and_refuses_a_node_of_another_type():
    x, edges = typed_graph()
    ours, theirs = agree(nn.HGTConv(6, 6, METADATA, 2), x, edges)
    edges[KINDS[1]].data[0] = 0
    same_step(ours, theirs, x, edges)
    edges[KINDS[1]][0, 2] = 7
    with pytest.raises(IndexError, match=r"edge 2 .*'b', 'to', 'a'.* source 7, but there are 7"):
        ours(x, edges)


@pytest.mark.parametrize("options", [{}, {"bias": False}, {"is_sorted": True}], ids=str)
@pytest.mark.parametrize("inputs", [4, -1])
def test_hetero_linear(options, inputs):
    x, types = floats(30, 4), torch.randint(1, 4, (30,))
    types = types.sort().values if "is_sorted" in options else types
    ours, theirs = agree(nn.HeteroLinear(inputs, 3, 5, **options), x, types)
    types.data[0] = 0
    same_step(pickle.loads(pickle.dumps(ours)), theirs, x, types)
    same_step(ours, theirs, x, types)
    with pytest.raises(IndexError, match=r"type_vec\[0\] is 5"):
        ours(x, types + 5)
    assert type(restore(ours)) is nn.HeteroLinear


every_layer = pytest.mark.parametrize("name", ["RGCNConv", "bases", "HGTConv", "HeteroLinear"])


def problem(name):
    return {
        "RGCNConv": (nn.RGCNConv(4, 6, 5, num_blocks=2), floats(23, 4), *typed_edges()),
        "bases": (nn.FastRGCNConv(23, 6, 5, num_bases=2), None, *typed_edges()),
        "HGTConv": (nn.HGTConv(6, 6, METADATA, 2), *typed_graph()),
        "HeteroLinear": (nn.HeteroLinear(4, 3, 5), floats(30, 4), torch.randint(5, (30,))),
    }[name]


@every_layer
@not_emulated
def test_patching_any_function_of_the_layer_gives_pygs_result(name):
    layer, *arguments = problem(name)
    ours, theirs = converted(randomised(layer))
    # The steps that all layers share have their own test.
    homes = "rgcn_conv", "hgt_conv", "dense.linear"
    places = [
        (owner, attribute)
        for owner, attribute in places_of(theirs, arguments)
        if (owner.__module__ if isinstance(owner, type) else owner.__name__).endswith(homes)
    ]
    assert len(places) > 2
    for owner, attribute in places:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(owner, attribute, changed(vars(owner)[attribute]))
            print(owner, attribute)
            same_step(ours, theirs, *arguments)


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch has no TorchScript")
@only_cpu
def test_a_layer_that_has_run_can_be_scripted():
    layer, *arguments = problem("RGCNConv")
    ours, theirs = agree(layer, *arguments)
    close(torch.jit.script(ours)(*arguments), theirs(*arguments))


@not_emulated
def test_a_gradient_for_each_sample():
    ours, theirs = converted(randomised(nn.RGCNConv(4, 6, 5)))
    x, graph = floats(3, 23, 4), typed_edges()
    found = torch.func.vmap(torch.func.grad(lambda x: ours(x, *graph).sin().sum()))(x)
    close(found, *torch.autograd.grad(sum(theirs(one, *graph).sin().sum() for one in x), x))
    assert report(ours)[""] == "accelerated"


@every_layer
@not_emulated
def test_compiled_in_one_graph(name):
    layer, *arguments = problem(name)
    ours = accelerate(copy.deepcopy(randomised(layer)))
    ours.compile(fullgraph=True, backend="aot_eager")
    same_step(ours, layer, *arguments)
