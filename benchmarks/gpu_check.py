"""Builds, tests and races the CUDA kernels within ten minutes, offline, into one results file.

    python benchmarks/gpu_check.py [GRAPH...]

With --device cpu it rehearses: the tests run under emulation, and the races on the CPU. Each step
is a process of its own, and this one imports nothing that a step could have left broken.
"""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parent.parent
GRACE = 4  # seconds for a step to answer each signal


class Race(NamedTuple):
    name: str
    share: int  # of the time
    cases: list[str]  # of gcn_ext.bench; a new kernel joins the check by adding its case
    options: tuple[str, ...] = ()
    most: int | None = None  # of the graphs


RACES = [
    Race("products", 90, ["forward", "kernel", "backward"]),
    Race("layers", 60, ["layer", "build", "batches"]),
    Race(
        "attention",
        50,
        ["GATConv", "GATv2Conv", "TransformerConv", "SAGEConv-max", "GINEConv"],
        most=3,
    ),
    Race("large graph", 80, ["kernel", "forward", "backward", "build", "layer"], ("large",)),
]


class Step(NamedTuple):
    name: str
    command: list[str]


class Stage(NamedTuple):
    """Its steps run side by side. Time that it leaves goes to the next."""

    share: int
    steps: list[Step]


def stages(device: str, graphs: list[str], folder: Path) -> list[Stage]:
    """The most valuable first. A race has the machine to itself."""
    on_gpu, python = device != "cpu", sys.executable
    marker, pytest = "cuda" if on_gpu else "emulated", [python, "-m", "pytest", "-v"]
    first = [*pytest, "-m", marker, "tests/cuda/test_kernels.py::test_every_launch"]
    others = "--ignore=tests/distributed"
    checks = [
        Step("tests", [*pytest, "-m", marker, others, "-n", "auto", "--maxprocesses", "6"]),
        Step("machine code", [*pytest, "tests/cuda/test_machine_code.py"]),
        Step(
            "one rank",
            [*pytest, "tests/distributed/test_one_rank.py", "-k", "nccl" if on_gpu else "gloo"],
        ),
    ]
    for tool in ("memcheck", "racecheck") if on_gpu else ():
        # Without torch's cache, a read past one tensor cannot land unseen in the next.
        prefix = ["env", "PYTORCH_NO_CUDA_MEMORY_CACHING=1", sanitizer(), "--tool", tool]
        prefix += ["--error-exitcode", "1", "--report-api-errors", "no", "--kernel-name", "kns=gcn"]
        checks.append(Step(tool, [*prefix, *pytest, "-m", "cuda and sanitized"]))
    if not on_gpu:
        checks.append(Step("sanitizers", [*pytest, "tests/cuda/test_sanitizers.py"]))

    races = []
    for place, race in enumerate(RACES):
        command = [python, "benchmarks/gpu_race.py", *(race.options or graphs), "--device", device]
        command += ["--json", str(folder / f"{place}.json"), "--cases", *race.cases]
        command += ["--most", str(race.most)] if race.most else []
        command += ["--widths", "64"] if race.options else []
        races.append(Stage(race.share, [Step(race.name, command)]))
    build = ["env", "GCN_EXT_CUDA=1", f"GCN_EXT_CUDA_ARCHS={architectures()}", python, "setup.py"]
    return [
        Stage(90, [Step("build", [*build, "--quiet", "build_ext", "--inplace"])]),
        Stage(30, [Step("every launch", first)]),
        races[0],
        Stage(150, checks),
        *races[1:],
    ]


def architectures() -> str:
    """Only the cards here, for a quick build, and sm_90, whose code the tests read."""
    query = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
    found = shutil.which(query[0]) and subprocess.run(query, capture_output=True, text=True).stdout
    return os.environ.get("GCN_EXT_CUDA_ARCHS") or " ".join(["9.0", *(found or "").split()])


def sanitizer() -> str:
    folders = [f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin", *os.get_exec_path()]
    return shutil.which("compute-sanitizer", path=os.pathsep.join(folders)) or "compute-sanitizer"


def run(step: Step, deadline: float) -> dict[str, Any]:
    start, late = time.monotonic(), False
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    variables = {"PYTHONPATH": path, "PYTHONFAULTHANDLER": "1", "PYTHONUNBUFFERED": "1"}
    is_pytest = "pytest" in step.command
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        process = subprocess.Popen(
            step.command,
            cwd=ROOT,
            env=os.environ | variables | ({"OMP_WAIT_POLICY": "passive"} if is_pytest else {}),
            stdout=log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        # SIGINT gets a traceback from Python, and SIGABRT one from a call that is stuck in C.
        limit = deadline - start
        for stop in (signal.SIGINT, signal.SIGABRT, signal.SIGKILL):
            with suppress(subprocess.TimeoutExpired):
                process.wait(limit)
                break
            late, limit = True, GRACE
            os.killpg(process.pid, stop)
        with suppress(ProcessLookupError):  # a worker that outlived it would disturb the races
            os.killpg(process.pid, signal.SIGKILL)
        log.seek(0)
        output = log.read()[-50_000:] + "\nstopped: its time was up" * late
    # pytest also succeeds when it has skipped everything.
    passed = process.poll() == 0 and not late and (" passed" in output or not is_pytest)
    seconds = round(time.monotonic() - start)
    return {"name": step.name, "passed": passed, "seconds": seconds, "output": output}


def save(path: Path, races: list[Path], checks: list[dict[str, Any]]) -> None:
    """Benchmark results with one more key, so that `gcn-ext bench --compare` opens the file."""
    parts = [json.loads(race.read_text()) for race in races]
    measurements = [m for part in parts for m in part["measurements"]]
    content = (parts[0] if parts else {}) | {"measurements": measurements, "checks": checks}
    draft = path.with_name(f".{path.name}")
    draft.write_text(json.dumps(content, indent=1))
    draft.replace(path)


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("graphs", nargs="*", help="default: the standard set in GCN_EXT_DATA")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--json", type=Path, default=Path("results/gpu-check.json"))
    parser.add_argument("--minutes", type=float, help="default: 9.5, or 60 for a rehearsal")
    arguments = parser.parse_args(argv)
    if not arguments.graphs and not os.environ.get("GCN_EXT_DATA"):
        print("GCN_EXT_DATA is not set, so small generated graphs stand in for the standard set")
    graphs = [str(Path(g).resolve()) if Path(g).exists() else g for g in arguments.graphs]
    seconds = 60 * (arguments.minutes or (60 if arguments.device == "cpu" else 9.5))
    arguments.json.parent.mkdir(parents=True, exist_ok=True)
    # A script's background job ignores SIGINT, and the steps would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)

    checks: list[dict[str, Any]] = []
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(16) as pool:
        planned, deadline = stages(arguments.device, graphs, Path(folder)), time.monotonic()
        for stage in planned:
            deadline += seconds * stage.share / sum(each.share for each in planned)
            for job in as_completed([pool.submit(run, step, deadline) for step in stage.steps]):
                checks.append(done := job.result())
                save(arguments.json, races := sorted(Path(folder).glob("*.json")), checks)
                verdict = "passed" if done["passed"] else f"FAILED\n{done['output'][-3000:]}"
                print(f"{done['name']} ({done['seconds']} s): {verdict}", flush=True)
    if races:
        show = "import sys; from gcn_ext.bench import Results, _tables; "
        show += "_tables.show_summary(Results.load(sys.argv[1]))"
        subprocess.run([sys.executable, "-c", show, arguments.json.resolve()], cwd=ROOT)
    failed = [done["name"] for done in checks if not done["passed"]]
    print(f"FAILED: {', '.join(failed)}" if failed else "all steps passed", f"({arguments.json})")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
