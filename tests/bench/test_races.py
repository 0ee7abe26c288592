"""The benchmark checks, records and reports what it should. No test looks at a time."""

import sys
from functools import partial
from itertools import pairwise

import pytest
import scipy.sparse as sp
import torch
from helpers import awkward_edges

from gcn_ext import _C, Graph, bench
from gcn_ext.bench import _meters, _suite


@pytest.fixture(autouse=True)
def _no_large_copy(monkeypatch):
    monkeypatch.setattr(_suite, "bandwidth", lambda device: 1e10)
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="eager"))  # for speed


def race(graph=None, **options):
    graph = graph or Graph.from_edge_index(awkward_edges(), 23, torch.rand(96) + 0.1)
    return bench.run({"g": graph}, **{"widths": [5], "seconds": 1e-4} | options)


def statuses(results):
    return {name: m.status for race in results.best().values() for name, m in race.items()}


@pytest.mark.parametrize(
    "case", [case for case in _suite.CASES if case not in ("batches", "example")]
)
def test_every_contender_computes_the_same_thing(real_device, case):
    results = race(cases=[case], device=real_device)
    found = statuses(results)
    assert found.pop("SciPy", "ok") == "ok" or real_device.type == "cuda"
    assert len(found) >= 2
    assert set(found.values()) == {"ok"}, results.measurements
    limit = 1e-2 if case == "bfloat16" else 1e-5
    assert all(m.error < limit and m.samples >= 3 for m in results.measurements if m.seconds)


def test_batches(data):
    results = bench.run(
        [data / "graphs/tu_proteins.npz"], cases=["batches"], widths=[2], seconds=1e-4
    )
    assert statuses(results) == {"gcn_ext": "ok", "PyG": "ok"}


def test_pygs_example(data):
    results = bench.run([data / "graphs/cora.npz"], cases=["example"], peers=["PyG"], seconds=1e-4)
    assert statuses(results) == {"gcn_ext": "ok", "PyG": "ok"}


def test_memory_counts_what_a_contender_keeps():
    graph = Graph.from_edge_index(torch.randint(100, (2, 50_000)), 100)
    (ours,) = race(graph, cases=["forward"], peers=[]).measurements
    assert ours.peak_bytes > 16 * 50_000  # the edges, their columns and their values


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16])
def test_other_types(dtype):
    results = race(dtype=dtype, peers=[])
    assert [m.status for m in results.measurements] == ["ok"] * len(_suite.DEFAULT_CASES)


def test_a_rectangular_matrix_with_negative_values():
    graph = Graph.from_sparse(-sp.random(9, 14, 0.4, random_state=0))
    found = {m.case: m.status for m in race(graph, peers=[]).measurements}
    assert found == dict.fromkeys(_suite.DEFAULT_CASES, "ok") | {
        "layer": "skipped",
        "epoch": "skipped",
    }


def test_a_users_kernels_are_checked_before_they_are_timed():
    kernels = {
        "dense": lambda a: a.to_dense().matmul,
        "transposed": lambda a: a.to_dense().T.matmul,
        "nan": lambda a: lambda x: x * torch.nan,
        "short": lambda a: lambda x: x[:1],
        "broken": lambda a: 1 / 0,
    }
    results = race(cases=["spmm"], kernels=kernels, peers=[])
    wrong = {"transposed": "wrong", "nan": "wrong", "short": "failed", "broken": "failed"}
    assert statuses(results) == {"gcn_ext": "ok", "dense": "ok"} | wrong
    assert list(results.summary()) == [("spmm", "dense")]


def test_a_missing_peer_is_shown(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "torch_geometric", None)
    race(cases=["forward"]).show()
    assert "PyG (missing): torch_geometric is not installed" in capsys.readouterr().out


def test_settings_hold_in_a_race_and_not_after_it():
    def state():
        return torch.get_num_threads(), _C.cpu.active_isa()

    seen, before = [], state()
    kernels = {"spy": lambda a: seen.append(state()) or a.matmul}
    race(cases=["spmm"], threads=[1, 3], isa="portable", kernels=kernels, peers=[])
    assert seen == [(1, "portable"), (3, "portable")]
    assert state() == before


def test_scaling(tmp_path):
    results = bench.scaling([100, 400], peers=[], threads=[1, 2], seconds=1e-4)
    sizes = [(m.nodes, m.edges, m.width, m.status) for m in results.measurements[::2]]
    assert sizes == [(50, 100, 32, "ok"), (200, 400, 32, "ok")]
    results.plot(tmp_path / "scaling.svg")
    assert "seconds per epoch" in (tmp_path / "scaling.svg").read_text()


def test_a_time_is_the_median_of_calls_in_turn(monkeypatch):
    clock, order = [0.0], []
    monkeypatch.setattr(_meters.time, "perf_counter", lambda: clock[0])

    def step(cost):
        clock[0] += cost * (1000 if len(order) == 50 else 1)
        order.append(cost)

    timings = _meters.time_in_turn([lambda: step(1), lambda: step(3)], torch.device("cpu"), 90)
    assert timings == [(1, 0, 15), (3, 0, 15)]
    assert sum(a != b for a, b in pairwise(order)) > 28


@pytest.mark.parametrize("kind", ["uniform", "power-law", "mesh"])
def test_generated_graphs(kind):
    source, target = bench.generate(kind, 2500).edge_index
    pairs, degree = set(zip(source.tolist(), target.tolist(), strict=True)), target.bincount()
    assert len(pairs) == len(source)
    assert all(a != b and (b, a) in pairs for a, b in pairs)
    assert degree.float().mean() == pytest.approx(4 if kind == "mesh" else 16, rel=0.15)
    assert (degree.max() > 200) == (kind == "power-law")


@pytest.mark.parametrize(
    "options",
    [
        {"cases": ["x"]},
        {"widths": [0]},
        {"threads": 2},
        {"isa": "x"},
        {"seconds": 0},
        {"peers": ["PyG,SciPy"]},
    ],
)
def test_bad_settings(options):
    with pytest.raises(ValueError, match=next(iter(options)).rstrip("s")):
        race(**options)
