"""Elementwise functions of one tensor."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NoReturn

from ..._arguments.checks import checked_function, integer, real_number
from ..._backends.base import COMPLEX, Array
from ..._errors import OutOfRangeError, not_sparse
from ..base import T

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


def zero_preserving(name: str, what: str) -> Callable[[T], T]:
    """The method for a function that maps zero to zero. `what` starts its docstring."""

    def method(self: T) -> T:
        return apply_named(self, name)

    method.__name__, method.__doc__ = name, f"{what} of each element, on the same pattern."
    return method


def densifying(name: str) -> Callable[[Any], NoReturn]:
    """The method for a function that does not map zero to zero. It only raises."""

    def method(self: Any) -> NoReturn:
        raise not_sparse(name)

    method.__name__, method.__doc__ = name, "Raises, since the result would not be sparse."
    method.__dict__["is_densifying"] = True
    return method


def map_values(self: T, f: Callable[[Array], Array]) -> T:
    """Applies `f` to the array of stored values; unstored positions stay zero.

    `f` may change the dense dimensions.
    """
    values = checked_function("map_values", f)(self._checked("map_values"))
    return self._from_values("map_values", self._pattern, values, len(self._batch))


def with_values(self: T, values: Any, batch_dims: int | None = None) -> T:
    """A tensor with this pattern and other values, which are not copied.

    The first `batch_dims` axes of `values` become leading batch dimensions; by default there
    are as many as this tensor has. Axes after the pattern's become dense dimensions.
    """
    return self._from_values(
        "with_values",
        self._pattern,
        values,
        len(self._batch) if batch_dims is None else batch_dims,
    )


def apply_named(self: T, name: str, *args: Any, **kwargs: Any) -> T:
    """Applies the backend's function `name` to the values."""
    if name in _REAL_ONLY and self._backend.dtype(self._array) in COMPLEX:
        raise TypeError(f"{name}: the values are complex, but a real type is needed")
    return apply_function(self, name, self._backend.function(name), *args, **kwargs)


def apply_function(
    self: T, name: str, function: Callable[..., Array], *args: Any, **kwargs: Any
) -> T:
    """Applies `function` to the values, and rewords the framework's errors."""
    values = self._checked(name)
    try:
        return self._like(function(values, *args, **kwargs))
    except OverflowError as error:
        raise OutOfRangeError(f"{name}: a number is out of range: {error}") from None
    except (NotImplementedError, TypeError) as error:
        raise TypeError(f"{name}: the values have type {values.dtype}: {error}") from None


def real(self: T) -> T:
    return apply_named(self, "real")


def imag(self: T) -> T:
    is_complex = self._backend.dtype(self._array) in COMPLEX
    return apply_named(self, "imag" if is_complex else "zeros_like")


def to_boolean(self: T) -> T:
    """Booleans on the same pattern, true where the element is not zero."""
    is_boolean = self._backend.dtype(self._array) == "bool"
    return self if is_boolean else self._like(self._checked("ne") != 0)


def round(self: T, *, decimals: int = 0) -> T:
    """Rounds to `decimals` decimal places. Ties go to the even digit."""
    if integer("round", "decimals", decimals) == 0:
        return apply_named(self, "round")
    return apply_named(self, "round", decimals=decimals)


def nan_to_num(
    self: T, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> T:
    """Replaces NaN and the infinities, the latter by default with the limits of the dtype."""
    given = {"nan": nan, "posinf": posinf, "neginf": neginf}
    numbers = {k: real_number("nan_to_num", k, x) for k, x in given.items() if x is not None}
    return apply_named(self, "nan_to_num", **numbers)


def leaky_relu(self: T, negative_slope: float = 0.01) -> T:
    """`x` where it is positive, and `negative_slope * x` elsewhere."""
    return apply_named(
        self, "leaky_relu", real_number("leaky_relu", "negative_slope", negative_slope)
    )


def clamp(self: T, min: float | None = None, max: float | None = None) -> T:
    """Limits each element to an interval, which must contain 0."""
    if min is None and max is None:
        raise ValueError("clamp: min or max is needed")
    min = None if min is None else real_number("clamp", "min", min)
    max = None if max is None else real_number("clamp", "max", max)
    if not ((min is None or min <= 0) and (max is None or max >= 0)):
        raise not_sparse("clamp")
    return apply_named(self, "clamp", min, max)


def pow(self: T, exponent: float) -> T:
    """Raises each element to a positive power."""
    exponent = real_number("pow", "exponent", exponent)
    if not exponent > 0:
        raise not_sparse("pow")
    return apply_function(self, "pow", operator.pow, exponent)
