"""Comparisons, logic, and the other elementwise functions of two operands."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from ..._arguments.arrays import assigned, beyond_range, unified
from ..._arguments.checks import broadcast, is_scalar, python_number, real_number
from ..._backends.base import COMPLEX, INEXACT, Array
from ..._backends.select import backend_of
from ..._engine.eager import together
from ..._errors import NotSparseError, not_sparse, reported_as
from ..base import TensorBase, array_of
from .pointwise import apply_function, to_boolean

# The greatest magnitude that each dtype rounds to zero.
_ROUNDS_TO_ZERO = {"float16": 2.0**-25, "bfloat16": 2.0**-134, "float32": 2.0**-150}
_ROUNDS_TO_ZERO["complex64"] = _ROUNDS_TO_ZERO["float32"]


def _true_at_zero(name: str) -> NotSparseError:
    return NotSparseError(
        f"{name}: the result would be true at unstored positions; test the opposite, use `equal` "
        "or `allclose` for whole tensors, `map_values` for the stored values, as in "
        "`A.map_values(lambda v: v < 2)`, or `to_dense` first"
    )


def check_dtypes(name: str, operands: list[Any], refused: tuple[str, ...], needed: str) -> None:
    for operand in operands:
        array = array_of(operand)
        if isinstance(operand, (float, complex)):
            dtype = "float64" if isinstance(operand, float) else "complex128"
        else:
            dtype = "int64" if is_scalar(operand) else backend_of(array).dtype(array)
        if dtype in refused:
            raise TypeError(f"{name}: an operand has type {dtype}, but {needed} is needed")


def _all_true(name: str, flags: Array) -> bool:
    if getattr(flags, "is_meta", False):
        raise ValueError(f"{name}: a tensor is on the meta device, so it has no numbers")
    return bool(flags.all())


def _comparison(name: str, symbol: str) -> Callable[[Any, Any], Any]:
    test = getattr(operator, name)

    def method(self: TensorBase, other: Any) -> Any:
        other = second_operand(self, name, other)
        if name not in ("eq", "ne"):
            check_dtypes(name, [self, other], COMPLEX, "a real type")
        if is_scalar(other):
            rounds_to_zero = abs(other) <= _ROUNDS_TO_ZERO.get(self._backend.dtype(self._array), 0)
            if test(0, other) or (rounds_to_zero and test(0, 0)):
                raise _true_at_zero(name)
            return apply_function(self, name, test, beyond_range(other, self._array))
        if isinstance(other, TensorBase) and test(0, 0):
            raise _true_at_zero(name)
        return pairwise(self, name, test, other)

    method.__name__ = name
    method.__doc__ = (
        f"`self {symbol} other`. It is dense if `other` is. Otherwise it is sparse, and raises if "
        "it would be true at unstored positions."
    )
    return reported_as(name)(method)


def _bitwise(name: str, symbol: str, combine: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def method(self: TensorBase, other: Any) -> Any:
        other = second_operand(self, name, other)
        check_dtypes(name, [self, other], INEXACT, "a boolean or integer type")
        if not is_scalar(other):
            return pairwise(self, name, combine, other, intersect=symbol == "&")
        if combine(0, other):
            raise not_sparse(name)
        return apply_function(self, name, combine, other)

    method.__name__ = name
    pattern = "intersection" if symbol == "&" else "union"
    method.__doc__ = f"`self {symbol} other` of booleans or integers, on the {pattern} of patterns."
    return reported_as(name)(method)


def _logical(name: str, bitwise: Callable[..., Any]) -> Callable[[Any, Any], Any]:
    def method(self: TensorBase, other: Any) -> Any:
        other = second_operand(self, f"logical_{name}", other)
        if isinstance(other, TensorBase):
            truth = to_boolean(other)
        else:
            truth = (
                other != 0 if is_scalar(other) else backend_of(other).cast_operand(other, "bool")
            )
        return bitwise(to_boolean(self), truth)

    method.__name__ = f"logical_{name}"
    method.__doc__ = f"`bitwise_{name}` of the operands as booleans, true where not zero."
    return reported_as(method.__name__)(method)


def _extremum(name: str, sign: int) -> Callable[[Any, Any], Any]:
    def combine(x: Array, y: Array) -> Array:
        return backend_of(x).function(name)(x, y)

    def method(self: TensorBase, other: Any) -> Any:
        other = second_operand(self, name, other)
        check_dtypes(name, [self, other], COMPLEX, "a real type")
        if not is_scalar(other):
            return pairwise(self, name, combine, other)
        if not sign * other <= 0:
            raise not_sparse(name)
        return apply_function(self, name, combine, assigned(name, other, self._array))

    method.__name__ = name
    method.__doc__ = (
        f"The elementwise {name}, on the union of the patterns. Ties share the gradient."
    )
    return reported_as(name)(method)


def is_comparable(other: object) -> bool:
    """Whether `==` compares elements with `other`. Otherwise it falls back to identity."""
    return is_scalar(other) or hasattr(other, "shape")


def second_operand(self: TensorBase, name: str, other: Any) -> Any:
    """`other` as a Python number, a dense array or a sparse tensor."""
    if is_scalar(other):
        return python_number(name, "other", other)
    return self._operand(name, "other", other)


def pairwise(
    self: TensorBase,
    name: str,
    f: Callable[[Array, Array], Array],
    other: Any,
    intersect: bool = False,
) -> Any:
    """Applies `f` on the union of two patterns, or with `intersect` on their intersection.

    A dense `other` counts as stored everywhere.
    """
    like: Any = None
    if isinstance(other, TensorBase):
        like = self._apply(
            "pair_up",
            [self],
            is_right=False,
            shared=intersect,
            mask=self._mask_structure(name, other),
        )
        other = self._apply(
            "pair_up",
            [other],
            is_right=True,
            shared=intersect,
            mask=self._mask_structure(name, self),
        )
    else:
        shape = broadcast(name, self._shape(name), tuple(other.shape))
        if intersect:
            like = (
                self
                if shape == self._shape(name)
                else self._apply_unary("broadcast_to", shape=shape)
            )
            other = self._apply("sparse_mask", [other], mask=self._mask_structure(name, like))
    own = self._apply_unary("to_dense") if like is None else like._array
    xp, arrays = unified(name, [own, array_of(other)])
    x, y = together(xp, name, arrays, 2)[0]
    # JAX can be configured to refuse broadcasting between different ranks.
    x, y = [z[(None,) * (max(x.ndim, y.ndim) - z.ndim)] if z.ndim else z for z in (x, y)]
    result = f(x, y)
    return result if like is None else like._like(result)


eq = _comparison("eq", "==")
ne = _comparison("ne", "!=")
gt = _comparison("gt", ">")
ge = _comparison("ge", ">=")
lt = _comparison("lt", "<")
le = _comparison("le", "<=")

bitwise_and = _bitwise("bitwise_and", "&", operator.and_)
bitwise_or = _bitwise("bitwise_or", "|", operator.or_)
bitwise_xor = _bitwise("bitwise_xor", "^", operator.xor)
logical_and = _logical("and", bitwise_and)
logical_or = _logical("or", bitwise_or)
logical_xor = _logical("xor", bitwise_xor)
maximum = _extremum("maximum", 1)
minimum = _extremum("minimum", -1)


@reported_as("equal")
def equal(self: TensorBase, other: Any) -> bool:
    """Whether `other` has this shape and these elements, whatever its layout and pattern."""
    other = self._operand("equal", "other", other)
    if tuple(other.shape) != self._shape("equal"):
        return False
    return _all_true("equal", ~array_of(ne(self, other)))


@reported_as("allclose")
def allclose(
    self: TensorBase, other: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Whether `abs(self - other) <= atol + rtol * abs(other)` holds everywhere."""
    for argument, tolerance in (("rtol", rtol), ("atol", atol)):
        if not real_number("allclose", argument, tolerance) >= 0:
            raise ValueError(f"allclose: {argument} is {tolerance}, but it cannot be negative")

    def is_close(x: Array, y: Array) -> Array:
        xp = backend_of(x)
        x, y = [xp.cast(each, xp.common_dtype([x, y])) for each in (x, y)]
        return xp.module.isclose(x, y, rtol=rtol, atol=atol, equal_nan=equal_nan)

    other = self._operand("allclose", "other", other)
    return _all_true("allclose", array_of(pairwise(self, "allclose", is_close, other)))
