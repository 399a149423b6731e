"""Device forms of checks, and of the probes of a Jacobian. The host raises their errors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from ... import _core
from ..arrays import Arrays
from ..base import COMPLEX, Array, Leaves, Shape
from .batches import flat, reduced
from .host import Attempt
from .transfers import derived_on_device, on_device

# The tasks of a probe, as the core numbers them.
_PLAIN, _COLUMNS, _FOREST, _WORST_ROW, _SAMPLE, _FINISHED = range(6)


def _filled(
    xp: Arrays, arrays: Leaves, shape: Shape, *, value: float, limit: float | None
) -> Array:
    output, first = xp.full(shape, value, arrays[0]), arrays[-1][..., :1]
    return output if limit is None else Attempt(output, (first.real <= limit).all())


def _all_true(xp: Arrays, arrays: Leaves, shape: Shape) -> Attempt:
    return Attempt(xp.full(shape, 1, arrays[0]), arrays[0].all())


def _displacement(xp: Arrays, arrays: Leaves, shape: Shape, *, factors: _core.NumberArray) -> Array:
    (point,), module = arrays, xp.module
    if xp.dtype(point) in COMPLEX or 0 in shape or not xp.has_float64(point):
        return None
    multiples, negligible = on_device(xp, factors, point), math.sqrt(np.finfo(xp.dtype(point)).eps)
    x = xp.cast(point, "float64").reshape(-1, len(multiples))
    largest = module.amax(module.where(module.isfinite(x), abs(x), 0), -1)[:, None]
    unit = module.where(largest > negligible, largest, 1)
    size = module.where(abs(x) > negligible * unit, module.minimum(abs(x), unit), unit)
    return xp.cast(module.where(x < 0, -size, size) * multiples, xp.dtype(point)).reshape(shape)


class _Jacobian:
    """The values of a Jacobian, with a row for each element of an image."""

    def __init__(self, xp: Arrays, values: Array, matrix: Sequence[_core.IndexArray]) -> None:
        self.xp, self.values = xp, xp.cast(values.reshape(-1), "float64")
        self.rows, self.columns = (on_device(xp, index, values) for index in matrix)
        self.count, self.extent = (index.bound for index in matrix)

    def by_row(self, terms: Array, reduce: str = "sum") -> Array:
        return reduced(self.xp, self.count, self.rows, terms, reduce)

    def column_sizes(self) -> Array:
        sizes = self.xp.module.where(self.xp.module.isfinite(self.values), abs(self.values), 0)
        return reduced(self.xp, self.extent, self.columns, sizes, "amax")

    def span(self, sizes: Array) -> Leaves:
        """The least and the greatest, not counting zeros."""
        return [self.xp.module.where(sizes > 0, sizes, math.inf).min(), sizes.max()]

    def column_weights(self, owner: _core.PlanData, reach: int) -> Array:
        """Powers of two that undo the size of each column."""
        xp, sizes = self.xp, self.column_sizes()
        least, most = self.span(sizes)
        exponents = [
            xp.module.frexp(x)[1] - 1 for x in (least, most, xp.module.maximum(sizes, least))
        ]
        total = exponents[0] + exponents[1]
        middle = (total + (total < 0)) // 2
        powers = derived_on_device(
            xp, owner, f"powers {reach}", sizes, lambda: 0.5 ** np.arange(-reach, reach + 1.0)
        )
        return flat(xp, powers, xp.module.clip(exponents[2] - middle, -reach, reach) + reach)

    def summary(self, direction: Array, image: Array, tolerance: float) -> Leaves:
        module, terms = self.xp.module, self.values * flat(self.xp, direction, self.columns)
        size, most = self.by_row(abs(terms)), self.by_row(abs(terms), "amax")
        gap, is_judged = abs(image - self.by_row(terms)), module.isfinite(size)
        fits = gap <= tolerance * module.maximum(most, module.sqrt(most) * module.sqrt(size))
        may_lack = self.by_row(module.ones_like(terms)) < self.extent
        ratio = module.where(is_judged & may_lack & (gap > 0), gap / size, 0)
        judged_terms = module.where(flat(self.xp, is_judged, self.rows), abs(terms), 0)
        return [
            (is_judged & ~fits).sum(),
            ratio.max(),
            ratio.argmax(),
            is_judged.all(),
            module.isfinite(image).all(),
            *self.span(module.where(is_judged, size, 0)),
            *self.span(judged_terms),
            *self.span(self.column_sizes()),
        ]


def _probe(
    xp: Arrays,
    arrays: Leaves,
    shape: Shape,
    *,
    matrix: Sequence[_core.IndexArray],
    seeds: Sequence[_core.NumberArray],
    tolerance: float,
    reach: int,
    request: _core.HostFunction,
    decide: _core.HostFunction,
) -> Array:
    state, values, _, *done = arrays
    is_single = math.prod(shape[:-1]) == 1 and 0 not in values.shape
    if not is_single or any(map(xp.is_traced, arrays)) or not xp.has_float64(values):
        return None
    numbers = xp.fetched(state).ravel().tolist()
    asked = request(numbers)
    if asked is None or (asked[0] == _FOREST and not done):
        return None
    (task, row), module, dtype = map(int, asked), xp.module, xp.dtype(values)
    if task == _FINISHED:
        return xp.copy(state) if done else xp.full(shape, 0, values)
    jacobian = _Jacobian(xp, values, matrix)
    if not done:
        seed = on_device(xp, seeds[{_COLUMNS: 1, _SAMPLE: 2}.get(task, 0)], values)
        if task == _COLUMNS:
            seed = seed * jacobian.column_weights(seeds[1], reach)
        elif task == _WORST_ROW:
            is_own = xp.cast(jacobian.rows == row, dtype)
            seed = module.where(reduced(xp, len(seed), jacobian.columns, is_own) > 0, 0, seed)
        return xp.copy(xp.cast(seed, dtype)).reshape(shape)
    seed, image = (xp.cast(x.reshape(-1), "float64") for x in done)
    if task <= _FOREST:
        summary = jacobian.summary(seed, image, tolerance)
    else:
        is_unseeded = jacobian.by_row(abs(flat(xp, seed, jacobian.columns))) == 0
        is_reached = is_unseeded & module.isfinite(image) & (image != 0)
        summary = [is_reached[row] if task == _WORST_ROW else is_reached.sum()]
    found = xp.fetched(module.stack([xp.cast(x, "float64") for x in summary])).tolist()
    following = decide(numbers + found)
    return following and xp.returned(np.array(following, dtype).reshape(shape), values)


FORMS: dict[str, Callable[..., Array]] = {
    "filled": _filled,
    "all_true": _all_true,
    "displacement": _displacement,
    "probe": _probe,
}
