"""The scripts in benchmarks/, as far as they go on this machine."""

import importlib
import json
import sys

import pytest
from helpers import ROOT, run_python

from gcn_ext.bench import Results


@pytest.fixture
def script(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "star.txt").write_text("".join(f"{node} 0\n" for node in range(1, 80)))
    return importlib.import_module


@pytest.mark.parametrize(
    "device",
    [pytest.param(name, marks=getattr(pytest.mark, name)) for name in ("emulated", "cuda")],
    indirect=True,
)
def test_the_sweep_checks_every_launch(script, device):
    script("gpu_sweep").main(f"star.txt --widths 16 --device {device} --json out.json".split())
    measurements = Results.load("out.json").measurements
    assert len({m.form for m in measurements if m.status == "ok"}) == len(measurements) == 24


@pytest.mark.parametrize(
    ("code", "status"),
    [("print('3 passed')", 0), ("print('3 skipped')", 1), ("print('3 passed'); exit(1)", 1)],
)
def test_gpu_check_passes_only_if_every_check_ran_and_passed(script, monkeypatch, code, status):
    check = script("gpu_check")
    monkeypatch.setattr(check, "commands", lambda _: {"tests": [sys.executable, "-c", code]})
    monkeypatch.setattr(check.bench._suite, "bandwidth", lambda _: 1e10)
    monkeypatch.setattr(check.bench._race.Race, "run", lambda self, blank, *_: [blank])
    monkeypatch.setattr(sys, "argv", ["gpu_check", "star.txt", "--device=cpu", "--json=out.json"])
    assert check.main() == status
    assert {m.case for m in Results.load("out.json").measurements} == set(check.CASES)
    with open("out.json") as file:
        assert [done["passed"] for done in json.load(file)["checks"]] == [not status, True]


def test_the_pytest_benchmark_cases(script, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # which turns the timing off
    options = f"--graph={tmp_path}/star.txt", "-k", "16", "--benchmark-max-time=0.001"
    output = run_python("-m", "pytest", "benchmarks", *options, cwd=ROOT)
    assert "geometric mean" in output
