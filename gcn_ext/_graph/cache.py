"""Finds the Topology of an edge_index or a sparse matrix that has been seen before.

An entry goes when its tensor does. Each hit is confirmed by comparing the indices themselves,
except where that would make every call wait for a GPU.
"""

import warnings
import weakref
from collections import OrderedDict
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from .._native import backend_for
from .topology import Topology

# A dataset may hold any number of edge_index tensors alive.
_CAPACITY = 256


class _Entry(NamedTuple):
    owner: "weakref.ref[Tensor]"
    stamp: tuple[object, ...] | None
    topology: Topology


class Size(NamedTuple):
    num_sources: int
    num_targets: int
    num_edges: int
    device: torch.device


_entries: OrderedDict[tuple[int, Size], _Entry] = OrderedDict()
# Tensors with equal contents share a topology.
_latest: "weakref.WeakValueDictionary[Size, Topology]" = weakref.WeakValueDictionary()
_captured: set[Topology] = set()


def find(
    owner: Tensor,
    size: Size,
    matches: Callable[[Topology], bool],
    build: Callable[[], Topology],
    versioned: bool = True,
) -> Topology:
    """`versioned` is False where `owner` may be a buffer that compiled code rewrites unseen."""
    key = (id(owner), size)
    entry = _entries.get(key)
    backend = backend_for(size.device)
    stamp = _stamp(owner) if backend.asynchronous else None
    known = entry is not None and entry.owner() is owner
    if entry is not None and known and versioned and stamp is not None and stamp == entry.stamp:
        if backend.is_capturing(size.device):
            _pin(entry.topology)
        return entry.topology
    if backend.is_capturing(size.device):
        raise RuntimeError(
            "a CUDA graph cannot capture the validation of an edge_index; "
            "build a gcn_ext.Graph before the capture, and pass that"
        )

    topology = _latest.get(size) if entry is None else entry.topology
    if topology is None or not matches(topology):
        topology = _latest[size] = build()
    elif known and stamp is None:
        return topology
    forget = _entries.pop  # bound now, as the module may be gone when a tensor dies at exit
    _entries[key] = _Entry(weakref.ref(owner, lambda _: forget(key, None)), stamp, topology)
    if len(_entries) > _CAPACITY:
        _entries.popitem(last=False)
    return topology


def find_edge_index(
    edge_index: Tensor, num_sources: int, num_targets: int, versioned: bool = True
) -> Topology:
    return find(
        edge_index,
        Size(num_sources, num_targets, edge_index.shape[1], edge_index.device),
        lambda topology: topology.has_edges(*edge_index.unbind()),
        lambda: Topology(edge_index[0], edge_index[1], num_sources, num_targets),
        versioned,
    )


def _pin(topology: Topology) -> None:
    """Nothing tells when a CUDA graph's last replay is over, so what it reads is never freed."""
    if topology not in _captured:
        _captured.add(topology)
        warnings.warn(
            "this CUDA graph will replay today's edges, even if edge_index is changed later. "
            "Pass a gcn_ext.Graph to say that this is meant",
            stacklevel=2,
        )


def _stamp(tensor: Tensor) -> tuple[object, ...]:
    version = None if tensor.is_inference() else tensor._version
    if tensor.layout != torch.strided:
        return (version,)
    return version, tensor.data_ptr(), tensor.stride()
