"""The private names of torch and PyG live in one module each, and none is needed for a result."""

import json
import re

import pytest
from helpers import ROOT, run_python

from gcn_ext import _torch

HOMES = ("_torch.py", "_internals.py")


def test_this_release_of_torch_lacks_nothing():
    assert len(_torch.FEATURES) > 20
    assert _torch.MISSING == {}


def test_other_modules_use_only_private_names_of_our_own():
    texts = {path: path.read_text() for path in ROOT.glob("gcn_ext/**/*.py")}
    ours = {
        "_C",
        "_asdict",
        "_fields",
        "_getframe",
        "_make",
        "_replace",
        *(path.stem for path in texts),
    }
    ours |= {path.parent.name for path in texts}
    for text in texts.values():  # what we define, and what we assign to on `self` or a Graph
        ours |= set(
            re.findall(r"(?:def |class |^ *|self\.|graph\.)(_\w+)(?:\(|:| =|, )", text, re.M)
        )
    for path, text in texts.items():
        if path.name not in (*HOMES, "planetoid.py", "batches.py"):  # two name what pickles hold
            assert set(re.findall(r"[\w)\]]\.(_[a-zA-Z]\w*)", text)) <= ours, path
            assert not re.search(r"torch(_geometric)?(\.\w+)*\._[a-zA-Z]", text), path


# Each name is hidden in a process of its own, and only while gcn_ext is imported: torch needs it.
HIDING = """
import copy, gc, json, operator, os, sys, traceback, warnings
import torch, torch._dynamo
from torch_geometric import nn
torch.set_num_threads(1)
x, edges = torch.randn(300, 8, requires_grad=True), torch.randint(300, (2, 900))
layers = [nn.GCNConv(-1, 8), nn.GATConv(8, 8), nn.SGConv(8, 8), nn.AGNNConv()]
stock = nn.Sequential("x, e", [*((layer, "x, e -> x") for layer in layers), torch.nn.Linear(8, 3)])

def step(model):
    out = model(x, edges)
    return out, torch.autograd.grad(out.sin().sum(), x)

def check(path):
    real = operator.attrgetter
    operator.attrgetter = lambda *names: real("absent") if names == (path,) else real(*names)
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        import gcn_ext
        from gcn_ext._info import describe
    operator.attrgetter = real
    assert path in str(said[0].message) and path in str(describe())
    model = gcn_ext.accelerate(copy.deepcopy(stock))
    torch.testing.assert_close(step(model), expected, atol=1e-4, rtol=1e-4)
    for text in gcn_ext.report(model).values():
        assert text == "accelerated" or path in text, text

expected = step(stock)
gc.disable()  # which would make each process copy the pages that it shares
for path in json.loads(sys.argv[1]):
    if not os.fork():
        try:
            check(path)
        except BaseException:
            print(path, traceback.format_exc(), flush=True)
        os._exit(0)
    assert os.wait()[1] == 0, path
"""


@pytest.mark.parametrize("part", range(2))
def test_a_missing_name_is_reported_and_changes_no_result(part):
    pytest.importorskip("torch_geometric")
    on_use = ("distributed.", "cuda.", "_C._cuda", "_inductor.")
    paths = [path for path in _torch.FEATURES if not path.startswith(on_use)]
    assert run_python("-c", HIDING, json.dumps(paths[part::2])) == ""
