"""Load balancing for segmented reductions: a long group of entries is cut into pieces.

A lane of a kernel reduces one piece. A group of at most `2**BITS` entries, such as a row, is one
piece. A longer one has a piece for each multiple of `2**BITS` among its positions, its *cuts*.
Their partial results are the items of the next level, which does the same. So no atomics are
needed, and results are deterministic. Kernels find the pieces from the offsets
(`kernels.read_pieces`), and their number follows from the sizes alone, so the host never has to
read an index on the device.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from .... import _core
from ...arrays import Arrays
from ...portable import transfers

BITS = 6
"""The binary logarithm of the distance between the cuts of the first level."""


class Level(NamedTuple):
    """The pieces of one launch. The fields are the first arguments of a kernel."""

    offsets: torch.Tensor
    """The position of each group's first entry, and then the end of the last group."""
    owners: torch.Tensor | None
    """The group at each cut of the first level. It is `groups` for padding."""
    ranking: torch.Tensor | None
    """The groups by falling size, so that the lanes of a program finish together."""
    slots: torch.Tensor | None
    """The entry at each position, or None if that is the position."""
    sources: torch.Tensor | None
    """The other index of the entry at each position, or None if that is the entry's number."""
    groups: int
    cuts: int
    """The number of partial results. The pieces at cuts come first."""
    pieces: int
    base: int
    """Binary logarithms of the entries between the cuts of the first level, and then of the entries
    in an item of the previous level, of this one and of the next."""
    finer: int | None
    shift: int
    coarser: int


Schedule = list[Level]


def _ceiling(count: int, bits: int) -> int:
    return -(-count >> bits)


def levels(first: Level, entries: int, longest: int) -> Schedule:
    """At most three levels, for groups of at most `longest` entries."""
    if longest <= 1 << first.base:
        return [first._replace(owners=None)]
    cuts = _ceiling(entries, first.base)
    made = [first._replace(cuts=cuts, pieces=cuts + first.groups)]
    bits = max(BITS, ((_ceiling(longest, first.base) - 1).bit_length() + 1) // 2)
    while items := made[-1].cuts:
        finer, shift = made[-1].shift, made[-1].coarser
        cuts = _ceiling(items, bits) if longest > 1 << (shift + bits) else 0
        sizes = first.groups, cuts, cuts + items, first.base, finer, shift, shift + bits
        made.append(Level(first.offsets, first.owners, None, None, None, *sizes))
    return made


def of_sorted(
    keys: torch.Tensor, groups: int, slots: torch.Tensor, sources: torch.Tensor | None, bits: int
) -> Schedule:
    """The schedule of entries whose sorted groups, `keys`, are known only on the device."""
    offsets = torch.searchsorted(
        keys, torch.arange(groups + 1, dtype=keys.dtype, device=keys.device)
    )
    owners = keys[:: 1 << bits].contiguous()
    first = Level(offsets, owners, None, slots, sources, groups, 0, groups, bits, None, 0, bits)
    return levels(first, len(keys), len(keys))


class Balance(NamedTuple):
    """What a schedule needs beside the entries in the order of their groups. See `Level`."""

    owners: torch.Tensor | None
    ranking: torch.Tensor | None
    entries: int
    longest: int

    def levels(self, grouped: transfers.Grouped) -> Schedule:
        (offsets, slots, sources), groups = grouped, len(grouped.offsets) - 1
        sizes = groups, 0, groups, BITS, None, 0, BITS
        first = Level(offsets, self.owners, self.ranking, slots, sources, *sizes)
        return levels(first, self.entries, self.longest)


def balance(xp: Arrays, offsets: NDArray[Any], like: torch.Tensor) -> Balance:
    """The balance of groups whose `offsets` the host knows."""
    sizes, entries, piece = np.diff(offsets), int(offsets[-1]), 1 << BITS
    longest, dtype = int(sizes.max(initial=0)), np.int32 if len(sizes) < 2**31 else np.int64
    owners = ranking = None
    if longest > piece:
        found = np.searchsorted(offsets, np.arange(0, entries, piece), side="right") - 1
        owners = xp.resident(found.astype(dtype), like)
    # A long group has no piece of its own. Sorting bytes is a counting sort.
    unused = np.where(sizes > piece, piece, piece - sizes).astype(np.uint8)
    if (unused[1:] < unused[:-1]).any():
        ranking = xp.resident(np.argsort(unused, kind="stable").astype(dtype), like)
    return Balance(owners, ranking, entries, longest)


def schedule(
    xp: Arrays, groups: _core.IndexArray, sources: _core.IndexArray | None, like: torch.Tensor
) -> Schedule:
    """The schedule of a plan's entries, in the order that the core has given them.

    Entry `k` belongs to the group `groups[k]`, and its other index is `sources[k]`, or else `k`.
    """
    key = "balance", BITS, like.device
    found = transfers.cached(groups, key, lambda: balance(xp, groups.grouped()[0], like))
    return found.levels(transfers.grouped(xp, groups, sources, like))
