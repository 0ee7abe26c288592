# Built from csrc/python. Kernels, CpuKernels and CudaKernels describe its submodules.
from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

import torch
from torch import Tensor

class Csr:
    rows: int
    columns: int
    rowptr: Tensor
    col: Tensor
    order: Tensor | None  # each entry's place among the edges; None if that is its own
    plan: object
    def __init__(
        self,
        rows: int,
        columns: int,
        rowptr: Tensor,
        col: Tensor,
        order: Tensor | None,
        plan: object,
        /,
    ) -> None: ...

class EdgeList:
    def __init__(self, index: Tensor, sources: int, targets: int, plan: object, /) -> None: ...

class Matrix:
    def __init__(
        self,
        csr: Csr,
        dtype: torch.dtype,
        value: Tensor | None,
        in_csr_order: bool,
        diagonal: Tensor | None,
    ) -> None: ...
    def factor(
        self, row: Tensor | None, column: Tensor | None, loops: Tensor | None, /
    ) -> None: ...
    def multiply(
        self,
        x: Tensor,
        diagonal: Tensor | None,
        bias: Tensor | None,
        relu: bool,
        out: Tensor | None,
        /,
    ) -> Tensor: ...

_Csr: TypeAlias = Csr
_EdgeList: TypeAlias = EdgeList
_Matrix: TypeAlias = Matrix

class Kernels(Protocol):
    Csr: type[_Csr]
    EdgeList: type[_EdgeList]
    Matrix: type[_Matrix]
    def head_dots(self, edges: _EdgeList, a: Tensor, b: Tensor, heads: int, /) -> Tensor: ...
    # The rest take the tensors and options of their ops, as csrc/python lists them.
    def reduce(self, csr: _Csr, /, *arguments: object) -> tuple[Tensor, Tensor]: ...
    def reduce_backward(self, transposed: _Csr, /, *arguments: object) -> tuple[Tensor, Tensor]: ...
    def reduce_weight_gradient(self, edges: _EdgeList, /, *arguments: object) -> Tensor: ...
    def gather_sum(self, edges: _EdgeList, /, *arguments: object) -> Tensor: ...
    def softmax(self, csr: _Csr, scores: Tensor, /) -> Tensor: ...
    def softmax_backward(self, csr: _Csr, weights: Tensor, grad: Tensor, /) -> Tensor: ...
    def summarise(self, csr: _Csr, /, *arguments: object) -> Tensor: ...
    def summarise_backward(self, csr: _Csr, /, *arguments: object) -> tuple[Tensor, Tensor]: ...
    def winners(self, csr: _Csr, /, *arguments: object) -> tuple[Tensor, Tensor]: ...
    def award(self, csr: _Csr, values: Tensor, winners: Tensor, /) -> Tensor: ...
    def attention(self, csr: _Csr, /, *arguments: object) -> tuple[Tensor, ...]: ...
    def attention_backward(
        self, csr: _Csr, transposed: _Csr, /, *arguments: object
    ) -> tuple[Tensor, ...]: ...

class CpuKernels(Kernels, Protocol):
    def supported_isas(self) -> list[str]: ...
    def active_isa(self) -> str: ...
    def activate_isa(self, name: str, /) -> None: ...
    def survey(
        self, source: Tensor, target: Tensor, sources: int, targets: int, /
    ) -> tuple[Tensor, bool, bool, bool, int]: ...
    def same_indices(self, indices: Tensor, owned: Tensor, /) -> bool: ...
    def same_edges(self, edges: _EdgeList, edge_index: Tensor, /) -> bool | None: ...
    def compress(
        self, index: Tensor, sources: int, targets: int, transposed: bool, is_sorted: bool, /
    ) -> _Csr: ...
    def normalize(
        self,
        rows: _Csr,
        edges: _EdgeList,
        weight: Tensor | None,
        dtype: torch.dtype,
        /,
        *rule: object,
    ) -> (
        tuple[Tensor, Tensor | None, tuple[Tensor, Tensor | None, Tensor | None] | None] | None
    ): ...
    def concatenate(
        self,
        values: list[object],
        packed: object,
        cuts: object,
        dim: int,
        first_nodes: tuple[Tensor, ...],
        limited: bool,
        /,
    ) -> tuple[Tensor, Tensor, Tensor] | None: ...
    def pluck(self, owners: list[Any], key: str, /) -> list[Any]: ...
    def owners(self, starts: Tensor, /) -> tuple[Tensor, Tensor]: ...
    def nearest(
        self, x: Tensor, y: Tensor, clouds: Tensor, most: int, radius: float, skips_self: bool, /
    ) -> Tensor: ...
    def sample(
        self, node_counts: list[int], /, *arguments: object
    ) -> tuple[list[list[object]], list[list[object]]]: ...
    def cumulate(self, rowptr: Tensor, col: Tensor, weight: Tensor, /) -> Tensor: ...
    def sort_by_time(self, rowptr: Tensor, time: Tensor, entries: Tensor, /) -> None: ...
    def dropout(self, x: Tensor | None, out: Tensor, p: float, key: int, /) -> None: ...
    def is_amd(self) -> bool: ...
    def linear(
        self, x: Tensor, weight: Tensor, bias: Tensor | None, addend: Tensor | None, relu: bool, /
    ) -> Tensor: ...
    def linear_gradients(
        self, grad: Tensor, x: Tensor, with_bias: bool, weight: Tensor | None, /
    ) -> tuple[Tensor, Tensor, Tensor | None]: ...
    def rowwise(
        self,
        chain: tuple[int, float, int, float, float, int],
        x: Tensor,
        grad: Tensor | None,
        vectors: tuple[Tensor | None, ...],
        keeps_signs: bool,
        /,
    ) -> tuple[Tensor, Tensor, Tensor]: ...
    def relation_product(self, walk: tuple[object, ...], /, *arguments: object) -> Tensor: ...
    def relation_outer(self, walk: tuple[object, ...], /, *arguments: object) -> Tensor: ...
    def moments(self, x: Tensor, /) -> tuple[Tensor, Tensor]: ...
    def has_zero_rows(self, x: Tensor, /) -> bool: ...
    def is_finite(self, matrix: Tensor, /) -> bool: ...
    def prefer_huge_pages(self, tensor: Tensor, /) -> None: ...
    def add_into(self, total: Tensor, x: Tensor, /) -> None: ...
    def nonzeros(self, x: Tensor, rarity: int, /) -> tuple[Tensor, Tensor] | None: ...

class CudaKernels(Kernels, Protocol):
    architectures: str
    runtime_version: int
    status_words: int
    def driver_version(self) -> int: ...
    def survey(
        self,
        card: object,
        source: Tensor,
        target: Tensor,
        sources: int,
        targets: int,
        like: Tensor | None,
        chunk: int,
        tallies: Tensor,
        /,
    ) -> Tensor: ...
    def sort_by_row(
        self, card: object, row: Tensor, col: Tensor, rows: int, /
    ) -> tuple[Tensor, Tensor]: ...
    def plan(
        self, card: object, rowptr: Tensor, chunk: int, segments: int, hubs: int, /
    ) -> tuple[Tensor, Tensor, Tensor]: ...

def router(
    watchers: tuple[Callable[[], object], ...], has_storage: Callable[[Tensor], bool], /
) -> Callable[[tuple[object, ...]], int]: ...
def holds(
    bindings: tuple[tuple[object, str, object], ...],
    empty: tuple[tuple[object, str], ...],
    methods: tuple[str, ...],
    module: object,
    own: dict[str, object],
    /,
) -> bool: ...

compiler: str
cpu: CpuKernels
cuda: CudaKernels | None
