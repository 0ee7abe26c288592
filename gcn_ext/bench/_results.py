"""What a benchmark found, and its JSON form."""

import json
import math
import statistics
from collections import defaultdict
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple, get_type_hints

from .._output import replacing

OURS = "gcn_ext"
_FORMAT, _VERSION = "gcn-ext benchmark", 1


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
    peak_bytes: int | None = None
    error: float | None = None  # against float64, relative to the largest value


_FIELD_TYPES = get_type_hints(Measurement)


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
class Results:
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

    def show(self) -> None:
        """Prints the tables. Needs the cli extra."""
        from ._tables import show

        show(self)

    def plot(self, path: str | Path) -> None:
        """Draws the ratios, and any scaling with edges or threads. Needs the cli extra."""
        from ._plots import plot

        plot(self, path)

    def save(self, path: str | Path) -> None:
        with replacing(path) as draft:
            content = {"format": _FORMAT, "version": _VERSION, **asdict(self)}
            draft.write_text(json.dumps(content, indent=1) + "\n")

    @staticmethod
    def load(path: str | Path) -> "Results":
        try:
            content = json.loads(Path(path).read_bytes())
            if not isinstance(content, dict) or content.get("format") != _FORMAT:
                raise ValueError(f'its "format" is not "{_FORMAT}"')
            if content["version"] > _VERSION:
                raise ValueError(f"it has format version {content['version']}; upgrade gcn-ext")
            records = [_checked(Measurement(**record)) for record in content["measurements"]]
            header = dict(content["machine"]), content["device"], content["dtype"]
            return Results(*header, float(content["bandwidth"]), records)
        except (ValueError, TypeError, KeyError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"cannot read {path} as benchmark results: {cause}") from None


def _checked(record: Measurement) -> Measurement:
    for name, kind in _FIELD_TYPES.items():
        value = getattr(record, name)
        whole = isinstance(value, int) and isinstance(0.0, kind)  # some tools write 2.0 as 2
        in_range = not isinstance(value, (int, float)) or 0 <= value < math.inf
        if not (whole or isinstance(value, kind)) or not in_range:
            raise ValueError(f"a measurement has {name} = {value!r}")
    return record
