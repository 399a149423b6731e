"""Device forms that choose elements: top-k, looking up positions, and dropout."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from ... import _core
from ..arrays import Arrays
from ..base import INEXACT, Array, Leaves, Shape
from .batches import flat, reduced
from .transfers import on_device


def _topk(
    xp: Arrays,
    arrays: Leaves,
    shape: Shape,
    *,
    lines: _core.IndexArray,
    entries: _core.IndexArray,
    indices: _core.IndexArray,
    ranks: _core.IndexArray,
    descending: bool,
    nan_first: bool,
    gives: str,
) -> Array:
    x, module, wide = arrays[0], xp.module, xp.widest_int()
    *outer, stored, inner = x.shape
    if 0 in shape:
        return xp.cast(xp.full(shape, 0, x), gives if gives.startswith("int") else xp.dtype(x))

    def as_rows(array: Array, length: int) -> Array:
        return array.reshape(*outer, length, inner).swapaxes(-1, -2).reshape(count, length)

    def from_rows(array: Array) -> Array:
        return array.reshape(*outer, inner, -1).swapaxes(-1, -2).reshape(shape)

    def with_zero(array: Array) -> Array:
        return module.concatenate([as_rows(array, stored), xp.full((count, 1), 0, array)], -1)

    count, entry = math.prod(outer) * inner, on_device(xp, entries, x)
    keys = xp.gather(with_zero(x)[..., None], entry)[..., 0]
    is_nan = keys != keys
    if xp.dtype(x) in INEXACT:
        # Adding zero makes the zeros of both signs equal.
        keys = module.where(is_nan, 0, -keys if descending else keys) + 0.0
    elif descending:
        keys = ~keys
    # The second of two stable sorts brings each line together.
    order = xp.argsort(keys)
    groups = 2 * xp.cast(on_device(xp, lines, x), wide) + (is_nan != nan_first)
    order = xp.take_along(order, xp.argsort(xp.take_along(groups, order)))
    chosen = xp.gather(order[..., None], on_device(xp, ranks, x))[..., 0]
    if gives.startswith("int"):
        return from_rows(xp.cast(flat(xp, on_device(xp, indices, x), chosen), gives))
    places = xp.cast(flat(xp, entry, chosen), wide)
    if gives == "gather":
        return from_rows(xp.take_along(with_zero(arrays[1]), places))
    moved = xp.full(places.shape, 1, x) if gives == "flags" else as_rows(arrays[1], places.shape[1])
    places = (places + (stored + 1) * xp.arange(count, x)[:, None]).reshape(-1)
    total = reduced(xp, count * (stored + 1), places, moved.reshape(-1))
    return from_rows(total.reshape(count, stored + 1)[:, :stored])


def _locate(
    xp: Arrays,
    arrays: Leaves,
    shape: Shape,
    *,
    coordinates: Sequence[_core.IndexArray],
    dims: Sequence[int],
) -> Array:
    """A bisection for each position, in the lexicographic order of the entries."""
    where, given = xp.module.where, xp.cast(arrays[0], xp.widest_int())
    stored, wanted = [on_device(xp, array, given) for array in coordinates], []
    for array, dim in zip(coordinates, dims, strict=True):
        at = given[..., dim, :].reshape(-1)
        wanted.append(xp.checked_indices(where(at < 0, at + array.bound, at), array.bound, None))
    count, low = len(stored[0]), xp.module.zeros_like(wanted[0])
    if not count:
        return (low - 1).reshape(shape)

    def compared(slots: Array) -> tuple[Array, Array]:
        """Whether those entries come after the positions, and whether they are at them."""
        is_later, is_same = low < 0, low >= 0
        for own, at in zip(stored, wanted, strict=True):
            found = flat(xp, own, slots)
            is_later, is_same = is_later | (is_same & (found > at)), is_same & (found == at)
        return is_later, is_same

    for bit in reversed(range((count - 1).bit_length())):
        further = xp.module.clip(low + (1 << bit), 0, count - 1)
        low = where(compared(further)[0], low, further)
    return where(compared(low)[1], low, -1).reshape(shape)


def _signed(word: int) -> np.int64:
    return np.uint64(word).view(np.int64)


def _scrambled(words: Array) -> Array:
    """The output function of SplitMix64, on signed integers that wrap around."""
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
        words = (words ^ ((words >> shift) & ((1 << 64 - shift) - 1))) * _signed(factor)
    return words


def _dropout(xp: Arrays, arrays: Leaves, shape: Shape, *, probability: float) -> Array:
    """The same factors as the core's generator draws."""
    (seed,), each = arrays, math.prod(shape[-3:])
    with xp.wide_integers():
        digits = xp.cast(seed.reshape(-1, 8), "int64") << (56 - 8 * xp.arange(8, seed))
        steps = (xp.arange(each, seed) + 1) * _signed(0x9E3779B97F4A7C15)
        words = _scrambled(_scrambled(digits.sum(-1))[:, None] + steps)
        # With their top bits flipped, unsigned words compare as signed ones do.
        threshold = min(int(probability * 2**64), 2**64 - 1)
        is_kept = (words ^ _signed(1 << 63)) >= _signed(threshold ^ 1 << 63)
    scale = 1 / (1 - probability) if probability < 1 else 0
    return (xp.cast(is_kept, xp.dtype(seed)) * scale).reshape(shape)


FORMS: dict[str, Callable[..., Array]] = {"topk": _topk, "locate": _locate, "dropout": _dropout}
