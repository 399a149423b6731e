"""Launching kernels on arrays of the shape `[*batch, rows, width]`."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
import torch

from ...base import Shape
from . import kernels
from .schedule import Schedule

TILE = 1024
"""The number of elements in the tile of one Triton program."""
WIDEST = 128
"""The most features in a tile, for kernels that can split the features."""
NARROWEST = 8
"""Where rows are narrower, several lanes share a piece. Eight floats are a sector of memory."""
OPTIONS = {"enable_fp_fusion": True, "num_stages": 1}
"""The options of Triton's compiler. Each further stage of a loop would need more shared memory."""

ROW, COLUMN, ENTRY, _PER_HEAD, _PER_ROW = (
    int(place.value)
    for place in (kernels.ROW, kernels.COLUMN, kernels.ENTRY, kernels.PER_HEAD, kernels.PER_ROW)
)
_INTERPRETED = bool(kernels.INTERPRETED.value)

Operand = tuple[torch.Tensor, int]
"""An array with its place: `ROW`, `COLUMN` or `ENTRY`."""


class Terms(NamedTuple):
    """The term of each entry and feature: the product of the factors, or else the message.

    An array has a number for each feature, for each head, or one for the whole row.
    """

    factors: list[Operand]
    """Up to two arrays."""
    message: list[Operand]
    """Up to two arrays, which are multiplied or added."""
    adds: bool = False
    rule: str | None = None
    """`"relu"` keeps the terms whose message is positive, and `"winners"` those whose message is
    `best`, which `"ties"` counts. `"exp"` is `exp(message − best)`. The kinds of softmax take the
    maxima as `best` and the sums as `divisor`."""
    best: torch.Tensor | None = None
    """An extreme for each row and feature."""
    divisor: torch.Tensor | None = None
    """What the terms of each row are divided by, unless it is 0."""

    def arguments(self, batch: Shape, heads: int, width: int) -> list[Any]:
        """The kernels' arguments from `a` to `RULE`."""
        given: list[Any] = []
        for pair in (self.factors, self.message):
            for x, place in pair:
                given += (*stepped(x, batch), _placed(place, x, heads, width))
            given += (None, 0, 0) * (2 - len(pair))
        given += (None, 0) if self.best is None else stepped(self.best, batch)
        if self.divisor is None:
            return [*given, None, 0, 0, self.adds, self.rule]
        place = _placed(ROW, self.divisor, heads, width)
        return [*given, *stepped(self.divisor, batch), place, self.adds, self.rule]


def _placed(place: int, x: torch.Tensor, heads: int, width: int) -> int:
    length = x.shape[-1]
    return place if length == width else place + (_PER_HEAD if length == heads else _PER_ROW)


def stepped(x: torch.Tensor, batch: Shape) -> tuple[torch.Tensor, int]:
    """`x` in contiguous memory, and its rows from one batch member to the next."""
    rows, length = x.shape[-2:]
    if x.numel() == rows * length:
        return x.contiguous(), 0
    return x.expand(*batch, -1, -1).contiguous(), rows


def batch_of(*arrays: torch.Tensor) -> Shape:
    shapes = {tuple(x.shape[:-2]) for x in arrays}
    return shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)


def accumulator(dtype: torch.dtype) -> torch.dtype:
    return dtype if dtype == torch.float64 else torch.float32


def allows_tf32() -> bool:
    """Whether PyTorch's own products of float32 matrices may round their operands to TF32."""
    return bool(torch.backends.cuda.matmul.fp32_precision == "tf32")


def padded(size: int) -> int:
    """The least power of two that is at least `size`."""
    return 1 << max(size - 1, 0).bit_length()


def in_units(width: int) -> tuple[int, int]:
    """`width` as a count and a unit, which is as long a vector as a load can take of each row."""
    unit = math.gcd(width, 8)
    return width // unit, unit


def lanes_for(wide: int) -> int:
    # With a lane for each thread, Triton passes the indices of wider rows through shared memory.
    lanes = 128 if wide == 1 else min(max(TILE // wide, 2), 64)
    # With 16 lanes, Triton 3.6 fails to choose the layouts of some variants.
    return 32 if lanes == 16 else lanes


def launch(kernel: Any, programs: int, *arguments: Any) -> None:
    if programs and _INTERPRETED:
        # The interpreter computes with NumPy, also in the lanes that are masked.
        with np.errstate(all="ignore"):
            kernel[(programs,)](*arguments)
    elif programs:
        kernel.run(*arguments, grid=(programs,), warmup=False, **OPTIONS)


def reduce(
    levels: Schedule,
    out: torch.Tensor,
    terms: Terms,
    mode: str = "sum",
    heads: int = 1,
    by_column: bool = False,
) -> torch.Tensor:
    """Fills the contiguous `out` with the reduction of the terms of each row, or column."""
    batch, (rows, width) = out.shape[:-2], out.shape[-2:]
    if not out.numel():
        return out
    _reduce(levels, out, terms, mode, heads, by_column, batch, rows * heads, width // heads)
    return out


def combine(levels: Schedule, out: torch.Tensor, partial: torch.Tensor, heads: int) -> None:
    """Sums the `partial` results of another kernel's first level, whose groups have `heads` rows.

    Both arrays are contiguous `[members, rows, width]`.
    """
    if len(levels) > 1 and out.numel():
        members, rows, depth = out.shape
        terms = Terms([(partial.view(members, -1, heads * depth), ENTRY)], [])
        _reduce(levels[1:], out, terms, "sum", heads, False, (members,), rows, depth)


def _reduce(
    levels: Schedule,
    out: torch.Tensor,
    terms: Terms,
    mode: str,
    heads: int,
    by_column: bool,
    batch: Shape,
    out_rows: int,
    depth: int,
) -> None:
    wide, width, dtype = min(padded(depth), WIDEST), heads * depth, accumulator(out.dtype)
    lanes, along = lanes_for(wide), max(NARROWEST // wide, 1)
    each = math.prod(batch) * -(-depth // wide)
    sizes = out_rows, heads, *in_units(depth), wide, lanes, along, mode
    for level in levels:
        # A level without cuts stores no partial result, but the kernel takes its dtype from there.
        is_unused = not level.cuts and out.dtype == dtype
        partial = out if is_unused else out.new_empty((*batch, level.cuts, width), dtype=dtype)
        programs = each * -(-level.pieces * heads * along // lanes)
        given = terms.arguments(batch, heads, width)
        launch(kernels.reduce_pieces, programs, *level, *given, out, partial, *sizes, by_column)
        if level.cuts:
            terms = Terms([(partial, ENTRY)], [], divisor=None if by_column else terms.divisor)
            by_column = False


def listed(
    rows: torch.Tensor,
    columns: torch.Tensor | None,
    row_count: int,
    out: torch.Tensor,
    terms: Terms,
    width: int,
    heads: int = 1,
) -> torch.Tensor:
    """Fills the contiguous `out` with the terms of each entry, or their sums over each head."""
    batch, (entries, length) = out.shape[:-2], out.shape[-2:]
    if not width:
        return out.zero_()
    depth, sums = width // heads, length != width
    wide = min(padded(depth), WIDEST)
    lanes = lanes_for(wide)
    programs = math.prod(batch) * -(-entries * heads // lanes) * (1 if sums else -(-depth // wide))
    given = rows, columns, entries, row_count, *terms.arguments(batch, heads, width)
    launch(kernels.map_entries, programs, *given, out, heads, *in_units(depth), wide, lanes, sums)
    return out
