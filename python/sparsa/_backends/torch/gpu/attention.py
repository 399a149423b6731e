"""Fused attention and its gradients on Triton kernels, with no `entries × width` array."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, cast

import numpy as np
import torch

from .... import _core
from ...base import Array, Leaves, Shape
from ...portable import transfers
from . import attention_kernels as kernels
from . import launch, tile_kernels, tiles
from .launch import accumulator, in_units, lanes_for, padded
from .program import Run
from .schedule import Level, Schedule, schedule

WIDEST = 256
"""The widest head that a lane can hold. Wider ones run as separate products and a softmax."""
_ROW_BYTES = 512
"""The longest rows whose tiles fit in shared memory. Shorter rows allow the largest tiles."""


def supports(program: _core.DeviceProgram) -> bool:
    """Whether the kernels take the head widths of every attention step of `program`."""
    inputs = (step.inputs[:3] for step in program.steps if step.form in FORMS)
    return all(0 < program.shape(register)[-1] <= WIDEST for qkv in inputs for register in qkv)


class _Attention:
    """The inputs of one step, as arguments of the kernels.

    Arrays are kept as `[members, rows × heads, width]`. If the heads of the values lie before their
    rows, as a transformer's do, each head is a member, so that nothing is copied.
    """

    def __init__(
        self,
        run: Run,
        arrays: Leaves,
        rows: _core.IndexArray,
        columns: _core.IndexArray,
        additive: bool,
        dense: Leaves,
    ) -> None:
        self.xp, self.rows, self.columns, self.additive = run.xp, rows, columns, additive
        v = arrays[2]
        *self.batch, _, self.all_heads, self.width = v.shape
        self.key_width, self.dtype = arrays[0].shape[-1], accumulator(v.dtype)
        self.heads_first = v.stride(-2) > v.stride(-3) and not v.is_contiguous()
        self.heads = 1 if self.heads_first else self.all_heads
        self.members = math.prod(self.batch) * (self.all_heads if self.heads_first else 1)
        self.qkv = [self.laid_out(x) for x in arrays[:3]]
        row_bytes = padded(max(self.key_width, self.width)) * v.dtype.itemsize
        self.tiles = None
        if not additive and row_bytes <= _ROW_BYTES:
            # The tiles of scores grow with the element size too.
            is_narrow = v.dtype.itemsize * row_bytes <= _ROW_BYTES
            largest = tiles.LARGEST if is_narrow else tiles.LARGEST // 2
            narrowest = min(self.key_width, self.width)
            self.tiles = tiles.of(run.xp, rows, columns, dense, narrowest, largest)
        self.widths = tuple(
            number
            for own in (self.key_width, self.width)
            for number in (*in_units(own), padded(own))
        )
        self.scoring: tuple[Any, ...] = ()

    def score_by(
        self, slopes: list[float], bias: Array | None, seeds: Array | None, dropout: float | None
    ) -> None:
        """Sets the kernels' arguments from `bias` to `each`."""
        xp, like, p = self.xp, self.qkv[0], dropout or 0.0
        # Triton would round a number that is an argument to single precision.
        numbers = transfers.derived_on_device(
            xp,
            self.rows,
            f"{slopes} and {p} in {self.dtype}",
            like,
            lambda: np.array([*slopes, 0 if p == 1 else 1 / (1 - p)], f"f{self.dtype.itemsize}"),
        )
        member_step = head_step = 0
        if bias is not None:
            bias, member_step = launch.stepped(bias, tuple(self.batch))
            member_step *= bias.shape[-1]
            head_step = bias.shape[-1] if bias.shape[-2] > 1 else 0
        threshold = None
        if seeds is not None:
            seeds = seeds.expand(*self.batch[:-1], -1).contiguous()
            least = [min(int(p * 2**64), 2**64 - 1)]
            threshold = transfers.derived_on_device(
                xp, self.rows, f"dropout {p}", like, lambda: np.array(least, "u8").view("i8")
            )
        entries = (
            self.tiles.entries if self.tiles else len(cast(Array, self._levels(False)[0].sources))
        )
        sizes = self.all_heads, entries, self.batch[-1] * self.all_heads
        self.scoring = bias, member_step, head_step, numbers, seeds, threshold, *sizes

    def laid_out(self, x: Array) -> Array:
        """An array of the shape `[*batch, rows, heads, width]` in the kernels' memory order."""
        own = (x.transpose(-2, -3) if self.heads_first else x).contiguous()
        return own.view(self.members, x.shape[-3] * self.heads, x.shape[-1])

    def restored(self, x: Array, rows: int) -> Array:
        """The inverse of `laid_out`."""
        if self.heads_first:
            return x.view(*self.batch, self.all_heads, rows, x.shape[-1]).transpose(-2, -3)
        return x.view(*self.batch, rows, self.all_heads, x.shape[-1])

    def _levels(self, by_column: bool) -> Schedule:
        if self.tiles:
            return self.tiles.by_column if by_column else self.tiles.by_row
        ends = (self.columns, self.rows) if by_column else (self.rows, self.columns)
        return schedule(self.xp, *ends, self.qkv[0])

    def _empty(self, rows: int, width: int, dtype: torch.dtype) -> Array:
        return self.qkv[0].new_empty((self.members, rows, width), dtype=dtype)

    def _lanes(self, level: Level, heads: int) -> tuple[int, int]:
        """The programs of a launch without tiles, and the lanes of each."""
        lanes = lanes_for(2 * max(self.widths[2::3]))
        return self.members * -(-level.pieces * heads // lanes), lanes

    def _launch(self, pair: tuple[Any, Any], level: Level, by_column: bool, *arrays: Any) -> None:
        """Launches the first level, with the second kernel of `pair` if there are tiles."""
        rows, others = self.qkv[by_column].shape[1], self.qkv[not by_column].shape[1]
        given = *level, *self.qkv, *self.scoring, rows, others, self.heads, *self.widths, *arrays
        if self.tiles:
            programs = self.members * level.pieces * self.heads
            launch.launch(pair[1], programs, *given, self.tiles.size, self.tiles.table)
        else:
            programs, lanes = self._lanes(level, self.heads)
            launch.launch(pair[0], programs, *given, lanes, self.additive)

    @property
    def _group(self) -> int:
        """The rows of an array that make a group of the schedules."""
        return self.heads * (self.tiles.size if self.tiles else 1)

    def forward(self, dtype: torch.dtype) -> tuple[Array, Array]:
        """The result, and the logarithm of the sum of each row's softmax."""
        rows, group, (first, *others) = self.qkv[0].shape[1], self._group, self._levels(False)
        out, logs = self._empty(rows, self.width, dtype), self._empty(rows, 1, self.dtype)

        def outputs(level: Level) -> tuple[Array, ...]:
            if not level.cuts:
                # The kernel stores no partial result, and only takes its dtype from there.
                return out, logs, logs, logs
            partials = [self._empty(level.cuts * group, own, self.dtype) for own in (self.width, 1)]
            return out, partials[0], logs, partials[1]

        made = outputs(first)
        self._launch((kernels.attend, tile_kernels.attend_tiles), first, False, *made)
        for level in others:
            (_, partial, _, partial_logs), made = made, outputs(level)
            given = None, None, partial, partial_logs, 0, 0, None, None, None, 0, 0, 0
            sizes = rows, partial.shape[1], group, *self.widths
            programs, lanes = self._lanes(level, group)
            launch.launch(kernels.attend, programs, *level, *given, *sizes, *made, lanes, False)
        return out, logs

    def gradients(self, cotangent: Array, shapes: list[Shape], dtypes: list[torch.dtype]) -> Leaves:
        (out, logs), cotangent = self.forward(self.dtype), self.laid_out(cotangent)
        shared = cotangent, logs, out.mul_(cotangent).sum(-1)
        wholes = [torch.empty_like(x, dtype=own) for x, own in zip(self.qkv, dtypes, strict=False)]
        of_bias = [out.new_empty(shapes[3], dtype=dtypes[3])] if len(shapes) > 3 else []
        for by_column, own in ((False, wholes[:1]), (True, wholes[1:])):
            levels = self._levels(by_column)
            count = levels[0].cuts * self._group
            pairs = [(x, self._empty(count, x.shape[-1], self.dtype)) for x in own]
            rest = (*pairs[1], None) if by_column else (None, None, *(of_bias or [None]))
            both = kernels.attend_back, tile_kernels.attend_tiles_back
            self._launch(both, levels[0], by_column, *shared, *pairs[0], *rest)
            for whole, partial in pairs:
                launch.combine(levels, whole, partial, self._group)
        return [
            *(self.restored(x, own[-3]) for x, own in zip(wholes, shapes, strict=False)),
            *of_bias,
        ]


def _attention(
    run: Run,
    arrays: Leaves,
    *shapes: Shape,
    rows: _core.IndexArray,
    columns: _core.IndexArray,
    additive: bool,
    slopes: list[float],
    has_bias: bool,
    dropout: float | None,
    backward: bool,
) -> Leaves:
    dense = [*arrays[:3], arrays[-1]] if backward else arrays[:3]
    step = _Attention(run, arrays, rows, columns, additive, dense)
    seeds = None if dropout is None else arrays[3 + has_bias]
    step.score_by(slopes, arrays[3] if has_bias else None, seeds, dropout)
    if backward:
        return step.gradients(arrays[-1], list(shapes), run.dtypes)
    return [step.restored(step.forward(run.dtypes[0])[0], rows.bound)]


FORMS: dict[str, Callable[..., Any]] = {"attention": _attention}
