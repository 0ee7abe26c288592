"""What a benchmark found."""

import statistics
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

OURS = "gcn_ext"


@dataclass(frozen=True)
class Measurement:
    """One form of one contender in one race. Only those whose status is "ok" were timed."""

    case: str
    graph: str
    nodes: int
    edges: int
    width: int
    threads: int
    contender: str
    form: str = ""
    status: str = "ok"  # or "missing", "skipped", "failed", "wrong"; the note says why
    note: str = ""
    seconds: float | None = None  # the median of the samples
    spread: float | None = None  # their interquartile range over their median
    samples: int = 0
    flops: int | None = None
    traffic_bytes: int | None = None  # the least that the job must move
    peak_bytes: int | None = None  # in a step, with what is kept between steps, but not the inputs
    error: float | None = None  # against float64, relative to the largest value


class Cell(NamedTuple):
    case: str
    graph: str
    width: int
    threads: int


class Summary(NamedTuple):
    mean: float  # geometric
    worst: float
    worst_cell: Cell
    cells: int


@dataclass(frozen=True)
class Records:
    machine: dict[str, str]
    device: str
    dtype: str
    bandwidth: float  # of a large copy, in bytes per second
    measurements: list[Measurement]

    def best(self) -> dict[Cell, dict[str, Measurement]]:
        """For each race, each contender in its fastest form."""
        races: dict[Cell, dict[str, Measurement]] = defaultdict(dict)
        for m in self.measurements:
            race = races[Cell(m.case, m.graph, m.width, m.threads)]
            other = race.setdefault(m.contender, m)
            if m.seconds and (not other.seconds or m.seconds < other.seconds):
                race[m.contender] = m
        return dict(races)

    def ratios(self) -> dict[tuple[str, str], dict[Cell, float]]:
        """For each (case, peer), the peer's time over ours in every race that both finished."""
        found: dict[tuple[str, str], dict[Cell, float]] = defaultdict(dict)
        for cell, race in self.best().items():
            mine = race[OURS].seconds if OURS in race else None
            for peer, m in race.items():
                if peer != OURS and mine and m.seconds:
                    found[cell.case, peer][cell] = m.seconds / mine
        return dict(found)

    def summary(self) -> dict[tuple[str, str], Summary]:
        """For each (case, peer), the geometric mean of its ratios, and the worst."""
        found = {}
        for key, ratios in self.ratios().items():
            worst = min(ratios, key=ratios.__getitem__)
            mean = statistics.geometric_mean(ratios.values())
            found[key] = Summary(mean, ratios[worst], worst, len(ratios))
        return found
