"""`accelerate` never skips code that anybody has changed or hooked."""

import copy
import importlib.util
import shutil
import sys
from collections import Counter
from pathlib import Path
from types import FunctionType

import pytest
import torch
import torch.nn.functional as F
import torch_geometric
from helpers import awkward_edges, close, run_python
from known_code import installed
from pyg_helpers import converted, no_kernel, not_emulated, on_every_device, only_cpu, same_step
from torch_geometric import nn
from torch_geometric.nn.conv import gcn_conv

import gcn_ext.pyg
from gcn_ext import Graph, accelerate, report
from gcn_ext.pyg import _known, _messages
from gcn_ext.training import NeighborSampler

pytestmark = on_every_device

LAYERS = {
    "GCNConv": lambda: nn.GCNConv(4, 3),
    "SAGEConv": lambda: nn.SAGEConv(4, 3, project=True, normalize=True),
    "SAGEConv, max": lambda: nn.SAGEConv(4, 3, aggr="max"),
    "GINConv": lambda: nn.GINConv(torch.nn.Sequential(torch.nn.Linear(4, 3))),
    "GINEConv": lambda: nn.GINEConv(torch.nn.Linear(4, 3), edge_dim=2),
    "GATConv": lambda: nn.GATConv(4, 3, heads=2, edge_dim=2, residual=True, dropout=0.2),
    "GATv2Conv": lambda: nn.GATv2Conv(4, 3, heads=2, edge_dim=2),
    "TransformerConv": lambda: nn.TransformerConv(4, 3, heads=2, edge_dim=2, beta=True),
    "GENConv": lambda: nn.GENConv(4, 3, learn_t=True, edge_dim=2, norm=None, num_layers=1),
    "PNAConv": lambda: nn.PNAConv(4, 3, ["max", "std"], ["linear"], torch.arange(3), edge_dim=2),
    "GraphConv": lambda: nn.GraphConv(4, 3),  # a product
    "AGNNConv": lambda: nn.AGNNConv(),  # stand-ins
}
every_layer = pytest.mark.parametrize("name", LAYERS)


@pytest.fixture(autouse=True)
def _always_try_stand_ins(monkeypatch):
    monkeypatch.setattr(_messages, "PATIENCE", 10**6)


def problem(name, sparse=False):
    layer = LAYERS[name]().double()
    x, attr = (torch.randn(n, m).double() for n, m in [(23, 4), (96, 2)])
    edges = awkward_edges()
    if sparse:
        edges = torch.sparse_coo_tensor(edges.flip(0), x.new_ones(96), (23, 23)).to_sparse_csr()
    has_attr = name in ("GINEConv", "GENConv", "PNAConv") or hasattr(layer, "lin_edge")
    return *converted(layer), (x.requires_grad_(), edges, *[attr] * has_attr)


def places_of(layer, arguments):
    """Where each function of PyG's, or of torch.nn's, that a call goes through can be replaced."""
    seen = {}

    def note(frame, event, builtin):
        if event == "call":
            seen[frame.f_code] = None
        elif event == "c_call" and builtin is torch.nn.functional.linear:
            seen[builtin] = None

    sys.setprofile(note)
    try:
        layer(*arguments)
    finally:
        sys.setprofile(None)
    known = set(map(id, seen))
    modules = [
        module
        for name, module in list(sys.modules.items())
        if name.startswith("torch_geometric") or name == "torch.nn.functional"
    ]
    classes = {kind: None for module in layer.modules() for kind in type(module).__mro__}
    return [
        (owner, name)
        for owner in (*modules, *classes)
        for name, value in vars(owner).items()
        if id(value.__code__ if type(value) is FunctionType else value) in known
        if callable(value) and name != "__getattr__"
    ]


def changed(function):
    """It gives other floats, so a result shows whether it has run."""

    def change(value):
        if type(value) is tuple:
            return tuple(map(change, value))
        is_float = isinstance(value, torch.Tensor) and value.is_floating_point()
        return value * 1.5 if is_float else value

    def patched(*arguments, **named):
        return change(function(*arguments, **named))

    return patched


@pytest.mark.parametrize(
    ("name", "sparse"),
    [(name, False) for name in LAYERS] + [(name, True) for name in ("GCNConv", "GraphConv")],
)
@not_emulated
def test_patching_any_function_of_a_call_gives_pygs_result(name, sparse, runs):
    ours, theirs, arguments = problem(name, sparse)
    torch.manual_seed(2)
    before, effects = theirs(*arguments), 0
    for owner, attribute in places_of(theirs, arguments):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(owner, attribute, changed(vars(owner)[attribute]))
            print(owner, attribute)
            same_step(ours, theirs, *arguments)
            torch.manual_seed(2)
            effects += not torch.allclose(theirs(*arguments), before)
    assert effects >= 8
    runs.clear()
    ours(*arguments)
    assert (report(ours)[""], bool(runs)) == ("accelerated", True)


@every_layer
@not_emulated
def test_replacing_a_method_of_one_layer_gives_pygs_result(name):
    _, layer, arguments = problem(name)
    methods = {attribute for owner, attribute in places_of(layer, arguments) if type(owner) is type}
    assert {"propagate", "message", "aggregate", "update", "forward"} <= methods
    for path, module in layer.named_modules():
        for method in sorted(methods & set(dir(module)) - {"__call__"}):
            pair = converted(copy.deepcopy(layer))
            for part in (model.get_submodule(path) for model in pair):
                vars(part)[method] = changed(getattr(part, method))
            print(path, method)
            same_step(*pair, *arguments)


def scaled(values):
    return tuple(1.5 * t if torch.is_tensor(t) and t.is_floating_point() else t for t in values)


HOOKS = {
    "forward_pre_hook": lambda module, inputs: scaled(inputs),
    "forward_hook": lambda module, inputs, out: out.cumsum(0),  # sees the order of the rows
    "full_backward_pre_hook": lambda module, grads: scaled(grads),
    "full_backward_hook": lambda module, of_inputs, grads: scaled(of_inputs),
}


@pytest.mark.filterwarnings("ignore:Full backward hook")
@every_layer
@pytest.mark.parametrize("kind", HOOKS)
@not_emulated
def test_a_hook_on_any_module_gives_pygs_result(name, kind):
    ours, theirs, arguments = problem(name)
    for path, _ in theirs.named_modules():
        register = (getattr(m.get_submodule(path), f"register_{kind}") for m in (ours, theirs))
        handles = [each(HOOKS[kind]) for each in register]
        same_step(ours, theirs, *arguments)
        for handle in handles:
            handle.remove()


@pytest.mark.filterwarnings("ignore:Full backward hook")
@every_layer
@pytest.mark.parametrize("kind", HOOKS)
@no_kernel
def test_a_global_hook_sees_every_module(name, kind, monkeypatch):
    *layers, arguments = problem(name)
    seen = []

    def hook(module, *rest):
        seen.append(type(module).__name__)
        return HOOKS[kind](module, *rest)

    monkeypatch.setattr(torch.nn.modules.module, "_global_is_full_backward_hook", None)
    with getattr(torch.nn.modules.module, f"register_module_{kind}")(hook):
        same_step(*layers, *arguments)
    half = len(seen) // 2
    assert Counter(seen[:half]) == Counter(seen[half:])
    assert any(name.endswith("Aggregation") for name in seen[:half])


STEP_HOOKS = [name for name in dir(nn.MessagePassing) if name.endswith("_hook")]


@every_layer
@pytest.mark.parametrize("kind", sorted(set(STEP_HOOKS) - set(dir(torch.nn.Module))))
@no_kernel
def test_each_of_pygs_hooks_fires(name, kind):
    *layers, arguments = problem(name, name == "GraphConv")
    fired = Counter()
    for layer in layers:
        getattr(layer, kind)(lambda layer, *rest: fired.update([layer]))
        layer(*arguments)
    assert fired[layers[0]] == fired[layers[1]]


def test_new_code_in_an_old_function_is_seen(monkeypatch):
    """As when a notebook reloads a file."""
    ours, theirs, arguments = problem("GCNConv")
    ours(*arguments)
    message = lambda self, x_j, edge_weight: x_j.tanh()  # noqa: E731
    monkeypatch.setattr(nn.GCNConv.message, "__code__", message.__code__)
    same_step(ours, theirs, *arguments)


def test_one_of_pygs_functions_in_the_place_of_another(monkeypatch):
    ours, theirs, arguments = problem("GCNConv")
    monkeypatch.setattr(nn.SumAggregation, "forward", nn.MeanAggregation.forward)
    same_step(ours, theirs, *arguments)


@not_emulated
def test_a_compiled_layer_follows_a_patch(monkeypatch):
    ours, theirs, arguments = problem("GCNConv")
    compiled = torch.compile(ours, fullgraph=True, backend="eager")
    compiled(*arguments)
    monkeypatch.setattr(nn.GCNConv, "message", lambda self, x_j, edge_weight: x_j.tanh())
    close(compiled(*arguments), theirs(*arguments))


OWN_PROPAGATE = """
from torch_geometric.nn import LGConv

class label(LGConv):
    def propagate(self, edge_index, size=None, **named):
        return named["x"] * 2
"""


@pytest.mark.parametrize("file", ["label_propagate", "torch_geometric_extras", "gcn_ext_layers"])
def test_a_files_name_does_not_make_its_code_pygs(file, tmp_path, monkeypatch):
    (path := tmp_path / f"{file}.py").write_text(OWN_PROPAGATE)
    spec = importlib.util.spec_from_file_location(file, path)
    monkeypatch.setitem(sys.modules, file, module := importlib.util.module_from_spec(spec))
    spec.loader.exec_module(module)
    layer, x = accelerate(module.label()), torch.randn(23, 4)
    assert torch.equal(layer(x, awkward_edges()), x * 2)
    assert report(layer)[""].startswith("unchanged")


@pytest.mark.parametrize(
    ("owner", "name"),
    [(F, "dropout"), (F, "linear"), (F, "relu"), (torch.Tensor, "tanh"), (torch.Tensor, "norm")],
)
def test_a_patch_of_torch_runs_once_in_a_model(owner, name, monkeypatch):
    class Net(torch.nn.Linear):
        def forward(self, x):
            return F.dropout(F.relu(super().forward(x)), 0.0).tanh().norm()

    monkeypatch.setattr(owner, name, changed(getattr(owner, name)))
    same_step(*converted(Net(16, 8)), torch.randn(300, 16))


def test_a_batch_is_refused_with_the_reason(monkeypatch):
    batch = NeighborSampler(Graph.from_edge_index(awkward_edges(), 23), [3]).sample(
        torch.arange(23)
    )
    monkeypatch.setattr(gcn_conv, "gcn_norm", changed(gcn_conv.gcn_norm))
    with pytest.raises(TypeError, match=r"gcn_norm\(\) has been replaced.*pass its edge_index"):
        gcn_ext.pyg.GCNConv(4, 3)(torch.randn(23, 4), batch)


def test_this_release_of_pyg_is_known():
    """If not, docs/development.md says how to add it."""
    unknown = [name for name, digest in installed().items() if digest not in _known.KNOWN[name]]
    assert unknown == []


# Each changed copy of PyG is imported in a process of its own, which starts with torch loaded.
NEXT_RELEASES = """
import copy, os, sys, torch, torch._dynamo, gcn_ext
torch.set_num_threads(1)
for folder in sys.argv[1:]:
    if not os.fork():
        sys.path.insert(0, folder)
        from torch_geometric import nn
        assert nn.__file__.startswith(folder)
        x, edges = torch.randn(9, 4), torch.randint(9, (2, 30))
        for theirs in (nn.GCNConv(4, 3), nn.SAGEConv(4, 3), nn.AGNNConv()):
            ours = gcn_ext.accelerate(copy.deepcopy(theirs))
            torch.testing.assert_close(ours(x, edges), theirs(x, edges))
            print(gcn_ext.report(ours)[""], flush=True)
        os._exit(0)
    assert os.wait()[1] == 0, folder
"""
EDITS = {
    "a layer": ("nn/conv/gcn_conv.py", "pow_(-0.5)", "pow_(-0.4)", [True] * 3),
    "a message": ("nn/conv/gcn_conv.py", "1) * x_j", "1) * x_j.tanh()", [True] * 3),
    "a private name": ("nn/conv/*", "_index_select", "_gather_rows", [False] * 3),
    "the template's name": ("nn/conv/*", "_set_jittable_templates", "_compile", [True] * 3),
    "the template": ("nn/conv/propagate.jinja", "return out", "return -out", [True] * 3),
}


@only_cpu
def test_releases_that_change(tmp_path):
    for edit, (pattern, old, new, _) in EDITS.items():
        folder = tmp_path / edit / "torch_geometric"
        shutil.copytree(Path(torch_geometric.__file__).parent, folder)
        edited = [p for p in folder.glob(pattern) if p.is_file() and old in p.read_text()]
        assert edited
        for path in edited:
            path.write_text(path.read_text().replace(old, new))
    lines = run_python("-c", NEXT_RELEASES, *(tmp_path / edit for edit in EDITS)).splitlines()
    expected = [each for *_, is_accelerated in EDITS.values() for each in is_accelerated]
    assert [line.startswith("accelerated") for line in lines] == expected
    assert all(line.startswith("accelerated") or ": " in line for line in lines)
