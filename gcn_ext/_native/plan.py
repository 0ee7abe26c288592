"""Splits a CSR's long rows for the CUDA kernel. The layouts are those of csrc/cuda/api.h."""

from typing import NamedTuple

import torch
from torch import Tensor


class Plan(NamedTuple):
    chunk: int
    segments: Tensor  # [S, 4]: row, begin, end, slot; longest rows first
    hubs: Tensor  # [H, 3]: row, first slot, end of slots
    slots: int


def make_plan(rowptr: Tensor, chunk: int, team: int) -> Plan:
    """Cuts each row above `chunk` nonzeros into equal segments of at most `team` chunks."""
    lengths = rowptr.diff()
    row = (lengths > chunk).nonzero().squeeze(1)
    if not len(row):  # as in most mini-batches, whose builds are worth keeping short
        return Plan(chunk, rowptr.new_empty((0, 4)), rowptr.new_empty((0, 3)), 0)
    length, by_length = lengths[row].long().sort(descending=True, stable=True)
    row = row[by_length]
    pieces = (length + (team * chunk - 1)) // (team * chunk)
    end = pieces.cumsum(0)
    first = end - pieces

    owner = torch.repeat_interleave(pieces)
    index = torch.arange(len(owner), device=rowptr.device)
    piece, start = index - first[owner], rowptr[row[owner]]
    bounds = [start + length[owner] * k // pieces[owner] for k in (piece, piece + 1)]
    # Rows of several segments sort first, so a segment's index serves as its slot.
    is_hub = pieces > 1
    slot = index.masked_fill(~is_hub[owner], -1)
    segments = torch.stack([row[owner], *bounds, slot], 1).int()
    hubs = torch.stack([row, first, end], 1)[is_hub].int()
    return Plan(chunk, segments, hubs, int(pieces[is_hub].sum()))
