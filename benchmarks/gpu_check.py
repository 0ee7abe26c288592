"""Runs the CUDA tests, compute-sanitizer and the race with cuSPARSE, into one results file.

`make gpu-check` runs it. With --device cpu it rehearses: the tests run under emulation, and the
race on the CPU.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import standard

from gcn_ext import bench
from gcn_ext._info import describe
from gcn_ext._output import replacing
from gcn_ext.bench._results import OURS
from gcn_ext.bench._tables import show_summary

ROOT = Path(__file__).resolve().parent.parent
# The checks run side by side. With the build and the race, this keeps the whole within 10 minutes.
CHECK_SECONDS = 270
CASES = ["forward", "backward", "layer"]
PEERS = ["torch.sparse", "torch.sparse, cached transpose"]
SANITIZED = ["tests/cuda/test_kernels.py::test_every_launch", "tests/test_sddmm.py"]
SANITIZED += ["tests/test_aggregate.py::test_hubs", "tests/test_aggregate.py::test_any_strides"]


def commands(on_gpu: bool) -> dict[str, list[str]]:
    pytest = [sys.executable, "-m", "pytest", "-q"]
    chosen = [*pytest, "-m", "cuda" if on_gpu else "emulated"]
    found = {
        "tests": [*chosen, "-n", "auto", "--maxprocesses", "6"],
        "machine code": [*pytest, "tests/cuda/test_machine_code.py"],
    }
    for tool in ("memcheck", "racecheck"):
        # Without torch's cache, a read past one tensor cannot land unseen in the next.
        prefix = ["env", "PYTORCH_NO_CUDA_MEMORY_CACHING=1", sanitizer(), "--tool", tool]
        prefix += ["--error-exitcode", "1", "--report-api-errors", "no", "--kernel-name", "kns=gcn"]
        name = tool if on_gpu else f"{tool}'s tests, without it"
        found[name] = [*(prefix if on_gpu else []), *chosen, *SANITIZED]
    return found


def sanitizer() -> str:
    folders = [f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin", *os.get_exec_path()]
    return shutil.which("compute-sanitizer", path=os.pathsep.join(folders)) or "compute-sanitizer"


def check(name: str, command: list[str]) -> dict[str, Any]:
    start = time.monotonic()
    result = subprocess.run(
        ["timeout", "--kill-after=5", "--verbose", str(CHECK_SECONDS), *command],
        cwd=ROOT,
        env=os.environ | {"OMP_WAIT_POLICY": "passive"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    # pytest also succeeds when it has skipped everything.
    passed = result.returncode == 0 and " passed" in result.stdout
    seconds = round(time.monotonic() - start)
    return {"name": name, "passed": passed, "seconds": seconds, "output": result.stdout[-50_000:]}


def save(path: str, results: bench.Results, checks: list[dict[str, Any]]) -> None:
    """Benchmark results with one more key, so that `gcn-ext bench --compare` opens the file."""
    with replacing(path) as draft:
        results.save(draft)
        draft.write_text(json.dumps(json.loads(draft.read_text()) | {"checks": checks}, indent=1))


def main() -> int:
    arguments, device = standard.gpu_arguments(argparse.ArgumentParser(description=__doc__))
    planned = commands(device.type == "cuda")
    with ThreadPoolExecutor(len(planned)) as pool:
        checks = list(pool.map(check, planned, planned.values()))
    results = bench.Results(describe(), str(device), "float32", 0, [])
    save(arguments.json, results, checks)
    for done in checks:
        print(done["output"][-300 if done["passed"] else -3000 :], flush=True)

    for graph in arguments.graphs:  # saved one by one, in case time runs out
        for cases, peers in ((CASES[:2], PEERS), (CASES[2:], ["PyG"])):
            race = bench.run([graph], cases=cases, peers=peers, device=device, seconds=0.05)
            results = replace(race, measurements=results.measurements + race.measurements)
            save(arguments.json, results, checks)
    ours = [m for m in results.measurements if m.contender == OURS]
    faults = [f"{m.case} on {m.graph}: {m.note}" for m in ours if m.status in ("wrong", "failed")]
    checks.append({"name": "values in the race", "passed": not faults, "output": "\n".join(faults)})
    save(arguments.json, results, checks)

    show_summary(results)
    for done in checks:
        print(f"{done['name']}: {'passed' if done['passed'] else 'FAILED'}")
    return int(not all(done["passed"] for done in checks))


if __name__ == "__main__":
    sys.exit(main())
