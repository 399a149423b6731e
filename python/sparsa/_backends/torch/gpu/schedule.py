"""Cutting groups of entries into pieces of bounded length, so that no lane of a kernel waits long.

A lane sums one piece, in order. A group of several pieces leaves partial results, which the next
level takes as its entries. So nothing is added atomically, and results repeat.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray

from ...portable import cached

PIECE = 64
"""The most entries of a piece."""


class Level(NamedTuple):
    table: torch.Tensor
    """Four rows: the first entry of each piece, its length, its group, and the place of its partial
    result or −1. The pieces are sorted by length, the longest first."""
    slots: torch.Tensor
    sources: torch.Tensor
    """For each entry, where its value is, and which row it reads."""
    partials: int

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
    plan: Any,
    device: torch.device,
    count: int,
    read: Callable[[], tuple[NDArray[Any], NDArray[Any] | None]],
) -> list[Level]:
    """The levels for `count` groups, kept with the plan. `read` gives the group of each slot, and
    the row that it reads unless that is its own number."""

    def make() -> list[Level]:
        groups, sources = (None if x is None else torch.from_numpy(x).to(device) for x in read())
        assert groups is not None
        return _levels(groups, count, sources)

    return cached(plan, ("levels", PIECE, device), make)


def by_row(plan: Any, transposed: bool, device: torch.device) -> list[Level]:
    """Those of the rows of a product's matrix, or of its columns."""
    own, other = plan.matrix(transposed), plan.matrix(not transposed)
    return schedule(own, device, own.shape[0], lambda: (own.rows(), other.rows()))
