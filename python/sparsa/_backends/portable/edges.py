"""Device forms of the operations on edge lists, by gathers and scatters on chunks of edges.

The indices stay on the device. Padding is sent to a spare row, so nothing depends on their values.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from ..arrays import Arrays
from ..base import INEXACT, Array, Leaves, Shape
from . import batches

Place: TypeAlias = Sequence[Any]
"""Where the rows of an array lie, `"source"`, `"target"` or `"edge"`, and their length."""
Terms: TypeAlias = Callable[[slice], Array]
"""Gives the terms of a chunk of edges, with the shape `[*batch, edges, features]`."""


class _Edges:
    """An edge list that all members of a batch share."""

    def __init__(self, xp: Arrays, index: Array, sizes: Sequence[Any], batch: Shape) -> None:
        sources, targets, ignored, self.width = sizes
        self.xp, self.batch, self.count = xp, batch, index.shape[-1]
        self.sizes = {"target": targets}
        if sources is not None:
            self.sizes = {"source": sources, **self.sizes}
        rows = dict(zip(self.sizes, index.reshape(len(self.sizes), self.count), strict=True))
        self.is_real = None
        if ignored is not None:
            self.is_real = functools.reduce(
                xp.module.logical_and, [row != ignored for row in rows.values()]
            )
        self.ends = {}
        for end, row in rows.items():
            size = self.sizes[end]
            row = xp.checked_indices(xp.cast(row, xp.widest_int()), size, ignored)
            self.ends[end] = row if ignored is None else xp.module.where(self.is_real, row, size)

    @property
    def chunks(self) -> tuple[int, int]:
        """The number of edges, and of those in a chunk."""
        return self.count, max(1, batches.CHUNK // max(1, math.prod(self.batch) * self.width))

    def reader(self, array: Array, place: Place) -> Terms:
        """Reads the row that each edge uses, with a head's number repeated for its features."""
        xp, (at, length) = self.xp, place
        if at != "edge" and self.is_real is not None:
            spare = xp.full((*array.shape[:-2], 1, length), 1, array)
            array = xp.module.concatenate([array, spare], -2)

        def read(chunk: slice) -> Array:
            rows = array[..., chunk, :] if at == "edge" else xp.gather(array, self.ends[at][chunk])
            if length in (1, self.width):
                return rows
            each = xp.expand(rows[..., None], (*rows.shape, self.width // length))
            return each.reshape(*rows.shape[:-1], self.width)

        return read

    def combined(self, arrays: Leaves, places: Sequence[Place], adds: bool = False) -> Terms:
        """The product or the sum of the rows of some arrays."""
        readers = [self.reader(*pair) for pair in zip(arrays, places, strict=True)]

        def read(chunk: slice) -> Array:
            first, *others = [reader(chunk) for reader in readers]
            return first if not others else first + others[0] if adds else first * others[0]

        return read

    def _whole(self, terms: Array) -> Array:
        return self.xp.expand(terms, (*self.batch, terms.shape[-2], self.width))

    def reduced(self, terms: Terms, at: str, like: Array, reduce: str = "sum") -> Array:
        """The reduction of the terms of each source or target."""
        xp, size, start = self.xp, self.sizes[at], 0.0
        if reduce != "sum":
            dtype = xp.dtype(like)
            limits = (-math.inf, math.inf) if dtype in INEXACT else _integer_limits(dtype)
            start = limits[reduce == "amin"]
        total = xp.full((*self.batch, size + (self.is_real is not None), self.width), start, like)

        def step(total: Array, chunk: slice) -> Array:
            return xp.scatter(total, self.ends[at][chunk], self._whole(terms(chunk)), reduce)

        return xp.folded(*self.chunks, step, total)[..., :size, :]

    def listed(self, terms: Terms, length: int) -> Array:
        """The terms of each edge, summed within each of `length` heads."""
        rows = self.xp.joined(
            *self.chunks, lambda own: self._heads(self._whole(terms(own)), length)
        )
        is_real = self.is_real
        return rows if is_real is None else self.xp.module.where(is_real[:, None], rows, 0)

    def _heads(self, terms: Array, length: int) -> Array:
        if length == self.width:
            return terms
        return terms.reshape(*terms.shape[:-1], length, self.width // length).sum(-1)

    def degrees(self, like: Array) -> Array:
        """The number of edges of each target, as a column."""
        xp, size, targets = self.xp, self.sizes["target"], self.ends["target"]
        total = xp.full((size + (self.is_real is not None), 1), 0, targets)
        counts = xp.scatter(total, targets, xp.full((self.count, 1), 1, targets))
        return xp.cast(counts[:size], xp.dtype(like))


def _integer_limits(dtype: str) -> tuple[float, float]:
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def _form(compute: Callable[..., Array]) -> Callable[..., Array]:
    """The device form of `compute`, which takes one edge list and arrays in their accumulator."""

    @functools.wraps(compute)
    def form(xp: Arrays, arrays: Leaves, shape: Shape, *, edges: Any, **fields: Any) -> Array:
        *values, index = arrays
        if math.prod(index.shape[:-2]) != 1 and 0 not in shape:
            members = [[x[min(k, len(x) - 1)] for x in arrays] for k in range(shape[0])]
            results = [form(xp, each, shape[1:], edges=edges, **fields) for each in members]
            return xp.module.stack(results)
        if 0 in shape or not edges[-1]:
            return xp.full(shape, 0, values[0])
        dtype = xp.dtype(values[0])
        values = [xp.cast(x, xp.accumulator(dtype)) for x in values]
        return xp.cast(compute(_Edges(xp, index, edges, shape[:-2]), values, **fields), dtype)

    return form


def _at_least_one(on: _Edges, counts: Array) -> Array:
    return on.xp.module.where(counts == 0, 1, counts)


def _product(
    on: _Edges,
    arrays: Leaves,
    *,
    factors: Sequence[Place],
    result: Place,
    message: Sequence[Place],
    adds: bool,
    filter: str | None,
    mean: bool,
) -> Array:
    xp, like, target = on.xp, arrays[0], ("target", on.width)
    messages = on.combined(arrays[len(factors) :], message, adds)
    divisor = _at_least_one(on, on.degrees(like)) if mean else None
    extremes = None
    if filter in ("amax", "amin"):
        extremes = on.reader(on.reduced(messages, "target", like, filter), target)

    def passes(chunk: slice) -> Array:
        sent = messages(chunk)
        return ~(sent <= 0) if extremes is None else (sent == extremes(chunk)) | (sent != sent)

    if extremes is not None:
        ties = on.reduced(lambda chunk: xp.cast(passes(chunk), xp.dtype(like)), "target", like)
        divisor = _at_least_one(on, ties)
    shared = [
        x / divisor if divisor is not None and at == "target" else x
        for x, (at, _) in zip(arrays, factors, strict=False)
    ]
    products = on.combined(shared, factors)

    def terms(chunk: slice) -> Array:
        return xp.module.where(passes(chunk), products(chunk), 0) if filter else products(chunk)

    if result[0] == "edge":
        return on.listed(terms, result[1])
    sums = on.reduced(terms, result[0], like)
    return sums / divisor if divisor is not None and result[0] == "target" else sums


def _aggregate(
    on: _Edges,
    arrays: Leaves,
    *,
    message: Sequence[Place],
    adds: bool,
    filter: str | None,
    mean: bool,
) -> Array:
    xp, like, messages = on.xp, arrays[0], on.combined(arrays, message, adds)
    if filter in ("amax", "amin"):
        extremes = on.reduced(messages, "target", like, filter)
        return xp.module.where(on.degrees(like) == 0, 0, extremes)
    terms = (lambda chunk: xp.function("relu")(messages(chunk))) if filter else messages
    sums = on.reduced(terms, "target", like)
    return sums / _at_least_one(on, on.degrees(like)) if mean else sums


def _softmax(on: _Edges, arrays: Leaves) -> Array:
    (x,), edge, target = arrays, ("edge", on.width), ("target", on.width)
    scores = on.reader(x, edge)
    peaks = on.reader(on.reduced(scores, "target", x, "amax"), target)
    powers = on.listed(lambda chunk: on.xp.module.exp(scores(chunk) - peaks(chunk)), on.width)
    sums = on.reader(on.reduced(on.reader(powers, edge), "target", x), target)
    return on.listed(lambda chunk: powers[..., chunk, :] / sums(chunk), on.width)


def _gather_mm(on: _Edges, arrays: Leaves, *, matrix: Sequence[int], omit: int) -> Array:
    if omit == 1:
        x, y = arrays

        def outer(chunk: slice) -> Array:
            products = x[..., chunk, :, None] * y[..., chunk, None, :]
            return products.reshape(*products.shape[:-2], on.width)

        return on.reduced(outer, "target", x)
    weights, rows = arrays if omit == 0 else arrays[::-1]
    chosen = on.reader(weights, ("target", on.width))

    def products(chunk: slice) -> Array:
        own = chosen(chunk)
        own = own.reshape(*own.shape[:-1], *matrix)
        vectors = rows[..., chunk, None, :] if omit == 0 else rows[..., chunk, :, None]
        return (own * vectors).sum(-1 if omit == 0 else -2)

    return on.xp.joined(*on.chunks, products)


FORMS: dict[str, Callable[..., Array]] = {
    "edge_product": _form(_product),
    "aggregate": _form(_aggregate),
    "edge_softmax": _form(_softmax),
    "gather_mm": _form(_gather_mm),
}
