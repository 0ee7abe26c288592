"""Registers the kernels as torch.ops.gcn_ext.*, for tracing and compilation.

An op takes a graph as its edge list and sizes, and finds or validates it when it runs. So a
compiled model needs no Python object, and follows graphs of any size.
"""

import torch
from torch import Tensor

from .._graph.adjacency import Adjacency, topology_of
from .._graph.checks import check_edge_index
from .._native import backend_for, check_features, sum_type
from .._native.buffers import check_device
from . import kernels
from .rule import Rule

LIBRARY = torch.library.Library("gcn_ext", "DEF")

_GRAPH = "Tensor edges, SymInt num_sources, SymInt num_targets"
_RULE = "str normalization, str self_loops, float loop_weight, bool mean, bool reverse"
# Finding a graph reads its edges on the host, which a CUDA graph cannot record.
_TAGS = tuple(
    getattr(torch.Tag, name)
    for name in ("pt2_compliant_tag", "cudagraph_unsafe")
    if hasattr(torch.Tag, name)
)
for _schema in (
    f"aggregate({_GRAPH}, Tensor? weight, Tensor x, Tensor? diagonal, Tensor? bias, "
    f"bool transposed, bool relu, {_RULE}) -> Tensor",
    f"sddmm({_GRAPH}, Tensor a, Tensor b) -> Tensor",
    f"counts({_GRAPH}, bool reverse) -> (Tensor, Tensor, Tensor)",
    "has_root(Tensor degree) -> Tensor",
):
    LIBRARY.define(_schema, tags=_TAGS)

aggregate = torch.ops.gcn_ext.aggregate.default
sddmm = torch.ops.gcn_ext.sddmm.default
counts = torch.ops.gcn_ext.counts.default
has_root = torch.ops.gcn_ext.has_root.default


def _aggregate(
    edges: Tensor,
    sources: int,
    targets: int,
    weight: Tensor | None,
    x: Tensor,
    diagonal: Tensor | None,
    bias: Tensor | None,
    transposed: bool,
    relu: bool,
    *rule: object,
) -> Tensor:
    adjacency = Adjacency(edges, sources, targets, weight)
    with torch.no_grad():
        return kernels.aggregate(adjacency, Rule._make(rule), transposed, x, diagonal, bias, relu)


def _fake_aggregate(
    edges: Tensor,
    sources: int,
    targets: int,
    weight: Tensor | None,
    x: Tensor,
    diagonal: Tensor | None,
    bias: Tensor | None,
    transposed: bool,
    relu: bool,
    *rule: object,
) -> Tensor:
    check_edge_index(edges)
    rows, columns = (sources, targets) if rule[-1] != transposed else (targets, sources)
    check_features("x", x, columns, edges.device)
    for name, tensor in (("edge_weight", weight), ("diagonal", diagonal), ("bias", bias)):
        if tensor is not None:
            check_device(name, tensor, edges.device)
    return x.new_empty((rows, x.shape[1]))


def _sddmm(edges: Tensor, sources: int, targets: int, a: Tensor, b: Tensor) -> Tensor:
    return kernels.sddmm(Adjacency(edges, sources, targets), a, b)


def _fake_sddmm(edges: Tensor, sources: int, targets: int, a: Tensor, b: Tensor) -> Tensor:
    check_edge_index(edges)
    check_features("a", a, targets, edges.device)
    check_features("b", b, sources, edges.device)
    return a.new_empty(edges.shape[1], dtype=sum_type(a.dtype))


def _counts(edges: Tensor, sources: int, targets: int, reverse: bool) -> tuple[Tensor, ...]:
    topology = topology_of(Adjacency(edges, sources, targets))
    entries, loops, keep = kernels.counts(topology, reverse, loops=True)
    # Copies, because compiled code may reuse an op's outputs as buffers.
    return (
        entries,
        torch.zeros_like(entries) if loops is None else loops.clone(),
        edges.new_ones(edges.shape[1], dtype=torch.bool) if keep is None else keep.clone(),
    )


def _fake_counts(edges: Tensor, sources: int, targets: int, reverse: bool) -> tuple[Tensor, ...]:
    entries = edges.new_empty(sources if reverse else targets, dtype=torch.int32)
    return entries, torch.empty_like(entries), edges.new_empty(edges.shape[1], dtype=torch.bool)


def _has_root(degree: Tensor) -> Tensor:
    return kernels.has_root(degree, check=not backend_for(degree.device).asynchronous)


for _name, _kernel, _fake in (
    ("aggregate", _aggregate, _fake_aggregate),
    ("sddmm", _sddmm, _fake_sddmm),
    ("counts", _counts, _fake_counts),
    ("has_root", _has_root, lambda degree: degree != 0),
):
    LIBRARY.impl(_name, _kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(f"gcn_ext::{_name}", _fake, lib=LIBRARY)

torch.library.register_vmap(
    has_root,
    lambda info, dims, degree: (has_root(degree.movedim(dims[0], 0)), 0),
    lib=LIBRARY,
)
