"""Every MessagePassing class that PyG exports, before and after accelerate."""

import inspect
import re

import pytest
import torch
from helpers import ROOT, awkward_edges, close, note_runs, random_edges
from pyg_helpers import converted, on_every_device, same_step
from torch.nn import Linear
from torch_geometric import nn

from gcn_ext import Graph
from gcn_ext._accelerate.edges import values
from gcn_ext.pyg import report, restore
from gcn_ext.training import NeighborSampler

pytestmark = on_every_device

CLASSES = {
    name: kind
    for name, kind in vars(nn).items()
    if isinstance(kind, type) and issubclass(kind, nn.MessagePassing)
}
del CLASSES["MessagePassing"]
NEED_ADD_ONS = {"DynamicEdgeConv", "FusedGATConv", "GravNetConv", "PANConv", "SplineConv"}
NAMES = sorted(set(CLASSES) - NEED_ADD_ONS)

SETTINGS = {
    **dict.fromkeys(["in_channels", "out_channels", "channels"], 4),
    **dict.fromkeys(
        ["K", "num_layers", "dim", "kernel_size", "num_relations", "hidden_channels"], 2
    ),
    **dict.fromkeys(
        ["num_node_types", "num_edge_types", "edge_type_emb_dim", "edge_attr_emb_dim"], 2
    ),
    "edge_dim": 4,
    "alpha": 0.1,
    "first_aggr": True,
    "metadata": (["a"], [("a", "to", "a")]),
    "aggregators": ["mean", "max"],
    "scalers": ["identity"],
    "deg": torch.tensor([1, 2, 3]),
}
NETWORKS = {"EdgeConv": (8, 4), "NNConv": (4, 16), "mlp_h": (4, 3), "mlp_f": (7, 4)}


def required(function):
    parameters = list(inspect.signature(function).parameters.values())[1:]
    return [
        p.name for p in parameters if p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD
    ]


def build(name):
    def setting(key):
        return (
            SETTINGS[key]
            if key in SETTINGS
            else Linear(*NETWORKS.get(key, NETWORKS.get(name, (4, 4))))
        )

    settings = {key: setting(key) for key in required(CLASSES[name].__init__)}
    layer = CLASSES[name](**settings, **({"num_heads": 2} if name == "EGConv" else {}))
    return layer if name == "MeshCNNConv" else layer.double()  # it makes float32 messages


def arguments(name):
    dtype = torch.float32 if name == "MeshCNNConv" else torch.float64

    def floats(*shape):
        return torch.rand(shape, dtype=dtype, requires_grad=True)

    x = floats(23, 2, 4) if name == "DNAConv" else floats(23, 4)
    edges = random_edges(23, 92) if name == "MeshCNNConv" else awkward_edges()
    known = {
        **dict.fromkeys(["x", "y"], x),
        **dict.fromkeys(["edge_index", "hyperedge_index", "pos_edge_index"], edges),
        "neg_edge_index": edges.flip(0),
        "x_0": floats(23, 4),
        "pos": floats(23, 3),
        "normal": floats(23, 3),
        "x_dict": {"a": x},
        "edge_index_dict": {("a", "to", "a"): edges},
        "node_type": torch.arange(23) % 2,
        "edge_type": torch.arange(96) % 2,
        "edge_attr": floats(96, 2 if name == "GMMConv" else 4),
    }
    keys = required(CLASSES[name].forward) + ["edge_type"] * ("RG" in name)
    keys += ["edge_attr"] * (name in ("GINEConv", "GMMConv", "HEATConv", "NNConv", "PDNConv"))
    return {key: known[key] for key in keys}


def report_of_a_checked_step(name):
    ours, theirs = converted(build(name))
    same_step(ours, theirs, **arguments(name))
    found = []
    with pytest.MonkeyPatch.context() as patch:
        note_runs(patch, found)
        ours(**arguments(name))
    assert any(entry.startswith("accelerated") for entry in report(ours).values()) == bool(found)
    said = report(ours)[""]
    assert type(restore(ours)) is CLASSES[name]
    assert vars(ours).keys() == vars(theirs).keys()
    return said


@pytest.mark.parametrize("name", NAMES)
def test_values_gradients_and_the_list_in_the_manual(name, monkeypatch):
    zero = torch.zeros((), requires_grad=True)
    if name == "PPFConv" and torch.autograd.grad(zero.atan2(zero), zero)[0].isnan():
        pytest.skip("this torch gives PyG's own layer NaN gradients")
    section = (ROOT / "docs/faster.md").read_text().split("<!-- covered -->")[1]
    listed = set(re.findall(r"`(\w+)`", section))
    monkeypatch.setattr(values, "NARROW", 0)  # as with wider layers
    said = report_of_a_checked_step(name)
    assert said.startswith("accelerated") if name in listed else said != "accelerated"
    assert len(listed) >= 35
    assert listed <= set(NAMES)


@pytest.mark.parametrize(
    "name", [name for name in NAMES if "edge_index" in required(CLASSES[name].forward)]
)
def test_a_graph_gives_the_result_and_a_batch_at_least_advice(name):
    (ours, theirs), given = converted(build(name).eval()), arguments(name)
    graph = Graph.from_edge_index(given["edge_index"], 23)
    close(ours(**given | {"edge_index": graph}), theirs(**given))
    batch = NeighborSampler(graph, [100]).sample(torch.arange(23))
    if re.fullmatch("(GCN|SAGE|GIN|GINE|GAT|GATv2|Transformer)Conv", name):
        assert len(ours(**given | {"edge_index": batch})) == 23
    else:
        with pytest.raises(TypeError, match="pass its edge_index"):
            ours(**given | {"edge_index": batch})
