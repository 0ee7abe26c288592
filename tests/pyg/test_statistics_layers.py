"""Every option of PNAConv and GENConv, before and after accelerate."""

import pickle

import pytest
import torch
from helpers import awkward_edges, close, random_edges
from hypothesis import given, settings
from hypothesis import strategies as st
from pyg_helpers import converted, not_emulated, on_every_device, only_cpu, same_step
from torch_geometric import EdgeIndex, nn

from gcn_ext import Graph, report

pytestmark = on_every_device

AGGREGATORS = ["mean", "min", "max", "std", "sum", "var"]
SCALERS = ["identity", "amplification", "attenuation", "linear", "inverse_linear"]
DEGREES = torch.tensor([1, 4, 6, 3])
FLOWS = st.sampled_from(["source_to_target", "target_to_source"])


def floats(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def pna(**options):
    options = {"edge_dim": 3, "towers": 2} | options
    return nn.PNAConv(4, 6, AGGREGATORS[:4], SCALERS[:3], DEGREES, **options).double()


def gen(**options):
    return nn.GENConv(4, 4, **{"learn_t": True, "edge_dim": 3} | options).double()


both = pytest.mark.parametrize("make", [pna, gen])


def same_and_whole(layer, *arguments):
    ours, theirs = converted(layer)
    same_step(ours, theirs, *arguments)
    assert report(ours)[""] == "accelerated"


@settings(max_examples=25)
@given(
    options=st.fixed_dictionaries(
        {
            "aggregators": st.lists(st.sampled_from(AGGREGATORS), min_size=1, unique=True),
            "scalers": st.lists(st.sampled_from(SCALERS), min_size=1, max_size=3),
            "edge_dim": st.sampled_from([None, 1, 20]),
            "towers": st.integers(1, 3),
            "pre_layers": st.integers(1, 2),
            "post_layers": st.integers(1, 2),
            "divide_input": st.booleans(),
            "train_norm": st.booleans(),
            "flow": FLOWS,
        }
    ),
    act=st.sampled_from([("tanh", {}), ("prelu", {}), ("elu", {"inplace": True})]),
)
def test_every_option_of_pna(options, act):
    layer = nn.PNAConv(6, 12, deg=DEGREES, act=act[0], act_kwargs=act[1], **options).double()
    edge_attr = options["edge_dim"] and floats(96, options["edge_dim"])
    same_and_whole(layer, floats(23, 6), awkward_edges(), edge_attr)


@settings(max_examples=25)
@given(
    options=st.fixed_dictionaries(
        {
            "aggr": st.sampled_from(["softmax", "softmax_sg", "add", "max", ["mean", "std"]]),
            "t": st.sampled_from([1.0, 0.2]),
            "eps": st.sampled_from([1e-7, 0, 0.3]),
            "msg_norm": st.booleans(),
            "norm": st.sampled_from([None, "batch"]),
            "bias": st.booleans(),
            "edge_dim": st.sampled_from([None, 2, 4]),
        }
    ),
    widths=st.tuples(st.sampled_from([3, 4]), st.sampled_from([None, 0, 4, 5])),
    learn=st.booleans(),
    flow=FLOWS,
)
def test_every_option_of_gen(options, widths, learn, flow):
    options |= {"learn_t": learn and options["aggr"] == "softmax", "learn_msg_scale": True}
    edge_attr, x = options["edge_dim"] and floats(96, options["edge_dim"]), floats(23, widths[0])
    if widths[1] is None:
        layer = nn.GENConv(widths[0], 4, flow=flow, **options).double()
        return same_and_whole(layer, x, awkward_edges(), edge_attr)
    options["msg_norm"] &= bool(widths[1])  # without targets' features, PyG would read the sources'
    layer = nn.GENConv((widths[0], widths[1] or 4), 4, **options).double()
    pair = x, floats(9, widths[1]) if widths[1] else None
    same_and_whole(layer, pair, random_edges((23, 9), 96), edge_attr, (23, 9))


def test_gen_with_a_temperature_for_each_channel():
    layer = gen(aggr_kwargs={"learn": True, "channels": 4})
    layer.aggr_module.t.data.normal_()
    same_and_whole(layer, floats(23, 4), awkward_edges(), floats(96, 3))


@both
@not_emulated
def test_sizes_at_which_the_products_are_ours(make):
    same_and_whole(make(), floats(300, 4), random_edges(300, 700), floats(700, 3))


@both
def test_other_kinds_of_graph(make, runs):
    (ours, theirs), edges = converted(make()), awkward_edges()
    x, edge_attr = floats(23, 4), floats(96, 3)
    for graph in (Graph.from_edge_index(edges, 23), EdgeIndex(edges), edges.int()):
        close(ours(x, graph, edge_attr), theirs(x, edges, edge_attr))
    same_step(ours, theirs, x, edges[:, :0], edge_attr[:0])
    assert runs.count("summarise") == 4


def test_what_stays_with_pyg_says_why():
    for layer, words in [
        (gen(aggr="powermean"), "PowerMeanAggregation has no kernel"),
        (nn.PNAConv(4, 2, ["mul", "std"], SCALERS, DEGREES, 3).double(), "MulAggregation"),
    ]:
        ours, theirs = converted(layer)
        same_step(ours, theirs, floats(23, 4), awkward_edges(), floats(96, 3))
        assert words in report(ours)[""]


@both
@only_cpu
def test_second_derivatives_autocast_storing_and_compiling(make, runs):
    ours, theirs = converted(make())
    ours = pickle.loads(pickle.dumps(ours))
    assert report(ours)[""] == "accelerated"
    x, edges, edge_attr = floats(23, 4), awkward_edges(), floats(96, 3)

    def penalty_gradients(layer):
        (force,) = torch.autograd.grad(layer(x, edges, edge_attr).sin().sum(), x, create_graph=True)
        return torch.autograd.grad(force.square().sum(), [x, edge_attr])

    for a, b in zip(penalty_gradients(ours), penalty_gradients(theirs), strict=True):
        close(a, b)
    runs.clear()
    compiled = torch.compile(ours, backend="eager", fullgraph=True)
    close(compiled(x, edges, edge_attr), theirs(x, edges, edge_attr))
    assert "summarise" in runs
    with torch.autocast("cpu"):
        a, b = (layer.float()(x.float(), edges, edge_attr.float()) for layer in (ours, theirs))
    assert a.dtype == b.dtype
    assert (a - b).abs().mean() < 0.03 * b.abs().mean()


@both
@only_cpu
def test_backward_keeps_at_most_one_row_for_each_edge(make):
    def kept_by(layer):
        kept = {}

        def note(t):
            if len(t) == 960:
                kept[t.untyped_storage().data_ptr()] = t.numel() // 960
            return t

        with torch.autograd.graph.saved_tensors_hooks(note, lambda t: t):
            layer(floats(23, 4), random_edges(23, 960), floats(960, 3))
        return sum(kept.values())

    assert kept_by(converted(make())[0]) == 3 + (8 if make is pna else 4)
