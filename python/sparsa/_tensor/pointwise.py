"""Functions of each element."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from .._arguments.checks import checked_function, integer, real_number
from .._backends.base import COMPLEX, Array
from .._errors import OutOfRangeError, not_sparse
from .inspect import Inspection

if TYPE_CHECKING:
    from typing_extensions import Self

_T = TypeVar("_T", bound="Pointwise")
_REAL_ONLY = (
    "relu",
    "leaky_relu",
    "clamp",
    "sign",
    "erf",
    "erfinv",
    "frac",
    "signbit",
    "isposinf",
    "isneginf",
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
    method.__dict__["fills"] = True
    return method


class Pointwise(Inspection):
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

    def _map(self, name: str, *args: Any, **kwargs: Any) -> Self:
        if name in _REAL_ONLY and self._backend.dtype(self._array) in COMPLEX:
            raise TypeError(f"{name}: the values are complex, but a real type is needed")
        return self._computed(name, self._backend.function(name), *args, **kwargs)

    def _computed(
        self, name: str, function: Callable[..., Array], *args: Any, **kwargs: Any
    ) -> Self:
        """The framework's function of the values, with its refusals as our errors."""
        values = self._checked(name)
        try:
            return self._like(function(values, *args, **kwargs))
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
    frac = _keeps_zero("frac", "The fractional part")
    sgn = _keeps_zero("sgn", "The sign, or the complex phase `x / abs(x)`,")
    erfinv = _keeps_zero("erfinv", "The inverse error function")
    signbit = _keeps_zero("signbit", "The sign bit")
    isposinf = _keeps_zero("isposinf", "The test for positive infinity")
    isneginf = _keeps_zero("isneginf", "The test for negative infinity")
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
    isfinite = _fills("isfinite")
    logical_not = _fills("logical_not")

    @property
    def real(self) -> Self:
        """The real part."""
        return self._map("real")

    @property
    def imag(self) -> Self:
        """The imaginary part; stored zeros for real values."""
        is_complex = self._backend.dtype(self._array) in COMPLEX
        return self._map("imag" if is_complex else "zeros_like")

    def _truth(self) -> Self:
        """Whether the elements are not zero."""
        is_boolean = self._backend.dtype(self._array) == "bool"
        return self if is_boolean else self._like(self._checked("ne") != 0)

    def round(self, *, decimals: int = 0) -> Self:
        """Rounds to so many decimal places, and halves to the even number."""
        if integer("round", "decimals", decimals) == 0:
            return self._map("round")
        return self._map("round", decimals=decimals)

    def nan_to_num(
        self, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
    ) -> Self:
        """Replaces NaN, and the infinities, by default with the type's most extreme numbers."""
        given = {"nan": nan, "posinf": posinf, "neginf": neginf}
        numbers = {k: real_number("nan_to_num", k, x) for k, x in given.items() if x is not None}
        return self._map("nan_to_num", **numbers)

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
