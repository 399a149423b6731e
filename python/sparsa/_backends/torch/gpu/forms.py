"""The device forms of SpMM, SDDMM, their argmax variants, remaps and softmax, on Triton kernels."""

from __future__ import annotations

from collections.abc import Callable

import torch

from .... import _core
from ...base import Array, Leaves, Shape
from ...portable.batches import to_batch
from ...portable.products import initial_extremes, zero_counts
from ...portable.transfers import on_device
from . import tiles
from .launch import COLUMN, ENTRY, ROW, Operand, Terms, accumulator, batch_of, listed, reduce
from .program import Run
from .schedule import Schedule, schedule


def _factors(omit: int, first: Array, second: Array) -> list[Operand]:
    """The two operands of `Σ a · x · y` that are not `omit`. Values become a column."""
    if omit == 0:
        return [(first, COLUMN), (second, ROW)]
    return [(second, ROW if omit == 1 else COLUMN), (first[..., None], ENTRY)]


def _contract(
    run: Run,
    rows: _core.IndexArray,
    columns: _core.IndexArray,
    omit: int,
    terms: Terms,
    shape: Shape,
) -> Array:
    """The operand `omit` of `Σ a · x · y`."""
    xp, dtype, x = run.xp, run.dtypes[0], terms.factors[0][0]
    batch = batch_of(*[array for array, _ in terms.factors + terms.message])
    wanted = shape[:-2] if omit else shape[:-1]
    # A sum over the batch is rounded once, and not for each member.
    own = dtype if batch == wanted else accumulator(dtype)
    out = x.new_empty((*batch, *(shape[-2:] if omit else (shape[-1], 1))), dtype=own)
    pair = [array for array, _ in terms.factors]
    found = None if terms.message else tiles.of(xp, rows, columns, pair, x.shape[-1], tiles.LARGEST)
    if found is not None:
        tiles.product(found, omit, pair, out)
    elif omit:
        groups, sources = (columns, rows) if omit == 1 else (rows, columns)
        reduce(schedule(xp, groups, sources, x), out, terms, by_column=omit == 1)
    else:
        row, column = on_device(xp, rows, x), on_device(xp, columns, x)
        listed(row, column, rows.bound, out, terms, x.shape[-1])
    if batch != wanted:
        out = to_batch(xp, out, wanted).to(dtype)
    return out if omit else out[..., 0]


def _spmm(
    run: Run,
    arrays: Leaves,
    shape: Shape,
    *,
    rows: _core.IndexArray,
    columns: _core.IndexArray,
    omit: int,
) -> Array:
    return _contract(run, rows, columns, omit, Terms(_factors(omit, *arrays), []), shape)


def _argmax(
    run: Run,
    arrays: Leaves,
    shape: Shape,
    *,
    rows: _core.IndexArray,
    columns: _core.IndexArray,
    omit: int,
    reduction: str,
    zeros: _core.NumberArray,
) -> Array:
    xp, (first, second, values, x) = run.xp, arrays
    message, levels = _factors(2, values, x), schedule(xp, rows, columns, x)
    sizes = *batch_of(x, message[1][0]), rows.bound, x.shape[-1]
    best = x.new_empty(sizes, dtype=accumulator(x.dtype))
    reduce(levels, best, Terms([], message), reduction)
    start = initial_extremes(xp, rows, reduction, zeros, best)
    best = (torch.maximum if reduction == "amax" else torch.minimum)(best, start)
    if omit == 2 and first is values and second is x:
        return to_batch(xp, best, shape[:-2]).to(run.dtypes[0])
    ties = reduce(levels, torch.empty_like(best), Terms([], message, rule="ties", best=best))
    ties += torch.where(best == 0, zero_counts(xp, zeros, best), 0)
    terms = Terms(_factors(omit, first, second), message, False, "winners", best, ties)
    return _contract(run, rows, columns, omit, terms, shape)


def _remap(
    run: Run,
    arrays: Leaves,
    shape: Shape,
    *,
    sources: _core.IndexArray | None,
    targets: _core.IndexArray,
) -> Array:
    """A remap without targets sums nothing, and is left to PyTorch's gather."""
    (x,) = arrays
    out = run.empty(x, shape)
    return reduce(schedule(run.xp, targets, sources, x), out, Terms([(x, COLUMN)], []))


def softmax_terms(levels: Schedule, x: Array, batch: Shape, kind: str) -> Terms:
    """The terms of a softmax of `x` over each group, with the maxima and sums that they need."""
    scores, sizes = [(x, ENTRY)], (*batch, levels[0].groups, x.shape[-1])
    maxima = reduce(
        levels, x.new_empty(sizes, dtype=accumulator(x.dtype)), Terms([], scores), "amax"
    )
    sums = reduce(levels, torch.empty_like(maxima), Terms([], scores, rule="exp", best=maxima))
    return Terms([], scores, False, kind, maxima, sums)


def _softmax(
    run: Run, arrays: Leaves, shape: Shape, *, kind: str, segments: _core.IndexArray
) -> Array:
    xp, x = run.xp, arrays[0].contiguous()
    terms = softmax_terms(schedule(xp, segments, None, x), x, shape[:-2], kind)
    if kind == "logsumexp":
        assert terms.best is not None and terms.divisor is not None
        return (terms.best + terms.divisor.log()).to(run.dtypes[0])
    out = run.empty(x, shape)
    return listed(on_device(xp, segments, x), None, segments.bound, out, terms, shape[-1])


FORMS: dict[str, Callable[..., Array]] = {
    "spmm": _spmm,
    "argmax": _argmax,
    "remap": _remap,
    "softmax": _softmax,
}
