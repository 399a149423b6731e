"""The device forms of SpMM, SDDMM, their argmax variants, remaps and softmax, on Triton kernels."""

from __future__ import annotations

import math
from collections.abc import Callable

import torch

from .... import _core
from ... import portable
from ...arrays import Arrays
from ...base import Array, Leaves, Shape
from ...portable.batches import to_batch
from ...portable.products import initial_extremes, zero_counts
from ...portable.transfers import on_device
from . import kernels
from .launch import NO_SELECTORS, Operands, accumulator, batch_of, reduce, stepped, tiled
from .schedule import schedule


def _contract(
    xp: Arrays,
    rows: _core.IndexArray,
    columns: _core.IndexArray,
    omit: int,
    pair: Leaves,
    selectors: Operands,
    dtype: torch.dtype,
) -> Array:
    """The operand `omit` of `Σ a · x · y`, for each member of the batch. Values are a column."""
    first, second = pair
    operands: Operands = {"weights": first, "x": second} if omit else {"x": first, "y": second}
    batch, width = batch_of(operands | selectors), second.shape[-1]
    if omit:
        groups, sources = (columns, rows) if omit == 1 else (rows, columns)
        out = second.new_empty((*batch, groups.bound, width), dtype=dtype)
        levels = schedule(groups, sources, out.device)
        transposed = omit == 1 and selectors is not NO_SELECTORS
        return reduce(levels, out, "sum", transposed=transposed, **operands, **selectors)
    row, column = on_device(xp, rows, first), on_device(xp, columns, first)
    out = first.new_empty((*batch, len(row), 1), dtype=dtype)
    given = stepped(operands | selectors, batch)
    given |= {"rows": row, "columns": column, "entries": len(row), "out": out, "width": width}
    tiled(kernels.sample_entries, math.prod(batch), len(row), splits_features=False, **given)
    return out


def _spmm(
    xp: Arrays,
    arrays: Leaves,
    shape: Shape,
    *,
    rows: _core.IndexArray,
    columns: _core.IndexArray,
    omit: int,
) -> Array:
    first, second = arrays
    batch, pair = shape[: -2 if omit else -1], [first[..., None] if omit else first, second]
    # A sum over the batch is rounded once, and not for each member.
    is_summed = batch_of(dict(zip("ab", pair, strict=True))) != batch
    dtype = accumulator(first) if is_summed else first.dtype
    whole = _contract(xp, rows, columns, omit, pair, NO_SELECTORS, dtype)
    return to_batch(xp, whole, batch).reshape(shape).to(first.dtype)


def _argmax(
    xp: Arrays,
    arrays: Leaves,
    shape: Shape,
    *,
    rows: _core.IndexArray,
    columns: _core.IndexArray,
    omit: int,
    reduction: str,
    zeros: _core.NumberArray,
) -> Array:
    first, second, values, x = arrays
    selectors: Operands = {"selector_weights": values[..., None], "selector_x": x}
    levels, batch = schedule(rows, columns, x.device), shape[: -2 if omit else -1]
    wide = accumulator(x)
    best = x.new_empty((*batch_of(selectors), rows.bound, x.shape[-1]), dtype=wide)
    reduce(levels, best, reduction, x=x, weights=values[..., None])
    start, counts = initial_extremes(xp, rows, reduction, zeros, best), zero_counts(xp, zeros, best)
    best = (torch.maximum if reduction == "amax" else torch.minimum)(best, start)
    selectors["best"] = best
    if omit == 2 and first is values and second is x:
        return to_batch(xp, best, batch).to(x.dtype)
    ties = reduce(levels, torch.empty_like(best), "sum", transposed=False, **selectors)
    ties = ties + torch.where(best == 0, counts, 0)
    ties, first = ties.clamp(min=1), first[..., None] if omit else first
    pair = [first, second if omit == 2 else second / ties]
    whole = _contract(xp, rows, columns, omit, pair, selectors, wide)
    return to_batch(xp, whole / ties if omit == 2 else whole, batch).reshape(shape).to(x.dtype)


def _remap(
    xp: Arrays,
    arrays: Leaves,
    shape: Shape,
    *,
    sources: _core.IndexArray | None,
    targets: _core.IndexArray | None,
) -> Array:
    (x,) = arrays
    if targets is None:
        # A gather sums nothing, and PyTorch does it in one kernel.
        return portable.FORMS["remap"](xp, arrays, shape, sources=sources, targets=None)
    return reduce(schedule(targets, sources, x.device), x.new_empty(shape), x=x)


def _softmax(
    xp: Arrays, arrays: Leaves, shape: Shape, *, kind: str, segments: _core.IndexArray
) -> Array:
    x, count = arrays[0].contiguous(), segments.bound
    *batch, entries, width = x.shape
    levels = schedule(segments, None, x.device)
    maxima = reduce(levels, x.new_empty((*batch, count, width), dtype=accumulator(x)), "amax", x=x)
    sums = reduce(levels, torch.empty_like(maxima), "exp", x=x, best=maxima)
    if kind == "logsumexp":
        return (maxima + sums.log()).to(x.dtype)
    # An infinite maximum gives NaN, unless it means that the whole segment is masked out.
    if kind == "masked_softmax":
        maxima = torch.where(maxima == -math.inf, 0, maxima)
    sums, out = torch.where(maxima.isinf(), math.nan, sums), torch.empty_like(x)
    groups = on_device(xp, segments, x)
    given = {"groups": groups, "entries": entries, "count": count, "out": out, "width": width}
    given |= {"x": x, "maxima": maxima, "sums": sums, "LOG": kind == "log_softmax"}
    tiled(kernels.normalize_entries, math.prod(batch), entries, splits_features=True, **given)
    return out


FORMS: dict[str, Callable[..., Array]] = {
    "spmm": _spmm,
    "argmax": _argmax,
    "remap": _remap,
    "softmax": _softmax,
}
