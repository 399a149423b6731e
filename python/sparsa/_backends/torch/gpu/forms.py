"""Products, extremes, remaps and softmax by the kernels of Triton."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from .... import _core
from ... import portable
from ...arrays import Arrays
from ...base import Array, Leaves, Shape
from . import kernels
from .launch import NO_RIVALS, Operands, accumulator, batch_of, reduce, stepped, tiled
from .schedule import by_row, schedule


def _contracted(
    xp: Arrays, plan: _core.Product, omit: int, pair: Leaves, rivals: Operands, dtype: torch.dtype
) -> Array:
    """The operand `omit` for every member of the batch, where values are a column."""
    first, second = pair
    operands: Operands = {"weights": first, "x": second} if omit else {"x": first, "y": second}
    batch, width = batch_of(operands | rivals), second.shape[-1]
    if omit:
        out = second.new_empty((*batch, plan.shape[2 - omit], width), dtype=dtype)
        levels = by_row(plan, omit == 1, out.device)
        return reduce(
            levels, out, "sum", omit == 1 and rivals is not NO_RIVALS, **operands, **rivals
        )
    rows, columns = portable.coordinates(xp, plan, first)
    out, given = (
        first.new_empty((*batch, len(rows), 1), dtype=dtype),
        stepped(operands | rivals, batch),
    )
    given |= {"rows": rows, "columns": columns, "entries": len(rows), "out": out, "width": width}
    tiled(kernels.sample_entries, math.prod(batch), len(rows), False, **given)
    return out


def _spmm(xp: Arrays, settings: tuple[_core.Product, int], arrays: Leaves, shape: Shape) -> Array:
    (plan, omit), (first, second) = settings, arrays
    batch, pair = shape[: -2 if omit else -1], [first[..., None] if omit else first, second]
    # A sum over members must not be rounded member by member.
    dtype = (
        first.dtype if batch_of(dict(zip("ab", pair, strict=True))) == batch else accumulator(first)
    )
    whole = _contracted(xp, plan, omit, pair, NO_RIVALS, dtype)
    return portable.fitted(xp, whole, batch).reshape(shape).to(first.dtype)


def _argmax(xp: Arrays, settings: tuple[_core.Product, int], arrays: Leaves, shape: Shape) -> Array:
    (plan, omit), (first, second, values, cross) = settings, arrays
    rivals: Operands = {"rival_weights": values[..., None], "rival_x": cross}
    levels, batch = by_row(plan, False, cross.device), shape[: -2 if omit else -1]
    wide = accumulator(cross)
    best = cross.new_empty((*batch_of(rivals), plan.shape[0], cross.shape[-1]), dtype=wide)
    reduce(levels, best, plan.kind, x=cross, weights=values[..., None])
    start, zeros = portable.competing_zeros(xp, plan, best)
    rivals["best"] = best = (torch.maximum if plan.kind == "amax" else torch.minimum)(best, start)
    if omit == 2 and first is values and second is cross:
        return portable.fitted(xp, best, batch).to(cross.dtype)
    ties = reduce(levels, torch.empty_like(best), "sum", False, **rivals) + torch.where(
        best == 0, zeros, 0
    )
    ties, first = ties.clamp(min=1), first[..., None] if omit else first
    whole = _contracted(
        xp, plan, omit, [first, second if omit == 2 else second / ties], rivals, wide
    )
    return (
        portable.fitted(xp, whole / ties if omit == 2 else whole, batch)
        .reshape(shape)
        .to(cross.dtype)
    )


def _remap(xp: Arrays, plan: _core.Remap, arrays: Leaves, shape: Shape) -> Array:
    (x,) = arrays
    groups = portable.destinations(xp, plan, x)
    if groups is None:
        # A gather sums nothing, and is one kernel of PyTorch's.
        return portable.FORMS["remap"](xp, plan, arrays, shape)

    def read() -> tuple[Any, Any]:
        return plan.destinations(), plan.transposed().destinations()

    return reduce(schedule(plan, x.device, plan.targets, read), x.new_empty(shape), x=x)


def _softmax(kind: str, xp: Arrays, plan: _core.Segments, arrays: Leaves, shape: Shape) -> Array:
    x = arrays[0].contiguous()
    *batch, entries, width = x.shape
    levels = schedule(plan, x.device, plan.count, lambda: (plan.of_entries(), None))
    peaks = reduce(
        levels, x.new_empty((*batch, plan.count, width), dtype=accumulator(x)), "amax", x=x
    )
    sums = reduce(levels, torch.empty_like(peaks), "exp", x=x, best=peaks)
    if kind == "logsumexp":
        return (peaks + sums.log()).to(x.dtype)
    # An infinite peak leaves a softmax undefined, unless it says that all of its group is masked.
    if kind == "masked_softmax":
        peaks = torch.where(peaks == -math.inf, 0, peaks)
    sums, out = torch.where(peaks.isinf(), math.nan, sums), torch.empty_like(x)
    groups = portable.segment_of_each(xp, plan, x)
    given = {"groups": groups, "entries": entries, "count": plan.count, "out": out, "width": width}
    given |= {"x": x, "peaks": peaks, "sums": sums, "LOG": kind == "log_softmax"}
    tiled(kernels.normalize_entries, math.prod(batch), entries, True, **given)
    return out


FORMS: dict[str, Callable[..., Array]] = {
    "spmm": _spmm,
    "argmax": _argmax,
    "remap": _remap,
    **{kind: functools.partial(_softmax, kind) for kind in portable.SOFTMAXES},
}
