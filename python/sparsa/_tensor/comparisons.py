"""Comparisons, logic, and the other functions of two numbers that the framework computes."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .._arguments.arrays import assigned, beyond_range, unified
from .._arguments.checks import broadcast, is_scalar, python_number, real_number
from .._backends.base import COMPLEX, INEXACT, Array
from .._backends.select import backend_of
from .._engine.eager import together
from .._errors import NotSparseError, blaming, not_sparse
from .pointwise import Pointwise
from .stored import Stored, array_of, mask_structure

if TYPE_CHECKING:
    from typing_extensions import Self

# The greatest magnitude that each type rounds to zero.
_VANISHES = {"float16": 2.0**-25, "bfloat16": 2.0**-134, "float32": 2.0**-150}
_VANISHES["complex64"] = _VANISHES["float32"]


def _true_at_zero(name: str) -> NotSparseError:
    return NotSparseError(
        f"{name}: the result would be true at unstored positions; test the opposite, use `equal` "
        "or `allclose` for whole tensors, `map_values` for the stored values, as in "
        "`A.map_values(lambda v: v < 2)`, or `to_dense` first"
    )


def _check_types(name: str, operands: list[Any], refused: tuple[str, ...], needed: str) -> None:
    for operand in operands:
        array = array_of(operand)
        if isinstance(operand, (float, complex)):
            dtype = "float64" if isinstance(operand, float) else "complex128"
        else:
            dtype = "int64" if is_scalar(operand) else backend_of(array).dtype(array)
        if dtype in refused:
            raise TypeError(f"{name}: an operand has type {dtype}, but {needed} is needed")


def _holds(name: str, flags: Array) -> bool:
    if getattr(flags, "is_meta", False):
        raise ValueError(f"{name}: a tensor is on the meta device, so it has no numbers")
    return bool(flags.all())


def _comparison(name: str, symbol: str) -> Callable[[Any, Any], Any]:
    test = getattr(operator, name)

    def method(self: Comparisons, other: Any) -> Any:
        other = self._other(name, other)
        if name not in ("eq", "ne"):
            _check_types(name, [self, other], COMPLEX, "a real type")
        if is_scalar(other):
            vanishes = abs(other) <= _VANISHES.get(self._backend.dtype(self._array), 0)
            if test(0, other) or (vanishes and test(0, 0)):
                raise _true_at_zero(name)
            return self._computed(name, test, beyond_range(other, self._array))
        if isinstance(other, Stored) and test(0, 0):
            raise _true_at_zero(name)
        return self._pairwise(name, test, other)

    method.__name__ = name
    method.__doc__ = (
        f"`self {symbol} other`: dense if `other` is, and otherwise sparse booleans, which must be "
        "false where nothing is stored."
    )
    return blaming(name)(method)


def _bitwise(name: str, symbol: str, combine: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def method(self: Comparisons, other: Any) -> Any:
        other = self._other(name, other)
        _check_types(name, [self, other], INEXACT, "a boolean or integer type")
        if not is_scalar(other):
            return self._pairwise(name, combine, other, shared=symbol == "&")
        if combine(0, other):
            raise not_sparse(name)
        return self._computed(name, combine, other)

    method.__name__ = name
    like = "`*`" if symbol == "&" else "`+`"
    method.__doc__ = f"`self {symbol} other` of booleans or integers, on the pattern of {like}."
    return blaming(name)(method)


def _logical(name: str) -> Callable[[Any, Any], Any]:
    def method(self: Comparisons, other: Any) -> Any:
        other = self._other(f"logical_{name}", other)
        if isinstance(other, Pointwise):
            truth = other._truth()
        else:
            truth = (
                other != 0 if is_scalar(other) else backend_of(other).cast_operand(other, "bool")
            )
        return getattr(self._truth(), f"bitwise_{name}")(truth)

    method.__name__ = f"logical_{name}"
    method.__doc__ = f"`bitwise_{name}` of whether the elements are not zero."
    return blaming(method.__name__)(method)


def _extreme(name: str, sign: int) -> Callable[[Any, Any], Any]:
    def combine(x: Array, y: Array) -> Array:
        return backend_of(x).function(name)(x, y)

    def method(self: Comparisons, other: Any) -> Any:
        other = self._other(name, other)
        _check_types(name, [self, other], COMPLEX, "a real type")
        if not is_scalar(other):
            return self._pairwise(name, combine, other)
        if not sign * other <= 0:
            raise not_sparse(name)
        return self._computed(name, combine, assigned(name, other, self._array))

    method.__name__ = name
    method.__doc__ = (
        f"The {name} of each pair of elements, on the pattern of `+`. A tie shares the gradient."
    )
    return blaming(name)(method)


class Comparisons(Pointwise):
    def _other(self, name: str, other: Any) -> Any:
        """A second operand, which may be a number."""
        if is_scalar(other):
            return python_number(name, "other", other)
        return self._operand(name, "other", other)

    def _pairwise(
        self, name: str, f: Callable[[Array, Array], Array], other: Any, shared: bool = False
    ) -> Any:
        """`f` of two tensors: where either stores an entry, or if `shared` where both do."""
        like: Any = None
        if isinstance(other, Stored):
            like = self._apply("pair_up", [self], False, shared, mask=mask_structure(name, other))
            other = self._apply("pair_up", [other], True, shared, mask=mask_structure(name, self))
        else:
            shape = broadcast(name, self._shape(name), tuple(other.shape))
            if shared:
                like = self if shape == self._shape(name) else self._do("broadcast_to", shape)
                other = self._apply("sparse_mask", [other], mask=mask_structure(name, like))
        own = self._do("to_dense") if like is None else like._array
        xp, arrays = unified(name, [own, array_of(other)])
        x, y = together(xp, name, arrays)[0]
        # JAX may be told not to promote ranks.
        x, y = [z[(None,) * (max(x.ndim, y.ndim) - z.ndim)] if z.ndim else z for z in (x, y)]
        result = f(x, y)
        return result if like is None else like._like(result)

    eq = _comparison("eq", "==")
    ne = _comparison("ne", "!=")
    gt = __gt__ = _comparison("gt", ">")
    ge = __ge__ = _comparison("ge", ">=")
    lt = __lt__ = _comparison("lt", "<")
    le = __le__ = _comparison("le", "<=")

    def __eq__(self, other: object) -> Any:
        return self.eq(other) if is_scalar(other) or hasattr(other, "shape") else NotImplemented

    def __ne__(self, other: object) -> Any:
        return self.ne(other) if is_scalar(other) or hasattr(other, "shape") else NotImplemented

    __hash__ = object.__hash__

    bitwise_and = __and__ = __rand__ = _bitwise("bitwise_and", "&", operator.and_)
    bitwise_or = __or__ = __ror__ = _bitwise("bitwise_or", "|", operator.or_)
    bitwise_xor = __xor__ = __rxor__ = _bitwise("bitwise_xor", "^", operator.xor)
    logical_and = _logical("and")
    logical_or = _logical("or")
    logical_xor = _logical("xor")
    maximum = _extreme("maximum", 1)
    minimum = _extreme("minimum", -1)

    def __invert__(self) -> Self:
        raise NotSparseError(
            "~: the result would be true at unstored positions; write `A.masked_fill(mask, 0)` for "
            "`A * ~mask`, `map_values` for the stored values, or `to_dense` first"
        )

    @blaming("equal")
    def equal(self, other: Any) -> bool:
        """Whether `other` has this shape and these elements, whatever its layout and pattern."""
        other = self._operand("equal", "other", other)
        if tuple(other.shape) != self._shape("equal"):
            return False
        return _holds("equal", ~array_of(self.ne(other)))

    @blaming("allclose")
    def allclose(
        self, other: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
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
        return _holds("allclose", array_of(self._pairwise("allclose", is_close, other)))

    @blaming("floor_divide")
    def floor_divide(self, other: Any) -> Self:
        """The stored values divided by a number or a dense array, and rounded down."""
        return self._rounded_quotient("floor_divide", other)

    def __floordiv__(self, other: Any) -> Self:
        return self.floor_divide(other)

    def _rounded_quotient(self, name: str, other: Any) -> Self:
        def divide(x: Array, y: Array) -> Array:
            return backend_of(x).function(name)(x, y)

        other = self._other(name, other)
        _check_types(name, [self, other], COMPLEX, "a real type")
        if isinstance(other, Stored):
            raise not_sparse(name)
        if is_scalar(other):
            return self._computed(name, divide, other)
        result: Self = self._pairwise(name, divide, other, shared=True)
        return result
