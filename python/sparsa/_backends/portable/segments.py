"""Device forms of the remap and of the segment softmax, by gathers and scatters."""

from __future__ import annotations

import math
from collections.abc import Callable

from ... import _core
from ..arrays import Arrays
from ..base import INEXACT, Array, Leaves, Shape
from .batches import chunk_length
from .transfers import is_sorted, on_device


def _remap(
    xp: Arrays,
    arrays: Leaves,
    shape: Shape,
    *,
    sources: _core.IndexArray | None,
    targets: _core.IndexArray | None,
) -> Array:
    x, dtype = arrays[0], xp.dtype(arrays[0])
    src = None if sources is None else on_device(xp, sources, x)
    if targets is not None or dtype not in INEXACT:
        x = xp.cast(x, xp.accumulator(dtype))
    if targets is None:
        return xp.cast(xp.copy(x) if src is None else xp.gather(x, src), dtype)
    ends, in_order = on_device(xp, targets, x), is_sorted(xp, targets)

    def added(total: Array, chunk: slice) -> Array:
        terms = x[..., chunk, :] if src is None else xp.gather(x, src[chunk])
        return xp.scatter(total, ends[chunk], terms, "sum", in_order)

    return xp.cast(
        xp.folded(len(ends), chunk_length([], shape), added, xp.full(shape, 0, x)), dtype
    )


def _per_segment(
    xp: Arrays, segments: _core.IndexArray, entries: Array, reduce: str = "sum"
) -> tuple[Array, Array]:
    """The sum or maximum of each segment, and the same numbers gathered for each entry."""
    segment = on_device(xp, segments, entries)
    shape = (*entries.shape[:-2], segments.bound, entries.shape[-1])
    start = xp.full(shape, 0 if reduce == "sum" else -math.inf, entries)
    totals = xp.scatter(start, segment, entries, reduce, is_sorted(xp, segments))
    return totals, xp.gather(totals, segment)


def _softmax(
    xp: Arrays, arrays: Leaves, shape: Shape, *, kind: str, segments: _core.IndexArray
) -> Array:
    (x,), module = arrays, xp.module
    maxima, maximum = _per_segment(xp, segments, x, "amax")
    if kind == "masked_softmax":
        maximum = module.where(maximum == -math.inf, 0, maximum)
    shifted = x - maximum
    if kind == "logsumexp":
        # An infinite maximum is also the logsumexp. Softmax and its logarithm are then NaN.
        shifted = module.where(x == maximum, 0, shifted)
    powers = module.exp(shifted)
    sums, own_sum = _per_segment(xp, segments, powers)
    if kind == "logsumexp":
        return maxima + module.log(sums)
    if kind == "masked_softmax":
        return powers / module.where(own_sum == 0, 1, own_sum)
    return powers / own_sum if kind == "softmax" else shifted - module.log(own_sum)


FORMS: dict[str, Callable[..., Array]] = {"remap": _remap, "softmax": _softmax}
