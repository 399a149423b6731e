"""Device forms of the primitives on dense arrays."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable

from ... import _core
from ..arrays import Arrays
from ..base import Array, Leaves, Shape
from .transfers import on_device


def _permute(xp: Arrays, arrays: Leaves, shape: Shape, *, order: list[int]) -> Array:
    lead = len(shape) - len(order)
    return xp.permute(arrays[0], [*range(lead), *[lead + axis for axis in order]])


def _sum(xp: Arrays, arrays: Leaves, shape: Shape) -> Array:
    axes = tuple(axis for axis, size in enumerate(shape) if size != arrays[0].shape[axis])
    return arrays[0].sum(axes).reshape(shape)


def _concat(xp: Arrays, arrays: Leaves, shape: Shape, *, axis: int) -> Array:
    return xp.module.concatenate(arrays, axis)


def _split(xp: Arrays, arrays: Leaves, *shapes: Shape, axis: int) -> Leaves:
    bounds = itertools.accumulate((shape[axis] for shape in shapes), initial=0)
    after = [slice(None)] * (-1 - axis)
    return [arrays[0][(..., slice(*pair), *after)] for pair in itertools.pairwise(bounds)]


def _constant(xp: Arrays, arrays: Leaves, shape: Shape, *, numbers: _core.NumberArray) -> Array:
    """Only the first use copies to the device, since a copy waits for the device."""
    like = arrays[0]
    if math.prod(shape) == 1:
        return xp.full(shape, numbers.read().item(), like)
    return xp.copy(xp.cast(on_device(xp, numbers, like), xp.dtype(like))).reshape(shape)


def _by_sign(
    xp: Arrays, arrays: Leaves, shape: Shape, *, positive: float, otherwise: float
) -> Array:
    (x,) = arrays
    return xp.module.where(x > 0, xp.full((), positive, x), xp.full((), otherwise, x))


def _magnitude(xp: Arrays, arrays: Leaves, shape: Shape) -> Array:
    return abs(arrays[0]) if len(arrays) == 1 else xp.module.hypot(*arrays)


def _power(xp: Arrays, arrays: Leaves, shape: Shape, *, exponent: float) -> Array:
    (x,) = arrays
    return xp.module.where(x == 0, xp.full((), 0, x), x**exponent)


def _gate(xp: Arrays, arrays: Leaves, shape: Shape, *, truth: bool) -> Array:
    flags, values = arrays
    return xp.module.where(flags != 0 if truth else flags == 0, values, xp.full((), 0, values))


def _matmul(xp: Arrays, arrays: Leaves, shape: Shape, *, transposed: list[bool]) -> Array:
    pairs = zip(arrays, transposed, strict=True)
    left, right = (array.swapaxes(-1, -2) if flag else array for array, flag in pairs)
    return left @ right


def _operator(function: Callable[..., Array]) -> Callable[..., Array]:
    return lambda xp, arrays, shape: function(*arrays)


FORMS: dict[str, Callable[..., Array]] = {
    "reshape": lambda xp, arrays, shape: arrays[0].reshape(shape),
    "permute": _permute,
    "expand": lambda xp, arrays, shape: xp.expand(arrays[0], shape),
    "sum": _sum,
    "concat": _concat,
    "split": _split,
    "constant": _constant,
    "by_sign": _by_sign,
    "magnitude": _magnitude,
    "power": _power,
    "gate": _gate,
    "matmul": _matmul,
    "exp": lambda xp, arrays, shape: xp.module.exp(arrays[0]),
    "div": _operator(operator.truediv),
    **{name: _operator(getattr(operator, name)) for name in ("add", "sub", "mul", "neg")},
}
