"""Builds, tests and races the CUDA kernels within ten minutes, offline, into one results file.

    python benchmarks/gpu_check.py [GRAPH...]

With --device cpu it rehearses: the tests run under emulation, and the races on the CPU. Each step
is a process of its own, and this one imports nothing that a step could have left broken.
"""

import argparse
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import standard

ROOT = Path(__file__).resolve().parent.parent
GRACE = 4  # seconds for a step to answer each signal
SPARE = 40  # the share of the time that is kept for the last stage to overrun into
KEPT = 100_000  # characters from each end of a step's output

# This variable gives a step the time.time() after which it should begin nothing new. A step that
# leaves something undone says so in a line with this beginning.
STOP_AT, INCOMPLETE = "GCN_EXT_STOP_AT", "incomplete: "


class Race(NamedTuple):
    name: str
    share: int  # of the time
    cases: list[str]  # of gcn_ext.bench; a new kernel joins the check by adding its case
    most: int | None = None  # of the graphs
    instead: tuple[str, ...] = ()  # the arguments that replace the graphs


RACES = [
    Race("products", 90, ["forward", "kernel", "backward"]),
    Race("layers", 60, ["layer", "build", "batches"]),
    Race(
        "attention",
        50,
        [
            "GATConv",
            "GATv2Conv",
            "TransformerConv",
            "SAGEConv-max",
            "GINEConv",
            "GENConv",
            "EdgeConv",
        ],
        most=3,
    ),
    Race(
        "large-graph",
        80,
        ["kernel", "forward", "build", "backward", "layer"],
        instead=("large", "--widths", "64"),
    ),
]


class Verdict(NamedTuple):
    failed: bool
    gaps: list[str]  # what the step left unchecked, and why


def judge_program(status: int, output: str) -> Verdict:
    return Verdict(status != 0, re.findall(f"^{INCOMPLETE}(.*)", output, re.MULTILINE))


def judge_tests(status: int, output: str) -> Verdict:
    """pytest also succeeds when it has skipped everything, so its last line has a say."""
    failed, gaps = judge_program(status, output)
    counts = "".join(re.findall(r"^=+ (.*) in [\d.]+s", output, re.MULTILINE)[-1:])
    ran = " passed" in counts or gaps
    return Verdict(failed or not ran or " failed" in counts or " error" in counts, gaps)


def judge_machine_code(status: int, output: str) -> Verdict:
    if status == 0 and "needs cuobjdump" in output:
        return Verdict(False, ["it did not run, because cuobjdump was not found"])
    return judge_tests(status, output)


def judge_sanitizer(status: int, output: str) -> Verdict:
    if status == 127:  # from env
        return Verdict(False, ["it did not run, because compute-sanitizer was not found"])
    if re.search(r"^=+ .*Device not supported", output, re.MULTILINE):
        return Verdict(False, ["it did not run, because compute-sanitizer refuses this device"])
    return judge_tests(status, output)


def judge_initcheck(status: int, output: str) -> Verdict:
    """It also watches torch's kernels, which may read padding, so only ours can fail it."""
    verdict, tests = judge_sanitizer(status, output), judge_tests(0, output)
    reads = re.search(r"^=+ ERROR SUMMARY: ([1-9]\d*) error", output, re.MULTILINE)
    ours = re.search(r"^=+ +at .*\bgcn::", output, re.MULTILINE)
    if not verdict.failed or tests.failed or ours or not reads:
        return verdict
    gap = f"it saw {reads[1]} uninitialised reads, but shows none in our kernels; read its output"
    return Verdict(False, [*tests.gaps, gap])


class Step(NamedTuple):
    name: str
    command: list[str]
    judge: Callable[[int, str], Verdict] = judge_program
    may_stop_early: bool = False  # whether it is given STOP_AT


class Stage(NamedTuple):
    """Its steps run side by side. One without a share is needed by all that follow."""

    share: int  # of the time that is left when it begins, against the shares of the later ones
    steps: list[Step]


def stages(device: str, graphs: list[str], folder: Path) -> list[Stage]:
    """The most valuable first. A race has the machine to itself."""
    on_gpu, python = device != "cpu", sys.executable
    build = ["env", "GCN_EXT_CUDA=1", f"GCN_EXT_CUDA_ARCHS={architectures()}", python, "setup.py"]
    # On a new machine the first import of torch is slow, so it is done during the build.
    probe = f"import torch; print(torch.__version__, torch.ones(1, device={device!r}) + 1)"
    needed = [
        Step("build", [*build, "--quiet", "build_ext", "--inplace"]),
        Step("torch", [python, "-c", probe]),
    ]

    pytest = [python, "-m", "pytest", "-v", "-ra", "--tb=short", "--color=no"]
    pytest.append("--continue-on-collection-errors")

    def tests(name: str, *arguments: str) -> Step:
        # Idle OpenMP threads would spin on the cores that the other steps need.
        return Step(name, ["env", "OMP_WAIT_POLICY=passive", *pytest, *arguments], judge_tests)

    marker, backend = ("cuda", "nccl") if on_gpu else ("emulated", "gloo")
    workers = "-n", "auto", "--maxprocesses", "8", "--dist", "worksteal"
    first = tests("every-launch", "-m", marker, "tests/cuda/test_kernels.py::test_every_launch")
    checks = [
        tests("tests", "-m", marker, "--ignore=tests/distributed", *workers),
        tests("machine-code", "tests/cuda/test_machine_code.py")._replace(judge=judge_machine_code),
        tests("one-rank", "tests/distributed/test_one_rank.py", "-k", backend),
    ]
    if on_gpu:
        checks += sanitizers([*pytest, "-m", "cuda and sanitized"])
    else:
        checks.append(tests("sanitizers", "tests/cuda/test_sanitizers.py"))

    races = []
    for place, race in enumerate(RACES):
        command = [python, "benchmarks/gpu_race.py", *(race.instead or graphs[: race.most])]
        command += ["--device", device, "--json", str(folder / f"{place}.json")]
        step = Step(race.name, [*command, "--cases", *race.cases], may_stop_early=True)
        races.append(Stage(race.share, [step]))
    return [Stage(0, needed), Stage(30, [first]), races[0], Stage(150, checks), *races[1:]]


def sanitizers(pytest: list[str]) -> Iterator[Step]:
    # From torch's cache, a tensor could have another right behind it, or an old one's contents.
    uncached, only_ours = ["PYTORCH_NO_CUDA_MEMORY_CACHING=1"], ["--kernel-name", "kns=gcn"]
    tools = [
        ("memcheck", uncached, only_ours, judge_sanitizer),
        ("racecheck", [], only_ours, judge_sanitizer),
        ("synccheck", [], only_ours, judge_sanitizer),
        # It learns of writes from the kernels that it watches, and torch's write our inputs.
        ("initcheck", uncached, ["--print-limit", "5000"], judge_initcheck),
    ]
    for place, (tool, variables, options, judge) in enumerate(tools):
        command = ["env", "OMP_WAIT_POLICY=passive", *variables, "compute-sanitizer"]
        command += ["--tool", tool, *options, "--error-exitcode", "1", "--report-api-errors", "no"]
        # The tools run at once, and pytest may collect for a long time before it first calls CUDA.
        command += ["--port", str(49152 + 100 * place), "--launch-timeout", "0"]
        command += ["--show-backtrace", "device"]
        yield Step(tool, [*command, *pytest], judge, may_stop_early=True)


def architectures() -> str:
    """Only the cards here, for a quick build, and sm_90, whose code the tests read."""
    query = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
    found = shutil.which(query[0]) and subprocess.run(query, capture_output=True, text=True).stdout
    cards = re.findall(r"^\d+\.\d+$", found or "", re.MULTILINE)  # it prints its errors here too
    return os.environ.get("GCN_EXT_CUDA_ARCHS") or " ".join(["9.0", *cards])


def environment() -> dict[str, str]:
    toolkit = f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin"
    return os.environ | {
        "PATH": os.pathsep.join([*os.get_exec_path(), toolkit]),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
        "PYTHONFAULTHANDLER": "1",
        "PYTHONUNBUFFERED": "1",
    }


def run(step: Step, share: float, limit: float) -> dict[str, Any]:
    """The step should take `share` seconds, and counts as hung after `limit`."""
    start, late = time.monotonic(), False
    stop_at = {STOP_AT: str(time.time() + share)} if step.may_stop_early else {}
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        process = subprocess.Popen(
            step.command,
            cwd=ROOT,
            env=environment() | stop_at,
            stdout=log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        # SIGINT gets a traceback from Python, and SIGABRT one from a call that is stuck in C.
        for stop in (signal.SIGINT, signal.SIGABRT, signal.SIGKILL):
            with suppress(subprocess.TimeoutExpired):
                process.wait(limit)
                break
            late, limit = True, GRACE
            os.killpg(process.pid, stop)
        with suppress(ProcessLookupError):  # a worker that outlived it would disturb the races
            os.killpg(process.pid, signal.SIGKILL)
        log.seek(0)
        output = log.read() + "\nstopped: its time was up" * late
    failed, gaps = Verdict(True, []) if late else step.judge(process.returncode, output)
    if len(output) > 2 * KEPT:
        output = f"{output[:KEPT]}\n[...]\n{output[-KEPT:]}"
    return {
        "name": step.name,
        "verdict": "failed" if failed else "incomplete" if gaps else "passed",
        "gaps": gaps,
        "seconds": round(time.monotonic() - start),
        "output": output,
    }


def run_all(planned: list[Stage], seconds: float) -> Iterator[dict[str, Any]]:
    """Each step's record, as it ends."""
    end = time.monotonic() + seconds
    with ThreadPoolExecutor(16) as pool:
        for place, stage in enumerate(planned):
            left, later = end - time.monotonic(), sum(s.share for s in planned[place + 1 :])
            unit = left / (stage.share + later + SPARE)
            # A slow stage may take half of the later ones' time, since the races can do with less.
            limit = left - unit * later / 2 if stage.share else left
            jobs = [pool.submit(run, step, unit * stage.share, limit) for step in stage.steps]
            yield from (job.result() for job in as_completed(jobs))
            if not stage.share and any(job.result()["verdict"] == "failed" for job in jobs):
                return  # the others could only fail too, or test an old build


def save(path: Path, races: list[Path], checks: list[dict[str, Any]], warnings: list[str]) -> None:
    """Benchmark results with two more keys, so that `gcn-ext bench --compare` opens the file."""
    parts = [json.loads(race.read_text()) for race in races]
    measurements = [m for part in parts for m in part["measurements"]]
    content = {"warnings": warnings, **(parts[0] if parts else {})}
    content |= {"measurements": measurements, "checks": checks}
    draft = path.with_name(f".{path.name}")
    draft.write_text(json.dumps(content, indent=1))
    draft.replace(path)


def warn(warnings: list[str]) -> None:
    if warnings:
        print("!" * 100, *(f"WARNING: {text}" for text in warnings), "!" * 100, sep="\n")


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("graphs", nargs="*", help="default: the standard set in GCN_EXT_DATA")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--json", type=Path, default=Path("results/gpu-check.json"))
    parser.add_argument("--minutes", type=float, help="default: 9.5, or 60 for a rehearsal")
    parser.add_argument("--steps", nargs="*", help="give all the time to these, after the build")
    arguments = parser.parse_args(argv)
    named = [str(Path(g).resolve()) if Path(g).exists() else g for g in arguments.graphs]
    graphs, stand_in = (named, None) if named else standard.available()
    seconds = 60 * (arguments.minutes or (60 if arguments.device == "cpu" else 9.5))
    arguments.json.parent.mkdir(parents=True, exist_ok=True)
    # A script's background job ignores SIGINT, and the steps would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)

    checks: list[dict[str, Any]] = []
    warnings = [stand_in] if stand_in else []
    with tempfile.TemporaryDirectory() as folder:
        planned = stages(arguments.device, graphs, Path(folder))
        if arguments.steps:
            names = [step.name for stage in planned for step in stage.steps]
            if unknown := set(arguments.steps) - set(names):
                parser.error(f"there is no step {min(unknown)!r}; use any of {' '.join(names)}")
            planned = [
                Stage(share, kept)
                for share, steps in planned
                if (kept := [step for step in steps if not share or step.name in arguments.steps])
            ]
            warnings.append(f"only these steps were asked for: {', '.join(arguments.steps)}")
        warn(warnings)
        for done in run_all(planned, seconds):
            checks.append(done)
            warnings += [f"{done['name']}: {gap}" for gap in done["gaps"]]
            save(arguments.json, races := sorted(Path(folder).glob("*.json")), checks, warnings)
            verdict = done["verdict"].replace("failed", f"FAILED\n{done['output'][-3000:]}")
            print(f"{done['name']} ({done['seconds']} s): {verdict}", flush=True)
    if races:
        show = "import sys; from gcn_ext.bench import Results, _tables; "
        show += "_tables.show_summary(Results.load(sys.argv[1]))"
        subprocess.run([sys.executable, "-c", show, arguments.json.resolve()], cwd=ROOT)
    warn(warnings)
    failed = [done["name"] for done in checks if done["verdict"] == "failed"]
    success = "no step failed, but see the warnings" if warnings else "all steps passed"
    print(f"FAILED: {', '.join(failed)}" if failed else success, f"({arguments.json})")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
