"""Finds the Topology of an edge_index or a sparse matrix that has been seen before.

An entry goes when its tensor's memory does, or when too much is kept. Each hit is confirmed by
comparing the indices themselves, because many writes leave no trace in a tensor's version. On a GPU
that is one wait. The latest few tiny graphs outlive their tensors.
"""

import weakref
from collections import OrderedDict, deque
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from .. import _C
from .checks import checked_edge_index, node_counts
from .modes import KERNEL, in_dynamo, is_eager, route
from .topology import Edges, Topology

# A dataset may hold any number of edge_index tensors alive. A graph that nothing else uses goes
# once the graphs that were used after it take this many bytes, whatever its own size.
BUDGET = 160 << 20
_CAPACITY = 1024
# A temporal model gets an equal edge_index in each snapshot, once the one before it is gone. Up to
# this many nodes and edges, preparing it again would be most of a call.
TINY, _TINY_KEPT = 4096, 4

Size = tuple[int, int, int, torch.device]  # sources, targets, edges
Key = tuple[int, Size]  # with the address of the indices


class _Entry(NamedTuple):
    # A weak reference to the tensor itself would stop torch.utils.swap_tensors.
    storage: "weakref.ref[torch.UntypedStorage]"
    topology: Topology


_entries: OrderedDict[Key, _Entry] = OrderedDict()  # the latest to be used is the last
# Tensors with equal contents share a topology.
_latest: "weakref.WeakValueDictionary[Size, Topology]" = weakref.WeakValueDictionary()
_tiny: deque[Topology] = deque(maxlen=_TINY_KEPT)
_added = 0  # bytes, since the entries were last measured


def find(indices: Tensor, size: Size, read: Callable[[Topology | None], Topology]) -> Topology:
    """`read(like)` gives `like` if that has the edges in `indices`, and else a new Topology."""
    key = indices.data_ptr(), size
    like = _candidate(key)
    return _keep(key, indices, read(like), like)


def _candidate(key: Key) -> Topology | None:
    entry = _entries.get(key)
    return entry.topology if entry else _latest.get(key[1])


def _keep(key: Key, indices: Tensor, topology: Topology, like: Topology | None) -> Topology:
    global _added
    entry, storage = _entries.pop(key, None), indices.untyped_storage()
    # The storage of a worker's batch may outlive its memory, whose address the next batch takes.
    if not (entry and entry.topology is topology and entry.storage() is storage):
        forget = _entries.pop  # bound now, as the module may be gone when a tensor dies at exit
        entry = _Entry(weakref.ref(storage, lambda _: forget(key, None)), topology)
    _entries[key] = entry
    if len(_entries) > _CAPACITY:
        _entries.popitem(last=False)
    if topology is not like:
        _latest[key[1]] = topology
        sources, targets, edges, _ = key[1]
        if max(sources, targets) + edges <= TINY and not topology.backend.asynchronous:
            _tiny.append(topology)
        _added += topology.nbytes()
        if _added > BUDGET // 16:
            _added = 0
            _trim()
    return topology


def _trim() -> None:
    newer: set[int] = set()
    total, old = 0, []
    for key, (storage, topology) in reversed(list(_entries.items())):
        if total > BUDGET and id(topology) not in newer:
            old.append((key, storage, weakref.ref(topology)))
            _entries.pop(key, None)
        elif id(topology) not in newer:
            newer.add(id(topology))
            total += topology.nbytes()
    del topology
    # Those that are still alive serve a step that is under way, or a layer holds them.
    for key, storage, reference in old:
        if (used := reference()) and storage():
            _entries[key] = _Entry(storage, used)


def edges_of(edge_index: Tensor, sources: int, targets: int) -> Edges:
    """Goes through the cache now or, under tracing, when the op runs."""
    if not in_dynamo() and type(edge_index) is Tensor and route((edge_index,)) == KERNEL:
        # The usual call, on a graph that the CPU has seen, needs no other check.
        key = edge_index.data_ptr(), (sources, targets, edge_index.numel() // 2, edge_index.device)
        like = _candidate(key)
        if like and not like.backend.asynchronous:
            is_same = _C.cpu.same_edges(like.edge_list, edge_index)
            if is_same is not None:
                found = like if is_same else _read(edge_index, sources, targets)
                return _keep(key, edge_index, found, like)
    index = checked_edge_index(edge_index)
    if is_eager(index):
        return _find_index(index, sources, targets)
    return Edges(index, sources, targets)


def _read(index: Tensor, sources: int, targets: int) -> Topology:
    source, target = index.unbind()
    return Topology.of(source, target, sources, targets)


def topology_of(edges: Edges) -> Topology:
    """For a kernel that is about to read it."""
    if isinstance(edges, Topology):
        return edges.borrow() if edges.shared else edges
    index, sizes = (
        checked_edge_index(edges.index),
        node_counts((edges.num_sources, edges.num_targets)),
    )
    return (Topology.owner_of(edges) or _find_index(index, *sizes)).borrow()


def _find_index(index: Tensor, sources: int, targets: int) -> Topology:
    source, target = index.unbind()
    return topology_between(source, target, sources, targets)


def grouped_by(index: Tensor, count: int) -> Topology:
    """The graph with an edge from each place in `index` to the node that it names.

    Its aggregations are scatters, and their transpose is a gather.
    """

    def read(like: Topology | None) -> Topology:
        if like and not like.backend.asynchronous:
            if like.backend.same((index,), (like.index[1],)):
                return like
            like = None
        places = torch.arange(length, dtype=torch.int32, device=index.device)
        return Topology.of(places, index, length, count, like)

    length = index.shape[0]
    # No other graph has -1 sources, so a candidate's sources are known to be the places.
    return find(index, (-1, count, length, index.device), read)


def topology_between(source: Tensor, target: Tensor, sources: int, targets: int) -> Topology:
    """For the two rows of an edge_index, which may have been made apart."""
    size = sources, targets, source.shape[0], source.device
    return find(source, size, lambda like: Topology.of(source, target, sources, targets, like))
