"""Times whole training steps of the programs in programs/, with plain PyG and with gcn_ext.

python benchmarks/real_programs.py                    all of them
python benchmarks/real_programs.py sampled gcn        a kind and a program
python benchmarks/real_programs.py gin --cpu-time     on a machine that is busy

To measure an earlier release, put it on PYTHONPATH.
"""

import argparse
import gc
import json
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
import torch_geometric
from programs import KINDS, OURS, PROGRAMS, PYG, Run, Source, differences

import gcn_ext
from gcn_ext._info import describe
from gcn_ext.bench._meters import peak_memory

TOLERANCE = 1e-8
FEWEST_ROUNDS, MOST_ROUNDS = 3, 15
Clock = Callable[[], float]


@dataclass
class Result:
    name: str
    ratio: float  # PyG's time over ours: the median over the rounds
    spread: float  # the interquartile range of those ratios, as a share of the median
    rounds: int
    pyg_seconds: float
    our_seconds: float
    pyg_bytes: int | None
    our_bytes: int | None


def seconds_per_step(run: Run, steps: int, clock: Clock) -> float:
    start = clock()
    for _ in range(steps):
        run.step()
    return (clock() - start) / steps


def first_peak(run: Run) -> int:
    """The second step runs beside all that the first has kept: Adam's state and cached graphs."""
    return peak_memory(lambda: (run.step(), run.step()), torch.device("cpu"))


def measure(name: str, source: Source, seconds: float, clock: Clock, memory: bool) -> Result:
    """The sides take turns with the same number of steps, so each round has the same batches."""
    runs = [Run(name, source, side) for side in (PYG, OURS)]
    pyg_bytes, our_bytes = (first_peak(run) if memory else None for run in runs)
    if not memory:
        for run in runs:
            run.step()
    gc.collect()

    def one_round(steps: int) -> list[float]:
        return [seconds_per_step(run, steps, clock) for run in runs]

    first = one_round(1)
    affordable = int(seconds / sum(first))
    count = max(FEWEST_ROUNDS, min(MOST_ROUNDS, affordable))
    rounds = [first] if affordable <= FEWEST_ROUNDS else []  # a slow program cannot spare a round
    while len(rounds) < count:
        rounds.append(one_round(max(1, affordable // count)))
    low, ratio, high = statistics.quantiles([a / b for a, b in rounds], method="inclusive")
    pyg, ours = map(statistics.median, zip(*rounds, strict=True))
    return Result(name, ratio, (high - low) / ratio, count, pyg, ours, pyg_bytes, our_bytes)


def row(*cells: str) -> None:
    print(f"{cells[0]:<14}", *(f"{cell:>9}" for cell in cells[1:]), flush=True)


def show(result: Result) -> None:
    times = [f"{1e3 * seconds:,.1f}" for seconds in (result.pyg_seconds, result.our_seconds)]
    peaks = ["-" if n is None else f"{n / 1e6:,.0f}" for n in (result.pyg_bytes, result.our_bytes)]
    row(result.name, f"{result.ratio:.2f}×", f"{result.spread:.0%}", *times, *peaks)


def summarise(results: list[Result]) -> dict[str, dict[str, float | str]]:
    summary: dict[str, dict[str, float | str]] = {}
    for kind, names in {**KINDS, "all": PROGRAMS}.items():
        if found := [result for result in results if result.name in names]:
            worst = min(found, key=lambda result: result.ratio)
            summary[kind] = {
                "programs": f"{len(found)} of {len(names)}",
                "geometric_mean": statistics.geometric_mean(result.ratio for result in found),
                "worst": worst.name,
                "worst_ratio": worst.ratio,
            }
    return summary


def parse(words: Sequence[str] | None) -> argparse.Namespace:
    listing = "\n".join(f"{kind}: {' '.join(names)}" for kind, names in KINDS.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=listing, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("names", nargs="*", default=list(KINDS), help="programs or kinds (default: all)")
    add("--check", choices=["small", "full"], default="small", help="the size that is checked")
    add("--small", action="store_true", help="time the small size, which the tests use")
    add("--seconds", type=float, default=4, help="for timing one program, if three rounds fit")
    add("--cpu-time", action="store_true", help="use one thread, and CPU time as the clock")
    add("--no-memory", action="store_true", help="skip the measurement of peak memory")
    add("--json", type=Path, help="also write the results to this file")
    options = parser.parse_args(words)
    if unknown := [name for name in options.names if name not in KINDS | PROGRAMS]:
        parser.error(f"{unknown[0]!r} is neither a kind nor a program. There are:\n{listing}")
    names = [name for given in options.names for name in KINDS.get(given, [given])]
    options.names = list(dict.fromkeys(names))
    return options


def main(words: Sequence[str] | None = None) -> int:
    options = parse(words)
    if options.cpu_time:
        torch.set_num_threads(1)
    clock = time.process_time if options.cpu_time else time.perf_counter
    source = Source(options.small)
    # After freeing a block this large, glibc's malloc acts as in a process that has run a while.
    torch.empty(31 << 20, dtype=torch.uint8)
    setting = {
        "library": str(Path(gcn_ext.__file__).parent),
        "torch": torch.__version__,
        "PyG": torch_geometric.__version__,
        "threads": torch.get_num_threads(),
        "clock": clock.__name__,
        "size": "small" if options.small else "full",
        "graphs": str(source.folder or "generated in place of the real ones"),
    }
    print("; ".join(f"{key}: {value}" for key, value in setting.items()))
    row("program", "ratio", "spread", "PyG, ms", "ours, ms", "PyG, MB", "ours, MB")
    results: list[Result] = []
    wrong: dict[str, str] = {}
    for name in options.names:
        errors = differences(name, small=options.check == "small")
        worst = max(errors, key=errors.__getitem__)
        if errors[worst] <= TOLERANCE:
            results.append(measure(name, source, options.seconds, clock, not options.no_memory))
            show(results[-1])
        else:
            wrong[name] = f"{worst} differs from PyG's by {errors[worst]:.1e}"
            row(name, f"WRONG, so not timed: {wrong[name]}")
        if options.json:  # after each program, so that a run that is stopped keeps its results
            saved = {"version": 1, "setting": setting, "machine": describe(), "wrong": wrong}
            saved |= {"programs": [asdict(r) for r in results], "kinds": summarise(results)}
            options.json.write_text(json.dumps(saved, indent=1))
    print()
    row("kind", "programs", "geo. mean", "worst")
    for kind, found in summarise(results).items():
        ratios = [f"{found[key]:.2f}×" for key in ("geometric_mean", "worst_ratio")]
        row(kind, str(found["programs"]), *ratios, f"{found['worst']:<9}")
    return 1 if wrong else 0


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Sparse (CSR tensor support|invariant checks)")
    sys.exit(main())
