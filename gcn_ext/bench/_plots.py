"""Draws results."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from .._output import figure
from ._records import OURS, Measurement, Records


def plot(results: Records, path: str | Path) -> None:
    timed = [m for race in results.best().values() for m in race.values() if m.seconds]
    scaling = [m for m in timed if m.case == "scaling"]
    panels: list[Callable[[Any], None]] = []
    if any(case != "scaling" for case, _ in results.ratios()):
        panels.append(partial(_ratios, results))
    if scaling:
        panels.append(partial(_growth, scaling, "seconds", "seconds per epoch"))
        panels.append(partial(_growth, scaling, "peak_bytes", "peak bytes in an epoch"))
    if len({m.threads for m in timed}) > 1:
        panels.append(partial(_threads, [m for m in timed if m.contender == OURS]))
    if not panels:
        raise ValueError("there is nothing to plot: no peer finished a race beside us")
    height = max(4, 1.2 + 0.28 * len(results.ratios()))
    with figure(path, (5 * len(panels) + 4, height)) as canvas:
        for panel, axes in zip(
            panels, canvas.subplots(1, len(panels), squeeze=False)[0], strict=True
        ):
            panel(axes)
            axes.grid(alpha=0.25)
        chip = results.machine.get("CPU" if results.device == "cpu" else "GPUs")
        canvas.suptitle(f"{chip}, {results.dtype}", fontsize="medium")


def _ratios(results: Records, axes: Any) -> None:
    summary, ratios = results.summary(), results.ratios()
    for row, (key, cells) in enumerate(ratios.items()):
        axes.plot(list(cells.values()), [row] * len(cells), "o", color="C0", alpha=0.3, mew=0)
        axes.plot(summary[key].mean, row, "|", color="black", markersize=13, mew=2)
    labels = [f"{case}: {peer}  {summary[case, peer].mean:.1f}×" for case, peer in ratios]
    axes.set_yticks(range(len(labels)), labels)
    axes.axvline(1, color="C3", linewidth=1)
    axes.invert_yaxis()
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.set_xlabel("the peer's time over ours (dots: each graph and width; bar: geometric mean)")


def _growth(records: list[Measurement], field: str, label: str, axes: Any) -> None:
    lines = defaultdict(list)
    for m in records:
        lines[f"{m.contender}, {m.threads} threads"].append((m.edges, getattr(m, field)))
    _lines(axes, lines, "edges", label)
    axes.set(xscale="log", yscale="log")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()


def _threads(records: list[Measurement], axes: Any) -> None:
    lines: dict[str, list[tuple[int, float]]] = defaultdict(list)
    fewest: dict[str, float | None] = {}
    for m in sorted(records, key=lambda m: m.threads):
        name = f"{m.case}, {m.graph}, width {m.width}"
        lines[name].append((m.threads, fewest.setdefault(name, m.seconds) / m.seconds))  # type: ignore[operator]
    _lines(axes, lines, "threads", "our speed-up over the fewest threads")
    axes.set_xticks(sorted({m.threads for m in records}))


def _lines(axes: Any, lines: dict[str, Any], across: str, up: str) -> None:
    for name, points in lines.items():
        axes.plot(*zip(*sorted(points), strict=True), "o-", label=name)
    axes.set(xlabel=across, ylabel=up)
    if len(lines) <= 12:
        axes.legend(fontsize="small")
