"""Finds the Topology of an edge_index or a sparse matrix that has been seen before.

An entry goes when its tensor's memory does. Each hit is confirmed by comparing the indices
themselves, except where that would make every call wait for a GPU.
"""

import warnings
import weakref
from collections import OrderedDict
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from .._native import backend_for
from .checks import checked_edge_index, node_counts
from .modes import is_eager, stamp_of
from .topology import Edges, Topology

# A dataset may hold any number of edge_index tensors alive.
_CAPACITY = 256

Size = tuple[int, int, int, torch.device]  # sources, targets, edges


class _Entry(NamedTuple):
    # A weak reference to the tensor would stop torch.utils.swap_tensors. So its storage tells when
    # it is gone, and its __dict__, which does not keep it alive, tells it from other views.
    storage: "weakref.ref[torch.UntypedStorage]"
    identity: object
    stamp: object
    topology: Topology


_entries: OrderedDict[tuple[int, int, Size], _Entry] = OrderedDict()
# Tensors with equal contents share a topology.
_latest: "weakref.WeakValueDictionary[Size, Topology]" = weakref.WeakValueDictionary()
_captured: set[Topology] = set()


def find(
    owner: Tensor,
    indices: Tensor,
    size: Size,
    read: Callable[[Topology | None], Topology],
    versioned: bool = True,
) -> Topology:
    """`read(like)` gives `like` if that has the edges of `owner`, which keeps them in `indices`.

    `versioned` is False where `owner` may be a buffer that compiled code rewrites unseen.
    """
    storage, device = indices.untyped_storage(), size[3]
    key = (id(storage), int(indices.storage_offset()), size)
    entry, backend = _entries.get(key), backend_for(device)
    stamp = stamp_of(owner) if backend.asynchronous else None
    if entry and versioned and stamp and entry.identity is vars(owner) and entry.stamp == stamp:
        if backend.is_capturing(device) and _pin(entry.topology):
            warnings.warn(
                "this CUDA graph will replay today's edges, even if edge_index is changed later. "
                "Pass a gcn_ext.Graph to say that this is meant",
                stacklevel=2,
            )
        return entry.topology
    if backend.is_capturing(device):
        raise RuntimeError(
            "a CUDA graph cannot capture the validation of an edge_index; "
            "build a gcn_ext.Graph before the capture, and pass that"
        )

    topology = read(entry.topology if entry else _latest.get(size))
    if entry and topology is entry.topology and stamp is None:
        return topology
    if indices.nbytes < storage.nbytes():
        _forget_overlapping(key[0], storage.nbytes() // indices.element_size())
    forget = _entries.pop  # bound now, as the module may be gone when a tensor dies at exit
    gone = weakref.ref(storage, lambda _: forget(key, None))
    _entries[key], _latest[size] = _Entry(gone, vars(owner), stamp, topology), topology
    if len(_entries) > _CAPACITY:
        _entries.popitem(last=False)
    return topology


def _forget_overlapping(storage: int, room: int) -> None:
    """Slices outlive themselves in their storage, so all of one get no more edges than it has."""
    for key in reversed([key for key in list(_entries) if key[0] == storage]):
        room -= key[2][2]
        if room < 0:
            _entries.pop(key, None)


def edges_of(edge_index: Tensor, sources: int, targets: int) -> Edges:
    """Goes through the cache now or, under tracing, when the op runs."""
    index = checked_edge_index(edge_index)
    return (
        _find_index(index, sources, targets) if is_eager(index) else Edges(index, sources, targets)
    )


def topology_of(edges: Edges) -> Topology:
    """For a kernel that is about to read it."""
    if isinstance(edges, Topology):
        return edges.borrow() if edges.shared else edges
    index, sizes = (
        checked_edge_index(edges.index),
        node_counts((edges.num_sources, edges.num_targets)),
    )
    topology = Topology.owner_of(edges) or _find_index(index, *sizes, versioned=False)
    if topology.backend.is_capturing(topology.device):
        _pin(topology)  # or another Graph could get its address, and with it this replay
    return topology.borrow()


def _find_index(index: Tensor, sources: int, targets: int, versioned: bool = True) -> Topology:
    def read(like: Topology | None) -> Topology:
        source, target = index.unbind()
        return Topology.of(source, target, sources, targets, like)

    return find(index, index, (sources, targets, index.shape[1], index.device), read, versioned)


def _pin(topology: Topology) -> bool:
    """Nothing tells when a CUDA graph's last replay is over, so what it reads is never freed."""
    is_new = topology not in _captured
    _captured.add(topology)
    return is_new
