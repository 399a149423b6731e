"""Finds the dense tiles of a pattern of blocks or bands, and multiplies by them on tensor cores."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from .... import _core
from ...arrays import Arrays
from ...base import Array, Leaves
from ...portable import transfers
from . import launch, schedule
from . import tile_kernels as kernels
from .launch import in_units, padded, stepped
from .schedule import Schedule

SMALLEST = 16
"""The shortest side of a matrix product on tensor cores."""
LARGEST = 64
FILL = 0.4
"""The share of the positions in its tiles that a pattern must store."""


class Tiles(NamedTuple):
    """The aligned square tiles that hold an entry, ordered by row and then by column."""

    size: int
    entries: int
    table: torch.Tensor
    """For each tile, the entry at each of its positions, or −1."""
    rows: torch.Tensor
    columns: torch.Tensor
    by_row: Schedule
    by_column: Schedule
    """The schedules in which a tile is an entry."""


def _runs(rows: NDArray[Any], columns: NDArray[Any], size: int) -> NDArray[Any]:
    """The entries that lie in another tile than the entry before them."""
    moved = (rows[1:] ^ rows[:-1]) | (columns[1:] ^ columns[:-1])
    return np.concatenate([[0], np.flatnonzero(moved >= size) + 1])


def _find(
    xp: Arrays, rows: _core.IndexArray, columns: _core.IndexArray, size: int, like: Array
) -> Tiles | None:
    """The largest tiles of at most `size` that are full enough."""
    row, column = rows.read(), columns.read()
    if not 0 < len(row) < 2**31 or max(rows.bound, columns.bound) >= 2**31:
        return None
    while size >= SMALLEST:
        # In any layout, the entries of a full tile come in runs, whose count rejects most graphs.
        starts, across = _runs(row, column, size), -(-columns.bound // size)
        if len(row) >= FILL * size * len(starts):
            keys = (row[starts] // size).astype(np.int64) * across + column[starts] // size
            keys, numbers = np.unique(keys, return_inverse=True)
            if len(row) >= FILL * size * size * len(keys):
                break
        size //= 2
    else:
        return None
    table = np.full((len(keys), size, size), -1, np.int32)
    tile = np.repeat(numbers, np.diff(starts, append=len(row)))
    table[tile, row % size, column % size] = np.arange(len(row), dtype=np.int32)
    if np.count_nonzero(table >= 0) < len(row):
        # A position repeats, as after broadcasting.
        return None
    tile_rows, tile_columns = np.divmod(keys, across)
    order = np.argsort(tile_columns, kind="stable")

    def moved(indices: NDArray[Any]) -> Any:
        return xp.resident(indices.astype(np.int32, copy=False), like)

    def scheduled(groups: NDArray[Any], bound: int, slots: Any, sources: Any) -> Schedule:
        offsets = np.searchsorted(groups, np.arange(-(-bound // size) + 1))
        grouped = transfers.Grouped(moved(offsets), slots, sources)
        return schedule.balance(xp, offsets, like).levels(grouped)

    own_columns = moved(tile_columns)
    by_row = scheduled(tile_rows, rows.bound, None, own_columns)
    by_column = scheduled(tile_columns[order], columns.bound, moved(order), moved(tile_rows[order]))
    return Tiles(size, len(row), moved(table), moved(tile_rows), own_columns, by_row, by_column)


def of(
    xp: Arrays,
    rows: _core.IndexArray,
    columns: _core.IndexArray,
    operands: Leaves,
    width: int,
    largest: int,
) -> Tiles | None:
    """The tiles of a pattern, cached with its plan, if tensor cores suit it and the operands."""
    like = operands[0]
    dtype = like.dtype
    if dtype.itemsize != 2 and not (dtype == torch.float32 and launch.allows_tf32()):
        return None
    if 2 * width <= SMALLEST or any(x.dtype != dtype for x in operands):
        return None
    key = "tiles", largest, schedule.BITS, like.device
    return transfers.cached(rows, key, lambda: _find(xp, rows, columns, largest, like))


def product(tiles: Tiles, omit: int, pair: Leaves, out: torch.Tensor) -> None:
    """Fills `out` from `x` and `y` if `omit` is 0, else from the dense operand and the values."""
    batch, size, width = out.shape[:-2], tiles.size, pair[0].shape[-1]
    members, wide = math.prod(batch), min(padded(width), LARGEST)
    x, other = (stepped(array, batch) for array in pair)
    count, sizes = out.shape[-2], (*in_units(width), wide, size)
    if omit == 0:
        given = tiles.table, tiles.rows, tiles.columns, len(tiles.rows), *x, *other, out, count
        bounds = pair[1].shape[-2], pair[0].shape[-2]
        launch.launch(kernels.sample_tiles, members * len(tiles.rows), *given, *bounds, *sizes)
        return
    levels = tiles.by_column if omit == 1 else tiles.by_row
    partial = out.new_empty((members, levels[0].cuts * size, width), dtype=torch.float32)
    programs = members * levels[0].pieces * -(-width // wide)
    arrays = *levels[0], tiles.table, *other, *x, out, partial, count, pair[0].shape[-2]
    launch.launch(kernels.multiply_tiles, programs, *arrays, *sizes, omit == 1)
    launch.combine(levels, out.view(members, count, width), partial, size)
