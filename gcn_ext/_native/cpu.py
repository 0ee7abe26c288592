"""The CPU back end."""

import os
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from .. import _C
from .backend import Backend, Survey, sides

if TYPE_CHECKING:
    from .._C import Csr, EdgeList


class CpuBackend(Backend):
    kernels = _C.cpu
    asynchronous = False

    def memory(self, device: torch.device) -> int:
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")

    def survey(
        self, source: Tensor, target: Tensor, sources: int, targets: int, like: Tensor | None = None
    ) -> Survey | None:
        if like is not None and all(map(self.same, (source, target), like.unbind())):
            return None
        index, in_range, by_target, by_source, loops = _C.cpu.survey(
            source, target, sources, targets
        )
        return Survey(index, sources, targets, in_range, (by_target, by_source), loops)

    def same(self, indices: Tensor, owned: Tensor) -> bool:
        return indices.shape == owned.shape and _C.cpu.same_indices(indices, owned)

    def compress(self, survey: Survey, transposed: bool) -> "Csr":
        row, col, rows, columns = sides(survey, transposed)
        arrays = _C.cpu.compress(row, col, rows, survey.is_sorted[transposed])
        return _C.cpu.Csr(rows, columns, *arrays, None)

    def edge_list(self, survey: Survey) -> "EdgeList":
        return _C.cpu.EdgeList(survey.index, survey.num_sources, survey.num_targets, None)
