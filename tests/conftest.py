import contextlib
import gc
import importlib.util
import os
import time
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import hypothesis
import pytest
import torch
from helpers import note_runs
from hypothesis.internal.conjecture import providers

from gcn_ext import _C, _extras, _native
from gcn_ext._graph import cache

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")
# It would also draw constants from our imported modules, which depend on the tests that ran before.
providers.is_local_module_file = lambda path: False

HAS_GPU = torch.cuda.is_available() and _C.cuda is not None
GPU = pytest.param("cuda", marks=pytest.mark.cuda)
EMULATED = pytest.param("emulated", marks=pytest.mark.emulated)
# The extras that the library imports at the point of use, and that a GPU machine may lack.
ABSENT = {
    name
    for name in ("matplotlib", "openpyxl", "pyarrow", "pymetis", "sklearn")
    if not importlib.util.find_spec(name)
}
# benchmarks/gpu_check.py gives a sanitizer this time to stop at, and reads what was left undone.
STOP_AT, TOO_LATE = os.environ.get("GCN_EXT_STOP_AT"), "no time was left"


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Where time may run out, every test runs one of its cases before any runs another."""
    turns = Counter()

    def turn(item):
        turns[item.function] += 1
        return turns[item.function]

    if STOP_AT:
        items.sort(key=turn)


def pytest_collection_finish():
    """What has been imported stays, and each full collection would walk through it again."""
    gc.freeze()


def pytest_terminal_summary(terminalreporter):
    late = sum(TOO_LATE in str(r.longrepr) for r in terminalreporter.stats.get("skipped", ()))
    if late:
        passed = len(terminalreporter.stats.get("passed", ()))
        terminalreporter.write_line(f"incomplete: time ran out with {passed} passed, {late} to go")


def pytest_runtest_setup(item):
    if STOP_AT and time.time() > float(STOP_AT):
        pytest.skip(TOO_LATE)
    if item.get_closest_marker("cuda") and not HAS_GPU:
        pytest.skip("needs a GPU")


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _skip_at_an_absent_extra(monkeypatch):
    def import_module(name):
        absent = name.partition(".")[0] in ABSENT
        return pytest.importorskip(name) if absent else importlib.import_module(name)

    monkeypatch.setattr(_extras, "importlib", SimpleNamespace(import_module=import_module))


def _use(name, monkeypatch):
    cache._entries.clear()  # or an equal graph might be found on another back end
    cache._latest.clear()
    cache._tiny.clear()
    if name == "emulated":
        from emulation import emulated_backend

        monkeypatch.setitem(_native.BACKENDS, "cpu", emulated_backend())
    return torch.device("cuda", 0) if name == "cuda" else torch.device("cpu")


@pytest.fixture(params=["cpu", EMULATED, GPU])
def device(request, monkeypatch):
    """Each back end. "emulated" runs the CUDA kernels and their glue on CPU tensors."""
    return _use(request.param, monkeypatch)


@pytest.fixture
def default_device(request, device):
    """Runs a test that names no device on each. A mark leaves out those that it cannot use."""
    name = request.node.callspec.params["device"]
    for mark in request.node.iter_markers("not_on"):
        if name in mark.args:
            pytest.skip(mark.kwargs["reason"])
    with device if name == "cuda" else contextlib.nullcontext():
        yield device


@pytest.fixture(params=["cpu", GPU])
def real_device(request, monkeypatch):
    """For tests that would be too slow under emulation."""
    return _use(request.param, monkeypatch)


@pytest.fixture(params=[*_C.cpu.supported_isas(), EMULATED, GPU])
def kernel_device(request, monkeypatch):
    """Each compiled form of the kernels: every instruction set that this CPU runs, and CUDA."""
    previous = _C.cpu.active_isa()
    if request.param in _C.cpu.supported_isas():
        _C.cpu.activate_isa(request.param)
    yield _use(request.param, monkeypatch)
    _C.cpu.activate_isa(previous)


@pytest.fixture
def runs(monkeypatch):
    """The name of each op whose kernel runs."""
    found = []
    note_runs(monkeypatch, found)
    return found


@pytest.fixture
def threads():
    previous = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(previous)


@pytest.fixture(scope="session")
def data():
    """The folder of real data sets; see docs/development.md."""
    if not os.environ.get("GCN_EXT_DATA"):
        pytest.skip("GCN_EXT_DATA is not set")
    return Path(os.environ["GCN_EXT_DATA"]).resolve()
