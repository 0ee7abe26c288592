"""How much memory this process can count on."""

import os
import resource
from pathlib import Path

import torch

from ._native import backend_for

_CPU = torch.device("cpu")


def memory_limit(device: torch.device = _CPU) -> int:
    """In bytes: the device's memory or, under `ulimit -v`, the address space that is left."""
    memory = backend_for(device).memory(device)
    limit, usage = resource.getrlimit(resource.RLIMIT_AS)[0], Path("/proc/self/statm")
    if device.type != "cpu" or limit == resource.RLIM_INFINITY:
        return memory
    pages = int(usage.read_text().split()[0]) if usage.exists() else 0
    return max(min(memory, limit - pages * os.sysconf("SC_PAGE_SIZE")), 0)


def require_memory(needed: int, what: str, fix: str, device: torch.device = _CPU) -> None:
    if needed > (limit := memory_limit(device)):
        raise ValueError(
            f"{what} would take about {needed / 2**30:.1f} GiB, which memory cannot hold "
            f"({limit / 2**30:.1f} GiB); {fix}"
        )
