"""Device forms of the sparse products, by gathers and scatters in chunks of bounded size.

Each computes one operand of `Σ a · x · y` from the other two. Operands are numbered 0 for the
values `a` of the sparse matrix, 1 for `x` and 2 for `y`, and `omit` is the one that is computed.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ... import _core
from ..arrays import Arrays
from ..base import INEXACT, Array, Leaves, Shape
from .batches import are_equal, chunk_length, to_batch
from .transfers import cached, derived_on_device, device_key, is_sorted, keep, narrowed, on_device


def _given(omit: int) -> list[int]:
    """The numbers of the two operands that are inputs."""
    return [operand for operand in range(3) if operand != omit]


def _widened(xp: Arrays, arrays: Leaves, are_values: list[bool]) -> Leaves:
    """The inputs in the dtype of their sums. The values of a sparse matrix become a column."""
    arrays = [xp.cast(array, xp.accumulator(xp.dtype(array))) for array in arrays]
    return [x[..., None] if flag else x for x, flag in zip(arrays, are_values, strict=True)]


class _Entries:
    """The entries on the device, in chunks. `indices` has their rows in each dense operand."""

    def __init__(
        self, xp: Arrays, indices: dict[int, _core.IndexArray], arrays: Leaves, shape: Shape
    ) -> None:
        self.xp, self._indices = xp, indices
        self.index = {own: on_device(xp, array, arrays[0]) for own, array in indices.items()}
        self._chunks = self.index[1].shape[0], chunk_length(arrays, shape)

    def read(self, operand: int, array: Array, chunk: slice) -> Array:
        """For each entry of a chunk, its row of `array`, which is shaped like that operand."""
        if operand == 0:
            return array[..., chunk, :]
        return self.xp.gather(array, self.index[operand][chunk])

    def combined(
        self, operand: int, total: Array, terms: Callable[[slice], Array], reduce: str = "sum"
    ) -> Array:
        """`total`, which is shaped like a dense operand, with the terms of all entries in it."""
        xp, index = self.xp, self.index[operand]
        in_order = is_sorted(xp, self._indices[operand])

        def step(total: Array, chunk: slice) -> Array:
            return xp.scatter(total, index[chunk], terms(chunk), reduce, in_order)

        return xp.folded(*self._chunks, step, total)

    def contract(
        self,
        omit: int,
        arrays: Leaves,
        shape: Shape,
        weighted: Callable[[Array, slice], Array] = lambda terms, chunk: terms,
    ) -> Array:
        """The operand `omit` from the first of `arrays`. `weighted` may scale each term."""
        xp, given = self.xp, [own for own in range(len(self.index) + 1) if own != omit]

        def terms(chunk: slice) -> Array:
            factors = (self.read(own, arrays[k], chunk) for k, own in enumerate(given))
            each = weighted(functools.reduce(operator.mul, factors), chunk)
            return to_batch(xp, each if omit else each.sum(-1)[..., None], shape[:-2])

        if omit == 0:
            return xp.joined(*self._chunks, terms)
        return self.combined(omit, xp.full(shape, 0, arrays[0]), terms)


def spmm(
    xp: Arrays,
    arrays: Leaves,
    shape: Shape,
    *,
    rows: _core.IndexArray,
    columns: _core.IndexArray,
    omit: int,
) -> Array:
    wide, full = _widened(xp, arrays, [omit != 0, False]), shape if omit else (*shape, 1)
    result = xp.library_product(rows, columns, omit, *wide)
    if result is None:
        result = _Entries(xp, {1: columns, 2: rows}, wide, full).contract(omit, wide, full)
    return xp.cast(to_batch(xp, result, full[:-2]).reshape(shape), xp.dtype(arrays[0]))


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
    wide = _widened(xp, arrays, [omit != 0, False, True, False])
    (first, second, values, x), full = wide, shape if omit else (*shape, 1)
    entries, where, dtype = (
        _Entries(xp, {1: columns, 2: rows}, wide, full),
        xp.module.where,
        xp.dtype(x),
    )

    def finished(result: Array) -> Array:
        return xp.cast(result.reshape(shape), xp.dtype(arrays[0]))

    def candidates(chunk: slice) -> Array:
        return entries.read(0, values, chunk) * entries.read(1, x, chunk)

    def wins(chunk: slice) -> Array:
        terms = candidates(chunk)
        return (terms == entries.read(2, best, chunk)) | (terms != terms)

    batch = np.broadcast_shapes(tuple(values.shape[:-2]), tuple(x.shape[:-2]))
    start = initial_extremes(xp, rows, reduction, zeros, x)
    best = xp.full((*batch, rows.bound, x.shape[-1]), 0, x) + start
    best = entries.combined(2, best, candidates, reduction)
    if dtype not in INEXACT:
        # Integers have no derivatives, so the operands are always the selectors themselves.
        return finished(to_batch(xp, best, full[:-2]))

    ties = where(best == 0, zero_counts(xp, zeros, x), 0)
    ties = entries.combined(2, ties, lambda chunk: xp.cast(wins(chunk), dtype))

    def shared(terms: Array, chunk: slice) -> Array:
        # A term that does not attain the extreme gives zero, even if it is infinite.
        return where(wins(chunk), terms / entries.read(2, ties, chunk), 0)

    result = entries.contract(omit, wide, full, shared)
    if omit != 2 or np.broadcast_shapes(tuple(first.shape[:-2]), tuple(second.shape[:-2])) != batch:
        return finished(result)
    # If the operands are the selectors, the mean of the tied terms is `best`, without rounding.
    exact = are_equal(first, values) & are_equal(second, x)
    return finished(where(exact, to_batch(xp, best, full[:-2]), result))


def initial_extremes(
    xp: Arrays, rows: _core.IndexArray, reduction: str, zeros: _core.NumberArray, like: Array
) -> Array:
    """A column with the start value of each row's maximum or minimum.

    It is 0 if the row is empty or an unstored zero competes, and else the reduction's identity.
    """
    dtype = xp.dtype(like)

    def make() -> NDArray[Any]:
        limits = None if dtype in INEXACT else np.iinfo(dtype)
        low, high = (-np.inf, np.inf) if limits is None else (limits.min, limits.max)
        start = np.zeros(rows.bound, dtype)
        start[rows.read()] = low if reduction == "amax" else high
        start[zeros.read() > 0] = 0
        return start[:, None]

    return derived_on_device(xp, zeros, f"start {dtype}", like, make)


def zero_counts(xp: Arrays, zeros: _core.NumberArray, like: Array) -> Array:
    """A column with the number of unstored zeros of each row, in the float dtype of `like`."""
    dtype = xp.dtype(like)

    def make() -> NDArray[Any]:
        counts: NDArray[Any] = np.minimum(zeros.read(), np.finfo(dtype).max).astype(dtype)
        return counts[:, None]

    return derived_on_device(xp, zeros, f"zeros {dtype}", like, make)


def _spgemm(xp: Arrays, arrays: Leaves, shape: Shape, *, terms: _core.TermList, omit: int) -> Array:
    wide, full = _widened(xp, arrays, [True, True]), (*shape, 1)
    total = xp.full(full, 0, wide[0])
    for slots in _term_chunks(xp, terms, chunk_length(wide, full), wide[0]):
        first, second = (xp.gather(wide[k], slots[own]) for k, own in enumerate(_given(omit)))
        total = xp.scatter(total, slots[omit], to_batch(xp, first * second, full[:-2]))
    return xp.cast(total.reshape(shape), xp.dtype(arrays[0]))


def _term_chunks(
    xp: Arrays, terms: _core.TermList, length: int, like: Array
) -> Iterator[list[Array]]:
    """The slots of the terms, a chunk at a time. They are cached only if one chunk holds all."""
    key = device_key(xp, "terms", like)
    if slots := cached(terms, key, list[Array]):
        starts = range(0, max(len(slots[0]), 1), length)
        yield from ([each[first : first + length] for each in slots] for first in starts)
        return
    start: int | None = 0
    while start is not None:
        listed, following = terms.read(start, length)
        slots = [xp.resident(narrowed(each), like) for each in listed]
        if start == 0 and following is None:
            keep(terms, key, slots)
        yield slots
        start = following


def _mttkrp(
    xp: Arrays, arrays: Leaves, shape: Shape, *, rows: list[_core.IndexArray], omit: int
) -> Array:
    given = [operand for operand in range(len(rows) + 1) if operand != omit]
    wide, full = _widened(xp, arrays, [not own for own in given]), shape if omit else (*shape, 1)
    entries = _Entries(xp, dict(enumerate(rows, 1)), wide, full)
    return xp.cast(entries.contract(omit, wide, full).reshape(shape), xp.dtype(arrays[0]))


FORMS: dict[str, Callable[..., Array]] = {
    "spmm": spmm,
    "argmax": _argmax,
    "spgemm": _spgemm,
    "mttkrp": _mttkrp,
}
