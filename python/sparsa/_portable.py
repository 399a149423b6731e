"""The primitives in a framework's own gathers and scatters, for devices without our kernels.

These stand in for kernels inside the rules of `_primitives`, and are never differentiated. Every
array is read as `[*batch, entries, width]`. No step depends on the values, so all can be traced.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._backend import INEXACT, Array, Backend, Leaves, Shape, accumulator
from ._primitives import Primitive, Product, ProductGradients, Remap, Softmax, SoftmaxGradient

CHUNK = 1 << 22
"""About how many elements are gathered at a time."""

_T = TypeVar("_T")


def covers(primitive: Primitive) -> bool:
    """Whether the primitive has a portable form. Any other must go through the CPU."""
    return type(primitive) in _FORMS


def run(xp: Backend, primitive: Primitive, arrays: Leaves, shapes: Sequence[Shape]) -> list[Array]:
    """What `primitive.compute` gives, in new arrays on the device of the inputs."""
    shapes = [tuple(map(int, shape)) for shape in shapes]
    outputs = _FORMS[type(primitive)](xp, primitive, arrays, *shapes)
    return [output.reshape(shape) for output, shape in zip(outputs, shapes, strict=True)]


def cached(plan: Any, key: object, make: Callable[[], _T]) -> _T:
    """What `make` gives, kept as long as the plan lives. It must not hold the plan."""
    cache = plan.cache
    if key not in cache:
        cache[key] = make()
    kept: _T = cache[key]
    return kept


def _resident(
    xp: Backend, plan: Any, name: str, like: Array, make: Callable[[], NDArray[Any] | None]
) -> Array:
    def moved() -> Array:
        array = make()
        return None if array is None else xp.resident(array, like)

    return cached(plan, (name, xp.name, str(xp.device(like))), moved)


def _destinations(xp: Backend, plan: _core.Remap, like: Array) -> Array:
    return _resident(xp, plan, "destinations", like, plan.destinations)


def _coordinates(xp: Backend, plan: _core.Product, like: Array) -> list[Array]:
    """The row and the column of each slot. A matrix and its transpose share both."""
    sides = plan.matrix(False), plan.matrix(True)
    return [_resident(xp, side, "rows", like, side.rows) for side in sides]


def _budget(arrays: Leaves, shape: Shape) -> int:
    """How many entries make a chunk, given all the batch axes and the width that they have."""
    sizes = np.broadcast_shapes(*[(*s[:-2], s[-1]) for s in (*(a.shape for a in arrays), shape)])
    return max(1, CHUNK // max(1, math.prod(sizes)))


def _chunks(count: int, budget: int) -> list[slice]:
    return [slice(start, start + budget) for start in range(0, max(count, 1), budget)]


def _fitted(xp: Backend, terms: Array, batch: Shape) -> Array:
    """`terms` with the batch axes `batch`: summed where that has size 1, and otherwise spread."""
    *own, entries, width = terms.shape
    if tuple(own) == batch:
        return terms
    full = np.broadcast_shapes(tuple(own), batch)
    kept = (1,) * (len(full) - len(batch)) + batch
    terms = xp.expand(terms, (*full, entries, width))
    summed = tuple(axis for axis, size in enumerate(full) if size != kept[axis])
    return (terms.sum(summed) if summed else xp.copy(terms)).reshape(*batch, entries, width)


# Remaps and segments


def _remap(xp: Backend, primitive: Remap, arrays: Leaves, shape: Shape) -> Leaves:
    plan, adjoint, dtype = primitive.plan, primitive.plan.transposed(), xp.dtype(arrays[0])
    source = arrays[0].reshape(primitive.outer, adjoint.targets, primitive.inner)
    src, dst = _destinations(xp, adjoint, source), _destinations(xp, plan, source)
    if dst is not None or dtype not in INEXACT:
        source = xp.cast(source, accumulator(xp, dtype))
    if dst is None:
        return [xp.cast(xp.copy(source) if src is None else xp.gather(source, src), dtype)]
    total = xp.full((primitive.outer, plan.targets, primitive.inner), 0, source)
    for chunk in _chunks(len(dst), _budget([], total.shape)):
        terms = source[:, chunk] if src is None else xp.gather(source, src[chunk])
        total = xp.scatter(total, dst[chunk], terms)
    return [xp.cast(total, dtype)]


def _per_segment(
    xp: Backend, plan: _core.Segments, entries: Array, reduce: str = "sum"
) -> tuple[Array, Array]:
    """The sum or maximum of each segment, and that of its segment for each entry."""
    segment = _destinations(xp, plan.sums(), entries)
    shape = (*entries.shape[:-2], plan.count, entries.shape[-1])
    start = xp.full(shape, 0 if reduce == "sum" else -math.inf, entries)
    totals = xp.scatter(start, segment, entries, reduce)
    return totals, xp.gather(totals, segment)


def _softmax(xp: Backend, primitive: Softmax, arrays: Leaves, shape: Shape) -> Leaves:
    (x,), plan, module = arrays, primitive.plan, xp.module
    peaks, peak = _per_segment(xp, plan, x, "amax")
    shifted = x - peak
    if primitive.kind == "logsumexp":
        # An infinite peak is the logsumexp, but leaves the other two undefined.
        shifted = module.where(x == peak, 0, shifted)
    powers = module.exp(shifted)
    sums, own_sum = _per_segment(xp, plan, powers)
    if primitive.kind == "logsumexp":
        return [peaks + module.log(sums)]
    return [powers / own_sum if primitive.kind == "softmax" else shifted - module.log(own_sum)]


def _softmax_gradient(
    xp: Backend, primitive: SoftmaxGradient, arrays: Leaves, shape: Shape
) -> Leaves:
    probabilities, grad = arrays
    return [probabilities * (grad - _per_segment(xp, primitive.plan, probabilities * grad)[1])]


# Products


def _product(xp: Backend, primitive: Product, arrays: Leaves, shape: Shape) -> Leaves:
    plan, omit = primitive.plan, primitive.omit
    if plan.kind == "sparse":
        return [_sparse(xp, plan, omit, [array[..., None] for array in arrays], (*shape, 1))]
    roles = [role for role in range(3) if role != omit] + [0, 1]
    arrays = [array if roles[k] else array[..., None] for k, array in enumerate(arrays)]
    shape = shape if omit else (*shape, 1)
    if plan.has_selectors:
        return [_winners(xp, plan, omit, arrays, shape)]
    direct = xp.library_product(plan, omit, *arrays)
    if direct is not None:
        return [_fitted(xp, direct, shape[:-2])]
    return [_contracted(xp, _Entries(xp, plan, arrays, shape), omit, arrays, shape)]


def _product_gradients(
    xp: Backend, primitive: ProductGradients, arrays: Leaves, *shapes: Shape
) -> Leaves:
    a, x, dy = arrays[:3]
    selectors = [a, x] if primitive.plan.has_selectors else []
    return [
        _product(xp, Product(primitive.plan, role), [other, dy, *selectors], shapes[role])[0]
        for role, other in enumerate((x, a))
    ]


class _Entries:
    """The entries of a matrix, in chunks."""

    def __init__(self, xp: Backend, plan: _core.Product, arrays: Leaves, shape: Shape) -> None:
        rows, cols = _coordinates(xp, plan, arrays[0])
        self.xp, self.index = xp, {1: cols, 2: rows}
        self.chunks = _chunks(len(rows), _budget(arrays, shape))

    def read(self, role: int, array: Array, chunk: slice) -> Array:
        """What each entry of a chunk meets of the operand with this role."""
        return self.xp.gather(array, self.index[role][chunk]) if role else array[..., chunk, :]


def _contracted(
    xp: Backend,
    entries: _Entries,
    omit: int,
    arrays: Leaves,
    shape: Shape,
    weighted: Callable[[Array, slice], Array] = lambda terms, chunk: terms,
) -> Array:
    def terms(chunk: slice) -> Array:
        roles = [role for role in range(3) if role != omit]
        first, second = (entries.read(role, arrays[k], chunk) for k, role in enumerate(roles))
        each = weighted(first * second, chunk)
        return _fitted(xp, each if omit else each.sum(-1)[..., None], shape[:-2])

    if omit == 0:
        return xp.module.concatenate([terms(chunk) for chunk in entries.chunks], -2)
    total = xp.full(shape, 0, arrays[0])
    for chunk in entries.chunks:
        total = xp.scatter(total, entries.index[omit][chunk], terms(chunk))
    return total


def _winners(xp: Backend, plan: _core.Product, omit: int, arrays: Leaves, shape: Shape) -> Array:
    first, second, values, cross = arrays
    entries, where, dtype = _Entries(xp, plan, arrays, shape), xp.module.where, xp.dtype(cross)
    rows = entries.index[2]

    def contenders(chunk: slice) -> Array:
        return entries.read(0, values, chunk) * entries.read(1, cross, chunk)

    def wins(chunk: slice) -> Array:
        terms = contenders(chunk)
        return (terms == entries.read(2, best, chunk)) | (terms != terms)

    batch = np.broadcast_shapes(tuple(values.shape[:-2]), tuple(cross.shape[:-2]))
    start = _resident(xp, plan, f"start {dtype}", cross, lambda: _to_beat(plan, dtype))
    best = xp.full((*batch, plan.shape[0], cross.shape[-1]), 0, cross) + start
    for chunk in entries.chunks:
        best = xp.scatter(best, rows[chunk], contenders(chunk), plan.kind)
    if dtype not in INEXACT:
        # Integers have no derivatives, so the operands are the selectors.
        return _fitted(xp, best, shape[:-2])

    zeros = _resident(xp, plan, f"zeros {dtype}", cross, lambda: _zeros(plan, dtype))
    ties = where(best == 0, zeros, 0)
    for chunk in entries.chunks:
        ties = xp.scatter(ties, rows[chunk], xp.cast(wins(chunk), dtype))

    def shared(terms: Array, chunk: slice) -> Array:
        # A loser gives zero, even times infinity.
        return where(wins(chunk), terms / entries.read(2, ties, chunk), 0)

    result = _contracted(xp, entries, omit, arrays, shape, shared)
    if omit != 2:
        return result
    # The mean of the winners is their common value, which this way is not rounded.
    if np.broadcast_shapes(tuple(first.shape[:-2]), tuple(second.shape[:-2])) != batch:
        return result
    exact = _same(first, values) & _same(second, cross)
    return where(exact, _fitted(xp, best, shape[:-2]), result)


def _same(left: Array, right: Array) -> Array:
    return ((left == right) | ((left != left) & (right != right))).all()


def _to_beat(plan: _core.Product, dtype: str) -> NDArray[Any]:
    """For each row 0, if it is empty or an unstored zero competes, or else the worst number."""
    low, high = (-np.inf, np.inf) if dtype in INEXACT else _limits(dtype)
    start = np.zeros(plan.shape[0], dtype)
    start[plan.rows()] = low if plan.kind == "amax" else high
    start[plan.zeros() > 0] = 0
    return start[:, None]


def _limits(dtype: str) -> tuple[int, int]:
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def _zeros(plan: _core.Product, dtype: str) -> NDArray[Any]:
    counts: NDArray[Any] = np.minimum(plan.zeros(), np.finfo(dtype).max).astype(dtype)
    return counts[:, None]


def _sparse(xp: Backend, plan: _core.Product, omit: int, arrays: Leaves, shape: Shape) -> Array:
    roles = [role for role in range(3) if role != omit]
    total = xp.full(shape, 0, arrays[0])
    for slots in _multiplications(xp, plan, _budget(arrays, shape), arrays[0]):
        first, second = (xp.gather(arrays[k], slots[role]) for k, role in enumerate(roles))
        total = xp.scatter(total, slots[omit], _fitted(xp, first * second, shape[:-2]))
    return total


def _multiplications(
    xp: Backend, plan: _core.Product, budget: int, like: Array
) -> Iterator[list[Array]]:
    """The slots of the terms, a chunk at a time. Only a list that is one chunk is ever kept."""
    key = ("terms", xp.name, str(xp.device(like)))
    if key in plan.cache:
        slots = plan.cache[key]
        yield from ([each[chunk] for each in slots] for chunk in _chunks(len(slots[0]), budget))
        return
    start: int | None = 0
    while start is not None:
        listed, following = plan.terms(start, budget)
        slots = [xp.resident(each, like) for each in listed]
        if start == 0 and following is None:
            plan.cache[key] = slots
        yield slots
        start = following


_FORMS: dict[type[Primitive], Callable[..., Leaves]] = {
    Remap: _remap,
    Product: _product,
    ProductGradients: _product_gradients,
    Softmax: _softmax,
    SoftmaxGradient: _softmax_gradient,
}
