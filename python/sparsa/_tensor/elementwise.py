"""Elementwise functions and arithmetic."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from .._arguments.checks import checked_function, is_scalar, python_number, real_number
from .._backends.base import COMPLEX, Array
from .._errors import OutOfRangeError, not_sparse
from .stored import Stored

if TYPE_CHECKING:
    from typing_extensions import Self

_T = TypeVar("_T", bound="Elementwise")
_REAL_ONLY = (
    "relu",
    "leaky_relu",
    "clamp",
    "sign",
    "erf",
    "ceil",
    "floor",
    "round",
    "trunc",
    "deg2rad",
    "rad2deg",
)


def _keeps_zero(name: str, what: str) -> Callable[[_T], _T]:
    def method(self: _T) -> _T:
        return self._map(name)

    method.__name__, method.__doc__ = name, f"{what} of each element, on the same pattern."
    return method


def _fills(name: str) -> Callable[[Any], NoReturn]:
    def method(self: Any) -> NoReturn:
        raise not_sparse(name)

    method.__name__, method.__doc__ = name, "Raises, since the result would not be sparse."
    return method


def _scaled(operation: str, operand: Any, alpha: Any) -> Any:
    """`alpha * operand`, which costs nothing for the number 1."""
    if not is_scalar(alpha):
        raise TypeError(
            f"{operation}: alpha is a {type(alpha).__name__}, but a number is needed; multiply "
            "the operand by it instead"
        )
    return operand if alpha == 1 else operand * alpha


def _augmented(symbol: str, combine: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """An augmented assignment, which binds the name to a new tensor."""

    def method(self: Any, other: Any) -> Any:
        result = combine(self, other)
        # This is an optimiser's step, which would leave the trained values as they were.
        if self.requires_grad and not result.requires_grad and self._values.is_leaf:
            raise TypeError(
                f"{symbol}: a SparseTensor cannot be changed in place; to update a leaf, change "
                "its `values()`, as in `A.values().sub_(rate * A.grad.values())`"
            )
        return result

    return method


class Elementwise(Stored):
    def map_values(self, f: Callable[[Array], Array]) -> Self:
        """Applies `f` to the array of stored values; unstored positions stay zero.

        `f` may change the dense dimensions.
        """
        values = checked_function("map_values", f)(self._checked("map_values"))
        return self._around("map_values", self._pattern, values, len(self._batch))

    def with_values(self, values: Any, batch_dims: int | None = None) -> Self:
        """Other values on the same pattern, without a copy.

        The first `batch_dims` axes of `values` become leading batch dimensions; by default there
        are as many as this tensor has. Axes after the pattern's become dense dimensions.
        """
        return self._around(
            "with_values",
            self._pattern,
            values,
            len(self._batch) if batch_dims is None else batch_dims,
        )

    def _map(self, name: str, *args: Any) -> Self:
        if name in _REAL_ONLY and self._backend.dtype(self._values) in COMPLEX:
            raise TypeError(f"{name}: the values are complex, but a real type is needed")
        return self._computed(name, self._backend.function(name), *args)

    def _computed(self, name: str, function: Callable[..., Array], *args: Any) -> Self:
        """The framework's function of the values, with its refusals as our errors."""
        values = self._checked(name)
        try:
            return self._like(function(values, *args))
        except OverflowError as error:
            raise OutOfRangeError(f"{name}: a number is out of range: {error}") from None
        except (NotImplementedError, TypeError) as error:
            raise TypeError(f"{name}: the values have type {values.dtype}: {error}") from None

    abs = _keeps_zero("abs", "The absolute value")
    neg = _keeps_zero("neg", "The negation")
    sign = _keeps_zero("sign", "The sign")
    square = _keeps_zero("square", "The square")
    sqrt = _keeps_zero("sqrt", "The square root")
    sin = _keeps_zero("sin", "The sine")
    sinh = _keeps_zero("sinh", "The hyperbolic sine")
    tan = _keeps_zero("tan", "The tangent")
    tanh = _keeps_zero("tanh", "The hyperbolic tangent")
    asin = _keeps_zero("asin", "The inverse sine")
    asinh = _keeps_zero("asinh", "The inverse hyperbolic sine")
    atan = _keeps_zero("atan", "The inverse tangent")
    atanh = _keeps_zero("atanh", "The inverse hyperbolic tangent")
    log1p = _keeps_zero("log1p", "`log(1 + x)`")
    expm1 = _keeps_zero("expm1", "`exp(x) - 1`")
    erf = _keeps_zero("erf", "The error function")
    relu = _keeps_zero("relu", "`max(x, 0)`")
    ceil = _keeps_zero("ceil", "The next integer up")
    floor = _keeps_zero("floor", "The next integer down")
    round = _keeps_zero("round", "The nearest integer")
    trunc = _keeps_zero("trunc", "The integer part")
    deg2rad = _keeps_zero("deg2rad", "The radians")
    rad2deg = _keeps_zero("rad2deg", "The degrees")
    conj = _keeps_zero("conj", "The complex conjugate")
    angle = _keeps_zero("angle", "The complex argument")
    isnan = _keeps_zero("isnan", "The test for NaN")
    isinf = _keeps_zero("isinf", "The test for infinity")

    exp = _fills("exp")
    exp2 = _fills("exp2")
    cos = _fills("cos")
    cosh = _fills("cosh")
    acos = _fills("acos")
    acosh = _fills("acosh")
    log = _fills("log")
    log2 = _fills("log2")
    log10 = _fills("log10")
    sigmoid = _fills("sigmoid")
    rsqrt = _fills("rsqrt")
    reciprocal = _fills("reciprocal")

    @property
    def real(self) -> Self:
        """The real part."""
        return self._map("real")

    @property
    def imag(self) -> Self:
        """The imaginary part; stored zeros for real values."""
        is_complex = self._backend.dtype(self._values) in COMPLEX
        return self._map("imag" if is_complex else "zeros_like")

    def leaky_relu(self, negative_slope: float = 0.01) -> Self:
        """`x` where it is positive, and `negative_slope * x` elsewhere."""
        return self._map("leaky_relu", real_number("leaky_relu", "negative_slope", negative_slope))

    def clamp(self, min: float | None = None, max: float | None = None) -> Self:
        """Limits each element to an interval, which must hold 0."""
        if min is None and max is None:
            raise ValueError("clamp: min or max is needed")
        min = None if min is None else real_number("clamp", "min", min)
        max = None if max is None else real_number("clamp", "max", max)
        if not ((min is None or min <= 0) and (max is None or max >= 0)):
            raise not_sparse("clamp")
        return self._map("clamp", min, max)

    def pow(self, exponent: float) -> Self:
        """Raises each element to a positive power."""
        exponent = real_number("pow", "exponent", exponent)
        if not exponent > 0:
            raise not_sparse("pow")
        return self._computed("pow", operator.pow, exponent)

    def _add(self, name: str, left: Any, right: Any) -> Any:
        other = right if left is self else left
        if not is_scalar(other):
            return self._apply(name, [left, right])
        if other != 0:
            raise not_sparse(name)
        return self.neg() if name == "sub" and right is self else self

    def add(self, other: Any, *, alpha: float = 1) -> Any:
        """`self + alpha * other`: on the union of two patterns, or dense if `other` is."""
        return self._add("add", self, _scaled("add", other, alpha))

    def sub(self, other: Any, *, alpha: float = 1) -> Any:
        """`self - alpha * other`: on the union of two patterns, or dense if `other` is."""
        return self._add("sub", self, _scaled("sub", other, alpha))

    def _scale(self, name: str, combine: Callable[[Any, Any], Array], other: Any) -> Self:
        if is_scalar(other):
            return self._computed(name, combine, python_number(name, "other", other))
        result: Self = self._apply(name, [self, other])
        return result

    def mul(self, other: Any) -> Self:
        """The product at the stored positions; for two sparse tensors, at those of both."""
        return self._scale("mul", operator.mul, other)

    def div(self, other: Any) -> Self:
        """The stored values divided by a number or a dense array."""
        return self._scale("div", operator.truediv, other)

    def __add__(self, other: Any) -> Any:
        return self.add(other)

    def __radd__(self, other: Any) -> Any:
        return self._add("add", other, self)

    def __sub__(self, other: Any) -> Any:
        return self.sub(other)

    def __rsub__(self, other: Any) -> Any:
        return self._add("sub", other, self)

    def __mul__(self, other: Any) -> Self:
        return self.mul(other)

    def __rmul__(self, other: Any) -> Self:
        return self.mul(other)

    def __truediv__(self, other: Any) -> Self:
        return self.div(other)

    def __rtruediv__(self, other: Any) -> NoReturn:
        raise not_sparse("div")

    def __pow__(self, exponent: float) -> Self:
        return self.pow(exponent)

    def __rpow__(self, base: Any) -> NoReturn:
        raise not_sparse("pow")

    __iadd__ = _augmented("+=", lambda a, b: a.add(b))
    __isub__ = _augmented("-=", lambda a, b: a.sub(b))
    __imul__ = _augmented("*=", lambda a, b: a.mul(b))
    __itruediv__ = _augmented("/=", lambda a, b: a.div(b))

    def __neg__(self) -> Self:
        return self.neg()

    def __pos__(self) -> Self:
        return self

    def __abs__(self) -> Self:
        return self.abs()
