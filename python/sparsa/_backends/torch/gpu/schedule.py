"""Load balancing for segmented reductions: a group of entries, such as a row, is cut into pieces.

A lane of a kernel reduces one piece, in order. A group of several pieces leaves partial results,
which the next level takes as its entries. So no atomics are needed, and results are deterministic.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

from .... import _core
from ...portable.transfers import cached

PIECE = 64
"""The most entries of a piece."""


class Level(NamedTuple):
    """The pieces of one kernel launch."""

    table: torch.Tensor
    """Four rows: the first entry of each piece, its length, its group, and the place of its partial
    result or −1. The pieces are sorted by length, the longest first."""
    slots: torch.Tensor
    """For each entry, the index of its value."""
    sources: torch.Tensor
    """For each entry, the row of the dense operand that it reads."""
    partials: int
    """The number of partial results."""

    @property
    def nbytes(self) -> int:
        return self.table.nbytes + self.slots.nbytes + self.sources.nbytes

    def arguments(self) -> dict[str, Any]:
        return {
            "table": self.table,
            "slots": self.slots,
            "sources": self.sources,
            "pieces": self.table.shape[1],
            "partial_rows": self.partials,
        }


def _levels(groups: torch.Tensor, count: int, sources: torch.Tensor | None) -> list[Level]:
    device, levels = groups.device, []
    largest = max(count, len(groups), 0 if sources is None or not len(sources) else sources.max())
    dtype = torch.int32 if largest < 2**31 else torch.int64
    slots = groups.argsort(stable=True)
    sources = slots if sources is None else sources[slots]
    sizes, owners = groups.bincount(minlength=count), torch.arange(count, device=device)
    while len(sizes):
        counts = ((sizes + PIECE - 1) // PIECE).clamp(min=1)
        group = torch.repeat_interleave(counts)
        before = PIECE * (
            torch.arange(len(group), device=device) - (counts.cumsum(0) - counts)[group]
        )
        starts, lengths = (
            (sizes.cumsum(0) - sizes)[group] + before,
            (sizes[group] - before).clamp(max=PIECE),
        )
        is_partial = (counts > 1)[group]
        places = torch.where(is_partial, is_partial.cumsum(0) - 1, -1)
        table = torch.stack([starts, lengths, owners[group], places])
        table = table[:, lengths.argsort(descending=True, stable=True)].to(dtype).contiguous()
        levels.append(Level(table, slots.to(dtype), sources.to(dtype), int(is_partial.sum())))
        sizes, owners = counts[counts > 1], owners[counts > 1]
        slots = sources = torch.arange(levels[-1].partials, device=device)
    return levels


def schedule(
    groups: _core.IndexArray, sources: _core.IndexArray | None, device: torch.device
) -> list[Level]:
    """The levels of a reduction, cached with the plan.

    Entry `k` belongs to the group `groups[k]` and reads the row `sources[k]`, or else row `k`.
    """

    def moved(indices: _core.IndexArray) -> torch.Tensor:
        return torch.from_numpy(indices.read()).to(device)

    def make() -> list[Level]:
        return _levels(moved(groups), groups.bound, None if sources is None else moved(sources))

    return cached(groups, ("levels", PIECE, device), make)
