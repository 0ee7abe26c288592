"""The CPU back end."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from .. import _C
from .backend import Backend, Survey, edge_numbers

if TYPE_CHECKING:
    from .._C import Csr, EdgeList

_MEMORY = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


class CpuBackend(Backend):
    kernels = _C.cpu
    asynchronous = False

    def memory(self, device: torch.device) -> int:
        return _MEMORY

    def survey(
        self, source: Tensor, target: Tensor, sources: int, targets: int, like: Tensor | None = None
    ) -> Survey | None:
        index, in_range, by_target, by_source, loops = _C.cpu.survey(
            source, target, sources, targets
        )
        return Survey(index, sources, targets, in_range, (by_target, by_source), loops)

    def survey_with_loops(self, index: Tensor, before: Survey) -> Survey:
        survey = self.survey(index[0], index[1], before.num_sources, before.num_targets)
        assert survey is not None
        return survey

    def same(self, indices: Sequence[Tensor], owned: Sequence[Tensor]) -> bool:
        pairs = zip(indices, owned, strict=True)
        return all(a.shape == b.shape and _C.cpu.same_indices(a, b) for a, b in pairs)

    def compress(self, survey: Survey, transposed: bool) -> "Csr":
        return _C.cpu.compress(*survey[:3], transposed, survey.is_sorted[transposed])

    def by_edge(self, csr: "Csr") -> "Csr":
        return _C.cpu.Csr(csr.rows, len(csr.col), csr.rowptr, edge_numbers(csr), csr.order, None)

    def edge_list(self, survey: Survey) -> "EdgeList":
        return _C.cpu.EdgeList(survey.index, survey.num_sources, survey.num_targets, None)
