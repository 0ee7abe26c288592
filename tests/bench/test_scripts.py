"""The scripts in benchmarks/, as far as they go on this machine."""

import importlib
import json
import signal
import sys
from pathlib import Path

import pytest
from helpers import ROOT, run_python

from gcn_ext._ops import functional
from gcn_ext.bench import Results
from gcn_ext.bench._suite import CASES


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
    assert len({m.form for m in measurements if m.status == "ok"}) == len(measurements) == 18


def checked(script, monkeypatch, *stages):
    """Runs gpu_check with these stages, each a list of (name, arguments of Python)."""
    check = script("gpu_check")
    planned = [
        check.Stage(1, [check.Step(name, [sys.executable, *words]) for name, words in steps])
        for steps in stages
    ]
    monkeypatch.setattr(check, "stages", lambda *_: planned)
    monkeypatch.setattr(check, "GRACE", 0.5)
    before = signal.signal(signal.SIGINT, signal.SIG_IGN)  # as in a script's background job
    try:
        status = check.main(["--device=cpu", "--json=out.json", f"--minutes={len(stages) / 60}"])
    finally:
        signal.signal(signal.SIGINT, before)
    with open("out.json") as file:
        return status, {done["name"]: done for done in json.load(file)["checks"]}


def test_gpu_check_goes_on_after_steps_that_fail_or_hang(script, monkeypatch, tmp_path):
    (tmp_path / "deaf.py").write_text(
        "import signal, time\nsignal.signal(signal.SIGINT, signal.SIG_IGN)\ntime.sleep(600)"
    )
    status, checks = checked(
        script,
        monkeypatch,
        [("fails", ["-c", "1 / 0"]), ("hangs", ["-c", "import time; time.sleep(600)"])],
        [("is deaf", [str(tmp_path / "deaf.py")])],
        *[[]] * 10,
        [("last", ["-c", "pass"])],
    )
    assert status == 1
    assert {name for name, done in checks.items() if done["passed"]} == {"last"}
    assert "ZeroDivisionError" in checks["fails"]["output"]
    assert "KeyboardInterrupt" in checks["hangs"]["output"]
    assert 'deaf.py", line 3' in checks["is deaf"]["output"]


@pytest.mark.parametrize(("body", "status"), [("pass", 0), ("pytest.skip()", 1), ("assert 0", 1)])
def test_gpu_check_passes_only_if_its_tests_ran_and_passed(
    script, monkeypatch, tmp_path, body, status
):
    (tmp_path / "test_it.py").write_text(f"import pytest\ndef test_it(): {body}")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    steps = [("tests", ["-m", "pytest", str(tmp_path / "test_it.py")])]
    assert checked(script, monkeypatch, *[[]] * 60, steps)[0] == status


@pytest.mark.parametrize("factor", [1, 2])
def test_gpu_checks_race_is_saved_and_fails_on_a_wrong_value(script, monkeypatch, factor):
    race, check = script("gpu_race"), script("gpu_check")
    monkeypatch.setattr(race.bench._suite, "bandwidth", lambda _: 1e10)
    right = functional.gcn_aggregate
    monkeypatch.setattr(functional, "gcn_aggregate", lambda *given: factor * right(*given))
    words = "star.txt --device=cpu --json=race.json --cases forward kernel --widths 4"
    assert race.main(words.split()) == factor - 1
    check.save(Path("out.json"), [Path("race.json")], [])
    ours = {m.case: m for m in Results.load("out.json").measurements if m.contender == "gcn_ext"}
    assert ours["kernel"].seconds > 0
    assert ours["forward"].status == ("ok" if factor == 1 else "wrong")


def test_gpu_check_names_only_cases_that_exist(script):
    assert {case for race in script("gpu_check").RACES for case in race.cases} <= set(CASES)


def test_the_pytest_benchmark_cases(script, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # which turns the timing off
    options = f"--graph={tmp_path}/star.txt", "-k", "16", "--benchmark-max-time=0.001"
    output = run_python("-m", "pytest", "benchmarks", *options, cwd=ROOT)
    assert "geometric mean" in output
