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
    is_zero = (arrays[0] == 0) & (arrays[-1] == 0)
    f = abs if len(arrays) == 1 else lambda x: xp.module.hypot(x, arrays[1])
    return _except_at_zero(xp, f, arrays[0], is_zero)


def _power(xp: Arrays, arrays: Leaves, shape: Shape, *, exponent: float) -> Array:
    (x,) = arrays
    return _except_at_zero(xp, lambda x: x**exponent, x, x == 0)


def _except_at_zero(xp: Arrays, f: Callable[[Array], Array], x: Array, is_zero: Array) -> Array:
    """`f(x)`, but 0 where `is_zero`.

    JAX differentiates a program of dense steps itself. Keeping `f` away from 0 gives it the core's
    derivative there, 0, in place of 1 or NaN.
    """
    safe = xp.module.where(is_zero, xp.full((), 1, x), x)
    return xp.module.where(is_zero, xp.full((), 0, x), f(safe))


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
    "sqrt": lambda xp, arrays, shape: xp.module.sqrt(arrays[0]),
    "conj": lambda xp, arrays, shape: xp.module.conj(arrays[0]),
    "relu": lambda xp, arrays, shape: xp.function("relu")(arrays[0]),
    "div": _operator(operator.truediv),
    **{name: _operator(getattr(operator, name)) for name in ("add", "sub", "mul", "neg")},
}
