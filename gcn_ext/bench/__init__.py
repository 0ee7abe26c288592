"""Races our kernels against their peers. docs/benchmarks.md gives the method."""

from ._graphs import generate
from ._records import Measurement
from ._results import Results
from ._suite import run, scaling

__all__ = ["Measurement", "Results", "generate", "run", "scaling"]
