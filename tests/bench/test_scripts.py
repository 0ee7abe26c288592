"""The scripts in benchmarks/, as far as they go on this machine."""

import importlib
import itertools
import json
import re
import shutil
import signal
import sys
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from helpers import ROOT, run_python

from gcn_ext._ops import functional
from gcn_ext.bench import Results
from gcn_ext.bench._graphs import KINDS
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


@pytest.fixture
def check(script, monkeypatch):
    module = script("gpu_check")
    monkeypatch.setattr(module, "GRACE", 0.5)
    monkeypatch.setattr(module, "SPARE", 1)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    return module


@pytest.fixture
def checked(check, monkeypatch):
    """Runs gpu_check with stages of (share, steps). Gives its status, and the file's steps."""

    def run(seconds, *stages, flags=()):
        monkeypatch.setattr(check, "stages", lambda *_: [check.Stage(*stage) for stage in stages])
        before = signal.signal(signal.SIGINT, signal.SIG_IGN)  # as in a script's background job
        try:
            status = check.main(["--json=out.json", f"--minutes={seconds / 60}", *flags])
        finally:
            signal.signal(signal.SIGINT, before)
        checks = json.loads(Path("out.json").read_text())["checks"]
        return status, {done["name"]: done for done in checks}

    return run


@pytest.fixture
def python(check):
    return lambda name, code: check.Step(name, [sys.executable, "-c", code])


def verdicts(checks):
    return {name: done["verdict"] for name, done in checks.items()}


def test_gpu_check_goes_on_after_steps_that_fail_or_hang(checked, python):
    sleep = "import time; time.sleep(600)"
    deaf = f"import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)\n{sleep}"
    bad = [python("fails", "1 / 0"), python("hangs", sleep), python("is deaf", deaf)]
    status, checks = checked(8, (1, bad), (100, [python("last", "pass")]))
    assert status == 1
    assert [name for name, verdict in verdicts(checks).items() if verdict != "failed"] == ["last"]
    assert "ZeroDivisionError" in checks["fails"]["output"]
    assert "KeyboardInterrupt" in checks["hangs"]["output"]
    assert '"<string>", line 3' in checks["is deaf"]["output"]


def test_only_the_build_may_take_all_the_time(check, monkeypatch):
    given = {}

    def run(step, *times):
        given[step.name] = times
        return {"verdict": "passed"}

    monkeypatch.setattr(check, "run", run)
    list(check.run_all(check.stages("cuda", ["mesh"], Path()), 570))
    assert given.pop("build")[1] == pytest.approx(570, abs=5)
    assert given["tests"][0] < given["tests"][1] < 500


def test_nothing_follows_a_failed_build(checked, python):
    status, checks = checked(60, (0, [python("build", "1 / 0")]), (1, [python("tests", "pass")]))
    assert (status, verdicts(checks)) == (1, {"build": "failed"})


def test_some_steps_can_be_asked_for(checked, python):
    stages = (0, [python("build", "pass")]), (1, [python("a", "1 / 0"), python("b", "pass")])
    status, checks = checked(60, *stages, flags=["--steps", "b"])
    assert (status, verdicts(checks)) == (0, {"build": "passed", "b": "passed"})
    with pytest.raises(SystemExit):
        checked(60, *stages, flags=["--steps", "c"])


@pytest.mark.parametrize("present", [None, 6, 7])
def test_generated_graphs_never_pass_for_the_standard_set(
    script, checked, python, monkeypatch, capsys, present
):
    monkeypatch.setenv("GCN_EXT_DATA", "." if present else "")
    Path("graphs").mkdir()
    for name in script("standard").NAMES.split()[: present or 0]:
        Path(f"graphs/{name}.npz").touch()
    checked(60, (0, [python("build", "pass")]))
    last_words = capsys.readouterr().out.partition("build (")[2]
    for text in (last_words, Path("out.json").read_text()):
        assert ("NOT THE STANDARD SET" in text) == (present != 7)
    assert (script("standard").available()[0] == list(KINDS)) == (present != 7)


def step_of(check, name):
    stages = check.stages("cuda", ["mesh"], Path())
    return next(step for stage in stages for step in stage.steps if step.name == name)


@pytest.mark.parametrize(
    ("body", "beside", "verdict"),
    [
        ("pass", "", "passed"),
        ("pytest.skip()", "", "failed"),
        ("assert 0", "", "failed"),
        ("pass", "import absent", "failed"),
    ],
)
def test_gpu_check_passes_only_if_its_tests_ran_and_passed(check, tmp_path, body, beside, verdict):
    Path("test_it.py").write_text(f"import pytest\ndef test_it(): {body}")
    Path("test_beside.py").write_text(beside)
    step = step_of(check, "machine-code")
    done = check.run(step._replace(command=[*step.command[:-1], str(tmp_path)]), 60, 60)
    assert done["verdict"] == verdict
    assert "test_it.py::test_it" in done["output"]  # an error in collection does not stop it


def test_tests_that_are_out_of_time_say_so(check):
    command = [sys.executable, "-m", "pytest", "-v", "tests/test_sddmm.py", "-m", "cuda"]
    done = check.run(step_of(check, "memcheck")._replace(command=command), 0, 200)
    assert done["verdict"] == "incomplete"
    assert re.fullmatch(r"time ran out with 0 passed, \d+ to go", *done["gaps"])
    assert len(set(re.findall(r"::(test_\w+)", done["output"])[:3])) == 3


# The reports have the form of those in NVIDIA's manual.
PASSED, FAILED = "===== 9 passed in 1.00s =====\n", "===== 1 failed, 8 passed in 1.00s =====\n"
READ = """========= Uninitialized __global__ memory read of size 4 bytes
=========     at void {}::kernel<float>(int *)+0x70 in kernel.cu:41
========= ERROR SUMMARY: 1 error
"""


@pytest.mark.parametrize(
    ("tool", "status", "output", "verdict"),
    [
        ("synccheck", 0, PASSED + "========= ERROR SUMMARY: 0 errors", "passed"),
        ("synccheck", 1, PASSED + "========= ERROR SUMMARY: 2 errors", "failed"),
        ("racecheck", 0, FAILED, "failed"),
        ("memcheck", 1, "========= Error: Device not supported. Please\n" + FAILED, "incomplete"),
        ("memcheck", None, "", "incomplete"),
        ("initcheck", 1, PASSED + READ.format("gcn::cuda"), "failed"),
        ("initcheck", 1, PASSED + READ.format("at::native"), "incomplete"),
        ("initcheck", 1, FAILED + READ.format("at::native"), "failed"),
        ("initcheck", 255, PASSED, "failed"),
    ],
)
def test_what_a_sanitizer_says(check, monkeypatch, tmp_path, tool, status, output, verdict):
    """A script stands in for compute-sanitizer, except where the status is None."""
    (folder := tmp_path / "bin").mkdir()
    (folder / "env").symlink_to(shutil.which("env"))
    if status is not None:
        (folder / "compute-sanitizer").write_text(f"#!/bin/sh\necho '{output}'\nexit {status}")
        (folder / "compute-sanitizer").chmod(0o755)
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    assert check.run(step_of(check, tool), 60, 60)["verdict"] == verdict


def test_a_missing_cuobjdump_is_a_gap_and_no_failure(check):
    judge, skipped = step_of(check, "machine-code").judge, "\n===== 3 skipped in 0.06s ====="
    failed, gaps = judge(0, f"SKIPPED [1] needs cuobjdump{skipped}")
    assert (failed, len(gaps)) == (False, 1)
    assert judge(0, skipped).failed


def test_a_race_says_what_it_left_out(script, check, monkeypatch, capsys):
    race, words = script("gpu_race"), "star.txt --device=cpu --json=race.json --cases layer build"
    monkeypatch.setattr(race.bench._suite, "bandwidth", lambda _: 1e10)
    monkeypatch.setitem(sys.modules, "torch_geometric", None)
    monkeypatch.setattr(race, "time", SimpleNamespace(time=partial(next, itertools.count())))
    monkeypatch.setenv(check.STOP_AT, "2")
    failed, gaps = check.judge_program(race.main(words.split()), capsys.readouterr().out)
    assert not failed
    assert gaps[0] == "time ran out after 1 of 2 races, in 'build'"
    assert gaps[1].startswith("PyG was not timed in 'layer' (missing")


@pytest.mark.parametrize("factor", [1, 2])
def test_gpu_checks_race_is_saved_and_fails_on_a_wrong_value(script, monkeypatch, factor):
    race, check = script("gpu_race"), script("gpu_check")
    monkeypatch.setattr(race.bench._suite, "bandwidth", lambda _: 1e10)
    right = functional.gcn_aggregate
    monkeypatch.setattr(functional, "gcn_aggregate", lambda *given: factor * right(*given))
    words = "star.txt --device=cpu --json=race.json --cases forward kernel --widths 4"
    assert race.main(words.split()) == factor - 1
    check.save(Path("out.json"), [Path("race.json")], [], [])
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


def test_the_layer_races_check_and_time_their_layers(script, capsys):
    pytest.importorskip("torch_geometric")
    assert script("relations").race(3, 4, 20, 60, time.process_time) > 0
    script("covered_layers").main(["GINEConv", "HGTConv", "FastRGCNConv", "--small", "--width=4"])
    assert capsys.readouterr().out.count("×  accelerated") == 3
    with pytest.raises(SystemExit, match="WRONG"):
        script("layer_race").check("it", [torch.ones(3)], [torch.full([3], 1.1)])


def test_the_scatter_race_checks_and_times_each_reduction(script, capsys):
    pytest.importorskip("torch_geometric")
    script("scatter").main(["--edges=300", "--widths=3", "--sorted", "--fresh"])
    assert capsys.readouterr().out.count("×") == 4 + 2
    with pytest.raises(SystemExit, match="WRONG"):
        script("scatter").check([torch.ones(3)], [torch.tensor([1, 1, torch.nan])])
